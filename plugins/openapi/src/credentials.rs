//! Puts a credential where the description wants it. It is a stand-in, which the host replaces.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tidecell_sdk::http::{Request, header};
use tidecell_sdk::{Context, Result, bail};

use crate::spec::{Operation, Spec};
use crate::variable;

/// Says whether it has added one. `secret` names the variable, and is empty for none.
pub fn add(
    spec: &Spec,
    operation: &Operation,
    secret: Option<&str>,
    request: &mut Request<Vec<u8>>,
) -> Result<bool> {
    let token = match secret {
        None => variable("OPENAPI_TOKEN"),
        Some("") => None,
        Some(name) => Some(
            variable(name)
                .with_context(|| format!("the user has not granted secret:{name}@HOST"))?,
        ),
    };
    let Some(token) = token else {
        return Ok(false);
    };
    let schemes = schemes(spec, operation);
    let is_open = operation.fields["security"]
        .as_array()
        .is_some_and(Vec::is_empty);
    if is_open && secret.is_none() {
        return Ok(false);
    }
    let usable = schemes.iter().find(|scheme| scheme["in"] != "query");
    // Many descriptions name no scheme, and their APIs take a bearer token.
    let scheme = match usable {
        Some(scheme) => scheme,
        None if schemes.is_empty() => &Value::Null,
        None => bail!(
            "this API takes its key in the URL, where Tidecell never puts a secret. Give `secret` as \"\" to send none"
        ),
    };
    let name = scheme["name"].as_str().unwrap_or_default();
    let is_basic = scheme["type"] == "basic"
        || scheme["scheme"]
            .as_str()
            .is_some_and(|kind| kind.eq_ignore_ascii_case("basic"));
    let (name, value) = match scheme["in"].as_str() {
        Some("header") if scheme["type"] == "apiKey" => (name.parse()?, token),
        Some("cookie") => (header::COOKIE, format!("{name}={token}")),
        _ if is_basic => {
            let login = match variable("OPENAPI_USER") {
                Some(user) => format!("{user}:{token}"),
                None => format!("{token}:"),
            };
            (
                header::AUTHORIZATION,
                format!("Basic {}", BASE64_STANDARD.encode(login)),
            )
        }
        _ => (header::AUTHORIZATION, format!("Bearer {token}")),
    };
    request.headers_mut().append(name, value.parse()?);
    Ok(true)
}

/// Those that the operation names, or else all that there are.
fn schemes<'a>(spec: &'a Spec, operation: &Operation) -> Vec<&'a Value> {
    let defined = spec.root["components"]["securitySchemes"].as_object();
    let Some(defined) = defined.or(spec.root["securityDefinitions"].as_object()) else {
        return Vec::new();
    };
    let choices = operation.fields["security"]
        .as_array()
        .or(spec.root["security"].as_array());
    let names = choices
        .into_iter()
        .flatten()
        .filter_map(Value::as_object)
        .flat_map(|choice| choice.keys());
    let mut schemes: Vec<_> = names.filter_map(|name| defined.get(name)).collect();
    if schemes.is_empty() {
        schemes.extend(defined.values());
    }
    schemes
        .into_iter()
        .map(|scheme| spec.resolve(scheme))
        .collect()
}
