//! Turns a page into text in one pass. It builds no tree, so nesting costs nothing.

use encoding_rs::Encoding;
use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};

/// Browsers look at less, and then start again if they find a charset later.
const HEAD_BYTES: usize = 64 << 10;
const HIDDEN: [&str; 5] = ["script", "style", "template", "svg", "iframe"];
const PARAGRAPHS: [&str; 9] = [
    "p",
    "blockquote",
    "table",
    "ul",
    "ol",
    "dl",
    "figure",
    "hr",
    "title",
];
const LINES: [&str; 15] = [
    "div", "br", "tr", "dt", "dd", "section", "article", "header", "footer", "nav", "main",
    "aside", "form", "summary", "option",
];

fn tokens(html: &str) -> impl Iterator<Item = Token> {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    Tokenizer::new_with_emitter(html, emitter).flatten()
}

fn attribute(tag: &StartTag, name: &str) -> Option<String> {
    tag.attributes
        .get(name.as_bytes())
        .map(|value| String::from_utf8_lossy(value).into())
}

/// What a `<meta>` declares.
pub fn declared_charset(body: &[u8]) -> Option<&'static Encoding> {
    tokens(&String::from_utf8_lossy(
        &body[..body.len().min(HEAD_BYTES)],
    ))
    .find_map(|token| {
        let Token::StartTag(tag) = token else {
            return None;
        };
        let in_content = || {
            Some(
                attribute(&tag, "content")?
                    .to_lowercase()
                    .split_once("charset=")?
                    .1
                    .to_owned(),
            )
        };
        let label = attribute(&tag, "charset")
            .or_else(in_content)
            .filter(|_| *tag.name == b"meta")?;
        // A page whose tag could be read as ASCII is not UTF-16, whatever it says.
        Encoding::for_label(label.trim_matches(['"', '\'', ';']).as_bytes())
            .map(Encoding::output_encoding)
    })
}

/// Markdown, more or less.
pub fn to_text(html: &str) -> String {
    let mut page = Page::default();
    for token in tokens(html) {
        match token {
            Token::StartTag(tag) => page.open(&String::from_utf8_lossy(&tag.name), &tag),
            Token::EndTag(tag) => page.close(&String::from_utf8_lossy(&tag.name)),
            Token::String(text) => page.write(&String::from_utf8_lossy(&text)),
            _ => {}
        }
    }
    page.text.trim_end().to_owned() + "\n"
}

#[derive(Default)]
struct Page {
    text: String,
    /// The element whose contents are being left out.
    hidden: Option<String>,
    is_preformatted: bool,
    /// Where the open link's text starts, and where it leads.
    link: Option<(usize, String)>,
}

impl Page {
    fn open(&mut self, name: &str, tag: &StartTag) {
        match name {
            _ if self.hidden.is_some() => {}
            _ if HIDDEN.contains(&name) && !tag.self_closing => self.hidden = Some(name.into()),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
                self.break_lines(2);
                self.text += &("#".repeat(name[1..].parse().unwrap_or(1)) + " ");
            }
            "li" => {
                self.break_lines(1);
                self.text += "* ";
            }
            "pre" => self.fence(true),
            "code" if !self.is_preformatted => self.text.push('`'),
            "td" | "th" if !self.text.ends_with('\n') => self.write(" | "),
            "a" => {
                self.link = attribute(tag, "href")
                    .filter(|href| !href.starts_with('#'))
                    .map(|href| (self.text.len(), href))
            }
            "img" => self.write(&attribute(tag, "alt").unwrap_or_default()),
            _ => self.separate(name),
        }
    }

    fn close(&mut self, name: &str) {
        match name {
            _ if self.hidden.is_some() => drop(self.hidden.take_if(|hidden| hidden == name)),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.break_lines(2),
            "pre" => self.fence(false),
            "code" if !self.is_preformatted => self.text.push('`'),
            "a" => {
                if let Some((_, href)) = self
                    .link
                    .take()
                    .filter(|(start, _)| *start < self.text.len() && !self.is_preformatted)
                {
                    self.write(&format!(" <{href}>"));
                }
            }
            _ => self.separate(name),
        }
    }

    fn separate(&mut self, name: &str) {
        if PARAGRAPHS.contains(&name) {
            self.break_lines(2);
        } else if LINES.contains(&name) {
            self.break_lines(1);
        }
    }

    fn fence(&mut self, opens: bool) {
        self.break_lines(1);
        self.text += "```\n";
        self.is_preformatted = opens;
    }

    /// Ends the text with at least so many newlines, unless a line has only its bullet yet.
    fn break_lines(&mut self, count: usize) {
        if self.text.is_empty() || self.text.ends_with("\n* ") {
            return;
        }
        if self.text.ends_with(' ') {
            self.text.pop();
        }
        let present = self
            .text
            .bytes()
            .rev()
            .take(count)
            .take_while(|byte| *byte == b'\n')
            .count();
        self.text += &"\n".repeat(count - present);
    }

    fn write(&mut self, text: &str) {
        if self.hidden.is_some() {
            return;
        }
        for c in text.chars() {
            if self.is_preformatted || !c.is_ascii_whitespace() {
                self.text.push(c);
            } else if !self.text.is_empty() && !self.text.ends_with([' ', '\n']) {
                self.text.push(' ');
            }
        }
    }
}
