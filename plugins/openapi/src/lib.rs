//! Any REST API, from its description in OpenAPI 3 or Swagger 2.

mod body;
mod credentials;
mod request;
mod response;
mod shapes;
mod spec;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use spec::{Operation, Spec};
use tidecell_sdk::{Effect, Page, Plugin, Result, anyhow, http};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Find {
    /// The description's file or URL, unless the user has set one
    spec: Option<String>,
    /// Omit to list all
    words: Option<String>,
    /// Operations to skip
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Describe {
    spec: Option<String>,
    /// Its id, or as in `GET /pets/{id}`
    operation: String,
    /// Lines to skip
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Call {
    spec: Option<String>,
    operation: String,
    /// Those of the path, query and headers, by name
    parameters: Option<Map<String, Value>>,
    body: Option<Value>,
    /// In place of the description's base URL
    server: Option<String>,
    /// The variable that holds the credential, if it is not OPENAPI_TOKEN
    secret: Option<String>,
    /// Keep only these of a JSON answer, as in `items.owner.name`
    fields: Option<Vec<String>>,
    /// Bytes of the answer to skip
    offset: Option<usize>,
}

fn find(args: Find) -> Result<String> {
    let spec = Spec::load(args.spec)?;
    let words = args.words.unwrap_or_default().to_lowercase();
    let words: Vec<_> = words.split_whitespace().collect();
    let mut scored: Vec<_> = spec
        .operations()
        .into_iter()
        .map(|operation| (relevance(&operation, &words), operation))
        .collect();
    let most_words = scored
        .iter()
        .map(|((matched, _), _)| *matched)
        .max()
        .unwrap_or(0);
    scored
        .retain(|((matched, _), _)| *matched == most_words && (most_words > 0 || words.is_empty()));
    if !words.is_empty() {
        scored.sort_by_key(|((_, in_headline), operation)| {
            (std::cmp::Reverse(*in_headline), operation.path.len())
        });
    }
    let mut page = Page::new("operations", args.offset);
    for (_, operation) in scored {
        page.add(|| operation.headline());
    }
    Ok(page.finish())
}

/// How many of the words it has, and how many of those are in its headline.
fn relevance(operation: &Operation, words: &[&str]) -> (usize, usize) {
    if words.is_empty() {
        return (0, 0);
    }
    let headline = operation.headline().to_lowercase();
    let fields = operation.fields;
    let all = format!("{headline} {} {}", fields["tags"], fields["description"]).to_lowercase();
    // So that `pets` finds `pet`.
    let count = |text: &str| {
        words
            .iter()
            .filter(|word| text.contains(word.strip_suffix('s').unwrap_or(word)))
            .count()
    };
    (count(&all), count(&headline))
}

fn describe(args: Describe) -> Result<String> {
    let spec = Spec::load(args.spec)?;
    let mut page = Page::new("lines", args.offset);
    for line in shapes::describe(spec, &spec.operation(&args.operation)?).lines() {
        page.add(|| line.into());
    }
    Ok(page.finish())
}

fn call(args: Call) -> Result<String> {
    let spec = Spec::load(args.spec.clone())?;
    let operation = spec.operation(&args.operation)?;
    let mut request = request::build(spec, &operation, &args)?;
    let has_credential = credentials::add(spec, &operation, args.secret.as_deref(), &mut request)?;
    let origin = request
        .uri()
        .authority()
        .map(ToString::to_string)
        .unwrap_or_default();
    let can_repeat = request.method().is_safe();
    let response = http::send(request)?;
    let text = response::show(&response, &args, can_repeat);
    match response.status().as_u16() {
        401 | 403 if !has_credential => Err(anyhow!(
            "{text}\nNo credential was sent. The user can grant one, as secret:OPENAPI_TOKEN@{origin}"
        )),
        400.. => Err(anyhow!(text)),
        _ => Ok(text),
    }
}

/// A setting, or a variable that the user has granted.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

tidecell_sdk::export!(
    Plugin::new(
        "openapi",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION")
    )
    .needs("read:.")
    .tool(
        "find",
        Effect::Reads,
        "Find a REST API's operations in its OpenAPI description.",
        find
    )
    .tool(
        "describe",
        Effect::Reads,
        "Show an operation's parameters, body and answer.",
        describe
    )
    .tool("call", Effect::Acts, "Call an operation.", call)
);
