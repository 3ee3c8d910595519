//! What a query runs on: a snapshot of a database, or CSV files that are loaded as they are named.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use tidecell_sdk::{Context, Result, bail, ensure};

use crate::csv_file::{self, CsvOptions};
use crate::database::{self, Header};
use crate::snapshot::Snapshot;

const CSV_EXTENSIONS: [&str; 2] = ["csv", "tsv"];
const DATABASE_EXTENSIONS: [&str; 4] = ["db", "db3", "sqlite", "sqlite3"];

pub struct Source<'a> {
    pub connection: Connection,
    options: &'a CsvOptions,
    /// The file that the call names, which `options` are for.
    named: PathBuf,
    /// By the name of the table that each would be.
    files: BTreeMap<String, PathBuf>,
    /// What was guessed about the files.
    notes: Vec<String>,
}

impl<'a> Source<'a> {
    pub fn read(
        path: &str,
        options: &'a CsvOptions,
        work: impl Fn(&mut Self) -> Result<String>,
    ) -> Result<String> {
        let cannot = || format!("cannot read {path}");
        let source = |connection| Self {
            connection,
            options,
            named: path.into(),
            files: BTreeMap::new(),
            notes: Vec::new(),
        };
        if !is_database(Path::new(path)).with_context(cannot)? {
            let mut source = source(database::restricted(Connection::open_in_memory()?)?);
            source.find_files().with_context(cannot)?;
            let text = work(&mut source)?;
            source.notes.push(text);
            return Ok(source.notes.join("\n"));
        }
        loop {
            let snapshot = Snapshot::take(path).with_context(cannot)?;
            let result = work(&mut source(snapshot.connect().with_context(cannot)?));
            if snapshot.has_held() {
                return result;
            }
        }
    }

    fn find_files(&mut self) -> Result<()> {
        let is_folder = self.named.is_dir();
        let folder = match self.named.parent() {
            Some(parent) if !is_folder => Path::new(".").join(parent),
            _ => self.named.clone(),
        };
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let file = entry.path();
            if has_extension(&file, &CSV_EXTENSIONS) {
                self.files.insert(table_name(&file), file);
            }
        }
        if is_folder {
            ensure!(!self.files.is_empty(), "the folder holds no CSV file");
        } else {
            self.files
                .insert(table_name(&self.named), self.named.clone());
        }
        Ok(())
    }

    /// Loads the file that a query means by `table`. Says whether there is one.
    pub fn load_table(&mut self, table: &str) -> Result<bool> {
        let found = [table_name(Path::new(table)), identifier(table)]
            .iter()
            .find_map(|name| self.files.get(name).cloned());
        let Some(file) = found.filter(|_| !self.has_table(table)) else {
            return Ok(false);
        };
        let defaults = CsvOptions::default();
        let is_meant = file == self.named || self.named.is_dir();
        let options = if is_meant { self.options } else { &defaults };
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let guesses = csv_file::load(&self.connection, table, &file, options)
            .with_context(|| format!("cannot read {name}"))?;
        if !guesses.is_empty() {
            self.notes.push(format!("[{name}: {}]", guesses.join("; ")));
        }
        Ok(true)
    }

    fn has_table(&self, table: &str) -> bool {
        self.connection.table_exists(None, table).unwrap_or(false)
    }

    /// Loads the named file, or all of the named folder.
    pub fn load_all(&mut self) -> Result<()> {
        for (table, file) in self.files.clone() {
            if file == self.named || self.named.is_dir() {
                self.load_table(&table)?;
            }
        }
        Ok(())
    }

    pub fn table_names(&self) -> Result<Vec<String>> {
        if !self.files.is_empty() {
            return Ok(self.files.keys().cloned().collect());
        }
        let sql = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')";
        let mut names = self.connection.prepare(sql)?;
        Ok(names
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }
}

fn is_database(path: &Path) -> Result<bool> {
    if path.metadata()?.is_dir() {
        return Ok(false);
    }
    match Header::of(path)? {
        Header::Database { .. } => Ok(true),
        Header::Empty => Ok(!has_extension(path, &CSV_EXTENSIONS)),
        Header::Other if has_extension(path, &DATABASE_EXTENSIONS) => {
            bail!("it is no SQLite database, or it is damaged or encrypted")
        }
        Header::Other => Ok(false),
    }
}

fn has_extension(path: &Path, known: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    known
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

/// `Sales 2024.csv` is `sales_2024`.
fn table_name(file: &Path) -> String {
    identifier(&file.file_stem().unwrap_or_default().to_string_lossy())
}

fn identifier(name: &str) -> String {
    name.to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "_")
}
