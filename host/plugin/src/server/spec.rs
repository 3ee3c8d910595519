//! What the user has said of a server: its package, command or URL, and what it is given.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tidecell_core::grant::is_secure;
use tidecell_core::home::Home;
use tidecell_policy::Policy;
use tidecell_provider::Credentials;
use url::Url;

use super::package;
use super::placeholders::substitute;
use super::tool_switches::ToolSwitches;

/// How an MCP server is reached: as a confined command, or at a URL.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct McpServer {
    /// As in `npm:NAME@1.2` or `pypi:NAME==1.2`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) package: Option<String>,
    /// Which of the package's programs to run, if the user has named one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) script: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) url: Option<Url>,
    /// The names of a remote one's headers. Their values are secrets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) headers: Vec<String>,
    pub(super) program: PathBuf,
    pub(super) args: Vec<String>,
    /// Its own program and package, by real path.
    pub(super) reads: Vec<PathBuf>,
    pub(super) settings: BTreeMap<String, String>,
    /// Where it starts, if not in the workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) folder: Option<PathBuf>,
    /// The `${NAME:-fallback}` behind some `args`, by position. Those hold what the fallbacks give.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) variable_args: Vec<(usize, String)>,
    /// The same for `settings`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) variable_settings: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "ToolSwitches::is_empty")]
    pub(super) tool_switches: ToolSwitches,
    /// They are held here until it is installed, and then go to the credentials' file.
    #[serde(skip)]
    pub(super) new_secrets: BTreeMap<String, String>,
}

/// Without its secrets.
impl std::fmt::Debug for McpServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.source())
    }
}

impl McpServer {
    /// One from a registry: `npm:PACKAGE[@VERSION]` or `pypi:PACKAGE[==VERSION]`.
    pub fn package(package: &str, args: Vec<String>) -> Result<Self> {
        package::parse(package)?;
        Ok(Self {
            package: Some(package.into()),
            args,
            ..Self::default()
        })
    }

    /// One that speaks streamable HTTP.
    pub fn remote(url: &str) -> Result<Self> {
        let url = Url::parse(url)
            .context("give the server's whole URL, as in https://example.com/mcp")?;
        ensure!(
            is_secure(&url),
            "a remote server needs https://, unless it is on this machine"
        );
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "give a login as a header, and not in the URL"
        );
        Ok(Self {
            url: Some(url),
            ..Self::default()
        })
    }

    /// Sends a header to a remote one. `${NAME}` in its value stands for that variable.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        ensure!(self.is_remote(), "only a remote server takes headers");
        let name = http::HeaderName::try_from(name.trim())
            .context("give a header as NAME: VALUE")?
            .to_string();
        self.new_secrets.insert(name.clone(), value.trim().into());
        self.headers.push(name);
        Ok(self)
    }

    /// Gives it a variable.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.insert(name.into(), value.into());
        self
    }

    /// Has Tidecell keep the value for a `secret:` grant, in place of your variable.
    pub fn secret(mut self, name: &str, value: &str) -> Self {
        self.new_secrets.insert(name.into(), value.into());
        self
    }

    /// Whether it runs elsewhere, where no sandbox surrounds it.
    pub fn is_remote(&self) -> bool {
        self.url.is_some()
    }

    /// What it reads without a grant: its program, and the package around that.
    pub fn own_files(&self) -> &[PathBuf] {
        &self.reads
    }

    /// What it is, as a user would name it.
    pub fn source(&self) -> String {
        if let Some(url) = &self.url {
            // A query often holds a key.
            let query = if url.query().is_some() { "?…" } else { "" };
            return format!("{}{query}", &url[..url::Position::AfterPath]);
        }
        let program = self
            .package
            .clone()
            .unwrap_or(self.program.to_string_lossy().into());
        let mut words = vec![quote(&program)];
        words.extend(self.args.iter().map(|word| quote(word)));
        words.join(" ")
    }

    /// What decides how it runs, besides its [`source`](Self::source). Each is one line.
    pub fn set_up(&self) -> Vec<String> {
        let folder = self.folder.iter().map(|it| format!("starts in {it:?}"));
        let reads = self.reads.iter().map(|it| format!("reads {it:?}"));
        let settings = self.settings.iter();
        let settings = settings.map(|(name, value)| format!("has {name:?} set to {value:?}"));
        folder.chain(reads).chain(settings).collect()
    }

    #[doc(hidden)]
    pub fn secrets(&self, home: &Home, plugin: &str) -> BTreeMap<String, String> {
        let stored: Option<BTreeMap<_, _>> =
            Credentials::new(home).of_server(plugin).unwrap_or_default();
        stored
            .into_iter()
            .flatten()
            .chain(self.new_secrets.clone())
            .collect()
    }

    pub(crate) fn store_secrets(&self, home: &Home, plugin: &str) -> Result<()> {
        if !self.new_secrets.is_empty() {
            let add =
                |stored: &mut BTreeMap<String, String>| stored.extend(self.new_secrets.clone());
            Credentials::new(home).change_for_server(plugin, add)?;
        }
        Ok(())
    }

    /// Adds what it has without a grant.
    #[doc(hidden)]
    pub fn add_to_policy(&self, policy: &mut Policy) {
        policy.process = true;
        policy.server = Some(self.program.clone());
        policy.add_settings(&self.settings);
        policy.code_folders.extend_from_slice(&self.reads);
        policy
            .own_paths
            .extend(self.reads.iter().map(|path| (path.clone(), false)));
    }

    /// With the variables that it is granted.
    pub(super) fn arguments(&self, policy: &Policy) -> Vec<String> {
        let mut args: Vec<_> = self.args.iter().map(|word| policy.expand(word)).collect();
        for (position, template) in &self.variable_args {
            if let (Some(word), Some(filled)) = (args.get_mut(*position), fill(template, policy)) {
                *word = filled;
            }
        }
        args
    }

    /// The settings that a granted variable changes.
    pub(super) fn filled_settings(&self, policy: &Policy) -> Vec<(String, String)> {
        let filled =
            |(name, template): (&String, &String)| Some((name.clone(), fill(template, policy)?));
        self.variable_settings.iter().filter_map(filled).collect()
    }

    /// Whether both are one program, in whatever version and with whatever arguments.
    pub fn has_origin_of(&self, other: &Self) -> bool {
        fn bare(server: &McpServer) -> Option<(bool, &str)> {
            let spec = package::parse(server.package.as_ref()?).ok()?;
            Some((spec.is_npm, spec.name))
        }
        if self.package.is_some() || other.package.is_some() {
            return bare(self) == bare(other);
        }
        // With no files of its own, as in `sh -c …`, its arguments are the program.
        self.source() == other.source()
            || (!self.reads.is_empty()
                && (&self.program, &self.reads) == (&other.program, &other.reads))
    }

    /// Whether nothing differs in how both are started.
    pub fn is_set_up_as(&self, old: &Self) -> bool {
        let is_same = (&self.url, &self.args, &self.settings, &self.headers)
            == (&old.url, &old.args, &old.settings, &old.headers);
        is_same
            && self.folder == old.folder
            && self.variable_args == old.variable_args
            && self.variable_settings == old.variable_settings
            && self.tool_switches == old.tool_switches
            && self.new_secrets.is_empty()
    }

    /// The names of the headers that a remote one is sent.
    pub fn header_names(&self) -> &[String] {
        &self.headers
    }

    pub(crate) fn has_exact_version(&self) -> bool {
        let Some(Ok(spec)) = self.package.as_deref().map(package::parse) else {
            return false;
        };
        let (separator, numbers_needed) = if spec.is_npm { ("@", 3) } else { ("==", 1) };
        let Some((_, version)) = spec.spelled[spec.name.len()..].split_once(separator) else {
            return false;
        };
        let numbers = version
            .split('.')
            .take(3)
            .filter(|part| part.starts_with(|c: char| c.is_ascii_digit()))
            .count();
        numbers >= numbers_needed && !version.contains(['*', ' ', ',', '|'])
    }

    pub(crate) fn package_folder(&self) -> Option<&Path> {
        self.package
            .as_ref()
            .and(self.reads.first())
            .map(PathBuf::as_path)
    }

    pub(crate) fn is_present(&self) -> bool {
        self.package_folder().is_none_or(Path::exists)
    }

    /// Deletes its package and its secrets.
    pub(crate) fn forget(&self, home: &Home, plugin: &str) -> Result<()> {
        let credentials = Credentials::new(home);
        credentials.remove_for_server(plugin)?;
        if let Some(url) = &self.url {
            credentials.remove_for_server(url.as_str())?;
        }
        if let Some(folder) = self.package_folder()
            && package::folder(home).is_ok_and(|all| folder.parent() == Some(all.as_path()))
            && folder.exists()
        {
            tidecell_core::private_homes::remove_folder(folder)?;
        }
        Ok(())
    }
}

/// `None` if the template names no variable that is set and granted.
fn fill(template: &str, policy: &Policy) -> Option<String> {
    let mut has_variable = false;
    let filled = substitute(template, &mut |name| {
        ensure!(
            policy.has(&format!("env:{name}").parse()?),
            "it is not granted"
        );
        let found = policy.variables.iter().rfind(|(known, _)| known == name);
        let (_, value) = found.context("it is not set")?;
        has_variable = true;
        Ok(value.clone())
    });
    filled.ok().filter(|_| has_variable)
}

fn quote(word: &str) -> String {
    if word.contains(' ') {
        format!("'{word}'")
    } else {
        word.into()
    }
}
