//! OCI registries, in the CNCF layout for Wasm artifacts.

mod push;
mod signing_key;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use docker_credential::DockerCredential;
use flate2::read::GzDecoder;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::ImageIndexEntry;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
pub use signing_key::SigningKey;
use tidecell_core::grant::Origin;
use tidecell_core::limit::{HostLimits, MIB};
use tidecell_core::programs::is_trusted;

use super::download::{Progress, STALL_TIMEOUT, receive};

const WASM_LAYER: &str = "application/wasm";
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const HELPER: &str = "docker-credential-";
/// The manifest's annotation that holds the file's minisign signature. That is in Base64, as the
/// client cannot write a line break there.
const SIGNATURE: &str = "dev.tidecell.minisig";

pub(super) fn reference(text: &str) -> Result<Reference> {
    let reference = text
        .strip_prefix("oci://")
        .and_then(|rest| rest.parse().ok());
    reference.with_context(|| {
        format!("`{text}` is not a reference like oci://ghcr.io/OWNER/NAME:TAG, in lower case")
    })
}

fn connect(reference: &Reference) -> Result<(Client, RegistryAuth)> {
    let registry = reference.resolve_registry();
    let is_loopback = Origin::of(&format!("http://{registry}").parse()?)
        .is_some_and(|origin| origin.is_loopback());
    let protocol = if is_loopback {
        ClientProtocol::HttpsExcept(vec![registry.into()])
    } else {
        ClientProtocol::Https
    };
    tidecell_http::install_crypto();
    let timeout = Some(STALL_TIMEOUT);
    let client = Client::try_from(ClientConfig {
        protocol,
        read_timeout: timeout,
        connect_timeout: timeout,
        platform_resolver: Some(Box::new(wasm_entry)),
        ..ClientConfig::default()
    })?;
    let server = if registry == "index.docker.io" {
        "https://index.docker.io/v1/"
    } else {
        registry
    };
    check_credential_helpers()?;
    let credentials = match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            RegistryAuth::Basic(user, password)
        }
        Ok(DockerCredential::IdentityToken(token)) => RegistryAuth::Basic("<token>".into(), token),
        Err(_) => RegistryAuth::Anonymous,
    };
    Ok((client, credentials))
}

/// Docker's settings can name a helper, which is then looked for on the whole `PATH`.
fn check_credential_helpers() -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let files =
        std::env::split_paths(&path).flat_map(|folder| Path::new(".").join(folder).read_dir());
    let mut helpers = files
        .flatten()
        .flatten()
        .filter(|file| file.file_name().to_string_lossy().starts_with(HELPER));
    match helpers.find(|helper| !is_trusted(&helper.path())) {
        Some(helper) => {
            bail!(
                "a tool may have written {}. Remove it, or take it off the PATH",
                helper.path().display()
            )
        }
        None => Ok(()),
    }
}

/// Of an index, the entry for WASI 0.2, or else any for WebAssembly, or else one for no platform at
/// all.
fn wasm_entry(entries: &[ImageIndexEntry]) -> Option<String> {
    let rank = |entry: &ImageIndexEntry| match &entry.platform {
        Some(platform) if platform.architecture.to_string().starts_with("wasm") => {
            Some(u8::from(platform.os.to_string() != "wasip2"))
        }
        Some(_) => None,
        None => Some(2),
    };
    entries
        .iter()
        .filter_map(|entry| Some((rank(entry)?, &entry.digest)))
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, digest)| digest.clone())
}

fn explain(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    let remedy = match error.downcast_ref() {
        Some(
            OciDistributionError::UnauthorizedError { .. }
            | OciDistributionError::AuthenticationFailure(_)
            | OciDistributionError::ServerError {
                code: 401 | 403, ..
            },
        ) => "Check the reference, and log in with `docker login` or `oras login`",
        Some(OciDistributionError::ImageManifestNotFoundError(_)) => {
            return anyhow!(
                "it is not there, or is an index with no entry for WebAssembly. Check the \
                 reference"
            );
        }
        _ => "Check the reference and the network",
    };
    anyhow!(
        "{}. {remedy}",
        tidecell_core::event::text::one_line(&error.root_cause().to_string(), 300)
    )
}

pub(super) async fn pull(
    reference: &Reference,
    limits: &HostLimits,
    progress: Progress<'_>,
) -> Result<Vec<u8>> {
    let (client, credentials) = connect(reference)?;
    let (manifest, _) = client
        .pull_image_manifest(reference, &credentials)
        .await
        .map_err(explain)?;
    // `oras push` labels a file as a tar layer unless told otherwise, so a lone layer is taken for
    // what it holds.
    let layer = match &manifest.layers[..] {
        [only] => Some(only),
        layers => layers.iter().find(|layer| layer.media_type == WASM_LAYER),
    };
    let layer = layer.context("it has no application/wasm layer; is it a container image?")?;
    limits.check_component_size(layer.size.unsigned_abs())?;
    let blob = client
        .pull_blob_stream(reference, layer)
        .await
        .map_err(explain)?;
    let bytes = receive(Some(layer.size.unsigned_abs()), blob, limits, progress).await?;
    if !bytes.starts_with(GZIP_MAGIC) {
        return Ok(bytes);
    }
    let limits = limits.clone();
    tokio::task::spawn_blocking(move || plugin_in_image(&bytes, &limits)).await?
}

/// hyper-mcp's plugins are container images whose one layer holds `plugin.wasm`.
fn plugin_in_image(layer: &[u8], limits: &HostLimits) -> Result<Vec<u8>> {
    let unpacked = GzDecoder::new(layer).take(u64::from(limits.component_mb) * MIB);
    for file in tar::Archive::new(unpacked).entries()? {
        let mut file = file?;
        if file.path()?.ends_with("plugin.wasm") {
            limits.check_component_size(file.size())?;
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            return Ok(bytes);
        }
    }
    bail!("it is a container image that holds no plugin.wasm")
}

pub(super) async fn signature(reference: &Reference) -> Result<String> {
    let (client, credentials) = connect(reference)?;
    let (manifest, _) = client
        .pull_image_manifest(reference, &credentials)
        .await
        .map_err(explain)?;
    let encoded = manifest
        .annotations
        .unwrap_or_default()
        .remove(SIGNATURE)
        .context("it has no signature")?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?)
}
