//! URLs, as browsers read them.

use std::collections::HashMap;

use rquickjs::convert::List;
use url::{Url, quirks};

/// The parts of a URL, with one of them changed if there is a `change`.
pub fn parse(
    text: String,
    base: Option<String>,
    change: Option<List<(String, String)>>,
) -> Option<HashMap<&'static str, String>> {
    let mut url = base
        .map_or_else(|| Url::parse(&text), |base| Url::parse(&base)?.join(&text))
        .ok()?;
    if let Some(List((part, value))) = change {
        // A browser ignores a value that does not fit, too.
        match &*part {
            "href" => _ = quirks::set_href(&mut url, &value),
            "protocol" => _ = quirks::set_protocol(&mut url, &value),
            "username" => _ = quirks::set_username(&mut url, &value),
            "password" => _ = quirks::set_password(&mut url, &value),
            "host" => _ = quirks::set_host(&mut url, &value),
            "hostname" => _ = quirks::set_hostname(&mut url, &value),
            "port" => _ = quirks::set_port(&mut url, &value),
            "pathname" => quirks::set_pathname(&mut url, &value),
            "search" => quirks::set_search(&mut url, &value),
            "hash" => quirks::set_hash(&mut url, &value),
            _ => {}
        }
    }
    let parts = [
        ("href", quirks::href(&url)),
        ("origin", &quirks::origin(&url)),
        ("protocol", quirks::protocol(&url)),
        ("username", quirks::username(&url)),
        ("password", quirks::password(&url)),
        ("host", quirks::host(&url)),
        ("hostname", quirks::hostname(&url)),
        ("port", quirks::port(&url)),
        ("pathname", quirks::pathname(&url)),
        ("search", quirks::search(&url)),
        ("hash", quirks::hash(&url)),
    ];
    Some(parts.map(|(name, value)| (name, value.into())).into())
}
