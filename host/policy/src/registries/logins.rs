//! The logins that the user's package managers have stored for their mirrors. Only the host ever
//! holds one.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use tidecell_core::grant::{Origin, Requests};
use url::Url;

/// What a command has in place of a token that its client insists on.
pub(super) const STAND_IN: &str = "tidecell-stand-in-mirror-login";

/// What `GOPROXY` may list beside URLs.
const GO_PROXY_WORDS: [&str; 2] = ["direct", "off"];

pub struct Login {
    pub origin: Origin,
    /// The same login often opens much more than packages on that server.
    path: String,
    pub header: String,
    /// What must not come back in a response.
    pub spellings: Vec<String>,
}

impl Login {
    /// For everything below `url`.
    pub(super) fn new(url: &Url, scheme: &str, token: &str) -> Option<Self> {
        if token.is_empty() {
            return None;
        }
        let header = format!("{scheme} {token}").trim().into();
        let path = url.path().trim_end_matches('/');
        let origin = Origin::of(url)?;
        Some(Self {
            origin,
            path: format!("{path}/"),
            header,
            spellings: vec![token.into()],
        })
    }

    pub(super) fn basic(url: &Url, user: &str, password: &str) -> Option<Self> {
        let mut login = Self::new(
            url,
            "Basic",
            &BASE64_STANDARD.encode(format!("{user}:{password}")),
        )?;
        // A short one would be found by chance, and spoil a download.
        if password.len() >= 16 {
            login.spellings.push(password.into());
        }
        Some(login)
    }

    /// The one in a URL such as `https://user:password@host/simple`.
    pub(super) fn in_url(url: &Url) -> Option<Self> {
        let user = percent_decode_str(url.username()).decode_utf8_lossy();
        let password = percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
        if user.is_empty() && password.is_empty() {
            return None;
        }
        Self::basic(&beside_index(url), &user, &password)
    }

    /// The one that was stored for the longest path, or else the first.
    pub fn for_url<'a>(logins: &'a [Self], url: &Url) -> Option<&'a Self> {
        logins
            .iter()
            .filter(|login| login.covers(url))
            .min_by_key(|login| std::cmp::Reverse(login.path.len()))
    }

    fn covers(&self, url: &Url) -> bool {
        let is_plain = Requests::narrowest("GET", url.path()).is_some();
        Origin::of(url).as_ref() == Some(&self.origin)
            && url.path().starts_with(&self.path)
            && is_plain
    }
}

/// A registry keeps its files next to its index.
pub(super) fn beside_index(url: &Url) -> Url {
    let mut outer = url.clone();
    let path = url.path().trim_end_matches('/');
    let without_index = ["/simple", "/+simple", "/index"]
        .iter()
        .find_map(|index| path.strip_suffix(index));
    outer.set_path(without_index.unwrap_or(path));
    outer
}

/// A setting without the user name, password and query of each URL in it.
pub fn without_credentials(setting: &str) -> String {
    let mut clean = String::new();
    let mut is_in_query = false;
    for word in words(setting) {
        let text = word.trim_end_matches(is_separator);
        let separator = &word[text.len()..];
        if let Some((scheme, rest)) = text.split_once("://") {
            let address = without_login(rest);
            is_in_query = address.contains('?');
            clean += &format!(
                "{scheme}://{}",
                address.split('?').next().unwrap_or_default()
            );
        } else if !is_in_query || GO_PROXY_WORDS.contains(&text) {
            clean += text;
        } else {
            // A comma or a bar has split a query, so neither this nor that belongs to the list.
            clean.pop();
        }
        is_in_query &= !separator.contains(char::is_whitespace);
        clean += separator;
    }
    clean
}

/// What follows `://` in a URL, from its host on.
fn without_login(address: &str) -> &str {
    // A slash in a password makes it no URL, and then any `@` may end the login.
    let is_url = Url::parse(&format!("https://{address}")).is_ok();
    let end = address
        .find('/')
        .filter(|_| is_url)
        .unwrap_or(address.len());
    address[..end]
        .rfind('@')
        .map_or(address, |at| &address[at + 1..])
}

/// The words of a list, each with the separator after it. A comma or a bar in a URL's password
/// separates nothing.
pub(super) fn words(mut setting: &str) -> Vec<&str> {
    let mut words = Vec::new();
    while !setting.is_empty() {
        let login_end = login_end(setting);
        let mut pieces = setting[login_end..].split_inclusive(is_separator);
        let (word, rest) = setting.split_at(login_end + pieces.next().map_or(0, str::len));
        words.push(word);
        setting = rest;
    }
    words
}

/// Where the `user:password` ends, if the first word is a URL that has one. Otherwise 0.
fn login_end(text: &str) -> usize {
    let first = text.split(is_separator).next().unwrap_or_default();
    let Some(start) = first.find("://").map(|scheme_end| scheme_end + "://".len()) else {
        return 0;
    };
    let mut parts = text[start..].split(|c: char| c == '/' || c.is_whitespace());
    let authority = parts.next().unwrap_or_default();
    authority.rfind('@').map_or(0, |at| start + at)
}

pub(super) fn is_separator(c: char) -> bool {
    c.is_whitespace() || c == ',' || c == '|'
}
