//! Refs and their logs in a stack of tables. A change is one more table on top, as git itself would
//! make it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tidecell_core::event::Time;

use super::table::{self, DELETED, PLAIN, Records, SYMBOLIC, Table};
use super::{AUTHOR, MESSAGE, STASH, UNDONE};
use crate::store::Store;
use crate::tree::Files;

const LIST: &str = "reftable/tables.list";

/// What all the tables add up to.
pub(crate) struct Reftable(Table);

/// A log's key is its ref, a zero, and the update counted down, so that the newest comes first.
fn log_key(name: &Path, update: u64) -> Vec<u8> {
    [name.as_os_str().as_bytes(), &[0], &(!update).to_be_bytes()].concat()
}

fn is_of_stash(key: &[u8]) -> bool {
    key.strip_prefix(STASH.as_bytes())
        .is_some_and(|rest| rest.starts_with(&[0]))
}

impl Reftable {
    /// `None` if the repository keeps its refs in files, or a table is damaged.
    pub fn read(store: &Store, files: &Files, git: &Path) -> Option<Self> {
        let mut sum = Table::default();
        for name in store.text(Some(files.get(&git.join(LIST))?)).lines() {
            let table = Table::parse(&store.bytes(files.get(&git.join("reftable").join(name))))?;
            sum.hash = table.hash;
            sum.last_update = table.last_update;
            sum.refs.extend(table.refs);
            sum.logs.extend(table.logs);
        }
        for records in [&mut sum.refs, &mut sum.logs] {
            records.retain(|_, (kind, _)| *kind != DELETED);
        }
        Some(Self(sum))
    }

    /// Each as a loose file would spell it.
    pub fn values(&self) -> BTreeMap<PathBuf, String> {
        let spell = |(kind, bytes): &(u8, Vec<u8>)| match *kind {
            SYMBOLIC => format!(
                "ref: {}",
                String::from_utf8_lossy(table::target_of(bytes).unwrap_or_default())
            ),
            _ => hex::encode(bytes.get(..self.0.id_bytes()).unwrap_or_default()),
        };
        self.0
            .refs
            .iter()
            .map(|(name, record)| (OsStr::from_bytes(name).into(), spell(record)))
            .collect()
    }

    /// Gives these refs the values that they have in `old`, and the logs what they lost between
    /// `old` and `new`.
    pub fn revert<'a>(
        &self,
        names: impl Iterator<Item = &'a PathBuf>,
        old: &Self,
        new: &Self,
    ) -> Addition {
        let mut table = self.next_table();
        for name in names.map(|name| name.as_os_str().as_bytes()) {
            table.refs.insert(
                name.into(),
                old.0
                    .refs
                    .get(name)
                    .cloned()
                    .unwrap_or((DELETED, Vec::new())),
            );
        }
        let resets_stash = table.refs.contains_key(STASH.as_bytes());
        for (key, entry) in &old.0.logs {
            let is_lost = !self.0.logs.contains_key(key) && !new.0.logs.contains_key(key);
            if is_lost || (resets_stash && is_of_stash(key)) {
                table.logs.insert(key.clone(), entry.clone());
            }
        }
        let is_unlisted =
            |key: &Vec<u8>| resets_stash && is_of_stash(key) && !old.0.logs.contains_key(key);
        for (key, entry) in self.0.logs.iter().filter(|(key, _)| is_unlisted(key)) {
            table.logs.insert(key.clone(), (DELETED, Vec::new()));
            table.logs.insert(
                [UNDONE.as_bytes(), &key[STASH.len()..]].concat(),
                entry.clone(),
            );
        }
        Addition(table)
    }

    /// Gives each of these refs that has a log an entry that leads to its value, unless the last
    /// one does.
    pub fn log_moves(&self, values: &BTreeMap<PathBuf, String>) -> Addition {
        let mut table = self.next_table();
        let length = self.0.id_bytes();
        for (name, value) in values {
            let newest = self
                .0
                .logs
                .range(log_key(name, u64::MAX)..=log_key(name, 0))
                .next();
            let from = newest.and_then(|(_, (_, entry))| entry.get(length..2 * length));
            if let Some((from, to)) = from
                .zip(hex::decode(value).ok())
                .filter(|(from, to)| from != to)
            {
                let [author, address, message] =
                    [AUTHOR, "", MESSAGE].map(|text| table::text(text.as_bytes()));
                let seconds = table::varint((Time::of_system().as_millis() / 1_000) as usize);
                let entry = [from, &to, &author, &address, &seconds, &[0, 0], &message].concat();
                table
                    .logs
                    .insert(log_key(name, table.last_update), (PLAIN, entry));
            }
        }
        Addition(table)
    }

    fn next_table(&self) -> Table {
        let last_update = self.0.last_update.saturating_add(1);
        Table {
            hash: self.0.hash,
            last_update,
            refs: Records::new(),
            logs: Records::new(),
        }
    }
}

/// A table for the top of the stack.
pub(crate) struct Addition(Table);

impl Addition {
    pub fn add_to(self, store: &Store, files: &mut Files, git: &Path) -> Result<()> {
        let Self(table) = self;
        if table.refs.is_empty() && table.logs.is_empty() {
            return Ok(());
        }
        let name = format!(
            "0x{0:012x}-0x{0:012x}-{1:08x}.ref",
            table.last_update,
            fastrand::u32(..)
        );
        let list = store.text(files.get(&git.join(LIST))) + &name + "\n";
        files.insert(
            git.join("reftable").join(name),
            store.put_file(&table.to_bytes()?, Some(2))?,
        );
        files.insert(git.join(LIST), store.put_file(list.as_bytes(), Some(2))?);
        Ok(())
    }
}
