//! Where in a project the files with tokens are.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use sha2::{Digest, Sha256};
use tidecell_core::grant::private_file;
use tidecell_core::home::Home;
use tidecell_core::sync::lock;

use super::git::{is_git_store, linked_folder};
use super::survey::Survey;

/// Only package managers write these.
const DEPENDENCIES: [&str; 3] = ["node_modules", "site-packages", "__pycache__"];

pub(super) struct TokenFiles {
    pub root: PathBuf,
    survey: Mutex<Survey>,
    cache: PathBuf,
    at_start: OnceLock<Vec<PathBuf>>,
}

impl TokenFiles {
    /// Of a folder that tools cannot use, such as the user's home, only the top is searched.
    pub fn new(root: &Path, home: &Home, is_grantable: bool) -> Arc<Self> {
        let enters = if is_grantable {
            may_hold_tokens
        } else {
            |_: &Path| false
        };
        let survey = Mutex::new(Survey::new(|path| private_file(path).is_some(), enters));
        // Another version may look for other names.
        let digest = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION"))
            .chain_update(root.as_os_str().as_encoded_bytes());
        let cache = home
            .cache()
            .join("surveys")
            .join(format!("{:.32x}", digest.finalize()));
        let files = Arc::new(Self {
            root: root.into(),
            survey,
            cache,
            at_start: OnceLock::new(),
        });
        // That takes long in a large project, so it runs beside the rest of the start.
        let shared = files.clone();
        let _ = std::thread::Builder::new().spawn(move || shared.at_start().len());
        files
    }

    /// It waits until the whole project has been searched once.
    pub fn at_start(&self) -> &[PathBuf] {
        self.at_start
            .get_or_init(|| lock(&self.survey).look_with_cache(&self.root, &self.cache))
    }

    pub fn now(&self) -> Vec<PathBuf> {
        match self.at_start.get() {
            Some(_) => lock(&self.survey).look(std::slice::from_ref(&self.root)),
            None => self.at_start().into(),
        }
    }

    /// A worktree's remotes are in its repository's folder.
    pub fn linked_config(&self) -> Option<PathBuf> {
        linked_folder(&self.root).map(|git| git.join("config"))
    }
}

fn may_hold_tokens(folder: &Path) -> bool {
    let is_build = folder.ends_with("target") && folder.join("CACHEDIR.TAG").exists();
    !is_build && !is_git_store(folder) && !DEPENDENCIES.iter().any(|name| folder.ends_with(name))
}
