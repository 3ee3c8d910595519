//! The UI's state, and its connection to a session's process.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::future::{BoxFuture, OptionFuture};
use tidecell_runtime::{Input, InputKind, Mode, NamedPrompt};

use super::composer::Composer;
use super::conversation::Conversation;
use super::overlay::Overlay;
use super::picker::{Choice, Picker};
use super::question::{ShownQuestion, Topic};
use super::sessions;
use super::slash::{SlashCommand, login};
use crate::args::{AgentArgs, SessionArgs};
use crate::exit::Exit;
use crate::live::{Connection, Reply, Request, Settings, Status, Update};
use crate::setup::Setup;
use crate::{attachments, changes, wording};

/// How many messages and calls of a resumed session are shown again.
const REPLAYED: usize = 60;
/// Two stray keys that are further apart quit nothing.
const SECOND_KEY_TIME: Duration = Duration::from_secs(5);

pub struct App {
    /// These three are the options of its own command line.
    pub setup: Setup,
    pub args: AgentArgs,
    pub session_args: SessionArgs,
    /// The provider for which `args` has a URL. That must not receive another's key.
    pub url_provider: Option<String>,
    /// `None` once the session's process has ended.
    pub connection: Option<Connection>,
    /// Whether the session was running before this terminal came.
    pub has_joined: bool,
    pub settings: Settings,
    pub status: Status,
    pub has_toured: bool,
    /// The provider, and the account to come.
    pub signing_in: Option<(String, BoxFuture<'static, Result<String>>)>,
    pub conversation: Conversation,
    pub composer: Composer,
    pub overlay: Option<Overlay>,
    pub shown_question: Option<ShownQuestion>,
    /// The letter of the last key, if that was a Ctrl-C or Ctrl-X, which need a second key.
    pub pending_key: Option<(char, Instant)>,
    pub wants_editor: bool,
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy)]
pub enum Ending {
    /// It stops the work.
    Quit(Exit),
    Detach,
    TerminalLost,
}

/// A session that the UI has left.
pub struct Left {
    pub session: String,
    pub goes_on: bool,
}

/// What wakes the UI, apart from the terminal and the clock.
pub enum AppEvent {
    /// `None` once the session's process has ended.
    Session(Result<Option<Update>>),
    SignedIn(Result<String>),
}

impl App {
    /// It has no session yet.
    pub fn new(setup: Setup) -> Self {
        Self {
            composer: Composer::new(setup.home.state().join("history.jsonl")),
            setup,
            args: AgentArgs::default(),
            session_args: SessionArgs::default(),
            url_provider: None,
            connection: None,
            has_joined: false,
            settings: Settings::default(),
            status: Status::default(),
            has_toured: false,
            signing_in: None,
            conversation: Conversation::default(),
            overlay: None,
            shown_question: None,
            pending_key: None,
            wants_editor: false,
            ending: None,
        }
    }

    /// Shows a list, whose choice is then given to `command`.
    pub fn choose(&mut self, command: SlashCommand, title: &'static str, choices: Vec<Choice>) {
        self.overlay = Some(Overlay::Choose {
            command,
            title,
            picker: Picker::new(choices),
        });
    }

    pub fn pending_key(&self) -> Option<char> {
        let recent = self
            .pending_key
            .filter(|(_, since)| since.elapsed() < SECOND_KEY_TIME);
        recent.map(|(letter, _)| letter)
    }

    pub fn is_busy(&self) -> bool {
        self.conversation.is_thinking() || self.conversation.running().next().is_some()
    }

    /// Whether nothing has been sent yet.
    pub fn is_fresh(&self) -> bool {
        self.status.session.is_none() && !self.settings.is_touring
    }

    /// The command line's `--base-url`, if that is meant for this model.
    pub fn url_for(&self, model: &str) -> Option<String> {
        let is_meant = model.split('/').next() == self.url_provider.as_deref();
        self.args.base_url.clone().filter(|_| is_meant)
    }

    /// Waits for the reply. A session whose process has ended is resumed for it.
    pub async fn ask(&mut self, request: Request) -> Result<Reply> {
        if self.connection.is_none() {
            sessions::reconnect(self).await?;
        }
        let connection = self.connection.as_mut().ok_or(crate::live::Ended)?;
        let reply = connection.ask(request).await;
        self.catch_up();
        reply
    }

    /// Takes in what has come before a reply.
    pub fn catch_up(&mut self) {
        while let Some(update) = self.connection.as_mut().and_then(Connection::take_early) {
            self.take_update(update);
        }
    }

    /// For what is about work in hand. It waits for no reply, which could be behind a flood.
    pub async fn tell(&mut self, request: Request) {
        if let Some(connection) = &mut self.connection {
            // The end of the connection comes as an event.
            let _ = connection.tell(request).await;
        }
    }

    pub async fn tell_agent(&mut self, input: InputKind) {
        self.tell(Request::Input(input.into())).await;
    }

    /// `how` is [`Request::Input`] or [`Request::Queue`].
    pub async fn send(&mut self, message: &str, how: fn(Input) -> Request) -> Result<()> {
        let workspace = &self.settings.workspace;
        let mut setup = self.setup.clone();
        setup.args.workspace.clone_from(workspace);
        let mut images = Vec::new();
        for path in attachments::named_in(message, workspace) {
            let name = changes::name(&path, workspace);
            match attachments::load(&setup, &[path]).await {
                Ok(image) => {
                    images.extend(image);
                    self.conversation.say(format!("Attached {name}."));
                }
                // The message may be about that very file's being broken.
                Err(error) => self.conversation.warn(format!("{error:#}")),
            }
        }
        let input = InputKind::message_with_images(message, images);
        self.ask(how(input.into())).await.map(drop)
    }

    /// What was queued was meant to follow work that has ended well.
    pub async fn halt(&mut self) -> Result<()> {
        self.tell_agent(InputKind::Halt).await;
        self.unqueue().await
    }

    /// Puts the queued messages back into the composer, before what is being typed.
    pub async fn unqueue(&mut self) -> Result<()> {
        if !self.status.queued.is_empty()
            && let Reply::Unqueued(mut texts) = self.ask(Request::Unqueue).await?
        {
            texts.extend(Some(self.composer.message()).filter(|it| !it.is_empty()));
            self.composer.restore(&texts.join("\n\n"));
        }
        Ok(())
    }

    /// As their files are now.
    pub async fn named_prompts(&mut self) -> Result<Vec<NamedPrompt>> {
        match self.ask(Request::Prompts).await? {
            Reply::Prompts(prompts) => Ok(prompts),
            _ => Ok(Vec::new()),
        }
    }

    /// What the user is to be asked now.
    pub fn topic(&self) -> Option<Topic> {
        if let Some(open) = self.conversation.questions.front() {
            return Some(Topic::Call(open.clone()));
        }
        let is_over = !self.status.activity.is_busy() && self.status.queued.is_empty();
        let has_plan = self.settings.mode == Mode::Plan && self.conversation.ends_in_reply;
        (is_over && has_plan).then_some(Topic::Plan)
    }

    /// Ends the connection with [`Request::Quit`] or [`Request::Detach`]. `None` if there was no
    /// session yet.
    pub async fn leave(&mut self, request: Request) -> Option<Left> {
        if let Some(connection) = self.connection.take() {
            for update in connection.leave(request).await {
                self.take_update(update);
            }
        }
        self.conversation.reset();
        self.overlay = None;
        let session = std::mem::take(&mut self.status).session?;
        let goes_on = Connection::find(&self.setup.home, &session).await.is_some();
        Some(Left { session, goes_on })
    }

    /// It is safe to cancel.
    pub async fn next_event(&mut self) -> AppEvent {
        let update = OptionFuture::from(self.connection.as_mut().map(Connection::next));
        let sign_in = OptionFuture::from(self.signing_in.as_mut().map(|(_, account)| account));
        tokio::select! {
            Some(update) = update => AppEvent::Session(update),
            Some(account) = sign_in => AppEvent::SignedIn(account),
            else => std::future::pending().await,
        }
    }

    pub fn take_event(&mut self, event: AppEvent) {
        match event {
            AppEvent::Session(Ok(Some(update))) => self.take_update(update),
            AppEvent::Session(ended) => {
                self.connection = None;
                for start in std::mem::take(&mut self.status.queued) {
                    self.conversation.warn(wording::unsent(&start));
                }
                self.conversation.reset();
                let error = ended.err().unwrap_or(anyhow!("The session has ended"));
                self.conversation
                    .say(format!("{error:#}. A message goes on with it."));
            }
            AppEvent::SignedIn(account) => login::end_sign_in(self, account),
        }
        // An ended call shows its result in the scrollback.
        if let Some(Overlay::Call(id)) = &self.overlay
            && !self
                .conversation
                .call(id)
                .is_some_and(|call| call.is_running())
        {
            self.overlay = None;
        }
    }

    fn take_update(&mut self, update: Update) {
        match update {
            Update::Event(event) => self.conversation.take(*event),
            Update::Notice(text) => self.conversation.say(text),
            Update::Recap { events, is_known } => self
                .conversation
                .replay(events, if is_known { 0 } else { REPLAYED }),
            Update::Settings(settings) => self.take_settings(*settings),
            Update::Status(status) => self.take_status(status),
            Update::Reply(reply) => {
                if let Err(error) = reply.into_result() {
                    self.conversation.complain(format!("{error:#}"));
                }
            }
        }
    }

    fn take_settings(&mut self, settings: Settings) {
        self.conversation.set_tools(&settings);
        self.composer.set_workspace(&settings.workspace);
        let has_ended_tour = self.settings.is_touring && !settings.is_touring;
        // A reply from before the planning is no plan.
        self.conversation.ends_in_reply &= self.settings.mode == settings.mode;
        self.settings = settings;
        if has_ended_tour && self.settings.model.is_none() {
            login::list_providers(self);
        }
    }

    fn take_status(&mut self, status: Status) {
        if let Some(pause) = status
            .pause
            .as_ref()
            .filter(|_| self.status.pause.is_none())
        {
            self.conversation
                .warn(format!("{pause} Enter lets it go on, and esc stops it."));
        }
        self.status = status;
    }
}
