//! The providers that are reached over HTTP, and how they differ.

use serde::Deserialize;

/// A built-in provider.
#[derive(Debug, PartialEq)]
pub struct Vendor {
    pub(crate) name: &'static str,
    pub(super) api: Api,
    pub(super) base_url: Option<&'static str>,
    pub(crate) key_variable: &'static str,
    pub(super) needs_key: bool,
    /// Used when the user has set the key and named no model.
    pub(crate) default_model: Option<&'static str>,
    /// Routes a session's requests to the machine that holds its cache.
    pub(super) session_header: Option<&'static str>,
}

impl Vendor {
    /// The built-in providers, in the order in which their keys are tried.
    pub fn all() -> &'static [Self] {
        &VENDORS
    }

    /// Whether its own server needs a key.
    pub fn needs_key(&self) -> bool {
        self.needs_key
    }

    /// What precedes the `/` in a model's name.
    pub fn name(&self) -> &str {
        self.name
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Api {
    Responses,
    Messages,
    Chat(Dialect),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dialect {
    OpenRouter,
    /// Takes only low, medium and high.
    ThreeEfforts,
    Plain,
}

pub(crate) static VENDORS: [Vendor; 6] = [
    Vendor {
        name: "anthropic",
        api: Api::Messages,
        base_url: Some("https://api.anthropic.com/v1"),
        key_variable: "ANTHROPIC_API_KEY",
        needs_key: true,
        default_model: Some("claude-sonnet-5-6"),
        session_header: None,
    },
    Vendor {
        name: "openai",
        api: Api::Responses,
        base_url: Some("https://api.openai.com/v1"),
        key_variable: "OPENAI_API_KEY",
        needs_key: true,
        default_model: Some("gpt-6.2-sol"),
        session_header: None,
    },
    Vendor {
        name: "openrouter",
        api: Api::Chat(Dialect::OpenRouter),
        base_url: Some("https://openrouter.ai/api/v1"),
        key_variable: "OPENROUTER_API_KEY",
        needs_key: true,
        default_model: Some("openrouter/auto"),
        session_header: Some("x-session-id"),
    },
    Vendor {
        name: "fireworks",
        api: Api::Chat(Dialect::ThreeEfforts),
        base_url: Some("https://api.fireworks.ai/inference/v1"),
        key_variable: "FIREWORKS_API_KEY",
        needs_key: true,
        default_model: Some("accounts/fireworks/models/gpt-oss-120b"),
        session_header: Some("x-session-affinity"),
    },
    Vendor {
        name: "ollama",
        api: Api::Chat(Dialect::ThreeEfforts),
        base_url: Some("http://127.0.0.1:11434/v1"),
        key_variable: "OLLAMA_API_KEY",
        needs_key: false,
        default_model: None,
        session_header: None,
    },
    Vendor {
        name: "compatible",
        api: Api::Chat(Dialect::Plain),
        base_url: None,
        key_variable: "COMPATIBLE_API_KEY",
        needs_key: false,
        default_model: None,
        session_header: None,
    },
];

/// A `[providers.NAME]` table of the config file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct VendorSettings {
    pub base_url: Option<String>,
    pub key_variable: Option<String>,
    pub native_async: bool,
    pub cache_life: CacheLife,
    pub idle_timeout_seconds: Option<std::num::NonZeroU32>,
}

/// How long Claude's cache is asked to last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(crate) enum CacheLife {
    #[serde(rename = "5m")]
    FiveMinutes,
    /// Outlasts the ten minutes between heartbeats, so a wait on a slow call never goes cold.
    #[default]
    #[serde(rename = "1h")]
    OneHour,
}

impl CacheLife {
    /// The price of writing to the cache, as a multiple of the price of input.
    pub(super) fn write_factor(self) -> f64 {
        match self {
            Self::FiveMinutes => 1.25,
            Self::OneHour => 2.0,
        }
    }

    pub(super) fn marker(self) -> serde_json::Value {
        let ttl = match self {
            Self::FiveMinutes => "5m",
            Self::OneHour => "1h",
        };
        serde_json::json!({ "type": "ephemeral", "ttl": ttl })
    }
}
