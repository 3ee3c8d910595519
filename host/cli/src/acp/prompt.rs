//! An editor's prompt, as a message.

use std::io::Write;
use std::path::PathBuf;

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, AvailableCommandsUpdate, BlobResourceContents,
    ContentBlock, EmbeddedResourceResource, SessionId, SessionNotification, SessionUpdate,
    UnstructuredCommandInput,
};
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tidecell_runtime::{Content, InputKind, NamedPrompt, text};

use crate::formatting::fenced;
use crate::setup::Setup;
use crate::{attachments, prompts};

/// Zed refuses a `/name` that is not listed here.
pub fn commands(session: SessionId, prompts: &[NamedPrompt]) -> SessionNotification {
    let mut commands = vec![AvailableCommand::new("compact", "Summarise older turns")];
    for (name, prompt) in prompts::listed(prompts, &["compact"]) {
        let hint = prompt.argument_hint().unwrap_or("anything to add");
        let input = AvailableCommandInput::Unstructured(UnstructuredCommandInput::new(hint));
        commands.push(AvailableCommand::new(name, prompt.description()).input(input));
    }
    let update = AvailableCommandsUpdate::new(commands);
    SessionNotification::new(session, SessionUpdate::AvailableCommandsUpdate(update))
}

pub async fn read(setup: &Setup, blocks: Vec<ContentBlock>) -> Result<InputKind> {
    let mut text = String::new();
    let mut context = String::new();
    let mut images = Vec::new();
    for block in blocks {
        match block {
            ContentBlock::Text(words) => text += &words.text,
            ContentBlock::Image(image) => images.extend(decode(setup, &image.data).await?),
            ContentBlock::ResourceLink(link) => text += &mention(&link.uri),
            ContentBlock::Resource(embedded) => match embedded.resource {
                EmbeddedResourceResource::TextResourceContents(file) => {
                    let name = mention(&file.uri);
                    context += &format!("\n\n{}:\n{}", name.trim(), fenced(&file.text));
                    text += &name;
                }
                EmbeddedResourceResource::BlobResourceContents(file) => {
                    let name = mention(&file.uri);
                    let kind = file.mime_type.as_deref().unwrap_or_default();
                    if kind.starts_with("image/") && kind != "image/svg+xml" {
                        images.extend(decode(setup, &file.blob).await?);
                    } else if let Some(words) = text_of(&file)? {
                        context += &format!("\n\n{}:\n{}", name.trim(), fenced(&words));
                    }
                    text += &name;
                }
                _ => bail!("a prompt can hold text, images and files"),
            },
            _ => bail!("a prompt can hold text, images and files"),
        }
    }
    if text.trim() == "/compact" && images.is_empty() {
        return Ok(InputKind::Compact);
    }
    if text.trim().is_empty() {
        ensure!(!images.is_empty(), "the prompt is empty");
        text = "[image]".into();
    }
    Ok(InputKind::message_with_images(
        format!("{}{context}", text.trim()),
        images,
    ))
}

/// `None` for a binary file that the model can find on the disk.
fn text_of(file: &BlobResourceContents) -> Result<Option<String>> {
    let bytes = BASE64_STANDARD.decode(&file.blob);
    let bytes = bytes.with_context(|| format!("{} is not in base64", file.uri))?;
    let words = text::decode(&bytes);
    if !words.contains('\0') && !bytes.starts_with(b"%PDF") {
        return Ok(Some(words.into()));
    }
    ensure!(
        path_of(&file.uri).is_some_and(|path| path.is_file()),
        "{} is neither text nor an image. Save it in the project, and mention it there",
        file.uri
    );
    Ok(None)
}

fn path_of(uri: &str) -> Option<PathBuf> {
    let url = url::Url::parse(uri)
        .ok()
        .filter(|url| url.scheme() == "file")?;
    url.to_file_path().ok()
}

/// A file by its path, with any lines that are selected in it.
fn mention(uri: &str) -> String {
    let Some(path) = path_of(uri) else {
        return format!(" {uri} ");
    };
    let lines = uri.find('#').map_or("", |start| &uri[start..]);
    format!(" {}{lines} ", path.display())
}

/// By way of a file, so that it is checked and scaled as any other.
async fn decode(setup: &Setup, base64: &str) -> Result<Vec<Content>> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(
        &BASE64_STANDARD
            .decode(base64)
            .context("an image is not in base64")?,
    )?;
    attachments::load(setup, &[file.path().into()]).await
}
