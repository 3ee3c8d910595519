//! SQLite, on a database that other programs may have open, or on CSV files.

mod csv_file;
mod database;
mod rows;
mod schema;
mod script;
mod snapshot;
mod source;

use std::path::Path;

use csv_file::CsvOptions;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{Batch, Connection};
use schemars::JsonSchema;
use serde::Deserialize;
use source::Source;
use tidecell_sdk::{Context, Effect, Plugin, Result, anyhow, ensure};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Schema {
    /// A database, a CSV file, or a folder of CSV files
    path: String,
    /// Tables to skip
    offset: Option<usize>,
    csv: Option<CsvOptions>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Query {
    path: String,
    sql: String,
    /// Rows to skip
    offset: Option<usize>,
    /// Only if the file is misread
    csv: Option<CsvOptions>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Execute {
    /// A database. It is made if it is missing.
    path: String,
    sql: String,
}

fn schema(Schema { path, offset, csv }: Schema) -> Result<String> {
    Source::read(&path, &csv.unwrap_or_default(), |source| {
        source.load_all()?;
        schema::describe(&source.connection, offset)
    })
}

fn query(query: Query) -> Result<String> {
    Source::read(&query.path, &query.csv.unwrap_or_default(), |source| {
        loop {
            let error = match select(&source.connection, &query.sql, query.offset) {
                Ok(text) => return Ok(text),
                Err(error) => error,
            };
            let message = error.to_string();
            let Some(table) = message.strip_prefix("no such table: ") else {
                return Err(error);
            };
            if !source.load_table(table)? {
                let known = source.table_names()?.join(", ");
                let known = &known[..known.floor_char_boundary(2_000)];
                return Err(anyhow!("{message}. The tables are: {known}"));
            }
        }
    })
}

fn select(connection: &Connection, sql: &str, offset: Option<usize>) -> Result<String> {
    let mut results = Vec::new();
    let mut batch = Batch::new(connection, sql);
    while let Some(mut statement) = batch.next().map_err(rows::explain)? {
        ensure!(
            statement.readonly(),
            "this tool only reads. Change a database with `execute`"
        );
        results.extend(rows::show(&mut statement, offset)?);
    }
    ensure!(!results.is_empty(), "`sql` holds no query");
    Ok(results.join("\n\n"))
}

fn execute(Execute { path, sql }: Execute) -> Result<String> {
    let is_new = !Path::new(&path).exists();
    let database =
        database::open_to_write(&path).with_context(|| format!("cannot change {path}"))?;
    let result = script::run(&database.connection, &sql);
    drop(database);
    // The path was probably mistyped.
    if is_new && result.is_err() && std::fs::metadata(&path)?.len() == 0 {
        std::fs::remove_file(&path)?;
    }
    result
}

tidecell_sdk::export!(
    Plugin::new("sqlite", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
        .needs("read:.")
        .needs("write:.")
        .tool("schema", Effect::Reads, "Show the tables and columns of a SQLite database or of CSV files.", schema)
        .tool(
            "query",
            Effect::Reads,
            "Run a query on a SQLite database or a CSV file. sales.csv is the table `sales`, and the CSV files beside it are tables too.",
            query
        )
        .tool("execute", Effect::Edits, "Change a SQLite database. The statements run in one transaction.", execute)
);
