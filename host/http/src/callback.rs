//! Receives the browser on loopback, when it comes back from signing in.

use std::collections::HashMap;
use std::convert::Infallible;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

const PATH: &str = "/auth/callback";

pub type Parameters = HashMap<String, String>;

pub struct Callback {
    listener: TcpListener,
    pub url: String,
}

pub fn parameters(query: &str) -> Parameters {
    url::form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect()
}

impl Callback {
    /// Port 0 takes any that is free.
    pub async fn open(port: u16) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        Ok(Self {
            url: format!("http://{}{PATH}", listener.local_addr()?),
            listener,
        })
    }

    /// Waits for the request that has `state`. Any page can send others, and they change nothing.
    pub async fn receive(&self, state: &str) -> Result<Parameters> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        loop {
            let (client, _) = tokio::select! {
                Some(parameters) = receiver.recv() => return Ok(parameters),
                accepted = self.listener.accept() => accepted?,
            };
            let sender = sender.clone();
            let state = state.to_owned();
            let service = hyper::service::service_fn(move |request: Request<Incoming>| {
                let response = respond(&request, &state, &sender);
                async { Ok::<_, Infallible>(response) }
            });
            tokio::spawn(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(client), service),
            );
        }
    }
}

/// Answers the browser, and passes on the request's parameters if it has `state`.
fn respond(
    request: &Request<Incoming>,
    state: &str,
    sender: &mpsc::UnboundedSender<Parameters>,
) -> Response<Full<Bytes>> {
    let given = parameters(request.uri().query().unwrap_or_default());
    let has_state = given.get("state").map(String::as_str) == Some(state);
    if request.uri().path() != PATH || !has_state {
        let body = Full::<Bytes>::from("This is not the sign-in that Tidecell is waiting for.");
        let mut response = Response::new(body);
        *response.status_mut() = StatusCode::BAD_REQUEST;
        return response;
    }
    let _ = sender.send(given);
    let body = Full::<Bytes>::from("You can close this page, and go back to Tidecell.");
    Response::new(body)
}
