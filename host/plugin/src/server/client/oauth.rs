//! The way to a remote server: its headers, and its sign-in.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use rmcp::RoleClient;
use rmcp::transport::auth::{
    AuthClient, AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
    CredentialRefreshGuard, CredentialStore, OAuthClientConfig, StoredCredentials,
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

use super::http_client::CountingClient;
use crate::server::placeholders::substitute;
use crate::server::spec::McpServer;
use crate::store::Plugins;

/// A shorter word would be found by chance.
const MIN_TOKEN_BYTES: usize = 16;
const NOT_A_CLIENT: &str =
    "the server did not take Tidecell as a client. If you have registered one, give --client-id";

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
    /// The loopback port of the redirect that you have registered.
    pub callback_port: Option<u16>,
}

/// A client that the server knows.
#[derive(Clone, Serialize, Deserialize)]
struct RegisteredClient {
    id: String,
    secret: Option<String>,
    /// Whether the user registered it, so that the next sign-in takes it again.
    is_users: bool,
}

/// What is stored for one URL.
#[derive(Default, Serialize, Deserialize)]
struct Account {
    tokens: Option<StoredCredentials>,
    /// The server's last `WWW-Authenticate`, which says where to sign in and for what.
    challenge: Option<String>,
    /// The stored tokens lack its secret, without which they cannot be renewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<RegisteredClient>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callback_port: Option<u16>,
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

    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let credentials = self.credentials.clone();
        let turn = tokio::task::spawn_blocking(move || credentials.take_turn_to_refresh()).await;
        let turn = turn.map_err(Into::into).flatten().map_err(store_error)?;
        Ok(Some(CredentialRefreshGuard::new(turn)))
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
        // It is false if the tokens are another issuer's, which must not get the secret either.
        if manager.initialize_from_store().await?
            && let Some(RegisteredClient {
                id,
                secret: Some(secret),
                ..
            }) = account.client
        {
            let client = OAuthClientConfig::new(id, url.as_str()).with_client_secret(secret);
            manager.configure_client(client)?;
        }
    }
    let config =
        StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
    let result_bytes = monitor.scope.limits.amount(Limit::ResultMb);
    let client = CountingClient {
        client: tidecell_http::client_for(url).build()?,
        max_bytes: result_bytes.saturating_mul(3) as usize,
    };
    let client = AuthClient::new(client, manager);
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
    substitute(value, &mut |name| {
        std::env::var(name).with_context(|| format!("a header needs the variable {name}. Set it"))
    })
}

/// The user's own client, or else one that the server registers now.
async fn choose_client(
    manager: &mut AuthorizationManager,
    options: &SignInOptions,
    account: &Account,
    redirect: &str,
) -> Result<RegisteredClient> {
    if let Some(id) = &options.client_id {
        return Ok(RegisteredClient {
            id: id.clone(),
            secret: options.client_secret.clone(),
            is_users: true,
        });
    }
    if let Some(client) = account.client.as_ref().filter(|client| client.is_users) {
        return Ok(client.clone());
    }
    let scopes = manager.select_scopes(None, &[]);
    let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
    let registered = manager
        .register_client("Tidecell", redirect, &scopes)
        .await?;
    Ok(RegisteredClient {
        id: registered.client_id,
        secret: registered.client_secret,
        is_users: false,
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
        let callback_port = options.callback_port.or(account.callback_port);
        let callback = Callback::open(callback_port.unwrap_or(0)).await?;
        let mut manager = manager(url, &store).await?;
        discover(&mut manager, account.challenge.as_deref())
            .await
            .context("the server does not say how to sign in")?;

        let client = choose_client(&mut manager, options, &account, &callback.url).await;
        let client = client.context(NOT_A_CLIENT)?;
        let mut request = AuthorizationRequest::new(&callback.url).with_client_name("Tidecell");
        request.challenge = account.challenge;
        if client.id.starts_with("https://") {
            request.client_metadata_url = Some(client.id.clone());
        } else {
            request.client_id = Some(client.id.clone());
            request.client_secret = client.secret.clone();
        }
        let session = AuthorizationSession::new(manager, request).await;
        let session = session.map_err(|(_, error)| error).context(NOT_A_CLIENT)?;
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
        let remember = move |account: &mut Account| {
            account.client = Some(client);
            account.callback_port = callback_port;
        };
        tokio::task::spawn_blocking(move || store.change(remember)).await?
    }

    /// Deletes a remote server's tokens, and says whether anything was stored.
    pub fn sign_out(&self, server: &McpServer) -> Result<bool> {
        match &server.url {
            Some(url) => Credentials::new(&self.home).remove_for_server(url.as_str()),
            None => Ok(false),
        }
    }
}
