//! `tidecell:tool/http`.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use tidecell_core::limit::Limit;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use wasmtime::component::Resource;

use crate::capability::net::{Body, NetAccess, NetError};
use crate::wasm::bindings::http::{Head, Host, HostExchange, Request, Response, Update};
use crate::wasm::state::GuestState;

/// How far a response may run ahead of the guest.
const WAITING_UPDATES: usize = 4;

/// A request that runs in a task of its own.
pub struct Exchange {
    updates: mpsc::Receiver<Update>,
    /// What `wait` has found, and `next` has not yet given.
    found: Option<Update>,
    _task: AbortOnDropHandle<()>,
}

impl Exchange {
    fn is_ready(&mut self, context: &mut Context) -> bool {
        if self.found.is_none()
            && let Poll::Ready(update) = self.updates.poll_recv(context)
        {
            self.found = Some(update.unwrap_or(Update::End));
        }
        self.found.is_some()
    }
}

impl Host for GuestState {
    async fn send(&mut self, request: Request) -> wasmtime::Result<Result<Response, String>> {
        let _pause = self.ticking.pause();
        let response = send_whole(self.net.clone(), request).await;
        Ok(response.map_err(|error| error.to_string()))
    }

    fn start(&mut self, request: Request) -> wasmtime::Result<Resource<Exchange>> {
        // A request that waits for its turn is held by the host, and the meter has yet to see it.
        self.started_bytes += held_bytes(&request) as u64;
        if self.started_bytes > self.monitor.scope.limits.amount(Limit::HttpMb) {
            let meter = &self.monitor.meter;
            return Err(meter.stop(meter.breach_of(Limit::HttpMb)).into());
        }
        let (sender, updates) = mpsc::channel(WAITING_UPDATES);
        let net = self.net.clone();
        let task = tokio::spawn(async move {
            if let Err(error) = stream(net, request, &sender).await {
                let _ = sender.send(Update::Failed(error.to_string())).await;
            }
        });
        Ok(self.table.push(Exchange {
            updates,
            found: None,
            _task: AbortOnDropHandle::new(task),
        })?)
    }

    async fn wait(
        &mut self,
        exchanges: Vec<Resource<Exchange>>,
        wait_ms: Option<u32>,
    ) -> wasmtime::Result<()> {
        let _pause = self.ticking.pause();
        let any_ready = poll_fn(|context| {
            for exchange in &exchanges {
                if self.table.get_mut(exchange)?.is_ready(context) {
                    return Poll::Ready(Ok(()));
                }
            }
            Poll::Pending
        });
        match wait_ms.map(|ms| Duration::from_millis(ms.into())) {
            // A timer would take a millisecond even for that.
            Some(Duration::ZERO) => any_ready.now_or_never(),
            Some(patience) => tokio::time::timeout(patience, any_ready).await.ok(),
            None => Some(any_ready.await),
        }
        .unwrap_or(Ok(()))
    }
}

impl HostExchange for GuestState {
    async fn next(
        &mut self,
        exchange: Resource<Exchange>,
        wait_ms: Option<u32>,
    ) -> wasmtime::Result<Option<Update>> {
        self.wait(vec![Resource::new_borrow(exchange.rep())], wait_ms)
            .await?;
        Ok(self.table.get_mut(&exchange)?.found.take())
    }

    fn drop(&mut self, exchange: Resource<Exchange>) -> wasmtime::Result<()> {
        self.table.delete(exchange)?;
        Ok(())
    }
}

fn held_bytes(request: &Request) -> usize {
    let header =
        |(name, value): &(String, String)| size_of::<(String, String)>() + name.len() + value.len();
    let headers: usize = request.headers.iter().map(header).sum();
    request.method.len() + request.url.len() + headers + request.body.len()
}

pub(crate) async fn send_whole(net: NetAccess, request: Request) -> Result<Response, NetError> {
    let (Head { status, headers }, body) = send(net, request).await?;
    Ok(Response {
        status,
        headers,
        body: body.collect().await?.to_bytes().into(),
    })
}

/// A send fails only once the exchange is dropped, which also ends this task.
async fn stream(
    net: NetAccess,
    request: Request,
    updates: &mpsc::Sender<Update>,
) -> Result<(), NetError> {
    let (head, mut body) = send(net, request).await?;
    let _ = updates.send(Update::Head(head)).await;
    while let Some(frame) = body.frame().await.transpose()? {
        if let Some(data) = frame.into_data().ok().filter(|data| !data.is_empty()) {
            let _ = updates.send(Update::Body(data.into())).await;
        }
    }
    Ok(())
}

async fn send(net: NetAccess, request: Request) -> Result<(Head, Body), NetError> {
    let Request {
        method,
        url,
        headers,
        body,
    } = request;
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
    let head = Head {
        status: head.status.as_u16(),
        headers: headers.collect(),
    };
    Ok((head, body))
}
