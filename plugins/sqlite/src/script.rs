//! Runs statements in one transaction, unless they commit by themselves.

use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{Batch, Connection};
use tidecell_sdk::{Result, anyhow, ensure};

use crate::rows::{self, explain};

/// These have no effect in a transaction, or fail there.
const OUTSIDE_PRAGMAS: [&str; 6] = [
    "AUTO_VACUUM",
    "FOREIGN_KEYS",
    "JOURNAL_MODE",
    "PAGE_SIZE",
    "SYNCHRONOUS",
    "WAL_CHECKPOINT",
];

#[derive(Default)]
struct Script {
    results: Vec<String>,
    /// Whether the open transaction is the statements' own.
    has_begun: bool,
    has_committed: bool,
    /// The connection's count when the open transaction began.
    changes_before: u64,
    committed_changes: u64,
}

/// What is not committed is rolled back when the connection closes.
pub fn run(connection: &Connection, sql: &str) -> Result<String> {
    let mut script = Script::default();
    script
        .run(connection, sql)
        .map_err(|error| match script.has_committed {
            true => anyhow!("{error}. What was committed before that stays"),
            false => anyhow!("{error}. Nothing was changed"),
        })?;
    script
        .results
        .push(format!("[rows changed: {}]", script.committed_changes));
    Ok(script.results.join("\n"))
}

impl Script {
    fn run(&mut self, connection: &Connection, sql: &str) -> Result<()> {
        let mut batch = Batch::new(connection, sql);
        while let Some(mut statement) = batch.next().map_err(explain)? {
            let text = statement.expanded_sql().unwrap_or_default().to_uppercase();
            let keyword = first_word(&text);
            if ["BEGIN", "VACUUM"].contains(&keyword) && !self.has_begun {
                self.commit(connection)?;
            }
            if connection.is_autocommit() {
                self.changes_before = connection.total_changes();
            }
            match keyword {
                "COMMIT" | "END" => {
                    self.commit(connection)?;
                    continue;
                }
                "BEGIN" => self.has_begun = true,
                "VACUUM" => {}
                "PRAGMA" if OUTSIDE_PRAGMAS.iter().any(|name| text.contains(name)) => {}
                _ if connection.is_autocommit() => connection.execute_batch("BEGIN")?,
                _ => {}
            }
            self.results.extend(rows::show(&mut statement, None)?);
            self.has_begun &= !connection.is_autocommit();
        }
        ensure!(
            !self.has_begun,
            "`sql` begins a transaction and does not commit it, so that was rolled back"
        );
        self.commit(connection)
    }

    fn commit(&mut self, connection: &Connection) -> Result<()> {
        self.has_begun = false;
        if !connection.is_autocommit() {
            connection.execute_batch("COMMIT").map_err(explain)?;
            self.has_committed = true;
            self.committed_changes += connection.total_changes() - self.changes_before;
        }
        Ok(())
    }
}

/// After any comments.
fn first_word(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start_matches(|c: char| c.is_whitespace() || c == ';');
        let end_of_comment = match sql.get(..2) {
            Some("--") => "\n",
            Some("/*") => "*/",
            _ => break,
        };
        sql = sql.split_once(end_of_comment).map_or("", |(_, rest)| rest);
    }
    let mut words = sql.split(|c: char| !c.is_ascii_alphabetic());
    words.next().unwrap_or_default()
}
