//! Where each package manager keeps its mirror settings, and which of them a command may see.

use std::path::{Path, PathBuf};

use configparser::ini::{Ini, IniDefault};
use url::Url;

use super::logins::{Login, STAND_IN, beside_index, is_separator, without_credentials};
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
    let set = |name: &str| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let config = set("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let apple = home.join("Library/Application Support");
    let cargo = set("CARGO_HOME").unwrap_or_else(|| home.join(".cargo"));
    // In each list, a later file overrides an earlier one.
    let texts = |paths: Vec<PathBuf>| {
        paths
            .iter()
            .filter_map(|path| read(path))
            .collect::<Vec<_>>()
    };
    let mut pip = vec![
        "/etc/xdg/pip/pip.conf".into(),
        "/etc/pip.conf".into(),
        home.join(".pip/pip.conf"),
    ];
    pip.extend(
        [apple.join("pip/pip.conf"), config.join("pip/pip.conf")]
            .into_iter()
            .chain(set("PIP_CONFIG_FILE")),
    );
    let uv = vec![
        "/etc/uv/uv.toml".into(),
        set("UV_CONFIG_FILE").unwrap_or_else(|| config.join("uv/uv.toml")),
    ];
    let own_npm = set("NPM_CONFIG_USERCONFIG")
        .or(set("npm_config_userconfig"))
        .unwrap_or_else(|| home.join(".npmrc"));
    let npm = vec![
        "/etc/npmrc".into(),
        "/usr/etc/npmrc".into(),
        "/usr/local/etc/npmrc".into(),
        own_npm,
    ];
    let go = vec![
        apple.join("go/env"),
        set("GOENV").unwrap_or_else(|| config.join("go/env")),
    ];
    let maven = vec![
        "/etc/maven/settings.xml".into(),
        home.join(".m2/settings.xml"),
    ];

    let credentials = read(&cargo.join("credentials.toml"))
        .and_then(|text| text.parse().ok())
        .unwrap_or_default();

    let mut mirrors = Mirrors::default();
    mirrors.add_variables(&texts(go));
    let files = [
        (".config/pip/pip.conf", mirrors.pip(&texts(pip))),
        (".config/uv/uv.toml", mirrors.uv(&texts(uv))),
        (".npmrc", mirrors.npm(&texts(npm))),
        (
            ".cargo/config.toml",
            mirrors.cargo(
                &texts(vec![cargo.join("config.toml"), cargo.join("config")]),
                &credentials,
            ),
        ),
        (".m2/settings.xml", mirrors.maven(&texts(maven))),
    ];
    mirrors.files = files
        .map(|(path, text)| (path, Some(text).filter(|text| !text.is_empty())))
        .into();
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

fn parse_ini(text: &str, is_pip: bool) -> impl Iterator<Item = (String, String, String)> + use<> {
    let mut syntax = IniDefault::default();
    syntax.case_sensitive = true;
    syntax.multiline = is_pip;
    syntax.enable_inline_comments = false;
    syntax.delimiters = if is_pip { vec!['=', ':'] } else { vec!['='] };
    let mut entries = Vec::new();
    for (section, keys) in Ini::new_from_defaults(syntax)
        .read(text.into())
        .unwrap_or_default()
    {
        entries.extend(
            keys.into_iter()
                .filter_map(|(key, value)| Some((section.clone(), key, value?))),
        );
    }
    entries.sort();
    entries.into_iter()
}

impl Mirrors {
    /// Notes the URLs in a setting, and gives it as a command may see it.
    fn take(&mut self, setting: &str) -> String {
        for word in setting.split(is_separator) {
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

    fn take_toml(&mut self, value: &mut toml::Value) {
        match value {
            toml::Value::String(text) => *text = self.take(text),
            toml::Value::Array(items) => items.iter_mut().for_each(|item| self.take_toml(item)),
            toml::Value::Table(table) => {
                table.iter_mut().for_each(|(_, item)| self.take_toml(item))
            }
            _ => {}
        }
    }

    fn add_variables(&mut self, go_files: &[String]) {
        let of_go = go_files
            .iter()
            .flat_map(|text| text.lines())
            .filter_map(|line| line.split_once('='));
        let of_go = of_go.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let own = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        for (name, value) in of_go.chain(own) {
            if VARIABLES.contains(&&*name)
                || (name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX"))
            {
                let clean = self.take(&value);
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
                    .insert(key, self.take(&one_line).into());
            }
        }
        let mut file = String::new();
        for (section, keys) in kept {
            file += &format!("[{section}]\n");
            file.extend(
                keys.iter().map(|(key, value)| {
                    format!("{key} = {}\n", value.as_str().unwrap_or_default())
                }),
            );
        }
        file
    }

    fn npm(&mut self, texts: &[String]) -> String {
        let mut file = String::new();
        let mut tokens = Vec::new();
        for (_, key, value) in texts.iter().flat_map(|text| parse_ini(text, false)) {
            for (suffix, scheme) in [(":_authToken", "Bearer"), (":_auth", "Basic")] {
                tokens.extend(
                    key.strip_suffix(suffix)
                        .map(|place| (place.to_owned(), scheme, expand(&value))),
                );
            }
            if key == "cafile" {
                self.certificates.push(value.clone().into());
            }
            if NPM_KEYS.contains(&&*key) || (key.starts_with('@') && key.ends_with(":registry")) {
                file += &format!("{key}={}\n", self.take(&value));
            }
        }
        // Only a mirror's. The public registry's token is for publishing.
        for (place, scheme, token) in tokens {
            let is_mirror = |url: &Url| {
                self.urls.iter().any(|own| own.origin() == url.origin())
                    && url.domain() != Some("registry.npmjs.org")
            };
            let urls = ["https", "http"]
                .iter()
                .filter_map(|scheme| Url::parse(&format!("{scheme}:{place}")).ok());
            let logins: Vec<_> = urls
                .filter(is_mirror)
                .filter_map(|url| Login::new(&url, scheme, &token))
                .collect();
            self.logins.extend(logins);
        }
        file
    }

    fn uv(&mut self, texts: &[String]) -> String {
        let mut kept: toml::Table = texts
            .iter()
            .filter_map(|text| text.parse::<toml::Table>().ok())
            .flatten()
            .collect();
        kept.retain(|key, _| UV_KEYS.contains(&key));
        if let Some(toml::Value::Table(pip)) = kept.get_mut("pip") {
            pip.retain(|key, _| UV_KEYS.contains(&key));
        }
        kept.iter_mut().for_each(|(_, value)| self.take_toml(value));
        kept.to_string()
    }

    fn cargo(&mut self, texts: &[String], credentials: &toml::Table) -> String {
        let mut kept = toml::Table::new();
        for (name, mut value) in texts
            .iter()
            .filter_map(|text| text.parse::<toml::Table>().ok())
            .flatten()
        {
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
            self.take_toml(&mut value);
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
            file = maven::repositories_only(text, &mut |url| self.take(url));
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
}
