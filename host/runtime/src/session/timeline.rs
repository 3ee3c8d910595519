//! Which records of a log count, after its undos and redos.

use tidecell_agent::{Entry, FilePlan, History, Merge, Record, Rewind};

#[derive(Default)]
pub(super) struct Timeline<'a> {
    all: &'a [Entry],
    pub current: Vec<&'a Entry>,
    /// The undos that can be redone, the latest last.
    pub undone: Vec<Undone<'a>>,
    /// What has been taken back for good.
    dropped: Vec<&'a Entry>,
    /// An undo or a redo that was killed while it changed files.
    pub unfinished: Option<&'a Rewind>,
    /// The first message that the latest undo or redo was about.
    pub rewound: &'a str,
}

pub(super) struct Undone<'a> {
    /// Where in the current records these were.
    place: usize,
    entries: Vec<&'a Entry>,
    pub files: Option<&'a FilePlan>,
}

impl<'a> Timeline<'a> {
    pub fn of(entries: &'a [Entry]) -> Self {
        let mut timeline = Self {
            all: entries,
            ..Self::default()
        };
        for entry in entries {
            if let Record::Rewind(rewind) = &entry.record {
                timeline.rewind(rewind);
                continue;
            }
            let goes_on = matches!(entry.record, Record::Request { .. } | Record::Merge(_));
            if goes_on || message(entry).is_some() {
                timeline
                    .dropped
                    .extend(timeline.undone.drain(..).flat_map(|undone| undone.entries));
            }
            timeline.current.push(entry);
        }
        timeline
    }

    fn rewind(&mut self, rewind: &'a Rewind) {
        self.unfinished = rewind.files().map(|_| rewind);
        match rewind {
            Rewind::Undo { message, files } => {
                let place = self
                    .messages()
                    .nth(message.saturating_sub(1))
                    .map_or(self.current.len(), |(at, _)| at);
                self.take_back(place, files.as_ref());
            }
            Rewind::Unmerge { files } => {
                let first = self.last_merges().next();
                let place = first.map_or(self.current.len(), |(place, _)| place);
                self.take_back(place, files.as_ref());
            }
            Rewind::Redo { .. } => {
                if let Some(undone) = self.undone.pop() {
                    self.rewound = undone.message();
                    self.dropped.extend(
                        self.current
                            .splice(undone.place.min(self.current.len()).., undone.entries),
                    );
                }
            }
            Rewind::Restored => {}
        }
    }

    fn take_back(&mut self, place: usize, files: Option<&'a FilePlan>) {
        let undone = Undone {
            place,
            entries: self.current.split_off(place),
            files,
        };
        self.rewound = undone.message();
        self.undone.push(undone);
    }

    /// The merges since the last message, each with its place in the current records. There are
    /// several if one was cut short.
    pub fn last_merges(&self) -> impl Iterator<Item = (usize, &'a Merge)> {
        let start = self.messages().last().map_or(0, |(place, _)| place);
        let entries = self.current.iter().enumerate().skip(start);
        entries.filter_map(|(place, entry)| match &entry.record {
            Record::Merge(merge) => Some((place, merge)),
            _ => None,
        })
    }

    pub fn is_merged(&self) -> bool {
        self.current
            .iter()
            .any(|entry| matches!(entry.record, Record::Merge(_)))
    }

    /// The user's messages, each with its place in the current records.
    pub fn messages(&self) -> impl Iterator<Item = (usize, &'a str)> {
        self.current
            .iter()
            .enumerate()
            .filter_map(|(place, entry)| Some((place, message(entry)?)))
    }

    /// The records that were logged after this one, whether or not they still count.
    pub fn after(&self, entry: &Entry) -> &'a [Entry] {
        self.all
            .element_offset(entry)
            .map_or(&[], |place| &self.all[place + 1..])
    }

    /// What the records add up to. Of those that were taken back, that is only their cost and their
    /// ids.
    pub fn history(&self) -> History {
        let mut history = History::default();
        for entry in &self.current {
            history.apply(&entry.record);
        }
        for entry in self
            .dropped
            .iter()
            .chain(self.undone.iter().flat_map(|undone| &undone.entries))
        {
            history.remember(&entry.record);
        }
        history
    }
}

impl<'a> Undone<'a> {
    /// The first message that it took back.
    pub fn message(&self) -> &'a str {
        self.entries
            .first()
            .and_then(|entry| message(entry))
            .unwrap_or_default()
    }
}

/// The user's words, if the record is a message.
pub(super) fn message(entry: &Entry) -> Option<&str> {
    let Record::Input(input) = &entry.record else {
        return None;
    };
    input.shown_text()
}
