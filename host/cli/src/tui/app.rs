//! The UI's state, and the run behind it.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::{BoxFuture, OptionFuture};
use ratatui::style::Stylize;
use ratatui::text::Line;
use tidecell_runtime::{
    Agent, Event, EventKind, Events, InputKind, Mode, Provider, Stats, Toolbox, Usage,
};

use super::composer::Composer;
use super::conversation::Conversation;
use super::overlay::Overlay;
use super::own_commands::OwnCommands;
use super::picker::{Choice, Picker};
use super::question::ShownQuestion;
use super::slash::{SlashCommand, login};
use crate::args::AgentArgs;
use crate::exit::Exit;
use crate::setup::{Setup, TOUR, TOUR_PROMPT, warm_builtins};
use crate::{attachments, changes};

const NO_MODEL: &str = "**No model is connected yet.** Pick a provider, or take the tour first.";

/// How many messages and calls of a resumed session are shown again.
pub const REPLAYED: usize = 60;

pub struct App {
    pub setup: Setup,
    pub args: AgentArgs,
    pub toolbox: Toolbox,
    pub provider: Option<Arc<dyn Provider>>,
    /// Started by the first message, so that looking around leaves no empty session.
    pub run: Option<(Agent, Events)>,
    pub is_touring: bool,
    pub has_toured: bool,
    pub own_commands: OwnCommands,
    /// What the model is told with the next message.
    notes: Vec<InputKind>,
    /// The provider, and the account to come.
    pub signing_in: Option<(String, BoxFuture<'static, Result<String>>)>,
    pub conversation: Conversation,
    pub composer: Composer,
    pub overlay: Option<Overlay>,
    pub shown_question: Option<ShownQuestion>,
    /// Whether the last key was a Ctrl-C that would have stopped work.
    pub is_quitting: bool,
    pub exit: Option<Exit>,
}

/// What wakes the UI, apart from the terminal and the clock.
pub enum AppEvent {
    /// `None` once the run has ended.
    Run(Option<Event>),
    UserCommand(Event),
    SignedIn(Result<String>),
}

impl App {
    pub async fn new(setup: Setup, mut args: AgentArgs) -> Result<Self> {
        let toolbox = setup.toolbox()?.build()?;
        let session = setup.resumed(&args, &toolbox)?;
        let provider = setup
            .model(&args, session.as_deref())?
            .map(|model| setup.config.provider(&model, args.base_url.as_deref()))
            .transpose()?;
        args.effort = args.effort.or(setup.config.effort());
        let composer = Composer::new(
            toolbox.workspace(),
            setup.home.state().join("history.jsonl"),
        );
        let mut conversation = Conversation::new(&toolbox);
        let title = vec![
            "Tidecell".bold(),
            format!(
                " {} · {} · /help",
                tidecell_runtime::VERSION,
                toolbox.workspace().display()
            )
            .dim(),
        ];
        conversation.show(vec![Line::from(title)]);
        if provider.is_none() {
            conversation.show_markdown(NO_MODEL);
        }
        drop(warm_builtins(&toolbox));
        let mut app = Self {
            setup,
            args,
            own_commands: OwnCommands::new(&toolbox),
            toolbox,
            provider,
            run: None,
            is_touring: false,
            has_toured: false,
            notes: Vec::new(),
            signing_in: None,
            conversation,
            composer,
            overlay: None,
            shown_question: None,
            is_quitting: false,
            exit: None,
        };
        match session {
            Some(session) => app.resume(&session, REPLAYED).await?,
            None if app.provider.is_none() => login::list_providers(&mut app),
            None => {}
        }
        Ok(app)
    }

    pub fn agent(&self) -> Option<&Agent> {
        self.run.as_ref().map(|(agent, _)| agent)
    }

    pub fn tell_agent(&self, input: InputKind) {
        if let Some(agent) = self.agent() {
            agent.send(input);
        }
    }

    pub fn model_name(&self) -> Option<String> {
        self.provider.as_ref().map(|provider| provider.model().name)
    }

    /// Shows a list, whose choice is then given to `command`.
    pub fn choose(&mut self, command: SlashCommand, title: &'static str, choices: Vec<Choice>) {
        self.overlay = Some(Overlay::Choose {
            command,
            title,
            picker: Picker::new(choices),
        });
    }

    pub fn use_tools(&mut self, toolbox: Toolbox) {
        if let Some(agent) = self.agent() {
            agent.use_tools(&toolbox);
        }
        self.own_commands.calls.use_tools(&toolbox);
        self.toolbox = toolbox;
    }

    pub fn is_busy(&self) -> bool {
        self.conversation.is_thinking() || self.conversation.running().next().is_some()
    }

    async fn start(&mut self, provider: Arc<dyn Provider>, session: Option<String>) -> Result<()> {
        let builder = self
            .setup
            .agent(&self.args, &self.toolbox, provider, session);
        self.run = Some(
            builder
                .interactive(true)
                .hold_calls(true)
                .keyboard(true)
                .start_async()
                .await?,
        );
        Ok(())
    }

    pub async fn send(&mut self, message: &str) -> Result<()> {
        let paths = attachments::named_in(message, self.toolbox.workspace());
        let mut images = Vec::new();
        for path in paths {
            let name = changes::name(&path, self.toolbox.workspace());
            match attachments::load(&self.setup, &[path]).await {
                Ok(image) => {
                    images.extend(image);
                    self.conversation.say(format!("Attached {name}."));
                }
                // The message may be about that very file's being broken.
                Err(error) => self.conversation.warn(format!("{error:#}")),
            }
        }
        if self.run.is_none() {
            let provider = self.provider.clone().ok_or_else(|| self.setup.no_model())?;
            self.start(provider, None).await?;
        }
        for note in std::mem::take(&mut self.notes) {
            self.tell_agent(note);
        }
        self.tell_agent(InputKind::message_with_images(message, images));
        Ok(())
    }

    pub async fn start_tour(&mut self) -> Result<()> {
        warm_builtins(&self.toolbox).await;
        let builder = Agent::builder(&self.toolbox, self.setup.config.provider(TOUR, None)?);
        self.run = Some(builder.prompt(TOUR_PROMPT).start_async().await?);
        self.is_touring = true;
        self.has_toured = true;
        Ok(())
    }

    pub async fn resume(&mut self, id: &str, shown: usize) -> Result<()> {
        let mode = self.setup.sessions().read(id)?.mode();
        if mode != self.toolbox.mode() && mode != Mode::Work {
            self.use_tools(self.toolbox.with_mode(mode)?);
        }
        let id = self.reopen(id, shown).await?;
        self.conversation.say(format!("Resumed session {id}."));
        Ok(())
    }

    /// Gives the session's whole id.
    pub async fn reopen(&mut self, id: &str, shown: usize) -> Result<String> {
        let provider = self.provider.clone().ok_or_else(|| self.setup.no_model())?;
        self.setup.sessions().read(id)?;
        self.leave().await;
        let session = self.setup.sessions().read(id)?;
        self.start(provider, Some(session.id().into())).await?;
        self.conversation.replay(session.events(), shown);
        // What the undone turns cost stays counted.
        let Stats { usage, cost, .. } = session.stats();
        self.conversation.usage = usage;
        self.conversation.spent = cost.unwrap_or_default();
        self.conversation.has_unpriced_turn |= cost.is_none() && usage != Usage::default();
        Ok(session.id().into())
    }

    /// Ends the run, stopping its calls, and gives its session's id.
    pub async fn leave(&mut self) -> Option<String> {
        self.own_commands.abandon_all();
        self.notes.clear();
        let (agent, mut events) = self.run.take()?;
        agent.abort();
        while let Some(event) = events.next().await {
            self.conversation.take(event);
        }
        self.conversation.reset();
        if std::mem::take(&mut self.is_touring) {
            return None;
        }
        Some(agent.session().into())
    }

    /// It is safe to cancel.
    pub async fn next_event(&mut self) -> AppEvent {
        let run_event = OptionFuture::from(self.run.as_mut().map(|(_, events)| events.next()));
        let sign_in = OptionFuture::from(self.signing_in.as_mut().map(|(_, account)| account));
        tokio::select! {
            Some(event) = run_event => AppEvent::Run(event),
            Some(event) = self.own_commands.events.next() => AppEvent::UserCommand(event),
            Some(account) = sign_in => AppEvent::SignedIn(account),
        }
    }

    pub async fn take_event(&mut self, event: AppEvent) {
        match event {
            AppEvent::Run(event) => self.take_run_event(event).await,
            AppEvent::UserCommand(event) => {
                self.notes.extend(self.own_commands.note(&event));
                self.conversation.take(event);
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

    async fn take_run_event(&mut self, event: Option<Event>) {
        let is_over = event.as_ref().is_none_or(|event| {
            self.is_touring && matches!(event.kind, EventKind::SessionIdle { .. })
        });
        if let Some(event) = event {
            self.conversation.take(event);
        }
        if !is_over {
            return;
        }
        match self.leave().await {
            Some(session) => self
                .conversation
                .say(format!("The run has ended. Go on with /resume {session}")),
            None if self.provider.is_none() => login::list_providers(self),
            None => {}
        }
    }

    pub fn cancel(&self, call: &str) {
        if self.own_commands.has(call) {
            self.own_commands.calls.cancel(call)
        } else {
            self.tell_agent(InputKind::cancel(call))
        }
    }

    pub fn type_into(&self, call: &str, text: &str) {
        match self.agent() {
            Some(agent) if !self.own_commands.has(call) => agent.type_into(call, text),
            _ => self.own_commands.calls.type_into(call, text),
        }
    }
}
