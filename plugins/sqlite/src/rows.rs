//! A statement's rows as text: the columns' names, and then a line for each, with tabs between.

use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, Row, Statement};
use tidecell_sdk::{Error, Page, Result, anyhow};

/// Unless it is the only column.
const MAX_CELL_BYTES: usize = 1_000;

/// Runs the statement. Gives none if it has no columns.
pub fn show(statement: &mut Statement, offset: Option<usize>) -> Result<Option<String>> {
    let names = Vec::from_iter(statement.column_names()).join("\t");
    let width = statement.column_count();
    let must_end = !statement.readonly();
    let mut page = Page::new("rows", offset);
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(explain)? {
        if !page.add(|| line(row, width)) && !must_end {
            break;
        }
    }
    Ok((width > 0).then(|| format!("{names}\n{}", page.finish())))
}

fn line(row: &Row, width: usize) -> String {
    let cell = |index| match row.get_ref(index).unwrap_or(ValueRef::Null) {
        ValueRef::Null => "NULL".into(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => real(number),
        ValueRef::Text(bytes) => text(&String::from_utf8_lossy(bytes), width == 1),
        ValueRef::Blob(bytes) => format!("[{} bytes; see hex()]", bytes.len()),
    };
    Vec::from_iter((0..width).map(cell)).join("\t")
}

/// With the 15 digits that SQLite's own shell shows, so that a sum has no tail of rounding errors.
fn real(number: f64) -> String {
    let rounded = format!("{number:.14e}").parse().unwrap_or(number);
    format!("{rounded:?}")
}

fn text(text: &str, is_alone: bool) -> String {
    let end = if is_alone {
        text.len()
    } else {
        text.floor_char_boundary(MAX_CELL_BYTES)
    };
    let mut shown = text[..end]
        .replace('\t', "\\t")
        .replace('\r', "\\r")
        .replace('\n', "\\n");
    if end < text.len() {
        shown += &format!("[cut, of {} bytes; select it alone]", text.len());
    }
    shown
}

/// SQLite's own words, without the statement that the caller has just written.
pub fn explain(error: rusqlite::Error) -> Error {
    match error {
        _ if error.sqlite_error_code() == Some(ErrorCode::AuthorizationForStatementDenied) => {
            anyhow!("SQL cannot open another file here. Make a call for each database")
        }
        rusqlite::Error::SqlInputError { msg, .. } => anyhow!(msg),
        other => anyhow!("{other}"),
    }
}
