//! How a run is steered from outside.

use std::sync::Arc;

use tidecell_agent::Stimulus;
use tidecell_core::event::{Effort, Input, Model};
use tidecell_provider::Provider;
use tidecell_toolbox::Toolbox;
use tokio::sync::{mpsc, oneshot};

pub(super) enum Command {
    Step(Stimulus),
    Deliver(Input, oneshot::Sender<()>),
    Configure(Model, Arc<dyn Provider>, Option<Effort>),
    UseTools(Toolbox),
    Type { call: String, text: String },
}

/// A running agent. Its run can finish once this is dropped, or [closed](Self::close).
#[derive(Clone)]
pub struct Agent {
    pub(super) session: String,
    pub(super) commands: mpsc::UnboundedSender<Command>,
}

impl Agent {
    /// The session's id.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// Steers the run. Like the other methods, it does nothing once the run has finished.
    pub fn send(&self, input: impl Into<Input>) {
        self.command(Command::Step(Stimulus::Input(input.into())));
    }

    /// As [`send`](Self::send), and says whether the input came in time. A run that is ending does
    /// not take it.
    pub async fn deliver(&self, input: impl Into<Input>) -> bool {
        let (taken, is_taken) = oneshot::channel();
        self.command(Command::Deliver(input.into(), taken));
        is_taken.await.is_ok()
    }

    /// Changes the model or the effort, from the next request on.
    pub fn configure(&self, provider: Arc<dyn Provider>, effort: Option<Effort>) {
        self.command(Command::Configure(provider.model(), provider, effort));
    }

    /// Gives the calls that start from now on other tools, such as those of [`Toolbox::with_mode`].
    pub fn use_tools(&self, toolbox: &Toolbox) {
        self.command(Command::UseTools(toolbox.clone()));
    }

    /// Types into a call's command, if the run has a [keyboard](crate::AgentBuilder::keyboard).
    /// Nothing of it is logged.
    pub fn type_into(&self, call: &str, text: &str) {
        self.command(Command::Type {
            call: call.into(),
            text: text.into(),
        });
    }

    /// Says that no more inputs will come, so that the run can finish.
    pub fn close(&self) {
        self.command(Command::Step(Stimulus::InputsClosed));
    }

    /// Cancels every call and ends the run as interrupted. The session can be resumed.
    pub fn abort(&self) {
        self.command(Command::Step(Stimulus::Abort));
    }

    fn command(&self, command: Command) {
        let _ = self.commands.send(command);
    }
}
