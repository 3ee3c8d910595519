//! Receives a plugin's file over HTTPS, within the limit on its size.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tidecell_core::grant::is_secure;
use tidecell_core::limit::HostLimits;
use url::Url;

const MAX_REDIRECTS: usize = 10;
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Told the bytes so far, and the total if it is known.
pub(super) type Progress<'a> = &'a (dyn Fn(u64, Option<u64>) + Send + Sync);

pub(super) async fn download(
    mut url: Url,
    limits: &HostLimits,
    progress: Progress<'_>,
) -> Result<Vec<u8>> {
    for _ in 0..MAX_REDIRECTS {
        let request = tidecell_http::client_for(&url)
            .read_timeout(STALL_TIMEOUT)
            .build()?
            .get(url.clone());
        let response = request.send().await.map_err(|error| {
            anyhow!(
                "{}. Check the URL and the network",
                tidecell_http::cause(&error)
            )
        })?;
        match response.headers().get(http::header::LOCATION) {
            Some(location) if response.status().is_redirection() => {
                let next = url.join(location.to_str()?)?;
                ensure!(
                    is_secure(&next) && (next.scheme() == "https" || url.scheme() == "http"),
                    "it redirects to {next}, which is not HTTPS"
                );
                url = next;
            }
            _ if response.status().is_success() => {
                return receive(
                    response.content_length(),
                    response.bytes_stream(),
                    limits,
                    progress,
                )
                .await;
            }
            _ => bail!("the server answered {}. Check the URL", response.status()),
        }
    }
    bail!("it redirects over {MAX_REDIRECTS} times")
}

pub(super) async fn receive<E: std::error::Error + 'static>(
    total: Option<u64>,
    chunks: impl Stream<Item = Result<Bytes, E>>,
    limits: &HostLimits,
    progress: Progress<'_>,
) -> Result<Vec<u8>> {
    limits.check_component_size(total.unwrap_or_default())?;
    let mut chunks = std::pin::pin!(chunks);
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| {
            let cause = tidecell_http::cause(&error);
            anyhow!("the download failed: {cause}. Try again")
        })?;
        bytes.extend_from_slice(&chunk);
        limits.check_component_size(bytes.len() as u64)?;
        progress(bytes.len() as u64, total);
    }
    Ok(bytes)
}
