//! The `read` tool: it tells what kind of file it has, and gives a page of it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use common::lines::{CrAsLf, has_cr_endings};
use common::pages::{ReadArgs, page};
use common::paths;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;
use tidecell_sdk::{Content, Context, Result, bail, calls, ensure};

use crate::{notebook, picture};

const BUFFER_BYTES: usize = 64 << 10;
const DOCUMENT_EXTENSIONS: [&str; 15] = [
    "doc", "docm", "docx", "epub", "odp", "ods", "odt", "pdf", "ppt", "pptm", "pptx", "xls",
    "xlsb", "xlsm", "xlsx",
];

pub fn run(args: ReadArgs) -> Result<Vec<Content>> {
    let path = paths::expand(&args.path);
    let file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(paths::missing(&path)),
        opened => opened.with_context(|| format!("cannot read {path}"))?,
    };
    let metadata = file.metadata()?;
    ensure!(
        !metadata.is_dir(),
        "{path} is a folder. List it with `search`, giving only `path`."
    );

    let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
    let start = file.fill_buf()?;
    if let Some(format) = picture::format(start) {
        return picture::read(file, format)
            .with_context(|| format!("cannot read the image {path}"));
    }
    let extension = Path::new(&path).extension().unwrap_or_default();
    let extension = extension.to_string_lossy().to_lowercase();
    if is_document(start, &extension) {
        calls::hand_over();
        return Ok(Vec::new());
    }
    let text = if Encoding::for_bom(start).is_none() && is_binary(start) {
        format!("{path} is a binary file of {} bytes.", metadata.len())
    } else {
        let mut decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file);
        let mut head = Vec::new();
        (&mut decoded)
            .take(BUFFER_BYTES as u64)
            .read_to_end(&mut head)?;
        let whole = head.as_slice().chain(decoded);
        let lines: Box<dyn Read> = if has_cr_endings(&head) {
            Box::new(CrAsLf(whole))
        } else {
            Box::new(whole)
        };
        if extension == "ipynb" {
            notebook::read(lines, &args)?
        } else {
            page(BufReader::with_capacity(BUFFER_BYTES, lines), &args)?
        }
    };
    Ok(vec![Content::Text(text)])
}

/// Text under a document's name, such as a pointer of Git LFS, is read as text.
fn is_document(start: &[u8], extension: &str) -> bool {
    let holds = |bytes: &[u8]| memmem::find(start, bytes).is_some();
    let is_office = start.starts_with(b"PK\x03\x04")
        && (holds(b"[Content_Types].xml") || holds(b"mimetypeapplication/"));
    start.starts_with(b"%PDF-")
        || is_office
        || (extension == "pdf" && holds(b"%PDF-"))
        || (DOCUMENT_EXTENSIONS.contains(&extension) && is_binary(start))
}

/// As `search` judges it: source code may hold a few zero bytes, but not in its first ones.
fn is_binary(start: &[u8]) -> bool {
    let zeros: Vec<_> = memchr::memchr_iter(0, start).take(9).collect();
    let is_utf8 = || {
        str::from_utf8(start)
            .err()
            .is_none_or(|error| error.error_len().is_none())
    };
    zeros
        .first()
        .is_some_and(|first| *first < 16 || zeros.len() > 8 || !is_utf8())
}
