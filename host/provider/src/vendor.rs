//! The providers that are reached over HTTP, and how they differ.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::Deserialize;
use tidecell_core::event::CacheLife;
use tidecell_core::event::Effort::{self, High, Low, Max, Medium, Xhigh};

/// A built-in provider.
#[derive(Debug, PartialEq)]
pub struct Vendor {
    #[doc(hidden)]
    pub name: &'static str,
    pub(super) api: Api,
    pub(super) dialect: Dialect,
    pub(super) base_url: Option<&'static str>,
    #[doc(hidden)]
    pub key_variable: &'static str,
    pub(super) needs_key: bool,
    /// Used when the user has set the key and named no model.
    #[doc(hidden)]
    pub default_model: Option<&'static str>,
    /// Routes a session's requests to the machine that holds its cache.
    pub(super) session_header: Option<&'static str>,
    /// For a model that the catalogue does not know.
    pub(super) efforts: &'static [Effort],
    /// How to raise the context, if the server may drop old messages without a word.
    pub(super) silent_cut_remedy: Option<&'static str>,
}

impl Vendor {
    /// The built-in providers, in the order in which their keys are tried.
    pub fn all() -> &'static [Self] {
        VENDORS
    }

    /// Whether its own server needs a key.
    pub fn needs_key(&self) -> bool {
        self.needs_key
    }

    /// Whether it is reached by signing in, and not with a key.
    pub fn signs_in(&self) -> bool {
        self.dialect == Dialect::ChatGpt
    }

    /// What precedes the `/` in a model's name.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The one with this [name](Self::name).
    pub fn named(name: &str) -> Option<&'static Self> {
        VENDORS.iter().find(|vendor| vendor.name == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Responses,
    Messages,
    Chat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dialect {
    Plain,
    OpenAi,
    Azure,
    ChatGpt,
    OpenRouter,
    Fireworks,
    Mistral,
    Groq,
    Xai,
}

/// Any server of which nothing more is known.
pub(super) const UNKNOWN: Vendor = Vendor {
    name: "compatible",
    api: Api::Chat,
    dialect: Dialect::Plain,
    base_url: None,
    key_variable: "COMPATIBLE_API_KEY",
    needs_key: false,
    default_model: None,
    session_header: None,
    efforts: &[Low, Medium, High, Xhigh, Max],
    silent_cut_remedy: Some("Give the server a larger context"),
};

const fn hosted(
    name: &'static str,
    url: &'static str,
    key_variable: &'static str,
    model: &'static str,
) -> Vendor {
    Vendor {
        name,
        base_url: Some(url),
        key_variable,
        needs_key: true,
        default_model: Some(model),
        silent_cut_remedy: None,
        ..UNKNOWN
    }
}

const fn local(
    name: &'static str,
    url: &'static str,
    key_variable: &'static str,
    remedy: &'static str,
) -> Vendor {
    Vendor {
        name,
        base_url: Some(url),
        key_variable,
        silent_cut_remedy: Some(remedy),
        ..UNKNOWN
    }
}

const THREE_EFFORTS: &[Effort] = &[Low, Medium, High];
const NO_XHIGH: &[Effort] = &[Low, Medium, High, Max];
const OPENAI: Vendor = Vendor {
    api: Api::Responses,
    dialect: Dialect::OpenAi,
    ..hosted(
        "openai",
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "gpt-6.2-sol",
    )
};

pub static VENDORS: &[Vendor] = &[
    Vendor {
        api: Api::Messages,
        ..hosted(
            "anthropic",
            "https://api.anthropic.com/v1",
            "ANTHROPIC_API_KEY",
            "claude-sonnet-5-6",
        )
    },
    OPENAI,
    Vendor {
        dialect: Dialect::OpenRouter,
        session_header: Some("x-session-id"),
        ..hosted(
            "openrouter",
            "https://openrouter.ai/api/v1",
            "OPENROUTER_API_KEY",
            "openrouter/auto",
        )
    },
    Vendor {
        dialect: Dialect::Fireworks,
        session_header: Some("x-session-affinity"),
        efforts: NO_XHIGH,
        ..hosted(
            "fireworks",
            "https://api.fireworks.ai/inference/v1",
            "FIREWORKS_API_KEY",
            "accounts/fireworks/models/glm-5p3",
        )
    },
    Vendor {
        name: "chatgpt",
        dialect: Dialect::ChatGpt,
        key_variable: "CHATGPT_ACCESS_TOKEN",
        ..OPENAI
    },
    Vendor {
        efforts: THREE_EFFORTS,
        ..hosted(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
            "gemini-3.8-flash",
        )
    },
    hosted(
        "deepseek",
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        "deepseek-flash",
    ),
    Vendor {
        dialect: Dialect::Mistral,
        session_header: Some("x-affinity"),
        efforts: THREE_EFFORTS,
        ..hosted(
            "mistral",
            "https://api.mistral.ai/v1",
            "MISTRAL_API_KEY",
            "mistral-large-latest",
        )
    },
    Vendor {
        dialect: Dialect::Groq,
        efforts: THREE_EFFORTS,
        ..hosted(
            "groq",
            "https://api.groq.com/openai/v1",
            "GROQ_API_KEY",
            "openai/gpt-oss-120b",
        )
    },
    Vendor {
        api: Api::Responses,
        dialect: Dialect::Xai,
        efforts: THREE_EFFORTS,
        ..hosted("xai", "https://api.x.ai/v1", "XAI_API_KEY", "grok-4.7")
    },
    // Each resource has its own URL, and names its own deployments.
    Vendor {
        name: "azure",
        dialect: Dialect::Azure,
        base_url: None,
        key_variable: "AZURE_OPENAI_API_KEY",
        default_model: None,
        ..OPENAI
    },
    Vendor {
        efforts: NO_XHIGH,
        ..local(
            "ollama",
            "http://127.0.0.1:11434/v1",
            "OLLAMA_API_KEY",
            "Start Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more",
        )
    },
    local(
        "lmstudio",
        "http://127.0.0.1:1234/v1",
        "LM_STUDIO_API_KEY",
        "Load the model with a larger context length",
    ),
    local(
        "llamacpp",
        "http://127.0.0.1:8080/v1",
        "LLAMA_API_KEY",
        "Start llama-server with a larger --ctx-size",
    ),
    UNKNOWN,
];

/// A `[providers.NAME]` table of the config file.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct VendorSettings {
    pub base_url: Option<String>,
    pub api: Option<Api>,
    pub key_variable: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub native_async: bool,
    pub cache_life: Option<CacheLife>,
    pub idle_timeout_seconds: Option<NonZeroU32>,
    /// Where a provider that signs in does so.
    pub issuer: Option<String>,
}

/// Its headers may hold keys.
impl std::fmt::Debug for VendorSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("VendorSettings")
            .field("api", &self.api)
            .finish_non_exhaustive()
    }
}

impl VendorSettings {
    /// The variable that holds the key of the provider `name`.
    pub fn key_variable(&self, name: &str) -> String {
        if let Some(variable) = &self.key_variable {
            return variable.clone();
        }
        match Vendor::named(name) {
            Some(vendor) => vendor.key_variable.into(),
            None => format!("{}_API_KEY", name.to_ascii_uppercase().replace('-', "_")),
        }
    }
}
