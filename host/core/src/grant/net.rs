//! Which servers a `net:` or `secret:` grant names, and what it allows there.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use url::{Host, Url};

use super::address::is_public;
use super::requests::Requests;

/// The server that a request goes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub https: bool,
    pub host: Host,
    pub port: u16,
}

/// The addresses at which an origin may be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Public,
    Any,
}

impl Origin {
    pub fn of(url: &Url) -> Option<Self> {
        let https = match url.scheme() {
            "https" => true,
            "http" => false,
            _ => return None,
        };
        Some(Self {
            https,
            host: host(url.host_str()?).ok()?,
            port: url.port_or_known_default()?,
        })
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(address.into()),
            Host::Domain(_) => None,
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.address().map_or_else(
            || self.host == Host::Domain("localhost"),
            |ip| ip.to_canonical().is_loopback(),
        )
    }

    /// Whether nobody on the way can read what is sent there.
    fn is_secure(&self) -> bool {
        self.https || self.is_loopback()
    }

    /// Whether a grant that names only a host can apply.
    fn is_ordinary(&self) -> bool {
        self.https
            && self.port == 443
            && !self.is_loopback()
            && self.address().is_none_or(is_public)
    }
}

/// Whether it is HTTPS, or HTTP to this machine.
pub fn is_secure(url: &Url) -> bool {
    Origin::of(url).is_some_and(|origin| origin.is_secure())
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, usual_port) = if self.https {
            ("https", 443)
        } else {
            ("http", 80)
        };
        write!(f, "{scheme}://{}", self.host)?;
        if self.port == usual_port {
            Ok(())
        } else {
            write!(f, ":{}", self.port)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetRule {
    pub servers: Servers,
    pub requests: Requests,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Servers {
    AnyHost,
    Subdomains(String),
    Host(Host),
    Origin(Origin),
    /// The user's package registries. Only a policy knows which those are.
    Packages,
}

impl NetRule {
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.servers.covers(&other.servers) && self.requests.covers(&other.requests)
    }

    pub(super) fn shared_with(&self, other: &Self) -> Option<Self> {
        let servers = if self.servers.covers(&other.servers) {
            &other.servers
        } else if other.servers.covers(&self.servers) {
            &self.servers
        } else {
            return None;
        };
        Some(Self {
            servers: servers.clone(),
            requests: self.requests.shared_with(&other.requests)?,
        })
    }

    pub(super) fn explain(&self) -> String {
        let servers = match &self.servers {
            Servers::AnyHost => "any public server, over HTTPS".into(),
            Servers::Subdomains(parent) => format!("any server under {parent}, over HTTPS"),
            Servers::Host(host) => format!("{host}, over HTTPS"),
            Servers::Origin(origin) => {
                format!("{origin}, even on this machine or your private network")
            }
            Servers::Packages => {
                return "download from the registries that your package managers use, even \
                        private mirrors"
                    .into();
            }
        };
        format!("exchange data with {servers}{}", self.requests.explain())
    }
}

impl Servers {
    /// The narrowest that lets a request reach `origin` at such addresses.
    pub(super) fn narrowest(origin: &Origin, reach: Reach) -> Self {
        if reach == Reach::Public && origin.is_ordinary() {
            Self::Host(origin.host.clone())
        } else {
            Self::Origin(origin.clone())
        }
    }

    pub fn reach(&self, origin: &Origin) -> Option<Reach> {
        match self {
            Self::Origin(granted) => (granted == origin).then_some(Reach::Any),
            _ if origin.is_ordinary() && self.covers(&Self::Host(origin.host.clone())) => {
                Some(Reach::Public)
            }
            _ => None,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self == other => true,
            (Self::AnyHost, Self::Subdomains(_) | Self::Host(_)) => true,
            (Self::Subdomains(parent), Self::Subdomains(name) | Self::Host(Host::Domain(name))) => {
                name.strip_suffix(parent)
                    .is_some_and(|label| label.ends_with('.'))
            }
            _ => false,
        }
    }
}

/// Lower case, in Punycode and without a final dot, so that one server has one spelling.
pub(super) fn host(text: &str) -> Result<Host, &'static str> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    match Host::parse(text.strip_suffix('.').unwrap_or(text)) {
        Ok(Host::Domain(name)) if name.split('.').all(is_label) => Ok(Host::Domain(name)),
        Ok(address @ (Host::Ipv4(_) | Host::Ipv6(_))) => Ok(address),
        _ => Err(
            "give a host such as example.com or *.example.com, or an origin such as \
             http://localhost:8080",
        ),
    }
}

fn origin(text: &str) -> Result<Origin, &'static str> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| *url.as_str() == url.origin().ascii_serialization() + "/");
    url.as_ref().and_then(Origin::of).ok_or(
        "an origin is http:// or https://, one host and a port. For a plain connection, write \
         net:tcp://HOST:PORT",
    )
}

impl FromStr for NetRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        if text == "@packages" {
            return Ok(Self {
                servers: Servers::Packages,
                requests: Requests::default(),
            });
        }
        let (requests, servers) = Requests::split(text)?;
        Ok(Self {
            servers: servers.parse()?,
            requests,
        })
    }
}

impl fmt::Display for NetRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.requests.spell(&self.servers))
    }
}

impl FromStr for Servers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        if text == "*" {
            return Ok(Self::AnyHost);
        }
        if text.contains("://") {
            return origin(text).map(Self::Origin);
        }
        match text.strip_prefix("*.").map(host).transpose()? {
            Some(Host::Domain(parent)) => Ok(Self::Subdomains(parent)),
            Some(_) => Err("`*.` goes before a name, not an address"),
            None => {
                let origin = Origin {
                    https: true,
                    host: host(text)?,
                    port: 443,
                };
                if !origin.is_ordinary() {
                    return Err(
                        "a private address needs its exact origin, as in net:http://127.0.0.1:8080",
                    );
                }
                Ok(Self::Host(origin.host))
            }
        }
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AnyHost => f.write_str("*"),
            Self::Subdomains(parent) => write!(f, "*.{parent}"),
            Self::Host(host) => host.fmt(f),
            Self::Origin(origin) => origin.fmt(f),
            Self::Packages => f.write_str("@packages"),
        }
    }
}

/// Where a secret may go: to a host, on any port unless one is named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretRule {
    host: Host,
    port: Option<u16>,
    pub requests: Requests,
}

impl SecretRule {
    pub fn receives(&self, origin: &Origin) -> bool {
        origin.is_secure()
            && self.host == origin.host
            && self.port.is_none_or(|port| port == origin.port)
    }

    pub fn with_requests(&self, requests: Requests) -> Self {
        Self {
            requests,
            ..self.clone()
        }
    }

    /// The host, with its port if it names one.
    pub fn server(&self) -> String {
        match self.port {
            Some(port) => format!("{}:{port}", self.host),
            None => self.host.to_string(),
        }
    }

    /// Whether `rule` lets any request reach the host.
    pub(super) fn is_reached_by(&self, rule: &NetRule) -> bool {
        let usual = Origin {
            https: true,
            host: self.host.clone(),
            port: self.port.unwrap_or(443),
        };
        match &rule.servers {
            Servers::Origin(origin) => self.receives(origin),
            Servers::Packages => true,
            servers => servers.reach(&usual).is_some(),
        }
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.server() == other.server() && self.requests.covers(&other.requests)
    }

    pub(super) fn shared_with(&self, other: &Self) -> Option<Self> {
        if self.server() != other.server() {
            return None;
        }
        let requests = self.requests.shared_with(&other.requests)?;
        Some(self.with_requests(requests))
    }
}

impl FromStr for SecretRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let (requests, server) = Requests::split(text)?;
        if server.contains("://") {
            let origin = origin(server)?;
            if !origin.is_secure() {
                return Err("a secret travels only over HTTPS, or to this machine");
            }
            return Ok(Self {
                host: origin.host,
                port: Some(origin.port),
                requests,
            });
        }
        let (name, port) = match server.rsplit_once(':') {
            Some((name, port)) if let Ok(port) = port.parse::<u16>() => (name, Some(port)),
            _ => (server, None),
        };
        Ok(Self {
            host: host(name).map_err(|_| "a secret goes to one host, such as api.example.com")?,
            port,
            requests,
        })
    }
}

impl fmt::Display for SecretRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.requests.spell(self.server()))
    }
}
