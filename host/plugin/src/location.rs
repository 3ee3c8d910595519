//! Where a plugin comes from: a file, an HTTPS URL or an OCI registry.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use tidecell_core::grant::is_secure;
use tidecell_core::limit::{HostLimits, MIB};
use tokio::io::AsyncReadExt;
use url::Url;

use super::download::{Progress, download};
#[cfg(feature = "oci")]
use super::oci;

pub enum Location {
    File(PathBuf),
    Url(Url),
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
            #[cfg(feature = "oci")]
            Self::Oci(reference) => format!("oci://{reference}"),
        }
    }

    pub fn file_name(&self) -> String {
        let path = match self {
            Self::File(path) => path,
            Self::Url(url) => Path::new(url.path()),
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
            #[cfg(feature = "oci")]
            Self::Oci(reference) => oci::pull(reference, limits, progress).await,
        }
    }

    /// The text of its minisign signature. For a file, that lies beside it.
    pub async fn signature(&self, limits: &HostLimits) -> Result<String> {
        let beside = match self {
            #[cfg(feature = "oci")]
            Self::Oci(reference) => return oci::signature(reference).await,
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
