//! One `.tidecell/config.toml`. Whoever wrote the project wrote it, so it can only narrow and ask.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidecell_core::event::text::{self, one_line};
use tidecell_core::grant::{Grant, Permission};
use tidecell_core::worktree::without_parents;
use tidecell_policy::read_real;

use super::Config;
use super::hook::Hook;
use super::pin::PinnedPlugin;
use crate::{check_name, sha256};

pub(super) const FILE: &str = ".tidecell/config.toml";
/// The user must be able to read all that they consent to.
const MAX_REQUESTS: usize = 100;
const MAX_REQUEST_BYTES: usize = 2_000;

#[derive(Clone, Debug)]
pub(super) struct ProjectFile {
    /// Where its paths start.
    pub folder: PathBuf,
    pub narrowing: Narrowing,
    /// Or why they cannot be used.
    pub requests: Result<Requests, String>,
}

/// What applies without consent. It is read apart, so that it holds even if the rest is wrong.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Narrowing {
    pub hide: Vec<String>,
    pub disabled_tools: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Requests {
    pub model: Option<String>,
    pub hooks: Vec<Hook>,
    pub allow: Vec<Grant>,
    pub plugins: Vec<PluginRequest>,
    /// All of those in words, with the dangerous ones last, where they cannot scroll away.
    pub shown: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct PluginRequest {
    pub name: String,
    pub pin: Option<PinnedPlugin>,
    pub allow: Vec<Grant>,
    pub settings: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    model: Option<String>,
    allow: Vec<Grant>,
    hooks: Vec<Hook>,
    plugins: BTreeMap<String, WrittenPlugin>,
    #[serde(rename = "hide")]
    _hide: Vec<String>,
    #[serde(rename = "disabled_tools")]
    _disabled_tools: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenPlugin {
    source: Option<String>,
    sha256: Option<String>,
    args: Vec<String>,
    allow: Vec<Grant>,
    settings: BTreeMap<String, String>,
}

impl ProjectFile {
    /// It fails if it cannot tell what the file hides.
    pub fn read(folder: &Path, config: &Config) -> Result<Self> {
        let path = folder.join(FILE);
        ensure!(
            path.canonicalize().is_ok_and(|real| real == path),
            "it is a link, or lies behind one. Put the file itself there"
        );
        let bytes = read_real(&path)?;
        let toml = text::unix_newlines(&text::decode(&bytes));
        let mut narrowing: Narrowing = parse(&toml)?;
        for glob in &mut narrowing.hide {
            *glob = anchor_glob(glob, folder)?;
        }
        let requests = parse(&toml).and_then(|written| Requests::new(written, folder, config));
        Ok(Self {
            folder: folder.into(),
            narrowing,
            requests: requests.map_err(|error| one_line(&format!("{error:#}"), 500)),
        })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(FILE)
    }
}

/// An error quotes no line, as that could hold a key.
fn parse<T: DeserializeOwned>(toml: &str) -> Result<T> {
    toml::from_str(toml).map_err(|error| {
        let before = toml.bytes().take(error.span().unwrap_or_default().start);
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("at line {line}, {}", one_line(error.message(), 300))
    })
}

/// As in `.gitignore`, a glob with a slash inside starts in the file's folder.
fn anchor_glob(glob: &str, folder: &Path) -> Result<String> {
    let bare = glob.trim_end_matches("/**").trim_end_matches('/');
    ensure!(
        !matches!(bare, "" | ".")
            && bare.split('/').all(|part| part != "..")
            && !glob.starts_with('~')
            && globset::Glob::new(glob).is_ok(),
        "`{}` cannot be hidden. Name files in the project",
        one_line(glob, 100)
    );
    if !bare.strip_prefix("**/").unwrap_or(bare).contains('/') {
        return Ok(glob.into());
    }
    let start = globset::escape(&folder.to_string_lossy());
    let rest = bare.trim_start_matches("./").trim_start_matches('/');
    Ok(format!("{start}/{rest}"))
}

impl Requests {
    fn new(written: Written, folder: &Path, config: &Config) -> Result<Self> {
        let mut lines = Lines::default();
        if let Some(model) = &written.model {
            lines.plain.push(format!("use the model {model:?}"));
        }
        let hooks = written.hooks.iter();
        lines.plain.extend(hooks.map(Hook::to_string));
        let allow = lines.add_grants("", written.allow, folder, config)?;
        let mut plugins = Vec::new();
        for (name, plugin) in written.plugins {
            check_name(&name, "a plugin")?;
            let request = lines.add_plugin(&name, plugin, folder, config);
            plugins.push(request.with_context(|| format!("in [plugins.{name}]"))?);
        }
        let shown = [lines.plain, lines.dangerous].concat();
        ensure!(
            shown.len() <= MAX_REQUESTS && shown.iter().all(|it| it.len() <= MAX_REQUEST_BYTES),
            "it may ask for {MAX_REQUESTS} things, of at most {MAX_REQUEST_BYTES} bytes each"
        );
        Ok(Self {
            model: written.model,
            hooks: written.hooks,
            allow,
            plugins,
            shown,
        })
    }

    /// Of what is shown, so that a new comment or line ending needs no new consent.
    pub fn digest(&self) -> String {
        sha256(self.shown.join("\n").as_bytes())
    }
}

/// The words of the requests. The file's own text is quoted with escapes, so that each is one line.
#[derive(Default)]
struct Lines {
    plain: Vec<String>,
    dangerous: Vec<String>,
}

impl Lines {
    fn add_plugin(
        &mut self,
        name: &str,
        written: WrittenPlugin,
        folder: &Path,
        config: &Config,
    ) -> Result<PluginRequest> {
        let allow = self.add_grants(&format!("{name}="), written.allow, folder, config)?;
        let sha256 = written.sha256.as_deref();
        let mut pin = None;
        if let Some(source) = &written.source {
            let pinned = PinnedPlugin::new(name, source, sha256, written.args, &allow, folder)?;
            self.plain
                .push(format!("install the plugin {name} from {pinned}"));
            pin = Some(pinned);
        } else {
            ensure!(
                sha256.is_none() && written.args.is_empty(),
                "give its `source`"
            );
        }
        for (variable, value) in &written.settings {
            check_variable(variable, config)?;
            self.plain.push(format!(
                "set {variable:?} to {value:?} for the plugin {name}"
            ));
        }
        Ok(PluginRequest {
            name: name.into(),
            pin,
            allow,
            settings: written.settings,
        })
    }

    /// Gives them as they will apply.
    fn add_grants(
        &mut self,
        prefix: &str,
        mut grants: Vec<Grant>,
        folder: &Path,
        config: &Config,
    ) -> Result<Vec<Grant>> {
        for grant in &mut grants {
            if let Permission::Env(name) | Permission::Secret { name, .. } = &grant.0 {
                check_variable(name, config)?;
            }
            if let Some(flaw) = grant.flaw() {
                return Err(anyhow!("{grant} cannot work, as {flaw}"));
            }
            anchor_grant(grant, folder)?;
            let mut from_folder = grant.clone();
            if let Some(path) = from_folder.path_mut()
                && let Ok(inside) = path.strip_prefix(folder)
            {
                *path = Path::new(".").join(inside);
            }
            let line = format!("allow {prefix}{grant}: to {}", grant.explain());
            let is_secret = matches!(grant.0, Permission::Secret { .. });
            let of_secret = is_secret.then_some("that host gets the value");
            match from_folder.danger().or(of_secret) {
                Some(why) => self.dangerous.push(format!("{line}. DANGEROUS: {why}")),
                None => self.plain.push(line),
            }
        }
        Ok(grants)
    }
}

/// Without its `..`, a path cannot pass through one of the project's links unseen.
fn anchor_grant(grant: &mut Grant, folder: &Path) -> Result<()> {
    let Some(path) = grant.path_mut() else {
        return Ok(());
    };
    if path.starts_with("~") {
        ensure!(
            path.iter().all(|part| part != ".."),
            "write {} without `..`",
            path.display()
        );
    } else {
        let has_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        *path = without_parents(&folder.join(&*path));
        if has_slash {
            path.push("");
        }
    }
    Ok(())
}

fn check_variable(name: &str, config: &Config) -> Result<()> {
    ensure!(
        config.key_variables().all(|key| key != name),
        "a project cannot name {name}, which holds a provider's key"
    );
    Ok(())
}
