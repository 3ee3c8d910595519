//! A database's tables, each with its definition, its indexes and triggers, and its size.

use rusqlite::Connection;
use tidecell_sdk::{Page, Result};

use crate::rows::explain;

/// Counting further would read all of a large table.
const MAX_COUNTED: i64 = 100_000;
const TABLES: &str = "
    SELECT tbl_name, max(type = 'table'), group_concat(sql, ';' || char(10) ORDER BY rowid)
    FROM sqlite_schema
    WHERE sql IS NOT NULL AND tbl_name NOT LIKE 'sqlite\\_%' ESCAPE '\\'
    GROUP BY lower(tbl_name) ORDER BY min(rowid)";

pub fn describe(connection: &Connection, offset: Option<usize>) -> Result<String> {
    let mut page = Page::new("tables", offset);
    let mut statement = connection.prepare(TABLES).map_err(explain)?;
    let mut tables = statement.raw_query();
    while let Some(table) = tables.next().map_err(explain)? {
        let (name, is_table, sql): (String, bool, String) = table.try_into()?;
        page.add(|| {
            let size = is_table.then(|| size(connection, &name)).flatten();
            let lines: Vec<_> = sql
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .collect();
            format!("{}{};", size.unwrap_or_default(), lines.join("\n"))
        });
    }
    Ok(page.finish())
}

/// A virtual table's module may be missing here.
fn size(connection: &Connection, table: &str) -> Option<String> {
    let sql = format!(
        "SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {MAX_COUNTED} + 1)",
        quoted(table)
    );
    let count: i64 = connection.query_one(&sql, [], |row| row.get(0)).ok()?;
    let over = if count > MAX_COUNTED { "over " } else { "" };
    Some(format!("-- {over}{} rows\n", count.min(MAX_COUNTED)))
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
