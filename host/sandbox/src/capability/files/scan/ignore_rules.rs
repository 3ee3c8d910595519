//! What a folder's ignore files say, with the precedence that ripgrep gives them.

use std::io::Read;
use std::path::Path;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use tidecell_core::event::text::decode;

use crate::capability::files::access::FileAccess;

/// Each wins over those after it, in whichever folder they are.
const FILES: [&str; 4] = [".rgignore", ".ignore", ".gitignore", ".git/info/exclude"];
/// From here on they are git's, and hold only within their repository.
const FIRST_OF_GIT: usize = 2;
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct IgnoreRules {
    by_file: [Option<Gitignore>; FILES.len()],
    is_repository: bool,
}

impl IgnoreRules {
    /// `None` if the folder has none. `has` says whether it holds a name.
    pub fn read(files: &FileAccess, folder: &Path, has: impl Fn(&str) -> bool) -> Option<Self> {
        let is_there = |name: &str| has(name.split('/').next().unwrap_or(name));
        let by_file = FILES.map(|name| is_there(name).then(|| read(files, folder, name)).flatten());
        let is_repository = has(".git");
        (is_repository || by_file.iter().any(Option::is_some)).then_some(Self {
            by_file,
            is_repository,
        })
    }

    /// `folders` has the rules of the folders that hold `real`, the outermost first.
    pub fn ignore(folders: &[Self], real: &Path, is_folder: bool) -> bool {
        for file in 0..FILES.len() {
            for rules in folders.iter().rev() {
                match rules.by_file[file]
                    .as_ref()
                    .map(|rules| rules.matched(real, is_folder))
                {
                    Some(Match::Ignore(_)) => return true,
                    Some(Match::Whitelist(_)) => return false,
                    _ if file >= FIRST_OF_GIT && rules.is_repository => break,
                    _ => {}
                }
            }
        }
        false
    }
}

fn read(files: &FileAccess, folder: &Path, name: &str) -> Option<Gitignore> {
    let path = folder.join(name);
    let mut bytes = Vec::new();
    // The call has not asked for this file, so it should not be told of a denial.
    if files.monitor.policy.base.hidden.covers(&path) {
        return None;
    }
    files
        .open(&path, true)
        .ok()?
        .0
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    let mut rules = GitignoreBuilder::new(folder);
    for line in decode(&bytes).lines() {
        // Git passes over a malformed line too.
        let _ = rules.add_line(None, line);
    }
    rules.build().ok()
}
