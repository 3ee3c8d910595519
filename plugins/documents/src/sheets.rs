//! A spreadsheet's values as they are stored, not as they are rounded for show, with the numbers of
//! their rows and the letters of their columns.

use std::collections::BTreeMap;
use std::io::Cursor;

use anydoc::Format;
use calamine::{Data, ExcelDateTime, Range, Reader, SheetVisible};
use tidecell_sdk::{Result, anyhow};

use crate::{damaged, explain};

/// By row and column, each from 0.
type Cells = BTreeMap<u32, BTreeMap<u32, String>>;

pub fn to_text(bytes: &[u8], format: Format) -> Result<String> {
    let mut book = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(|error| {
        // This one can tell a password from damage.
        anydoc::to_document(bytes, format).map_or_else(explain, |_| anyhow!(damaged(error)))
    })?;
    let mut text = String::new();
    for sheet in book.sheets_metadata().to_vec() {
        let values = book.worksheet_range(&sheet.name);
        let values = values.map_err(|error| anyhow!(damaged(error)))?;
        let formulas = book.worksheet_formula(&sheet.name).unwrap_or_default();
        let hidden = if sheet.visible == SheetVisible::Visible {
            ""
        } else {
            ", hidden"
        };
        text += &format!(
            "[sheet {:?}{hidden}]\n{}",
            sheet.name,
            table(&cells(&values, &formulas))
        );
    }
    Ok(text)
}

fn cells(values: &Range<Data>, formulas: &Range<String>) -> Cells {
    let mut cells = Cells::new();
    let mut put = |start: Option<(u32, u32)>, row: usize, column: usize, text: String| {
        let (top, left) = start.unwrap_or_default();
        if !text.is_empty() {
            cells
                .entry(top + row as u32)
                .or_default()
                .insert(left + column as u32, text);
        }
    };
    // A formula shows only where no program has yet computed its value.
    for (row, column, formula) in formulas.used_cells() {
        put(formulas.start(), row, column, format!("={formula}"));
    }
    for (row, column, value) in values.used_cells() {
        put(values.start(), row, column, show(value));
    }
    cells
}

/// With tabs between the columns that are in use.
fn table(cells: &Cells) -> String {
    let mut columns: Vec<u32> = cells.values().flat_map(BTreeMap::keys).copied().collect();
    columns.sort_unstable();
    columns.dedup();
    if columns.is_empty() {
        return String::new();
    }
    let letters = Vec::from_iter(columns.iter().map(|column| letters(*column)));
    let mut text = format!("row\t{}\n", letters.join("\t"));
    for (row, filled) in cells {
        let shown = columns
            .iter()
            .map(|column| filled.get(column).map_or("", String::as_str));
        text += format!("{}\t{}", row + 1, Vec::from_iter(shown).join("\t")).trim_end_matches('\t');
        text.push('\n');
    }
    text
}

fn letters(column: u32) -> String {
    let before = (column / 26)
        .checked_sub(1)
        .map(letters)
        .unwrap_or_default();
    format!("{before}{}", char::from(b'A' + (column % 26) as u8))
}

fn show(value: &Data) -> String {
    match value {
        // A spreadsheet has 15 digits, and what follows those is noise.
        Data::Float(number) => format!("{number:.14e}")
            .parse()
            .unwrap_or(*number)
            .to_string(),
        Data::DateTime(time) => time_text(time),
        other => other
            .to_string()
            .replace('\t', "\\t")
            .replace("\r\n", "\\n")
            .replace('\n', "\\n"),
    }
}

fn time_text(time: &ExcelDateTime) -> String {
    const DAY_SECONDS: f64 = 86_400.0;

    let days = time.as_f64();
    if time.is_duration() || days < 1.0 {
        let seconds = (days.abs() * DAY_SECONDS).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        return format!(
            "{sign}{:02}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        );
    }
    let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second) {
        (0, 0, 0) => date,
        _ => format!("{date} {hour:02}:{minute:02}:{second:02}"),
    }
}
