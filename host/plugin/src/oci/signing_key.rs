//! Signs what is pushed, in the format of minisign.

use std::path::Path;

use anyhow::{Context, Result};
use minisign::{SecretKey, SecretKeyBox};

use crate::signature::read_lines;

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
        read().with_context(|| {
            format!(
                "cannot use {} as a secret key. `minisign -G` makes one",
                path.display()
            )
        })
    }

    /// The text of a `.minisig` file.
    pub(super) fn sign(&self, file: &[u8]) -> Result<String> {
        Ok(minisign::sign(None, &self.0, file, None, None)?.into_string())
    }
}
