//! Checks signatures in the format of minisign.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use minisign_verify::{PublicKey, Signature};
use tidecell_core::event::text::decode;

pub(super) fn read_lines(path: &Path) -> Result<String> {
    Ok(tidy(&decode(&std::fs::read(path)?)))
}

fn tidy(text: &str) -> String {
    text.lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| format!("{line}\n"))
        .collect()
}

/// A public key in Base64, given as that or as its file.
pub(super) fn public_key(named: &str) -> Result<String> {
    let text = read_lines(named.as_ref()).unwrap_or(named.into());
    let key = text.lines().last().unwrap_or_default().trim();
    PublicKey::from_base64(key)
        .ok()
        .context("--key is neither a minisign public key nor a file that holds one")?;
    Ok(key.into())
}

pub(super) fn verify(key: &str, file: &[u8], signature: &str) -> Result<()> {
    let signature = Signature::decode(&tidy(signature))
        .ok()
        .context("its signature is damaged")?;
    PublicKey::from_base64(key)?
        .verify(file, &signature, true)
        .map_err(|_| {
            anyhow!(
                "it is not signed by the key {key}: another key signed it, or it has changed since"
            )
        })
}
