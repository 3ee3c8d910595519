//! All units of one message's work, and to which of them a path belongs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use tidecell_policy::{Touch, is_being_written};

use super::unit::{Opening, Unit};
use crate::git::{GitFolders, GitPart, has_git_name};
use crate::read::{Need, Reader};
use crate::store::Signature;
use crate::{database, disk};

/// By the unit's own path.
#[derive(Default)]
pub(super) struct Units {
    open: HashMap<PathBuf, Unit>,
    /// The work on a message often comes back to a file, whose first state is then all that must be
    /// kept.
    closed: HashMap<PathBuf, Unit>,
    /// Those whose change is still being held.
    held: Vec<PathBuf>,
}

impl Units {
    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn has(&self, file: &Path) -> bool {
        self.open.contains_key(file) || self.closed.contains_key(file)
    }

    /// Opens the path's row, and says whether its first state will outlast the change.
    pub fn open(&mut self, opening: Opening, path: &Path, need: Need) -> Result<bool> {
        let git = opening.git.locate(path);
        let part = GitPart::of(path, git.map(|(_, depth)| depth));
        if part == Some(GitPart::Draft) {
            return Ok(true);
        }
        let is_swept = opening.is_swept || self.open.get(path).is_some_and(|unit| unit.is_swept);
        let mut repository = git
            .map(|(folder, _)| folder)
            .or_else(|| self.new_repository_around(path));
        // Git takes locks even to read, which is not worth a snapshot.
        if is_swept || part == Some(GitPart::Lock) {
            repository = None;
        }
        let main = Some(database::main_file(path))
            .filter(|main| *main == path || database::could_be_on_disk(main));
        let key = repository.or(main).unwrap_or(path);

        if let Some(unit) = self.open.get(key)
            && !unit.is_swept
            && unit.is_overtaken(path)
        {
            self.cut_units(
                opening.reader,
                opening.git,
                opening.signature,
                &[key.into()],
            )?;
        }
        let mut unit = match self.take_unit(opening, key)? {
            Some(unit) => unit,
            None => Unit::new(opening, repository)?,
        };
        unit.calls.insert(opening.call);
        unit.is_swept |= is_swept;
        let is_safe = unit.touch(opening, key, path, need);
        self.open.insert(key.into(), unit);
        self.held.push(key.into());
        is_safe
    }

    /// Takes out the open unit, or else the closed one if it can be reopened.
    fn take_unit(&mut self, opening: Opening, key: &Path) -> Result<Option<Unit>> {
        if let Some(unit) = self.open.remove(key) {
            return Ok(Some(unit));
        }
        match self.closed.remove(key) {
            Some(unit) => unit.reopened(opening),
            None => Ok(None),
        }
    }

    /// Notes what a rename or a removal of a file will leave, once its paths have been opened. Then
    /// nobody else's change is taken for the work's, however soon it follows. Git changes its refs
    /// and its index in that way.
    pub fn expect_outcome(&mut self, opening: Opening, touch: &Touch) -> Result<()> {
        let [from, to] = touch.paths();
        let is_closed_file =
            || from.is_file() && !from.is_symlink() && is_being_written(from) == Some(false);
        let source = match touch {
            Touch::Move(..) if is_closed_file() => Some(from),
            Touch::Remove(_) if !disk::is_real_folder(to) => None,
            _ => return Ok(()),
        };
        for key in &self.held {
            if let Some(unit) = self.open.get_mut(key)
                && !unit.is_swept
            {
                unit.expect_outcome(opening, to, source)?;
            }
        }
        Ok(())
    }

    /// A bare repository does not look like a git folder until it has its first few files.
    fn new_repository_around<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let is_new = |folder: &&Path| match self.open.get(*folder) {
            Some(unit) => unit.is_repository,
            None => *folder == path && !path.exists(),
        };
        path.ancestors()
            .filter(|folder| folder.file_name().is_some_and(has_git_name))
            .find(is_new)
    }

    /// Restarts the clocks of the held units. Keeping a file can take long, and its change has had
    /// no time to show until now.
    pub fn let_changes_through(&mut self) {
        for key in self.held.drain(..) {
            self.open
                .entry(key)
                .and_modify(|unit| unit.touched = Instant::now());
        }
    }

    /// The open units whose changes are over.
    pub fn quiet(&mut self) -> Vec<PathBuf> {
        self.open
            .iter_mut()
            .filter_map(|(key, unit)| unit.is_quiet().then(|| key.clone()))
            .collect()
    }

    /// Gives the units that no other call has touched.
    pub fn release(&mut self, call: u64) -> Vec<PathBuf> {
        let is_left = |(key, unit): (&PathBuf, &mut Unit)| {
            (unit.calls.remove(&call) && unit.calls.is_empty()).then(|| key.clone())
        };
        self.open.iter_mut().filter_map(is_left).collect()
    }

    pub fn all_open(&self) -> Vec<PathBuf> {
        self.open.keys().cloned().collect()
    }

    pub fn close(&mut self, reader: Reader, git: &GitFolders, keys: &[PathBuf]) -> Result<()> {
        for key in keys {
            if let Some(unit) = self.open.get_mut(key) {
                unit.close(reader, git)?;
            }
        }
        for (key, mut unit) in keys.iter().filter_map(|key| self.open.remove_entry(key)) {
            // Its snapshot would no longer be true.
            if !unit.is_repository {
                unit.calls.clear();
                self.closed.insert(key, unit);
            }
        }
        Ok(())
    }

    /// Ends all rows, so that none reaches across the start of a message or the edge of a window.
    /// What is still being changed gets a new one, as a file may be held open for days.
    pub fn cut(&mut self, reader: Reader, git: &GitFolders, signature: Signature) -> Result<()> {
        let keys: Vec<_> = self
            .open
            .iter()
            .filter(|(_, unit)| !unit.is_swept)
            .map(|(key, _)| key.clone())
            .collect();
        self.cut_units(reader, git, signature, &keys)?;
        self.closed.clear();
        Ok(())
    }

    fn cut_units(
        &mut self,
        reader: Reader,
        git: &GitFolders,
        signature: Signature,
        keys: &[PathBuf],
    ) -> Result<()> {
        let mut pending = Vec::new();
        for unit in keys.iter().filter_map(|key| self.open.get(key)) {
            for change in unit.unfinished() {
                for &call in &unit.calls {
                    let opening = Opening {
                        reader,
                        signature,
                        git,
                        call,
                        is_command: change.is_by_command,
                        is_swept: false,
                        may_hold: true,
                        system_call: None,
                    };
                    pending.push((opening, change.path.to_owned(), change.need));
                }
            }
        }
        self.close(reader, git, keys)?;
        for key in keys {
            self.closed.remove(key);
        }
        for (opening, path, need) in pending {
            self.open(opening, &path, need)?;
        }
        Ok(())
    }
}
