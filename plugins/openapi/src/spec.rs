//! Loads a description, and finds its operations and its server.

use percent_encoding::percent_decode_str;
use serde_json::Value;
use tidecell_sdk::http::{self, Request, header};
use tidecell_sdk::{Context, Result, anyhow, bail, ensure};
use url::Url;

use crate::variable;

const METHODS: [&str; 8] = [
    "get", "post", "put", "patch", "delete", "head", "options", "trace",
];
const MAX_REDIRECTS: usize = 5;
/// A reference can lead to itself.
const MAX_REFERENCES: usize = 20;
const MAX_SUMMARY_CHARS: usize = 120;

pub struct Spec {
    pub root: Value,
    /// Where it was fetched from, which relative servers start at.
    url: Option<Url>,
}

pub struct Operation<'a> {
    pub method: String,
    pub path: &'a str,
    pub fields: &'a Value,
    /// What all operations at its path share.
    shared: &'a Value,
}

impl Spec {
    pub fn load(source: Option<String>) -> Result<&'static Self> {
        let source = source.or_else(|| variable("OPENAPI_SPEC"));
        let source = source.context("give `spec`, the file or URL of the API's description")?;
        let spec = Self::read(&source).with_context(|| format!("cannot read {source}"))?;
        // The instance is thrown away whole, which is quicker than freeing a large description.
        Ok(Box::leak(Box::new(spec)))
    }

    fn read(source: &str) -> Result<Self> {
        let (bytes, url) = match Url::parse(source) {
            Ok(url) => download(url).map(|(bytes, url)| (bytes, Some(url)))?,
            Err(_) => (std::fs::read(source)?, None),
        };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let root: Value = if text.trim_start().starts_with('{') {
            serde_json::from_str(&text)?
        } else {
            let mut options = serde_saphyr::Options::default();
            options.strict_booleans = true;
            options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
            options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
            // The call's own limits hold, and these would refuse large descriptions.
            options.budget = None;
            serde_saphyr::from_str_with_options(&text, options)
                .map_err(|error| anyhow!("{error}"))?
        };
        ensure!(
            root["paths"].is_object(),
            "it is no OpenAPI description, as it has no `paths`"
        );
        Ok(Self { root, url })
    }

    /// What a `$ref` leads to. One that leads to another file stays as it is.
    pub fn resolve<'a>(&'a self, mut value: &'a Value) -> &'a Value {
        for _ in 0..MAX_REFERENCES {
            let pointer = value["$ref"]
                .as_str()
                .and_then(|target| target.strip_prefix('#'));
            match pointer.and_then(|pointer| {
                self.root
                    .pointer(&percent_decode_str(pointer).decode_utf8_lossy())
            }) {
                Some(target) => value = target,
                None => break,
            }
        }
        value
    }

    pub fn operations(&self) -> Vec<Operation<'_>> {
        let mut operations = Vec::new();
        for (path, shared) in self.root["paths"].as_object().into_iter().flatten() {
            let shared = self.resolve(shared);
            for method in METHODS {
                operations.extend(shared.get(method).map(|fields| Operation {
                    method: method.to_uppercase(),
                    path,
                    fields,
                    shared,
                }));
            }
        }
        operations
    }

    /// By its id, or by its method and path.
    pub fn operation(&self, name: &str) -> Result<Operation<'_>> {
        let words: Vec<_> = name.split_whitespace().collect();
        let is_meant = |operation: &Operation| match words[..] {
            [method, path] if path == operation.path => {
                method.eq_ignore_ascii_case(&operation.method)
            }
            _ => operation.id() == Some(name.trim()),
        };
        let mut meant = self.operations();
        meant.retain(is_meant);
        ensure!(
            meant.len() < 2,
            "several operations have the id `{name}`. Give the method and path"
        );
        meant
            .pop()
            .with_context(|| format!("there is no operation `{name}`. `find` lists them"))
    }

    /// An operation's own replace those of its path.
    pub fn parameters<'a>(&'a self, operation: &Operation<'a>) -> Vec<&'a Value> {
        let mut parameters = Vec::<&Value>::new();
        for holder in [operation.shared, operation.fields] {
            for listed in holder["parameters"].as_array().into_iter().flatten() {
                let new = self.resolve(listed);
                parameters.retain(|old| (&old["name"], &old["in"]) != (&new["name"], &new["in"]));
                parameters.push(new);
            }
        }
        parameters
    }

    /// The URL that an operation's path is added to.
    pub fn server(&self, operation: &Operation) -> Result<Url> {
        let holders = [operation.fields, operation.shared, &self.root];
        let server = holders.iter().find_map(|holder| holder["servers"].get(0));
        let base_path = self.root["basePath"].as_str().unwrap_or("/");
        let text = match (server, self.root["host"].as_str()) {
            (Some(server), _) => with_defaults(server),
            (None, Some(host)) => {
                let schemes = self.root["schemes"].as_array();
                let is_secure = schemes.is_none_or(|schemes| schemes.contains(&"https".into()));
                format!(
                    "{}://{host}{base_path}",
                    if is_secure { "https" } else { "http" }
                )
            }
            (None, None) => base_path.into(),
        };
        let url = Url::options().base_url(self.url.as_ref()).parse(&text);
        url.map_err(|_| {
            anyhow!("the description's server is `{text}`, which is no whole URL. Give `server`")
        })
    }
}

fn with_defaults(server: &Value) -> String {
    let mut url = server["url"].as_str().unwrap_or_default().to_owned();
    for (name, variable) in server["variables"].as_object().into_iter().flatten() {
        url = url.replace(&format!("{{{name}}}"), &plain(&variable["default"]));
    }
    url
}

/// A string without its quotes, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// The start of a text, on one line.
pub fn brief(text: &Value, most_chars: usize) -> String {
    let words = text.as_str().unwrap_or_default().split_whitespace();
    let line = Vec::from_iter(words.take(most_chars)).join(" ");
    match line.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// Also gives the URL that it came from in the end.
fn download(mut url: Url) -> Result<(Vec<u8>, Url)> {
    for _ in 0..=MAX_REDIRECTS {
        let request = Request::get(url.as_str()).header(header::USER_AGENT, "tidecell");
        let response = http::send(request.body("")?)?;
        let status = response.status();
        match response.headers().get(header::LOCATION) {
            Some(location) if status.is_redirection() => url = url.join(location.to_str()?)?,
            _ if status.is_success() => return Ok((response.into_body(), url)),
            _ => bail!("the server answered with HTTP {status}"),
        }
    }
    bail!("it redirects over {MAX_REDIRECTS} times")
}

impl Operation<'_> {
    fn id(&self) -> Option<&str> {
        self.fields["operationId"].as_str()
    }

    /// As in `GET /pets listPets: List all pets`.
    pub fn headline(&self) -> String {
        let mut line = format!("{} {}", self.method, self.path);
        if let Some(id) = self.id() {
            line += &format!(" {id}");
        }
        let summary = self
            .fields
            .get("summary")
            .unwrap_or(&self.fields["description"]);
        let summary = brief(summary, MAX_SUMMARY_CHARS);
        if !summary.is_empty() {
            line += &format!(": {summary}");
        }
        if self.fields["deprecated"] == true {
            line += " (deprecated)";
        }
        line
    }
}
