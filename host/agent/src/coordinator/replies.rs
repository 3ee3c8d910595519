//! Sends the model back to work after a reply that only looks like the end of it.

use tidecell_core::event::StopReason;
use tidecell_core::prompts::prompt;

use super::Coordinator;
use crate::text_call;

const MAX_IN_A_ROW: u32 = 3;
/// Starts an answer that shows a call on purpose.
const EXAMPLE_MARK: &str = "Example";

impl Coordinator {
    pub(super) fn check_reply(&mut self, text: &str, has_calls: bool) {
        if self.history.cut_off_in_a_row >= MAX_IN_A_ROW {
            let message = format!(
                "{MAX_IN_A_ROW} responses in a row hit the model's token limit. Ask for less at \
                 once, or lower --effort"
            );
            return self.stop(StopReason::MaxTokens, message);
        }
        if !has_calls && self.needs_real_call(text) {
            return self.take_text_call();
        }
        self.text_calls_in_a_row = 0;
        if self.setup.model.needs_answer && self.history.empty_in_a_row > 0 {
            self.take_empty_reply();
        }
    }

    fn needs_real_call(&self, reply: &str) -> bool {
        // JSON that was asked for may look like a call.
        if let Some(format) = &self.setup.answer_format
            && format.check(reply).is_ok()
        {
            return false;
        }
        let is_whole = self.history.cut_off_in_a_row == 0;
        let is_reminded = self.text_calls_in_a_row > 0;
        if !is_whole || (is_reminded && reply.trim_start().starts_with(EXAMPLE_MARK)) {
            return false;
        }
        // After the reminder, words alone do not make up for work that never began.
        let is_evasion = reply.is_empty() || self.history.call_ids.is_empty();
        (is_reminded && is_evasion) || text_call::holds_call(reply, &self.history.prefix.tools)
    }

    fn take_text_call(&mut self) {
        self.text_calls_in_a_row += 1;
        if self.text_calls_in_a_row < MAX_IN_A_ROW {
            return self.wake_with(prompt!("text-call", mark = EXAMPLE_MARK));
        }
        self.text_calls_in_a_row = 0;
        self.fail(format!(
            "the model wrote a tool call as plain text, which cannot run, and made no real one in \
             {MAX_IN_A_ROW} replies. Use a model that can call tools, or turn on its server's \
             parser for them (llama.cpp: --jinja; vLLM: --enable-auto-tool-choice)"
        ));
    }

    fn take_empty_reply(&mut self) {
        match self.history.empty_in_a_row {
            // What it said while its calls ran was its answer after all.
            count if count > 1 && self.history.has_early_answer() => {}
            ..MAX_IN_A_ROW => self.wake_with(prompt!("empty-reply", calls = self.after_wait())),
            count => self.fail(format!(
                "the model gave {count} empty replies in a row, and no answer. Reword the \
                 request, or use another model"
            )),
        }
    }
}
