//! Reads a remote server's answers to calls. rmcp's own client bounds their bytes, but parses them
//! before anyone can count their values.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::{HeaderName, HeaderValue, StatusCode, header};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};
use tidecell_core::event::text::one_line;
use tidecell_core::json_size::has_too_many_values;

use super::large_answer::refuse_answer;

const SESSION_HEADER: &str = "mcp-session-id";

type Error = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub(super) struct CountingClient {
    pub client: reqwest::Client,
    /// For all that answers one request.
    pub max_bytes: usize,
}

impl CountingClient {
    fn bounded(
        &self,
        response: reqwest::Response,
    ) -> impl Stream<Item = io::Result<Bytes>> + use<> {
        let mut room = self.max_bytes;
        response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
            let too_large = || io::Error::other("its answer is over three times result_mb");
            room = room.checked_sub(chunk.len()).ok_or_else(too_large)?;
            Ok(chunk)
        })
    }

    async fn read(&self, response: reqwest::Response) -> Result<StreamableHttpPostResponse, Error> {
        let status = response.status();
        let kind = response.headers().get(header::CONTENT_TYPE);
        let is_stream = kind.is_some_and(|kind| {
            kind.as_bytes()
                .to_ascii_lowercase()
                .starts_with(b"text/event-stream")
        });
        if status == StatusCode::ACCEPTED {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        if is_stream && status.is_success() {
            let events = SseStream::from_bytes_stream(self.bounded(response)).boxed();
            return Ok(StreamableHttpPostResponse::Sse(counted(events), None));
        }
        let chunks: Vec<_> = self.bounded(response).try_collect().await?;
        let body = chunks.concat();
        let message = if has_too_many_values(&body) {
            refuse_answer(&body)
        } else {
            serde_json::from_slice(&body).ok()
        };
        let unusable = || {
            let said = one_line(&String::from_utf8_lossy(&body), 300);
            Error::UnexpectedServerResponse(format!("HTTP {status}: {said}").into())
        };
        // An error that names no request would leave the call waiting.
        let message = message.filter(
            |message| !matches!(message, JsonRpcMessage::Error(error) if error.id.is_none()),
        );
        Ok(StreamableHttpPostResponse::Json(
            message.ok_or_else(unusable)?,
            None,
        ))
    }
}

fn counted(events: Events) -> Events {
    let count = |mut event: Sse| {
        if let Some(data) = event
            .data
            .take_if(|data| has_too_many_values(data.as_bytes()))
        {
            event.data =
                refuse_answer(data.as_bytes()).and_then(|error| serde_json::to_string(&error).ok());
        }
        event
    };
    events.map_ok(count).boxed()
}

impl StreamableHttpClient for CountingClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        if let JsonRpcMessage::Request(request) = &message
            && matches!(
                request.request,
                ClientRequest::CallToolRequest(_) | ClientRequest::ListToolsRequest(_)
            )
        {
            let mut post = self.client.post(&*uri).json(&message);
            post = post.header(header::ACCEPT, "text/event-stream, application/json");
            post = post.headers(headers.clone().into_iter().collect());
            if let Some(token) = &token {
                post = post.bearer_auth(token);
            }
            if let Some(session) = &session {
                post = post.header(SESSION_HEADER, &**session);
            }
            let response = post.send().await?;
            // Such a request did not run, and rmcp knows what to make of it: a sign-in, or a new session.
            if !matches!(response.status().as_u16(), 401 | 403 | 404) {
                return self.read(response).await;
            }
        }
        self.client
            .post_message(uri, message, session, token, headers)
            .await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.client
            .delete_session(uri, session, token, headers)
            .await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let events = self.client.get_stream_with_max_sse_event_size(
            uri,
            session,
            last_event,
            token,
            headers,
            self.max_bytes,
        );
        events.await.map(counted)
    }
}
