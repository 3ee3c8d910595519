//! Loads a CSV file as a table, whose columns have the types that their values allow.

mod layout;
mod numbers;

use std::collections::HashSet;
use std::path::Path;

use csv::StringRecord;
use encoding_rs::{Encoding, UTF_8};
use layout::Layout;
use numbers::{Column, ColumnType};
use rusqlite::Connection;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Result, ensure};

use crate::schema::quoted;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CsvOptions {
    delimiter: Option<char>,
    /// From 1; 0 for none
    header_line: Option<u64>,
    encoding: Option<String>,
}

/// Gives what it has guessed that the caller may not expect.
pub fn load(
    connection: &Connection,
    table: &str,
    file: &Path,
    options: &CsvOptions,
) -> Result<Vec<String>> {
    let encoding = match &options.encoding {
        Some(label) => Encoding::for_label(label.as_bytes()).context("`encoding` is not known")?,
        None => UTF_8,
    };
    let bytes = std::fs::read(file)?;
    let (text, _, is_malformed) = encoding.decode(&bytes);
    ensure!(
        !is_malformed && !text.contains('\0'),
        "it is no {} text. If it is a CSV file, give `csv.encoding`, such as windows-1252",
        encoding.name()
    );
    let layout = Layout::find(&text, options)?;

    let mut columns = vec![Column::default(); layout.names.len()];
    let skipped = layout.for_each_row(&text, |row| {
        for (column, cell) in columns.iter_mut().zip(row) {
            column.observe(cell);
        }
        Ok(())
    })?;
    let types = numbers::choose_types(&columns, layout.delimiter);
    create(connection, table, &layout.names, &types)?;
    insert(connection, table, &types, |row| {
        layout.for_each_row(&text, row).map(drop)
    })?;

    let mut guesses = Vec::from_iter(layout.guess);
    guesses.extend(skipped);
    if types.iter().any(ColumnType::has_decimal_comma) {
        guesses.push("numbers have a decimal comma".into());
    }
    for ((name, column), kind) in layout.names.iter().zip(&columns).zip(&types) {
        guesses.extend(
            column
                .warning(kind, layout.delimiter)
                .map(|why| format!("`{name}` {why}")),
        );
    }
    Ok(guesses)
}

fn create(
    connection: &Connection,
    table: &str,
    names: &[String],
    types: &[ColumnType],
) -> Result<()> {
    let mut taken = HashSet::new();
    let mut definitions = Vec::new();
    for (number, (name, kind)) in (1..).zip(names.iter().zip(types)) {
        let mut name = if name.is_empty() {
            format!("column{number}")
        } else {
            name.clone()
        };
        while !taken.insert(name.to_lowercase()) {
            name = format!("{name}_{number}");
        }
        definitions.push(format!("{} {}", quoted(&name), kind.sql()));
    }
    let sql = format!(
        "CREATE TABLE {} ({})",
        quoted(table),
        definitions.join(", ")
    );
    Ok(connection.execute_batch(&sql)?)
}

fn insert(
    connection: &Connection,
    table: &str,
    types: &[ColumnType],
    for_each_row: impl FnOnce(&mut dyn FnMut(&StringRecord) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let transaction = connection.unchecked_transaction()?;
    let places = vec!["?"; types.len()].join(", ");
    let mut insert =
        connection.prepare(&format!("INSERT INTO {} VALUES ({places})", quoted(table)))?;
    for_each_row(&mut |row| {
        for (index, kind) in types.iter().enumerate() {
            insert.raw_bind_parameter(index + 1, kind.value(row.get(index).unwrap_or_default()))?;
        }
        insert.raw_execute()?;
        Ok(())
    })?;
    Ok(transaction.commit()?)
}
