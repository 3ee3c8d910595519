//! A model sees each control character as a mark, such as `␛`. What it copies has the marks in it.

use memchr::memmem;

fn controls() -> impl Iterator<Item = char> {
    [
        '\0'..='\x08',
        '\x0b'..='\x1f',
        '\x7f'..='\u{9f}',
        '\u{202a}'..='\u{202e}',
        '\u{2066}'..='\u{2069}',
    ]
    .into_iter()
    .flatten()
}

fn mark_of(control: char) -> String {
    match control {
        '\0'..='\x1f' => char::from_u32(0x2400 + u32::from(control))
            .into_iter()
            .collect(),
        '\x7f' => "␡".into(),
        _ => format!("<U+{:04X}>", u32::from(control)),
    }
}

/// Text for the host, which puts in the marks once it has looked for secrets. Only CR gets its mark
/// here: before an LF, the host would take it for part of the ending.
pub fn show(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .replace("\r\n", "\n")
        .replace('\r', "␍")
}

/// At most how many bytes `text` takes with its marks.
pub fn shown_bytes(text: &str) -> usize {
    let width = |c: char| match c {
        '\n' | '\t' => 1,
        '\0'..='\x1f' | '\x7f' => '␛'.len_utf8(),
        '\u{80}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => "<U+0000>".len(),
        _ => c.len_utf8(),
    };
    text.chars().map(width).sum()
}

/// The marks in a copied text that stand for characters of its file.
pub struct Copied(Vec<(String, String)>);

impl Copied {
    /// A mark counts if `file` has its character and not the mark itself. `file` has no CRLF.
    pub fn new(text: &str, file: &[u8]) -> Self {
        if text.is_ascii() && !text.contains("<U+") {
            return Self(Vec::new());
        }
        let has = |part: &str| memmem::find(file, part.as_bytes()).is_some();
        let pairs = controls().map(|control| (mark_of(control), control.to_string()));
        Self(
            pairs
                .filter(|(mark, control)| text.contains(mark) && has(control) && !has(mark))
                .collect(),
        )
    }

    pub fn restore(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, (mark, control)| {
            text.replace(mark, control)
        })
    }

    /// For a report: which marks of `text` were not written as they stand.
    pub fn note(&self, text: &str) -> String {
        let marks: Vec<_> = self
            .0
            .iter()
            .map(|(mark, _)| &**mark)
            .filter(|mark| text.contains(mark))
            .collect();
        if marks.is_empty() {
            String::new()
        } else {
            format!(" Written as control characters: {}.", marks.join(" "))
        }
    }
}
