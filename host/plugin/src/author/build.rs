//! Runs a language's toolchain, through its script in `plugins/toolchains`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tidecell_core::grant::Grant;
use tidecell_core::programs::{distrust_project, is_trusted, trusted_path, trusted_program};
use tidecell_policy::BasePolicy;

use super::Language;
use super::project::Project;
use crate::confined_run::{self, JobFailed};
use crate::fetch::FetchOptions;
use crate::store::Plugins;

/// As from a shell that finds no such program.
const MISSING: i32 = 127;

macro_rules! script {
    ($file:literal) => {
        include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/assets/toolchains/",
            $file
        ))
    };
}

impl Language {
    /// The arguments of `sh`.
    fn script(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["-c", script!("rust.sh")],
            Self::Python => &["-c", script!("python.sh"), "build", script!("python.py")],
            Self::Js => &["-c", script!("js.sh")],
            Self::Go => &["-c", script!("go.sh")],
            Self::C => &["-c", script!("c.sh")],
        }
    }

    fn missing(self) -> anyhow::Error {
        let remedy = match self {
            Self::Rust => "rustup target add wasm32-wasip2",
            Self::Python => "apt install python3-venv (or any Python from 3.11 on)",
            Self::Js => "apt install npm",
            Self::Go => {
                "conda install -c conda-forge go-nocgo (or any Go from 1.26 on: https://go.dev/dl)"
            }
            Self::C => {
                "apt install clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32 (or set \
                 WASI_SDK_PATH)"
            }
        };
        anyhow!("the {self} toolchain is missing. Install it with: {remedy}")
    }

    /// The program that builds this language's plugins. If it is missing, the error says how to
    /// install it.
    pub fn toolchain(self, folder: &Path) -> Result<PathBuf> {
        distrust_project(folder);
        let found = match self {
            Self::Rust => find_cargo(),
            Self::Python => trusted_program("python3")
                .or_else(|| which::which(folder.join(".venv/bin/python")).ok()),
            Self::Js => trusted_program("npm"),
            Self::Go => trusted_program("go"),
            Self::C => find_clang(),
        };
        found.ok_or_else(|| self.missing())
    }

    /// Builds the project in `folder` into `NAME.wasm` there, where NAME is the folder's.
    /// The toolchain runs outside any sandbox, and writes to standard error.
    pub fn build(self, folder: &Path) -> Result<PathBuf> {
        let project = Project::prepare(folder, self)?;
        distrust_project(folder);
        let mut command = Command::new("/bin/sh");
        command.env("PATH", trusted_path());
        command
            .args(self.script())
            .current_dir(&project.path)
            .stdin(Stdio::null())
            .stdout(std::io::stderr());
        let status = command.status().context("cannot run sh")?;
        ensure!(status.code() != Some(MISSING), self.missing());
        ensure!(
            status.success(),
            "the build failed. Fix what is reported above"
        );
        let component = project.path.join(project.file_name());
        std::fs::write(&component, project.assemble()?)?;
        Ok(component)
    }
}

/// Cargo, if the Rust compiler has the WASI target.
fn find_cargo() -> Option<PathBuf> {
    let cargo = trusted_program("cargo")?;
    let rustc = trusted_program("rustc")?;
    let args = ["--print", "target-libdir", "--target", "wasm32-wasip2"];
    prints_existing_path(&rustc, &args).then_some(cargo)
}

/// The first Clang that can link for WASI.
fn find_clang() -> Option<PathBuf> {
    let sdk = std::env::var_os("WASI_SDK_PATH").map(|sdk| Path::new(&sdk).join("bin/clang"));
    let versioned = (17..=24).rev().map(|version| format!("clang-{version}"));
    let names = std::iter::once("clang".to_owned()).chain(versioned);
    sdk.into_iter()
        .filter(|clang| is_trusted(clang))
        .chain(names.filter_map(|name| trusted_program(&name)))
        .find(|clang| links_for_wasi(clang))
}

fn links_for_wasi(clang: &Path) -> bool {
    ["--target=wasm32-wasip1", "--target=wasm32-wasi"]
        .into_iter()
        .any(|target| prints_existing_path(clang, &[target, "-print-libgcc-file-name"]))
}

fn prints_existing_path(program: &Path, args: &[&str]) -> bool {
    // It runs outside the project's folder, whose files could choose the program that runs.
    let output = Command::new(program)
        .args(args)
        .env("PATH", trusted_path())
        .current_dir("/")
        .stdin(Stdio::null())
        .output();
    let Ok(output) = output else {
        return false;
    };
    let path = PathBuf::from(String::from_utf8_lossy(&output.stdout).trim());
    path.is_absolute() && path.exists()
}

impl Plugins {
    /// Builds a project confined to its folder and the package registries. Gives the file, and a
    /// name for it.
    pub(crate) async fn build(
        &self,
        folder: &Path,
        options: &FetchOptions,
    ) -> Result<(Vec<u8>, String)> {
        let language = Language::of(folder);
        let language = language
            .context("it is a folder that holds no plugin project: give the .wasm file itself")?;
        let project = Project::prepare(folder, language)?;
        let mut base = BasePolicy::new(&project.path, &self.home)?;
        base.repository = None;
        let workspace = options
            .workspace
            .as_ref()
            .unwrap_or(&project.path)
            .canonicalize()?;
        base.hidden = crate::Project::open(&self.home, &self.config, &workspace)?.hidden(
            &[&self.config.hide[..], &options.hide].concat(),
            &workspace,
            &base,
        )?;
        // No plugin can have this name, and so none shares its private home.
        let mut policy = confined_run::policy("_build", base, &self.config.limits);
        policy.code_folders.push(project.path.clone());
        policy.allow(&Grant::files(".", true))?;
        if let Err(error) = confined_run::run(policy, language.script()).await {
            let status = error
                .downcast_ref::<JobFailed>()
                .map(|failed| failed.status);
            ensure!(status != Some(MISSING), language.missing());
            bail!("the build failed:\n{error:#}");
        }
        Ok((project.assemble()?, project.file_name()))
    }
}
