//! Where a plugin comes from: a file, an HTTPS URL, an OCI registry or the binary itself.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tidecell_core::grant::is_secure;
use tidecell_core::limit::{HostLimits, MIB};
use tokio::io::AsyncReadExt;
use url::Url;

use super::bundled;
use super::download::{Progress, download};
#[cfg(feature = "oci")]
use super::oci;

pub enum Location {
    File(PathBuf),
    Url(Url),
    /// By its name.
    Bundled(String),
    #[cfg(feature = "oci")]
    Oci(oci_client::Reference),
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        if text.starts_with("oci://") {
            #[cfg(feature = "oci")]
            return oci::reference(text).map(Self::Oci);
            #[cfg(not(feature = "oci"))]
            return Err(super::missing_feature("an oci:// source", "oci"));
        }
        if let Some(name) = text.strip_prefix(bundled::SCHEME) {
            return Ok(Self::Bundled(name.into()));
        }
        if !text.contains("://") {
            return Ok(Self::File(std::path::absolute(text)?));
        }
        let url = Url::parse(text).ok().filter(is_secure);
        ensure!(
            url.as_ref().is_none_or(|url| url.password().is_none()),
            "a source is stored and shown, so it may hold no password. Download the file first"
        );
        url.map(Self::Url).context(
            "a source is a file, an https:// URL or an oci:// reference; plain HTTP works only on \
             loopback",
        )
    }

    /// The form that is stored, and that means the same from any folder.
    pub fn canonical(&self) -> String {
        match self {
            Self::File(path) => path
                .canonicalize()
                .unwrap_or(path.clone())
                .display()
                .to_string(),
            Self::Url(url) => url.to_string(),
            Self::Bundled(name) => format!("{}{name}", bundled::SCHEME),
            #[cfg(feature = "oci")]
            Self::Oci(reference) => format!("oci://{reference}"),
        }
    }

    /// Where a path leads that a file here names.
    pub fn beside(&self, path: &str) -> Result<String> {
        match self {
            Self::File(file) => Ok(Self::File(file.with_file_name(path)).canonical()),
            Self::Url(url) => Ok(url.join(path)?.into()),
            _ => bail!("`{path}` is a path, and its index is in no folder"),
        }
    }

    pub fn file_name(&self) -> String {
        let path = match self {
            Self::File(path) => path,
            Self::Url(url) => Path::new(url.path()),
            Self::Bundled(name) => Path::new(name),
            #[cfg(feature = "oci")]
            Self::Oci(reference) => Path::new(reference.repository()),
        };
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }

    pub async fn fetch(&self, limits: &HostLimits, progress: Progress<'_>) -> Result<Vec<u8>> {
        match self {
            Self::File(path) => {
                let file = tokio::fs::File::open(path)
                    .await
                    .context("check the path, or give an https:// or oci:// source")?;
                limits.check_component_size(file.metadata().await?.len())?;
                let mut bytes = Vec::new();
                file.take(u64::from(limits.component_mb) * MIB + 1)
                    .read_to_end(&mut bytes)
                    .await
                    .context("give the .wasm file itself")?;
                Ok(bytes)
            }
            Self::Url(url) => download(url.clone(), limits, progress).await,
            Self::Bundled(name) => {
                let compressed = bundled::find(name)?;
                tokio::task::spawn_blocking(|| bundled::unpack(compressed)).await?
            }
            #[cfg(feature = "oci")]
            Self::Oci(reference) => oci::pull(reference, limits, progress).await,
        }
    }

    /// The text of its minisign signature. For a file, that lies beside it.
    pub async fn signature(&self, limits: &HostLimits) -> Result<String> {
        let beside = match self {
            #[cfg(feature = "oci")]
            Self::Oci(reference) => return oci::signature(reference).await,
            Self::Bundled(_) => bail!("it comes with Tidecell, and has no signature"),
            Self::File(path) => Self::File(path.with_added_extension("minisig")),
            Self::Url(url) => {
                let mut beside = url.clone();
                beside.set_path(&format!("{}.minisig", url.path()));
                Self::Url(beside)
            }
        };
        let bytes = beside.fetch(limits, &|_, _| {}).await;
        let bytes = bytes.map_err(|error| {
            anyhow!(
                "there is no signature at {}: {}",
                beside.canonical(),
                error.root_cause()
            )
        })?;
        Ok(tidecell_core::event::text::decode(&bytes).into())
    }
}
