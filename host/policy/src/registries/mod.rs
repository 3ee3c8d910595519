//! The package registries that the user has set up, read once from places that no tool can write.

mod locations;
mod logins;
mod maven;
mod settings;

use std::path::{Path, PathBuf};

use tidecell_core::event::text;
use tidecell_core::grant::Origin;
use url::Url;

/// The public registries that also take uploads or forms.
const PUBLIC: [&str; 4] = [
    "pypi.org",
    "registry.npmjs.org",
    "registry.yarnpkg.com",
    "plugins.gradle.org",
];
/// These only hand out files, so the host need not read what a command sends there.
const DOWNLOAD_ONLY: [&str; 8] = [
    "files.pythonhosted.org",
    "index.crates.io",
    "static.crates.io",
    "proxy.golang.org",
    "sum.golang.org",
    "repo.maven.apache.org",
    "repo1.maven.org",
    "plugins-artifacts.gradle.org",
];
/// Below a registry's URL, what takes a POST and stores nothing: npm's audits, and a fetch of an
/// index in git.
const QUERIES: [&str; 4] = [
    "/-/npm/v1/security/advisories/bulk",
    "/-/npm/v1/security/audits/quick",
    "/-/npm/v1/security/audits",
    "/git-upload-pack",
];

#[derive(Default)]
pub struct Registries {
    /// What `net:@packages` stands for: the mirrors, and then the public registries.
    pub origins: Vec<Origin>,
    /// Where on those each registry is.
    urls: Vec<Url>,
    /// The mirror settings without their credentials, as variables.
    pub variables: Vec<(String, String)>,
    /// The same as files, by their path in a home folder. One that the user lacks is `None`.
    pub files: Vec<(&'static str, Option<String>)>,
    /// The certificates that the settings name.
    pub certificates: Vec<PathBuf>,
    pub logins: Vec<Login>,
}

impl Registries {
    /// No file below `project` is read, even if a variable or a link names it.
    pub fn read(user_home: Option<&Path>, project: &Path) -> Self {
        let is_home = user_home.is_some_and(|home| home.starts_with(project));
        let read = |path: &Path| {
            let real = path.canonicalize().ok()?;
            if path.is_relative() || (real.starts_with(project) && !is_home) {
                return None;
            }
            let bytes = std::fs::read(real).ok()?;
            Some(text::unix_newlines(&text::decode(&bytes)))
        };
        let mirrors = settings::read(user_home.unwrap_or(Path::new("/nonexistent")), &read);
        let public = PUBLIC
            .iter()
            .chain(&DOWNLOAD_ONLY)
            .filter_map(|host| Url::parse(&format!("https://{host}")).ok());
        let urls: Vec<_> = mirrors.urls.into_iter().chain(public).collect();
        let mut origins = Vec::new();
        for origin in urls.iter().filter_map(Origin::of) {
            if !origins.contains(&origin) {
                origins.push(origin);
            }
        }
        Self {
            origins,
            urls,
            variables: mirrors.variables,
            files: mirrors.files,
            certificates: mirrors.certificates,
            logins: mirrors.logins,
        }
    }

    /// Whether a POST there only asks a registry something.
    pub fn is_query(&self, url: &Url) -> bool {
        let Some(registry) = QUERIES
            .iter()
            .find_map(|query| url.path().strip_suffix(query))
        else {
            return false;
        };
        let is_there = |known: &Url| {
            known.origin() == url.origin() && known.path().trim_end_matches('/') == registry
        };
        url.query().is_none() && self.urls.iter().any(is_there)
    }
}

pub(super) fn takes_no_uploads(origin: &Origin) -> bool {
    origin.https && DOWNLOAD_ONLY.contains(&&*origin.host.to_string())
}

pub(crate) use logins::Login;
pub use logins::without_credentials;
