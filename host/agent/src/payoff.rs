//! What it costs to keep old text in every request, and to be rid of it.

use tidecell_core::event::Prices;

/// A task with fewer responses than this is likely to end before a broken cache has paid off, and
/// its old results are still the ones that it works from.
pub(super) const SHORT_TASK: u64 = 18;

/// The prices of a token, in any one unit.
pub(super) struct Rates {
    pub read: f64,
    pub write: f64,
    pub output: f64,
}

impl Rates {
    pub fn new(prices: Option<Prices>) -> Self {
        match prices.filter(|prices| prices.input > 0.0) {
            Some(prices) => Self {
                read: prices.cached.unwrap_or(prices.input),
                write: prices.cache_write.unwrap_or(prices.input),
                output: prices.output,
            },
            // What most providers charge, and about what a local server's time is worth.
            None => Self {
                read: 0.1,
                write: 1.25,
                output: 5.0,
            },
        }
    }
}
