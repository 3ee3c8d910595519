//! Worlds in which commands run under a chosen tier, as a chosen user.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

pub const NOBODY: u32 = 65_534;
pub const REPOSITORY: &str = "git config --global user.name Tester; git config --global \
                              user.email tester@example.com
    git init -q; git commit -q --allow-empty -m first; git worktree add -q ../tree";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    Bubblewrap,
    Landlock,
}

/// A world in which commands run under one tier, as one user.
pub struct Machine {
    pub world: World,
    pub tier: Tier,
    /// Absent for the user who runs the tests.
    user: Option<u32>,
    pub binary: PathBuf,
}

impl Machine {
    /// Asks the system, not Tidecell, whether the tier works, so that a broken tier cannot skip its
    /// own tests.
    pub fn new(tier: Tier, user: Option<u32>) -> Option<Self> {
        let mut machine = Self {
            world: World::new(),
            tier,
            user: None,
            binary: BINARY.into(),
        };
        if tier == Tier::Landlock {
            machine.setup("mkdir ../broken; ln -s /bin/false ../broken/bwrap");
            let path = format!(
                "{}/broken:{}",
                machine.world.root.display(),
                std::env::var("PATH").unwrap()
            );
            machine.world.set("PATH", path);
        }
        if let Some(user) = user {
            machine.setup(&format!(
                "cd ..; cp -rL state/cache copy; rm -r state/cache; mv copy state/cache; chown \
                 -hR {user}:{user} .
                 ln '{BINARY}' tidecell || cp '{BINARY}' tidecell"
            ));
            machine.user = Some(user);
            machine.binary = machine.world.root.join("tidecell");
        }
        let works = match tier {
            Tier::Bubblewrap => {
                machine.can("bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev true")
            }
            Tier::Landlock => landlock_version() >= 2,
        };
        if !works {
            skip(&format!("{tier:?} does not work here"));
        }
        // Shown if the test fails.
        println!("{tier:?}, as {user:?}");
        works.then_some(machine)
    }

    pub fn program(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = self.world.program(program.as_ref(), args);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Runs a script outside Tidecell.
    #[track_caller]
    pub fn setup(&self, script: &str) -> String {
        Ran::from(self.program("bash", &["-ec", script]).output().unwrap())
            .ok()
            .stdout
    }

    pub fn can(&self, script: &str) -> bool {
        self.program("bash", &["-c", script])
            .output()
            .unwrap()
            .status
            .success()
    }

    pub fn has(&self, tool: &str) -> bool {
        let found = self.can(&format!("{tool} --version || {tool} version"));
        if !found {
            skip(&format!("{tool} is not installed"));
        }
        found
    }

    /// Gives commands the toolchains of the user who runs the tests.
    pub fn with_toolchains(mut self) -> Self {
        for (name, folder) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
            let path = std::env::var_os(name)
                .map(PathBuf::from)
                .or_else(|| Some(std::env::home_dir()?.join(folder)));
            self.world
                .env
                .extend(path.map(|path| (name.into(), path.display().to_string())));
        }
        self.world
            .env
            .extend(std::env::vars().filter(|(name, _)| name == "RUSTUP_TOOLCHAIN"));
        self
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.program(&self.binary, args).output().unwrap().into()
    }

    pub fn shell(&self, flags: &[&str], command: &str) -> Finished {
        let arguments = json!({ "command": command }).to_string();
        self.run(&[&["call", "--json", "shell", &arguments], flags].concat())
            .finished("1")
    }
}

fn landlock_version() -> libc::c_long {
    // SAFETY: with no attributes and the flag 1, this only gives the version, and reads no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, 1_u32) }
}

pub fn both_tiers() -> impl Iterator<Item = Machine> {
    [Tier::Bubblewrap, Tier::Landlock]
        .into_iter()
        .filter_map(|tier| Machine::new(tier, None))
}

pub fn both_tiers_and_users() -> impl Iterator<Item = Machine> {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        skip("half of it needs root");
    }
    let tiers = [Tier::Bubblewrap, Tier::Landlock]
        .into_iter()
        .filter(move |_| is_root);
    both_tiers().chain(tiers.filter_map(|tier| Machine::new(tier, Some(NOBODY))))
}

pub fn bubblewrap_with(tool: &str) -> Option<Machine> {
    Machine::new(Tier::Bubblewrap, None)
        .map(Machine::with_toolchains)
        .filter(|machine| machine.has(tool))
}

/// Bubblewrap alone, as root and as an ordinary user.
pub fn both_users() -> impl Iterator<Item = Machine> {
    both_tiers_and_users().filter(|machine| machine.tier == Tier::Bubblewrap)
}
