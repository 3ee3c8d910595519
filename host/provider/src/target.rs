//! The model that a request addresses, and what its requests must look like.

use tidecell_core::event::Effort;

use super::catalogue::ModelSettings;
use super::complaint::Complaint;
use super::vendor::{Api, Dialect, Vendor};

/// Parts of the names of Claude models that take a thinking budget instead of an effort.
const BUDGET_MODELS: [&str; 5] = ["claude-3", "-4-0", "-4-1", "-4-5", "-4-2025"];
const MISTRAL_MODELS: [&str; 6] = [
    "mistral",
    "mixtral",
    "devstral",
    "codestral",
    "magistral",
    "ministral",
];
/// The Messages API needs a figure. Every model with tools takes the first, and recent Claude
/// models the second.
pub(super) const MODEST_MAX_TOKENS: u64 = 32_000;
const RECENT_MAX_TOKENS: u64 = 128_000;

#[derive(Clone, PartialEq)]
pub(super) struct Target {
    pub name: String,
    pub dialect: Dialect,
    /// Sent only where the user has set it, or the server needs it, as some count it against the
    /// context.
    pub max_output: Option<u64>,
    is_max_output_guessed: bool,
    pub takes_images: bool,
    efforts: Vec<Effort>,
    pub takes_budget: bool,
    pub ids: CallIds,
    /// Whether a user's message may follow only an assistant's.
    pub alternates: bool,
    /// Whether to ask that reasoning outlast a user's message, since a late result is sent as one.
    pub preserves_reasoning: bool,
    /// OpenAI gives summaries only to organisations that it has verified.
    pub summarises_reasoning: bool,
    /// Whether every call needs its reasoning, or its signature, even one that another model made.
    pub needs_reasoning: bool,
    pub needs_signature: bool,
    /// Whether a long argument is asked for piece by piece. If not, the stream is silent meanwhile.
    pub streams_arguments: bool,
    /// Whether a schema's properties may have only names of letters, digits and `_.-`.
    pub needs_plain_properties: bool,
    pub needs_single_types: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallIds {
    AsTheyAre,
    NineCharacters,
    /// `functions.NAME:N`. Kimi copies the form from its history, and its calls are then parsed by
    /// it.
    Numbered,
}

impl Target {
    /// `configured` is the config file's part of `facts`.
    pub fn new(
        name: &str,
        vendor: &Vendor,
        api: Api,
        facts: &ModelSettings,
        configured: &ModelSettings,
    ) -> Self {
        let lower = name.to_lowercase();
        let is_one_of = |parts: &[&str]| parts.iter().any(|part| lower.contains(part));
        let is_mistral = vendor.dialect == Dialect::Mistral || is_one_of(&MISTRAL_MODELS);
        let takes_budget = facts
            .efforts
            .as_ref()
            .map_or(is_one_of(&BUDGET_MODELS), Vec::is_empty);
        let guess = if lower.starts_with("claude") && !takes_budget {
            RECENT_MAX_TOKENS
        } else {
            MODEST_MAX_TOKENS
        };
        let ids = if is_mistral {
            CallIds::NineCharacters
        } else if is_one_of(&["kimi"]) {
            CallIds::Numbered
        } else {
            CallIds::AsTheyAre
        };
        Self {
            name: name.into(),
            dialect: vendor.dialect,
            max_output: if api == Api::Messages {
                facts.max_output.or(Some(guess))
            } else {
                configured.max_output.or(default_max_output(vendor, facts))
            },
            is_max_output_guessed: match api {
                Api::Messages => facts.max_output.is_none(),
                _ => configured.max_output.is_none(),
            },
            takes_images: facts.images != Some(false),
            efforts: facts
                .efforts
                .clone()
                .unwrap_or_else(|| vendor.efforts.into()),
            takes_budget,
            ids,
            alternates: is_mistral,
            preserves_reasoning: vendor.dialect == Dialect::Fireworks
                || is_one_of(&["gpt-5.4", "gpt-5.5"]),
            summarises_reasoning: true,
            needs_reasoning: vendor.name == "deepseek"
                || (vendor.dialect == Dialect::Plain && is_one_of(&["deepseek"])),
            needs_signature: vendor.dialect == Dialect::Plain && is_one_of(&["gemini"]),
            streams_arguments: vendor.name == "anthropic",
            needs_plain_properties: api == Api::Messages || is_one_of(&["claude"]),
            needs_single_types: is_one_of(&["gemini"]),
        }
    }

    /// The highest effort that the model takes and that is not above `wanted`, or else its lowest.
    pub fn effort(&self, wanted: Option<Effort>) -> Option<Effort> {
        let wanted = wanted?;
        let efforts = self.efforts.iter().copied();
        efforts
            .clone()
            .filter(|effort| *effort <= wanted)
            .max()
            .or(efforts.min())
    }

    /// Claude caches only when asked, and a router may choose it.
    pub fn caches_on_request(&self) -> bool {
        self.dialect == Dialect::OpenRouter
            && (self.name.contains("claude") || self.name.starts_with("openrouter/"))
    }

    /// The generation of a GPT model: 5, for `openai/gpt-5.4-mini`.
    pub fn gpt_generation(&self) -> Option<u32> {
        let model = self.name.rsplit('/').next()?;
        let version = model.strip_prefix("gpt-")?;
        version.chars().next()?.to_digit(10)
    }

    /// What a server's complaint says that it wants instead.
    pub fn adapted_to(&self, complaint: &Complaint) -> Self {
        let mut adapted = self.clone();
        adapted.alternates |= complaint.wants_alternating_roles();
        adapted.preserves_reasoning &= !complaint.refuses_preserved_reasoning();
        adapted.summarises_reasoning &= !complaint.refuses_reasoning_summary();
        adapted.needs_reasoning |= complaint.wants_reasoning();
        adapted.needs_signature |= complaint.wants_signature();
        if complaint.wants_nine_character_ids() {
            adapted.ids = CallIds::NineCharacters;
        }
        if self.is_max_output_guessed && complaint.is_about_max_tokens() {
            // Only Messages must have one, and its guess is never below this.
            let is_large = |tokens: &u64| *tokens >= MODEST_MAX_TOKENS;
            adapted.max_output = self.max_output.filter(is_large).map(|_| MODEST_MAX_TOKENS);
        }
        adapted.streams_arguments &= !complaint.refuses_streamed_arguments();
        adapted
    }

    pub fn without_effort(&self) -> Self {
        Self {
            efforts: Vec::new(),
            ..self.clone()
        }
    }

    /// With an output limit of at most `tokens`, unless the user has chosen theirs.
    pub fn with_output_of(&self, tokens: u64) -> Self {
        let mut adapted = self.clone();
        if self.is_max_output_guessed {
            adapted.max_output = self.max_output.map(|most| most.min(tokens));
        }
        adapted
    }
}

/// For the vendors that would otherwise stop after a few thousand tokens. An eighth of the window
/// is always free, as the conversation is compacted before that.
fn default_max_output(vendor: &Vendor, facts: &ModelSettings) -> Option<u64> {
    let wanted = match vendor.dialect {
        Dialect::Fireworks | Dialect::Mistral => 30_000,
        Dialect::Groq => 16_000,
        _ => return None,
    };
    let limits = [
        facts.max_output,
        facts.context_window.map(|window| window / 8),
    ];
    limits.into_iter().flatten().chain([wanted]).min()
}
