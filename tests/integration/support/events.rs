//! What a command printed.

use serde_json::Value;

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    /// Asserts the exit status, and that standard error holds each of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert!(
            words.iter().all(|word| self.stderr.contains(word))
                && !self.stderr.contains("panicked at host"),
            "{words:?}\n{self:#?}"
        );
        self
    }

    pub fn events(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn of_type(&self, kind: &str) -> Vec<Value> {
        self.events()
            .into_iter()
            .filter(|event| event["type"] == kind)
            .collect()
    }

    /// The place in the stream of a call's one event of this type.
    #[track_caller]
    pub fn seq(&self, kind: &str, call: &str) -> u64 {
        self.only(kind, call)["seq"].as_u64().unwrap()
    }

    #[track_caller]
    fn only(&self, kind: &str, call: &str) -> Value {
        let mut found: Vec<_> = self
            .of_type(kind)
            .into_iter()
            .filter(|event| event["call"] == call)
            .collect();
        assert_eq!(found.len(), 1, "{kind} of {call} in {self:#?}");
        found.remove(0)
    }

    #[track_caller]
    pub fn finished(&self, call: &str) -> Finished {
        let event = self.only("call.finished", call);
        let texts: Vec<_> = event["content"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|piece| piece["text"].as_str())
            .collect();
        let denials = self
            .of_type("call.denied")
            .into_iter()
            .filter(|denial| denial["call"] == call);
        Finished {
            status: event["status"].as_str().unwrap().into(),
            text: texts.join("\n"),
            grants: denials
                .map(|denial| denial["grant"].as_str().map(String::from))
                .collect(),
            event,
        }
    }

    pub fn session(&self) -> String {
        self.of_type("session.started")[0]["session"]
            .as_str()
            .unwrap()
            .into()
    }
}

/// A call's result.
#[derive(Debug)]
pub struct Finished {
    pub status: String,
    pub text: String,
    /// The grant of each `call.denied` event.
    pub grants: Vec<Option<String>>,
    pub event: Value,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> String {
        self.is("ok", &[]).text
    }

    /// Asserts the status, and that the text holds each of `words`.
    #[track_caller]
    pub fn is(self, status: &str, words: &[&str]) -> Self {
        assert!(
            self.status == status && words.iter().all(|word| self.text.contains(word)),
            "expected {status} with {words:?}: {self:#?}"
        );
        self
    }
}
