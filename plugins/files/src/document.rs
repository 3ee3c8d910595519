//! A text file as its owner saved it: the encoding, BOM and line endings that a change must keep.

use common::lines::{has_cr_endings, replace_byte};
use common::paths::missing;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use tidecell_sdk::{Context, Result, anyhow, bail, ensure, files};

/// Bounded by what a guest may hand to the host in one piece.
const MAX_BYTES: u64 = 60 << 20;
/// A try fails only because another writer's succeeded.
const MAX_TRIES: u32 = 200;

#[derive(Clone)]
pub struct Document {
    /// The text without its BOM. UTF-16 is held as UTF-8, and CR endings as LF; anything else is
    /// untouched.
    pub body: Vec<u8>,
    pub has_cr_endings: bool,
    bom: Vec<u8>,
    pub stamp: String,
}

impl Document {
    /// Changes a file, and gives the change's report. If another program writes the file first, it
    /// starts over.
    pub fn change(path: &str, change: impl Fn(&mut Self) -> Result<String>) -> Result<String> {
        let mut document = Self::open(path)?;
        for _ in 0..MAX_TRIES {
            let report = change(&mut document)?;
            let stamp = std::mem::take(&mut document.stamp);
            let Err(why) = files::replace(path, &document.into_bytes()?, Some(&stamp)) else {
                return Ok(report);
            };
            document = Self::open(path)?;
            ensure!(document.stamp != stamp, why);
        }
        bail!("another program keeps changing {path}. Stop it, and repeat the change.")
    }

    pub fn open(path: &str) -> Result<Self> {
        let size = match std::fs::metadata(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => bail!(missing(path)),
            Ok(metadata) if metadata.is_dir() => bail!("{path} is a folder. Name a file in it."),
            found => found.map_or(0, |metadata| metadata.len()),
        };
        ensure!(
            size <= MAX_BYTES,
            "{path} is over {} MiB. Change it with `shell`.",
            MAX_BYTES >> 20
        );
        let files::Snapshot { contents, stamp } = files::read(path).map_err(|why| anyhow!(why))?;
        Self::from_bytes(contents, stamp, path)
    }

    pub fn from_bytes(mut body: Vec<u8>, stamp: String, path: &str) -> Result<Self> {
        let bom: Vec<u8> = body
            .drain(..Encoding::for_bom(&body).map_or(0, |(_, length)| length))
            .collect();
        if let Some(encoding) = utf16_of(&bom) {
            let text = encoding.decode_without_bom_handling_and_without_replacement(&body);
            let text =
                text.with_context(|| format!("{path} is damaged UTF-16. Change it with `shell`."))?;
            body = text.into_owned().into();
        }
        let has_cr_endings = has_cr_endings(&body);
        if has_cr_endings {
            replace_byte(&mut body, b'\r', b'\n');
        }
        Ok(Self {
            body,
            has_cr_endings,
            bom,
            stamp,
        })
    }

    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        if self.has_cr_endings {
            replace_byte(&mut self.body, b'\n', b'\r');
        }
        let mut bytes = self.bom;
        match utf16_of(&bytes) {
            Some(encoding) => {
                let order = if encoding == UTF_16LE {
                    u16::to_le_bytes
                } else {
                    u16::to_be_bytes
                };
                bytes.extend(str::from_utf8(&self.body)?.encode_utf16().flat_map(order));
            }
            None => bytes.extend(self.body),
        }
        Ok(bytes)
    }

    pub fn is_utf8(&self) -> bool {
        str::from_utf8(&self.body).is_ok()
    }

    /// Refuses text that could be written only in a guessed encoding.
    pub fn check_can_hold(&self, text: &str, path: &str) -> Result<()> {
        match text.chars().find(|c| !c.is_ascii()) {
            Some(c) if !self.has_bom() && !self.is_utf8() => bail!(
                "{path} is not UTF-8, and no BOM names its encoding, so only ASCII can be written \
                 to it, not `{c}`. Leave that out or use an escape, or first convert the file \
                 with `iconv`."
            ),
            _ if text.contains('\u{fffd}') && !self.is_utf8() => {
                bail!(
                    "in {path}, \u{fffd} stands for bytes that it would destroy. Keep it out of \
                     the text that changes."
                )
            }
            _ => Ok(()),
        }
    }

    pub fn has_bom(&self) -> bool {
        !self.bom.is_empty()
    }
}

fn utf16_of(bom: &[u8]) -> Option<&'static Encoding> {
    Encoding::for_bom(bom)
        .map(|(encoding, _)| encoding)
        .filter(|encoding| [UTF_16LE, UTF_16BE].contains(encoding))
}
