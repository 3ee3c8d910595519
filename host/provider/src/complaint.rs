//! What a server's error says. Few have a code for what matters here, so their words are looked at
//! too.

use serde_json::Value;
use tidecell_core::event::text::one_line;

#[derive(Debug, PartialEq)]
pub(super) struct Complaint {
    /// On one line, for the user.
    pub message: String,
    /// The message with the error's codes, in lower case. Other fields may quote the model.
    words: String,
    /// The field of the request that it is about, as OpenAI gives it.
    field: String,
}

impl Complaint {
    pub fn of(body: &Value) -> Self {
        // Gemini's comes in a list.
        let body = body.get(0).unwrap_or(body);
        let error = body
            .get("error")
            .filter(|error| !error.is_null())
            .unwrap_or(body);
        let description = [&error["message"], &error["detail"], &body["message"]]
            .into_iter()
            .find(|field| !field.is_null())
            .unwrap_or(error);
        let mut message = match description.as_str() {
            Some(text) => one_line(text, 500),
            None => one_line(&description.to_string(), 500),
        };
        let mut codes = ["type", "code", "status"]
            .map(|key| error[key].as_str().unwrap_or_default())
            .join(" ");
        // OpenRouter wraps the error of the provider behind it.
        let raw = &error["metadata"]["raw"];
        if !raw.is_null() {
            let parsed = raw
                .as_str()
                .and_then(|json| serde_json::from_str(json).ok());
            let inner = Self::of(parsed.as_ref().unwrap_or(raw));
            message = format!("{message}: {}", inner.message);
            codes += &format!(" {}", inner.words);
        }
        Self {
            words: format!("{message} {codes}").to_lowercase(),
            field: error["param"].as_str().unwrap_or_default().into(),
            message,
        }
    }

    fn mentions(&self, signs: &[&str]) -> bool {
        signs.iter().any(|sign| self.words.contains(sign))
    }

    /// Each server has its own sentence, and all say that some input is too large.
    /// One that reports a fault of its own must be plainer about it.
    pub fn is_overflow(&self, is_server_fault: bool) -> bool {
        let names_input = self.mentions(&["context", "prompt"])
            || (!is_server_fault
                && self.mentions(&[
                    "input",
                    "token",
                    "message",
                    "length",
                    "request too large",
                    "request_too_large",
                ]));
        let names_excess = self.mentions(&[
            "too long",
            "too large",
            "too_large",
            "too many tokens",
            "exceed",
            "longer than",
            "greater than the context",
            "maximum context",
            "maximum prompt",
            "context_length",
            "reduce the length",
            "range of input length",
            "while limit is",
        ]);
        let names_output = self.mentions(&[
            "max_tokens",
            "max_output",
            "max_completion",
            "output tokens",
        ]);
        let is_other = self.mentions(&[
            "deadline",
            "timeout",
            "timed out",
            "retries",
            "string too long",
            "array too long",
        ]) || (names_output && !self.mentions(&["context"]));
        names_input && names_excess && !is_other
    }

    pub fn is_rate_limit(&self) -> bool {
        self.mentions(&[
            "rate_limit",
            "rate limit",
            "per minute",
            "per day",
            "throttl",
            "resource_exhausted",
        ])
    }

    /// These come with any status, 429 too, and waiting does not help.
    pub fn is_no_credit(&self) -> bool {
        self.mentions(&[
            "insufficient_quota",
            "billing_",
            "credit balance",
            "insufficient credits",
            "spend limit",
            "spend_limit",
            "usage_limit",
            "usage limits",
        ])
    }

    pub fn is_plan_limit(&self) -> bool {
        self.mentions(&["subscription_sharing"]) && self.mentions(&["usage_limit", "not_eligible"])
    }

    pub fn is_unauthorised(&self) -> bool {
        self.mentions(&[
            "authentication_error",
            "permission_error",
            "invalid_api_key",
            "invalid x-api-key",
            "api key not valid",
        ])
    }

    pub fn is_filter(&self) -> bool {
        self.mentions(&[
            "content_filter",
            "content_policy",
            "policy_violation",
            "bio_policy",
            "cyber_policy",
            "invalid_prompt",
            "was flagged",
        ])
    }

    pub fn is_bad_generation(&self) -> bool {
        self.mentions(&["tool_use_failed", "output_parse_failed"])
    }

    /// Some servers say this with a 404 or a 500. OpenAI has a dozen codes for it.
    pub fn is_about_image(&self) -> bool {
        let objects = self.mentions(&[
            "support",
            "exceed",
            "too large",
            "not a multimodal",
            "invalid",
            "decode",
            "process image",
        ]);
        self.mentions(&["_image", "image_"])
            || (objects && self.mentions(&["image", "multimodal", "support vision"]))
    }

    pub fn is_bad_request(&self) -> bool {
        self.mentions(&["invalid_request", "not_found", "data_residency"])
    }

    pub fn is_about_reasoning(&self) -> bool {
        self.mentions(&["signature", "reasoning", "thinking", "encrypted"])
    }

    pub fn is_about_max_tokens(&self) -> bool {
        self.mentions(&["max_tokens", "max_completion_tokens"])
    }

    /// The tokens that are allowed in a minute, if this one request is larger. No wait helps then.
    pub fn exceeded_rate(&self) -> Option<u64> {
        let is_too_large = self.mentions(&["request too large"]) && self.mentions(&["per min"]);
        number_after(&self.words, ": limit ").filter(|_| is_too_large)
    }

    pub fn is_about_output_rate(&self) -> bool {
        self.mentions(&["output tokens per min", "otpm"])
    }

    /// Where the tool that it objects to stands in the request. In a namespace, that comes last.
    pub fn refused_tool(&self) -> Option<usize> {
        let text = format!("{} {}", self.field, self.words);
        let labels = ["function_declarations[", "].tools[", "tools[", "tools."];
        let place = labels.iter().find_map(|label| number_after(&text, label))?;
        place.try_into().ok()
    }

    pub fn refuses_effort(&self) -> bool {
        self.mentions(&["not support", "unsupported"])
            && self.mentions(&["support thinking", "think value", "effort"])
    }

    pub fn refuses_streamed_arguments(&self) -> bool {
        self.mentions(&["eager_input_streaming"])
    }

    pub fn wants_alternating_roles(&self) -> bool {
        self.mentions(&["role", "alternate"])
    }

    pub fn refuses_preserved_reasoning(&self) -> bool {
        self.mentions(&["reasoning_history", "reasoning.context"])
    }

    pub fn refuses_reasoning_summary(&self) -> bool {
        self.mentions(&["summar", "display"])
    }

    pub fn wants_reasoning(&self) -> bool {
        self.mentions(&["reasoning_content"]) && self.mentions(&["missing", "must be", "required"])
    }

    pub fn wants_signature(&self) -> bool {
        self.mentions(&["thought_signature", "thought signature"])
    }

    pub fn wants_nine_character_ids(&self) -> bool {
        self.mentions(&["id ", "_id"]) && self.mentions(&["length of 9", " 9 "])
    }
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    text.split(label).skip(1).find_map(|rest| {
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse().ok()
    })
}
