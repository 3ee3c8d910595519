//! Where a provider's requests go, and what lets them in.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use tidecell_core::error::UsageError;
use tidecell_core::grant::is_secure;
use url::Url;

use super::login::{ChatGpt, Credentials};
use super::vendor::{Api, Dialect, Vendor, VendorSettings};

/// A model may think this long without a word.
const IDLE_TIMEOUT_SECONDS: u32 = 300;

pub(super) struct Endpoint {
    /// The provider's.
    pub name: String,
    pub vendor: &'static Vendor,
    pub api: Api,
    pub url: Url,
    pub idle: Duration,
    pub client: reqwest::Client,
    pub access: Access,
    /// From the config file. They win over Tidecell's own, and may hold keys.
    configured_headers: HeaderMap,
}

pub(super) enum Access {
    Open { variable: String },
    Variable { variable: String, key: String },
    Stored(String),
    SignIn(ChatGpt),
}

impl Endpoint {
    pub fn new(
        name: &str,
        vendor: &'static Vendor,
        settings: &VendorSettings,
        base_url: Option<&str>,
        credentials: Option<&Credentials>,
    ) -> Result<Self> {
        let api = settings.api.unwrap_or(vendor.api);
        let configured_url = base_url.or(settings.base_url.as_deref());
        let url = route(name, api, configured_url.or(vendor.base_url))?;
        let access = find_access(name, vendor, settings, credentials)?;
        match &access {
            Access::Open { .. } if configured_url.is_some() || !vendor.needs_key => {}
            Access::Open { .. } if vendor.signs_in() => {
                bail!("you are not signed in. Run `tidecell login {name}`")
            }
            Access::Open { variable } => bail!(
                "{variable} is not set. Export your {name} key in it, run `tidecell login \
                 {name}`, or try `--model script/tour`, which needs none"
            ),
            Access::Variable { variable, key } => {
                sensitive_header(key)
                    .with_context(|| format!("{variable} does not hold a valid key"))?;
            }
            Access::SignIn(_) if !is_secure(&url) => {
                bail!(UsageError::new(
                    "a sign-in's token is sent only over HTTPS. Give another --base-url, or none"
                ))
            }
            Access::Stored(_) | Access::SignIn(_) => {}
        }
        let configured_headers = parse_headers(name, settings)?;
        let idle_seconds = settings
            .idle_timeout_seconds
            .map_or(IDLE_TIMEOUT_SECONDS, u32::from);
        let idle = Duration::from_secs(idle_seconds.into());
        let client = tidecell_http::client_for(&url).build()?;
        Ok(Self {
            name: name.into(),
            vendor,
            api,
            url,
            idle,
            client,
            access,
            configured_headers,
        })
    }

    pub fn headers(&self, key: Option<&str>, session: &str) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        headers.insert(
            header::USER_AGENT,
            format!("tidecell/{}", tidecell_core::VERSION).parse()?,
        );
        if self.api == Api::Messages {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(name) = self.vendor.session_header {
            headers.insert(name, session.parse()?);
        }
        if let Some(key) = key {
            match (self.api, self.vendor.dialect) {
                (Api::Messages, _) => headers.insert("x-api-key", sensitive_header(key)?),
                (_, Dialect::Azure) => headers.insert("api-key", sensitive_header(key)?),
                _ => headers.insert(
                    header::AUTHORIZATION,
                    sensitive_header(&format!("Bearer {key}"))?,
                ),
            };
        }
        headers.extend(self.configured_headers.clone());
        Ok(headers)
    }

    /// Servers quote a key that they refuse. One too short to be real would match ordinary words.
    pub fn hide_keys(&self, mut message: String, key: Option<&str>) -> String {
        let values = self
            .configured_headers
            .values()
            .filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        for key in key.into_iter().chain(values).filter(|key| key.len() >= 8) {
            message = message.replace(key, "[key]");
        }
        message
    }

    pub fn remedy_for_refused_key(&self) -> String {
        match &self.access {
            Access::Open { variable } | Access::Variable { variable, .. } => {
                format!("Check the key in {variable}")
            }
            Access::Stored(_) | Access::SignIn(_) => {
                format!("Run `tidecell login {}` again", self.name)
            }
        }
    }
}

fn parse_headers(provider: &str, settings: &VendorSettings) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (header, value) in &settings.headers {
        let invalid = || {
            format!(
                "`{}` under [providers.{provider}.headers] is not a valid header",
                header.escape_debug()
            )
        };
        let name = header.parse::<HeaderName>().with_context(invalid)?;
        let value = sensitive_header(value).with_context(invalid)?;
        headers.insert(name, value);
    }
    Ok(headers)
}

fn find_access(
    name: &str,
    vendor: &Vendor,
    settings: &VendorSettings,
    stored: Option<&Credentials>,
) -> Result<Access> {
    let variable = settings.key_variable(name);
    let key = std::env::var(&variable)
        .unwrap_or_default()
        .trim()
        .to_owned();
    if !key.is_empty() {
        return Ok(Access::Variable { variable, key });
    }
    Ok(match stored {
        Some(stored) if vendor.signs_in() && stored.has(name)? => {
            Access::SignIn(ChatGpt::new(stored, settings.issuer.as_deref())?)
        }
        Some(stored) if let Some(key) = stored.key(name)? => Access::Stored(key),
        _ => Access::Open { variable },
    })
}

fn sensitive_header(value: &str) -> Result<HeaderValue> {
    let mut value: HeaderValue = value.parse()?;
    value.set_sensitive(true);
    Ok(value)
}

fn route(name: &str, api: Api, base: Option<&str>) -> Result<Url, UsageError> {
    let example = match name {
        "azure" => "as in --base-url https://RESOURCE.openai.azure.com/openai/v1",
        _ => "as in --base-url http://127.0.0.1:8080/v1",
    };
    let base =
        base.ok_or_else(|| UsageError::new(format!("{name}/ needs the server's URL, {example}")))?;
    let url = Url::parse(base)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| {
        UsageError::new(format!("`{base}` is not an HTTP URL. Write it {example}"))
    })?;
    let route = match api {
        Api::Responses => "responses",
        Api::Messages => "messages",
        Api::Chat => "chat/completions",
    };
    url.set_path(&format!("{}/{route}", url.path().trim_end_matches('/')));
    Ok(url)
}
