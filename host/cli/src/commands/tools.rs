//! `tidecell tools`.

use anyhow::Result;
use tidecell_runtime::Tool;
use tidecell_runtime::text::one_line;

use crate::exit::Exit;
use crate::formatting;
use crate::output::{self, Output};
use crate::setup::Setup;

pub fn run(setup: &Setup, output: &mut Output) -> Result<Exit> {
    let toolbox = setup.toolbox()?.build()?;
    for warning in toolbox.warnings() {
        output::warning(warning);
    }
    let tools: Vec<_> = toolbox.tools().cloned().collect();
    if setup.args.workers.is_none() {
        return output
            .either(&tools, &table(&tools))
            .map(|()| Exit::Success);
    }
    let mut values = Vec::new();
    let mut rows = Vec::new();
    for tool in &tools {
        let place = if toolbox.runs_on_workers(&tool.name) {
            "worker"
        } else {
            "local"
        };
        let mut value = serde_json::to_value(tool)?;
        let mut row = row(tool);
        value["runs_on"] = place.into();
        row.insert(2, place.into());
        values.push(value);
        rows.push(row);
    }
    output
        .either(&values, &formatting::table(&rows))
        .map(|()| Exit::Success)
}

pub fn table(tools: &[Tool]) -> String {
    formatting::table(&tools.iter().map(row).collect::<Vec<_>>())
}

fn row(tool: &Tool) -> Vec<String> {
    let signature = format!("{} {}", tool.name, one_line(&tool.signature(), 48));
    vec![
        signature,
        tool.effect.to_string(),
        one_line(&tool.description, 100),
    ]
}
