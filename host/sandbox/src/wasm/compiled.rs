//! Machine code that is linked and ready to be instantiated.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tidecell_core::event::text::one_line;
use wasmtime::component::{self, Component};
use wasmtime::{Engine, InstancePre, Module, Precompiled, UnknownImportError};

use super::config::{Allocator, MAX_INSTANCES, POOLED_TABLES_PER_SLOT};
use super::engine::{Engines, LinkedEngine};
use super::imports;
use super::state::GuestState;

/// The limiter refuses an instance before it could use more.
const MAX_SLOTS: u32 = MAX_INSTANCES as u32 / POOLED_TABLES_PER_SLOT;
/// Each takes another try at linking.
const MAX_STUBS: usize = 1_000;

pub enum Code {
    Component(Component),
    Module(Module),
}

#[derive(Clone)]
pub(super) enum Linked {
    Component(component::InstancePre<GuestState>),
    Module(InstancePre<GuestState>),
}

/// It no longer needs its file in the cache.
pub struct Compiled {
    pub code: Code,
    /// A module's imports that no host here has, as in `env.log`. They trap.
    pub stubbed: Vec<String>,
    /// For each allocator that it has been tried with. It may not fit the slots of a pool.
    linked: [OnceLock<Result<Linked>>; 4],
    /// How many slots an instance takes.
    pub(super) slots: u32,
    pub(super) initial_memory: u64,
    /// Whether it uses exceptions or garbage collection.
    pub(super) is_extended: bool,
}

impl Compiled {
    /// # Safety
    ///
    /// The file must be this program's own compiler output, and never change in place.
    pub(super) unsafe fn open(engines: &Engines, file: &Path, is_extended: bool) -> Result<Self> {
        let kind = Engine::detect_precompiled_file(file)?;
        let read = |allocator| {
            let engine = engines.get(allocator)?;
            // SAFETY: the caller vouches for the file.
            let code = unsafe {
                match kind {
                    Some(Precompiled::Module) => {
                        Code::Module(Module::deserialize_file(&engine.engine, file)?)
                    }
                    _ => Code::Component(Component::deserialize_file(&engine.engine, file)?),
                }
            };
            anyhow::Ok((allocator, engine, code))
        };
        let (allocator, engine, code) = if is_extended {
            read(Allocator::Extended)?
        } else {
            read(Allocator::SmallPool).or_else(|_| read(Allocator::OnDemand))?
        };
        let (first, stubbed) = link(engine, &code)?;
        let mut linked: [OnceLock<_>; 4] = Default::default();
        linked[allocator as usize] = Ok(first).into();
        let needs = match &code {
            Code::Component(component) => component
                .resources_required()
                .context("it imports a module, which no host can supply")?,
            Code::Module(module) => module.resources_required(),
        };
        let initial_pages = needs.max_initial_memory_size.unwrap_or_default();
        let slots = needs
            .num_memories
            .max(needs.num_tables.div_ceil(POOLED_TABLES_PER_SLOT))
            .clamp(1, MAX_SLOTS);
        Ok(Self {
            code,
            stubbed,
            linked,
            slots,
            initial_memory: initial_pages.saturating_mul(64 << 10),
            is_extended,
        })
    }

    pub(super) fn linked(&self, engines: &Engines, allocator: Allocator) -> Result<&Linked> {
        let linked = self.linked[allocator as usize].get_or_init(|| {
            let engine = engines.get(allocator)?;
            // SAFETY: the bytes come straight from `serialize`.
            let copy = unsafe {
                match &self.code {
                    Code::Component(code) => {
                        Code::Component(Component::deserialize(&engine.engine, code.serialize()?)?)
                    }
                    Code::Module(code) => {
                        Code::Module(Module::deserialize(&engine.engine, code.serialize()?)?)
                    }
                }
            };
            Ok(link(engine, &copy)?.0)
        });
        linked.as_ref().map_err(|error| anyhow!("{error:#}"))
    }
}

impl Linked {
    pub fn engine(&self) -> &Engine {
        match self {
            Self::Component(linked) => linked.engine(),
            Self::Module(linked) => linked.module().engine(),
        }
    }
}

/// Also gives the imports that it has stubbed.
fn link(engine: &LinkedEngine, code: &Code) -> Result<(Linked, Vec<String>)> {
    match code {
        Code::Component(component) => {
            let linked = link_component(engine, component)?;
            Ok((Linked::Component(linked), Vec::new()))
        }
        Code::Module(module) => link_module(&engine.engine, module),
    }
}

fn link_module(engine: &Engine, module: &Module) -> Result<(Linked, Vec<String>)> {
    let mut linker = imports::for_modules(engine)?;
    let mut stubbed = Vec::new();
    loop {
        let error = match linker.instantiate_pre(module) {
            Ok(linked) => return Ok((Linked::Module(linked), stubbed)),
            Err(error) => error,
        };
        let Some(unknown) = error.downcast_ref::<UnknownImportError>() else {
            let why = one_line(&error.to_string(), 200);
            bail!("it is not a standard WASI program: {why}. Build it for wasm32-wasip1");
        };
        let name = one_line(&format!("{}.{}", unknown.module(), unknown.name()), 100);
        let Some(kind) = unknown.ty().func().cloned() else {
            bail!(
                "it imports `{name}`, which is not part of WASI and no function. Build it for \
                 wasm32-wasip1 or wasm32-wasip2"
            );
        };
        ensure!(
            stubbed.len() < MAX_STUBS,
            "it imports over {MAX_STUBS} functions that are not part of WASI. Build it for \
             wasm32-wasip1 or wasm32-wasip2"
        );
        stubbed.push(name.clone());
        linker.func_new(unknown.module(), unknown.name(), kind, move |_, _, _| {
            Err(wasmtime::format_err!(
                "it called `{name}`, which Tidecell lacks"
            ))
        })?;
    }
}

fn link_component(
    engine: &LinkedEngine,
    component: &Component,
) -> Result<component::InstancePre<GuestState>> {
    engine.linker.instantiate_pre(component).map_err(|error| {
        // wasmtime gives the import's name in no other form.
        let error = error.to_string();
        let import = error.split('`').nth(1).unwrap_or("something");
        let remedy = if import.starts_with("tidecell:") {
            "It may have been built for a newer Tidecell: upgrade, or ask for a build against \
             tidecell:tool@1.0.0"
        } else if import.starts_with("wasi:") && import.contains("@0.3") {
            "That is WASI 0.3, which Tidecell cannot run. Build it for WASI 0.2 (wasm32-wasip2)"
        } else {
            "Tidecell offers WASI 0.2, wasi:http, wasi:config and tidecell:tool; ask its author \
             for a build on those"
        };
        anyhow!("it imports `{import}`, which this host does not provide. {remedy}")
    })
}
