//! A command's file system under bubblewrap.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cap_std::fs::Dir;
use rustix::fs::{CWD, MemfdFlags, Mode, OFlags, ResolveFlags, memfd_create, openat2};
use serde::{Deserialize, Serialize};
use tidecell_core::worktree::WorktreePaths;
use tidecell_policy::Policy;
use tidecell_policy::files::TMP;

use crate::capability::process::home::HomeFolder;
use crate::capability::process::view::{View, is_for_programs};

/// Where commands see the user's caches, since their own take those places.
const CACHES: &str = "/run/tidecell";

#[derive(Serialize, Deserialize)]
enum Mount {
    /// Read-only, from a path that no plugin can change.
    Fixed(PathBuf),
    /// Writable, from a folder of the private home or `/tmp`.
    Private(PathBuf),
    /// From a path that must hold no link.
    Granted {
        source: PathBuf,
        writable: bool,
    },
    Link(PathBuf),
    /// A read-only folder.
    Empty,
    /// A read-only file.
    Text(String),
}

impl Mount {
    fn granted(path: &Path, writable: bool) -> (PathBuf, Self) {
        let source = path.into();
        (path.into(), Self::Granted { source, writable })
    }

    /// What shows an empty file or folder in the place of `path`.
    fn blank_for(path: &Path) -> Self {
        if path.is_dir() {
            Self::Empty
        } else {
            Self::Fixed("/dev/null".into())
        }
    }
}

/// Outer ones first.
#[derive(Serialize, Deserialize)]
pub(super) struct Mounts(Vec<(PathBuf, Mount)>);

/// Where commands see their home and their temporary folder.
pub(super) fn places(policy: &Policy) -> (PathBuf, PathBuf) {
    // At the real one's path, so that builds made inside and outside agree on where things are.
    let home = policy
        .base
        .user_home
        .clone()
        .filter(|home| home.parent().is_some() && home != Path::new(TMP));
    let is_tmp_granted = policy
        .host_paths()
        .any(|granted| granted.path == Path::new(TMP));
    let tmp = if is_tmp_granted {
        policy.tmp.path().into()
    } else {
        TMP.into()
    };
    (home.unwrap_or("/home/tidecell".into()), tmp)
}

impl Mounts {
    pub fn new(
        policy: &Policy,
        view: &View,
        home: &HomeFolder,
        files: Vec<(PathBuf, String)>,
    ) -> Result<Self> {
        let (seen_home, seen_tmp) = places(policy);
        let mut mounts = vec![
            (seen_tmp.clone(), Mount::Private(policy.tmp.path().into())),
            (seen_home.clone(), Mount::Private(home.path())),
        ];
        for path in &view.tools {
            mounts.push((path.clone(), Mount::Fixed(path.clone())));
        }
        for (link, target) in &view.links {
            mounts.push((link.clone(), Mount::Link(target.clone())));
        }
        for path in &view.hidden {
            if *path != seen_home {
                mounts.push((path.clone(), Mount::blank_for(path)));
            }
        }
        for (path, writable) in &view.granted {
            mounts.push(Mount::granted(path, *writable));
        }
        for (name, cache) in home.shared_caches() {
            let seen_at = Path::new(CACHES).join(name);
            home.point_cache(name, &seen_at);
            mounts.push((seen_at, Mount::Fixed(cache.clone())));
        }
        for (path, text) in files {
            mounts.push((path, Mount::Text(text)));
        }
        for masked in &view.masked {
            mask(&mut mounts, masked, view);
        }
        if let Some(worktree) = &policy.base.worktree {
            show_at_project(&mut mounts, worktree);
        }
        for root in [&seen_tmp, &seen_home] {
            seal_folders_above_grants(&mut mounts, root, root == &seen_home, &seen_home);
        }
        mounts.sort_by(|a, b| a.0.cmp(&b.0));

        let tmp = Dir::open_ambient_dir(policy.tmp.path(), cap_std::ambient_authority())?;
        pin(
            mounts,
            [(&home.path(), &home.handle), (policy.tmp.path(), &tmp)],
        )
        .map(Self)
    }

    /// Gives the descriptors that bubblewrap must inherit.
    pub fn add_to(&self, command: &mut Command, binds_descriptors: bool) -> Result<Vec<OwnedFd>> {
        let mut inherited = Vec::new();
        for (target, mount) in &self.0 {
            let (source, bind) = match mount {
                // The host has died, and its /tmp with it. Only the clean-up still runs.
                Mount::Private(source) if !source.exists() => {
                    command.arg("--tmpfs").arg(target);
                    continue;
                }
                Mount::Private(source) => (source, "--bind"),
                Mount::Granted { source, writable } => {
                    (source, if *writable { "--bind" } else { "--ro-bind" })
                }
                Mount::Fixed(source) => {
                    command.arg("--ro-bind-try").args([source, target]);
                    continue;
                }
                Mount::Link(to) => {
                    command.arg("--symlink").args([to, target]);
                    continue;
                }
                Mount::Empty => {
                    command.arg("--tmpfs").arg(target);
                    continue;
                }
                Mount::Text(text) => {
                    let file = inheritable_file(text.as_bytes())?;
                    command
                        .arg("--ro-bind-data")
                        .arg(file.as_raw_fd().to_string())
                        .arg(target);
                    inherited.push(file);
                    continue;
                }
            };
            let opened = openat2(
                CWD,
                source,
                OFlags::PATH,
                Mode::empty(),
                ResolveFlags::NO_SYMLINKS,
            )
            .with_context(|| format!("{} has gone, or become a link", source.display()))?;
            if binds_descriptors {
                command
                    .arg(format!("{bind}-fd"))
                    .arg(opened.as_raw_fd().to_string())
                    .arg(target);
                inherited.push(opened);
            } else {
                command.arg(bind).args([source, target]);
            }
        }
        // Only now, as the mount points in them had to be made first.
        for (target, _) in self
            .0
            .iter()
            .filter(|(_, mount)| matches!(mount, Mount::Empty))
        {
            command.arg("--remount-ro").arg(target);
        }
        command.args(["--remount-ro", "/"]);
        Ok(inherited)
    }
}

/// A file in memory, which the next program that is started can read.
pub(super) fn inheritable_file(contents: &[u8]) -> Result<OwnedFd> {
    let mut file = File::from(memfd_create("text", MemfdFlags::empty())?);
    file.write_all(contents)?;
    file.rewind()?;
    Ok(file.into())
}

/// Hides a path. Each writable folder above it becomes a mount, which cannot be renamed. A rename
/// could take the path out of its pattern's reach.
fn mask(mounts: &mut Vec<(PathBuf, Mount)>, masked: &Path, view: &View) {
    let above = masked.ancestors().skip(1);
    for folder in above.take_while(|folder| view.can_write(folder)) {
        if mounts.iter().all(|(path, _)| path != folder) {
            mounts.push(Mount::granted(folder, true));
        }
    }
    mounts.push((masked.into(), Mount::blank_for(masked)));
}

/// Puts a worktree in its project's place. Installs and build caches hold the project's path, and so
/// lead to the copy's sources. The copy's own path becomes a link to there.
fn show_at_project(mounts: &mut Vec<(PathBuf, Mount)>, worktree: &WorktreePaths) {
    let WorktreePaths { root, project } = worktree;
    mounts.retain(|(target, _)| !target.starts_with(project));
    for (target, _) in mounts.iter_mut() {
        *target = worktree.in_project(target);
    }
    // Where no grant covers all of the copy, one around the project would show the original.
    if mounts.iter().all(|(target, _)| target != project) {
        mounts.push((project.clone(), Mount::Empty));
    }
    mounts.push((root.clone(), Mount::Link(project.clone())));
}

/// The folders between the private home or `/tmp` and a grant look like the user's. A write there
/// must fail, not vanish.
fn seal_folders_above_grants(
    mounts: &mut Vec<(PathBuf, Mount)>,
    root: &Path,
    is_home: bool,
    home: &Path,
) {
    let mut sealed = Vec::new();
    for (path, mount) in mounts.iter() {
        if (matches!(mount, Mount::Granted { .. }) || path == home)
            && let Some(name) = path
                .strip_prefix(root)
                .ok()
                .and_then(|rest| rest.iter().next())
            && !(is_home && is_for_programs(name))
        {
            sealed.push(root.join(name));
        }
    }
    for folder in sealed {
        let around = mounts.iter().filter(|(path, _)| folder.starts_with(path));
        if around
            .max_by_key(|(path, _)| path.as_os_str().len())
            .is_some_and(|(path, _)| path == root)
        {
            mounts.push((folder, Mount::Empty));
        }
    }
}

/// Makes each private folder on the way to a mount a mount itself. A command could otherwise swap
/// it for a link, and have the next bubblewrap create its mount point elsewhere on the host.
fn pin(
    mounts: Vec<(PathBuf, Mount)>,
    private: [(&Path, &Dir); 2],
) -> Result<Vec<(PathBuf, Mount)>> {
    let mut pinned: Vec<(PathBuf, Mount)> = Vec::new();
    for (target, mount) in mounts {
        let Some((outer, Mount::Private(source))) =
            pinned.iter().rfind(|(outer, _)| target.starts_with(outer))
        else {
            pinned.push((target, mount));
            continue;
        };
        let (root, handle) = private
            .into_iter()
            .find(|(root, _)| source.starts_with(root))
            .context("no such folder")?;
        let mut seen = outer.clone();
        let mut backing = source.strip_prefix(root)?.to_owned();
        let names: Vec<_> = target.strip_prefix(&seen)?.iter().collect();
        let Some((last, folders)) = names.split_last() else {
            pinned.push((target, mount));
            continue;
        };
        for name in folders {
            seen.push(name);
            backing.push(name);
            if handle
                .symlink_metadata(&backing)
                .is_ok_and(|kind| !kind.is_dir())
            {
                handle.remove_file(&backing)?;
            }
            handle.create_dir_all(&backing)?;
            pinned.push((seen.clone(), Mount::Private(root.join(&backing))));
        }
        backing.push(last);
        if let Mount::Link(to) = &mount {
            make_link(handle, &backing, to);
            continue;
        }
        let is_folder = match &mount {
            Mount::Fixed(source) | Mount::Granted { source, .. } => source.is_dir(),
            _ => true,
        };
        clear_mount_point(handle, &backing, is_folder)?;
        pinned.push((target, mount));
    }
    Ok(pinned)
}

/// The home lasts between runs, and bubblewrap refuses to make a link that is there already.
fn make_link(private: &Dir, link: &Path, target: &Path) {
    if private.read_link_contents(link).ok().as_deref() != Some(target) {
        let _ = private.remove_file(link);
        let _ = private.remove_dir(link);
        let _ = private.symlink_contents(target, link);
    }
}

/// Removes what is at `path`, if it is of the wrong kind for the mount.
fn clear_mount_point(private: &Dir, path: &Path, is_folder: bool) -> std::io::Result<()> {
    let Ok(found) = private.symlink_metadata(path) else {
        return Ok(());
    };
    if found.is_dir() && !is_folder {
        let _ = private.remove_dir(path);
    } else if !found.is_dir() && (is_folder || !found.is_file()) {
        private.remove_file(path)?;
    }
    Ok(())
}
