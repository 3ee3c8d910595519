//! A long list of results, a page at a time.

/// About 4,000 tokens.
const MAX_BYTES: usize = 16_000;
/// Counting on would only make the model wait.
const MAX_COUNTED: usize = 10_000;

/// Keeps as many items as a model should read at once, and says how to get the rest. Give the tool
/// an argument `offset`, for the number of items to skip.
///
/// ```
/// let mut page = tidecell_sdk::Page::new("numbers", Some(1));
/// for number in 1..=3 {
///     if !page.add(|| number.to_string()) {
///         break;
///     }
/// }
/// assert_eq!(page.finish(), "2\n3");
/// ```
pub struct Page {
    plural: &'static str,
    offset: usize,
    items: Vec<String>,
    bytes: usize,
    count: usize,
    is_full: bool,
}

impl Page {
    /// `plural` names the items, as in `rows`.
    pub fn new(plural: &'static str, offset: Option<usize>) -> Self {
        Self {
            plural,
            offset: offset.unwrap_or(0),
            items: Vec::new(),
            bytes: 0,
            count: 0,
            is_full: false,
        }
    }

    /// Counts an item, and asks for its text if it may be shown. Says whether to go on.
    pub fn add(&mut self, text: impl FnOnce() -> String) -> bool {
        self.count += 1;
        if self.count > self.offset && !self.is_full {
            self.keep(text());
        }
        !self.has_stopped_counting()
    }

    fn keep(&mut self, mut text: String) {
        let length = text.len();
        self.bytes += length + 1;
        self.is_full = self.bytes > MAX_BYTES;
        if self.is_full && !self.items.is_empty() {
            return;
        }
        if length > MAX_BYTES {
            text.truncate(text.floor_char_boundary(MAX_BYTES));
            text += &format!("\n[cut, of {length} bytes; ask for a part of it]");
        }
        self.items.push(text);
    }

    fn has_stopped_counting(&self) -> bool {
        self.is_full && self.count.saturating_sub(self.offset) > MAX_COUNTED
    }

    /// How many items there have been, shown or not.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The items, each on a line of its own.
    pub fn finish(self) -> String {
        let Self {
            plural,
            offset,
            count,
            ..
        } = self;
        if self.items.is_empty() {
            return match count {
                0 => format!("[no {plural}]"),
                _ => format!("[offset {offset} is past the last of {count} {plural}]"),
            };
        }
        let text = self.items.join("\n");
        let end = offset + self.items.len();
        if end == count {
            return text;
        }
        let total = if self.has_stopped_counting() {
            format!("over {}", count - 1)
        } else {
            count.to_string()
        };
        let first = offset + 1;
        format!("{text}\n[{plural} {first}-{end} of {total}; continue with offset {end}]")
    }
}
