//! Reads git's index file, in versions 2 to 4, whole or split. `man gitformat-index` describes it.

use std::collections::BTreeMap;

use super::cursor::Cursor;

/// Version 4 stores only how a path differs from the one before, so a small file could name very
/// long ones.
const MAX_PATH_BYTES_PER_BYTE: usize = 16;
const MAX_PATH_BYTES: usize = 4096;
/// Of SHA-1 and SHA-256. Nothing in the file says which it uses.
const DIGEST_BYTES: [usize; 2] = [20, 32];

const EXTENDED: u64 = 0x4000;
const STAGE: u64 = 0x3000;
const PATH_LENGTH: u64 = 0x0fff;

/// What is staged for one path. The file's times and size are left out, as they only spare git a
/// look at it.
#[derive(Debug, PartialEq)]
pub(crate) struct IndexEntry {
    pub path: Vec<u8>,
    id: Vec<u8>,
    mode: u64,
    /// The stage of a merge, and `assume-unchanged`.
    flags: u64,
    /// `skip-worktree` and `intent-to-add`.
    extended_flags: u64,
}

/// The entries in the order of their paths, or `None` if the file is damaged.
/// `beside` reads a file of the same git folder, which a split index needs.
pub(crate) fn parse(
    bytes: &[u8],
    beside: impl Fn(&str) -> Option<Vec<u8>>,
) -> Option<Vec<IndexEntry>> {
    DIGEST_BYTES.into_iter().find_map(|digest_bytes| {
        let file = IndexFile::read(bytes, digest_bytes)?;
        let Some(mut link) = file.link else {
            return Some(file.entries);
        };
        let shared_id = link.take(digest_bytes)?;
        if shared_id.iter().all(|byte| *byte == 0) {
            return Some(file.entries);
        }
        let shared = beside(&format!("sharedindex.{}", hex::encode(shared_id)))?;
        join(
            IndexFile::read(&shared, digest_bytes)?.entries,
            file.entries,
            link,
        )
    })
}

struct IndexFile<'a> {
    entries: Vec<IndexEntry>,
    /// The extension that makes it the changes to a shared index.
    link: Option<Cursor<'a>>,
}

impl<'a> IndexFile<'a> {
    fn read(bytes: &'a [u8], digest_bytes: usize) -> Option<Self> {
        let without_checksum = bytes.get(..bytes.len().checked_sub(digest_bytes)?)?;
        let mut reader = Cursor(without_checksum.strip_prefix(b"DIRC")?);
        let version = reader
            .number(4)
            .filter(|version| (2..=4).contains(version))?;
        let mut entries: Vec<IndexEntry> = Vec::new();
        let mut room = bytes.len().saturating_mul(MAX_PATH_BYTES_PER_BYTE);
        for _ in 0..reader.number(4)? {
            let previous = entries.last().map_or(&[][..], |entry| &entry.path);
            let entry = read_entry(
                &mut reader,
                digest_bytes,
                (version == 4).then_some(previous),
            )?;
            room = room.checked_sub(entry.path.len())?;
            entries.push(entry);
        }
        let mut link = None;
        while !reader.0.is_empty() {
            let name = reader.take(4)?;
            let length = reader.number(4)?;
            let contents = reader.take(length as usize)?;
            if name == b"link" {
                link = Some(Cursor(contents));
            }
        }
        Some(Self { entries, link })
    }
}

/// The first of `changes` replace the shared entries that `link` marks, and the others are added.
fn join(
    mut shared: Vec<IndexEntry>,
    changes: Vec<IndexEntry>,
    mut link: Cursor,
) -> Option<Vec<IndexEntry>> {
    let deleted = read_bitmap(&mut link, shared.len())?;
    let replaced = read_bitmap(&mut link, shared.len())?;
    let mut changes = changes.into_iter();
    for (entry, is_replaced) in shared.iter_mut().zip(replaced) {
        if is_replaced {
            *entry = IndexEntry {
                path: std::mem::take(&mut entry.path),
                ..changes.next()?
            };
        }
    }
    let kept = shared
        .into_iter()
        .zip(deleted)
        .filter(|(_, is_deleted)| !is_deleted)
        .map(|(entry, _)| entry);
    let mut sorted = BTreeMap::new();
    for entry in kept.chain(changes) {
        sorted.insert((entry.path.clone(), entry.flags & STAGE), entry);
    }
    Some(sorted.into_values().collect())
}

/// `previous` is the path before, if the file stores only the difference.
fn read_entry(
    reader: &mut Cursor,
    digest_bytes: usize,
    previous: Option<&[u8]>,
) -> Option<IndexEntry> {
    let left_before = reader.0.len();
    // Two times, the device and the inode.
    reader.take(24)?;
    let mode = reader.number(4)?;
    // The owner, the group and the size.
    reader.take(12)?;
    let id = reader.take(digest_bytes)?.to_vec();
    let flags = reader.number(2)?;
    let extended_flags = if flags & EXTENDED == 0 {
        0
    } else {
        reader.number(2)?
    };

    let mut path = Vec::new();
    if let Some(previous) = previous {
        let dropped = reader.varint()?;
        path.extend(&previous[..previous.len().checked_sub(dropped)?]);
    }
    path.extend(reader.take(reader.0.iter().position(|byte| *byte == 0)?)?);
    let padding = if previous.is_some() {
        1
    } else {
        8 - (left_before - reader.0.len()) % 8
    };
    reader.take(padding)?;

    let has_stated_length = flags & PATH_LENGTH == PATH_LENGTH.min(path.len() as u64);
    let flags = flags & !(EXTENDED | PATH_LENGTH);
    (has_stated_length && path.len() <= MAX_PATH_BYTES).then_some(IndexEntry {
        path,
        id,
        mode,
        flags,
        extended_flags,
    })
}

/// The first `count` bits of an EWAH bitmap, in which each marker stands for a run of equal words
/// and some literal ones.
fn read_bitmap(reader: &mut Cursor, count: usize) -> Option<Vec<bool>> {
    let mut bits = Vec::new();
    if !reader.0.is_empty() {
        let _stated_bits = reader.number(4)?;
        let word_count = reader.number(4)? as usize;
        let mut words = Cursor(reader.take(word_count.checked_mul(8)?)?);
        let _last_marker = reader.number(4)?;
        while bits.len() < count
            && let Some(marker) = words.number(8)
        {
            let run_bits = ((marker >> 1) as u32 as usize).saturating_mul(64);
            bits.resize(bits.len() + run_bits.min(count), marker & 1 == 1);
            for _ in 0..marker >> 33 {
                let word = words.number(8)?;
                bits.extend((0..64).map(|bit| word >> bit & 1 == 1));
            }
        }
    }
    bits.resize(count, false);
    Some(bits)
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    fn run(folder: &Path, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(folder);
        command
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        let output = command.output().unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn read(folder: &Path, bytes: &[u8]) -> Option<Vec<IndexEntry>> {
        parse(bytes, |name| {
            std::fs::read(folder.join(".git").join(name)).ok()
        })
    }

    /// A repository whose index has had entries added, replaced and removed since it was last
    /// written whole.
    fn repository(format: &str, version: u32, is_split: bool) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "git init -q --object-format={format}
            git config index.version {version}
            git config core.splitIndex {is_split}
            git config splitIndex.maxPercentChange 100
            mkdir -p deep/{long}
            for n in $(seq 100 399); do echo $n >deep/f$n; done
            touch deep/{long}/last z
            git add .
            git rm -qf deep/f1?? deep/f2[0-4]? deep/f301
            echo new >>deep/f333; chmod +x deep/f399; ln -s z a
            git add .
            touch later; git add -N later
            git update-index --skip-worktree z",
            long = "n".repeat(200),
        );
        run(folder.path(), &script);
        folder
    }

    #[test]
    fn every_form_of_index_lists_what_git_lists() {
        for format in ["sha1", "sha256"] {
            for (version, is_split) in [(2, false), (2, true), (4, false), (4, true)] {
                let folder = repository(format, version, is_split);
                let bytes = std::fs::read(folder.path().join(".git/index")).unwrap();
                let entries = read(folder.path(), &bytes).unwrap();

                let mut listed = String::new();
                for IndexEntry { path, id, mode, .. } in &entries {
                    listed += &format!(
                        "{mode:o} {} 0\t{}\n",
                        hex::encode(id),
                        String::from_utf8_lossy(path)
                    );
                }
                assert_eq!(
                    listed,
                    run(folder.path(), "git ls-files --stage"),
                    "{format} {version} {is_split}"
                );
                let marked = entries
                    .iter()
                    .filter(|entry| entry.extended_flags != 0)
                    .map(|entry| &entry.path[..]);
                assert_eq!(marked.collect::<Vec<_>>(), [&b"later"[..], b"z"]);
            }
        }
    }

    #[test]
    fn a_small_index_cannot_name_a_great_many_long_paths() {
        let index = |count: u32| {
            let mut bytes = [&b"DIRC\0\0\0\x04"[..], &count.to_be_bytes()].concat();
            for number in 0..count {
                bytes.extend([0; 60]);
                bytes.extend(4000_u16.to_be_bytes());
                bytes.push(0);
                bytes.extend(vec![b'n'; if number == 0 { 4000 } else { 0 }]);
                bytes.push(0);
            }
            [bytes, vec![0; 20]].concat()
        };

        assert_eq!(parse(&index(2), |_| None).unwrap().len(), 2);
        assert_eq!(parse(&index(1000), |_| None), None);
    }

    #[test]
    fn a_damaged_index_is_refused_or_read_without_a_panic() {
        let folder = repository("sha1", 4, true);
        let bytes = std::fs::read(folder.path().join(".git/index")).unwrap();
        assert_eq!(read(folder.path(), &bytes[..bytes.len() - 1]), None);

        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut damaged = bytes.clone();
            damaged[rng.usize(..bytes.len())] = rng.u8(..);
            if let Some(entries) = read(folder.path(), &damaged) {
                assert!(entries.is_sorted_by_key(|entry| &entry.path));
            }
        }
    }
}
