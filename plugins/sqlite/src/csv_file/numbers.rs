//! Tells which columns hold numbers, and how those are written.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rusqlite::types::ValueRef;

/// What stands for a missing number.
const MISSING: [&str; 7] = ["", "-", "NA", "N/A", "#N/A", "NULL", "NaN"];
const UNITS: [char; 6] = ['$', '€', '£', '¥', '₹', '%'];
const MINUS: char = '\u{2212}';
/// A number with more would lose some as a float.
const MAX_WHOLE_DIGITS: usize = 18;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// As in 1,234.5
    Point,
    /// As in 1.234,5
    Comma,
}

impl Style {
    /// The number as Rust writes it, if it is one.
    fn plain(self, cell: &str) -> Option<Cow<'_, str>> {
        // As accountants write a negative number.
        let in_brackets = cell
            .strip_prefix('(')
            .and_then(|rest| rest.strip_suffix(')'));
        if let Some(amount) = in_brackets.or(cell.strip_suffix('-')) {
            let is_unsigned =
                amount.starts_with(|c: char| c.is_ascii_digit() || UNITS.contains(&c));
            let amount = self.signed(amount).filter(|_| is_unsigned)?;
            return Some(format!("-{amount}").into());
        }
        self.signed(cell)
    }

    fn signed(self, cell: &str) -> Option<Cow<'_, str>> {
        if !cell.contains(|c| UNITS.contains(&c) || c == '+' || c == MINUS) {
            return self.plain_without_unit(cell);
        }
        let bare = cell
            .replace(MINUS, "-")
            .replacen(UNITS, "", 1)
            .replace("- ", "-");
        let bare = bare.trim();
        // A long one with a plus is a telephone's.
        let unsigned = bare
            .strip_prefix('+')
            .filter(|digits| digits.len() < 8 || digits.contains(['.', ',']));
        Some(
            self.plain_without_unit(unsigned.unwrap_or(bare))?
                .into_owned()
                .into(),
        )
    }

    fn plain_without_unit(self, cell: &str) -> Option<Cow<'_, str>> {
        let (point, between_groups) = match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        };
        let unsigned = cell.strip_prefix('-').unwrap_or(cell);
        let end = unsigned.find([point, 'e', 'E']).unwrap_or(unsigned.len());
        let (whole, rest) = unsigned.split_at(end);
        let is_separator = |c| [between_groups, '\u{a0}', '\u{202f}', '\''].contains(&c);
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        // These are codes, such as a postcode or `12E3`, which must stay as they are.
        let is_code = rest.starts_with(['e', 'E']) && !rest.contains(['+', '-']);
        if is_code || (whole.len() > 1 && whole.starts_with('0')) {
            return None;
        }
        if is_digits(whole) && (rest.is_empty() || self == Self::Point) {
            let is_number =
                whole.len() <= MAX_WHOLE_DIGITS && (rest.is_empty() || cell.parse::<f64>().is_ok());
            return (is_number && !unsigned.is_empty()).then_some(cell.into());
        }
        let mut groups = whole.split(is_separator);
        let first = groups.next()?;
        let is_grouped = (1..=3).contains(&first.len())
            && groups.all(|group| group.len() == 3 && is_digits(group));
        if !is_digits(first) || !(is_grouped || is_digits(whole)) || rest.contains(is_separator) {
            return None;
        }
        let plain = cell.replace(is_separator, "").replace(point, ".");
        plain.parse::<f64>().is_ok().then_some(plain.into())
    }
}

pub fn is_number(cell: &str) -> bool {
    [Style::Point, Style::Comma]
        .iter()
        .any(|style| style.plain(cell.trim()).is_some())
}

/// Most numbers are such, in either style, and this is much the quicker way to read them.
fn simple_integer(cell: &str) -> Option<i64> {
    let starts_well = matches!(cell.as_bytes(), [b'1'..=b'9', ..] | [b'0']);
    (starts_well && cell.len() <= MAX_WHOLE_DIGITS).then(|| cell.parse().ok())?
}

fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// What a column's cells have shown.
#[derive(Clone, Default)]
pub struct Column {
    /// For each style, whether some cell does not fit it, and whether some cell has a fraction in it.
    misfits: [bool; 2],
    fractions: [bool; 2],
    numbers: usize,
    others: usize,
    first_other: Option<String>,
    has_comma: bool,
    /// Of the numbers that have one.
    units: BTreeSet<char>,
}

impl Column {
    pub fn observe(&mut self, cell: &str) {
        /// So many words make it a column of text, whatever follows.
        const ENOUGH_WORDS: usize = 1_000;

        if self.others > ENOUGH_WORDS {
            return;
        }
        if simple_integer(cell).is_some() {
            self.numbers += 1;
            return;
        }
        let cell = cell.trim();
        if is_missing(cell) {
            return;
        }
        let mut is_number = false;
        for style in [Style::Point, Style::Comma] {
            let plain = style.plain(cell);
            is_number |= plain.is_some();
            self.misfits[style as usize] |= plain.is_none();
            self.fractions[style as usize] |=
                plain.is_some_and(|plain| plain.contains(['.', 'e', 'E']));
        }
        if is_number {
            self.numbers += 1;
            self.has_comma |= cell.contains(',');
            self.units
                .extend(cell.chars().filter(|c| UNITS.contains(c)));
        } else {
            self.others += 1;
            self.first_other
                .get_or_insert_with(|| cell.chars().take(40).collect());
        }
    }

    fn fits(&self, style: Style) -> bool {
        self.numbers > 0 && self.units.len() <= 1 && !self.misfits[style as usize]
    }

    /// What would make it sort or sum unlike what a caller expects.
    pub fn warning(&self, kind: &ColumnType, delimiter: u8) -> Option<String> {
        let units = String::from_iter(&self.units);
        match (kind, &self.first_other) {
            (ColumnType::Text, _) if self.numbers <= self.others => None,
            (ColumnType::Text, Some(other)) => Some(format!("is text, as it holds {other:?}")),
            (ColumnType::Text, None) if self.units.len() > 1 => {
                Some(format!("is text, as it mixes {units}"))
            }
            (ColumnType::Text, None) => {
                Some("is text, as it has both decimal points and decimal commas".into())
            }
            (ColumnType::Real(Style::Point), _) if delimiter == b';' && self.fits(Style::Comma) => {
                Some("is read with a decimal point, though its points could mark thousands".into())
            }
            _ => (!units.is_empty()).then(|| format!("is in {units}")),
        }
    }
}

pub enum ColumnType {
    Integer(Style),
    Real(Style),
    Text,
}

/// A column such as `1,234` fits both styles, and then the file's other columns decide.
pub fn choose_types(columns: &[Column], delimiter: u8) -> Vec<ColumnType> {
    let only = |style, other| {
        columns
            .iter()
            .any(|column| column.fits(style) && !column.fits(other))
    };
    let has_commas = columns
        .iter()
        .any(|column| column.fits(Style::Comma) && column.has_comma);
    let prefers_comma = !only(Style::Point, Style::Comma)
        && (only(Style::Comma, Style::Point) || (delimiter == b';' && has_commas));
    let mut styles = [Style::Point, Style::Comma];
    if prefers_comma {
        styles.reverse();
    }
    let choose = |column: &Column| match styles.into_iter().find(|style| column.fits(*style)) {
        Some(style) if column.fractions[style as usize] => ColumnType::Real(style),
        Some(style) => ColumnType::Integer(style),
        None => ColumnType::Text,
    };
    columns.iter().map(choose).collect()
}

impl ColumnType {
    pub fn sql(&self) -> &'static str {
        match self {
            Self::Integer(_) => "INTEGER",
            Self::Real(_) => "REAL",
            Self::Text => "TEXT",
        }
    }

    pub fn has_decimal_comma(&self) -> bool {
        matches!(self, Self::Real(Style::Comma))
    }

    pub fn value<'a>(&self, cell: &'a str) -> ValueRef<'a> {
        if let (Self::Integer(_), Some(number)) = (self, simple_integer(cell)) {
            return ValueRef::Integer(number);
        }
        let cell = cell.trim();
        let value = match self {
            Self::Integer(style) => style
                .plain(cell)
                .and_then(|plain| plain.parse().ok())
                .map(ValueRef::Integer),
            Self::Real(style) => style
                .plain(cell)
                .and_then(|plain| plain.parse().ok())
                .map(ValueRef::Real),
            Self::Text => (!cell.is_empty()).then_some(ValueRef::Text(cell.as_bytes())),
        };
        value.unwrap_or(ValueRef::Null)
    }
}
