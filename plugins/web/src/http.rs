//! One blocking GET over `wasi:http`.

use tidecell_sdk::{Result, anyhow, bail};
use url::{Position, Url};
use wasip2::http::outgoing_handler;
use wasip2::http::types::{ErrorCode, Fields, IncomingResponse, OutgoingRequest, Scheme};
use wasip2::io::streams::StreamError;

/// More than a model can read, and within the default limit on a result.
const MAX_BODY_BYTES: usize = 2 << 20;

pub struct Response(IncomingResponse);

pub fn get(url: &Url) -> Result<Response> {
    let scheme = match url.scheme() {
        "http" => Scheme::Http,
        "https" => Scheme::Https,
        _ => bail!("only http and https URLs can be fetched"),
    };
    let request = OutgoingRequest::new(Fields::from_list(&[
        ("user-agent".into(), "tidecell".into()),
        (
            "accept".into(),
            "text/markdown, text/html, */*;q=0.8".into(),
        ),
    ])?);
    request
        .set_scheme(Some(&scheme))
        .and(request.set_authority(Some(&url[Position::BeforeHost..Position::AfterPort])))
        .and(request.set_path_with_query(Some(&url[Position::BeforePath..Position::AfterQuery])))
        .map_err(|()| anyhow!("the URL is not valid"))?;
    let pending = outgoing_handler::handle(request, None)?;
    pending.subscribe().block();
    match pending.get() {
        Some(Ok(Ok(response))) => Ok(Response(response)),
        Some(Ok(Err(ErrorCode::HttpRequestDenied))) => bail!("not allowed"),
        Some(Ok(Err(ErrorCode::InternalError(Some(why))))) => bail!(why),
        Some(Ok(Err(code))) => bail!(code),
        _ => bail!("no response arrived"),
    }
}

impl Response {
    pub fn status(&self) -> u16 {
        self.0.status()
    }

    pub fn header(&self, name: &str) -> Option<String> {
        self.0
            .headers()
            .get(name)
            .first()
            .map(|value| String::from_utf8_lossy(value).into_owned())
    }

    /// The body, and whether that is all of it.
    pub fn body(self) -> Result<(Vec<u8>, bool)> {
        let body = self
            .0
            .consume()
            .map_err(|()| anyhow!("the body was already read"))?;
        let stream = body
            .stream()
            .map_err(|()| anyhow!("the body was already read"))?;
        let mut bytes = Vec::new();
        while bytes.len() < MAX_BODY_BYTES {
            match stream.blocking_read(64 << 10) {
                Ok(chunk) => bytes.extend(chunk),
                Err(StreamError::Closed) => return Ok((bytes, true)),
                Err(StreamError::LastOperationFailed(error)) => {
                    bail!("the download broke off: {}", error.to_debug_string())
                }
            }
        }
        Ok((bytes, false))
    }
}
