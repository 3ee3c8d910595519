//! A provider behind an HTTP endpoint that streams server-sent events.

use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures_util::StreamExt;
use http::header;
use serde_json::Value;
use tidecell_core::event::{Cache, FailureKind, Model, ProviderError, Request, Response};
use tidecell_core::sync::lock;

use super::body::{self, ReadError};
use super::catalogue::{self, ModelSettings};
use super::endpoint::{Access, Endpoint};
use super::failure::{self, Failure};
use super::interface::{Provider, TextStream};
use super::target::Target;
use super::vendor::{Api, Dialect, VendorSettings};
use super::wire::Decoder;
use super::workaround::Workarounds;
use super::{chat, messages, responses};

const OPENAI_CACHE_LIFE: Duration = Duration::from_secs(30 * 60);
/// A ChatGPT plan takes less than the API does. This much holds for all of its models.
const PLAN_WINDOW: u64 = 272_000;
/// How many further requests one refusal may lead to.
const MAX_WORKAROUNDS: usize = 6;

pub(super) struct Remote {
    endpoint: Endpoint,
    model: Model,
    workarounds: Mutex<Workarounds>,
}

impl Remote {
    /// `configured` is what the config file says of the model.
    pub fn new(
        endpoint: Endpoint,
        name: &str,
        settings: &VendorSettings,
        configured: ModelSettings,
        has_own_url: bool,
    ) -> Result<Self> {
        let vendor = endpoint.vendor;
        let api = endpoint.api;
        let full_name = format!("{}/{name}", endpoint.name);
        ensure!(
            !settings.native_async || api != Api::Chat,
            "{} has no async mode of its own. Remove `native_async` from its table in the config \
             file",
            endpoint.name
        );
        let listed = match vendor.dialect {
            // A plan is not paid by the token.
            Dialect::ChatGpt => {
                let by_api = catalogue::listed(&format!("openai/{name}"))?;
                let window = by_api.context_window.unwrap_or(PLAN_WINDOW);
                ModelSettings {
                    prices: None,
                    context_window: Some(window.min(PLAN_WINDOW)),
                    ..by_api
                }
            }
            _ => catalogue::listed(&full_name)?,
        };
        let facts = configured.clone().or(listed);
        let target = Target::new(name, vendor, api, &facts, &configured);
        let cache = match vendor.dialect {
            _ if api == Api::Messages || target.caches_on_request() => {
                Cache::OnRequest(settings.cache_life)
            }
            Dialect::OpenAi | Dialect::Azure | Dialect::ChatGpt => Cache::Lasts(OPENAI_CACHE_LIFE),
            _ => Cache::Unknown,
        };
        let model = Model {
            native_async: settings.native_async,
            has_own_url,
            prefers_patches: facts
                .apply_patch
                .unwrap_or(target.gpt_generation() >= Some(4)),
            reports_cost: matches!(vendor.dialect, Dialect::OpenRouter | Dialect::Xai),
            cache,
            silent_cut_remedy: vendor.silent_cut_remedy,
            ..facts.model(&full_name)
        };
        Ok(Self {
            endpoint,
            model,
            workarounds: Mutex::new(Workarounds::new(target)),
        })
    }

    fn encode(&self, request: &Request, workarounds: &Workarounds) -> Value {
        let request = &workarounds.apply(request);
        let target = &workarounds.target;
        match self.endpoint.api {
            Api::Responses => responses::encode(request, target),
            Api::Messages => messages::encode(request, target),
            Api::Chat => chat::encode(request, target),
        }
    }

    /// Asks, and if the server objects to something in the history, tries without it.
    async fn ask(
        &self,
        request: &Request,
        key: Option<&str>,
        stream: &TextStream,
    ) -> Result<Response, ProviderError> {
        let current = lock(&self.workarounds).clone();
        let json = self.encode(request, &current);
        let refusal = match self.exchange(request, json, key, stream).await {
            Ok(response) => return Ok(response),
            // The server has taken the history, and objects to its own answer.
            Err(failure) if stream.has_shown_text() => return Err(failure.error),
            Err(failure) => failure,
        };
        let mut untried = current.alternatives(request, &refusal);
        untried.retain(|(candidate, _)| {
            self.encode(request, candidate) != self.encode(request, &current)
        });
        untried.reverse();
        if refusal.error.kind == FailureKind::Filtered && !untried.is_empty() {
            // A filter may have objected by chance, and what is withheld stays so.
            untried.push((current.clone(), None));
        }
        let mut losses = Vec::new();
        let mut tries = 0;
        while tries < MAX_WORKAROUNDS
            && let Some((candidate, loss)) = untried.pop()
        {
            tries += 1;
            let json = self.encode(request, &candidate);
            match self.exchange(request, json, key, stream).await {
                // The tools of one server often share a fault, and the next has moved up in place.
                Err(failure)
                    if let Some((next, lost)) =
                        candidate.without_refused_tool(request, &failure) =>
                {
                    tries -= 1;
                    losses.extend(loss);
                    untried.push((next, lost));
                }
                Err(failure) if failure.error == refusal.error => {}
                // One objection is met, and the server has another.
                Err(failure) if failure.error.kind.is_final() => {
                    losses.extend(loss);
                    untried.extend(candidate.alternatives(request, &failure).into_iter().rev());
                }
                Err(failure) => return Err(failure.error),
                Ok(response) => {
                    *lock(&self.workarounds) = candidate;
                    losses.extend(loss);
                    if !losses.is_empty() {
                        let losses = losses.join(" or ");
                        let why = self.endpoint.hide_keys(refusal.error.message, key);
                        stream.warn(&format!(
                            "the model is not sent {losses}, as the server said: {why}"
                        ));
                    }
                    return Ok(response);
                }
            }
        }
        Err(refusal.error)
    }

    async fn exchange(
        &self,
        request: &Request,
        json: Value,
        key: Option<&str>,
        stream: &TextStream,
    ) -> Result<Response, Failure> {
        let Endpoint {
            client, url, idle, ..
        } = &self.endpoint;
        let headers = self
            .endpoint
            .headers(key, request.session())
            .map_err(|error| ProviderError::fatal(error.to_string()))?;
        let post = client.post(url.clone()).json(&json).headers(headers);
        drop(json);
        let response = body::within(*idle, post.send())
            .await
            .map_err(|error| self.read_failure("cannot reach", error))?;
        let kind = response
            .headers()
            .get(header::CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        if !response.status().is_success() || kind.contains("json") || kind.contains("html") {
            let status = response.status();
            let headers = response.headers().clone();
            let text = body::error_text(response, *idle).await;
            // Keys are hidden before the text is cut, as a cut could leave a part of one.
            let text = self.endpoint.hide_keys(text, key);
            return Err(failure::from_status(status, &headers, &text));
        }
        self.read_stream(request, response, stream).await
    }

    async fn read_stream(
        &self,
        request: &Request,
        response: reqwest::Response,
        stream: &TextStream,
    ) -> Result<Response, Failure> {
        let mut decoder: Box<dyn Decoder> = match self.endpoint.api {
            Api::Responses => Box::new(responses::ResponsesDecoder::new(request)),
            Api::Messages => Box::<messages::MessagesDecoder>::default(),
            Api::Chat => Box::<chat::ChatDecoder>::default(),
        };
        let pending = AtomicUsize::default();
        let mut events = pin!(body::events(response, self.endpoint.idle, &pending));
        while let Some(event) = events.next().await {
            let data = event.map_err(|error| self.read_failure("lost the stream from", error))?;
            let is_last = match data.trim() {
                "" => false,
                "[DONE]" => {
                    decoder.done();
                    true
                }
                json => {
                    let event: Value = serde_json::from_str(json).map_err(|error| {
                        self.read_failure("got bad JSON from", ReadError::Broken(error.to_string()))
                    })?;
                    decoder.take(&event, stream)?
                }
            };
            if is_last {
                break;
            }
        }
        decoder.finish().ok_or_else(|| {
            ProviderError::transient("the stream ended before the response did", None).into()
        })
    }

    fn read_failure(&self, what: &str, error: ReadError) -> ProviderError {
        let failure = format!(
            "{what} {}: {error}",
            self.endpoint.url.origin().ascii_serialization()
        );
        let remedy = match error {
            ReadError::Silent => format!(
                "If it is only slow, raise idle_timeout_seconds under [providers.{}] in the \
                 config file",
                self.endpoint.name
            ),
            ReadError::Broken(_) => "Check the network, the server and --base-url".into(),
            ReadError::TooLarge(..) => {
                return ProviderError::fatal(format!(
                    "{failure}. Check the server, and limit the model's output there"
                ));
            }
        };
        ProviderError::transient(format!("{failure}. {remedy}"), None)
    }

    /// `refused` is a token that the server would not take.
    async fn key(&self, refused: Option<&str>) -> Result<Option<String>, ProviderError> {
        match &self.endpoint.access {
            Access::Open { .. } => Ok(None),
            Access::Variable { key, .. } | Access::Stored(key) => Ok(Some(key.clone())),
            Access::SignIn(account) => account.access_token(refused).await.map(Some),
        }
    }

    async fn ask_with_key(
        &self,
        request: &Request,
        stream: &TextStream,
    ) -> Result<Response, ProviderError> {
        let is_refusal = |reply: &Result<_, ProviderError>| {
            reply
                .as_ref()
                .is_err_and(|error| error.kind == FailureKind::KeyRefused)
        };
        let mut key = self.key(None).await?;
        let mut reply = self.ask(request, key.as_deref(), stream).await;
        if is_refusal(&reply) && matches!(self.endpoint.access, Access::SignIn(_)) {
            key = self.key(key.as_deref()).await?;
            reply = self.ask(request, key.as_deref(), stream).await;
        }
        reply.map_err(|ProviderError { kind, message }| {
            let mut message = self.endpoint.hide_keys(message, key.as_deref());
            if kind == FailureKind::KeyRefused {
                message += &format!(". {}", self.endpoint.remedy_for_refused_key());
            }
            ProviderError { kind, message }
        })
    }
}

#[async_trait]
impl Provider for Remote {
    fn model(&self) -> Model {
        self.model.clone()
    }

    async fn respond(
        &self,
        request: &Request,
        stream: &TextStream,
    ) -> Result<Response, ProviderError> {
        let named = |error: ProviderError| ProviderError {
            message: format!("{}: {}", self.endpoint.name, error.message),
            ..error
        };
        self.ask_with_key(request, stream).await.map_err(named)
    }
}
