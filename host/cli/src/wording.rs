//! The words of a question and of its answers, which every front end shows.

use tidecell_runtime::{Answer, Grant, Question, QuestionKind};

/// One answer that the user can give.
pub struct OfferedAnswer {
    pub answer: Answer,
    pub label: &'static str,
}

const NO: OfferedAnswer = OfferedAnswer {
    answer: Answer::No,
    label: "No",
};
const FOR_GRANT: &[OfferedAnswer] = &[
    OfferedAnswer {
        answer: Answer::Session,
        label: "Allow for this session",
    },
    OfferedAnswer {
        answer: Answer::Always,
        label: "Always allow",
    },
    NO,
];
const FOR_CALL: &[OfferedAnswer] = &[
    OfferedAnswer {
        answer: Answer::Once,
        label: "Run it, this once",
    },
    NO,
];

/// The answers that fit a question. "No" is the last.
pub fn offers(question: &Question) -> &'static [OfferedAnswer] {
    if question.grant().is_some() {
        FOR_GRANT
    } else {
        FOR_CALL
    }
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

/// `None` for a call that waits for consent: that is shown as the call itself.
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
        QuestionKind::Consent { .. } => None,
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
        None => format!("The plugin {plugin} asks to make a call"),
    }
}
