//! Turns a plugin's file into machine code.

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tidecell_core::home::Home;
use tidecell_sandbox::wasm::{Compiled, Compiler};
use tokio::task::spawn_blocking;
use wasmparser::Parser;

use super::contract::trial::Trial;
use super::record::{Code, Plugin, sha256};
use super::{builtin, bundled, script, snapshot};

pub struct Loader {
    pub(super) compiler: Compiler,
    pub(super) home: Home,
}

pub struct Loaded {
    pub compiled: Compiled,
    /// What an interpreter gets on standard input.
    pub script: Option<Bytes>,
}

/// What a file's own code is cached under. The cache may hold a module as a component too.
pub(super) fn cache_key(digest: &str, code: &[u8]) -> String {
    if Parser::is_component(code) {
        digest.into()
    } else {
        format!("{digest}.module")
    }
}

impl Loader {
    /// Compiles a built-in plugin in the machine's spare time.
    pub async fn prepare(&self, plugin: &Plugin) -> Result<()> {
        match plugin.code {
            Code::Builtin(bytes) => self.compiler.prepare(&plugin.sha256, bytes).await,
            _ => Ok(()),
        }
    }

    pub fn load<'a>(&'a self, plugin: &'a Plugin) -> BoxFuture<'a, Result<Loaded>> {
        Box::pin(async move {
            let Code::Builtin(bytes) = plugin.code else {
                return self.load_file(plugin).await;
            };
            let source = || Ok(bytes.into());
            Ok(Loaded {
                compiled: self.compiler.load(&plugin.sha256, false, source).await?,
                script: None,
            })
        })
    }

    async fn load_file(&self, plugin: &Plugin) -> Result<Loaded> {
        let copy = plugin.clone();
        let (code, script) = spawn_blocking(move || copy.bytes().map(script::split)).await??;
        if let Some(compiled) = self.preloaded(plugin, &code, script.as_ref()).await {
            let script = None;
            return Ok(Loaded { compiled, script });
        }
        let digest = match (&plugin.manifest.interpreter, &script) {
            (Some(digest), _) => digest.clone(),
            (None, Some(_)) => builtin::quickjs_digest().into(),
            (None, None) => plugin.sha256.clone(),
        };
        let key = cache_key(&digest, &code);
        let is_extended = !plugin.manifest.features.is_empty();
        let source = move || Ok(code.into());
        let compiled = self.compiler.load(&key, is_extended, source).await?;
        Ok(Loaded { compiled, script })
    }

    /// QuickJS with a large script already in it. That only saves time, so if it cannot be made,
    /// the script runs as a small one does.
    pub(super) async fn preloaded(
        &self,
        plugin: &Plugin,
        code: &Bytes,
        script: Option<&Bytes>,
    ) -> Option<Compiled> {
        let script = script.filter(|script| snapshot::is_worthwhile(code, script))?;
        let key = format!("{}.{}", plugin.sha256, builtin::quickjs_digest());
        if let Some(compiled) = self.compiler.cached(&key) {
            return Some(compiled);
        }
        if self.compiler.has_given_up(&key) {
            return None;
        }
        let compile = async {
            let snapshot = snapshot::take(self, plugin.file_name(), script).await?;
            self.compiler.load(&key, false, || Ok(snapshot)).await
        };
        let compiled = compile.await;
        compiled
            .inspect_err(|_| drop(self.compiler.give_up(&key)))
            .ok()
    }

    /// The part of `read` that is too large to compile before a document needs it.
    pub async fn load_document_reader(&self) -> Result<Compiled> {
        let digest = spawn_blocking(|| sha256(bundled::DOCUMENT_READER)).await?;
        let source = || bundled::unpack(bundled::DOCUMENT_READER);
        self.compiler.load(&digest, false, source).await
    }

    pub(super) fn trial<'a>(&self, compiled: &'a Compiled) -> Result<Trial<'a>> {
        Trial::new(&self.home, &self.compiler.limits, compiled)
    }
}
