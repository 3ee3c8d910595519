//! `/context`.

use anyhow::Result;
use tidecell_runtime::text::one_line;

use crate::formatting::{self, percent, tokens};
use crate::live::{Reply, Request};
use crate::tui::app::App;

const BAR_COLUMNS: u64 = 20;

pub async fn context(app: &mut App) -> Result<()> {
    let Reply::Context(shares) = app.ask(Request::Context).await? else {
        return Ok(());
    };
    let total: u64 = shares.iter().map(|share| share.tokens).sum();
    let mut rows = Vec::new();
    for share in &shares {
        let columns = (share.tokens * BAR_COLUMNS).div_ceil(total.max(1));
        rows.push(vec![
            one_line(&share.kind, 36),
            tokens(share.tokens),
            percent(share.tokens, total),
            "█".repeat(columns as usize),
        ]);
    }
    let mut heading = format!("The next request holds about {} tokens", tokens(total));
    if let Some(window) = app.settings.model.as_ref().and_then(|it| it.context_window) {
        heading += &format!(", {} of {}", percent(total, window), tokens(window));
    }
    let mut text = format!("{heading}.\n{}", formatting::table(&rows));
    if let counted @ 1.. = app.conversation.context_tokens {
        let counted = tokens(counted);
        text += &format!("\nThese are estimates. The provider last counted {counted}.");
    }
    app.conversation.say(text);
    Ok(())
}
