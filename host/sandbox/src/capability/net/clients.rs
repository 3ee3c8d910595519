//! The HTTP clients that guests share, one for each way of reaching a server.

use std::sync::OnceLock;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tidecell_core::grant::{Origin, Reach};

use super::error::NetError;
use super::lookups::{Lookups, Resolver};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// Through the proxy that the user's variables name.
    Proxied,
    Public,
    Any,
    /// As `Any`, without the cost of loading certificates.
    Plain,
}

#[derive(Default)]
pub struct HttpClients {
    clients: [OnceLock<reqwest::Result<reqwest::Client>>; 4],
    proxies: OnceLock<Matcher>,
    pub(super) lookups: Lookups,
}

impl HttpClients {
    pub(super) fn proxy(&self, origin: &Origin) -> Option<Intercept> {
        if origin.is_loopback() {
            return None;
        }
        let uri = origin.to_string().parse().ok()?;
        self.proxies.get_or_init(Matcher::from_env).intercept(&uri)
    }

    pub(super) fn route(&self, origin: &Origin, reach: Reach) -> Route {
        match reach {
            _ if self.proxy(origin).is_some() => Route::Proxied,
            Reach::Public => Route::Public,
            Reach::Any if origin.https => Route::Any,
            Reach::Any => Route::Plain,
        }
    }

    pub(super) fn client(&self, route: Route) -> Result<&reqwest::Client, NetError> {
        let build = || {
            let client = tidecell_http::client()
                .pool_max_idle_per_host(4)
                .dns_resolver(Resolver {
                    lookups: self.lookups.clone(),
                    is_public_only: route == Route::Public,
                });
            match route {
                Route::Proxied => client.build(),
                Route::Public | Route::Any => client.no_proxy().build(),
                Route::Plain => client.no_proxy().tls_certs_only([]).build(),
            }
        };
        self.clients[route as usize]
            .get_or_init(build)
            .as_ref()
            .map_err(|error| NetError::Broken(tidecell_http::cause(error)))
    }
}
