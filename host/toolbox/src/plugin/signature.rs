//! Signatures in the format of minisign.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use minisign::{PublicKey, SecretKey, SecretKeyBox, SignatureBox};
use tidecell_core::event::text::decode;

/// An author's secret key, as `minisign -G` writes it.
pub struct SigningKey(SecretKey);

impl SigningKey {
    /// `password` is asked only if the key has one.
    pub fn read(path: &Path, password: impl FnOnce() -> Result<String>) -> Result<Self> {
        let read = || {
            let text = read_lines(path)?;
            let stored = || SecretKeyBox::from_string(&text);
            match stored()?.into_unencrypted_secret_key() {
                Ok(key) => anyhow::Ok(Self(key)),
                Err(_) => Ok(Self(stored()?.into_secret_key(Some(password()?))?)),
            }
        };
        read().with_context(|| format!("cannot use {} as a secret key. `minisign -G` makes one", path.display()))
    }

    /// The text of a `.minisig` file.
    pub(super) fn sign(&self, file: &[u8]) -> Result<String> {
        Ok(minisign::sign(None, &self.0, file, None, None)?.into_string())
    }
}

fn read_lines(path: &Path) -> Result<String> {
    Ok(tidy(&decode(&std::fs::read(path)?)))
}

fn tidy(text: &str) -> String {
    text.lines().filter(|line| !line.trim().is_empty()).map(|line| format!("{line}\n")).collect()
}

/// A public key in Base64, given as that or as its file.
pub(super) fn public_key(named: &str) -> Result<String> {
    let text = read_lines(named.as_ref()).unwrap_or(named.into());
    let key = PublicKey::from_base64(text.lines().last().unwrap_or_default().trim());
    Ok(key.ok().context("--key is neither a minisign public key nor a file that holds one")?.to_base64())
}

pub(super) fn verify(key: &str, file: &[u8], signature: &str) -> Result<()> {
    let signature = SignatureBox::from_string(&tidy(signature)).ok().context("its signature is damaged")?;
    minisign::verify(&PublicKey::from_base64(key)?, &signature, Cursor::new(file), true, false, true)
        .map_err(|_| anyhow!("it is not signed by the key {key}: another key signed it, or it has changed since"))
}
