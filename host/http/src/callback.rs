//! Receives the browser on loopback, when it comes back from signing in.

use std::collections::HashMap;
use std::convert::Infallible;

use anyhow::Result;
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
    pub async fn open() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        Ok(Self {
            url: format!("http://{}{PATH}", listener.local_addr()?),
            listener,
        })
    }

    /// Waits for the request that has `state`. Any page can send others, and they change nothing.
    pub async fn receive(&self, state: &str) -> Result<Parameters> {
        let (found, mut received) = mpsc::unbounded_channel();
        loop {
            let (client, _) = tokio::select! {
                Some(parameters) = received.recv() => return Ok(parameters),
                accepted = self.listener.accept() => accepted?,
            };
            let found = found.clone();
            let state = state.to_owned();
            let answer = hyper::service::service_fn(move |request: Request<Incoming>| {
                let given = parameters(request.uri().query().unwrap_or_default());
                let mut response = Response::new(Full::<Bytes>::from(
                    "You can close this page, and go back to Tidecell.",
                ));
                if request.uri().path() == PATH && given.get("state") == Some(&state) {
                    let _ = found.send(given);
                } else {
                    *response.status_mut() = StatusCode::BAD_REQUEST;
                    *response.body_mut() =
                        "This is not the sign-in that Tidecell is waiting for.".into();
                }
                async { Ok::<_, Infallible>(response) }
            });
            tokio::spawn(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(client), answer),
            );
        }
    }
}
