//! A scratch machine for one test: a workspace, a home folder, Tidecell's state, and a folder
//! outside them all.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Finished, Ran};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tidecell");
pub const PROBE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guests/dist/probe.wasm");
pub const KINDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guests/dist/kinds.wasm");

/// Only a test that has already failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct World {
    pub root: PathBuf,
    pub work: PathBuf,
    pub home: PathBuf,
    pub state: PathBuf,
    pub outside: PathBuf,
    /// Given to every command, beside HOME, PATH and TIDECELL_HOME.
    pub env: Vec<(String, String)>,
    _scratch: tempfile::TempDir,
}

/// A test that fails would otherwise leave its detached sessions waiting for ever.
impl Drop for World {
    fn drop(&mut self) {
        let running = std::fs::read_dir(self.state.join("running"));
        for entry in running.into_iter().flatten().flatten() {
            if let Some(session) = entry.path().file_stem().and_then(|id| id.to_str()) {
                let _ = self.command(&["session", "stop", session]).output();
            }
        }
    }
}

impl World {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let [work, home, state, outside] =
            ["work", "home", "state", "outside"].map(|name| root.join(name));
        [&work, &home, &state, &outside]
            .into_iter()
            .for_each(|folder| std::fs::create_dir(folder).unwrap());
        link_files(warm_cache(), &state.join("cache"));
        Self {
            root,
            work,
            home,
            state,
            outside,
            env: Vec::new(),
            _scratch: scratch,
        }
    }

    /// With the `probe` plugin installed and given `grants`.
    pub fn with_probe(grants: &[&str]) -> Self {
        let world = Self::new();
        world
            .run(
                &[
                    &["plugin", "install", PROBE][..],
                    &grants
                        .iter()
                        .flat_map(|grant| ["--allow", grant])
                        .collect::<Vec<_>>(),
                ]
                .concat(),
            )
            .ok();
        world
    }

    /// With a plugin of the built-in index installed, and given what it asks for.
    pub fn with_plugin(name: &str) -> Self {
        let world = Self::new();
        world.run(&["plugin", "install", name, "--yes"]).ok();
        world
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.env.push((name.into(), value.to_string()));
    }

    /// Writes a file and its folders. A relative path starts in the workspace.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.work.join(path)).unwrap()
    }

    pub fn config(&self, toml: &str) {
        self.write(self.state.join("config.toml"), toml);
    }

    /// Any program, in the workspace and with this world's variables alone.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .current_dir(&self.work)
            .env_clear()
            .stdin(Stdio::null());
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", &self.home)
            .env("TIDECELL_HOME", &self.state);
        command.envs(self.env.iter().cloned());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.program(BINARY, args)
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// Runs Tidecell with `input` on its standard input.
    pub fn pipe(&self, args: &[&str], input: impl AsRef<[u8]>) -> Ran {
        let file = self.write(self.root.join("stdin"), input);
        self.command(args)
            .stdin(std::fs::File::open(file).unwrap())
            .output()
            .unwrap()
            .into()
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Finished {
        self.call_with(&[], tool, arguments)
    }

    pub fn call_with(&self, flags: &[&str], tool: &str, arguments: Value) -> Finished {
        self.pipe(
            &[&["call", "--json", tool, "-"], flags].concat(),
            arguments.to_string(),
        )
        .finished("1")
    }

    /// Runs calls, given as `(id, tool, arguments)`, as one batch with `--json`.
    pub fn batch(&self, flags: &[&str], calls: &[(&str, &str, Value)]) -> Ran {
        let line = |(id, tool, arguments): &(&str, &str, Value)| {
            format!(
                "{}\n",
                serde_json::json!({ "id": id, "tool": tool, "arguments": arguments })
            )
        };
        self.pipe(
            &[&["call", "--json", "--batch", "-"], flags].concat(),
            calls.iter().map(line).collect::<String>(),
        )
    }

    pub fn spawn(&self, args: &[&str]) -> Live {
        Live::start(&mut self.command(args))
    }
}

/// A running Tidecell that prints JSON lines. It is killed on drop.
pub struct Live {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
    seen: String,
}

impl Live {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
            seen: String::new(),
        }
    }

    pub fn send(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Reads lines until one is `wanted`, and gives that.
    pub fn until(&mut self, mut wanted: impl FnMut(&Value) -> bool) -> Value {
        loop {
            let start = self.seen.len();
            assert!(
                self.stdout.read_line(&mut self.seen).unwrap() > 0,
                "the output ended after:\n{}",
                self.seen
            );
            let line = serde_json::from_str(&self.seen[start..]).unwrap();
            if wanted(&line) {
                return line;
            }
        }
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    /// Closes its input, and waits for its end. The result holds all of its standard output.
    pub fn finish(mut self) -> Ran {
        self.child.stdin = None;
        std::io::Read::read_to_string(&mut self.stdout, &mut self.seen).unwrap();
        Ran {
            code: self.child.wait().unwrap().code(),
            stdout: std::mem::take(&mut self.seen),
            stderr: String::new(),
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether a file of any size can be kept here for nothing. A test of what does not fit then says
/// that it did not run.
#[cfg(target_os = "linux")]
pub fn shares_blocks(world: &World) -> bool {
    world.write("../original", "text");
    let shares = world
        .program("cp", &["--reflink=always", "../original", "../clone"])
        .output()
        .unwrap()
        .status
        .success();
    if shares {
        skip("this file system shares blocks, so everything fits");
    }
    shares
}

/// Whether any process has `marker` in its command line.
pub fn is_running(marker: &str) -> bool {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    lines.into_iter().any(|line| {
        String::from_utf8_lossy(&line)
            .replace('\0', " ")
            .contains(marker)
    })
}

/// Says that a test did not run, past the harness's capture of output. In CI that is a failure.
#[expect(clippy::explicit_write, reason = "`eprintln!` is captured")]
pub fn skip(why: &str) {
    assert!(
        std::env::var_os("CI").is_none(),
        "CI must run every test, and this one cannot: {why}"
    );
    writeln!(
        std::io::stderr(),
        "SKIPPED {}: {why}",
        std::thread::current().name().unwrap()
    )
    .unwrap();
}

/// Compiled components, made once and shared by all tests.
fn warm_cache() -> &'static Path {
    static CACHE: std::sync::LazyLock<PathBuf> = std::sync::LazyLock::new(|| {
        let state = Path::new(env!("CARGO_TARGET_TMPDIR")).join("warm");
        let builtin = ["code", "files", "search", "shell", "web"]
            .map(|name| format!("{}/plugins/dist/{name}.wasm", env!("CARGO_MANIFEST_DIR")));
        let bundled =
            ["ast", "jq", "openapi", "sqlite", "websearch"].map(|name| format!("bundled:{name}"));
        for file in builtin
            .iter()
            .chain(&bundled)
            .map(String::as_str)
            .chain([PROBE, KINDS])
        {
            Ran::from(
                Command::new(BINARY)
                    .args(["plugin", "show", file])
                    .env("TIDECELL_HOME", &state)
                    .output()
                    .unwrap(),
            )
            .ok();
        }
        let work = state.with_file_name("warm-work");
        std::fs::create_dir_all(&work).unwrap();
        std::fs::write(work.join("a.pdf"), "%PDF-").unwrap();
        let mut read = Command::new(BINARY);
        read.args(["call", "read", r#"{"path": "a.pdf"}"#]);
        let read = read.current_dir(work).env("TIDECELL_HOME", &state).output();
        Ran::from(read.unwrap()).fails(1, &["damaged"]);
        state.join("cache")
    });
    &CACHE
}

/// Links keep one test's removal or rebuild from touching the others. Nothing may write through
/// them.
fn link_files(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().flatten() {
        match entry.file_type().unwrap().is_dir() {
            true => link_files(&entry.path(), &to.join(entry.file_name())),
            false => std::os::unix::fs::symlink(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}
