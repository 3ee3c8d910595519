//! Writes a new project from `plugins/templates`.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Language;
use crate::builtin;
use crate::manifest::check_name;

const PLACEHOLDER: &str = "plugin-name";

macro_rules! source {
    ($($piece:literal),*) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/", $($piece),*))
    };
}

/// A template's files, and then others as `path in the project = path in this crate`.
macro_rules! files {
    ($language:literal: $($file:literal),*; $($to:literal = $from:literal),*) => {
        &[
            ("README.md", source!("templates/README.md")),
            (".gitignore", source!("templates/", $language, "/gitignore")),
            $(($file, source!("templates/", $language, "/", $file)),)*
            $(($to, source!($from)),)*
        ]
    };
}

impl Language {
    fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Rust => files!("rust": "src/lib.rs";
                "Cargo.toml" = "templates/rust/manifest.toml",
                "sdk/Cargo.toml" = "dist/sdk/manifest.toml",
                "sdk/src/lib.rs" = "dist/sdk/lib.rs",
                "sdk/src/error.rs" = "dist/sdk/error.rs",
                "sdk/src/http.rs" = "dist/sdk/http.rs",
                "sdk/src/page.rs" = "dist/sdk/page.rs",
                "sdk/wit/tool.wit" = "wit/tool.wit"),
            Self::Python => files!("python": "plugin.py", "pyproject.toml", "test_plugin.py",
                "tidecell/__init__.py", "tidecell/_guest.py", "tidecell/_http.py",
                "tidecell/_loop.py", "tidecell/_modules.py", "tidecell/_schema.py";
                "wit/tool.wit" = "wit/tool.wit"),
            Self::Js => {
                files!("js": "plugin.js", "tidecell.js", "plugin.test.js", "package.json";)
            }
            Self::Go => files!("go": "go.mod", "plugin.go", "plugin_test.go",
                "tidecell/abi.go", "tidecell/errors.go", "tidecell/http.go",
                "tidecell/native.go", "tidecell/schema.go", "tidecell/tidecell.go";
                "wit/tool.wit" = "wit/tool.wit"),
            Self::C => files!("c": "plugin.c", "wit/world.wit";
                "wit/deps/tidecell-tool/tool.wit" = "wit/tool.wit"),
        }
    }

    /// Writes a project with an example tool into `folder`, which must be new or empty and gives
    /// the plugin its name.
    pub fn scaffold(self, folder: &Path) -> Result<()> {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        check_name(&name, "a plugin")?;
        ensure!(
            name.starts_with(|c: char| c.is_ascii_alphabetic()),
            "a project's name must start with a letter"
        );
        ensure!(
            !builtin::has(&name),
            "`{name}` is the name of a built-in plugin. Choose another"
        );
        let is_free = folder
            .read_dir()
            .map_or(!folder.exists(), |mut entries| entries.next().is_none());
        ensure!(
            is_free,
            "{} exists already. Choose another name, or remove it",
            folder.display()
        );
        for (path, contents) in self.files() {
            let path = folder.join(path);
            let written = std::fs::create_dir_all(path.parent().unwrap_or(folder))
                .and_then(|()| std::fs::write(&path, contents.replace(PLACEHOLDER, &name)));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}
