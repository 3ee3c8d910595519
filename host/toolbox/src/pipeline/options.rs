//! What a caller wants of its calls.

use std::path::PathBuf;

/// About 8,000 tokens: enough for a compiler's errors, and for a page of `read`.
pub(crate) const MODEL_BYTES: usize = 32 << 10;
const PROGRAM_BYTES: usize = 1 << 20;

/// How [`Calls`](crate::Calls) runs calls, and what it keeps of them. The default suits a model
/// that has the `job` tool.
#[derive(Clone, Debug)]
pub struct CallOptions {
    /// How much streamed output a result holds.
    pub(crate) excerpt_bytes: usize,
    /// Whether what a tool returns is cut to that size too.
    pub(crate) cuts_returned_text: bool,
    pub(crate) remembers: bool,
    pub(crate) output_folder: Option<PathBuf>,
    pub(crate) starts_inline: bool,
    pub(crate) asks: bool,
    /// Whether it also asks while a call runs, and not only about a denied result.
    pub(crate) holds: bool,
    pub(crate) has_keyboard: bool,
    pub(crate) takes_replies: bool,
    pub(crate) is_by_user: bool,
}

impl Default for CallOptions {
    fn default() -> Self {
        Self {
            excerpt_bytes: MODEL_BYTES,
            cuts_returned_text: false,
            remembers: true,
            output_folder: None,
            starts_inline: false,
            asks: false,
            holds: true,
            has_keyboard: false,
            takes_replies: false,
            is_by_user: false,
        }
    }
}

impl CallOptions {
    /// For a caller that cannot use `job`: a result holds far more of a long output.
    pub fn for_programs() -> Self {
        Self {
            excerpt_bytes: PROGRAM_BYTES,
            ..Self::default().remember(false)
        }
    }

    /// For a model whose session keeps long output in `folder`. What a tool returns is cut like
    /// what it streams.
    #[doc(hidden)]
    pub fn for_session(folder: PathBuf) -> Self {
        Self {
            cuts_returned_text: true,
            output_folder: Some(folder),
            ..Self::default()
        }
    }

    /// Whether a refused access waits for the user's answer, where they are [asked](Self::ask). By
    /// default it does. Otherwise the call fails first.
    pub fn hold(self, holds: bool) -> Self {
        Self { holds, ..self }
    }

    /// Whether ended calls and their whole output are kept for `job`.
    pub fn remember(self, remembers: bool) -> Self {
        Self { remembers, ..self }
    }

    /// Whether [`Calls::start`](crate::Calls::start) may spend a moment on the call itself, which
    /// answers a quick one sooner.
    pub fn start_inline(self, starts_inline: bool) -> Self {
        Self {
            starts_inline,
            ..self
        }
    }

    /// Whether a user is present. A denial that a grant could lift then becomes a `call.asking`
    /// event, and the access, or else the result, is held until
    /// [`Calls::answer`](crate::Calls::answer).
    pub fn ask(self, asks: bool) -> Self {
        Self { asks, ..self }
    }

    /// Whether the built-in tools' commands read a terminal, which
    /// [`Calls::type_into`](crate::Calls::type_into) writes. Otherwise their input is empty.
    pub fn keyboard(self, has_keyboard: bool) -> Self {
        Self {
            has_keyboard,
            ..self
        }
    }

    /// Whether the user can [reply](crate::Calls::reply) to the `ask` tool.
    pub fn take_replies(self, takes_replies: bool) -> Self {
        Self {
            takes_replies,
            ..self
        }
    }

    /// Whether the user makes these calls, so that [`Mode::Ask`](tidecell_core::event::Mode::Ask) does not hold
    /// them.
    pub fn by_user(self, is_by_user: bool) -> Self {
        Self { is_by_user, ..self }
    }
}
