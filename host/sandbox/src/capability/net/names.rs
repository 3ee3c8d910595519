//! What can be known of a host without asking DNS. A lookup would itself carry a guest's data out.

use std::net::IpAddr;

use tidecell_core::grant::{Origin, Reach, is_public};

/// Top-level names that the public internet does not have.
const PRIVATE_SUFFIXES: [&str; 8] = [
    "internal",
    "local",
    "localhost",
    "lan",
    "corp",
    "home",
    "intranet",
    "arpa",
];

/// The reach that a grant for this origin probably needs.
pub(super) fn likely_reach(origin: &Origin) -> Reach {
    let host = origin.host.to_string();
    let is_listed_as_private = |(address, line): (IpAddr, String)| {
        !is_public(address)
            && line
                .split_whitespace()
                .any(|name| name.eq_ignore_ascii_case(&host))
    };
    let has_private_name = host
        .rsplit_once('.')
        .is_none_or(|(_, suffix)| PRIVATE_SUFFIXES.contains(&suffix));
    if has_private_name || hosts_file().into_iter().any(is_listed_as_private) {
        Reach::Any
    } else {
        Reach::Public
    }
}

/// Each line of `/etc/hosts`, with its address.
pub(crate) fn hosts_file() -> Vec<(IpAddr, String)> {
    let text = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
    let entry = |line: &str| {
        let line = line.split('#').next()?;
        Some((
            line.split_whitespace().next()?.parse().ok()?,
            line.to_owned(),
        ))
    };
    text.lines().filter_map(entry).collect()
}
