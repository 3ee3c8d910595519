//! `tidecell tools`.

use anyhow::Result;
use tidecell::Tool;
use tidecell::text::one_line;

use crate::front::output::{self, Output};
use crate::front::setup::Setup;
use crate::front::{Exit, look};

pub fn run(setup: &Setup, output: &mut Output) -> Result<Exit> {
    let toolbox = setup.toolbox().build()?;
    toolbox.warnings().iter().for_each(|warning| output::warning(warning));
    let tools: Vec<_> = toolbox.tools().cloned().collect();
    output.either(&tools, &table(&tools)).map(|()| Exit::Success)
}

pub fn table(tools: &[Tool]) -> String {
    let row = |tool: &Tool| {
        vec![
            format!("{} {}", tool.name, one_line(&tool.signature(), 48)),
            tool.effect.to_string(),
            one_line(&tool.description, 100),
        ]
    };
    look::table(&tools.iter().map(row).collect::<Vec<_>>())
}
