//! Finds out what kind of plugin a file is, and what it offers.

use anyhow::{Result, anyhow, bail, ensure};
use bytes::Bytes;
use tidecell_core::grant::Grant;
use tidecell_sandbox::wasm::{self, Compiled, Invocation};
use wasmparser::{Parser, Payload};
use wasmtime::component::Component;
use wasmtime::component::types::ComponentItem;

use super::contract::docs::Docs;
use super::contract::trial::Trial;
use super::contract::{command, derived, extism, native};
use super::loader::{Loader, cache_key};
use super::manifest::Manifest;
use super::record::{Code, Plugin, sha256};
use super::{features, script};

pub(super) struct Inspector {
    pub loader: Loader,
    /// Only the `wasm:` ones count.
    pub grants: Vec<Grant>,
}

impl Inspector {
    /// `file_name` tells JavaScript from a damaged file, and names a plugin that names itself
    /// nowhere.
    pub async fn inspect(self, file: Bytes, file_name: &str) -> Result<Plugin> {
        let limits = &self.loader.compiler.limits;
        limits.check_component_size(file.len() as u64)?;
        let (stem, extension) = file_name.rsplit_once('.').unwrap_or((file_name, ""));
        let is_wasm = script::is_wasm(&file);
        ensure!(
            is_wasm || ["js", "mjs"].contains(&&*extension.to_lowercase()),
            "it is not a WebAssembly file. A plugin is a .wasm or a .js file, or a project's \
             folder; see `tidecell plugin new`"
        );
        let (code, script) = script::split(file.clone());
        ensure!(
            script.as_ref().is_none_or(|script| !script.is_empty()),
            "it is empty"
        );
        let docs = read_docs(&code)?;
        let digest = sha256(&file);
        let interpreter = script.as_ref().map(|_| sha256(&code));
        let (compiled, features) = self
            .compile(interpreter.as_ref().unwrap_or(&digest), &code)
            .await?;

        let trial = self.loader.trial(&compiled)?;
        let (name, mut manifest) = match &compiled.code {
            wasm::Code::Component(component) => {
                let invocation = Invocation::of_script(script, file_name);
                describe(&trial, component, invocation, &docs).await?
            }
            wasm::Code::Module(module) if extism::is_plugin(module) => {
                (None, extism::describe(&trial, module).await?)
            }
            wasm::Code::Module(module) => (None, command::describe_module(&trial, module).await?),
        };
        manifest.stubbed.clone_from(&compiled.stubbed);
        manifest.features = features;
        // A lone script runs on the QuickJS of whichever Tidecell loads it.
        manifest.interpreter = interpreter.filter(|_| is_wasm);
        let name = name.unwrap_or_else(|| {
            stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
                .trim_matches('_')
                .into()
        });
        Ok(Plugin::new(
            name,
            digest,
            manifest.checked()?,
            Code::Fetched(file),
        ))
    }

    /// Gives the machine code, and the `wasm:` grants that it needs.
    async fn compile(&self, digest: &str, code: &Bytes) -> Result<(Compiled, Vec<Grant>)> {
        let key = cache_key(digest, code);
        let load = |is_extended| {
            let code = code.clone();
            let source = move || Ok(code.into());
            self.loader.compiler.load(&key, is_extended, source)
        };
        let failure = match load(false).await {
            Ok(compiled) => return Ok((compiled, Vec::new())),
            Err(failure) => failure,
        };
        let code = code.clone();
        let needs = tokio::task::spawn_blocking(move || features::needs(&code)).await??;
        if needs.is_empty() {
            return Err(failure);
        }
        if let Some(need) = needs.iter().find(|need| !self.grants.contains(need)) {
            let flags: Vec<_> = needs.iter().map(|need| format!("--allow {need}")).collect();
            bail!(
                "it wants to {}. That is off by default; to accept it, add: {}",
                need.explain(),
                flags.join(" ")
            );
        }
        Ok((load(true).await?, needs))
    }
}

fn read_docs(code: &[u8]) -> Result<Docs> {
    let mut docs = Docs::default();
    let mut depth = 0;
    for payload in Parser::new(0).parse_all(code) {
        let payload = payload.map_err(|error| {
            anyhow!("it is cut short or damaged ({error}). Download or build it again")
        })?;
        match payload {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::CustomSection(section) if section.name() == Docs::SECTION && depth == 1 => {
                docs = Docs::parse(section.data())
            }
            _ => {}
        }
    }
    Ok(docs)
}

async fn describe(
    trial: &Trial<'_>,
    component: &Component,
    invocation: Invocation,
    docs: &Docs,
) -> Result<(Option<String>, Manifest)> {
    let kind = component.component_type();
    let engine = component.engine();
    let exports: Vec<_> = kind
        .exports(engine)
        .map(|(name, export)| (name, export.ty))
        .collect();
    let is_type = |(_, item): &(_, ComponentItem)| {
        matches!(item, ComponentItem::Component(_) | ComponentItem::Type(_))
    };
    if !exports.is_empty() && exports.iter().all(is_type) {
        bail!(
            "it is a WIT package: it describes interfaces, and holds no code. Install a component \
             that implements them"
        );
    }
    let contract_version = exports
        .iter()
        .find_map(|(name, _)| name.strip_prefix("tidecell:tool/tools"));
    match contract_version {
        Some(version) if version.starts_with("@1.") => {
            let (name, manifest) = native::describe(trial, invocation).await?;
            Ok((Some(name), manifest))
        }
        Some(version) => bail!(
            "it is built for the contract tidecell:tool{version}, and this Tidecell speaks \
             version 1. Upgrade, or ask for a build against tidecell:tool@1.0.0"
        ),
        None => Ok((None, derived::describe(engine, &exports, docs)?)),
    }
}
