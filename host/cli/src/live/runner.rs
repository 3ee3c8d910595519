//! The run behind a session's socket: its tools, its model and its worktree.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::OptionFuture;
use tidecell_runtime::text::one_line;
use tidecell_runtime::{
    Agent, AgentBuilder, Answer, Event, EventKind, Events, Input, InputKind, Mode, Provider,
    QuestionKind, Toolbox, Worktree,
};

use super::allowance::Allowance;
use super::hub::Hub;
use super::launch::Launch;
use super::own_commands::OwnCommands;
use super::protocol::Settings;
use crate::setup::{Setup, TOUR, TOUR_PROMPT, warm_builtins};
use crate::worktrees;

pub struct Runner {
    pub setup: Setup,
    /// Its `global` is not kept up: `setup` has those.
    pub launch: Launch,
    pub hub: Hub,
    pub toolbox: Toolbox,
    pub worktree: Option<Worktree>,
    pub provider: Option<Arc<dyn Provider>>,
    pub allowance: Allowance,
    /// Started by the first message, so that looking around leaves no empty session.
    run: Option<(Agent, Events)>,
    pub is_touring: bool,
    pub own_commands: OwnCommands,
    /// What the model is told with the next message.
    notes: Vec<Input>,
    /// The messages that wait for the end of the work.
    queued: VecDeque<Input>,
}

impl Runner {
    pub async fn new(setup: Setup, mut launch: Launch, hub: Hub) -> Result<Self> {
        let mut toolbox = setup.toolbox()?.build()?;
        let args = &mut launch.agent;
        let session = args.resume.take();
        let stored = session
            .as_ref()
            .map(|id| setup.sessions().read(id))
            .transpose()?;
        let model = setup.model(args, session.as_deref())?;
        let provider = model.map(|model| setup.config.provider(&model, args.base_url.as_deref()));
        args.effort = args.effort.or(setup.config.effort());
        let stored_mode = stored.as_ref().map(|stored| stored.mode());
        let mut modes = stored_mode.into_iter().chain(launch.start.mode);
        if let Some(mode) = modes.find(|mode| *mode != Mode::Work) {
            toolbox = toolbox.with_mode(mode)?;
        }
        if launch.start.has_keyboard {
            drop(warm_builtins(&toolbox));
        }
        let mut runner = Self {
            worktree: setup.worktrees().around(toolbox.workspace())?,
            own_commands: OwnCommands::new(&toolbox),
            notes: std::mem::take(&mut launch.start.notes),
            provider: provider.transpose()?,
            allowance: Allowance::default(),
            run: None,
            queued: VecDeque::new(),
            is_touring: false,
            setup,
            launch,
            hub,
            toolbox,
        };
        runner.announce_settings()?;
        if let Some(stored) = stored {
            runner.hub.restart(Some(&stored));
            runner.start(Some(stored.id().into())).await?;
        }
        Ok(runner)
    }

    pub fn agent(&self) -> Option<&Agent> {
        self.run.as_ref().map(|(agent, _)| agent)
    }

    /// Tells the clients of the settings, and keeps them for the session's next process.
    pub fn announce_settings(&self) -> Result<()> {
        let model = self.provider.as_ref().map(|provider| provider.model());
        self.hub.set_settings(Settings {
            worktree: self.worktree.as_ref().map(|worktree| worktree.id().into()),
            effort: self.launch.agent.effort,
            is_unconfined: self.setup.args.unconfined,
            is_touring: self.is_touring,
            ..Settings::new(&self.toolbox, model.clone())
        });
        let Some(session) = self.hub.status().session else {
            return Ok(());
        };
        let mut launch = self.launch.clone();
        launch.global = self.setup.args.clone();
        launch.agent.model = model.map(|model| model.name);
        launch.save(&self.setup.home, &session)
    }

    pub fn use_tools(&mut self, toolbox: Toolbox) -> Result<()> {
        if let Some(agent) = self.agent() {
            agent.use_tools(&toolbox);
        }
        self.own_commands.calls.use_tools(&toolbox);
        self.toolbox = toolbox;
        self.announce_settings()
    }

    pub fn reconfigure(&self) -> Result<()> {
        if let Some((agent, provider)) = self.agent().zip(self.provider.clone()) {
            agent.configure(self.allowance.meter(provider), self.launch.agent.effort);
        }
        self.announce_settings()
    }

    pub fn agent_builder(&self, session: Option<String>) -> Result<AgentBuilder> {
        let provider = self.provider.clone().ok_or_else(|| self.setup.no_model())?;
        let args = &self.launch.agent;
        let connect = self.setup.subagent_connector(args, &provider.model().name);
        let allowance = self.allowance.clone();
        let has_keyboard = self.launch.start.has_keyboard;
        Ok(self
            .setup
            .agent(args, &self.toolbox, allowance.meter(provider), session)
            .subagent_providers(move |model| Ok(allowance.meter(connect(model)?)))
            .interactive(true)
            .hold_calls(true)
            .wait_out_limits(true)
            .take_replies(has_keyboard)
            .keyboard(has_keyboard))
    }

    async fn start(&mut self, session: Option<String>) -> Result<()> {
        let (agent, events) = self.agent_builder(session)?.start_async().await?;
        let session = agent.session().to_owned();
        if self.hub.status().session.is_none() {
            self.hub.listen(&self.setup.home, &session)?;
        }
        self.run = Some((agent, events));
        if let Some(name) = self.launch.start.name.take() {
            self.setup.sessions().rename(&session, &name)?;
        }
        self.announce_settings()
    }

    pub async fn start_tour(&mut self) -> Result<()> {
        warm_builtins(&self.toolbox).await;
        let builder = Agent::builder(&self.toolbox, self.setup.config.provider(TOUR, None)?);
        self.run = Some(builder.prompt(TOUR_PROMPT).start_async().await?);
        self.is_touring = true;
        self.announce_settings()
    }

    pub async fn end_tour(&mut self) -> Result<()> {
        self.stop(Agent::abort).await;
        self.is_touring = false;
        self.hub.restart(None);
        self.announce_settings()
    }

    pub async fn send(&mut self, input: Input) -> Result<()> {
        let input = self.toolbox.expand(input)?;
        let own = &self.own_commands;
        match &input.kind {
            // It would take the place of the request in flight, and so end that work.
            _ if input.delegated.is_some() && self.is_working() => self.add_to_queue(input),
            InputKind::Cancel { call } if own.has(call) => own.calls.cancel(call),
            InputKind::Answer { call, answer } if own.has(call) => own.calls.answer(call, *answer),
            InputKind::Message { .. } => {
                if self.run.is_none() {
                    self.start(self.hub.status().session).await?;
                }
                // Or else the work could never end.
                if let Some(call) = self.asking_call() {
                    self.tell_agent(InputKind::answer(call, Answer::No).into());
                }
                for note in std::mem::take(&mut self.notes) {
                    self.tell_agent(note);
                }
                self.tell_agent(input);
            }
            kind => {
                if *kind == InputKind::Halt {
                    own.cancel_all();
                }
                self.tell_agent(input);
            }
        }
        Ok(())
    }

    /// The call of `ask` that waits for the user.
    fn asking_call(&self) -> Option<String> {
        let EventKind::CallAsking { call, question } = self.hub.first_question()?.kind else {
            return None;
        };
        matches!(question.kind, QuestionKind::Ask { .. }).then_some(call)
    }

    /// A command of the user's own does not count, as its end makes no run idle.
    fn is_working(&self) -> bool {
        self.run.is_some() && self.hub.is_run_working()
    }

    pub async fn queue(&mut self, input: Input) -> Result<()> {
        if !self.is_working() {
            return self.send(input).await;
        }
        self.add_to_queue(self.toolbox.expand(input)?);
        Ok(())
    }

    fn add_to_queue(&mut self, input: Input) {
        self.queued.push_back(input);
        self.announce_queue();
    }

    /// Gives them as they were typed.
    pub fn unqueue(&mut self) -> Vec<String> {
        let queued = std::mem::take(&mut self.queued);
        self.announce_queue();
        let texts = queued.iter().filter_map(Input::shown_text);
        texts.map(String::from).collect()
    }

    /// They were meant to follow work that has ended well.
    pub fn drop_queued(&mut self) {
        for text in self.unqueue() {
            let start = one_line(&text, 300);
            self.hub.notice(crate::wording::unsent(&start));
        }
    }

    pub async fn send_queued(&mut self) -> Result<()> {
        let Some(input) = self.queued.pop_front() else {
            return Ok(());
        };
        let sent = self.send(input).await;
        self.announce_queue();
        sent
    }

    fn announce_queue(&self) {
        let texts = self.queued.iter().filter_map(Input::shown_text);
        let starts = texts.map(|text| one_line(text, 300)).collect();
        self.hub.change_status(|status| status.queued = starts);
    }

    fn tell_agent(&self, input: Input) {
        if let Some(agent) = self.agent() {
            self.hub.expect(&input);
            agent.send(input);
        }
    }

    pub fn type_into(&self, call: &str, text: &str) {
        match self.agent() {
            Some(agent) if !self.own_commands.has(call) => agent.type_into(call, text),
            _ => self.own_commands.calls.type_into(call, text),
        }
    }

    /// The next event of the run or of the user's own commands, which the clients get too. `None`
    /// once the run has ended. It is safe to cancel.
    pub async fn next_event(&mut self) -> Option<Event> {
        let of_run = OptionFuture::from(self.run.as_mut().map(|(_, events)| events.next()));
        let event = tokio::select! {
            Some(event) = of_run => event?,
            Some(event) = self.own_commands.events.next() => {
                self.notes.extend(self.own_commands.note(&event).map(Input::from));
                event
            }
        };
        self.hub.publish(&event);
        Some(event)
    }

    /// Ends the run with `how`, and waits for its calls.
    pub async fn stop(&mut self, how: fn(&Agent)) {
        self.own_commands.cancel_all();
        self.drop_queued();
        if let Some((agent, mut events)) = self.run.take() {
            how(&agent);
            while let Some(event) = events.next().await {
                self.hub.publish(&event);
            }
        }
        while self.own_commands.is_any_running() {
            self.next_event().await;
        }
        self.notes.clear();
        self.allowance.set(None);
    }

    /// Starts the run again after an undo or a merge, which may have taken its worktree away or
    /// brought that back.
    pub async fn reopen(&mut self, session: &str) -> Result<()> {
        let stored = self.setup.sessions().read(session)?;
        if let Some(workspace) = worktrees::workspace_of(&stored)
            && workspace != self.toolbox.workspace()
        {
            self.setup.args.workspace = workspace.into();
            let toolbox = self
                .setup
                .toolbox()?
                .build()?
                .with_mode(self.toolbox.mode())?;
            self.own_commands = OwnCommands::new(&toolbox);
            self.toolbox = toolbox;
        }
        self.worktree = self.setup.worktrees().around(self.toolbox.workspace())?;
        self.hub.restart(Some(&stored));
        self.start(Some(session.into())).await
    }
}
