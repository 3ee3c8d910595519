//! Who watches a call, and who can be asked about it.

use std::fs::File;

use futures_util::future::BoxFuture;
use tidecell_core::event::{Access, Denial, FileChange, Question};

/// Receives what a call shows while it runs.
pub trait Observer: Send + Sync {
    fn output(&self, text: &str);
    /// What a guest writes to standard error.
    fn log(&self, _text: &str) {}
    fn progress(&self, message: &str, fraction: Option<f32>);
    fn edited(&self, _change: FileChange) {}
    fn accessed(&self, _access: &Access) {}
    /// A command reads what is written to `terminal`.
    fn takes_typing(&self, _terminal: File) {}
    fn denied(&self, denial: &Denial);
    /// For the user.
    fn warn(&self, message: &str);
    /// A line for the end of the call's result, whatever its status.
    fn note(&self, line: &str);
    fn detach(&self, _note: &str) {}
    /// Whether another call has made it, and waits for it.
    fn is_nested(&self) -> bool {
        false
    }
    /// Whether it runs in the background.
    fn is_detached(&self) -> bool {
        false
    }
    /// Whether it was stopped only because the run is over.
    fn is_run_over(&self) -> bool {
        false
    }
}

/// The user of one call.
pub trait User: Send + Sync {
    fn is_present(&self) -> bool;
    /// Whether they can type into a command.
    fn has_keyboard(&self) -> bool;
    /// Whether they allow it. Dropping the future withdraws the question.
    fn ask(&self, question: Question) -> BoxFuture<'_, bool>;
    /// As [`ask`](Self::ask), but no call waits for the answer.
    fn offer(&self, question: Question) -> BoxFuture<'_, bool> {
        self.ask(question)
    }
}

/// For a call that is not shown.
pub struct Nobody;

impl Observer for Nobody {
    fn output(&self, _: &str) {}
    fn progress(&self, _: &str, _: Option<f32>) {}
    fn denied(&self, _: &Denial) {}
    fn warn(&self, _: &str) {}
    fn note(&self, _: &str) {}
}

impl User for Nobody {
    fn is_present(&self) -> bool {
        false
    }

    fn has_keyboard(&self) -> bool {
        false
    }

    fn ask(&self, _: Question) -> BoxFuture<'_, bool> {
        Box::pin(async { false })
    }
}
