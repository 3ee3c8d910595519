//! An editor's prompt, as a message.

use std::io::Write;

use agent_client_protocol::v1::schema::{ContentBlock, EmbeddedResourceResource};
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tidecell_runtime::{Content, InputKind};

use super::updates::fenced;
use crate::attachments;
use crate::setup::Setup;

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
                    if file
                        .mime_type
                        .is_some_and(|kind| kind.starts_with("image/"))
                    {
                        images.extend(decode(setup, &file.blob).await?);
                    }
                    text += &mention(&file.uri);
                }
                _ => bail!("a prompt can hold text, images and files"),
            },
            _ => bail!("a prompt can hold text, images and files"),
        }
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

/// A file by its path, with any lines that are selected in it.
fn mention(uri: &str) -> String {
    let Some((url, path)) = url::Url::parse(uri)
        .ok()
        .and_then(|url| Some((url.clone(), url.to_file_path().ok()?)))
    else {
        return format!(" {uri} ");
    };
    format!(
        " {}{} ",
        path.display(),
        url.fragment()
            .map(|lines| format!("#{lines}"))
            .unwrap_or_default()
    )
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
