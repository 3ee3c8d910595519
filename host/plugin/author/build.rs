//! Runs a language's toolchain, and turns its output into a component.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use wasi_preview1_component_adapter_provider::WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER;
use wit_parser::{PackageId, PackageMetadata, Resolve, WorldId};

use super::Language;
use crate::plugin::inspect::componentize;

const RUST_TARGET: &str = "wasm32-wasip2";
const CORE_MODULE: &str = "build/core.wasm";

impl Language {
    /// The program that builds this language's plugins. If it is missing, the error says how to install it.
    pub fn toolchain(self, folder: &Path) -> Result<PathBuf> {
        let find = |name: &str| which::which(name).ok();
        let output = |program: &Path, args: &[&str]| {
            let output = Command::new(program).args(args).current_dir(folder).stdin(Stdio::null()).output().ok()?;
            Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
        };
        let has_file = |program: &Path, args: &[&str]| {
            output(program, args).is_some_and(|path| Path::new(&path).is_absolute() && Path::new(&path).exists())
        };
        let (found, remedy) = match self {
            Self::Rust => (
                find("cargo")
                    .filter(|_| has_file(Path::new("rustc"), &["--print", "target-libdir", "--target", RUST_TARGET])),
                "rustup target add wasm32-wasip2",
            ),
            Self::Python => (
                which::which(folder.join(".venv/bin/componentize-py")).ok().or_else(|| find("componentize-py")),
                "pip install 'componentize-py==0.25.*'",
            ),
            Self::Js => (
                which::which(folder.join("node_modules/.bin/jco")).ok().or_else(|| find("jco")),
                "npm install --global @bytecodealliance/jco@1.42",
            ),
            Self::Go => {
                (find("go"), "conda install -c conda-forge go-nocgo (or any Go from 1.26 on: https://go.dev/dl)")
            }
            Self::C => {
                let sdk = std::env::var_os("WASI_SDK_PATH").map(|sdk| Path::new(&sdk).join("bin/clang"));
                let names =
                    ["clang".into()].into_iter().chain((17..=24).rev().map(|version| format!("clang-{version}")));
                let mut compilers = sdk.into_iter().chain(names.filter_map(|name| find(&name)));
                (
                    compilers.find(|clang| has_file(clang, &["--target=wasm32-wasi", "-print-libgcc-file-name"])),
                    "apt install clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32 (or set WASI_SDK_PATH)",
                )
            }
        };
        found.with_context(|| format!("the {self} toolchain is missing. Install it with: {remedy}"))
    }

    /// Builds the project in `folder` into `NAME.wasm` there, where NAME is the folder's.
    /// The toolchain runs outside any sandbox, and writes to standard error.
    pub fn build(self, folder: &Path) -> Result<PathBuf> {
        let folder = &folder.canonicalize()?;
        let mut name = folder.file_name().unwrap_or_default().to_owned();
        name.push(".wasm");
        let component = folder.join(name);
        let mut command = Command::new(self.toolchain(folder)?);
        command.current_dir(folder).stdin(Stdio::null()).stdout(std::io::stderr()).stderr(Stdio::inherit());
        match self {
            Self::Rust => {
                command.args([
                    "build",
                    "--release",
                    "--target",
                    RUST_TARGET,
                    "--message-format=json-render-diagnostics",
                ]);
                let messages = run(command.stdout(Stdio::piped()))?;
                std::fs::copy(
                    rust_artifact(&messages).context("cargo built no .wasm file; is the crate a cdylib?")?,
                    &component,
                )?;
            }
            Self::Python => {
                _ = run(command.args(["-d", "wit", "-w", "plugin", "componentize", "plugin", "-o"]).arg(&component))?
            }
            Self::Js => {
                command.args(["componentize", "plugin.js", "--bundle", "--bundle-config", "rolldown.config.js"]);
                run(command
                    .args(["--wit", "wit", "--world-name", "plugin", "--disable", "fetch-event", "-o"])
                    .arg(&component))?;
            }
            Self::Go => {
                command.args([
                    "build",
                    "-trimpath",
                    "-buildvcs=false",
                    "-buildmode=c-shared",
                    "-ldflags=-checklinkname=0",
                ]);
                run(command.args(["-o", CORE_MODULE, "."]).envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]))?;
                std::fs::write(&component, World::read(folder)?.wrap(folder)?)?;
            }
            Self::C => {
                let mut world = World::read(folder)?;
                world.write_c_bindings(&folder.join("build"))?;
                let files = folder.read_dir()?.flatten().map(|entry| entry.path());
                command.args([
                    "--target=wasm32-wasi",
                    "-mexec-model=reactor",
                    "-O2",
                    "-Wall",
                    "-Wl,--strip-debug",
                    "-Ibuild",
                ]);
                command.args(files.filter(|path| path.extension().is_some_and(|extension| extension == "c")));
                run(command.args(["build/plugin.c", "-o", CORE_MODULE]))?;
                std::fs::write(&component, world.wrap(folder)?)?;
            }
        }
        Ok(component)
    }
}

fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "the build failed. Fix what {program} reports above");
    Ok(output.stdout)
}

fn rust_artifact(messages: &[u8]) -> Option<String> {
    let messages =
        serde_json::Deserializer::from_slice(messages).into_iter::<serde_json::Value>().map_while(Result::ok);
    let files = messages.flat_map(|message| message["filenames"].as_array().cloned().unwrap_or_default());
    files.filter_map(|file| file.as_str().map(String::from)).filter(|file| file.ends_with(".wasm")).last()
}

/// The project's WIT, for languages whose compilers make only core modules.
struct World {
    resolve: Resolve,
    package: PackageId,
    id: WorldId,
}

impl World {
    fn read(folder: &Path) -> Result<Self> {
        let mut resolve = Resolve::default();
        let (package, _) = resolve.push_dir(folder.join("wit"))?;
        Ok(Self { id: resolve.select_world(&[package], Some("plugin"))?, package, resolve })
    }

    fn write_c_bindings(&mut self, folder: &Path) -> Result<()> {
        let mut files = wit_bindgen_core::Files::default();
        wit_bindgen_c::Opts { no_object_file: true, ..Default::default() }.build().generate(
            &mut self.resolve,
            self.id,
            &mut files,
        )?;
        // The bindings refer to the object file that would carry the WIT, which `wrap` embeds instead.
        files.push("plugin.c", b"void __component_type_object_force_link_plugin(void) {}\n");
        std::fs::create_dir_all(folder)?;
        Ok(files.iter().try_for_each(|(name, contents)| std::fs::write(folder.join(name), contents))?)
    }

    /// The core module as a component, with the WIT's doc comments.
    fn wrap(&self, folder: &Path) -> Result<Vec<u8>> {
        let mut module = std::fs::read(folder.join(CORE_MODULE))?;
        wit_component::embed_component_metadata(
            &mut module,
            &self.resolve,
            self.id,
            wit_component::StringEncoding::UTF8,
        )?;
        let mut component = componentize(&module, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?;
        let data = PackageMetadata::extract(&self.resolve, self.package).encode()?.into();
        wasm_encoder::Section::append_to(
            &wasm_encoder::CustomSection { name: PackageMetadata::SECTION_NAME.into(), data },
            &mut component,
        );
        Ok(component)
    }
}
