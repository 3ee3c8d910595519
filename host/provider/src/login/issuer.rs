//! Requests to OpenAI's authorization server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidecell_core::event::text::one_line;
use tidecell_core::grant::is_secure;
use url::Url;

use super::id_token::{self, Identity};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Issuer(Url);

#[derive(Deserialize)]
pub(super) struct Granted {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub id_token: Option<String>,
    pub expires_in: u64,
    pub scope: Option<String>,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

/// The server has said no, with this OAuth error code.
#[derive(Debug, thiserror::Error)]
#[error("the sign-in server answered HTTP {status} ({code})")]
pub(super) struct Refusal {
    pub status: u16,
    pub code: String,
}

impl Issuer {
    pub fn new(url: &str) -> Result<Self> {
        Url::parse(url)
            .ok()
            .filter(is_secure)
            .map(Self)
            .context("`issuer` in the config file must be an https:// URL")
    }

    pub fn name(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    pub fn authorize_url(&self, parameters: &[(&str, &str)]) -> Result<Url> {
        let url = format!("{}/api/accounts/authorize", self.name());
        Ok(Url::parse_with_params(&url, parameters)?)
    }

    pub async fn token(&self, form: &[(&str, &str)]) -> Result<Granted> {
        let url = format!("{}/api/accounts/oauth/token", self.name());
        let body = self.send(&url, Some(form)).await?;
        parse(&body)
    }

    pub async fn revoke(&self, client_id: &str, refresh_token: &str) -> Result<()> {
        let form = [
            ("token", refresh_token),
            ("token_type_hint", "refresh_token"),
            ("client_id", client_id),
        ];
        let url = self.discover("revocation_endpoint").await?;
        self.send(&url, Some(&form)).await?;
        Ok(())
    }

    /// Who an ID token is about, if this issuer signed it for this client and it has not expired.
    pub async fn verify(&self, id_token: &str, client_id: &str) -> Result<Identity> {
        let url = self.discover("jwks_uri").await?;
        let body = self.send(&url, None).await?;
        let KeySet { keys } = parse(&body)?;
        id_token::verify(id_token, &keys, self.name(), client_id)
    }

    async fn discover(&self, endpoint: &str) -> Result<String> {
        let discovery_url = format!("{}/.well-known/openid-configuration", self.name());
        let body = self.send(&discovery_url, None).await?;
        let listed: Value = parse(&body)?;
        let url = listed[endpoint]
            .as_str()
            .and_then(|url| Url::parse(url).ok())
            .filter(|url| url.origin() == self.0.origin())
            .with_context(|| format!("the sign-in server names no {endpoint} of its own"))?;
        Ok(url.into())
    }

    async fn send(&self, url: &str, form: Option<&[(&str, &str)]>) -> Result<Vec<u8>> {
        let client = tidecell_http::client_for(&self.0)
            .timeout(TIMEOUT)
            .build()?;
        let request = match form {
            None => client.get(url),
            Some(form) => {
                let body = url::form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(form)
                    .finish();
                client
                    .post(url)
                    .header(
                        http::header::CONTENT_TYPE,
                        "application/x-www-form-urlencoded",
                    )
                    .body(body)
            }
        };
        let unreachable = |error| {
            anyhow!(
                "cannot reach {}: {}",
                self.name(),
                tidecell_http::cause(&error)
            )
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unreachable)?;
        let error = &serde_json::from_slice::<Value>(&body).unwrap_or_default()["error"];
        let code = error.as_str().or(error["code"].as_str());
        let code = one_line(code.unwrap_or("no reason given"), 100);
        ensure!(
            status.is_success(),
            Refusal {
                status: status.as_u16(),
                code
            }
        );
        Ok(body.into())
    }
}

/// The parser's own message could quote a token.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body)
        .ok()
        .context("the sign-in server's answer is not as documented")
}
