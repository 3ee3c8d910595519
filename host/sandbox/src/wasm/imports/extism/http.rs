//! An Extism plugin's requests. Its own host follows redirects, so this does too.

use std::collections::BTreeMap;

use serde::Deserialize;
use url::Url;

use crate::capability::net::NetAccess;
use crate::wasm::bindings::http::{Request, Response};
use crate::wasm::imports::http::send_whole;

const MAX_REDIRECTS: usize = 10;

/// Extism has no way to tell a plugin of this, so it ends the call.
#[derive(Debug, thiserror::Error)]
#[error("Its request failed: {0}")]
pub struct RequestFailed(String);

#[derive(Deserialize)]
struct Described {
    url: Url,
    method: Option<String>,
    #[serde(alias = "header")]
    headers: Option<BTreeMap<String, String>>,
}

fn failed(why: impl ToString) -> RequestFailed {
    RequestFailed(why.to_string())
}

/// `described` is JSON. Each redirect is put to the policy as a request of its own.
pub(super) async fn send(
    net: NetAccess,
    described: &[u8],
    body: Vec<u8>,
) -> Result<Response, RequestFailed> {
    let Described {
        mut url,
        method,
        headers,
    } = serde_json::from_slice(described).map_err(failed)?;
    let mut headers: BTreeMap<_, _> = headers
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.to_lowercase(), value))
        .collect();
    // Some APIs refuse a request without one.
    headers
        .entry("user-agent".into())
        .or_insert("tidecell-plugin".into());
    let mut request = Request {
        method: method.map_or("GET".into(), |method| method.to_uppercase()),
        url: url.to_string(),
        headers: headers.into_iter().collect(),
        body,
    };
    for _ in 0..=MAX_REDIRECTS {
        let response = send_whole(net.clone(), request.clone()).await;
        let response = response.map_err(failed)?;
        let location = response.headers.iter().find(|(name, _)| name == "location");
        let (301..=303 | 307 | 308, Some((_, location))) = (response.status, location) else {
            return Ok(response);
        };
        let next = url.join(location).map_err(failed)?;
        if next.origin() != url.origin() {
            let is_credential = |name: &str| ["authorization", "cookie"].contains(&name);
            request.headers.retain(|(name, _)| !is_credential(name));
        }
        if response.status <= 303 && request.method != "HEAD" {
            request.method = "GET".into();
            request.body.clear();
        }
        url = next;
        request.url = url.to_string();
    }
    Err(failed(format!("it redirects over {MAX_REDIRECTS} times")))
}
