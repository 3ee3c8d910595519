//! Compiles a component once, and keeps the machine code on disk.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use wasmtime::component::{Component, InstancePre};

use super::cell::State;
use super::engine::{self, Allocator, Engines, Host, POOLED_TABLES_PER_SLOT};
use super::limits::RAISE_HOST_LIMIT;
use super::{Sandbox, helper};

/// The limiter refuses an instance before it could use more.
const MAX_SLOTS: u32 = super::memory::MAX_INSTANCES as u32 / POOLED_TABLES_PER_SLOT;

/// Each compile uses every core, so more at once would only use more memory.
static COMPILERS: Semaphore = Semaphore::const_new(3);

/// A component that is compiled and linked.
pub(crate) struct Program {
    file: PathBuf,
    pub component: Component,
    /// For each allocator that it has been tried with. It may not fit the slots of a pool.
    linked: [OnceLock<Result<InstancePre<State>>>; 3],
    /// How many slots an instance takes.
    pub(super) slots: u32,
    pub(super) initial_memory: u64,
}

impl Program {
    pub(super) fn linked(&self, engines: &Engines, allocator: Allocator) -> Result<&InstancePre<State>> {
        let linked = self.linked[allocator as usize].get_or_init(|| {
            let host = engines.host(allocator)?;
            link(host, &read(host, &self.file)?)
        });
        linked.as_ref().map_err(|error| anyhow!("{error:#}"))
    }
}

impl Sandbox {
    /// The program whose file has this digest. `source` is asked for the component only if it must be compiled.
    pub async fn load(&self, digest: &str, source: impl FnOnce() -> Result<Vec<u8>>) -> Result<Program> {
        let file = self.compiled_file(digest)?;
        if let Ok(program) = self.open(&file) {
            return Ok(program);
        }
        let component = source()?;
        let _turn = COMPILERS.acquire().await?;
        let limit = self.limits.compile_seconds;
        let compiled = tokio::time::timeout(Duration::from_secs(limit.into()), compile(component)).await;
        let compiled = compiled
            .map_err(|_| anyhow!("compiling it broke the limit compile_seconds = {limit}. {RAISE_HOST_LIMIT}"))?;
        crate::home::write_atomically(&file, &compiled?)?;
        self.open(&file).inspect_err(|_| self.forget(digest))
    }

    /// Deletes a program's machine code.
    pub fn forget(&self, digest: &str) {
        // What is left only takes space.
        let _ = self.compiled_file(digest).map(std::fs::remove_file);
    }

    /// Another version of wasmtime, or another processor, has another folder.
    fn compiled_file(&self, digest: &str) -> Result<PathBuf> {
        let host = self.engines.host(Allocator::SmallPool).or_else(|_| self.engines.host(Allocator::OnDemand))?;
        let mut hasher = DefaultHasher::new();
        host.engine.precompile_compatibility_hash().hash(&mut hasher);
        Ok(self.cache.join(format!("{:016x}/{digest}.cwasm", hasher.finish())))
    }

    fn open(&self, file: &Path) -> Result<Program> {
        ensure!(file.exists(), "it is not compiled");
        let read = |allocator| self.engines.host(allocator).and_then(|host| Ok((allocator, host, read(host, file)?)));
        let (allocator, host, component) = read(Allocator::SmallPool).or_else(|_| read(Allocator::OnDemand))?;
        let mut linked: [OnceLock<_>; 3] = Default::default();
        linked[allocator as usize] = Ok(link(host, &component)?).into();
        let needs = component.resources_required().context("it imports a module, which no host can supply")?;
        let initial_memory = needs.max_initial_memory_size.unwrap_or_default().saturating_mul(64 << 10);
        let slots = needs.num_memories.max(needs.num_tables.div_ceil(POOLED_TABLES_PER_SLOT)).clamp(1, MAX_SLOTS);
        Ok(Program { file: file.into(), component, linked, slots, initial_memory })
    }
}

fn read(host: &Host, file: &Path) -> Result<Component> {
    // SAFETY: the file is this program's own compiler output. It lies in the user's private cache,
    // which no grant may reach, and is only ever replaced by a rename, so the mapping never changes.
    Ok(unsafe { Component::deserialize_file(&host.engine, file) }?)
}

fn link(host: &Host, component: &Component) -> Result<InstancePre<State>> {
    host.linker.instantiate_pre(component).map_err(|error| {
        let error = error.to_string();
        let import = error.split('`').nth(1).unwrap_or("something");
        let remedy = match import.strip_prefix("tidecell:") {
            Some(_) => "It may have been built for a newer Tidecell: upgrade, or ask for a build against tidecell:tool@1.0.0",
            None => "Tidecell offers WASI 0.2, wasi:http, wasi:config and tidecell:tool; ask its author for a build on those",
        };
        anyhow!("it imports `{import}`, which this host does not provide. {remedy}")
    })
}

async fn compile(component: Vec<u8>) -> Result<Vec<u8>> {
    if !helper::is_available() {
        return tokio::task::spawn_blocking(move || precompile(&component)).await?;
    }
    let mut command = helper::command("compile")?;
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(&component).await.context("the compiler stopped early")?;
    }
    drop(component);
    let output = child.wait_with_output().await?;
    let said = crate::event::text::one_line(&String::from_utf8_lossy(&output.stderr), 400);
    ensure!(
        output.status.success(),
        "it cannot be compiled: {}",
        if said.is_empty() { output.status.to_string() } else { said }
    );
    Ok(output.stdout)
}

fn precompile(component: &[u8]) -> Result<Vec<u8>> {
    Ok(wasmtime::Engine::new(&engine::config())?.precompile_component(component)?)
}

/// The helper's side: a component on standard input, its machine code on standard output.
pub(super) fn serve() -> Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};
    /// Ten times what the largest supported language takes.
    const MAX_MEMORY: Option<u64> = Some(8 << 30);

    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    // It fails only if the limit is lower already.
    let _ = setrlimit(Resource::Data, Rlimit { current: MAX_MEMORY, maximum: MAX_MEMORY });
    let mut component = Vec::new();
    std::io::stdin().read_to_end(&mut component)?;
    Ok(std::io::stdout().write_all(&precompile(&component)?)?)
}
