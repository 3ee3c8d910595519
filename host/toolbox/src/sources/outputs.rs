//! Keeps what a program printed that is no text, in a file that the built-in tools and the user can
//! read.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tidecell_core::event::{Content, Outcome, Status};
use tidecell_core::home::write_atomically;
use tidecell_plugin::contract::native::image;
use tidecell_plugin::sha256;

const KEPT: Duration = Duration::from_secs(7 * 86_400);
const MAX_WARNING_BYTES: usize = 4 << 10;

/// A component's outcome, and what it printed that is no text.
pub type Returned = (Outcome, Option<Vec<u8>>);

pub async fn join((mut outcome, binary): Returned, folder: &Path) -> Result<Outcome> {
    let Some(bytes) = binary else {
        return Ok(outcome);
    };
    let folder = folder.to_owned();
    tokio::task::spawn_blocking(move || attach(&mut outcome, &bytes, &folder).map(|()| outcome))
        .await?
}

/// Adds the file's path to the outcome, and the image if it is one. It blocks.
fn attach(outcome: &mut Outcome, bytes: &[u8], folder: &Path) -> Result<()> {
    for old in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if old
            .metadata()
            .and_then(|file| file.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT))
        {
            let _ = std::fs::remove_file(old.path());
        }
    }
    let (words, picture) = find_image(bytes)
        .filter(|_| outcome.status == Status::Ok)
        .unzip();
    let (words, bytes) = (
        words.unwrap_or_default(),
        &bytes[words.map_or(0, str::len)..],
    );
    let extension = match &picture {
        Some(Content::Image { media_type, .. }) => media_type.trim_start_matches("image/"),
        _ => "bin",
    };
    let path = folder.join(format!("{}.{extension}", &sha256(bytes)[..16]));
    write_atomically(&path, bytes)?;
    outcome.content.extend(
        Some(words.trim_end())
            .filter(|words| !words.is_empty())
            .map(Content::text),
    );
    outcome.content.extend(picture);
    outcome.note(&format!(
        "[Its output is {} bytes that are no text, kept in {}]",
        bytes.len(),
        path.display()
    ));
    Ok(())
}

/// An image, and the lines before it: some programs print their warnings there.
fn find_image(bytes: &[u8]) -> Option<(&str, Content)> {
    let head = bytes[..bytes.len().min(MAX_WARNING_BYTES)]
        .utf8_chunks()
        .next()?
        .valid()
        .split('\0')
        .next()?;
    let mut starts = [0]
        .into_iter()
        .chain(head.match_indices('\n').map(|(end, _)| end + 1));
    starts.find_map(|start| Some((&head[..start], image(&bytes[start..]).ok()?)))
}
