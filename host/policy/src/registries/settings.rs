//! Reads each package manager's mirror settings, and keeps those that a command may see.

use std::path::{Path, PathBuf};

use configparser::ini::{Ini, IniDefault};
use url::Url;

use super::locations::SettingsFiles;
use super::logins::{Login, STAND_IN, beside_index, is_separator, without_credentials, words};
use super::maven;

const VARIABLES: [&str; 27] = [
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "PIP_TRUSTED_HOST",
    "PIP_NO_INDEX",
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_INDEX_STRATEGY",
    "UV_INSECURE_HOST",
    "UV_NATIVE_TLS",
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "NPM_CONFIG_IGNORE_SCRIPTS",
    "npm_config_ignore_scripts",
    "YARN_REGISTRY",
    "YARN_NPM_REGISTRY_SERVER",
    "COREPACK_NPM_REGISTRY",
    "CARGO_REGISTRY_DEFAULT",
    "GOPROXY",
    "GOSUMDB",
    "GOPRIVATE",
    "GONOPROXY",
    "GONOSUMDB",
    "GOINSECURE",
];
/// These lists also hold the settings by which users keep bad packages out.
const PIP_KEYS: [&str; 8] = [
    "index-url",
    "extra-index-url",
    "find-links",
    "trusted-host",
    "no-index",
    "cert",
    "only-binary",
    "require-hashes",
];
const UV_KEYS: [&str; 11] = [
    "index",
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "index-strategy",
    "allow-insecure-host",
    "native-tls",
    "exclude-newer",
    "no-build",
    "pip",
];
const NPM_KEYS: [&str; 7] = [
    "registry",
    "strict-ssl",
    "cafile",
    "ignore-scripts",
    "min-release-age",
    "before",
    "save-exact",
];
/// Beside the mirrors, these change how cargo builds. Without them it would build everything again.
const CARGO_BUILD_TABLES: [&str; 3] = ["alias", "profile", "target"];

type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;

#[derive(Default)]
pub(super) struct Mirrors {
    pub urls: Vec<Url>,
    pub variables: Vec<(String, String)>,
    pub files: Vec<(&'static str, Option<String>)>,
    pub certificates: Vec<PathBuf>,
    pub logins: Vec<Login>,
}

pub(super) fn read(home: &Path, read: Read) -> Mirrors {
    let paths = SettingsFiles::locate(home);
    let texts =
        |paths: &[PathBuf]| -> Vec<String> { paths.iter().filter_map(|path| read(path)).collect() };
    let credentials: toml::Table = read(&paths.cargo_credentials)
        .and_then(|text| text.parse().ok())
        .unwrap_or_default();

    let mut mirrors = Mirrors::default();
    mirrors.add_variables(&texts(&paths.go));
    let files = [
        (".config/pip/pip.conf", mirrors.pip(&texts(&paths.pip))),
        (".config/uv/uv.toml", mirrors.uv(&texts(&paths.uv))),
        (".npmrc", mirrors.npm(&texts(&paths.npm))),
        (
            ".cargo/config.toml",
            mirrors.cargo(&texts(&paths.cargo), &credentials),
        ),
        (".m2/settings.xml", mirrors.maven(&texts(&paths.maven))),
    ];
    for (path, text) in files {
        let contents = if text.is_empty() { None } else { Some(text) };
        mirrors.files.push((path, contents));
    }
    mirrors
}

/// As npm does with `${NPM_TOKEN}`.
fn expand(value: &str) -> String {
    let value = value.trim_matches(['"', '\'']);
    let name = value
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'));
    name.map_or(value.into(), |name| std::env::var(name).unwrap_or_default())
}

/// Each entry's section, key and value, sorted.
fn parse_ini(text: &str, is_pip: bool) -> impl Iterator<Item = (String, String, String)> + use<> {
    let mut syntax = IniDefault::default();
    syntax.case_sensitive = true;
    syntax.multiline = is_pip;
    syntax.enable_inline_comments = false;
    syntax.delimiters = if is_pip { vec!['=', ':'] } else { vec!['='] };
    let sections = Ini::new_from_defaults(syntax)
        .read(text.into())
        .unwrap_or_default();
    let mut entries = Vec::new();
    for (section, keys) in sections {
        for (key, value) in keys {
            if let Some(value) = value {
                entries.push((section.clone(), key, value));
            }
        }
    }
    entries.sort();
    entries.into_iter()
}

/// The top-level entries of each file that is valid TOML.
fn toml_entries(texts: &[String]) -> impl Iterator<Item = (String, toml::Value)> {
    texts
        .iter()
        .filter_map(|text| text.parse::<toml::Table>().ok())
        .flatten()
}

impl Mirrors {
    /// Notes the URLs in a setting, and gives it as a command may see it.
    fn take_urls(&mut self, setting: &str) -> String {
        for word in words(setting) {
            let word = word.trim_end_matches(is_separator);
            // It may follow a name, as in `corp=https://…`, or a protocol, as in
            // `sparse+https://…`.
            let start = word.find("https://").or(word.find("http://"));
            let url = start
                .and_then(|start| Url::parse(word[start..].trim_end_matches(['"', '\''])).ok());
            self.logins.extend(url.as_ref().and_then(Login::in_url));
            self.urls.extend(url);
        }
        without_credentials(setting)
    }

    fn take_urls_in_toml(&mut self, value: &mut toml::Value) {
        match value {
            toml::Value::String(text) => *text = self.take_urls(text),
            toml::Value::Array(items) => {
                for item in items {
                    self.take_urls_in_toml(item);
                }
            }
            toml::Value::Table(table) => {
                for (_, item) in table.iter_mut() {
                    self.take_urls_in_toml(item);
                }
            }
            _ => {}
        }
    }

    fn add_variables(&mut self, go_files: &[String]) {
        let from_go = go_files
            .iter()
            .flat_map(|text| text.lines())
            .filter_map(|line| line.split_once('='));
        let from_go = from_go.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let from_environment = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        for (name, value) in from_go.chain(from_environment) {
            if VARIABLES.contains(&&*name)
                || (name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX"))
            {
                let clean = self.take_urls(&value);
                self.variables.push((name, clean));
            }
        }
    }

    fn pip(&mut self, texts: &[String]) -> String {
        let mut kept = std::collections::BTreeMap::<String, toml::Table>::new();
        for (section, key, value) in texts.iter().flat_map(|text| parse_ini(text, true)) {
            let key = key.to_lowercase().replace('_', "-");
            if key == "cert" {
                self.certificates.push(value.clone().into());
            }
            if PIP_KEYS.contains(&&*key) {
                let one_line = value.split_whitespace().collect::<Vec<_>>().join(" ");
                kept.entry(section)
                    .or_default()
                    .insert(key, self.take_urls(&one_line).into());
            }
        }
        let mut file = String::new();
        for (section, keys) in kept {
            file += &format!("[{section}]\n");
            for (key, value) in &keys {
                file += &format!("{key} = {}\n", value.as_str().unwrap_or_default());
            }
        }
        file
    }

    fn npm(&mut self, texts: &[String]) -> String {
        let mut file = String::new();
        let mut tokens = Vec::new();
        for (_, key, value) in texts.iter().flat_map(|text| parse_ini(text, false)) {
            for (suffix, scheme) in [(":_authToken", "Bearer"), (":_auth", "Basic")] {
                if let Some(registry) = key.strip_suffix(suffix) {
                    tokens.push((registry.to_owned(), scheme, expand(&value)));
                }
            }
            if key == "cafile" {
                self.certificates.push(value.clone().into());
            }
            if NPM_KEYS.contains(&&*key) || (key.starts_with('@') && key.ends_with(":registry")) {
                file += &format!("{key}={}\n", self.take_urls(&value));
            }
        }
        for (registry, scheme, token) in tokens {
            self.add_npm_login(&registry, scheme, &token);
        }
        file
    }

    /// Only a mirror's token is taken, as the public registry's is for publishing. `registry` is a
    /// URL that starts at its `//`.
    fn add_npm_login(&mut self, registry: &str, scheme: &str, token: &str) {
        for protocol in ["https", "http"] {
            let Ok(url) = Url::parse(&format!("{protocol}:{registry}")) else {
                continue;
            };
            let is_known = self.urls.iter().any(|known| known.origin() == url.origin());
            if is_known && url.domain() != Some("registry.npmjs.org") {
                self.logins.extend(Login::new(&url, scheme, token));
            }
        }
    }

    fn uv(&mut self, texts: &[String]) -> String {
        let mut kept: toml::Table = toml_entries(texts).collect();
        kept.retain(|key, _| UV_KEYS.contains(&key));
        if let Some(toml::Value::Table(pip)) = kept.get_mut("pip") {
            pip.retain(|key, _| UV_KEYS.contains(&key));
        }
        for (_, value) in kept.iter_mut() {
            self.take_urls_in_toml(value);
        }
        kept.to_string()
    }

    fn cargo(&mut self, texts: &[String], credentials: &toml::Table) -> String {
        let mut kept = toml::Table::new();
        for (name, mut value) in toml_entries(texts) {
            match (&*name, &mut value) {
                ("source", _) => {}
                ("registry", toml::Value::Table(registry)) => {
                    registry.retain(|key, _| key == "default");
                    registry.insert(
                        "global-credential-providers".into(),
                        vec!["cargo:token"].into(),
                    );
                }
                ("registries", toml::Value::Table(registries)) => {
                    for (name, registry) in registries.iter_mut() {
                        self.cargo_registry(name, registry, credentials);
                    }
                    let providers = "global-credential-providers = ['cargo:token']"
                        .parse()
                        .unwrap_or_default();
                    kept.entry("registry")
                        .or_insert(toml::Value::Table(providers));
                }
                (name, value)
                    if CARGO_BUILD_TABLES.contains(&name) && !value.to_string().contains('@') =>
                {
                    kept.insert(name.into(), value.clone());
                    continue;
                }
                _ => continue,
            }
            self.take_urls_in_toml(&mut value);
            kept.insert(name, value);
        }
        kept.to_string()
    }

    /// Cargo sends no request to a private registry without a token, so it gets a stand-in.
    fn cargo_registry(
        &mut self,
        name: &str,
        registry: &mut toml::Value,
        credentials: &toml::Table,
    ) {
        let Some(registry) = registry.as_table_mut() else {
            return;
        };
        let stored = || credentials.get("registries")?.get(name)?.get("token");
        let variable = format!(
            "CARGO_REGISTRIES_{}_TOKEN",
            name.to_uppercase().replace('-', "_")
        );
        let token = std::env::var(variable)
            .ok()
            .or_else(|| Some(registry.get("token").or_else(stored)?.as_str()?.into()));
        registry.retain(|key, _| key == "index" || key == "protocol");
        let index = registry
            .get("index")
            .and_then(|index| Url::parse(index.as_str()?.trim_start_matches("sparse+")).ok());
        if let Some((index, token)) = index.zip(token) {
            self.logins
                .extend(Login::new(&beside_index(&index), "", &token));
            registry.insert("token".into(), STAND_IN.into());
        }
    }

    /// Maven reads the system's file itself, so only the last one is copied.
    fn maven(&mut self, texts: &[String]) -> String {
        let mut file = String::new();
        for text in texts {
            self.logins.extend(maven::logins(text));
            file = maven::repositories_only(text, &mut |url| self.take_urls(url));
        }
        file
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_leave_every_url_of_a_list() {
        let setting = "https://me:p@ss@a.example/simple?token=x http://b.example/@scope,corp=https://t@c.example|direct";
        let clean =
            "https://a.example/simple http://b.example/@scope,corp=https://c.example|direct";
        assert_eq!(without_credentials(setting), clean);
    }

    #[test]
    fn a_password_may_hold_what_separates_urls() {
        let mut mirrors = Mirrors::default();

        let clean =
            mirrors.take_urls("https://a.example,https://me:pa,s|s@b.example/simple|direct");

        assert_eq!(clean, "https://a.example,https://b.example/simple|direct");
        assert_eq!(mirrors.urls.len(), 2);
        // `me:pa,s|s` in Base64.
        assert_eq!(mirrors.logins[0].header, "Basic bWU6cGEsc3xz");
    }

    #[test]
    fn no_part_of_an_oddly_spelled_credential_is_left() {
        let cases = [
            (
                "https://a.example/?token=ab,cd,direct next",
                "https://a.example/,direct next",
            ),
            (
                "https://me:ab/cd@a.example/simple",
                "https://a.example/simple",
            ),
        ];
        for (setting, clean) in cases {
            assert_eq!(without_credentials(setting), clean);
        }
    }
}
