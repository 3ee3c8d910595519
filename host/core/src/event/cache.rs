//! How long a provider keeps the start of a conversation, to bill it at a lower price.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What is known of a model's cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cache {
    Unknown,
    Lasts(Duration),
    /// Each request asks for a life, and pays for it. The user may have fixed one.
    OnRequest(Option<CacheLife>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CacheLife {
    #[serde(rename = "5m")]
    FiveMinutes,
    #[serde(rename = "1h")]
    OneHour,
}

impl CacheLife {
    pub fn duration(self) -> Duration {
        match self {
            Self::FiveMinutes => Duration::from_secs(5 * 60),
            Self::OneHour => Duration::from_secs(60 * 60),
        }
    }

    /// The price of writing to the cache, as a multiple of the price of input.
    pub fn write_factor(self) -> f64 {
        match self {
            Self::FiveMinutes => 1.25,
            Self::OneHour => 2.0,
        }
    }
}
