//! Finds text that differs only in what is hard to see: blanks, the shape of quotes, the form of
//! accents.

use std::ops::Range;

use unicode_normalization::UnicodeNormalization;

/// What stays of one character.
fn fold_char(c: char) -> impl Iterator<Item = char> {
    let plain = match c {
        '‘' | '’' | '‚' | '‛' => '\'',
        '“' | '”' | '„' | '‟' => '"',
        '‐'..='―' | '−' => '-',
        _ => c,
    };
    let is_blank =
        |c: &char| c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200d}' | '\u{feff}');
    let decomposed = (!plain.is_ascii()).then(|| std::iter::once(plain).nfkd());
    plain
        .is_ascii()
        .then_some(plain)
        .into_iter()
        .chain(decomposed.into_iter().flatten())
        .filter(move |c| !is_blank(c))
}

pub fn fold(text: &str) -> String {
    text.chars().flat_map(fold_char).collect()
}

/// The first part of `text` that folds to the same as `wanted`.
pub fn find(text: &str, wanted: &str) -> Option<Range<usize>> {
    let wanted = Some(fold(wanted)).filter(|wanted| !wanted.is_empty())?;
    let folded_start = fold(text).find(&wanted)?;
    let mut folded = 0;
    let mut start = None;
    for (at, c) in text.char_indices() {
        folded += fold_char(c).map(char::len_utf8).sum::<usize>();
        if folded > folded_start {
            let start = *start.get_or_insert(at);
            if folded >= folded_start + wanted.len() {
                return Some(start..at + c.len_utf8());
            }
        }
    }
    None
}
