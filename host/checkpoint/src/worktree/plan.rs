//! Works out a three-way merge of files, and changes nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tidecell_core::event::text::{list_first, one_line};
use tidecell_policy::read_real;

use super::base::{Version, is_same};
use super::entry::{Entry, Kind};
use super::git::Git;
use super::listing::Listing;

const MAX_NAMED: usize = 20;

/// The error of a merge that has changed nothing, as both sides have changed the same places.
#[derive(Debug, thiserror::Error)]
#[error("nothing was merged, as these files conflict: {}", named(paths))]
#[non_exhaustive]
pub struct MergeConflict {
    /// Below the project's root.
    pub paths: Vec<PathBuf>,
}

pub(super) fn named(paths: &[PathBuf]) -> String {
    let name = |path: &PathBuf| one_line(&path.to_string_lossy(), 200);
    list_first(paths.iter().map(name), MAX_NAMED)
}

/// What the two sides are called in conflict markers, and in the names of second versions.
#[derive(Clone, Copy)]
pub(super) struct Labels {
    pub ours: &'static str,
    pub theirs: &'static str,
}

/// What becomes of one path. `None` means that it does not exist.
pub(super) struct Step {
    pub before: Option<Version>,
    pub after: Option<Version>,
}

pub(super) struct Conflict {
    pub theirs: Option<Version>,
    /// Both sides' lines between markers, if they are text.
    marked: Option<Version>,
}

/// Brings another side's changes into the folder `root`. All other paths are below that.
pub(super) struct MergePlan<'a> {
    pub root: &'a Path,
    labels: Labels,
    pub steps: BTreeMap<PathBuf, Step>,
    pub conflicts: BTreeMap<PathBuf, Conflict>,
}

impl<'a> MergePlan<'a> {
    pub fn new(root: &'a Path, labels: Labels) -> Self {
        Self {
            root,
            labels,
            steps: BTreeMap::new(),
            conflicts: BTreeMap::new(),
        }
    }

    /// Takes in a path that the other side has changed from `base` to `theirs`.
    pub fn add(
        &mut self,
        path: &Path,
        base: Option<Version>,
        theirs: Option<Version>,
    ) -> Result<()> {
        let ours = Version::at(&self.root.join(path))?;
        if is_same(ours.as_ref(), theirs.as_ref()) {
            return Ok(());
        }
        let (after, is_clean) = match (&base, &ours, &theirs) {
            _ if is_same(ours.as_ref(), base.as_ref()) => (theirs.clone(), true),
            (_, Some(ours), Some(theirs)) => merge_file(base.as_ref(), ours, theirs, self.labels)?,
            _ => (None, false),
        };
        if !is_clean {
            let conflict = Conflict {
                theirs,
                marked: after,
            };
            self.conflicts.insert(path.into(), conflict);
        } else if !is_same(ours.as_ref(), after.as_ref()) {
            let before = ours;
            self.steps.insert(path.into(), Step { before, after });
        }
        Ok(())
    }

    /// After the last [`add`](Self::add): finds the steps that would need a file where the other
    /// side has a folder, or the reverse.
    pub fn check_shapes(&mut self) -> Result<()> {
        let mut blocked = Vec::new();
        for (path, Step { before, after }) in &self.steps {
            let replaces_folder = before.as_ref().is_some_and(|old| old.entry.is_folder());
            if after.is_some()
                && (self.lacks_folder_for(path)? || (replaces_folder && !self.empties(path)))
            {
                blocked.push(path.clone());
            }
        }
        for path in blocked {
            if let Some(Step { after, .. }) = self.steps.remove(&path) {
                let conflict = Conflict {
                    theirs: after,
                    marked: None,
                };
                self.conflicts.insert(path, conflict);
            }
        }
        Ok(())
    }

    /// Whether a file or a link will stand where a folder above `path` must be.
    fn lacks_folder_for(&self, path: &Path) -> Result<bool> {
        for above in path.ancestors().skip(1) {
            if !self.steps.contains_key(above)
                && above != Path::new("")
                && Entry::at(&self.root.join(above))?.is_some_and(|entry| !entry.is_folder())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn empties(&self, folder: &Path) -> bool {
        let inside = Listing::of_all(&self.root.join(folder)).files;
        inside
            .keys()
            .all(|path| self.steps.contains_key(&folder.join(path)))
    }

    /// Turns the conflicts into steps: text gets markers, and any other file keeps our version and
    /// gets theirs beside it. Gives a line about each, and the files that must yet be resolved.
    pub fn mark_conflicts(&mut self) -> Result<(Vec<String>, Vec<PathBuf>)> {
        let Labels { ours, theirs } = self.labels;
        let mut lines = Vec::new();
        let mut unresolved = Vec::new();
        for (path, conflict) in std::mem::take(&mut self.conflicts) {
            let name = one_line(&path.to_string_lossy(), 200);
            let (place, after) = match conflict {
                Conflict {
                    marked: Some(marked),
                    ..
                } => {
                    lines.push(format!("{name} has conflict markers"));
                    (path, marked)
                }
                Conflict { theirs: None, .. } => {
                    lines.push(format!(
                        "{name} is changed in the {ours}, and deleted in the {theirs}"
                    ));
                    continue;
                }
                Conflict {
                    theirs: Some(version),
                    ..
                } if version.entry.is_folder() => continue,
                Conflict {
                    theirs: Some(version),
                    ..
                } => {
                    let beside = self.place_beside(&path)?;
                    let shown = one_line(&beside.to_string_lossy(), 200);
                    lines.push(format!("{name}: the {theirs}'s version is in {shown}"));
                    (beside, version)
                }
            };
            let step = Step {
                before: Version::at(&self.root.join(&place))?,
                after: Some(after),
            };
            unresolved.push(place.clone());
            self.steps.insert(place, step);
        }
        Ok((lines, unresolved))
    }

    /// A free name for the other side's version of a file.
    fn place_beside(&self, path: &Path) -> Result<PathBuf> {
        let mut place = path.to_owned();
        if self.lacks_folder_for(path)? {
            place = path.to_string_lossy().replace('/', "_").into();
        }
        loop {
            place.add_extension(self.labels.theirs);
            if !self.steps.contains_key(&place) && Entry::at(&self.root.join(&place))?.is_none() {
                return Ok(place);
            }
        }
    }
}

/// Whether a file that [`MergePlan::mark_conflicts`] has written is still as it left it.
pub(super) fn is_unresolved(file: &Path, Labels { ours, theirs }: Labels) -> bool {
    let marker = format!("<<<<<<< {ours}");
    let has_marker = |text: Vec<u8>| {
        let mut lines = text.split(|byte| *byte == b'\n');
        lines.any(|line| line.trim_ascii_end() == marker.as_bytes())
    };
    let is_second_version = file
        .extension()
        .is_some_and(|extension| extension == theirs);
    (is_second_version && file.symlink_metadata().is_ok()) || read_real(file).is_ok_and(has_marker)
}

/// Merges a file that both sides have changed, and says whether that went cleanly. There is no
/// result for what is not text.
pub(super) fn merge_file(
    base: Option<&Version>,
    ours: &Version,
    theirs: &Version,
    labels: Labels,
) -> Result<(Option<Version>, bool)> {
    if ours.entry.kind != Kind::File || theirs.entry.kind != Kind::File {
        return Ok((None, false));
    }
    let base = base.filter(|base| base.entry.kind == Kind::File);
    let is_unchanged = |side: &Version| base.is_some_and(|base| base.has_contents_of(side));
    let (mut merged, is_clean) = if is_unchanged(ours) {
        (theirs.clone(), true)
    } else if is_unchanged(theirs) || ours.has_contents_of(theirs) {
        (ours.clone(), true)
    } else {
        let sides = [Some(ours), base, Some(theirs)];
        let is_text = |side: &&Version| side.entry.is_small_file() && !side.contents.contains(&0);
        if !sides.iter().flatten().all(is_text) {
            return Ok((None, false));
        }
        let texts = sides.map(|side| side.map_or(&[][..], |side| &side.contents));
        let (contents, is_clean) = merge_lines(texts, labels)?;
        (ours.with_contents(contents), is_clean)
    };
    let has_their_mode = base.is_some_and(|base| base.entry.mode == ours.entry.mode);
    merged.entry.mode = if has_their_mode { theirs } else { ours }.entry.mode;
    Ok((Some(merged), is_clean))
}

/// `texts` are ours, the base and theirs.
fn merge_lines(texts: [&[u8]; 3], labels: Labels) -> Result<(Vec<u8>, bool)> {
    let folder = tempfile::tempdir()?;
    let names = [labels.ours, "base", labels.theirs];
    for (name, text) in names.iter().zip(texts) {
        std::fs::write(folder.path().join(name), text)?;
    }
    let args = [&["merge-file", "--stdout", "--diff3"][..], &names].concat();
    let merged = Git::new(folder.path()).attempt(&args)?;
    // It counts the conflicts in its status.
    anyhow::ensure!(
        merged
            .status
            .code()
            .is_some_and(|conflicts| conflicts < 128),
        "git merge-file failed: {}",
        one_line(&String::from_utf8_lossy(&merged.stderr), 400)
    );
    Ok((merged.stdout, merged.status.success()))
}
