//! Installs a server's package from npm or PyPI, confined, into a folder of its own.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tidecell_core::event::text::one_line;
use tidecell_core::home::{Home, create_private_dir};
use tidecell_core::private_homes::remove_folder;
use tidecell_policy::{Policy, read_real};

use crate::confined_run;

/// Each is given the folder, the package as the user spelled it, and its bare name. It leaves
/// `versions.txt`, which lists all that it has installed, and `about.json`.
const NPM: &str = r#"cd "$1" && echo {} >package.json &&
npm install --save-exact --no-audit --no-fund --no-progress --loglevel=error -- "$2" &&
cp "node_modules/$3/package.json" about.json &&
node -p 'Object.entries(require("./package-lock.json").packages).map(([n, p]) => `${n} ${p.version}`).join("\n")' >versions.txt"#;
const PYPI: &str = r#"cd "$1" && python3 -m venv . && bin/pip install --quiet --no-input -- "$2" && bin/pip freeze >versions.txt &&
bin/python -c 'import importlib.metadata as m, json, sys
d = m.distribution(sys.argv[1])
scripts = {e.name: "" for e in d.entry_points if e.group == "console_scripts"}
print(json.dumps({"version": d.version, "description": d.metadata.get("Summary"), "bin": scripts}))' "$3" >about.json"#;
/// A session that is still running may use the version that an update has replaced.
const KEPT_UNUSED: Duration = Duration::from_secs(86_400);

/// A package's folder. It is deleted on drop, unless it is kept.
pub(crate) struct Package {
    pub(super) path: PathBuf,
    is_kept: AtomicBool,
}

pub(super) struct Installed {
    pub program: PathBuf,
    pub version: String,
    pub description: String,
    pub versions: Vec<u8>,
}

/// A package as the user names it, as in `npm:NAME@1.2`.
pub(super) struct PackageSpec<'a> {
    pub is_npm: bool,
    /// What to ask the registry for: the name, and any version.
    pub spelled: &'a str,
    pub name: &'a str,
}

pub(super) fn parse(package: &str) -> Result<PackageSpec<'_>> {
    let (is_npm, spelled, end) = match package.split_once(':') {
        Some(("npm", spelled)) => (true, spelled, spelled.rfind('@').filter(|at| *at > 0)),
        Some(("pypi", spelled)) => (false, spelled, spelled.find(['=', '<', '>', '~', '!', '['])),
        _ => bail!("give npm:PACKAGE[@VERSION] or pypi:PACKAGE[==VERSION]"),
    };
    let (name, version) = spelled.split_at(end.unwrap_or(spelled.len()));
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_name = match name
        .strip_prefix('@')
        .and_then(|scoped| scoped.split_once('/'))
    {
        Some((scope, bare)) => is_npm && is_word(scope) && is_word(bare),
        None => is_word(name),
    };
    let shown = one_line(spelled, 100);
    ensure!(
        is_name && !version.contains([':', '/']),
        "`{shown}` is no package of a registry. Build it, and use `plugin add`"
    );
    Ok(PackageSpec {
        is_npm,
        spelled,
        name,
    })
}

/// The real path of the folder that holds them all.
pub(super) fn folder(home: &Home) -> Result<PathBuf> {
    let folder = home.plugins().join("packages");
    create_private_dir(&folder)?;
    Ok(folder.canonicalize()?)
}

impl Package {
    pub(super) fn new(home: &Home) -> Result<Self> {
        let path = folder(home)?.join(format!("{:016x}", fastrand::u64(..)));
        create_private_dir(&path)?;
        Ok(Self {
            path,
            is_kept: false.into(),
        })
    }

    pub fn keep(&self) {
        self.is_kept.store(true, Relaxed);
    }

    /// `policy` gets this folder, and the registries.
    pub(super) async fn fill(
        &self,
        package: &str,
        script: Option<&str>,
        mut policy: Policy,
    ) -> Result<Installed> {
        let PackageSpec {
            is_npm,
            spelled,
            name,
        } = parse(package)?;
        let (tool, steps) = if is_npm {
            ("npm", NPM)
        } else {
            ("python3 and its pip", PYPI)
        };
        policy.own_paths.push((self.path.clone(), true));
        let folder = self.path.to_string_lossy();
        let args: [&str; 6] = ["-c", steps, "install", &folder, spelled, name];
        let installed = confined_run::run(policy, &args).await;
        installed.with_context(|| format!("{tool} could not install it"))?;

        let about: Value = serde_json::from_slice(&read_real(&self.path.join("about.json"))?)?;
        let text = |key: &str| about[key].as_str().unwrap_or_default().to_owned();
        let programs = self
            .path
            .join(if is_npm { "node_modules/.bin" } else { "bin" });
        Ok(Installed {
            program: programs.join(choose_script(&about["bin"], name, script)?),
            version: text("version"),
            description: text("description"),
            versions: read_real(&self.path.join("versions.txt"))?,
        })
    }
}

fn choose_script<'a>(
    listed: &'a Value,
    package: &'a str,
    named: Option<&'a str>,
) -> Result<&'a str> {
    let unscoped = package.rsplit('/').next().unwrap_or(package);
    let scripts: Vec<_> = listed
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| &**name)
        .collect();
    let has_package_name = |script: &&str| {
        script
            .replace('_', "-")
            .eq_ignore_ascii_case(&unscoped.replace('_', "-"))
    };
    let chosen = match scripts[..] {
        _ if named.is_some() => named,
        [] => listed.is_string().then_some(unscoped),
        [only] => Some(only),
        _ => scripts.iter().copied().find(has_package_name),
    };
    chosen
        .filter(|name| !name.contains('/'))
        .with_context(|| match &scripts[..] {
            [] => "it has no program to run".into(),
            all => format!(
                "it has several programs: {}. Name one, as npx -p or uvx --from does",
                one_line(&all.join(", "), 200)
            ),
        })
}

impl Drop for Package {
    fn drop(&mut self) {
        if !self.is_kept.load(Relaxed) {
            // If that fails, a later sweep finds it.
            let _ = remove_folder(&self.path);
        }
    }
}

/// Deletes the old packages that are not `used`.
pub(crate) fn sweep_packages<'a>(home: &Home, used: impl Iterator<Item = &'a Path>) {
    let used: Vec<_> = used.filter_map(Path::file_name).collect();
    for entry in std::fs::read_dir(home.plugins().join("packages"))
        .into_iter()
        .flatten()
        .flatten()
    {
        let age = entry
            .metadata()
            .and_then(|folder| folder.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > KEPT_UNUSED) && !used.contains(&&*entry.file_name()) {
            let _ = remove_folder(&entry.path());
        }
    }
}
