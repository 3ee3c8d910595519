//! The server that a `net:tcp://` grant names.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use url::Host;

use super::net::host;

pub(super) const SCHEME: &str = "tcp://";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TcpServer {
    pub host: Host,
    pub port: u16,
}

impl TcpServer {
    pub fn localhost(port: u16) -> Self {
        Self {
            host: Host::Domain("localhost".into()),
            port,
        }
    }

    /// Those that are known without a lookup.
    pub fn addresses(&self) -> Vec<IpAddr> {
        match &self.host {
            Host::Ipv4(address) => vec![(*address).into()],
            Host::Ipv6(address) => vec![(*address).into()],
            Host::Domain(name) if name == "localhost" => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Host::Domain(_) => Vec::new(),
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.addresses().iter().any(IpAddr::is_loopback)
    }
}

/// Takes what follows the scheme.
impl FromStr for TcpServer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "give one host and its port alone, as in net:tcp://localhost:5432";

        let (name, port) = text.trim_end_matches('/').rsplit_once(':').ok_or(FORM)?;
        Ok(Self {
            host: host(name).map_err(|_| FORM)?,
            port: port.parse().ok().filter(|port| *port > 0).ok_or(FORM)?,
        })
    }
}

impl fmt::Display for TcpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}:{}", self.host, self.port)
    }
}
