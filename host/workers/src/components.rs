//! Plugins' files in the server's object store, each under its digest.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::{self, object_store};
use tidecell_core::limit::HostLimits;
use tidecell_plugin::sha256;
use tokio::io::AsyncReadExt;

use super::link::Link;
use super::protocol::SILENCE;

const BUCKET: &str = "tidecell-components";
/// A worker keeps what it has fetched, and a client uploads again what is gone.
const KEPT: Duration = Duration::from_secs(3_600);

pub async fn upload(link: &Link, digest: &str, mut bytes: &[u8]) -> Result<()> {
    let jetstream = jetstream::new(link.client.clone());
    let store = match jetstream.get_object_store(BUCKET).await {
        Ok(store) => store,
        Err(_) => {
            let config = object_store::Config {
                bucket: BUCKET.into(),
                max_age: KEPT,
                ..Default::default()
            };
            jetstream.create_object_store(config).await?
        }
    };
    let chunk_size = Some(link.piece_bytes());
    store
        .put(
            object_store::ObjectMetadata {
                name: digest.into(),
                chunk_size,
                ..Default::default()
            },
            &mut bytes,
        )
        .await?;
    Ok(())
}

/// The server is not trusted to give the right bytes.
pub async fn download(link: &Link, digest: &str, limits: &HostLimits) -> Result<Vec<u8>> {
    let store = jetstream::new(link.client.clone())
        .get_object_store(BUCKET)
        .await?;
    let mut object = store.get(digest).await?;
    let mut bytes = Vec::new();
    while link
        .within(SILENCE, object.read_buf(&mut bytes))
        .await
        .context("the download stalled")??
        > 0
    {
        limits.check_component_size(bytes.len() as u64)?;
    }
    let (found, bytes) = tokio::task::spawn_blocking(|| (sha256(&bytes), bytes)).await?;
    ensure!(
        found == digest,
        "the object store holds a file with the digest {found} in its place"
    );
    Ok(bytes)
}
