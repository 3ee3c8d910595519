//! Keeps the tokens in a project's `.env` files and the like from the model, and puts them back
//! where they came from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock};

use memchr::memmem;
use sha2::{Digest, Sha256};
use tidecell_core::event::text;
use tidecell_core::grant::{PrivateFile, private_file};
use tidecell_core::home::Home;
use tidecell_core::sync::lock;

use super::dotenv_values::{FoundSecret, STAND_IN_PREFIX, find_secrets, is_strong};
use super::login_values::find_logins;
use super::paths::read_real;
use super::secrets::Scrubber;
use super::survey::Stamp;
use super::token_files::TokenFiles;

const DIGEST_DIGITS: usize = 6;

#[derive(Default)]
pub struct EnvSecrets {
    /// `None` if the user has turned this off.
    project: Option<Project>,
    /// Of the `secret:` grants.
    granted: Arc<Scrubber>,
    /// The providers' keys, each with its stand-in.
    keys: Vec<(String, String)>,
    known: Mutex<KnownSecrets>,
}

struct Project {
    files: Arc<TokenFiles>,
    first_look: Once,
    home: Home,
    salt: OnceLock<Vec<u8>>,
}

#[derive(Default)]
struct KnownSecrets {
    by_value: BTreeMap<String, EnvSecret>,
    /// By real path, with the state in which each was last read.
    files: BTreeMap<PathBuf, (PrivateFile, Option<Stamp>)>,
    /// Of all the values. `None` once there are new ones.
    scrubber: Option<Arc<Scrubber>>,
}

struct EnvSecret {
    stand_in: String,
    /// What stands before and after it where it is replaced. A weak value is an ordinary word
    /// elsewhere.
    contexts: BTreeSet<(String, String)>,
    origins: BTreeSet<PathBuf>,
}

/// A file's new contents, with the stand-ins that belong to it replaced.
pub struct Restored {
    pub contents: Vec<u8>,
    /// One that came from another file, and stays as it is.
    pub foreign: Option<String>,
}

impl EnvSecrets {
    /// For the values of `secret:` grants alone.
    pub fn new(granted: Scrubber) -> Self {
        Self {
            granted: Arc::new(granted),
            ..Self::default()
        }
    }

    /// Takes in providers' keys, by name. One that is an ordinary word, as local servers take,
    /// stays as it is.
    pub fn add_keys(&mut self, keys: impl IntoIterator<Item = (String, String)>) {
        let keys = keys
            .into_iter()
            .map(|(name, key)| (key.trim().to_owned(), format!("{STAND_IN_PREFIX}{name}")));
        self.keys.extend(keys.filter(|(key, _)| is_strong(key)));
    }

    /// Takes in the tokens of a whole project.
    pub fn add_project(&mut self, root: &Path, home: &Home, is_grantable: bool) {
        let files = TokenFiles::new(root, home, is_grantable);
        self.project = Some(Project {
            files,
            first_look: Once::new(),
            home: home.clone(),
            salt: OnceLock::new(),
        });
    }

    /// It waits until the whole project has been searched once.
    fn known(&self) -> MutexGuard<'_, KnownSecrets> {
        if let Some(project) = &self.project {
            project
                .first_look
                .call_once(|| self.learn_all(project, project.files.at_start()));
        }
        lock(&self.known)
    }

    pub fn scrubber(&self) -> Arc<Scrubber> {
        let mut known = self.known();
        if let Some(current) = &known.scrubber {
            return current.clone();
        }
        let replacements = known.replacements().into_iter().chain(self.keys.clone());
        let scrubber = match self.granted.with(replacements) {
            Ok(scrubber) => Arc::new(scrubber),
            // Building fails only for gigabytes of values.
            Err(_) => self.granted.clone(),
        };
        known.scrubber = Some(scrubber.clone());
        scrubber
    }

    pub fn granted(&self) -> &Scrubber {
        &self.granted
    }

    /// The real paths of the files that were found.
    pub fn files(&self) -> Vec<PathBuf> {
        self.known().files.keys().cloned().collect()
    }

    /// Which kind of place for tokens a real path is, by its name or by that of a link to it.
    pub fn kind_of(&self, real: &Path) -> Option<PrivateFile> {
        private_file(real).or_else(|| self.known().files.get(real).map(|(kind, _)| *kind))
    }

    /// Reads the files that are new or have changed.
    pub fn refresh(&self) {
        let Some(project) = &self.project else { return };
        self.learn_all(project, &project.files.now());
        project.first_look.call_once(|| {});
    }

    fn learn_all(&self, project: &Project, found: &[PathBuf]) {
        if let Some(config) = project.files.linked_config() {
            self.read(project, config, PrivateFile::Settings);
        }
        for path in found {
            self.learn(path);
        }
    }

    /// Takes in the values of a file, if it is one of the project's places for tokens.
    pub fn learn(&self, path: &Path) {
        if let Some(kind) = private_file(path)
            && let Some(project) = &self.project
            && let Ok(real) = path.canonicalize()
            && (real.starts_with(&project.files.root) || path.starts_with(&project.files.root))
        {
            self.read(project, real, kind);
        }
    }

    fn read(&self, project: &Project, real: PathBuf, kind: PrivateFile) {
        let Some(metadata) = real.metadata().ok().filter(|file| file.is_file()) else {
            return;
        };
        let stamp = Stamp::of(&metadata);
        if stamp.is_some() && lock(&self.known).files.get(&real) == Some(&(kind, stamp)) {
            return;
        }
        let secrets = tokens_in(&real, kind);
        let mut known = lock(&self.known);
        let mut is_changed = false;
        for found in secrets {
            let stand_in = project.stand_in(&found.key, &found.value);
            let fresh = EnvSecret {
                stand_in,
                contexts: BTreeSet::new(),
                origins: BTreeSet::new(),
            };
            let secret = known.by_value.entry(found.value).or_insert(fresh);
            secret.origins.insert(real.clone());
            for context in found.contexts {
                is_changed |= secret.contexts.insert(context);
            }
        }
        known.files.insert(real, (kind, stamp));
        if is_changed {
            known.scrubber = None;
        }
    }

    /// A file's contents as the model has seen them.
    pub fn mask(&self, mut contents: Vec<u8>) -> Vec<u8> {
        let mut replacements = self.known().replacements();
        replacements.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        for (value, stand_in) in replacements {
            contents = replace(contents, &value, &stand_in);
        }
        contents
    }

    pub fn has_stand_in(&self, contents: &[u8]) -> bool {
        !self.known().by_value.is_empty() && holds(contents, STAND_IN_PREFIX)
    }

    /// `old` is what the file holds now. A value that is in there came from it, whatever its name.
    pub fn restore(&self, real: &Path, old: &[u8], mut contents: Vec<u8>) -> Restored {
        let mut foreign = None;
        let known = self.known();
        contents = known.renew_stand_ins(real, contents);
        for (value, secret) in &known.by_value {
            if !holds(&contents, &secret.stand_in) {
                continue;
            }
            let was_here = secret
                .contexts
                .iter()
                .any(|(before, after)| holds(old, &format!("{before}{value}{after}")));
            if was_here || secret.origins.contains(real) {
                contents = replace(contents, &secret.stand_in, value);
            } else {
                foreign = Some(secret.stand_in.clone());
            }
        }
        Restored { contents, foreign }
    }
}

impl Project {
    /// The same in every run, so that it still stands for its value after a resume. The salt keeps
    /// its digest from confirming a guess.
    fn stand_in(&self, key: &str, value: &str) -> String {
        let digest = Sha256::new_with_prefix(self.salt.get_or_init(|| self.home.salt()))
            .chain_update(value)
            .finalize();
        format!("{STAND_IN_PREFIX}{key}-{digest:.DIGEST_DIGITS$x}")
    }
}

impl EnvSecret {
    /// Its stand-in without the digest.
    fn stem(&self) -> &str {
        &self.stand_in[..self.stand_in.len() - DIGEST_DIGITS]
    }
}

impl KnownSecrets {
    /// A stand-in from an earlier run may end in another digest. If the file has one secret of its
    /// name, it means that.
    fn renew_stand_ins(&self, real: &Path, mut contents: Vec<u8>) -> Vec<u8> {
        let of_file: Vec<_> = self
            .by_value
            .values()
            .filter(|secret| secret.origins.contains(real))
            .collect();
        let mut mentioned = of_file.clone();
        mentioned.retain(|secret| holds(&contents, secret.stem()));
        for secret in mentioned {
            let namesakes = of_file
                .iter()
                .filter(|other| other.stand_in.starts_with(secret.stem()));
            if namesakes.count() == 1 {
                self.renew_stand_in(secret, &mut contents);
            }
        }
        contents
    }

    /// Gives the secret's digest to each stand-in that has its name and an unknown digest.
    fn renew_stand_in(&self, secret: &EnvSecret, contents: &mut [u8]) {
        let stem = secret.stem();
        let starts: Vec<_> = memmem::find_iter(contents, stem).collect();
        for start in starts {
            let Some(written) = contents.get_mut(start..start + secret.stand_in.len()) else {
                continue;
            };
            let is_known = self
                .by_value
                .values()
                .any(|other| other.stand_in.as_bytes() == written);
            if !is_known && written[stem.len()..].iter().all(u8::is_ascii_hexdigit) {
                written.copy_from_slice(secret.stand_in.as_bytes());
            }
        }
    }

    fn replacements(&self) -> Vec<(String, String)> {
        let mut replacements = Vec::new();
        for (value, secret) in &self.by_value {
            let stand_in = &secret.stand_in;
            for (before, after) in &secret.contexts {
                replacements.push((
                    format!("{before}{value}{after}"),
                    format!("{before}{stand_in}{after}"),
                ));
            }
        }
        replacements
    }
}

fn holds(contents: &[u8], text: &str) -> bool {
    memmem::find(contents, text.as_bytes()).is_some()
}

fn replace(contents: Vec<u8>, from: &str, to: &str) -> Vec<u8> {
    let mut replaced = Vec::new();
    let mut done = 0;
    for start in memmem::find_iter(&contents, from) {
        replaced.extend([&contents[done..start], to.as_bytes()].concat());
        done = start + from.len();
    }
    if done == 0 {
        contents
    } else {
        [&replaced, &contents[done..]].concat()
    }
}

pub(super) fn tokens_in(real: &Path, kind: PrivateFile) -> Vec<FoundSecret> {
    let bytes = read_real(real).unwrap_or_default();
    let decoded = text::decode(&bytes);
    if kind == PrivateFile::Variables {
        find_secrets(&decoded)
    } else {
        find_logins(&decoded)
    }
}
