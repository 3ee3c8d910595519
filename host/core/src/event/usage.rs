//! Tokens, and what they cost.

use serde::{Deserialize, Serialize};

use super::cache::Cache;

/// Token counts, in one shape for every provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// All input, including what was read from and written to the cache.
    pub input: u64,
    /// The input that was read from the cache.
    pub cached: u64,
    /// The input that was written to the cache.
    pub cache_write: u64,
    /// All output, including reasoning.
    pub output: u64,
    /// The output that was reasoning.
    pub reasoning: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached = self.cached.saturating_add(other.cached);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.output = self.output.saturating_add(other.output);
        self.reasoning = self.reasoning.saturating_add(other.reasoning);
    }
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// Of input that did not touch the cache.
    pub input: f64,
    /// Of output.
    pub output: f64,
    /// Of input read from the cache; the price of `input` if absent.
    pub cached: Option<f64>,
    /// Of input written to the cache; the price of `input` if absent.
    pub cache_write: Option<f64>,
    #[serde(default)]
    #[doc(hidden)]
    pub long_context: Option<Surcharge>,
}

/// Multiplies the prices of a request whose input is `above` so many tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Surcharge {
    above: u64,
    input: f64,
    output: f64,
}

impl Prices {
    /// Prices with no discount for the cache.
    pub fn new(input: f64, output: f64) -> Self {
        Self {
            input,
            output,
            cached: None,
            cache_write: None,
            long_context: None,
        }
    }

    /// What the `usage` of one request costs, in US dollars.
    pub fn cost(&self, usage: Usage) -> f64 {
        let fresh = usage
            .input
            .saturating_sub(usage.cached)
            .saturating_sub(usage.cache_write);
        let input = fresh as f64 * self.input
            + usage.cached as f64 * self.cached.unwrap_or(self.input)
            + usage.cache_write as f64 * self.cache_write.unwrap_or(self.input);
        let output = usage.output as f64 * self.output;
        match self.long_context {
            Some(surcharge) if usage.input > surcharge.above => {
                (input * surcharge.input + output * surcharge.output) / 1e6
            }
            _ => (input + output) / 1e6,
        }
    }
}

/// What the agent needs to know about a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// As in `PROVIDER/NAME`.
    pub name: String,
    /// In tokens. If it is unknown, the conversation is compacted only when the provider refuses
    /// it.
    pub context_window: Option<u64>,
    /// If they are unknown, so is the cost.
    pub prices: Option<Prices>,
    /// Whether late results are sent as [`Block::Update`](super::Block::Update).
    pub native_async: bool,
    /// Whether it is reached at a URL that was given for this run alone.
    #[doc(hidden)]
    pub has_own_url: bool,
    /// Whether it is offered `apply_patch` in place of `edit`.
    pub prefers_patches: bool,
    /// Whether each [`Response`](super::Response) has its cost.
    pub reports_cost: bool,
    #[doc(hidden)]
    pub cache: Cache,
    /// How to raise the context of a server that drops old messages without a word when it is full.
    #[doc(hidden)]
    pub silent_cut_remedy: Option<&'static str>,
    /// Whether an empty reply is a fault. For a script it is not, as that may simply run out.
    #[doc(hidden)]
    pub needs_answer: bool,
}

impl Model {
    /// A model of which only the name is known.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            context_window: None,
            prices: None,
            native_async: false,
            has_own_url: false,
            prefers_patches: false,
            reports_cost: false,
            cache: Cache::Unknown,
            silent_cut_remedy: None,
            needs_answer: true,
        }
    }

    /// Whether its prices are known, or its responses say what they cost.
    pub fn has_known_cost(&self) -> bool {
        self.prices.is_some() || self.reports_cost
    }
}
