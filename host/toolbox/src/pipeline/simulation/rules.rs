//! What must be true of any trace.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use tidecell_core::event::{Ancestry, EventKind, Mode, Status, nested_id};

use super::puppets::Step;

/// What the seeds must come across, or the rules about it have not been tried.
pub const SITUATIONS: [&str; 9] = [
    "an edit waits for a read",
    "a call waits for an edit",
    "a hook refuses",
    "a hook follows",
    "a nested call runs",
    "a call runs after consent",
    "a denied result is asked about",
    "a cancel before the run",
    "a cancel during the run",
];

/// One call's life. Each number is a place in the trace.
#[derive(Default)]
struct Life {
    tool: String,
    ancestry: Ancestry,
    /// With its response, unless it is nested.
    submitted: Option<(usize, u32)>,
    started: Option<usize>,
    consented: Option<usize>,
    entered: Option<usize>,
    left: Option<usize>,
    finished: Option<(usize, Status)>,
    cancelled: Option<usize>,
    open_questions: u32,
    grant_questions: u32,
    consent_questions: u32,
}

struct Checker<'a> {
    mode: Mode,
    lives: BTreeMap<&'a str, Life>,
}

/// Gives the situations that it has come across.
pub fn check(mode: Mode, trace: &[Step]) -> Result<BTreeSet<&'static str>> {
    let mut checker = Checker {
        mode,
        lives: BTreeMap::new(),
    };
    for (now, step) in trace.iter().enumerate() {
        checker
            .read(now, step)
            .with_context(|| format!("{step:?}"))?;
    }
    let mut met = BTreeSet::new();
    for (call, life) in &checker.lives {
        let checks = [
            checker.one_result(life),
            checker.order(life, &mut met),
            checker.hooks(call, life, &mut met),
            checker.questions(life, &mut met),
            checker.cancellation(life, &mut met),
        ];
        for check in checks {
            check.map_err(|broken| anyhow::anyhow!("{call} {broken}"))?;
        }
    }
    Ok(met)
}

fn once<T>(slot: &mut Option<T>, value: T) -> Result<()> {
    ensure!(slot.replace(value).is_none(), "has happened twice");
    Ok(())
}

impl<'a> Checker<'a> {
    fn life(&mut self, call: &'a str) -> &mut Life {
        self.lives.entry(call).or_default()
    }

    fn read(&mut self, now: usize, step: &'a Step) -> Result<()> {
        match step {
            Step::Submitted { call, response } => {
                once(&mut self.life(call).submitted, (now, *response))?;
            }
            Step::Cancelled(call) => _ = self.life(call).cancelled.get_or_insert(now),
            Step::Consented(call) => _ = self.life(call).consented.get_or_insert(now),
            Step::Entered(call) => once(&mut self.life(call).entered, now)?,
            Step::Left(call) => once(&mut self.life(call).left, now)?,
            Step::UserGone => {}
            Step::Settled => self.nothing_waits_in_vain()?,
            Step::CallerGone => {
                for life in self.lives.values_mut() {
                    life.cancelled.get_or_insert(now);
                }
            }
            Step::Event(ancestry, kind) => self.read_event(now, ancestry, kind)?,
        }
        Ok(())
    }

    fn read_event(&mut self, now: usize, ancestry: &Ancestry, kind: &'a EventKind) -> Result<()> {
        match kind {
            EventKind::CallStarted { call, tool, .. } => {
                let life = self.life(call);
                life.tool.clone_from(tool);
                life.ancestry.clone_from(ancestry);
                once(&mut life.started, now)?;
            }
            EventKind::CallAsking { call, question } => {
                let life = self.life(call);
                life.open_questions += 1;
                ensure!(life.open_questions == 1, "asks two things at once");
                match question.grant() {
                    Some(_) => life.grant_questions += 1,
                    None => life.consent_questions += 1,
                }
            }
            EventKind::CallAnswered { call, allowed } => {
                let life = self.life(call);
                ensure!(life.open_questions == 1, "answers no question");
                ensure!(!allowed || life.consented.is_some(), "allows without a yes");
                life.open_questions = 0;
            }
            EventKind::CallFinished { call, outcome } => {
                let life = self.life(call);
                ensure!(life.open_questions == 0, "leaves a question open");
                once(&mut life.finished, (now, outcome.status))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// A cancel takes effect at once, and a call that asks about its result has left the line.
    fn nothing_waits_in_vain(&self) -> Result<()> {
        let is_open = |life: &Life| life.submitted.is_some() && life.finished.is_none();
        for (id, life) in self.lives.iter().filter(|(_, life)| is_open(life)) {
            ensure!(life.cancelled.is_none(), "{id} outlasts its cancel");
            let is_ahead = |other: &Life| {
                is_open(other) && other.submitted < life.submitted && other.grant_questions == 0
            };
            ensure!(
                life.started.is_some() || self.lives.values().any(is_ahead),
                "{id} waits for nothing"
            );
        }
        Ok(())
    }

    /// Whether it is a hook's call, or one that a hook has led to.
    fn serves_hook(&self, life: &Life) -> bool {
        life.tool == "hook" || life.ancestry.iter().any(|id| self.lives[id].tool == "hook")
    }

    fn one_result(&self, life: &Life) -> Result<()> {
        let (finished, _) = life.finished.context("has no result")?;
        let started = life.started.context("has not started")?;
        ensure!(started < life.entered.unwrap_or(finished), "starts late");
        ensure!(life.entered.is_some() == life.left.is_some(), "runs on");
        ensure!(life.left < Some(finished), "runs after its result");
        if let Some(parent) = life.ancestry.parent() {
            let (parent_finished, _) = self.lives[parent].finished.context("has a stuck parent")?;
            ensure!(finished < parent_finished, "outlives its parent");
        }
        Ok(())
    }

    /// A call waits for all earlier edits, and an edit for the earlier reads of its response.
    fn order(&self, life: &Life, met: &mut BTreeSet<&'static str>) -> Result<()> {
        let (Some((submitted, response)), Some(entered)) = (life.submitted, life.entered) else {
            return Ok(());
        };
        for (id, other) in &self.lives {
            let (Some((other_submitted, other_response)), Some(left)) =
                (other.submitted, other.left)
            else {
                continue;
            };
            let situation = match (&*other.tool, &*life.tool) {
                _ if other_submitted >= submitted => continue,
                ("change", _) => "a call waits for an edit",
                ("look", "change") if other_response == response => "an edit waits for a read",
                _ => continue,
            };
            ensure!(left < entered, "has not waited for {id}");
            if let Some(hook) = self.lives.get(&*nested_id(id, "hook2")) {
                let (finished, _) = hook.finished.context("follows a stuck hook")?;
                ensure!(finished < entered, "has not waited for the hook after {id}");
            }
            if submitted < left {
                met.insert(situation);
            }
        }
        Ok(())
    }

    fn hooks(&self, call: &str, life: &Life, met: &mut BTreeSet<&'static str>) -> Result<()> {
        let before = self.lives.get(&*nested_id(call, "hook1"));
        let after = self.lives.get(&*nested_id(call, "hook2"));
        if self.serves_hook(life) {
            ensure!(before.or(after).is_none(), "has hooks, and serves one");
            return Ok(());
        }
        let verdict = before.and_then(|hook| hook.finished);
        let (_, status) = life.finished.context("has no result")?;
        let Some(entered) = life.entered else {
            if matches!(verdict, Some((_, Status::Error | Status::Denied))) {
                ensure!(
                    matches!(status, Status::Denied | Status::Cancelled),
                    "ignores its hook"
                );
                met.insert("a hook refuses");
            }
            return Ok(());
        };
        if life.tool != "look" {
            let has_passed = matches!(verdict, Some((when, Status::Ok)) if when < entered);
            ensure!(has_passed, "runs without its hook's yes");
        }
        if life.tool != "act" && status != Status::Cancelled {
            let hook = after.context("has no hook after it")?;
            ensure!(life.left < hook.started, "still runs when its hook follows");
            met.insert("a hook follows");
        }
        Ok(())
    }

    fn questions(&self, life: &Life, met: &mut BTreeSet<&'static str>) -> Result<()> {
        let is_asked_about = !self.serves_hook(life);
        let needs_consent = is_asked_about && self.mode == Mode::Ask && life.tool != "look";
        ensure!(
            life.consent_questions <= u32::from(needs_consent),
            "asks for needless consent"
        );
        ensure!(
            life.grant_questions <= u32::from(is_asked_about),
            "asks for a needless grant"
        );
        if life.grant_questions > 0 {
            met.insert("a denied result is asked about");
        }
        if needs_consent && life.entered.is_some() {
            let has_consent = life.consented.is_some() && life.consented < life.entered;
            ensure!(has_consent, "runs without consent");
            met.insert("a call runs after consent");
        }
        Ok(())
    }

    /// Nothing begins below a cancelled call, and what runs there is stopped.
    fn cancellation(&self, life: &Life, met: &mut BTreeSet<&'static str>) -> Result<()> {
        let root = life.ancestry.root().map_or(life, |root| &self.lives[root]);
        let (finished, status) = life.finished.context("has no result")?;
        if life.entered.is_some() && !life.ancestry.is_empty() && life.tool != "hook" {
            met.insert("a nested call runs");
        }
        let Some(cancelled) = root.cancelled.filter(|cancelled| *cancelled < finished) else {
            ensure!(status != Status::Cancelled, "is cancelled by nobody");
            return Ok(());
        };
        ensure!(life.entered < Some(cancelled), "begins after a cancel");
        if life.left > Some(cancelled) {
            ensure!(status == Status::Cancelled, "is not stopped by a cancel");
            met.insert("a cancel during the run");
        } else if life.entered.is_none() {
            met.insert("a cancel before the run");
        }
        Ok(())
    }
}
