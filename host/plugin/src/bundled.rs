//! The components that the binary holds compressed: Tidecell's own plugins, which install with no
//! network, and the part of `read` that opens documents.

use std::io::Read;

use anyhow::{Context, Result};
use flate2::read::GzDecoder;

pub(super) const SCHEME: &str = "bundled:";

macro_rules! compressed {
    ($name:literal) => {
        include_bytes!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/assets/dist/",
            $name,
            ".wasm.gz"
        ))
    };
}

static PLUGINS: [(&str, &[u8]); 5] = [
    ("ast", compressed!("ast")),
    ("jq", compressed!("jq")),
    ("openapi", compressed!("openapi")),
    ("sqlite", compressed!("sqlite")),
    ("websearch", compressed!("websearch")),
];
pub(super) static DOCUMENT_READER: &[u8] = compressed!("documents");

pub(super) fn find(name: &str) -> Result<&'static [u8]> {
    let found = PLUGINS.iter().find(|(own, _)| *own == name);
    let found =
        found.context("this Tidecell holds no such plugin. See `tidecell plugin search`")?;
    Ok(found.1)
}

/// It blocks.
pub(super) fn unpack(compressed: &[u8]) -> Result<Vec<u8>> {
    let mut component = Vec::new();
    GzDecoder::new(compressed).read_to_end(&mut component)?;
    Ok(component)
}
