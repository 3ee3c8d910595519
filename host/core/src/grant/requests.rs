//! Which requests to a server a `net:` or `secret:` grant names: by method, and by path.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const METHODS: [&str; 13] = [
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "PROPFIND", "REPORT",
    "MKCOL", "COPY", "MOVE",
];
/// What a segment of a path holds only in its encoded form.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'@')
    .remove(b':')
    .remove(b'+');
/// Each proxy on the way may decode a path once more.
const MAX_DECODINGS: usize = 4;

/// The default is every request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    /// Indexes into [`METHODS`]. `None` stands for every method.
    methods: Option<BTreeSet<usize>>,
    /// The first segments of the path, each in its one spelling.
    path: Vec<String>,
}

impl Requests {
    /// Takes `METHODS@` from the start of `text`, and `/PATH` from its end. Gives what is left,
    /// which names the server.
    pub(super) fn split(text: &str) -> Result<(Self, &str), &'static str> {
        let (methods, place) = match text.split_once('@') {
            Some((names, place)) if !names.contains(['/', ':']) => {
                (Some(parse_methods(names)?), place)
            }
            _ => (None, text),
        };
        let host_starts = place.find("://").map_or(0, |scheme_ends| scheme_ends + 3);
        let path_starts = place[host_starts..]
            .find('/')
            .map_or(place.len(), |slash| host_starts + slash);
        let (server, path) = place.split_at(path_starts);
        if path.contains(['*', '?', '#', '\\']) {
            return Err(
                "a path has no wildcard or query. It stands for itself and for all that lies \
                 below it",
            );
        }
        let path: Vec<_> = segments(path.trim_end_matches('/')).collect();
        if path
            .iter()
            .any(|segment| segment.is_empty() || segment == "." || is_ambiguous(segment))
        {
            return Err(
                "servers could read its path in more than one way. Leave out each `..`, `.` and \
                 `//`",
            );
        }
        Ok((Self { methods, path }, server))
    }

    /// The narrowest set that allows a request. GET and HEAD go together. `None` if its path is
    /// ambiguous.
    pub fn narrowest(method: &str, path: &str) -> Option<Self> {
        if segments(path).any(|segment| is_ambiguous(&segment)) {
            return None;
        }
        let names = if is_reading(method) {
            "GET,HEAD"
        } else {
            method
        };
        let is_spelled = |segment: &String| !segment.is_empty() && segment != ".";
        let mut narrowest = Self {
            methods: parse_methods(names).ok(),
            path: segments(path).take_while(is_spelled).collect(),
        };
        // A method in lower case is another method, which no list can name.
        if !narrowest.allow(method, path) {
            narrowest.methods = None;
        }
        Some(narrowest)
    }

    pub fn is_all(&self) -> bool {
        self.methods.is_none() && self.path.is_empty()
    }

    pub fn has_path(&self) -> bool {
        !self.path.is_empty()
    }

    /// Whether any of them has a body.
    pub fn can_upload(&self) -> bool {
        self.methods
            .as_ref()
            .is_none_or(|methods| methods.iter().any(|index| !is_reading(METHODS[*index])))
    }

    /// `path` is as it will be sent.
    pub fn allow(&self, method: &str, path: &str) -> bool {
        let has_method = self
            .methods
            .as_ref()
            .is_none_or(|methods| methods.iter().any(|index| METHODS[*index] == method));
        let mut rest = segments(path);
        let is_below = self
            .path
            .iter()
            .all(|segment| rest.next().as_ref() == Some(segment));
        has_method
            && is_below
            && (self.path.is_empty() || !rest.any(|segment| is_ambiguous(&segment)))
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        let has_methods = match (&self.methods, &other.methods) {
            (Some(ours), Some(theirs)) => ours.is_superset(theirs),
            (ours, _) => ours.is_none(),
        };
        has_methods && other.path.starts_with(&self.path)
    }

    /// Those that are among both, if any are.
    pub(super) fn shared_with(&self, other: &Self) -> Option<Self> {
        let methods = match (&self.methods, &other.methods) {
            (Some(ours), Some(theirs)) => Some(ours & theirs),
            (ours, theirs) => ours.clone().or(theirs.clone()),
        };
        let (outer, inner) = if self.path.len() < other.path.len() {
            (self, other)
        } else {
            (other, self)
        };
        let overlaps = inner.path.starts_with(&outer.path)
            && methods.as_ref().is_none_or(|methods| !methods.is_empty());
        overlaps.then(|| Self {
            methods,
            path: inner.path.clone(),
        })
    }

    fn method_names(&self) -> Option<Vec<&str>> {
        let methods = self.methods.as_ref()?;
        Some(methods.iter().map(|index| METHODS[*index]).collect())
    }

    fn spelled_path(&self) -> String {
        self.path
            .iter()
            .map(|segment| format!("/{segment}"))
            .collect()
    }

    /// The reverse of [`split`](Self::split).
    pub(super) fn spell(&self, server: impl std::fmt::Display) -> String {
        let methods = self
            .method_names()
            .map(|names| names.join(",") + "@")
            .unwrap_or_default();
        format!("{methods}{server}{}", self.spelled_path())
    }

    /// As in ", only by GET, and only at /repos and below". It is empty for every request.
    pub(super) fn explain(&self) -> String {
        let mut limits = String::new();
        if let Some(names) = self.method_names() {
            limits += &format!(", only by {}", names.join(" and "));
        }
        if self.has_path() {
            limits += &format!(", only at {} and below", self.spelled_path());
        }
        limits
    }
}

/// Whether a request of this method only asks for something.
pub fn is_reading(method: &str) -> bool {
    method == "GET" || method == "HEAD"
}

fn parse_methods(names: &str) -> Result<BTreeSet<usize>, &'static str> {
    let index_of = |name: &str| {
        METHODS
            .iter()
            .position(|method| method.eq_ignore_ascii_case(name.trim()))
    };
    let methods: Option<_> = names.split(',').map(index_of).collect();
    methods.ok_or("before `@` come methods of HTTP, as in GET,HEAD@example.com")
}

fn segments(path: &str) -> impl Iterator<Item = String> {
    path.split('/').skip(1).map(normalise_encoding)
}

fn normalise_encoding(segment: &str) -> String {
    let decoded: Vec<u8> = percent_decode_str(segment).collect();
    percent_encode(&decoded, ENCODED).to_string()
}

/// Whether some server would read a step upwards in this segment, as in `..%2F`, `%252e%252e` or
/// Tomcat's `..;`.
fn is_ambiguous(segment: &str) -> bool {
    let mut text = segment.to_owned();
    for _ in 0..MAX_DECODINGS {
        let Ok(decoded) = percent_decode_str(&text).decode_utf8() else {
            return true;
        };
        if decoded == text {
            let is_odd =
                text.contains(char::is_control) || text.to_ascii_lowercase().contains("%u00");
            return is_odd
                || text
                    .split(['/', '\\', '／', '＼', ';', '?', '#'])
                    .any(is_step_up);
        }
        text = decoded.into_owned();
    }
    true
}

fn is_step_up(name: &str) -> bool {
    let name = name.trim();
    name != "." && !name.is_empty() && name.chars().all(|c| ".．․‥﹒".contains(c))
}
