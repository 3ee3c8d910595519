//! `tidecell:tool/http`.

use http_body_util::{BodyExt, Full};

use crate::capability::net::{NetAccess, NetError};
use crate::wasm::bindings::http::{Host, Request, Response};
use crate::wasm::state::GuestState;

impl Host for GuestState {
    async fn send(&mut self, request: Request) -> wasmtime::Result<Result<Response, String>> {
        let _pause = self.ticking.pause();
        Ok(send(self.net.clone(), request)
            .await
            .map_err(|error| error.to_string()))
    }
}

async fn send(
    net: NetAccess,
    Request {
        method,
        url,
        headers,
        body,
    }: Request,
) -> Result<Response, NetError> {
    let url = url::Url::parse(&url)
        .map_err(|error| NetError::Broken(format!("the URL is not valid: {error}")))?;
    let mut request = http::Request::builder().method(&*method).uri(url.as_str());
    // The host frames the body.
    let is_framing = |name: &str| {
        ["content-length", "transfer-encoding", "connection"].contains(&&*name.to_lowercase())
    };
    for (name, value) in headers.into_iter().filter(|(name, _)| !is_framing(name)) {
        request = request.header(name, value);
    }
    if !body.is_empty() || ["POST", "PUT", "PATCH"].contains(&&*method) {
        request = request.header(http::header::CONTENT_LENGTH, body.len());
    }
    let body = Full::from(body)
        .map_err(|never| match never {})
        .boxed_unsync();
    let (head, body) = net
        .send(request.body(body).map_err(NetError::broken)?)
        .await?
        .into_parts();
    let headers = head.headers.iter().map(|(name, value)| {
        (
            name.to_string(),
            String::from_utf8_lossy(value.as_bytes()).into(),
        )
    });
    let headers = headers.collect();
    Ok(Response {
        status: head.status.as_u16(),
        headers,
        body: body.collect().await?.to_bytes().into(),
    })
}
