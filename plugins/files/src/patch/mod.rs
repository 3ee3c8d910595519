//! The `apply_patch` tool, in the format that GPT models are trained on. It changes all of its
//! files, or none.

mod parse;
mod place;
mod update;

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use parse::{Change, Section};
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Result, anyhow, bail, ensure, files};

use crate::document::Document;

pub const DESCRIPTION: &str = "Change files with a patch. Its lines must match exactly.
*** Begin Patch
*** Update File: PATH
@@ an earlier line, if needed
 context
-old
+new
*** Add File: PATH
+text
*** Delete File: PATH
*** End Patch";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    input: String,
}

/// What takes back one step.
enum Undo {
    Rename { from: PathBuf, to: PathBuf },
    Restore { path: String, contents: Vec<u8> },
    Remove(String),
    RemoveFolder(PathBuf),
}

/// The steps that have been taken. A deleted file is only moved aside until all have worked.
#[derive(Default)]
struct Transaction {
    undos: Vec<Undo>,
    set_aside: Vec<PathBuf>,
}

pub fn run(Args { input }: Args) -> Result<String> {
    let sections = parse::parse(&input)?;
    rehearse(&sections).map_err(|error| anyhow!("Nothing was changed: {error:#}"))?;
    let mut transaction = Transaction::default();
    match sections
        .iter()
        .map(|section| transaction.apply(section))
        .collect::<Result<Vec<_>>>()
    {
        Ok(reports) => {
            transaction.set_aside.iter().try_for_each(fs::remove_file)?;
            Ok(reports.join("\n"))
        }
        Err(error) => match transaction.take_back() {
            Ok(()) => bail!("Nothing was changed: {error:#}"),
            Err(also) => {
                bail!(
                    "{error:#}. Some files of the patch stay changed, as that could not be taken \
                     back: {also:#}"
                )
            }
        },
    }
}

/// Finds nearly every fault before any file is touched. A file that an earlier section names is
/// left for later.
fn rehearse(sections: &[Section]) -> Result<()> {
    let mut named = std::collections::HashSet::new();
    for Section { path, change } in sections {
        let is_fresh = named.insert(path);
        match change {
            Change::Update { move_to, hunks } => {
                named.extend(move_to);
                if is_fresh && !hunks.is_empty() {
                    update::update(&mut Document::open(path)?, path, hunks)?;
                }
            }
            Change::Delete if is_fresh => check_is_file(path)?,
            Change::Add(_) if is_fresh => check_is_free(path)?,
            Change::Delete | Change::Add(_) => {}
        }
    }
    Ok(())
}

fn check_is_file(path: &str) -> Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            bail!(common::paths::missing(path))
        }
        found => ensure!(
            !found
                .with_context(|| format!("cannot reach {path}"))?
                .is_dir(),
            "{path} is a folder."
        ),
    }
    Ok(())
}

fn check_is_free(path: &str) -> Result<()> {
    ensure!(
        fs::symlink_metadata(path).is_err(),
        "{path} exists already. Update it, or replace it with `write`."
    );
    Ok(())
}

impl Transaction {
    fn apply(&mut self, Section { path, change }: &Section) -> Result<String> {
        match change {
            Change::Add(text) => {
                check_is_free(path)?;
                self.make_folders(path)?;
                files::replace(path, text.as_bytes(), None).map_err(|why| anyhow!(why))?;
                self.undos.push(Undo::Remove(path.clone()));
                Ok(format!("Created {path}."))
            }
            Change::Delete => {
                let random = RandomState::new().hash_one(path);
                let aside =
                    Path::new(path).with_file_name(format!(".tidecell-deleted-{random:016x}.tmp"));
                self.rename(path, &aside)?;
                self.set_aside.push(aside);
                Ok(format!("Deleted {path}."))
            }
            Change::Update { move_to, hunks } => {
                ensure!(
                    move_to.is_some() || !hunks.is_empty(),
                    "the patch has no hunk for {path}."
                );
                let mut notes = String::new();
                if !hunks.is_empty() {
                    let before = std::cell::Cell::new(Vec::new());
                    notes = Document::change(path, |document| {
                        before.set(document.clone().into_bytes()?);
                        update::update(document, path, hunks)
                    })?;
                    self.undos.push(Undo::Restore {
                        path: path.clone(),
                        contents: before.take(),
                    });
                }
                let Some(target) = move_to.as_ref().filter(|target| *target != path) else {
                    return Ok(format!("Edited {path}.{notes}"));
                };
                check_is_free(target)?;
                self.make_folders(target)?;
                self.rename(path, Path::new(target))?;
                Ok(format!("Moved {path} to {target}.{notes}"))
            }
        }
    }

    fn make_folders(&mut self, file: &str) -> Result<()> {
        let is_missing = |folder: &&Path| *folder != Path::new("") && !folder.exists();
        let missing: Vec<_> = Path::new(file)
            .ancestors()
            .skip(1)
            .take_while(is_missing)
            .collect();
        for folder in missing.into_iter().rev() {
            fs::create_dir(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
            self.undos.push(Undo::RemoveFolder(folder.into()));
        }
        Ok(())
    }

    fn rename(&mut self, from: &str, to: &Path) -> Result<()> {
        check_is_file(from)?;
        fs::rename(from, to).with_context(|| format!("cannot move or delete {from}"))?;
        self.undos.push(Undo::Rename {
            from: to.into(),
            to: from.into(),
        });
        Ok(())
    }

    /// It goes on past a step that fails.
    fn take_back(self) -> Result<()> {
        let undo = |undo| match undo {
            Undo::Rename { from, to } => Ok(fs::rename(from, to)?),
            Undo::Restore { path, contents } => {
                files::replace(&path, &contents, None).map_err(|why| anyhow!(why))
            }
            Undo::Remove(path) => Ok(fs::remove_file(path)?),
            Undo::RemoveFolder(folder) => Ok(fs::remove_dir(folder)?),
        };
        let results: Vec<Result<()>> = self.undos.into_iter().rev().map(undo).collect();
        results.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An input is a file, and from its first `*** ` on a patch.
    #[test]
    fn fuzz_patches() {
        crate::fuzz::run(
            concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/../../tests/fuzz/inputs/patches"
            ),
            |bytes| {
                let (file, patch) =
                    bytes.split_at(memchr::memmem::find(bytes, b"*** ").unwrap_or(0));
                let Ok(mut document) = Document::from_bytes(file.into(), String::new(), "a") else {
                    return;
                };
                assert_eq!(document.clone().into_bytes().unwrap(), file);
                let was_utf8 = document.is_utf8();
                let patch = String::from_utf8_lossy(patch);
                for section in parse::parse(&patch).unwrap_or_default() {
                    if let Change::Update { hunks, .. } = section.change
                        && update::update(&mut document, "a", &hunks).is_ok()
                    {
                        assert!(document.is_utf8() || !was_utf8);
                    }
                }
            },
        );
    }
}
