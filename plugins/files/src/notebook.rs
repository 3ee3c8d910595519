//! A Jupyter notebook as its cells and their outputs, without the pictures in Base64.

use std::io::Read;

use common::pages::{ReadArgs, page};
use serde_json::Value;
use tidecell_sdk::Result;

/// Of one output. A training log can be far longer than all the code.
const MAX_OUTPUT_BYTES: usize = 4_000;

pub fn read(mut file: impl Read, args: &ReadArgs) -> Result<String> {
    let mut json = Vec::new();
    file.read_to_end(&mut json)?;
    let why = match serde_json::from_slice::<Value>(&json) {
        Ok(notebook) => match cells(&notebook) {
            Some(cells) => return page(show(cells).as_bytes(), args),
            None => "it has no cells".into(),
        },
        Err(error) => error.to_string(),
    };
    // A merge conflict is the usual cause, and mending that takes the text.
    let text = page(json.as_slice(), args)?;
    Ok(format!(
        "[this notebook is damaged, so it is shown as it is stored: {why}]\n{text}"
    ))
}

/// Before version 4, they were in a worksheet.
fn cells(notebook: &Value) -> Option<&Vec<Value>> {
    let old = || notebook["worksheets"][0]["cells"].as_array();
    notebook["cells"].as_array().or_else(old)
}

fn show(cells: &[Value]) -> String {
    let mut text =
        String::from("[a notebook: `edit` works on its JSON, where each line is a string]\n");
    for (number, cell) in (1..).zip(cells) {
        let kind = cell["cell_type"].as_str().unwrap_or("unknown");
        let source = joined(cell.get("source").unwrap_or(&cell["input"]));
        text += &format!("[cell {number}, {kind}]\n{}\n", source.trim_end());
        for output in cell["outputs"].as_array().into_iter().flatten() {
            text += &format!("[output]\n{}\n", abridge(describe(output).trim_end()));
        }
    }
    text
}

/// Text is stored as a string, or as a list of lines.
fn joined(text: &Value) -> String {
    match text {
        Value::Array(lines) => lines.iter().filter_map(Value::as_str).collect(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

fn describe(output: &Value) -> String {
    if let Some(name) = output["ename"].as_str() {
        return format!("{name}: {}", joined(&output["evalue"]));
    }
    let Some(forms) = output["data"].as_object() else {
        return joined(&output["text"]);
    };
    if let Some(picture) = forms.keys().find(|kind| kind.starts_with("image/")) {
        return format!("[{picture}]");
    }
    let text = forms.get("text/markdown").or(forms.get("text/plain"));
    match text {
        Some(text) => joined(text),
        None => format!("[{}]", Vec::from_iter(forms.keys().cloned()).join(", ")),
    }
}

fn abridge(text: &str) -> String {
    if text.len() <= MAX_OUTPUT_BYTES {
        return text.into();
    }
    let head = text.floor_char_boundary(MAX_OUTPUT_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_OUTPUT_BYTES / 2);
    let left_out = tail - head;
    format!(
        "{}\n[{left_out} bytes are left out; `search` looks in them]\n{}",
        &text[..head],
        &text[tail..]
    )
}
