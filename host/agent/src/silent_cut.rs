//! Notices a server that drops old messages when its context is full, and says nothing. Only its
//! count of tokens tells.

use super::history::History;
use super::size::least_tokens;

/// No server has a smaller context, so a smaller count is no sign of a full one.
const MIN_WINDOW: u64 = 2_048;

/// The size of the server's context, if it counted fewer tokens than the last request can have had.
pub(super) fn window(history: &History, counted: u64) -> Option<u64> {
    let before = history.counted.unwrap_or_default();
    let window = counted.max(before.input).checked_next_power_of_two()?;
    // A server may leave out old reasoning.
    let least = match history.counted {
        Some(_) => (before.input + before.added_since).saturating_sub(history.reasoning_tokens),
        None => history
            .messages
            .iter()
            .map(|message| least_tokens(message))
            .sum(),
    };
    let could_be_full = window >= MIN_WINDOW && history.tokens >= window / 5 * 4;
    // A stub of a server gives the same figure every time.
    let is_constant = counted == before.input && window - counted > 64;
    (counted > 0 && counted < least && could_be_full && !is_constant).then_some(window)
}
