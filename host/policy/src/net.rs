//! Which grant, if any, lets a call send a request.

use std::fmt;

use http::{HeaderMap, Method};
use tidecell_core::grant::{Grant, NetRule, Origin, Reach, Requests, Servers, is_reading};
use url::Url;

use super::policy::Policy;
use super::registries::{Login, takes_no_uploads};

/// Some servers take the method or the path from one of these, and not from the request's first
/// line.
const OVERRIDING_HEADERS: [&str; 7] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
    "destination",
];
const OVERRIDING_PARAMETERS: [&str; 3] = ["_method", "_httpmethod", "$httpmethod"];

/// A request, as it will be sent.
pub struct NetRequest<'a> {
    pub method: &'a Method,
    pub url: &'a Url,
    pub origin: &'a Origin,
    pub headers: &'a HeaderMap,
    pub has_body: bool,
}

impl NetRequest<'_> {
    pub fn only_reads(&self) -> bool {
        is_reading(self.method.as_str()) && !self.has_body && !self.overrides_itself()
    }

    fn overrides_itself(&self) -> bool {
        // CGI servers read `_` and `-` alike.
        self.headers
            .keys()
            .any(|name| OVERRIDING_HEADERS.contains(&&*name.as_str().replace('_', "-")))
            || self
                .url
                .query_pairs()
                .any(|(name, _)| OVERRIDING_PARAMETERS.contains(&&*name.to_lowercase()))
    }

    pub fn is_among(&self, requests: &Requests) -> bool {
        let is_as_it_seems = !self.overrides_itself() && (requests.can_upload() || !self.has_body);
        requests.is_all()
            || (is_as_it_seems && requests.allow(self.method.as_str(), self.url.path()))
    }

    /// The fewest requests that hold this one, or why no grant by method and path can.
    pub fn narrowest(&self) -> Result<Requests, String> {
        let requests = Requests::narrowest(self.method.as_str(), self.url.path());
        let requests = requests.ok_or("servers could read its path in more than one way")?;
        if self.overrides_itself() {
            Err("a header or parameter of it names another method or path".into())
        } else if !self.is_among(&requests) {
            Err("a GET or HEAD with a body is an upload".into())
        } else {
            Ok(requests)
        }
    }
}

/// Without the query, which may hold anything.
impl fmt::Display for NetRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}{}", self.method, self.origin, self.url.path())
    }
}

impl Policy {
    /// The addresses at which `request` may reach its origin, or with none, at which some request
    /// may.
    pub fn reach(&self, origin: &Origin, request: Option<&NetRequest>) -> Option<Reach> {
        let is_download = self.may_download_from(origin)
            && request.is_none_or(|request| self.is_download(request));
        if self.unconfined || is_download {
            return Some(Reach::Any);
        }
        self.reach_by(origin, |rule| {
            request.is_none_or(|request| request.is_among(&rule.requests))
        })
    }

    fn reach_by(&self, origin: &Origin, applies: impl Fn(&&NetRule) -> bool) -> Option<Reach> {
        self.net
            .iter()
            .filter(applies)
            .filter_map(|rule| rule.servers.reach(origin))
            .max()
    }

    fn has_packages(&self) -> bool {
        self.net
            .iter()
            .any(|rule| rule.servers == Servers::Packages)
    }

    fn may_download_from(&self, origin: &Origin) -> bool {
        self.has_packages() && self.base.registries.origins.contains(origin)
    }

    /// Whether a registry stores nothing of it.
    fn is_download(&self, request: &NetRequest) -> bool {
        let is_query = request.method == Method::POST && self.base.registries.is_query(request.url);
        request.only_reads() || (is_query && !request.overrides_itself())
    }

    /// The login that the user has stored for a mirror. With an upload, a command could publish as
    /// the user.
    pub fn mirror_login_for(&self, request: &NetRequest) -> Option<&Login> {
        let is_allowed =
            self.is_download(request) && (request.only_reads() || !self.base.read_only);
        if !is_allowed || !self.has_packages() {
            return None;
        }
        Login::for_url(&self.base.registries.logins, request.url)
    }

    /// Whether the host must open a command's tunnel to this origin, to judge each request or to
    /// put a secret in.
    pub fn must_read_requests_to(&self, origin: &Origin) -> bool {
        let is_download = self.may_download_from(origin);
        let has_login = is_download
            && self
                .base
                .registries
                .logins
                .iter()
                .any(|login| login.origin == *origin);
        let has_secret = self
            .secrets
            .iter()
            .any(|secret| secret.rule.receives(origin));
        let is_limited =
            self.reach_by(origin, |rule| rule.requests.is_all()) < self.reach(origin, None);
        has_login || has_secret || (is_limited && !(is_download && takes_no_uploads(origin)))
    }

    /// Whether that can be so for any origin.
    pub fn may_read_requests(&self) -> bool {
        !self.secrets.is_empty()
            || self.has_packages()
            || self.net.iter().any(|rule| !rule.requests.is_all())
    }

    /// The narrowest grant with which a refused call can do its work.
    pub fn net_grant_for(
        &self,
        origin: &Origin,
        request: Option<&NetRequest>,
        reach: Reach,
        is_for_command: bool,
    ) -> Result<Grant, String> {
        let is_registry = self.base.registries.origins.contains(origin);
        if is_for_command && is_registry && request.is_none_or(|request| self.is_download(request))
        {
            return Ok(Grant::packages());
        }
        let known = self.reach(origin, None);
        let requests = match request {
            Some(request) if known.is_some() || is_registry => request.narrowest()?,
            // Reading one page seldom is the whole of the work, and each other one would be a
            // question.
            Some(request) if !is_for_command && request.only_reads() => {
                Requests::narrowest("GET", "").unwrap_or_default()
            }
            Some(request) if !is_for_command => request.narrowest().unwrap_or_default(),
            // A command's tunnel does not show what it will send.
            _ => Requests::default(),
        };
        Ok(Grant::net(
            origin,
            known.map_or(reach, |known| known.max(reach)),
            requests,
        ))
    }
}
