//! Keeps the model at it until its answer has the form that the caller has asked for.

use tidecell_core::event::StopReason;
use tidecell_core::prompts::prompt;

use super::Coordinator;
use crate::record::Record;

/// How often in a row an answer may be sent back.
const MAX_MISFITS: u32 = 3;

/// What the answer of a run must look like.
pub trait AnswerFormat: Send + Sync {
    /// A JSON Schema, for the model.
    fn schema(&self) -> String;

    /// The JSON in a reply that fits, or else what is wrong with the reply.
    fn check<'a>(&self, reply: &'a str) -> Result<&'a str, String>;
}

impl Coordinator {
    /// The answer to the last message. With a format, it is JSON that fits, or nothing.
    pub fn answer(&self) -> Option<&str> {
        let reply = self.history.answer.as_deref()?;
        match &self.setup.answer_format {
            Some(format) => format.check(reply).ok(),
            None => Some(reply),
        }
    }

    /// In the system prompt, a schema would cost the cache of a resumed session.
    pub(super) fn tell_answer_format(&mut self) {
        if let Some(format) = &self.setup.answer_format {
            self.log(Record::Notice {
                text: prompt!("output-schema", schema = format.schema()),
                wakes: false,
                ends: None,
            });
        }
    }

    pub(super) fn answer_problem(&self) -> Option<String> {
        let format = self.setup.answer_format.as_ref()?;
        if self.history.turn == 0 {
            return None;
        }
        let reply = self.history.answer.as_deref().unwrap_or_default();
        format.check(reply).err()
    }

    pub(super) fn send_answer_back(&mut self, problem: &str) {
        self.misfits += 1;
        match &self.setup.answer_format {
            Some(format) if self.misfits <= MAX_MISFITS => {
                let schema = format.schema();
                self.wake_with(prompt!("output-misfit", problem = problem, schema = schema));
            }
            _ => self.stop(
                StopReason::OutputSchema,
                format!(
                    "the answer does not fit the output schema after {MAX_MISFITS} more tries: \
                     {problem}. Simplify the schema, or use another model"
                ),
            ),
        }
    }
}
