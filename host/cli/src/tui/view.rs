//! The live lines below the scrollback: the work, a question, the composer and the status.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use tidecell_runtime::text::one_line;
use tidecell_runtime::{Mode, Time};

use super::app::App;
use super::overlay;
use super::question::{ShownQuestion, Topic};
use super::screen::{Lines, fit};
use crate::live::{Activity, Status};
use crate::{formatting, modes};

/// The lines below the scrollback.
pub fn live(app: &mut App, width: usize, height: usize, now: Time) -> Lines {
    update_shown_question(app);
    let mut bottom = vec![Line::default()];
    if let Some(lines) = overlay::lines(app, width, height) {
        bottom.extend(lines);
    } else {
        bottom.extend(
            app.shown_question
                .iter()
                .flat_map(|shown| shown.lines(width)),
        );
        for text in &app.status.queued {
            bottom.push(Line::from(vec!["queued: ".cyan(), text.clone().dim()]));
        }
        bottom.extend(app.composer.lines(width));
    }
    bottom.push(status(app, width));
    let mut lines = app
        .conversation
        .live(width, height.saturating_sub(bottom.len() + 1), now);
    lines.extend(bottom);
    lines
        .split_off(lines.len().saturating_sub(height))
        .into_iter()
        .map(|line| fit(line, width))
        .collect()
}

/// Shows the first open question, unless an overlay covers it.
fn update_shown_question(app: &mut App) {
    let topic = app.topic().filter(|_| app.overlay.is_none());
    if topic.as_ref() == app.shown_question.as_ref().map(|shown| &shown.topic) {
        return;
    }
    app.shown_question = topic.map(|topic| {
        let call = match &topic {
            Topic::Call(open) => app.conversation.call(&open.call),
            Topic::Plan => None,
        };
        let label = call.map(|call| one_line(&call.label(), 60));
        ShownQuestion::new(topic, label.unwrap_or_default())
    });
}

fn status(app: &App, width: usize) -> Line<'static> {
    let hint = match app.pending_key() {
        Some('c') if app.is_busy() => Some("ctrl+c again stops all calls and quits"),
        Some('c') => Some("ctrl+c again quits"),
        Some(_) => Some("ctrl+e opens your editor"),
        None if app.overlay.is_some() && !app.conversation.questions.is_empty() => {
            Some("a question waits · esc shows it")
        }
        None if app.status.activity == Activity::Working && !app.composer.is_empty() => {
            Some("enter sends it now · tab queues it for after the task")
        }
        None => None,
    };
    if let Some(hint) = hint {
        return Line::from(hint).yellow();
    }
    let Some(model) = &app.settings.model else {
        return Line::from("no model").dim();
    };
    let Status {
        usage,
        spent,
        has_unpriced_turn,
        ..
    } = app.status;
    let context_tokens = app.conversation.context_tokens;
    let context = model.context_window.map_or_else(
        || formatting::tokens(context_tokens),
        |window| formatting::percent(context_tokens, window),
    );
    let name = one_line(&model.name, 60)
        + &app
            .settings
            .effort
            .map(|effort| format!(" {effort}"))
            .unwrap_or_default();
    let is_cost_known = !has_unpriced_turn && model.has_known_cost;
    let cost = formatting::cost(is_cost_known.then_some(spent));
    let tokens = format!(
        "↑{} ↓{}",
        formatting::tokens(usage.input),
        formatting::tokens(usage.output)
    );
    let mut parts = vec![
        name,
        format!("context {context}"),
        cost,
        tokens,
        format!("{} cached", formatting::percent(usage.cached, usage.input)),
    ];
    let mut marks = String::new();
    if app.settings.mode != Mode::Work {
        marks += &format!("{} · ", modes::name(app.settings.mode));
    }
    if app.settings.worktree.is_some() {
        marks += "worktree · ";
    }
    let marks = marks.yellow();
    while parts.len() > 2 && marks.width() + Span::from(parts.join(" · ")).width() > width {
        parts.pop();
    }
    Line::from(vec![marks, parts.join(" · ").dim()])
}
