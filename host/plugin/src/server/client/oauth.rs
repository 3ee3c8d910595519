//! The way to a remote server: its headers, and its sign-in.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use rmcp::RoleClient;
use rmcp::transport::auth::{
    AuthClient, AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
    CredentialStore, StoredCredentials,
};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use serde::{Deserialize, Serialize};
use tidecell_core::event::text::one_line;
use tidecell_core::home::Home;
use tidecell_core::limit::Limit;
use tidecell_http::callback::{Callback, parameters};
use tidecell_policy::{Monitor, Policy, Scrubber};
use tidecell_provider::Credentials;
use url::Url;

use crate::server::placeholders::substitute;
use crate::server::spec::McpServer;
use crate::store::Plugins;

/// A shorter word would be found by chance.
const MIN_TOKEN_BYTES: usize = 16;

/// A remote server wants the user to sign in, or to allow more.
#[derive(Debug, thiserror::Error)]
#[error("the server wants you to sign in. Run `tidecell login {plugin}`")]
pub struct NeedsSignIn {
    plugin: String,
}

/// For a server that does not register its clients itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SignInOptions {
    /// The id that you have registered, or the URL of a client's metadata document.
    pub client_id: Option<String>,
    /// The secret that goes with that id.
    pub client_secret: Option<String>,
}

/// What is stored for one URL.
#[derive(Default, Serialize, Deserialize)]
struct Account {
    tokens: Option<StoredCredentials>,
    /// The server's last `WWW-Authenticate`, which says where to sign in and for what.
    challenge: Option<String>,
}

#[derive(Clone)]
struct Store {
    credentials: Credentials,
    url: String,
}

impl Store {
    fn new(home: &Home, url: &Url) -> Self {
        Self {
            credentials: Credentials::new(home),
            url: url.to_string(),
        }
    }

    fn read(&self) -> Result<Account> {
        Ok(self.credentials.of_server(&self.url)?.unwrap_or_default())
    }

    fn change(&self, change: impl FnOnce(&mut Account)) -> Result<()> {
        self.credentials.change_for_server(&self.url, change)
    }

    async fn put(&self, tokens: Option<StoredCredentials>) -> Result<(), AuthError> {
        let store = self.clone();
        let stored =
            tokio::task::spawn_blocking(move || store.change(|account| account.tokens = tokens))
                .await;
        stored.map_err(Into::into).flatten().map_err(store_error)
    }
}

fn store_error(error: anyhow::Error) -> AuthError {
    AuthError::InternalError(format!("{error:#}"))
}

#[async_trait]
impl CredentialStore for Store {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        self.read()
            .map(|account| account.tokens)
            .map_err(store_error)
    }

    async fn save(&self, tokens: StoredCredentials) -> Result<(), AuthError> {
        self.put(Some(tokens)).await
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.put(None).await
    }
}

impl NeedsSignIn {
    pub(super) async fn note(server: &McpServer, policy: &Policy, challenge: Option<&str>) -> Self {
        if let Some((url, challenge)) = server.url.as_ref().zip(challenge) {
            // Without it, the sign-in finds its way by the usual addresses.
            let store = Store::new(&policy.base.home, url);
            let challenge = Some(challenge.to_owned());
            let _ = tokio::task::spawn_blocking(move || {
                store.change(|account| account.challenge = challenge)
            })
            .await;
        }
        Self {
            plugin: policy.plugin.clone(),
        }
    }
}

async fn manager(url: &Url, store: &Store) -> Result<AuthorizationManager> {
    tidecell_http::install_crypto();
    let mut manager = AuthorizationManager::new(url.clone()).await?;
    manager.set_credential_store(store.clone());
    Ok(manager)
}

async fn discover(manager: &mut AuthorizationManager, challenge: Option<&str>) -> Result<()> {
    let found = manager.resolve_metadata_from_challenge(challenge).await?;
    manager.set_metadata(found.metadata);
    Ok(())
}

pub(super) async fn transport(
    server: &McpServer,
    url: &Url,
    monitor: &Monitor,
) -> Result<impl Transport<RoleClient> + use<>> {
    let policy = &monitor.policy;
    let mut headers = HashMap::new();
    for name in &server.headers {
        let value = policy
            .kept_secrets
            .get(name)
            .with_context(|| format!("its header {name} is lost. Add it again"))?;
        let mut value: http::HeaderValue = expand(value)?
            .parse()
            .with_context(|| format!("{name} has no valid value"))?;
        value.set_sensitive(true);
        headers.insert(name.parse()?, value);
    }
    let store = Store::new(&policy.base.home, url);
    let mut manager = manager(url, &store).await?;
    let account = store.read()?;
    if account.tokens.is_some() {
        discover(&mut manager, account.challenge.as_deref()).await?;
        manager.initialize_from_store().await?;
    }
    let mut config =
        StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
    let most = monitor
        .scope
        .limits
        .amount(Limit::ResultMb)
        .saturating_mul(3) as usize;
    config.max_sse_event_size = most;
    config.max_json_response_size = most;
    let client = AuthClient::new(tidecell_http::client_for(url).build()?, manager);
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

impl McpServer {
    /// Hides the tokens in its headers, in case the server quotes them.
    #[doc(hidden)]
    pub fn header_scrubber(&self, policy: &Policy) -> Result<Scrubber> {
        let values = self
            .headers
            .iter()
            .filter_map(|name| expand(policy.kept_secrets.get(name)?).ok());
        let tokens = values.filter_map(|value| value.rsplit(' ').next().map(String::from));
        Scrubber::default().with(
            tokens
                .filter(|token| token.len() >= MIN_TOKEN_BYTES)
                .map(|token| (token, "[key]".into())),
        )
    }
}

/// Replaces each `${NAME}` by that variable.
fn expand(value: &str) -> Result<String> {
    substitute(value, |name| {
        std::env::var(name).with_context(|| format!("a header needs the variable {name}. Set it"))
    })
}

impl Plugins {
    /// Signs in to a remote server by OAuth, and stores the tokens. `open` is given the page for
    /// the user's browser. Where that runs on another machine, `pasted` can give the address at
    /// which it ended.
    pub async fn sign_in(
        &self,
        server: &McpServer,
        options: &SignInOptions,
        open: impl FnOnce(&str),
        pasted: impl Future<Output = String>,
    ) -> Result<()> {
        let url = server
            .url
            .as_ref()
            .context("only a remote server has a sign-in")?;
        let store = Store::new(&self.home, url);
        let account = store.read()?;
        let callback = Callback::open().await?;
        let mut manager = manager(url, &store).await?;
        discover(&mut manager, account.challenge.as_deref())
            .await
            .context("the server does not say how to sign in")?;

        let mut request = AuthorizationRequest::new(&callback.url).with_client_name("Tidecell");
        request.challenge = account.challenge;
        match &options.client_id {
            Some(id) if id.starts_with("https://") => {
                request.client_metadata_url = Some(id.clone())
            }
            id => {
                request.client_id = id.clone();
                request.client_secret = options.client_secret.clone();
            }
        }
        let session = AuthorizationSession::new(manager, request)
            .await
            .map_err(|(_, error)| error);
        let session = session.context(
            "the server did not take Tidecell as a client. If you have registered one, give \
             --client-id",
        )?;
        let page = Url::parse(session.get_authorization_url())?;
        // A browser's opener would also start a program for any other scheme.
        ensure!(
            ["https", "http"].contains(&page.scheme()),
            "the server's sign-in is no web page"
        );
        let state = parameters(page.query().unwrap_or_default())
            .remove("state")
            .unwrap_or_default();
        open(page.as_str());
        let given = tokio::select! {
            given = callback.receive(&state) => given?,
            address = pasted => parameters(address.trim().split_once('?').unwrap_or_default().1),
        };
        let Some((code, state)) = given.get("code").zip(given.get("state")) else {
            let why = given
                .get("error_description")
                .or(given.get("error"))
                .map_or("it gave no code", |why| why);
            bail!("the sign-in failed: {}", one_line(why, 300));
        };
        session
            .handle_callback_with_issuer(code, state, given.get("iss").map(String::as_str))
            .await?;
        Ok(())
    }

    /// Deletes a remote server's tokens, and says whether anything was stored.
    pub fn sign_out(&self, server: &McpServer) -> Result<bool> {
        match &server.url {
            Some(url) => Credentials::new(&self.home).remove_for_server(url.as_str()),
            None => Ok(false),
        }
    }
}
