//! Turns what a command wrote for a terminal into what a model reads. It may be a file's text, so
//! no word is hidden.

use std::borrow::Cow;
use std::collections::HashSet;

use tidecell_core::event::text::visible;

/// Stands for a carriage return that ends no line.
pub(crate) const RETURN_MARK: &str = "␍\n";
/// A line that is drawn more often than this is a meter of some kind.
const MANY_STATES: usize = 8;

/// Without colours and the earlier states of a progress line. Every other control character is made
/// visible.
pub(crate) fn lean(text: &str) -> String {
    let text = without_styles(text);
    if !text.contains('\r') {
        return visible(&text).into();
    }
    let mut shown = String::new();
    for line in text.split_inclusive('\n') {
        let mut parts: Vec<_> = line
            .trim_end_matches('\n')
            .split('\r')
            .filter(|part| !part.is_empty())
            .collect();
        let count = parts.len();
        // With no newline after them, they may be the lines of a file.
        if line.ends_with('\n') {
            parts = without_redraws(&parts);
        }
        if line.ends_with('\n')
            && parts.len() > MANY_STATES
            && with_new_words(&parts).len() < parts.len()
        {
            parts = with_new_words(&parts);
            shown += &format!(
                "[{} states of the next line differ only in figures and signs]\n",
                count - parts.len()
            );
        }
        shown += &parts
            .into_iter()
            .map(visible)
            .collect::<Vec<_>>()
            .join(RETURN_MARK);
        if line.ends_with('\n') {
            shown.push('\n');
        }
    }
    shown
}

/// Without the sequences that set a colour or clear a line, which hold no text.
pub(crate) fn without_styles(text: &str) -> Cow<'_, str> {
    if !text.contains('\x1b') {
        return text.into();
    }
    let mut pieces = text.split('\x1b');
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let after_style = piece
            .strip_prefix('[')
            .and_then(|rest| after_parameters(rest).strip_prefix(['m', 'K']));
        // `tput sgr0` starts with the first, and the others hide and show the cursor.
        match after_style.or(["(B", "[?25l", "[?25h"]
            .iter()
            .find_map(|other| piece.strip_prefix(other)))
        {
            Some(rest) => kept += rest,
            None => kept += &format!("\x1b{piece}"),
        }
    }
    kept.into()
}

/// The end of `text`, if more text could make it such a sequence.
pub(crate) fn unfinished_style(text: &str) -> &str {
    const LONGEST: usize = 64;

    let end = text.rfind('\x1b').map_or("", |at| &text[at..]);
    let rest = end.trim_start_matches(['\x1b', '[', '(']);
    if end.len() <= LONGEST && after_parameters(rest).is_empty() {
        end
    } else {
        ""
    }
}

fn after_parameters(text: &str) -> &str {
    text.trim_start_matches(|c| matches!(c, '0'..='9' | ';' | ':'))
}

fn without_redraws<'a>(parts: &[&'a str]) -> Vec<&'a str> {
    let earlier = parts
        .windows(2)
        .filter(|pair| !is_redrawn_by(pair[0], pair[1]));
    earlier
        .map(|pair| pair[0])
        .chain(parts.last().copied())
        .collect()
}

/// The last part, and each that has other letters than all before it.
fn with_new_words<'a>(parts: &[&'a str]) -> Vec<&'a str> {
    let Some((last, earlier)) = parts.split_last() else {
        return Vec::new();
    };
    let mut seen = HashSet::new();
    earlier
        .iter()
        .filter(|part| seen.insert(letters(part)))
        .chain([last])
        .copied()
        .collect()
}

fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphabetic()).collect()
}

/// Whether `old` is blank, or a percentage that `new` raises, with the same words.
fn is_redrawn_by(old: &str, new: &str) -> bool {
    let percentage = |text: &str| {
        let number = text
            .split_once('%')?
            .0
            .rsplit(|c: char| !c.is_ascii_digit() && c != '.')
            .next()?;
        number.parse::<f64>().ok()
    };
    let rises = percentage(old)
        .zip(percentage(new))
        .is_some_and(|(old, new)| old <= new);
    old.trim().is_empty() || (rises && letters(old) == letters(new))
}

#[cfg(test)]
mod tests {
    use super::lean;

    #[test]
    fn colours_and_redrawn_progress_are_dropped() {
        assert_eq!(
            lean("\x1b[1;31mred\x1b[0m\x1b[K\r\n\rGot 1/9 (11%)\rGot 9/9 (100%)\r\n"),
            "red\nGot 9/9 (100%)\n"
        );
    }

    #[test]
    fn a_meter_is_cut_to_its_new_words_and_says_so() {
        let meter: String = (0..500)
            .map(|n| {
                if n == 250 {
                    "\revil()".into()
                } else {
                    format!("\r{n} done")
                }
            })
            .collect();
        let note = "[497 states of the next line differ only in figures and signs]";
        assert_eq!(
            lean(&(meter + "\n")),
            format!("{note}\n0 done␍\nevil()␍\n499 done\n")
        );
    }

    #[test]
    fn no_word_is_hidden() {
        assert_eq!(lean("1/2,5%\r1/3,9%\r"), "1/2,5%␍\n1/3,9%");
        assert_eq!(
            lean("1/2,7\r1/3,9\rlimit = 9%\rlimit = 5%\n"),
            "1/2,7␍\n1/3,9␍\nlimit = 9%␍\nlimit = 5%\n"
        );
        assert_eq!(
            lean("evil() # 5%\r# safe\n\x1b]evil()\n\x1b[2Ax"),
            "evil() # 5%␍\n# safe\n␛]evil()\n␛[2Ax"
        );
    }
}
