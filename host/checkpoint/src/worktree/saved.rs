//! What a merge keeps of a worktree's work, so that an undo can give it back: the changed files,
//! their base, and where its commits began and ended.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tidecell_core::home::{create_private_dir, write_atomically};

use super::apply::{carry_out, put_below};
use super::base::{Base, NewBase, Version};
use super::git::Git;
use super::merge::{FROM_WORKTREE, Work};
use super::plan::{MergePlan, Step};
use super::store::{Record, Worktree, Worktrees};

const LIST_FILE: &str = "work.json";
const FILES: &str = "files";

#[derive(Serialize, Deserialize)]
struct List {
    record: Record,
    /// Each with whether it exists in the work.
    paths: Vec<(OsString, bool)>,
    tip: Option<String>,
}

pub(super) fn save(
    folder: &Path,
    record: &Record,
    base: &Base,
    work: &Work,
    tip: Option<String>,
) -> Result<()> {
    let files = folder.join(FILES);
    create_private_dir(&files)?;
    let before = NewBase::new(folder)?;
    for (path, version) in work {
        if let Some(old) = base.version(path)? {
            before.add(path, &old)?;
        }
        match version {
            Some(version) if version.entry.is_folder() => {
                std::fs::create_dir_all(files.join(path))?
            }
            Some(version) => drop(put_below(&files, path, version)?),
            None => {}
        }
    }
    before.save()?;
    let paths = work
        .iter()
        .map(|(path, version)| (path.into(), version.is_some()));
    let list = List {
        record: record.clone(),
        paths: paths.collect(),
        tip,
    };
    write_atomically(&folder.join(LIST_FILE), &serde_json::to_vec(&list)?)
}

struct Saved {
    list: List,
    before: Work,
    after: Work,
}

impl Saved {
    fn read(folder: &Path) -> Result<Self> {
        let list: List = serde_json::from_slice(&std::fs::read(folder.join(LIST_FILE))?)?;
        let base = Base::open(folder)?;
        let files = folder.join(FILES).canonicalize()?;
        let mut before = Work::new();
        let mut after = Work::new();
        for (path, exists) in &list.paths {
            let path = PathBuf::from(path);
            before.insert(path.clone(), base.version(&path)?);
            let version = Version::at(&files.join(&path))?;
            after.insert(path, version.filter(|_| *exists));
        }
        Ok(Self {
            list,
            before,
            after,
        })
    }
}

impl Worktrees {
    /// Before the undo of merges, each of which has saved its work in one of `folders`: makes that the
    /// unmerged work of worktree `id` again. If that has been deleted, the project is copied anew.
    #[doc(hidden)]
    pub fn give_back(&self, id: &str, folders: &[PathBuf]) -> Result<()> {
        let read = |folder: &PathBuf| {
            Saved::read(folder)
                .with_context(|| format!("cannot read the merged work in {}", folder.display()))
        };
        let all: Vec<_> = folders.iter().map(read).collect::<Result<_>>()?;
        let Some(first) = all.first() else {
            return Ok(());
        };
        let before: Work = all
            .iter()
            .rev()
            .flat_map(|saved| saved.before.clone())
            .collect();
        let record = &first.list.record;
        let start = record
            .start
            .as_ref()
            .and_then(|start| start.refs.get("HEAD"));
        let tip = all.iter().rev().find_map(|saved| saved.list.tip.as_deref());

        let mut worktree = match self.open(id)? {
            Some(kept) => kept,
            None => {
                let after: Work = all.iter().flat_map(|saved| saved.after.clone()).collect();
                let new = self.survey(&record.policy_of_target(&self.home)?)?;
                let (made, _) = new.with_id(id.into()).without(&after).create(&|_| Ok(()))?;
                made.put_back(after, tip)?;
                made
            }
        };
        if let Some(own) = worktree.record.start.as_mut().filter(|_| tip.is_some()) {
            own.refs.remove("HEAD");
        }
        worktree.record.parent.clone_from(&record.parent);
        worktree.move_base(&before, start.filter(|_| tip.is_some()).cloned())
    }
}

impl Worktree {
    fn put_back(&self, work: Work, tip: Option<&str>) -> Result<()> {
        let mut plan = MergePlan::new(self.root(), FROM_WORKTREE);
        for (path, after) in work {
            let before = Version::at(&self.root().join(&path))?;
            plan.steps.insert(path, Step { before, after });
        }
        carry_out(&plan, None)?;
        if let Some(tip) = tip {
            Git::new(self.root()).bytes(&["reset", "--quiet", tip, "--"])?;
        }
        Ok(())
    }
}
