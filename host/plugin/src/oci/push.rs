//! Publishes a plugin in a registry.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::client::{Config, ImageLayer};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciImageManifest};
use serde_json::{Value, json};
use tidecell_core::event::Time;
use wit_component::DecodedWasm;

use super::{SIGNATURE, SigningKey, WASM_LAYER, connect, explain};
use crate::{Plugin, Plugins, script, sha256};

const WASM_CONFIG: &str = "application/vnd.wasm.config.v0+json";

impl Plugins {
    /// Publishes a plugin at `oci://REGISTRY/NAME:TAG`, with a signature if there is a key.
    /// Gives the reference that pins it.
    pub async fn push(
        &self,
        plugin: &Plugin,
        reference: &str,
        key: Option<&SigningKey>,
    ) -> Result<String> {
        let file = script::with_interpreter(plugin.bytes()?);
        let signature = key.map(|key| key.sign(&file)).transpose()?;
        let target = super::reference(reference)?;
        push(&target, file, signature)
            .await
            .with_context(|| format!("cannot push to {reference}"))
    }
}

async fn push(
    reference: &oci_client::Reference,
    file: Vec<u8>,
    signature: Option<String>,
) -> Result<String> {
    ensure!(
        reference.digest().is_none(),
        "push to a tag; the registry works out the digest"
    );
    let (client, credentials) = connect(reference)?;
    let config = Config::new(
        describe(&file)?.to_string().into_bytes(),
        WASM_CONFIG.into(),
        None,
    );
    let layers = [ImageLayer::new(file, WASM_LAYER.into(), None)];
    let annotations =
        signature.map(|signature| [(SIGNATURE.into(), BASE64_STANDARD.encode(signature))].into());
    let mut manifest = OciImageManifest::build(&layers, &config, annotations);
    manifest.media_type = Some(OCI_IMAGE_MEDIA_TYPE.into());
    client
        .push(reference, &layers, config, &credentials, Some(manifest))
        .await
        .map_err(explain)?;
    let digest = client
        .fetch_manifest_digest(reference, &credentials)
        .await
        .map_err(explain)?;
    Ok(format!(
        "oci://{}/{}@{digest}",
        reference.registry(),
        reference.repository()
    ))
}

/// The artifact's config, from which a registry can tell what a component imports and exports.
fn describe(file: &[u8]) -> Result<Value> {
    let mut config = json!({
        "created": Time::of_system().to_string(),
        "architecture": "wasm",
        "os": "wasip1",
        "layerDigests": [format!("sha256:{}", sha256(file))],
    });
    if wasmparser::Parser::is_component(file)
        && let DecodedWasm::Component(resolve, world) = wit_component::decode(file)?
    {
        let world = &resolve.worlds[world];
        let imports: Vec<_> = world
            .imports
            .keys()
            .map(|key| resolve.name_world_key(key))
            .collect();
        let exports: Vec<_> = world
            .exports
            .keys()
            .map(|key| resolve.name_world_key(key))
            .collect();
        config["os"] = "wasip2".into();
        config["component"] = json!({ "imports": imports, "exports": exports });
    }
    Ok(config)
}
