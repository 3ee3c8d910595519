//! One call's way to the network.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, header};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tidecell_core::event::{Access, Denial, Effect};
use tidecell_core::grant::{Origin, Reach, is_public, is_reading};
use tidecell_core::limit::Limit;
use tidecell_policy::{Monitor, NetRequest, Scrubber};
use url::Url;

use super::clients::{HttpClients, Route};
use super::error::NetError;
use super::names::likely_reach;
use super::secrets::{self, Refusal, WithSecrets};
use crate::capability::descriptors::{Descriptors, SpareDescriptors};

pub(crate) type Body = UnsyncBoxBody<Bytes, NetError>;
type Chunks = stream::BoxStream<'static, Result<Bytes, NetError>>;

#[derive(Clone)]
pub struct NetAccess {
    pub clients: Arc<HttpClients>,
    pub monitor: Arc<Monitor>,
    pub spare: SpareDescriptors,
    /// Whether a native command makes the requests, and not the guest.
    pub is_for_command: bool,
    /// Whether requests count towards the HTTP limits. Those in a command's tunnel do not, opened
    /// or not.
    pub is_metered: bool,
}

impl NetAccess {
    pub fn new(clients: Arc<HttpClients>, monitor: Arc<Monitor>) -> Self {
        Self {
            clients,
            spare: SpareDescriptors::new(monitor.clone()),
            monitor,
            is_for_command: false,
            is_metered: true,
        }
    }

    /// How `origin` is reached, if it may be, and the addresses that were checked. A tunnel has no
    /// `request` yet.
    pub(super) async fn route(
        &self,
        origin: &Origin,
        request: Option<&NetRequest<'_>>,
    ) -> Result<(Route, Vec<SocketAddr>), NetError> {
        let mut reach = match self.monitor.policy.latest().reach(origin, request) {
            Some(reach) => reach,
            None => {
                self.refuse(origin, request, "", likely_reach(origin))
                    .await?
            }
        };
        let addresses = self.look_up(origin).await?;
        if reach == Reach::Public && !addresses.iter().all(|address| is_public(address.ip())) {
            reach = self
                .refuse(origin, request, ", which has a private address", Reach::Any)
                .await?;
        }
        Ok((self.clients.route(origin, reach), addresses))
    }

    async fn look_up(&self, origin: &Origin) -> Result<Vec<SocketAddr>, NetError> {
        let host = origin.host.to_string();
        match self.clients.lookups.addresses(&host, origin.port).await {
            Ok(addresses) => Ok(addresses),
            // Behind a proxy, this machine may have no DNS of its own.
            Err(_) if self.clients.proxy(origin).is_some() => Ok(Vec::new()),
            Err(error) => Err(NetError::Broken(format!(
                "cannot find {}: {error}",
                origin.host
            ))),
        }
    }

    /// Reports the refusal, and holds the request while a user is asked. Gives the reach that they
    /// allow.
    async fn refuse(
        &self,
        origin: &Origin,
        request: Option<&NetRequest<'_>>,
        remark: &str,
        needed: Reach,
    ) -> Result<Reach, NetError> {
        let monitor = &self.monitor;
        let policy = monitor.policy.latest();
        let what = match request.filter(|_| policy.reach(origin, None).is_some()) {
            Some(request) => format!("send {request}{remark}"),
            None => format!("reach {origin}{remark}"),
        };
        let remedy = policy.net_grant_for(origin, request, needed, self.is_for_command);
        let denial = monitor.refusals.denial(&what, remedy);
        self.report_and_ask(&denial, origin).await;
        let reach = monitor.policy.latest().reach(origin, request);
        reach
            .filter(|reach| *reach >= needed)
            .ok_or(NetError::Denied(denial.reason))
    }

    async fn report_and_ask(&self, denial: &Denial, origin: &Origin) {
        let refusals = &self.monitor.refusals;
        if self.is_for_command {
            refusals.report_incidental(denial, vec![origin.host.to_string()]);
        } else {
            refusals.report(denial);
        }
        self.monitor.ask_to_lift(denial).await;
    }

    /// Why no grant could allow it.
    fn objection(&self, request: &NetRequest) -> Option<&'static str> {
        if request.method == Method::CONNECT {
            Some("that would open a raw connection")
        } else if request.only_reads() {
            None
        } else if self.monitor.scope.effect == Effect::Reads {
            Some("the tool declares that it only reads")
        } else if self.monitor.policy.base.read_only && !self.is_for_command {
            Some("this run is --read-only or planning")
        } else {
            None
        }
    }

    /// Gives the headers with their secrets in them. It holds the request while a user is asked for
    /// a wider grant.
    async fn with_secrets(&self, request: &NetRequest<'_>) -> Result<WithSecrets, NetError> {
        let insert = || secrets::insert(self.monitor.policy.latest(), request);
        let Refusal { what, remedy } = match insert() {
            Ok(inserted) => return Ok(inserted),
            Err(refusal) => *refusal,
        };
        let denial = self.monitor.refusals.denial(&what, remedy);
        self.report_and_ask(&denial, request.origin).await;
        insert().map_err(|_| NetError::Denied(denial.reason))
    }

    pub async fn send(
        self,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, NetError> {
        let (head, body) = request.into_parts();
        let method = head.method;
        let mut headers = head.headers;
        // This one parsed URL is both judged and sent.
        let mut url = Url::parse(&head.uri.to_string()).map_err(NetError::broken)?;
        let origin = Origin::of(&url)
            .ok_or_else(|| NetError::Broken("only http and https URLs can be reached".into()))?;
        // Another name here would reach another site on the same server.
        headers.remove(header::HOST);
        secrets::move_login_to_header(&mut url, &mut headers);
        let body = nonempty_body(body, &method).await?;
        let request = NetRequest {
            method: &method,
            url: &url,
            origin: &origin,
            headers: &headers,
            has_body: body.is_some(),
        };
        if let Some(why) = self.objection(&request) {
            let what = format!("send {request}");
            let reason = self.monitor.refusals.deny(&what, Err(why.into()));
            return Err(NetError::Denied(reason));
        }
        self.monitor
            .meter
            .charge(Limit::HttpRequests, self.is_metered.into())
            .map_err(NetError::broken)?;
        let connection = self.spare.take(1).await.map_err(NetError::broken)?;
        let (route, _) = self.route(&origin, Some(&request)).await?;
        let WithSecrets {
            headers,
            scrubber,
            used,
        } = self.with_secrets(&request).await?;
        self.monitor
            .audit
            .accessed(Access::request(method.as_str(), &origin, url.path(), used));

        let mut request = self
            .clients
            .client(route)?
            .request(method, url)
            .headers(headers);
        if let Some(body) = body {
            request = request.body(reqwest::Body::wrap_stream(self.metered(body)));
        }
        let response = http::Response::from(request.send().await.map_err(NetError::broken)?);
        self.scrub_response(response, scrubber, connection)
    }

    /// Meters a response, and takes the secrets out of it.
    fn scrub_response(
        &self,
        response: http::Response<reqwest::Body>,
        scrubber: Scrubber,
        connection: Descriptors,
    ) -> Result<http::Response<Body>, NetError> {
        let (mut head, body) = response.into_parts();
        if !scrubber.is_empty() && is_compressed(&head.headers) {
            return Err(NetError::Broken(
                "the response is compressed, so it cannot be checked for secrets".into(),
            ));
        }
        scrub_headers(&scrubber, &mut head.headers);
        let chunks = self.metered(body.map_err(NetError::broken).boxed_unsync());
        let frames = scrubbed(scrubber, chunks).map_ok(move |chunk| {
            let _held_until_the_body_is_dropped = &connection;
            Frame::data(chunk)
        });
        let body = BodyExt::boxed_unsync(StreamBody::new(frames));
        Ok(http::Response::from_parts(head, body))
    }

    fn metered(&self, body: Body) -> Chunks {
        let monitor = self.monitor.clone();
        let is_metered = self.is_metered;
        let charge = move |chunk: Bytes| -> Result<Bytes, NetError> {
            let bytes = if is_metered { chunk.len() as u64 } else { 0 };
            monitor
                .meter
                .charge(Limit::HttpMb, bytes)
                .map_err(NetError::broken)?;
            Ok(chunk)
        };
        body.into_data_stream()
            .map(move |chunk| chunk.and_then(&charge))
            .boxed()
    }
}

/// `None` if there is no body. Some guests give every request a stream, so that of a GET or HEAD is
/// waited for.
async fn nonempty_body(mut body: Body, method: &Method) -> Result<Option<Body>, NetError> {
    if !is_reading(method.as_str()) {
        return Ok(Some(body).filter(|body| !http_body::Body::is_end_stream(body)));
    }
    while let Some(frame) = body.frame().await.transpose()? {
        if frame.data_ref().is_some_and(|data| !data.is_empty()) {
            let whole = stream::iter([Ok(frame)]).chain(BodyStream::new(body));
            return Ok(Some(BodyExt::boxed_unsync(StreamBody::new(whole))));
        }
    }
    Ok(None)
}

fn is_compressed(headers: &HeaderMap) -> bool {
    headers
        .get_all(header::CONTENT_ENCODING)
        .iter()
        .any(|coding| coding != "identity")
}

fn scrub_headers(scrubber: &Scrubber, headers: &mut HeaderMap) {
    if !scrubber.is_empty() {
        headers.remove(header::CONTENT_LENGTH);
        for value in headers.values_mut() {
            *value = HeaderValue::from_bytes(&scrubber.scrub_bytes(value.as_bytes()))
                .unwrap_or(HeaderValue::from_static(""));
        }
    }
}

fn scrubbed(scrubber: Scrubber, chunks: Chunks) -> Chunks {
    if scrubber.is_empty() {
        return chunks;
    }
    let mut held = Vec::new();
    let scrub = move |chunk: Option<Bytes>| match chunk {
        Some(chunk) => Bytes::from(scrubber.scrub_chunk_for_guest(&mut held, &chunk)),
        None => std::mem::take(&mut held).into(),
    };
    let clean = chunks
        .map_ok(Some)
        .chain(stream::iter([Ok(None)]))
        .map_ok(scrub);
    clean
        .try_filter(|chunk| std::future::ready(!chunk.is_empty()))
        .boxed()
}
