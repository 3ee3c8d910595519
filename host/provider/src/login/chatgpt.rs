//! Sign in with ChatGPT, as OpenAI documents it for open-source apps. The first sign-in registers
//! Tidecell under its own name, and gets a client id for that user alone.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use tidecell_core::event::text::one_line;
use tidecell_core::event::{ProviderError, Time};
use tidecell_http::callback::{self, Callback, Parameters};

use super::credentials::{Account, Credentials, Tokens};
use super::issuer::{Granted, Issuer, Refusal};

const ISSUER: &str = "https://auth.openai.com";
const RESOURCE: &str = "https://api.openai.com/v1";
const UNREGISTERED: &str = "dynamic_agent_client";
const PLAN_SCOPE: &str = "chatgpt.tokens.use.direct";
const SCOPES: &str =
    "openid profile email offline_access resource.invoke chatgpt.tokens.use.direct";
const REFRESH_MARGIN_MILLIS: u64 = 3 * 60 * 1000;
/// After these, the refresh token will never work again.
const SIGNED_OUT: [&str; 6] = [
    "invalid_grant",
    "invalid_refresh_token",
    "token_expired",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
];
const SIGN_IN_AGAIN: &str = "Run `tidecell login chatgpt`";

/// The user's ChatGPT account, whose plan pays for the `chatgpt/` models. Get it from
/// `Config::chatgpt`.
#[derive(Clone)]
pub struct ChatGpt {
    credentials: Credentials,
    issuer: Issuer,
}

/// A sign-in that waits for the user's browser.
pub struct SignIn {
    chatgpt: ChatGpt,
    /// Of the account that signed in before.
    known: Account,
    callback: Callback,
    url: String,
    state: String,
    nonce: String,
    verifier: String,
}

fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(bytes)
}

fn tokens(granted: Granted, old_refresh: Option<String>) -> Result<Tokens> {
    let refresh = granted
        .refresh_token
        .or(old_refresh)
        .context("the sign-in server gave no refresh token")?;
    let expires = Time::of_system()
        .as_millis()
        .saturating_add(granted.expires_in.saturating_mul(1000));
    Ok(Tokens {
        access: granted.access_token,
        refresh,
        expires,
    })
}

impl ChatGpt {
    #[doc(hidden)]
    pub fn new(credentials: &Credentials, issuer: Option<&str>) -> Result<Self> {
        Ok(Self {
            credentials: credentials.clone(),
            issuer: Issuer::new(issuer.unwrap_or(ISSUER))?,
        })
    }

    /// Starts to sign in: as the account that did so before, unless `as_new_account`.
    pub async fn sign_in(&self, as_new_account: bool) -> Result<SignIn> {
        let mut locked = self.credentials.lock_async().await?;
        let new_id = uuid::Builder::from_random_bytes(random()?)
            .into_uuid()
            .urn()
            .to_string();
        let host_id = locked.stored.chatgpt.host_id.get_or_insert(new_id).clone();
        let mut known = locked.stored.chatgpt.clone();
        locked.save_async().await?;
        if as_new_account || known.issuer != self.issuer.name() {
            known = Account {
                host_id: known.host_id,
                issuer: self.issuer.name().into(),
                ..Account::default()
            };
        }

        let token = || random::<32>().map(|bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes));
        let state = token()?;
        let nonce = token()?;
        let verifier = token()?;
        let callback = Callback::open(0).await?;
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier));
        let mut parameters = vec![
            (
                "client_id",
                known.client_id.as_deref().unwrap_or(UNREGISTERED),
            ),
            ("ext_agent_host_id", &host_id),
            ("response_type", "code"),
            ("redirect_uri", &callback.url),
            ("scope", SCOPES),
            ("resource", RESOURCE),
            ("state", &state),
            ("nonce", &nonce),
            ("code_challenge_method", "S256"),
            ("code_challenge", &challenge),
        ];
        match (&known.client_id, &known.email) {
            (None, _) => parameters.push(("agent_name_hint", "Tidecell")),
            (Some(_), Some(email)) => parameters.push(("login_hint", email)),
            // The last try did not get as far as using the plan.
            (Some(_), None) => parameters.push(("prompt", "consent")),
        }
        let url = self.issuer.authorize_url(&parameters)?.into();
        Ok(SignIn {
            chatgpt: self.clone(),
            known,
            callback,
            url,
            state,
            nonce,
            verifier,
        })
    }

    /// Deletes the tokens, and has the server revoke them. Says whether there were any.
    /// If it fails, they are deleted all the same.
    pub async fn sign_out(&self) -> Result<bool> {
        let mut locked = self.credentials.lock_async().await?;
        let Some(tokens) = locked.stored.chatgpt.tokens.take() else {
            return Ok(false);
        };
        let Account {
            client_id, issuer, ..
        } = locked.stored.chatgpt.clone();
        locked.save_async().await?;
        let revoked = Issuer::new(&issuer)?
            .revoke(&client_id.unwrap_or_default(), &tokens.refresh)
            .await;
        revoked.context(
            "signed out here, but not at OpenAI. Disconnect Tidecell in ChatGPT's settings",
        )?;
        Ok(true)
    }

    /// A token that will last for a while, and is not `refused`.
    pub(crate) async fn access_token(
        &self,
        refused: Option<&str>,
    ) -> Result<String, ProviderError> {
        // In a task of its own: if the request is cancelled in mid-refresh, the new token must
        // still be stored.
        let token = tokio::spawn(self.clone().current_token(refused.map(String::from))).await;
        token.map_err(|error| ProviderError::fatal(error.to_string()))?
    }

    /// A refresh token works once, so only the holder of the lock uses it.
    async fn current_token(self, refused: Option<String>) -> Result<String, ProviderError> {
        let fatal = |error: anyhow::Error| ProviderError::fatal(format!("{error:#}"));
        let mut locked = self.credentials.lock_async().await.map_err(fatal)?;
        let account = &mut locked.stored.chatgpt;
        let (Some(old), Some(client_id)) = (account.tokens.clone(), &account.client_id) else {
            return Err(ProviderError::fatal(format!(
                "you are not signed in. {SIGN_IN_AGAIN}"
            )));
        };
        let lasts = |millis| {
            refused.as_ref() != Some(&old.access)
                && Time::of_system().as_millis() + millis < old.expires
        };
        if lasts(REFRESH_MARGIN_MILLIS) {
            return Ok(old.access);
        }
        let form = [
            ("grant_type", "refresh_token"),
            ("client_id", client_id),
            ("refresh_token", &old.refresh),
            ("resource", RESOURCE),
        ];
        let issuer = Issuer::new(&account.issuer).map_err(fatal)?;
        let error = match issuer.token(&form).await {
            Ok(granted) => {
                let renewed = tokens(granted, Some(old.refresh)).map_err(fatal)?;
                let access = renewed.access.clone();
                account.tokens = Some(renewed);
                locked.save_async().await.map_err(fatal)?;
                return Ok(access);
            }
            Err(error) => error,
        };
        match error.downcast_ref() {
            Some(Refusal { code, .. }) if SIGNED_OUT.contains(&&**code) => {
                account.tokens = None;
                locked.save_async().await.map_err(fatal)?;
                Err(ProviderError::fatal(format!(
                    "the sign-in has ended: {error}. {SIGN_IN_AGAIN}"
                )))
            }
            _ if lasts(0) => Ok(old.access),
            Some(Refusal {
                status: 400..=403, ..
            }) => Err(ProviderError::fatal(format!("{error}. {SIGN_IN_AGAIN}"))),
            _ => Err(ProviderError::transient(
                format!("cannot renew the sign-in: {error:#}"),
                None,
            )),
        }
    }

    async fn save(&self, account: &Account) -> Result<()> {
        let mut locked = self.credentials.lock_async().await?;
        locked.stored.chatgpt = account.clone();
        locked.save_async().await
    }
}

impl SignIn {
    /// The page that the user must open.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Waits for the browser, stores the tokens, and gives the account's name. Where the browser
    /// runs on another machine, `pasted` can give the address at which it ended.
    pub async fn finish(self, pasted: impl Future<Output = String>) -> Result<String> {
        let given = tokio::select! {
            given = self.callback.receive(&self.state) => given?,
            address = pasted => {
                let (_, query) = address.trim().split_once('?').unwrap_or_default();
                callback::parameters(query)
            }
        };
        ensure!(
            given.get("state") == Some(&self.state),
            "that address is not from this sign-in. {SIGN_IN_AGAIN} again"
        );
        if let Some(error) = given.get("error") {
            bail!(
                "the sign-in did not go through ({}). Nothing was changed",
                one_line(error, 100)
            );
        }
        self.exchange(&given).await
    }

    async fn exchange(self, given: &Parameters) -> Result<String> {
        let Self {
            chatgpt,
            known: mut account,
            ..
        } = self;
        let code = given
            .get("code")
            .context("the sign-in server sent no code")?;
        let client_id = given.get("client_id").or(account.client_id.as_ref());
        let client_id = client_id
            .context("the sign-in server did not register Tidecell")?
            .clone();
        let known_client_id = account.client_id.get_or_insert(client_id.clone());
        ensure!(
            *known_client_id == client_id,
            "the sign-in is for another app"
        );
        // The client id is saved now, so that a failed exchange does not register a second app. But
        // an earlier sign-in that still works is kept until the exchange has succeeded.
        if chatgpt.credentials.read()?.chatgpt.tokens.is_none() {
            chatgpt.save(&account).await?;
        }
        let form = [
            ("grant_type", "authorization_code"),
            ("client_id", &client_id),
            ("code", code),
            ("code_verifier", &self.verifier),
            ("redirect_uri", &self.callback.url),
            ("resource", RESOURCE),
        ];
        let granted = chatgpt
            .issuer
            .token(&form)
            .await
            .context("the sign-in failed; it needs a Plus or Pro plan")?;
        let id_token = granted.id_token.as_deref().unwrap_or_default();
        let identity = chatgpt
            .issuer
            .verify(id_token, &client_id)
            .await
            .context("the ID token is not valid")?;
        ensure!(
            identity.nonce == Some(self.nonce),
            "the ID token is not valid: it is from another sign-in"
        );
        let known_subject = account.subject.get_or_insert(identity.sub.clone());
        ensure!(
            *known_subject == identity.sub,
            "that is another account than before. To change accounts, add --new-account"
        );
        let scopes = granted.scope.as_deref().unwrap_or_default();
        ensure!(
            scopes.split(' ').any(|scope| scope == PLAN_SCOPE),
            "Tidecell was not allowed to use your plan. {SIGN_IN_AGAIN} again and allow it, or \
             use a key with `openai`"
        );
        let name = one_line(identity.email.as_ref().unwrap_or(&identity.sub), 100);
        account.email = identity.email;
        account.tokens = Some(tokens(granted, None)?);
        chatgpt.save(&account).await?;
        Ok(name)
    }
}
