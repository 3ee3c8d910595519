//! Which grant, if any, lets a call do something with a path.

use std::io;
use std::path::{Path, PathBuf};

use tidecell_core::event::{AccessKind, Effect};
use tidecell_core::grant::Grant;
use tidecell_core::limit::Limit;

use super::data::NAME_BYTES;
use super::monitor::Monitor;
use super::paths::GrantedPath;
use super::policy::Policy;
use super::probes;

/// What a call means to do with a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// Read its metadata.
    Stat,
    Read,
    /// Change or create the file.
    Write,
    /// Create, move or remove the name itself.
    Relink,
}

impl Intent {
    fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Relink)
    }
}

pub const TMP: &str = "/tmp";

/// Where a guest's absolute path really is.
pub fn locate_for_guest(monitor: &Monitor, path: PathBuf, is_written: bool) -> io::Result<PathBuf> {
    in_private_tmp(monitor, monitor.policy.base.meant_by(path), is_written)
}

/// A guest's `/tmp` is a private one: the built-in tools share theirs
/// with their commands, and any other has its call's scratch folder.
///
/// What leads to a grant stays the host's. So does a file that only the host has, or that the
/// caller of a plugin means to keep, so that a denial names its grant.
fn in_private_tmp(monitor: &Monitor, path: PathBuf, is_written: bool) -> io::Result<PathBuf> {
    let policy = &monitor.policy;
    let has_own_tmp = !policy.is_builtin || monitor.scope.uses_files;
    if policy.unconfined || !has_own_tmp || monitor.scratch.holds(&path) {
        return Ok(path);
    }
    let Ok(rest) = path.strip_prefix(TMP) else {
        return Ok(path);
    };
    let name: PathBuf = rest.iter().take(1).collect();
    let on_host = Path::new(TMP).join(&name);
    let private = if policy.is_builtin {
        policy.tmp.path().join(&name)
    } else {
        monitor.scratch.path().join(&name)
    };
    let is_top = name.as_os_str().is_empty();
    let is_granted = |granted: &GrantedPath| {
        on_host.starts_with(&granted.path) || (!is_top && granted.path.starts_with(&on_host))
    };
    if monitor.granted_paths().iter().any(is_granted) {
        return Ok(path);
    }
    let is_hosts = on_host.is_dir() || (on_host.exists() && !is_written);
    if !is_top && is_hosts && private.symlink_metadata().is_err() {
        return Ok(path);
    }
    if policy.is_builtin {
        return Ok(policy.tmp.ensure()?.join(rest));
    }
    if monitor.named_paths.mention(&on_host) || leads_to_grant(monitor, &path) {
        return Ok(path);
    }
    Ok(monitor.scratch.path().join(rest))
}

pub fn refused() -> io::Error {
    rustix::io::Errno::ACCESS.into()
}

/// Whether every guest may know that this is a folder: it leads to the workspace, to a grant or to
/// the scratch folder.
pub fn leads_to_grant(monitor: &Monitor, path: &Path) -> bool {
    let above_scratch = monitor.scratch.path().parent();
    monitor.policy.base.workspace.starts_with(path)
        || above_scratch.is_some_and(|folder| folder.starts_with(path))
        || monitor
            .granted_paths()
            .iter()
            .any(|granted| granted.path != path && granted.path.starts_with(path))
}

/// The folder through which a path may be reached.
#[derive(Clone, Copy)]
pub enum Root {
    /// By its index among the call's granted paths.
    Granted(usize),
    Scratch,
}

/// What allows `intent` at a real path. A refusal is reported.
pub fn authorize(monitor: &Monitor, real: &Path, intent: Intent) -> io::Result<Root> {
    let writes = intent.writes();
    if monitor.scratch.holds(real) {
        if intent == Intent::Relink && real == monitor.scratch.path() {
            return Err(rustix::io::Errno::EXIST.into());
        }
        let counted = monitor.meter.charge(Limit::FilesWritten, writes.into());
        return counted.map(|()| Root::Scratch).map_err(io::Error::other);
    }
    let allows = |granted: &GrantedPath| {
        real.starts_with(&granted.path)
            && (granted.writable || !writes)
            && (intent != Intent::Relink || granted.path != real)
    };
    let objection = objection(monitor, real, intent);
    if objection.is_none()
        && let Some(index) = monitor.granted_paths().iter().position(allows)
    {
        check_tokens(monitor, real, intent)?;
        account_for(monitor, real, intent)?;
        return Ok(Root::Granted(index));
    }
    // Language runtimes look for their own virtual folders, which no grant could supply.
    if !writes && !real.iter().take(2).collect::<PathBuf>().exists() {
        return Err(rustix::io::Errno::NOENT.into());
    }
    report_refusal(monitor, real, intent, objection);
    Err(refused())
}

/// Refuses a file with tokens, which the grant of a folder leaves out.
fn check_tokens(monitor: &Monitor, real: &Path, intent: Intent) -> io::Result<()> {
    let policy = monitor.policy.latest();
    let writes = intent.writes();
    let withheld = match intent {
        Intent::Relink if !monitor.policy.is_builtin => policy.withheld_at(real),
        Intent::Read | Intent::Write if policy.withholds(real, writes) => Some(real.to_owned()),
        _ => None,
    };
    let Some(file) = withheld else {
        return Ok(());
    };
    let denial = monitor.guard().tokens_denial(&file, writes);
    Err(monitor.guard().deny_file(denial))
}

/// Logs an allowed access, and counts it against the call's limits.
fn account_for(monitor: &Monitor, real: &Path, intent: Intent) -> io::Result<()> {
    let meter = &monitor.meter;
    let writes = intent.writes();
    if intent == Intent::Read && real.exists() {
        monitor.audit.accessed_file(AccessKind::Read, real);
    }
    meter
        .charge(Limit::FilesWritten, writes.into())
        .map_err(io::Error::other)?;
    if writes && monitor.policy.is_data(real) && real.symlink_metadata().is_err() {
        meter.charge_data(NAME_BYTES).map_err(io::Error::other)?;
    }
    Ok(())
}

fn report_refusal(monitor: &Monitor, real: &Path, intent: Intent, objection: Option<&str>) {
    let verb = if intent.writes() { "change" } else { "read" };
    let what = format!("{verb} {}", real.display());
    // An `edits` tool reads a file in order to change it.
    let needs_write = intent.writes() || monitor.scope.effect == Effect::Edits;
    let remedy = match objection {
        Some(why) => Err(why.into()),
        None => grant_for(&monitor.policy, real, intent, needs_write),
    };
    let denial = monitor.refusals.denial(&what, remedy);
    let is_needed = probes::is_needed(monitor, real);
    let is_probe = match intent {
        Intent::Stat => true,
        Intent::Read => !is_needed && probes::is_harmless(monitor, real),
        Intent::Write | Intent::Relink => false,
    };
    if is_probe {
        monitor.refusals.note_probe(denial, real, is_needed);
    } else {
        monitor.guard().deny_file(denial);
    }
}

/// Why no grant could allow it.
fn objection(monitor: &Monitor, real: &Path, intent: Intent) -> Option<&'static str> {
    let policy = &monitor.policy;
    if !monitor.scope.uses_files {
        Some("the tool declares that it uses no files")
    } else if policy.base.hidden.covers(real) {
        Some("the user has hidden it")
    } else if monitor.scratch.is_anothers(real) {
        Some("it is another call's scratch folder")
    } else if !intent.writes() {
        None
    } else if policy.base.is_in_original(real) {
        Some("it is in the project itself, and this session works in a copy")
    } else if policy.base.read_only {
        Some("this run is --read-only or planning")
    } else if monitor.scope.effect == Effect::Reads {
        Some("the tool declares that it only reads")
    } else if policy.base.is_git(real) && !policy.latest().may_change_autorun(real) {
        Some("no plugin writes inside .git, where a hook would run outside the sandbox")
    } else if intent == Intent::Relink && real == policy.base.workspace {
        Some("it is the workspace itself")
    } else if intent == Intent::Relink && policy.base.hidden.is_held_by(real) {
        Some("it holds a file that the user has hidden")
    } else {
        None
    }
}

/// The grant that a user would give for a path: the project, its folder, or failing that the file
/// alone.
pub fn grant_for(
    policy: &Policy,
    real: &Path,
    intent: Intent,
    writable: bool,
) -> Result<Grant, String> {
    let base = &policy.base;
    if real.starts_with(&base.workspace) && base.check_grantable(&base.workspace).is_ok() {
        return Ok(Grant::files(".", writable));
    }
    let mut folders = real.ancestors().skip((intent == Intent::Relink).into());
    let folder = folders.find(|path| path.is_dir()).unwrap_or(real);
    let is_tmp = folder == Path::new(TMP);
    let mut above = real.ancestors().skip(1);
    let missing = above.find(|path| path.parent() == Some(folder) && !path.exists());
    let missing = missing.filter(|path| writable && base.check_grantable(path).is_ok());
    // The slash says that it is a folder.
    let missing = missing.map(|path| path.join(""));
    let path = match base.check_grantable(folder) {
        _ if policy.is_builtin && real.starts_with(base.project()) && base.repository.is_some() => {
            base.project()
        }
        // The folder around a new one may hold all of the user's projects.
        _ if let Some(missing) = &missing => missing,
        // All of it would show other programs' files, and take the place of the tools' own.
        Ok(()) if is_tmp && real.is_file() => real,
        Ok(()) => folder,
        Err(_)
            if intent != Intent::Relink && real.is_file() && base.check_grantable(real).is_ok() =>
        {
            real
        }
        Err(why) => return Err(format!("{} cannot be granted, as {why}", folder.display())),
    };
    // A name that the grant syntax refuses, such as one with an escape in it, is never offered.
    let spelled = Grant::files(path, writable).to_string();
    spelled
        .parse()
        .map_err(|_| "its folder has a name that no grant can spell".into())
}
