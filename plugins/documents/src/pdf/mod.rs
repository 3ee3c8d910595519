//! A PDF's text, page by page.

mod fonts;
mod lines;

use fonts::UNKNOWN;
use hayro_interpret::hayro_syntax::{LoadPdfError, Pdf};
use hayro_interpret::kurbo::{Affine, Rect};
use hayro_interpret::{Context, InterpreterCache, InterpreterSettings, interpret_page};
use lines::Reader;
use tidecell_sdk::{Result, anyhow, ensure};

use crate::{ENCRYPTED, damaged};

pub fn to_text(bytes: Vec<u8>) -> Result<String> {
    let pdf = Pdf::new(bytes).map_err(|error| match error {
        LoadPdfError::Decryption(_) => anyhow!(ENCRYPTED),
        LoadPdfError::Invalid => anyhow!(damaged(error)),
    })?;
    let count = pdf.pages().len();
    ensure!(count > 0, damaged("it has no pages"));

    let cache = InterpreterCache::new();
    let mut reader = Reader::default();
    let mut text = String::new();
    let mut has_text = false;
    for (number, page) in (1..).zip(pdf.pages().iter()) {
        let (width, height) = page.render_dimensions();
        let bounds = Rect::new(0.0, 0.0, width.into(), height.into());
        let settings = InterpreterSettings::default();
        let mut context = Context::new(Affine::IDENTITY, bounds, &cache, pdf.xref(), settings);
        interpret_page(page, &mut context, &mut reader);

        let lines = std::mem::take(&mut reader.page);
        let body = lines.text.trim();
        let unknown = body.matches(UNKNOWN).count();
        let is_readable = body.split_whitespace().flat_map(str::chars).count() > 2 * unknown;
        has_text |= is_readable;
        text += &match body {
            _ if is_readable => format!("[page {number} of {count}]\n{body}\n"),
            "" if !lines.has_drawing => format!("[page {number} of {count} is blank]\n"),
            _ => format!("[page {number} of {count} has no text that can be read without OCR]\n"),
        };
    }
    ensure!(
        has_text,
        "it has no text that can be read, as is usual for a scan. Run OCR on it, as with \
         `ocrmypdf`, or make images of its pages with `pdftoppm -png` and read those"
    );
    Ok(text)
}
