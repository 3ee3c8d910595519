//! The addresses of names. An install makes hundreds of requests at once, and resolvers drop such
//! bursts, which costs seconds each time.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tidecell_core::grant::is_public;
use tidecell_core::sync::lock;
use tokio::sync::OnceCell;

const LIFE: Duration = Duration::from_secs(30);

struct Lookup {
    since: Instant,
    addresses: OnceCell<Vec<IpAddr>>,
}

#[derive(Clone, Default)]
pub(super) struct Lookups(Arc<Mutex<HashMap<String, Arc<Lookup>>>>);

impl Lookups {
    /// `host` is spelled as in a URL. A failure is not remembered.
    pub async fn addresses(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let lookup = self.current(host);
        let ask = || async {
            let found = tokio::net::lookup_host(format!("{host}:0")).await?;
            io::Result::Ok(found.map(|address| address.ip()).collect())
        };
        let addresses = lookup.addresses.get_or_try_init(ask).await?;
        Ok(addresses.iter().map(|ip| (*ip, port).into()).collect())
    }

    fn current(&self, host: &str) -> Arc<Lookup> {
        let mut known = lock(&self.0);
        known.retain(|_, lookup| lookup.since.elapsed() < LIFE);
        let new = || {
            Arc::new(Lookup {
                since: Instant::now(),
                addresses: OnceCell::new(),
            })
        };
        known.entry(host.into()).or_insert_with(new).clone()
    }
}

/// What a client connects to.
pub(super) struct Resolver {
    pub lookups: Lookups,
    /// The very addresses are checked, in case a name's answer has changed since it was judged.
    pub is_public_only: bool,
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let lookups = self.lookups.clone();
        let is_public_only = self.is_public_only;
        Box::pin(async move {
            let mut addresses = lookups.addresses(name.as_str(), 0).await?;
            addresses.retain(|address| !is_public_only || is_public(address.ip()));
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}
