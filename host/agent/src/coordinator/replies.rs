//! Sends the model back to work after a reply that only looks like the end of it.

use tidecell_core::event::Part;
use tidecell_core::prompts::prompt;

use super::Coordinator;
use crate::record::Record;
use crate::text_call;

const MAX_IN_A_ROW: u32 = 3;

impl Coordinator {
    pub(super) fn check_reply(&mut self, parts: &[Part]) {
        if self.history.cut_off_in_a_row >= MAX_IN_A_ROW {
            return self.fail(format!(
                "{MAX_IN_A_ROW} responses in a row hit the model's token limit. Ask for less at \
                 once, or lower --effort"
            ));
        }
        let has_calls = Part::calls(parts).next().is_some();
        let is_text_call = !has_calls
            && self.history.cut_off_in_a_row == 0
            && text_call::ends_with_call(&Part::join(parts), &self.history.prefix.tools);
        if is_text_call {
            return self.take_text_call();
        }
        self.text_calls_in_a_row = 0;
        if self.setup.model.needs_answer && self.history.empty_in_a_row > 0 {
            self.take_empty_reply();
        }
    }

    fn take_text_call(&mut self) {
        self.text_calls_in_a_row += 1;
        if self.text_calls_in_a_row < MAX_IN_A_ROW {
            return self.remind(prompt!("text-call"));
        }
        self.text_calls_in_a_row = 0;
        self.fail(format!(
            "the model wrote a tool call as plain text {MAX_IN_A_ROW} times in a row, and none of \
             them ran. Use a model that can call tools, or turn on its server's parser for them \
             (llama.cpp: --jinja; vLLM: --enable-auto-tool-choice)"
        ));
    }

    fn take_empty_reply(&mut self) {
        match self.history.empty_in_a_row {
            ..MAX_IN_A_ROW => self.remind(prompt!("empty-reply")),
            count => self.fail(format!(
                "the model gave {count} empty replies in a row, and no answer. Reword the \
                 request, or use another model"
            )),
        }
    }

    fn remind(&mut self, text: String) {
        self.log(Record::Notice {
            text,
            wakes: true,
            ends: None,
        });
    }
}
