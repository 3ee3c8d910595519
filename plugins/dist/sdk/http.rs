//! HTTP, in the types of the `http` crate. Clients that open sockets, such as reqwest, cannot run
//! in a plugin.
//!
//! ```no_run
//! use tidecell_sdk::http::{self, Request};
//!
//! let response = http::send(Request::get("https://example.com").body("")?)?;
//! assert!(response.status().is_success());
//! # Ok::<(), tidecell_sdk::Error>(())
//! ```

pub use ::http::{Method, Request, Response, StatusCode, header};

use crate::bindings::tidecell::tool::http as host;
use crate::{Error, Result, ensure};

/// Sends a request, and gives the whole response. It follows no redirect.
pub fn send(request: Request<impl Into<Vec<u8>>>) -> Result<Response<Vec<u8>>> {
    ensure!(
        cfg!(target_family = "wasm"),
        "a plugin can send requests only inside Tidecell"
    );
    let (head, body) = request.into_parts();
    let mut headers = Vec::new();
    for (name, value) in &head.headers {
        headers.push((name.to_string(), value.to_str()?.into()));
    }
    let request = host::Request {
        method: head.method.to_string(),
        url: head.uri.to_string(),
        headers,
        body: body.into(),
    };
    let host::Response {
        status,
        headers,
        body,
    } = host::send(&request).map_err(Error::msg)?;
    let mut response = Response::builder().status(status);
    for (name, value) in headers {
        response = response.header(name, value);
    }
    Ok(response.body(body)?)
}
