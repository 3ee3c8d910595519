//! Tells whether a file is open to be written.

use std::fs::File;
use std::path::Path;
use std::sync::Mutex;

use tidecell_core::sync::lock;

use crate::paths::open_real_file;

/// Held while a short-lived child of this process runs. Until its program has started, a child has
/// copies of all descriptors, and would pass for a writer of files that have since been closed.
pub(crate) static HELPER: Mutex<()> = Mutex::new(());

/// Whether any process has a file open to write, if the system tells.
pub fn is_being_written(real: &Path) -> Option<bool> {
    if !real.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Some(false);
    }
    let file = open_real_file(real).ok()?;
    let _no_helper = lock(&HELPER);
    has_writer(&file)
}

/// The kernel gives a lease to read only while the file has no writer.
#[cfg(target_os = "linux")]
fn has_writer(file: &File) -> Option<bool> {
    const F_SETSIG: i32 = 10;

    // SAFETY: these operations take a number, and touch no memory.
    let control = |operation, value: i32| unsafe {
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), operation, value)
    };
    // A writer that comes meanwhile would otherwise end this process, by SIGIO.
    if control(F_SETSIG, libc::SIGURG) < 0 {
        return None;
    }
    if control(libc::F_SETLEASE, libc::F_RDLCK) < 0 {
        return match std::io::Error::last_os_error().kind() {
            std::io::ErrorKind::WouldBlock => Some(true),
            _ => None,
        };
    }
    control(libc::F_SETLEASE, libc::F_UNLCK);
    Some(false)
}

#[cfg(not(target_os = "linux"))]
fn has_writer(_: &File) -> Option<bool> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tidecell_core::programs::trusted_program;

    use super::*;

    #[test]
    fn a_git_that_starts_meanwhile_is_not_taken_for_a_writer() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("commondir");
        let git = trusted_program("git").expect("this test needs git");
        let parser = std::thread::spawn(move || {
            for _ in 0..100 {
                crate::git::parse(&git, b"").unwrap();
            }
        });
        while !parser.is_finished() {
            let file = File::create(&path).unwrap();
            std::thread::yield_now();
            drop(file);
            assert_eq!(is_being_written(&path), Some(false));
        }
        parser.join().unwrap();

        let _file = File::create(&path).unwrap();
        assert_eq!(is_being_written(&path), Some(true));
    }
}
