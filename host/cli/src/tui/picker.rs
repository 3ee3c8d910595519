//! A list to choose from, narrowed by a fuzzy search.

use nucleo_matcher::pattern::{CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use ratatui::style::Stylize;
use ratatui::text::Line;
use tidecell_runtime::text::one_line;

use super::screen::Lines;

const ROWS: usize = 8;

#[derive(Clone)]
pub struct Choice {
    pub value: String,
    pub label: String,
    pub detail: String,
}

impl Choice {
    pub fn new(value: impl Into<String>, detail: impl Into<String>) -> Self {
        let value = value.into();
        Self {
            label: value.clone(),
            value,
            detail: detail.into(),
        }
    }
}

pub struct Picker {
    choices: Vec<Choice>,
    /// How many of those were given. One more is the query itself.
    listed: usize,
    /// Whether a query is itself a choice.
    is_choice: fn(&str) -> bool,
    /// Places in `choices`, the best first.
    matches: Vec<usize>,
    selected: usize,
    pub query: String,
    /// Shown below the choices.
    pub note: Option<&'static str>,
}

impl Picker {
    pub fn new(choices: Vec<Choice>) -> Self {
        let listed = choices.len();
        let query = String::new();
        Self {
            choices,
            listed,
            is_choice: |_| false,
            matches: (0..listed).collect(),
            selected: 0,
            query,
            note: None,
        }
    }

    /// Has it offer such a query as it is, before the matches.
    pub fn also_typed(self, is_choice: fn(&str) -> bool) -> Self {
        Self { is_choice, ..self }
    }

    pub fn search(&mut self, query: &str) {
        if query == self.query {
            return;
        }
        self.choices.truncate(self.listed);
        let pattern = Pattern::parse(query, CaseMatching::Smart, Normalization::Smart);
        let mut matcher = Matcher::new(Config::DEFAULT.match_paths());
        let mut buffer = Vec::new();
        let score = |(place, choice): (usize, &Choice)| {
            Some((
                pattern.score(Utf32Str::new(&choice.label, &mut buffer), &mut matcher)?,
                place,
            ))
        };
        let mut scored: Vec<_> = self.choices.iter().enumerate().filter_map(score).collect();
        let is_exact = |place: usize| self.choices[place].label.trim_start_matches('/') == query;
        scored.sort_by_key(|&(score, place)| (!is_exact(place), std::cmp::Reverse(score), place));
        self.matches = scored.into_iter().map(|(_, place)| place).collect();
        self.selected = 0;
        self.query = query.into();
        if (self.is_choice)(query) {
            self.matches
                .retain(|place| self.choices[*place].value != query);
            self.matches.insert(0, self.listed);
            self.choices.push(Choice::new(query, "as typed"));
        }
    }

    pub fn step(&mut self, by: isize) {
        self.selected = (self.selected.cast_signed() + by)
            .rem_euclid(self.matches.len().max(1).cast_signed())
            .cast_unsigned();
    }

    pub fn chosen(&self) -> Option<&str> {
        Some(&self.choices[*self.matches.get(self.selected)?].value)
    }

    pub fn lines(&self) -> Lines {
        let rows = self
            .matches
            .iter()
            .enumerate()
            .skip((self.selected + 1).saturating_sub(ROWS))
            .take(ROWS);
        let line = |(row, &place): (usize, &usize)| {
            let Choice { label, detail, .. } = &self.choices[place];
            let label = one_line(label, 200);
            let label = if row == self.selected {
                format!("❯ {label}").cyan().bold()
            } else {
                format!("  {label}").into()
            };
            Line::from(vec![label, format!("  {}", one_line(detail, 200)).dim()])
        };
        let below = self
            .matches
            .len()
            .saturating_sub(ROWS.max(self.selected + 1));
        let more = (below > 0).then(|| Line::from(format!("  ↓ {below} more")).dim());
        rows.map(line)
            .chain(more)
            .chain(self.note.map(|note| Line::from(note).dim()))
            .collect()
    }
}
