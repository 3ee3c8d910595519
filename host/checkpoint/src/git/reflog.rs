//! Reflogs in files. An entry may be all that still leads to a commit, so none is ever dropped.

use std::collections::HashSet;

use tidecell_core::event::Time;

use super::{AUTHOR, MESSAGE};

/// Without lines that git would skip as damaged.
fn entries(log: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    log.split_inclusive(|byte| *byte == b'\n')
        .filter(|line| target(line).is_some())
}

/// The object at which an entry left its ref.
fn target(entry: &[u8]) -> Option<&str> {
    let mut ids = entry.splitn(3, |byte| *byte == b' ').take(2);
    let mut next = || {
        ids.next()
            .filter(|id| id.len() >= 40 && id.iter().all(u8::is_ascii_hexdigit))
    };
    next().and(next()).and_then(|id| str::from_utf8(id).ok())
}

/// `current`, with the entries that were lost between `old` and `new`.
pub(crate) fn with_lost_entries(current: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let [in_current, in_old, in_new] =
        [current, old, new].map(|log| entries(log).collect::<HashSet<_>>());
    let earlier =
        entries(old).filter(|entry| in_current.contains(entry) || !in_new.contains(entry));
    earlier
        .chain(entries(current).filter(|entry| !in_old.contains(entry)))
        .flatten()
        .copied()
        .collect()
}

/// The entries of `log` that `other` lacks.
pub(crate) fn missing_from(log: &[u8], other: &[u8]) -> Vec<u8> {
    let known: HashSet<_> = entries(other).collect();
    entries(log)
        .filter(|entry| !known.contains(entry))
        .flatten()
        .copied()
        .collect()
}

/// The entry that leads from a log's last one to `value`, if one is needed.
pub(crate) fn entry_to(log: &[u8], value: &str) -> Option<String> {
    let from = entries(log)
        .next_back()
        .and_then(target)
        .filter(|from| *from != value && from.len() == value.len())?;
    Some(format!(
        "{from} {value} {AUTHOR} <> {} +0000\t{MESSAGE}",
        Time::of_system().as_millis() / 1_000
    ))
}
