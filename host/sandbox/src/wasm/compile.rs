//! Compiles a component or a module once, and keeps the machine code on disk.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, setpriority_process};
use tidecell_core::event::text;
use tidecell_core::limit::{HostLimits, RAISE_HOST_LIMIT};
use tidecell_core::{clock, home};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::compiled::Compiled;
use super::config::{self, Allocator};
use super::engine::Engines;
use crate::capability::helper;

/// Each compile uses every core, so more at once would only use more memory.
static COMPILERS: Semaphore = Semaphore::const_new(3);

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

    /// What was compiled under `key`, if the cache has it.
    pub fn cached(&self, key: &str) -> Option<Compiled> {
        self.open(&self.compiled_file(key, false).ok()?, false).ok()
    }

    /// Remembers that nothing can be made for `key`, until that is forgotten.
    pub fn give_up(&self, key: &str) -> Result<()> {
        Ok(std::fs::write(
            self.compiled_file(&format!("{key}.failed"), false)?,
            "",
        )?)
    }

    pub fn has_given_up(&self, key: &str) -> bool {
        let marker = self.compiled_file(&format!("{key}.failed"), false);
        marker.is_ok_and(|marker| marker.exists())
    }

    /// `key` is its file's digest, perhaps with a suffix. `source` is asked for the code only if that
    /// must be compiled, and may block.
    pub async fn load(
        &self,
        key: &str,
        is_extended: bool,
        source: impl FnOnce() -> Result<Vec<u8>> + Send + 'static,
    ) -> Result<Compiled> {
        let file = self.compiled_file(key, is_extended)?;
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
            .inspect_err(|_| self.forget(key))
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

    /// Deletes the machine code of each key that starts with `digest`.
    pub fn forget(&self, digest: &str) {
        let Ok(file) = self.compiled_file(digest, false) else {
            return;
        };
        let entries = file.parent().and_then(|folder| folder.read_dir().ok());
        for entry in entries.into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(digest) {
                // What is left only takes space.
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }

    /// Another version of wasmtime, or another processor, has another folder.
    fn compiled_file(&self, key: &str, is_extended: bool) -> Result<PathBuf> {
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
            .join(format!("{:016x}/{key}{mark}.cwasm", hasher.finish())))
    }

    fn open(&self, file: &Path, is_extended: bool) -> Result<Compiled> {
        // SAFETY: the file is this program's own compiler output. It lies in the user's private
        // cache, which no grant may reach, and is only ever replaced by a rename.
        unsafe { Compiled::open(self.engines, file, is_extended) }
    }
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
    // A module's header has its version where a component's has another.
    if component.starts_with(b"\0asm\x01\0\0\0") {
        return Ok(engine.precompile_module(component)?);
    }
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
