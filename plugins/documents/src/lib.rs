//! The part of `read` that opens documents. The `files` plugin hands its call over to this one.

mod pdf;
mod sheets;

use std::path::Path;

use anydoc::{ConvertError, Format};
use common::pages::{ReadArgs, page};
use common::paths;
use tidecell_sdk::{Context, Effect, Error, Plugin, Result, anyhow, bail, ensure};

/// It is parsed whole, in several times that much memory.
const MAX_BYTES: u64 = 256 << 20;
const NO_TEXT: &str = "[this document holds no text]";
const ENCRYPTED: &str = "it is encrypted. Ask for a copy that opens without a password";

fn read(args: ReadArgs) -> Result<String> {
    let path = paths::expand(&args.path);
    let text = to_text(Path::new(&path)).with_context(|| format!("cannot read {path}"))?;
    page(text.as_bytes(), &args)
}

fn to_text(path: &Path) -> Result<String> {
    ensure!(
        path.metadata()?.len() <= MAX_BYTES,
        "it is a document of over {} MiB. Split it first",
        MAX_BYTES >> 20
    );
    let bytes = std::fs::read(path)?;
    let Some(format) = Format::from_bytes(&bytes).or_else(|| Format::from_path(path)) else {
        bail!(
            "it is a binary file of {} bytes, and no document",
            bytes.len()
        );
    };
    match format {
        Format::Pdf => pdf::to_text(bytes),
        Format::Excel | Format::Ods => sheets::to_text(&bytes, format),
        _ => to_markdown(&bytes, format),
    }
}

fn to_markdown(bytes: &[u8], format: Format) -> Result<String> {
    match anydoc::to_markdown_bytes(bytes, format) {
        Ok(text) if text.trim().is_empty() => Ok(NO_TEXT.into()),
        Ok(text) => Ok(text),
        Err(ConvertError::Malformed { detail, .. }) if detail.contains("no slide list") => {
            Ok(NO_TEXT.into())
        }
        Err(error) => Err(explain(error)),
    }
}

fn explain(error: ConvertError) -> Error {
    match error {
        ConvertError::Encrypted => anyhow!(ENCRYPTED),
        ConvertError::ResourceLimit { detail, .. } => {
            anyhow!("it unpacks to too much ({detail}). Split it first")
        }
        ConvertError::Unsupported(what) => {
            anyhow!("its format is not supported ({what}). Save it in a current one")
        }
        other => anyhow!(damaged(other)),
    }
}

fn damaged(error: impl std::fmt::Display) -> String {
    format!("it is damaged or cut short ({error}). Download or save it again")
}

tidecell_sdk::export!(
    Plugin::new(
        "documents",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION")
    )
    .tool("read", Effect::Reads, "Read a document.", read)
);
