//! MCP on streamable HTTP. No request depends on an earlier one, so any replica can answer it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use super::server::{MAX_MESSAGE_BYTES, Server};
use crate::notice::{Notice, Report};

const TOKEN_VARIABLE: &str = "TIDECELL_MCP_TOKEN";
/// Or a client that never finishes its request would hold its connection and memory for ever.
const BODY_TIMEOUT: Duration = Duration::from_secs(20);

type Body = http_body_util::combinators::BoxBody<Bytes, Infallible>;

pub async fn serve(
    server: Server,
    address: String,
    origins: Vec<String>,
    report: Report,
) -> Result<()> {
    let address = address
        .trim_start_matches(':')
        .parse::<u16>()
        .map_or(address, |port| format!("127.0.0.1:{port}"));
    let listener = TcpListener::bind(&address).await.with_context(|| {
        format!("cannot listen on {address}; give --http a free PORT or HOST:PORT")
    })?;
    let address = listener.local_addr()?;
    let own_origins = [
        format!("http://{address}"),
        format!("http://localhost:{}", address.port()),
    ];
    let mut config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_sse_retry(None)
        .with_max_request_body_bytes(MAX_MESSAGE_BYTES)
        .with_allowed_origins(origins.into_iter().chain(own_origins));
    if !address.ip().is_loopback() {
        // Behind a load balancer the Host header is the balancer's name.
        config = config.disable_allowed_hosts();
    }
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    // Digests are compared, so that the time taken says nothing about the token.
    let expected = Sha256::digest(token(report)?);
    report(
        Notice::Info,
        &format!("Serving MCP at http://{address}/mcp"),
    );

    loop {
        let Ok((client, _)) = listener.accept().await else {
            // Most likely out of descriptors, until some connection ends.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let service = service.clone();
        let answer = hyper::service::service_fn(move |request: Request<Incoming>| {
            let service = service.clone();
            async move {
                Ok::<_, Infallible>(match bearer(&request).map(Sha256::digest) {
                    given if given != Some(expected) => refusal(
                        StatusCode::UNAUTHORIZED,
                        "send the token as `Authorization: Bearer TOKEN`",
                    ),
                    _ if !matches!(request.uri().path(), "/mcp" | "/mcp/") => {
                        refusal(StatusCode::NOT_FOUND, "MCP is served at /mcp")
                    }
                    _ => match read_whole(request).await {
                        Ok(request) => service.handle(request).await,
                        Err((status, why)) => refusal(status, why),
                    },
                })
            }
        });
        let _ = client.set_nodelay(true);
        // The timer ends a connection that never finishes its headers.
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(client), answer),
        );
    }
}

async fn read_whole(
    request: Request<Incoming>,
) -> Result<Request<Full<Bytes>>, (StatusCode, &'static str)> {
    let (head, body) = request.into_parts();
    match tokio::time::timeout(
        BODY_TIMEOUT,
        Limited::new(body, MAX_MESSAGE_BYTES).collect(),
    )
    .await
    {
        Ok(Ok(body)) => Ok(Request::from_parts(head, body.to_bytes().into())),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err((
            StatusCode::PAYLOAD_TOO_LARGE,
            "a message may hold at most 16 MiB",
        )),
        Ok(Err(_)) => Err((StatusCode::BAD_REQUEST, "the request's body broke off")),
        Err(_) => Err((
            StatusCode::REQUEST_TIMEOUT,
            "send the whole request within 20 seconds",
        )),
    }
}

fn token(report: Report) -> Result<String> {
    if let Some(token) = std::env::var(TOKEN_VARIABLE)
        .ok()
        .filter(|token| !token.trim().is_empty())
    {
        return Ok(token.trim().into());
    }
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow!("cannot make a token ({error}); set {TOKEN_VARIABLE}"))?;
    let token = BASE64_URL_SAFE_NO_PAD.encode(bytes);
    report(
        Notice::Info,
        &format!("{TOKEN_VARIABLE} is not set, so this run's bearer token is {token}"),
    );
    Ok(token)
}

fn bearer(request: &Request<Incoming>) -> Option<&str> {
    let (scheme, token) = request
        .headers()
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

fn refusal(status: StatusCode, why: &'static str) -> Response<Body> {
    let mut response = Response::new(Full::from(why).boxed());
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
