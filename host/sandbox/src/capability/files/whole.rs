//! Whole files as a guest names them: in the tools' own `/tmp`, and with stand-ins for the secrets
//! of `.env` files.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use tidecell_core::event::{Effect, FileChange, text};
use tidecell_core::grant::Grant;
use tidecell_policy::autorun::{AutorunFiles, AutorunScope, Kind};
use tidecell_policy::files::locate_for_guest;
use tidecell_policy::{Monitor, Nobody, Policy, read_real};

use super::access::FileAccess;
use super::replace::{MAX_READ_BYTES, WholeFile, read_whole, replace};

pub(crate) async fn read_file(files: &Arc<FileAccess>, path: &str) -> io::Result<WholeFile> {
    let monitor = &files.monitor;
    let base = &files.monitor.policy.base;
    let path = locate_for_guest(monitor, base.workspace.join(path), false)?;
    let mut file = read_whole(files, &path).await?;
    // An edit looks for the text that the model has seen.
    if monitor.policy.is_builtin && monitor.scope.effect == Effect::Edits {
        file.contents = base.secrets.mask(file.contents);
    }
    Ok(file)
}

pub(crate) async fn replace_file(
    files: &Arc<FileAccess>,
    path: &str,
    contents: Vec<u8>,
    stamp: Option<String>,
) -> io::Result<()> {
    let path = locate_for_guest(
        &files.monitor,
        files.monitor.policy.base.workspace.join(path),
        true,
    )?;
    let request = Arc::new((path, contents, stamp));
    loop {
        let request = request.clone();
        let write = move |files: &FileAccess| {
            let (path, contents, stamp) = &*request;
            replace_restored(files, path, contents, stamp.as_deref())
        };
        let result = files.in_background(write).await;
        if result.is_ok() || !files.monitor.guard().ask_about_file().await {
            return result;
        }
    }
}

fn replace_restored(
    files: &FileAccess,
    path: &Path,
    contents: &[u8],
    stamp: Option<&str>,
) -> io::Result<()> {
    let monitor = &files.monitor;
    let secrets = &files.monitor.policy.base.secrets;
    let has_stand_in = secrets.has_stand_in(contents);
    if !has_stand_in && !monitor.has_user() {
        return replace(files, path, contents, stamp);
    }
    let real = monitor.policy.base.resolve(path, true)?;
    let mut old = None;
    // So that a refusal names the grant for writing.
    if real.is_file() && files.is_in_writable_grant(&real) {
        let (file, _) = files.open(&real, false)?;
        let mut bytes = Vec::new();
        file.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
        old = Some(bytes);
    }
    let restored = secrets.restore(&real, old.as_deref().unwrap_or_default(), contents.into());
    replace(files, path, &restored.contents, stamp)?;
    if let Some(stand_in) = restored.foreign {
        let note = format!(
            "[{stand_in} was written as it is: only the file that it came from gets its secret \
             back]"
        );
        monitor.observer.note(&note);
    }
    if monitor.has_user() {
        let scrubber = monitor.policy.base.scrubber();
        let shown = |bytes: &[u8]| {
            scrubber
                .scrub(&text::decode(bytes))
                .into_owned()
                .into_bytes()
        };
        let old = old.as_deref().map(shown);
        let new = shown(&restored.contents);
        monitor
            .observer
            .edited(FileChange::new(real, old.as_deref(), Some(&new)));
    }
    Ok(())
}

fn is_harmless_config(policy: &Policy, real: &Path, old: &[u8], new: &[u8]) -> bool {
    let mut files = AutorunFiles::new(AutorunScope::new(
        policy,
        real.parent().into_iter().map(Into::into).collect(),
    ));
    files
        .find(real)
        .is_some_and(|guarded| guarded.kind == Kind::GitConfig)
        && files.risky_change(real, old, new).is_none()
}

/// Gives `.env` files and the like back the secrets whose stand-ins a command has written there. It
/// blocks.
pub(crate) fn restore_env_files(call: &Monitor) -> io::Result<()> {
    let base = &call.policy.base;
    for file in base.secrets.files() {
        let Ok(contents) = read_real(&file) else {
            continue;
        };
        if !base.secrets.has_stand_in(&contents) {
            continue;
        }
        let restored = base.secrets.restore(&file, &[], contents.clone()).contents;
        if restored != contents {
            let mut policy = call.policy.latest().frozen();
            // A value could be made to read as a setting, so the text with the values in it is what
            // counts.
            if is_harmless_config(&policy, &file, &contents, &restored) {
                policy
                    .allow(&Grant::files(&file, true))
                    .map_err(io::Error::other)?;
                policy.autorun.push(file.clone());
            }
            // The call may have ended, and then writes nothing more under its own monitor.
            let monitor = Monitor::new(
                Arc::new(policy),
                call.scope.clone(),
                Arc::new(Nobody),
                Arc::new(Nobody),
            );
            monitor.recording().set_journal(call.recording().journal());
            replace(
                &FileAccess::new(monitor, Arc::default()),
                &file,
                &restored,
                None,
            )?;
        }
    }
    Ok(())
}
