//! Runs a jq filter on a file, with jaq.

mod input;

use input::Format;
use jaq_all::data::{self, Filter, Runner};
use jaq_all::jaq_core::{load, unwrap_valr};
use jaq_all::load::FileReportsDisp;
use jaq_json::{Num, Val};
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Effect, Page, Plugin, Result, anyhow, bail};

/// An error quotes the value that it is about, which can be the whole file.
const MAX_ERROR_BYTES: usize = 400;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Query {
    /// As in `.items[] | select(.size > 3) | .name`
    filter: String,
    path: String,
    /// If the file's name does not tell
    format: Option<Format>,
    /// Give the filter one array of all the lines or documents
    slurp: Option<bool>,
    /// Give strings without quotes
    raw: Option<bool>,
    /// Results to skip
    offset: Option<usize>,
}

enum Stop {
    PageIsFull,
    BadInput(String),
    FilterFailed(String),
}

fn query(query: Query) -> Result<String> {
    let filter = compile(&query.filter)?;
    let path = &query.path;
    let format = query.format.unwrap_or_else(|| Format::of(path));
    let mut inputs = input::read(path, format).with_context(|| format!("cannot read {path}"))?;
    if query.slurp == Some(true) {
        inputs = Box::new(std::iter::once(inputs.collect()));
    }

    let mut page = Page::new("results", query.offset);
    let is_raw = query.raw == Some(true);
    let file_name = Val::from(path.clone());
    let runner = Runner::default();
    let inputs = (&file_name, inputs);
    let ran = data::run(
        &runner,
        &filter,
        Default::default(),
        inputs,
        Stop::BadInput,
        |result| {
            let value =
                unwrap_valr(result).map_err(|error| Stop::FilterFailed(error.to_string()))?;
            let goes_on = page.add(|| show(&value, is_raw));
            goes_on.then_some(()).ok_or(Stop::PageIsFull)
        },
    );
    match ran {
        Ok(()) | Err(Stop::PageIsFull) => Ok(page.finish()),
        Err(Stop::BadInput(why)) => bail!("cannot read {path}: {why}"),
        Err(Stop::FilterFailed(why)) if why.starts_with("cannot use null") => {
            bail!(
                "the filter failed: {why}. Unlike jq, jaq makes no missing parent: add `// {{}}`, or use `setpath`"
            )
        }
        Err(Stop::FilterFailed(why)) => bail!("the filter failed: {}", abridge(&why)),
    }
}

fn compile(filter: &str) -> Result<Filter> {
    let prelude = load::parse(include_str!("prelude.jq"), |parser| parser.defs());
    let definitions = jaq_all::defs().chain(prelude.context("the prelude is not valid")?);
    jaq_all::compile_with(filter, definitions, data::funs(), &[]).map_err(|files| {
        let reports = files
            .iter()
            .map(|file| FileReportsDisp::new(file).to_string());
        anyhow!(
            "the filter is not valid.\n{}",
            String::from_iter(reports).trim_end()
        )
    })
}

fn show(value: &Val, is_raw: bool) -> String {
    match value {
        Val::TStr(bytes) if is_raw => String::from_utf8_lossy(bytes).into(),
        _ => as_in_jq(value).to_string(),
    }
}

/// In jq, 8 / 2 is 4 and not 4.0.
fn as_in_jq(value: &Val) -> Val {
    match value {
        Val::Num(Num::Float(number)) if number.fract() == 0.0 && number.abs() < 1e15 => {
            Val::Num(Num::from_integral(*number as i64))
        }
        Val::Arr(items) => items.iter().map(as_in_jq).collect(),
        Val::Obj(fields) => Val::obj(
            fields
                .iter()
                .map(|(key, inner)| (key.clone(), as_in_jq(inner)))
                .collect(),
        ),
        other => other.clone(),
    }
}

fn abridge(text: &str) -> String {
    if text.len() <= MAX_ERROR_BYTES {
        return text.into();
    }
    let head = text.floor_char_boundary(MAX_ERROR_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_ERROR_BYTES / 2);
    format!("{}…{}", &text[..head], &text[tail..])
}

tidecell_sdk::export!(
    Plugin::new(
        "jq",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION")
    )
    .needs("read:.")
    .tool(
        "query",
        Effect::Reads,
        "Run a jq filter on a JSON, JSON lines, YAML or TOML file. Gives one result a line.",
        query
    )
);
