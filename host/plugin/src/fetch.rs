//! Gets a plugin's file, checks that it is the one that the user meant, and inspects it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::BoxFuture;
use tidecell_core::error::UsageError;
use tidecell_core::event::text::one_line;
use tidecell_core::grant::Grant;
use tidecell_sandbox::wasm::Sandbox;

use super::inspect::Inspector;
use super::location::Location;
use super::record::{Plugin, sha256};
use super::store::{Plugins, is_digest};
use super::{script, signature};

/// What a plugin must be, and what it may use.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FetchOptions {
    /// The digest of its file.
    pub sha256: Option<String>,
    /// The minisign public key that has signed it, or that key's file.
    pub key: Option<String>,
    /// Its `wasm:` grants, without which a file that uses those features is refused. Others are
    /// ignored.
    pub grants: Vec<Grant>,
    /// Globs of what a folder's build cannot read, beside those of the config file.
    pub hide: Vec<String>,
    /// Where those globs start. The default is that folder.
    pub workspace: Option<PathBuf>,
}

impl Plugins {
    /// Reads a plugin from a file, an HTTPS URL or `oci://`, compiles it, and asks it what it
    /// offers. A project's folder is first built, confined. It has no grants, and is not installed.
    /// `progress` is told the bytes so far, and their total.
    pub async fn fetch(
        &self,
        source: &str,
        digest: Option<&str>,
        progress: impl Fn(u64, Option<u64>) + Send + Sync,
    ) -> Result<Plugin> {
        let options = FetchOptions {
            sha256: digest.map(Into::into),
            ..FetchOptions::default()
        };
        self.fetch_with(source, &options, progress).await
    }

    /// As [`fetch`](Self::fetch), with more to check.
    pub async fn fetch_with(
        &self,
        source: &str,
        options: &FetchOptions,
        progress: impl Fn(u64, Option<u64>) + Send + Sync,
    ) -> Result<Plugin> {
        let digest = options
            .sha256
            .as_ref()
            .map(|digest| digest.trim_start_matches("sha256:").to_ascii_lowercase());
        if digest.as_ref().is_some_and(|digest| !is_digest(digest)) {
            bail!(UsageError::new(
                "--sha256 takes 64 hexadecimal digits, as sha256sum prints them"
            ));
        }
        let key = options
            .key
            .as_deref()
            .map(signature::public_key)
            .transpose()?;
        let fetch = async {
            let source = Location::parse(source)?;
            let (bytes, name) = match &source {
                #[cfg(feature = "authoring")]
                Location::File(path) if path.is_dir() => self.build(path, options).await?,
                #[cfg(not(feature = "authoring"))]
                Location::File(path) if path.is_dir() => {
                    bail!(super::missing_feature("building a project", "authoring"))
                }
                _ => (
                    source.fetch(&self.config.host, &progress).await?,
                    source.file_name(),
                ),
            };
            if let Some(wanted) = &digest {
                let found = sha256(&bytes);
                ensure!(
                    found == *wanted,
                    "its SHA-256 digest is {found}, not {wanted}. It has changed, or the digest \
                     is another file's"
                );
            }
            if let Some(key) = &key {
                let minisig = source
                    .signature(&self.config.host)
                    .await
                    .with_context(|| format!("it must be signed by the key {key}"))?;
                signature::verify(key, &bytes, &minisig)?;
            }
            let plugin = self.inspect_file(bytes, name, &options.grants).await?;
            let plugin = Plugin {
                source: Some(source.canonical()),
                pinned: digest.is_some(),
                key,
                ..plugin
            };
            self.preload(&plugin).await?;
            Ok(plugin)
        };
        fetch.await.with_context(|| format!("cannot use {source}"))
    }

    /// Takes a large script's snapshot now, so that its first call need not wait.
    async fn preload(&self, plugin: &Plugin) -> Result<()> {
        let loader = self.loader()?;
        let plugin = plugin.clone();
        let runtime = Sandbox::new(&self.config.host)?.runtime();
        let preload = async move {
            let (code, script) = script::split(plugin.bytes()?);
            loader.preloaded(&plugin, &code, script.as_ref()).await;
            Ok(())
        };
        runtime.spawn(preload).await?
    }

    /// Reads a plugin that is already in memory, as [`fetch`](Self::fetch) does. `name` serves if
    /// it has none.
    pub async fn inspect(&self, bytes: Vec<u8>, name: &str) -> Result<Plugin> {
        self.inspect_file(bytes, format!("{name}.wasm"), &[]).await
    }

    /// As [`inspect`](Self::inspect), for a file that was installed elsewhere and may be a script.
    #[doc(hidden)]
    pub async fn inspect_copy(
        &self,
        bytes: Vec<u8>,
        file_name: &str,
        grants: &[Grant],
    ) -> Result<Plugin> {
        let plugin = self.inspect_file(bytes, "plugin.js".into(), grants).await?;
        Ok(Plugin {
            source: Some(one_line(file_name, 200)),
            ..plugin
        })
    }

    fn inspect_file<'a>(
        &'a self,
        bytes: Vec<u8>,
        file_name: String,
        grants: &'a [Grant],
    ) -> BoxFuture<'a, Result<Plugin>> {
        Box::pin(async move {
            let runtime = Sandbox::new(&self.config.host)?.runtime();
            let inspector = Inspector {
                loader: self.loader()?,
                grants: grants.into(),
            };
            runtime
                .spawn(async move { inspector.inspect(bytes.into(), &file_name).await })
                .await?
        })
    }
}
