//! Images that a user sends with a message.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidecell_runtime::{Content, Grant};

use super::setup::Setup;

const EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];
/// A longer message holds a pasted log, whose paths the user has not chosen.
const MAX_SEARCHED_BYTES: usize = 4_000;
const MAX_WORDS_IN_A_PATH: usize = 12;

/// The images that a message names: bare, after `@`, or as a terminal spells a file that is dropped
/// on it.
pub fn named_in(message: &str, workspace: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    if message.len() > MAX_SEARCHED_BYTES {
        return found;
    }
    let words: Vec<_> = message.split_inclusive([' ', '\n']).collect();
    for end in 0..words.len() {
        let starts = end.saturating_sub(MAX_WORDS_IN_A_PATH)..=end;
        let path = starts
            .filter_map(|start| locate(&words[start..=end].concat(), workspace))
            .next();
        found.extend(path.filter(|path| !found.contains(path)));
    }
    found
}

fn locate(spelled: &str, workspace: &Path) -> Option<PathBuf> {
    let bare = spelled
        .trim_end()
        .trim_end_matches(['.', ',', ':', ';', '?', '!', ')'])
        .trim_start_matches(['@', '(']);
    let extension = bare
        .trim_end_matches(['\'', '"', '`'])
        .rsplit_once('.')?
        .1
        .to_lowercase();
    if !EXTENSIONS.contains(&&*extension) {
        return None;
    }
    let unquoted = shlex::split(bare)
        .filter(|words| words.len() == 1)
        .and_then(|mut words| words.pop());
    let place = |name: &str| match (url::Url::parse(name), name.strip_prefix("~/")) {
        (Ok(url), _) if url.scheme() == "file" => url.to_file_path().ok(),
        (_, Some(rest)) => Some(std::env::home_dir()?.join(rest)),
        _ => Some(workspace.join(name)),
    };
    [bare.trim_matches('`')]
        .into_iter()
        .chain(unquoted.as_deref())
        .filter_map(place)
        .find(|path| path.is_file())
}

/// Decoding a stranger's image is a job for the sandbox. The tool that reads files is given just
/// these.
pub async fn load(setup: &Setup, paths: &[PathBuf]) -> Result<Vec<Content>> {
    // A tool is disabled for the model, and not for this.
    let mut setup = Setup {
        config: setup.config.clone().with_all_tools(),
        ..setup.clone()
    };
    setup.args.disable_tool.clear();
    let mut images = Vec::new();
    for path in paths {
        let image = load_one(&setup, path).await;
        images.push(image.with_context(|| format!("cannot attach {}", path.display()))?);
    }
    Ok(images)
}

async fn load_one(setup: &Setup, path: &Path) -> Result<Content> {
    let real = path.canonicalize()?;
    let name = real.to_str().context("its name is not UTF-8")?;
    let grant: Grant = format!("read:{name}").parse()?;
    let outcome = setup
        .toolbox()?
        .allow(grant)
        .build()?
        .call("read", json!({ "path": name }))
        .await;
    ensure!(
        outcome.status == tidecell_runtime::Status::Ok,
        outcome.text()
    );
    let image = outcome
        .content
        .into_iter()
        .find(|piece| matches!(piece, Content::Image { .. }));
    image.context("it is no PNG, JPEG, GIF or WebP image")
}
