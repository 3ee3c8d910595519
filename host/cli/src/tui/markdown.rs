//! Markdown, as styled lines.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::screen::{Lines, clean, wrap};
use crate::formatting;

fn parser(text: &str) -> Parser<'_> {
    Parser::new_ext(
        text,
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS,
    )
}

/// How much of a text that is still growing can no longer change: all but its last block.
pub fn settled(text: &str) -> usize {
    let whole_lines = &text[..text.rfind('\n').map_or(0, |at| at + 1)];
    let mut depth = 0;
    let mut last_block = 0;
    for (event, range) in parser(whole_lines).into_offset_iter() {
        if depth == 0 {
            last_block = range.start;
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    text[..last_block].rfind('\n').map_or(0, |at| at + 1)
}

pub fn render(text: &str, width: usize) -> Lines {
    let mut page = Page {
        width,
        ..Page::default()
    };
    for event in parser(&clean(text)) {
        page.take(event);
    }
    page.end_line();
    page.lines
}

#[derive(Default)]
struct Page {
    width: usize,
    lines: Lines,
    line: Line<'static>,
    styles: Vec<Style>,
    /// What each enclosing quote or list item puts before a line. A bullet is blanked once used.
    margins: Vec<String>,
    /// The next number of each enclosing list.
    lists: Vec<Option<u64>>,
    links: Vec<String>,
    table: Vec<Vec<String>>,
    in_code: bool,
}

impl Page {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            // Left for the terminal to wrap, so that a long line can be copied whole.
            Event::Text(code) if self.in_code => self.lines.extend(
                code.lines()
                    .map(|line| Line::from(format!("{}  {line}", blank(&self.margins))).cyan()),
            ),
            Event::Text(text) | Event::InlineHtml(text) => self.push(&text, Style::new()),
            Event::Code(code) => self.push(&code, Style::new().cyan()),
            Event::Html(html) => {
                self.push(html.trim_end(), Style::new());
                self.end_line();
            }
            Event::SoftBreak | Event::HardBreak => self.end_line(),
            Event::TaskListMarker(done) => {
                self.push(if done { "[x] " } else { "[ ] " }, Style::new())
            }
            Event::Rule => {
                self.begin_block();
                self.lines
                    .push(Line::from("─".repeat(self.width.min(40))).dim());
            }
            _ => {}
        }
    }

    fn open(&mut self, tag: Tag) {
        let style = match tag {
            Tag::Heading { .. } | Tag::Strong => Style::new().bold(),
            Tag::Emphasis => Style::new().italic(),
            Tag::Strikethrough => Style::new().crossed_out(),
            _ => Style::new(),
        };
        self.styles
            .push(self.styles.last().copied().unwrap_or_default().patch(style));
        if matches!(
            tag,
            Tag::Paragraph
                | Tag::Heading { .. }
                | Tag::CodeBlock(_)
                | Tag::List(_)
                | Tag::BlockQuote(_)
                | Tag::Table(_)
                | Tag::HtmlBlock
        ) {
            self.begin_block();
        }
        match tag {
            Tag::CodeBlock(_) => self.in_code = true,
            Tag::BlockQuote(_) => self.margins.push("│ ".into()),
            Tag::List(first) => self.lists.push(first),
            Tag::Item => self.margins.push(match self.lists.last_mut() {
                Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
                _ => "• ".into(),
            }),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push(dest_url.into_string())
            }
            Tag::TableHead | Tag::TableRow => self.table.push(Vec::new()),
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Paragraph | TagEnd::Heading(_) => self.end_line(),
            TagEnd::CodeBlock => self.in_code = false,
            TagEnd::List(_) => {
                self.lists.pop();
            }
            TagEnd::Item | TagEnd::BlockQuote(_) => {
                self.end_line();
                self.margins.pop();
            }
            TagEnd::Link | TagEnd::Image => {
                if let Some(url) = self
                    .links
                    .pop()
                    .filter(|url| !self.line.to_string().ends_with(url))
                {
                    self.push(&format!(" ({url})"), Style::new().dim());
                }
            }
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.line).to_string();
                if let Some(row) = self.table.last_mut() {
                    row.push(cell);
                }
            }
            TagEnd::Table => {
                for (number, row) in formatting::table(&std::mem::take(&mut self.table))
                    .lines()
                    .enumerate()
                {
                    self.push(
                        row,
                        if number == 0 {
                            Style::new().bold()
                        } else {
                            Style::new()
                        },
                    );
                    self.end_line();
                }
            }
            _ => {}
        }
    }

    fn push(&mut self, text: &str, style: Style) {
        self.line.push_span(Span::styled(
            text.to_owned(),
            self.styles.last().copied().unwrap_or_default().patch(style),
        ));
    }

    fn begin_block(&mut self) {
        self.end_line();
        if self.margins.is_empty() && !self.lines.is_empty() {
            self.lines.push(Line::default());
        }
    }

    fn end_line(&mut self) {
        if !self.line.spans.is_empty() {
            let first = self.margins.concat().dim();
            let rest = blank(&self.margins).dim();
            self.lines.extend(wrap(
                &std::mem::take(&mut self.line),
                self.width,
                &first,
                &rest,
            ));
            self.margins = self
                .margins
                .iter()
                .map(|margin| blank(std::slice::from_ref(margin)))
                .collect();
        }
    }
}

/// Margins without their bullets.
fn blank(margins: &[String]) -> String {
    margins
        .concat()
        .chars()
        .map(|c| if c == '│' { c } else { ' ' })
        .collect()
}
