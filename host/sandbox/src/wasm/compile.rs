//! Compiles a component once, and keeps the machine code on disk.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, setpriority_process};
use tidecell_core::event::text;
use tidecell_core::limit::{HostLimits, RAISE_HOST_LIMIT};
use tidecell_core::{clock, home};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use wasmtime::component::{Component, InstancePre};

use super::config::{self, Allocator, MAX_INSTANCES, POOLED_TABLES_PER_SLOT};
use super::engine::{Engines, LinkedEngine};
use super::state::GuestState;
use crate::capability::helper;

/// The limiter refuses an instance before it could use more.
const MAX_SLOTS: u32 = MAX_INSTANCES as u32 / POOLED_TABLES_PER_SLOT;

/// Each compile uses every core, so more at once would only use more memory.
static COMPILERS: Semaphore = Semaphore::const_new(3);

/// A component that is ready to be instantiated. It no longer needs its file in the cache.
pub struct CompiledComponent {
    pub component: Component,
    /// For each allocator that it has been tried with. It may not fit the slots of a pool.
    linked: [OnceLock<Result<InstancePre<GuestState>>>; 4],
    /// How many slots an instance takes.
    pub(super) slots: u32,
    pub(super) initial_memory: u64,
    /// Whether it uses exceptions or garbage collection.
    pub(super) is_extended: bool,
}

impl CompiledComponent {
    pub(super) fn linked(
        &self,
        engines: &Engines,
        allocator: Allocator,
    ) -> Result<&InstancePre<GuestState>> {
        let linked = self.linked[allocator as usize].get_or_init(|| {
            let engine = engines.get(allocator)?;
            // SAFETY: the bytes come straight from `serialize`.
            let copy =
                unsafe { Component::deserialize(&engine.engine, self.component.serialize()?) }?;
            link(engine, &copy)
        });
        linked.as_ref().map_err(|error| anyhow!("{error:#}"))
    }
}

pub struct Compiler {
    engines: &'static Engines,
    cache: PathBuf,
    pub limits: HostLimits,
}

impl Compiler {
    pub fn new(cache: &Path, limits: &HostLimits) -> Result<Self> {
        Ok(Self {
            engines: Engines::shared()?,
            cache: cache.join("compiled"),
            limits: limits.clone(),
        })
    }

    /// The component whose file has this digest. `source` is asked for it only if it must be
    /// compiled, and may block.
    pub async fn load(
        &self,
        digest: &str,
        is_extended: bool,
        source: impl FnOnce() -> Result<Vec<u8>> + Send + 'static,
    ) -> Result<CompiledComponent> {
        let file = self.compiled_file(digest, is_extended)?;
        if let Ok(component) = self.open(&file, is_extended) {
            return Ok(component);
        }
        let component = spawn_blocking(source).await??;
        let _turn = COMPILERS.acquire().await?;
        let limit = self.limits.compile_seconds;
        let too_slow = || {
            anyhow!("compiling it broke the limit compile_seconds = {limit}. {RAISE_HOST_LIMIT}")
        };
        let code = clock::timeout(
            Duration::from_secs(limit.into()),
            compile(component, is_extended, Priority::Normal),
        )
        .await
        .ok_or_else(too_slow)??;
        let target = file.clone();
        spawn_blocking(move || home::write_atomically(&target, &code)).await??;
        self.open(&file, is_extended)
            .inspect_err(|_| self.forget(digest))
    }

    /// Fills the cache ahead of a [`load`](Self::load), with only the processor time that nothing
    /// else wants. Nobody may wait for it, as a process cannot get its priority back.
    pub async fn prepare(&self, digest: &str, component: &[u8]) -> Result<()> {
        let file = self.compiled_file(digest, false)?;
        if file.exists() || !helper::is_available() {
            return Ok(());
        }
        let code = compile(component.into(), false, Priority::Lowest).await?;
        spawn_blocking(move || home::write_atomically(&file, &code)).await?
    }

    /// Deletes a component's machine code.
    pub fn forget(&self, digest: &str) {
        // What is left only takes space.
        for is_extended in [false, true] {
            if let Ok(file) = self.compiled_file(digest, is_extended) {
                let _ = std::fs::remove_file(file);
            }
        }
    }

    /// Another version of wasmtime, or another processor, has another folder.
    fn compiled_file(&self, digest: &str, is_extended: bool) -> Result<PathBuf> {
        let linked = self
            .engines
            .get(Allocator::SmallPool)
            .or_else(|_| self.engines.get(Allocator::OnDemand))?;
        let mut hasher = DefaultHasher::new();
        linked
            .engine
            .precompile_compatibility_hash()
            .hash(&mut hasher);
        let mark = if is_extended { ".extended" } else { "" };
        Ok(self
            .cache
            .join(format!("{:016x}/{digest}{mark}.cwasm", hasher.finish())))
    }

    fn open(&self, file: &Path, is_extended: bool) -> Result<CompiledComponent> {
        ensure!(file.exists(), "it is not compiled");
        let read = |allocator| {
            let engine = self.engines.get(allocator)?;
            // SAFETY: the file is this program's own compiler output. It lies in the user's private
            // cache, which no grant may reach, and is only ever replaced by a rename, so the
            // mapping never changes.
            let component = unsafe { Component::deserialize_file(&engine.engine, file) }?;
            anyhow::Ok((allocator, engine, component))
        };
        let (allocator, engine, component) = if is_extended {
            read(Allocator::Extended)?
        } else {
            read(Allocator::SmallPool).or_else(|_| read(Allocator::OnDemand))?
        };
        let mut linked: [OnceLock<_>; 4] = Default::default();
        linked[allocator as usize] = Ok(link(engine, &component)?).into();
        let needs = component
            .resources_required()
            .context("it imports a module, which no host can supply")?;
        let initial_memory = needs
            .max_initial_memory_size
            .unwrap_or_default()
            .saturating_mul(64 << 10);
        let slots = needs
            .num_memories
            .max(needs.num_tables.div_ceil(POOLED_TABLES_PER_SLOT))
            .clamp(1, MAX_SLOTS);
        Ok(CompiledComponent {
            component,
            linked,
            slots,
            initial_memory,
            is_extended,
        })
    }
}

fn link(engine: &LinkedEngine, component: &Component) -> Result<InstancePre<GuestState>> {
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

#[derive(PartialEq)]
enum Priority {
    Normal,
    Lowest,
}

async fn compile(component: Vec<u8>, is_extended: bool, priority: Priority) -> Result<Vec<u8>> {
    if !helper::is_available() {
        return spawn_blocking(move || precompile(&component, is_extended)).await?;
    }
    let mut command = helper::command(helper::Job::Compile)?;
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    // Its threads inherit this, as it starts them only once it has its input.
    if priority == Priority::Lowest
        && let Some(id) = child.id().and_then(|id| Pid::from_raw(id as i32))
    {
        setpriority_process(Some(id), 19)?;
    }
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_u8(is_extended.into()).await?;
        stdin
            .write_all(&component)
            .await
            .context("the compiler stopped early")?;
    }
    drop(component);
    let output = child.wait_with_output().await?;
    if !output.status.success() {
        let stderr = text::one_line(&String::from_utf8_lossy(&output.stderr), 400);
        let reason = if stderr.is_empty() {
            output.status.to_string()
        } else {
            stderr
        };
        bail!("it cannot be compiled: {reason}");
    }
    Ok(output.stdout)
}

fn precompile(component: &[u8], is_extended: bool) -> Result<Vec<u8>> {
    let engine = wasmtime::Engine::new(&config::for_compiling(is_extended))?;
    Ok(engine.precompile_component(component)?)
}

/// The helper's side: a byte for `is_extended` and a component on standard input, its machine code
/// on standard output.
pub(crate) fn serve_compiler() -> Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};
    /// Ten times what the largest supported language takes.
    const MAX_MEMORY: Option<u64> = Some(8 << 30);

    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    // It fails only if the limit is lower already.
    let _ = setrlimit(
        Resource::Data,
        Rlimit {
            current: MAX_MEMORY,
            maximum: MAX_MEMORY,
        },
    );
    let mut is_extended = [0];
    let mut component = Vec::new();
    std::io::stdin().read_exact(&mut is_extended)?;
    std::io::stdin().read_to_end(&mut component)?;
    let code = precompile(&component, is_extended == [1])?;
    std::io::stdout().write_all(&code)?;
    Ok(())
}
