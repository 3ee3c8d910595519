//! A project's folder, before and after its toolchain has run. No link leads out of it, as a model
//! may have written it.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use tidecell_core::event::text::one_line;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_parser::{PackageId, PackageMetadata, Resolve, WorldId};

use super::Language;
use crate::{builtin, script};

/// What a toolchain's script leaves: one of the first two, a script for the built-in QuickJS, or
/// both.
const CORE_MODULE: &str = "build/core.wasm";
const COMPONENT: &str = "build/component.wasm";
const SCRIPT: &str = "build/script";
const MAX_FILE_BYTES: u64 = 1 << 30;

pub(super) struct Project {
    pub path: PathBuf,
    folder: Dir,
    language: Language,
}

impl Project {
    pub fn prepare(path: &Path, language: Language) -> Result<Self> {
        let path = path.canonicalize()?;
        let folder = Dir::open_ambient_dir(&path, cap_std::ambient_authority())?;
        folder
            .create_dir_all("build")
            .context("cannot make its folder `build`")?;
        let project = Self {
            path,
            folder,
            language,
        };
        if language == Language::C {
            for (name, contents) in World::read(&project.path)?.c_bindings()?.iter() {
                let file = format!("build/{name}");
                let _ = project.folder.remove_file(&file);
                project.folder.write(file, contents)?;
            }
        }
        Ok(project)
    }

    /// `NAME.wasm`, where NAME is the folder's.
    pub fn file_name(&self) -> String {
        format!(
            "{}.wasm",
            self.path.file_name().unwrap_or_default().to_string_lossy()
        )
    }

    fn read(&self, file: &str) -> Result<Vec<u8>> {
        let opened = self.folder.open_with(
            file,
            OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK),
        );
        let opened = opened.with_context(|| format!("the build left no {file}"))?;
        let mut bytes = Vec::new();
        ensure!(
            opened.metadata()?.len() <= MAX_FILE_BYTES,
            "{file} is over 1 GiB"
        );
        opened.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The plugin's file, from what the toolchain has left.
    pub fn assemble(&self) -> Result<Vec<u8>> {
        let mut component = match self.language {
            Language::Go | Language::C => {
                return World::read(&self.path)?.wrap(self.read(CORE_MODULE)?);
            }
            Language::Js => builtin::quickjs().to_vec(),
            Language::Rust => return self.read(COMPONENT),
            Language::Python => self.read(COMPONENT)?,
        };
        if self.folder.exists(SCRIPT) {
            script::append(&mut component, self.read(SCRIPT)?);
        }
        Ok(component)
    }
}

/// The project's WIT, for languages whose compilers make only core modules.
struct World {
    resolve: Resolve,
    package: PackageId,
    id: WorldId,
}

impl World {
    fn read(folder: &Path) -> Result<Self> {
        for entry in ignore::WalkBuilder::new(folder.join("wit"))
            .standard_filters(false)
            .build()
        {
            let entry = entry?;
            let path = entry.path();
            let kind = entry.file_type();
            let is_plain =
                kind.is_some_and(|kind| kind.is_dir() || kind.is_file() || kind.is_symlink());
            ensure!(
                is_plain && path.canonicalize()?.starts_with(folder),
                "{} leads out of the project",
                path.display()
            );
        }
        let mut resolve = Resolve::default();
        let (package, _) = resolve.push_dir(folder.join("wit"))?;
        Ok(Self {
            id: resolve.select_world(&[package], Some("plugin"))?,
            package,
            resolve,
        })
    }

    fn c_bindings(mut self) -> Result<wit_bindgen_core::Files> {
        let mut files = wit_bindgen_core::Files::default();
        let options = wit_bindgen_c::Opts {
            no_object_file: true,
            ..Default::default()
        };
        options
            .build()
            .generate(&mut self.resolve, self.id, &mut files)?;
        // The bindings refer to the object file that would carry the WIT, which `wrap` embeds
        // instead.
        files.push(
            "plugin.c",
            b"void __component_type_object_force_link_plugin(void) {}\n",
        );
        Ok(files)
    }

    /// A core module as a component, with the WIT's doc comments.
    fn wrap(&self, mut module: Vec<u8>) -> Result<Vec<u8>> {
        let encoding = wit_component::StringEncoding::UTF8;
        wit_component::embed_component_metadata(&mut module, &self.resolve, self.id, encoding)?;
        let mut component = wit_component::ComponentEncoder::default()
            .module(&module)?
            .adapter(
                WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
                WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
            )?
            .encode()
            .map_err(|error| {
                let why = one_line(&error.root_cause().to_string(), 200);
                anyhow!("what was built does not fit the project's WIT: {why}")
            })?;
        let data = PackageMetadata::extract(&self.resolve, self.package)
            .encode()?
            .into();
        let docs = wasm_encoder::CustomSection {
            name: PackageMetadata::SECTION_NAME.into(),
            data,
        };
        wasm_encoder::Section::append_to(&docs, &mut component);
        Ok(component)
    }
}
