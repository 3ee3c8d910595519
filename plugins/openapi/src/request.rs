//! Makes an operation's request. What does not fit the description is refused before it is sent.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};
use tidecell_sdk::http::{Request, header};
use tidecell_sdk::{Context, Result, bail, ensure};
use url::Url;

use crate::body::{self, bracketed};
use crate::spec::{Operation, Spec, plain};
use crate::{Call, variable};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub type Pairs = Vec<(String, String)>;

/// The parameters' values, by where they go.
#[derive(Default)]
struct Placed {
    path: String,
    query: Pairs,
    headers: Pairs,
    cookies: Vec<String>,
    /// Swagger 2 describes a form's fields as parameters.
    form: Map<String, Value>,
}

pub fn build(spec: &Spec, operation: &Operation, call: &Call) -> Result<Request<Vec<u8>>> {
    let placed = place(spec, operation, call.parameters.clone().unwrap_or_default())?;
    let mut url = match call.server.clone().or_else(|| variable("OPENAPI_SERVER")) {
        Some(server) => Url::parse(&server).context("`server` is no whole URL")?,
        None => spec.server(operation)?,
    };
    url.set_path(&format!(
        "{}{}",
        url.path().trim_end_matches('/'),
        placed.path
    ));
    if !placed.query.is_empty() {
        url.query_pairs_mut().extend_pairs(placed.query);
    }
    let mut request = Request::builder()
        .method(&*operation.method)
        .uri(url.as_str())
        .header(header::USER_AGENT, "tidecell");
    if !placed
        .headers
        .iter()
        .any(|(name, _)| name.eq_ignore_ascii_case("accept"))
    {
        request = request.header(header::ACCEPT, "application/json, */*;q=0.5");
    }
    for (name, value) in placed.headers {
        request = request.header(name, value);
    }
    if !placed.cookies.is_empty() {
        request = request.header(header::COOKIE, placed.cookies.join("; "));
    }

    let mut bytes = Vec::new();
    if let Some(body) = body::encode(spec, operation, call.body.as_ref(), placed.form)? {
        request = request.header(header::CONTENT_TYPE, body.content_type);
        bytes = body.bytes;
    }
    request
        .body(bytes)
        .context("a parameter cannot be a header")
}

fn place(spec: &Spec, operation: &Operation, mut given: Map<String, Value>) -> Result<Placed> {
    given.retain(|_, value| !value.is_null());
    let mut placed = Placed {
        // Some descriptions tell two operations at one path apart by a fragment.
        path: operation.path.split('#').next().unwrap_or_default().into(),
        ..Placed::default()
    };
    let mut parameters = spec.parameters(operation);
    parameters.retain(|parameter| parameter["in"] != "body");
    let names: Vec<_> = parameters
        .iter()
        .filter_map(|parameter| parameter["name"].as_str())
        .collect();
    let is_known =
        |name: &str| names.contains(&name) || operation.path.contains(&format!("{{{name}}}"));
    if let Some(unknown) = given.keys().find(|name| !is_known(name)) {
        bail!(
            "this operation has no parameter `{unknown}`. It has: {}",
            names.join(", ")
        );
    }
    for parameter in parameters {
        let name = parameter["name"].as_str().unwrap_or_default();
        let Some(value) = given.get(name) else {
            ensure!(
                parameter["required"] != true,
                "the parameter `{name}` is required"
            );
            continue;
        };
        match parameter["in"].as_str() {
            Some("query") => placed
                .query
                .extend(query_pairs(spec, parameter, name, value)),
            Some("header") => placed.headers.push((name.into(), joined(value, ","))),
            Some("cookie") => placed.cookies.push(format!("{name}={}", escaped(value))),
            Some("formData") => _ = placed.form.insert(name.into(), value.clone()),
            _ => {}
        }
    }
    for (name, value) in &given {
        let hole = format!("{{{name}}}");
        let segment = escaped(value);
        // Each would make it a request for another path.
        let is_segment = !["", ".", ".."].contains(&&*segment);
        ensure!(
            is_segment || !placed.path.contains(&hole),
            "`{name}` cannot be `{segment}`"
        );
        placed.path = placed.path.replace(&hole, &segment);
    }
    ensure!(
        !placed.path.contains('{'),
        "a parameter of {} is missing",
        placed.path
    );
    Ok(placed)
}

fn escaped(value: &Value) -> String {
    match value {
        Value::Array(items) => Vec::from_iter(items.iter().map(escaped)).join(","),
        other => utf8_percent_encode(&plain(other), RESERVED).to_string(),
    }
}

fn joined(value: &Value, separator: &str) -> String {
    match value {
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(separator),
        other => plain(other),
    }
}

fn query_pairs(spec: &Spec, parameter: &Value, name: &str, value: &Value) -> Pairs {
    let is_swagger = spec.root.get("swagger").is_some();
    let style = parameter["style"]
        .as_str()
        .or(parameter["collectionFormat"].as_str());
    let style = style.unwrap_or(if is_swagger { "csv" } else { "form" });
    let explodes = parameter["explode"]
        .as_bool()
        .unwrap_or(["form", "multi"].contains(&style));
    let separator = match style {
        "spaceDelimited" | "ssv" => " ",
        "pipeDelimited" | "pipes" => "|",
        "tsv" => "\t",
        _ => ",",
    };
    match value {
        _ if parameter.get("content").is_some() => vec![(name.into(), plain(value))],
        _ if style == "deepObject" => bracketed(name, value),
        Value::Array(items) if explodes => items
            .iter()
            .map(|item| (name.into(), plain(item)))
            .collect(),
        Value::Object(fields) if explodes => fields
            .iter()
            .map(|(key, item)| (key.clone(), plain(item)))
            .collect(),
        Value::Object(fields) => {
            let parts = fields
                .iter()
                .flat_map(|(key, item)| [key.clone(), plain(item)]);
            vec![(name.into(), Vec::from_iter(parts).join(separator))]
        }
        _ => vec![(name.into(), joined(value, separator))],
    }
}
