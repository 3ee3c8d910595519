//! Makes text from tools and models safe to show.

use std::borrow::Cow;

/// Characters that steer a terminal, or reorder the text around them.
fn is_steering(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t'))
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn is_plain_ascii(text: &str) -> bool {
    text.bytes()
        .all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t'))
}

/// `text` without escape sequences or control characters, other than newline and tab.
pub fn plain(text: &str) -> Cow<'_, str> {
    if is_plain_ascii(text) {
        return text.into();
    }
    let mut clean = String::with_capacity(text.len());
    // Line by line, so that an unterminated sequence cannot swallow what follows.
    for line in text.split_inclusive(['\n', '\r']) {
        clean.extend(
            anstream::adapter::strip_str(line)
                .flat_map(str::chars)
                .filter(|&c| !is_steering(c)),
        );
        if line.ends_with('\n') && !clean.ends_with('\n') {
            clean.push('\n');
        }
    }
    clean.into()
}

/// `text` with a mark in place of each control character, so that nothing is hidden and nothing
/// steers a terminal. Newline and tab stay, and CRLF is a newline.
pub fn visible(text: &str) -> Cow<'_, str> {
    if is_plain_ascii(text) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(c) = characters.next() {
        match c {
            '\r' if characters.peek() == Some(&'\n') => {}
            _ if !is_steering(c) => shown.push(c),
            // Unicode's Control Pictures are in the same order.
            '\0'..='\x1f' => shown.extend(char::from_u32(0x2400 + u32::from(c))),
            '\x7f' => shown.push('␡'),
            _ => shown += &format!("<U+{:04X}>", u32::from(c)),
        }
    }
    shown.into()
}

/// `text` as [`plain`] words on one line, cut to about `max_bytes`.
pub fn one_line(text: &str, max_bytes: usize) -> String {
    let start = &text[..text.floor_char_boundary(max_bytes.saturating_mul(8))];
    let line = plain(start)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    if line.len() <= max_bytes && start.len() == text.len() {
        return line;
    }
    format!("{}…", &line[..line.floor_char_boundary(max_bytes)])
}

/// The first `most` of `names` with commas between them, and how many more there are.
pub fn list_first(names: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let rest = names.len().saturating_sub(most);
    let more = (rest > 0).then(|| format!("{rest} more"));
    Vec::from_iter(names.take(most).chain(more)).join(", ")
}

/// The last line of `text` that shows anything, as a terminal would leave it.
pub fn last_line(text: &str) -> Option<String> {
    text.rsplit(['\n', '\r'])
        .map(|line| one_line(line, 200))
        .find(|line| !line.is_empty())
}

/// Appends `line` to `text`, on a line of its own.
pub fn push_line(text: &mut String, line: &str) {
    if !text.is_empty() && !text.ends_with('\n') && !line.is_empty() {
        text.push('\n');
    }
    text.push_str(line);
}

/// The head and tail of `text`, in about `max_bytes`.
pub fn abridge(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let head = text.floor_char_boundary(max_bytes / 3);
    let tail = text.ceil_char_boundary(text.len() - (max_bytes - head));
    format!("{}\n[…]\n{}", &text[..head], &text[tail..]).into()
}

/// Reads a text file as people save it: with or without a BOM, in UTF-8 or marked UTF-16.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// `text` with `\n` in place of each CRLF and each lone CR.
pub fn unix_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Turns a stream of bytes into text. It holds back a character that two pieces split.
pub struct Utf8Stream(encoding_rs::Decoder);

impl Default for Utf8Stream {
    fn default() -> Self {
        Self(encoding_rs::UTF_8.new_decoder_without_bom_handling())
    }
}

impl Utf8Stream {
    /// The text of the next piece.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.decode(bytes, false)
    }

    /// A replacement character, if the stream has ended in the middle of one.
    pub fn finish(mut self) -> String {
        self.decode(&[], true)
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) -> String {
        let capacity = self.0.max_utf8_buffer_length(bytes.len());
        let mut text = String::with_capacity(capacity.unwrap_or_default());
        let _ = self.0.decode_to_string(bytes, &mut text, is_last);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_controls_are_removed() {
        assert_eq!(
            plain("\x1b[31mred\x1b[0m\x07\u{9b}2J\r\n日本\u{202e}\tx"),
            "red2J\n日本\tx"
        );
    }

    #[test]
    fn controls_are_made_visible_and_hide_nothing() {
        assert_eq!(
            visible("a\x1b]0;b\rc\r\n\x7f\u{202e}日本\t"),
            "a␛]0;b␍c\n␡<U+202E>日本\t"
        );
    }

    #[test]
    fn an_unterminated_sequence_ends_with_its_line() {
        assert_eq!(plain("a\x1b]0;title\nb\n"), "a\nb\n");
    }

    #[test]
    fn the_last_line_skips_blanks_and_overwritten_text() {
        assert_eq!(
            last_line("one\n10%\r90%\n\x1b[0m\n").as_deref(),
            Some("90%")
        );
    }
}
