//! Keeps the values of secrets out of guests, events, logs and requests to models.

use std::borrow::Cow;
use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use tidecell_core::grant::{Grant, Permission, SecretRule};

#[derive(Clone)]
pub struct Secret {
    pub name: String,
    pub value: String,
    /// What the guest sees instead.
    pub stand_in: String,
    pub rule: SecretRule,
}

impl Secret {
    /// The secret of a `secret:` grant whose value is kept for the plugin, or whose variable is
    /// set.
    pub fn of(grant: &Grant, kept: &BTreeMap<String, String>) -> Option<Self> {
        let Permission::Secret { name, rule } = &grant.0 else {
            return None;
        };
        let value = kept
            .get(name)
            .cloned()
            .or_else(|| std::env::var(name).ok())
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())?;
        Some(Self {
            name: name.clone(),
            value,
            stand_in: format!("tidecell-stand-in-{name}-0"),
            rule: rule.clone(),
        })
    }
}

/// Replaces each secret by its stand-in: as it is, and as JSON or a URL would spell it.
#[derive(Default)]
pub struct Scrubber {
    spellings: Vec<String>,
    stand_ins: Vec<String>,
    /// The indices into `spellings`, in the order of their texts.
    sorted: Vec<usize>,
    longest: usize,
    finder: Option<AhoCorasick>,
}

impl Scrubber {
    pub fn new(secrets: &[Secret]) -> anyhow::Result<Self> {
        Self::default().with(
            secrets
                .iter()
                .map(|secret| (secret.value.clone(), secret.stand_in.clone())),
        )
    }

    /// A scrubber that also knows these values, each with its stand-in.
    pub fn with(
        &self,
        secrets: impl IntoIterator<Item = (String, String)>,
    ) -> anyhow::Result<Self> {
        let mut spellings = self.spellings.clone();
        let mut stand_ins = self.stand_ins.clone();
        let in_json = |text: &str| {
            let json = serde_json::Value::from(text).to_string();
            json[1..json.len() - 1].to_owned()
        };
        let in_url =
            |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        for (value, stand_in) in secrets {
            spellings.extend([value.clone(), in_json(&value), in_url(&value)]);
            stand_ins.extend([stand_in.clone(), in_json(&stand_in), stand_in]);
        }
        let mut sorted = Vec::from_iter(0..spellings.len());
        sorted.sort_by_key(|index| &spellings[*index]);
        let longest = spellings.iter().map(String::len).max().unwrap_or(0);
        let mut builder = AhoCorasick::builder();
        // The time to build the default kind grows with the square of a repetitive value's length.
        builder
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA));
        let finder = if spellings.is_empty() {
            None
        } else {
            Some(builder.build(&spellings)?)
        };
        Ok(Self {
            finder,
            spellings,
            stand_ins,
            sorted,
            longest,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.finder.is_none()
    }

    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.finder {
            Some(finder) => finder.replace_all(text, &self.stand_ins).into(),
            None => text.into(),
        }
    }

    pub fn scrub_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        match &self.finder {
            Some(finder) => finder.replace_all_bytes(bytes, &self.stand_ins),
            None => bytes.into(),
        }
    }

    /// Scrubs the next chunk of a stream. An end that may begin a secret stays in `held`, which is
    /// the stream's last chunk.
    pub fn scrub_chunk(&self, held: &mut Vec<u8>, chunk: &[u8]) -> Vec<u8> {
        held.extend(chunk);
        let mut clean = self.scrub_bytes(held);
        let mut starts = clean.len().saturating_sub(self.longest)..clean.len();
        let doubtful = starts.find(|start| self.begins_a_secret(&clean[*start..]));
        *held = clean.split_off(doubtful.unwrap_or(clean.len()));
        clean
    }

    fn begins_a_secret(&self, text: &[u8]) -> bool {
        let next = self
            .sorted
            .partition_point(|index| self.spellings[*index].as_bytes() <= text);
        self.sorted
            .get(next)
            .is_some_and(|index| self.spellings[*index].as_bytes().starts_with(text))
    }

    /// Holds back the same amount whatever the bytes, or a guest could try out beginnings one by
    /// one.
    pub fn scrub_chunk_for_guest(&self, held: &mut Vec<u8>, chunk: &[u8]) -> Vec<u8> {
        held.extend(chunk);
        let mut clean = self.scrub_bytes(held);
        let mut cut = clean.len().saturating_sub(self.longest);
        // A client of server-sent events waits for the end of a line.
        if let Some(end) = memchr::memrchr(b'\n', &clean)
            && !self
                .spellings
                .iter()
                .any(|spelling| spelling.contains('\n'))
        {
            cut = cut.max(end + 1);
        }
        *held = clean.split_off(cut);
        clean
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_gets_whole_lines_at_once_unless_a_secret_spans_lines() {
        let scrubber = |secret: &str| {
            Scrubber::default()
                .with([(secret.to_owned(), "[K]".to_owned())])
                .unwrap()
        };
        let mut held = Vec::new();
        assert_eq!(
            scrubber("precious").scrub_chunk_for_guest(&mut held, b"data: precious\n\nprec"),
            b"data: [K]\n\n"
        );
        assert_eq!(held, b"prec");
        assert_eq!(
            scrubber("top\nbottom").scrub_chunk_for_guest(&mut Vec::new(), b"top\n"),
            b""
        );
    }

    #[test]
    fn a_secret_is_scrubbed_wherever_the_stream_is_cut() {
        let secret = Secret {
            name: "K".into(),
            value: "ab/ab\"c".into(),
            stand_in: "[K]".into(),
            rule: "a.com".parse().unwrap(),
        };
        let scrubber = Scrubber::new(&[secret]).unwrap();
        let stream = br#"ab/ab/ab"c, ab/ab\"c, ab%2Fab%22c, ab/"#;
        for size in 1..stream.len() {
            let mut held = Vec::new();
            let mut seen: Vec<u8> = stream
                .chunks(size)
                .flat_map(|chunk| scrubber.scrub_chunk(&mut held, chunk))
                .collect();
            seen.extend(held);
            assert_eq!(
                String::from_utf8(seen).unwrap(),
                "ab/[K], [K], [K], ab/",
                "chunks of {size}"
            );
        }
    }
}
