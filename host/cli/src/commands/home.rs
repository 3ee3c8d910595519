//! `tidecell home`: the private homes of confined commands.

use anyhow::Result;
use indicatif::BinaryBytes;
use serde::Serialize;
use tidecell_runtime::text::one_line;
use tidecell_runtime::{PrivateHome, PrivateHomes};

use crate::args::HomeCommand;
use crate::exit::Exit;
use crate::formatting;
use crate::output::Output;
use crate::setup::Setup;

#[derive(Serialize)]
struct Measured {
    #[serde(flatten)]
    home: PrivateHome,
    bytes: u64,
}

pub fn run(setup: &Setup, command: HomeCommand, output: &mut Output) -> Result<Exit> {
    let mut homes = PrivateHomes::new(&setup.home).list();
    if let HomeCommand::Remove {
        folder,
        all,
        plugin,
    } = &command
    {
        let named = folder.as_ref().unwrap_or(&setup.args.workspace);
        let workspace = named
            .canonicalize()
            .or_else(|_| std::path::absolute(named))?;
        homes.retain(|home| {
            (*all || home.workspace == workspace)
                && plugin.as_ref().is_none_or(|name| *name == home.plugin)
        });
    }
    let homes: Vec<_> = homes
        .into_iter()
        .map(|home| Measured {
            bytes: home.bytes(),
            home,
        })
        .collect();
    let text = match command {
        HomeCommand::List if homes.is_empty() => "There is no private home yet.".into(),
        HomeCommand::List => formatting::table(&homes.iter().map(row).collect::<Vec<_>>()),
        HomeCommand::Remove { .. } if homes.is_empty() => {
            "No private home matches. See `tidecell home list`.".into()
        }
        HomeCommand::Remove { .. } => {
            for measured in &homes {
                measured.home.remove()?;
            }
            format!(
                "Removed {}, which frees {}.",
                homes.len(),
                BinaryBytes(homes.iter().map(|home| home.bytes).sum())
            )
        }
    };
    output.either(&homes, &text).map(|()| Exit::Success)
}

fn row(Measured { home, bytes }: &Measured) -> Vec<String> {
    let gone = if home.workspace.exists() {
        ""
    } else {
        " (gone)"
    };
    let workspace = one_line(&home.workspace.to_string_lossy(), 200) + gone;
    vec![
        workspace,
        home.plugin.clone(),
        BinaryBytes(*bytes).to_string(),
        home.path.display().to_string(),
    ]
}
