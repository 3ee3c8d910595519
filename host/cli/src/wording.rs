//! The words of questions, answers and unsent messages, which every front end shows.

use tidecell_runtime::{Answer, Grant, InputKind, Question, QuestionKind};

/// One answer that the user can give.
#[derive(Clone)]
pub struct OfferedAnswer {
    /// `None` gives the label itself as a reply to the model.
    pub answer: Option<Answer>,
    pub label: String,
}

impl OfferedAnswer {
    pub fn input(&self, call: &str) -> InputKind {
        match self.answer {
            Some(answer) => InputKind::answer(call, answer),
            None => InputKind::reply(call, &self.label),
        }
    }
}

/// The answers that fit a question.
pub fn offers(question: &Question) -> Vec<OfferedAnswer> {
    const ONCE: (Answer, &str) = (Answer::Once, "Run it, this once");
    const NO: (Answer, &str) = (Answer::No, "No");

    let answers: &[_] = match &question.kind {
        QuestionKind::Grant { .. } => &[
            (Answer::Session, "Allow for this session"),
            (Answer::Always, "Always allow in this project"),
            NO,
            (Answer::Everywhere, "Always allow, in every project"),
        ],
        QuestionKind::Consent { change: None } => &[
            ONCE,
            (
                Answer::Session,
                "Run it, and the same again in this session",
            ),
            NO,
        ],
        QuestionKind::Outside { .. } | QuestionKind::Consent { .. } => &[ONCE, NO],
        QuestionKind::Ask { options } => {
            let offer = |option: &String| OfferedAnswer {
                answer: None,
                label: option.clone(),
            };
            return options.iter().map(offer).collect();
        }
    };
    let offer = |&(answer, label): &(Answer, &str)| OfferedAnswer {
        answer: Some(answer),
        label: label.into(),
    };
    answers.iter().map(offer).collect()
}

/// What a plugin asks for. Its name comes first, and then `verb`, `object` and `rest`.
pub struct AccessWording {
    pub verb: &'static str,
    /// What the user must not overlook.
    pub object: String,
    pub rest: String,
    /// The command that would run.
    pub command: Option<String>,
    /// What else helps to decide.
    pub detail: Option<String>,
}

/// `None` for the model's own question, and for a call that waits for consent.
pub fn request(question: &Question) -> Option<AccessWording> {
    match &question.kind {
        QuestionKind::Grant { grant, origins } => Some(AccessWording {
            verb: " asks for ",
            object: grant.clone(),
            rest: grant
                .parse::<Grant>()
                .map(|grant| format!(", to {}", grant.explain()))
                .unwrap_or_default(),
            command: None,
            detail: (!origins.is_empty()).then(|| origins.join(", ").replace("https://", "")),
        }),
        QuestionKind::Outside { command } => Some(AccessWording {
            verb: " asks to run this ",
            object: "outside the sandbox".into(),
            rest: ", as you".into(),
            command: Some(command.clone()),
            detail: Some(format!("The model's reason: {}", question.reason)),
        }),
        QuestionKind::Consent { .. } | QuestionKind::Ask { .. } => None,
    }
}

/// A question in one sentence.
pub fn summary(question: &Question) -> String {
    let plugin = &question.plugin;
    match request(question) {
        Some(AccessWording {
            verb,
            object,
            rest,
            command,
            ..
        }) => {
            let command = command
                .map(|command| format!(": {command}"))
                .unwrap_or_default();
            format!("The plugin {plugin}{verb}{object}{rest}{command}")
        }
        None if matches!(question.kind, QuestionKind::Ask { .. }) => {
            format!("The model asks: {}", question.reason)
        }
        None => format!("The plugin {plugin} asks to make a call"),
    }
}

/// Of a queued message that is given up, by its start.
pub fn unsent(start: &str) -> String {
    format!("This was not sent, and ↑ recalls it: {start}")
}
