//! Puts real values into a request to the host that may have them, and keeps other people's
//! credentials out of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::percent_decode_str;
use tidecell_core::grant::{Grant, Permission};
use tidecell_policy::{NetRequest, Policy, Scrubber, Secret, looks_generated};
use url::Url;

const HIDDEN_LOGIN: &str = "[login]";
/// How the log of accesses names a mirror's login.
const MIRROR_LOGIN: &str = "(mirror login)";
/// A header with one of these in its name says who sends the request.
const CREDENTIAL_WORDS: [&str; 9] = [
    "auth",
    "token",
    "key",
    "secret",
    "password",
    "credential",
    "session",
    "jwt",
    "bearer",
];
/// Unless it also has one of these.
const OTHER_WORDS: [&str; 10] = [
    "idempotency",
    "websocket",
    "csrf",
    "xsrf",
    "continuation",
    "page",
    "partition",
    "auth-type",
    "npm-session",
    "mcp",
];
const SCHEMES: [&str; 9] = [
    "bearer", "token", "basic", "key", "apikey", "api-key", "bot", "oauth", "ssws",
];
/// What services want for a password where the token is the user's name.
const FILLERS: [&str; 4] = ["", "x", "x-oauth-basic", "api_token"];

pub(super) struct WithSecrets {
    pub headers: HeaderMap,
    /// For what the server may echo.
    pub scrubber: Scrubber,
    /// The names of the secrets in the headers.
    pub used: Vec<String>,
}

pub(super) struct Refusal {
    pub what: String,
    pub remedy: Result<Grant, String>,
}

/// The client would do this later, when the headers have been judged.
pub(super) fn move_login_to_header(url: &mut Url, headers: &mut HeaderMap) {
    if url.username().is_empty() && url.password().is_none() {
        return;
    }
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
    if let Ok(value) = format!("Basic {login}").parse() {
        headers.entry(header::AUTHORIZATION).or_insert(value);
    }
    // An HTTP URL has a host, and so these cannot fail.
    let _ = url.set_username("");
    let _ = url.set_password(None);
}

pub(super) fn insert(policy: &Policy, request: &NetRequest) -> Result<WithSecrets, Box<Refusal>> {
    let refusal = |what: &str, remedy| {
        Box::new(Refusal {
            what: format!("send {what} in a {request}"),
            remedy,
        })
    };
    let failure = |error: anyhow::Error| refusal("a secret", Err(error.to_string()));
    let secrets: Vec<_> = policy
        .secrets
        .iter()
        .filter(|secret| secret.rule.receives(request.origin))
        .cloned()
        .collect();
    let mut headers = request.headers.clone();
    if !secrets.is_empty() {
        drop_foreign_cookies(&mut headers, &secrets);
        if let Some((name, _)) = headers
            .iter()
            .find(|(name, value)| is_foreign_credential(name, value, &secrets))
        {
            let why = format!(
                "that host takes no other credential than ${}",
                secrets[0].name
            );
            return Err(refusal(&format!("its own `{name}` header"), Err(why)));
        }
    }

    let mut spellings = Vec::new();
    let mut used = Vec::new();
    for secret in &secrets {
        let is_used = fill_in(&mut headers, secret, &mut spellings).map_err(failure)?;
        if is_used {
            check_use(policy, secret, request).map_err(|remedy| refusal(&secret.name, remedy))?;
            used.push(secret.name.clone());
        }
    }
    if used.is_empty()
        && let Some(login) = policy.mirror_login_for(request)
    {
        let value = sensitive(&login.header).map_err(failure)?;
        headers.insert(header::AUTHORIZATION, value);
        for spelling in &login.spellings {
            spellings.push((spelling.clone(), HIDDEN_LOGIN.into()));
        }
        used.push(MIRROR_LOGIN.into());
    }
    if !secrets.is_empty() || !spellings.is_empty() {
        // An echo that came compressed, or in slices, would slip past the scrubber.
        headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        headers.remove(header::RANGE);
    }
    let scrubber = Scrubber::new(&secrets)
        .and_then(|scrubber| scrubber.with(spellings))
        .map_err(failure)?;
    Ok(WithSecrets {
        headers,
        scrubber,
        used,
    })
}

/// The error is the grant that would allow it, or why none can.
fn check_use(
    policy: &Policy,
    secret: &Secret,
    request: &NetRequest,
) -> Result<(), Result<Grant, String>> {
    if policy.base.read_only && !request.only_reads() {
        return Err(Err("this run is --read-only or planning".into()));
    }
    let mut grants = policy
        .secrets
        .iter()
        .filter(|other| other.name == secret.name && other.rule.receives(request.origin));
    if grants.any(|granted| request.is_among(&granted.rule.requests)) {
        return Ok(());
    }
    let requests = request.narrowest().map_err(Err)?;
    let grant = Grant(Permission::Secret {
        name: secret.name.clone(),
        rule: secret.rule.with_requests(requests),
    });
    Err(Ok(grant))
}

/// Whether any header held the stand-in. `spellings` gains the encoded forms of the value.
fn fill_in(
    headers: &mut HeaderMap,
    secret: &Secret,
    spellings: &mut Vec<(String, String)>,
) -> anyhow::Result<bool> {
    let mut is_used = false;
    for value in headers.values_mut() {
        let Ok(text) = value.to_str() else { continue };
        let real = match basic_login(text).filter(|(login, _)| login.contains(&secret.stand_in)) {
            Some((login, given)) => {
                let real = BASE64_STANDARD.encode(login.replace(&secret.stand_in, &secret.value));
                spellings.push((real.clone(), given.to_owned()));
                text.replace(given, &real)
            }
            None if text.contains(&secret.stand_in) => {
                text.replace(&secret.stand_in, &secret.value)
            }
            None => continue,
        };
        *value = sensitive(&real)?;
        is_used = true;
    }
    Ok(is_used)
}

/// Clients send back whatever cookies a server sets, so a refusal would stop honest ones.
fn drop_foreign_cookies(headers: &mut HeaderMap, secrets: &[Secret]) {
    let all = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let is_own = |cookie: &&str| {
        cookie
            .split_once('=')
            .is_some_and(|(_, value)| is_stand_in(value, secrets))
    };
    let cookies = all.flat_map(|line| line.split(';')).map(str::trim);
    let kept = cookies.filter(is_own).collect::<Vec<_>>().join("; ");
    headers.remove(header::COOKIE);
    if !kept.is_empty()
        && let Ok(value) = kept.parse::<HeaderValue>()
    {
        headers.insert(header::COOKIE, value);
    }
}

/// With an attacker's own token, a call could store the user's data in the attacker's account on a
/// trusted host.
fn is_foreign_credential(name: &HeaderName, value: &HeaderValue, secrets: &[Secret]) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|word| name.as_str().contains(word));
    if !has_any(&CREDENTIAL_WORDS) || has_any(&OTHER_WORDS) {
        return false;
    }
    let Ok(text) = value.to_str() else {
        return true;
    };
    if let Some((login, _)) = basic_login(text) {
        let (user, password) = login.split_once(':').unwrap_or((&login, ""));
        let is_own_password = is_stand_in(password, secrets) && !looks_generated(user);
        let is_own_user =
            FILLERS.contains(&&*password.to_lowercase()) || is_stand_in(password, secrets);
        return !(is_own_password || (is_own_user && is_stand_in(user, secrets)));
    }
    let words: Vec<_> = text
        .split([' ', '=', '"'])
        .filter(|word| !word.is_empty())
        .collect();
    let Some((last, before)) = words.split_last() else {
        return false;
    };
    let is_scheme = |word: &str| {
        SCHEMES
            .iter()
            .any(|scheme| word.to_lowercase().ends_with(scheme) && word.len() < 20)
    };
    !is_stand_in(last, secrets) || !before.iter().all(|word| is_scheme(word))
}

fn is_stand_in(text: &str, secrets: &[Secret]) -> bool {
    secrets.iter().any(|secret| secret.stand_in == text)
}

/// The `USER:PASSWORD` of a `Basic` header, and that as it was given.
fn basic_login(header: &str) -> Option<(String, &str)> {
    let (scheme, given) = header.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = BASE64_STANDARD.decode(given).ok()?;
    let login = String::from_utf8(decoded).ok()?;
    Some((login, given))
}

fn sensitive(text: &str) -> anyhow::Result<HeaderValue> {
    let mut value: HeaderValue = text.parse()?;
    value.set_sensitive(true);
    Ok(value)
}
