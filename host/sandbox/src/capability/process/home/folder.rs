//! One private home, while a run uses it.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cap_std::fs::{Dir, OpenOptions};
use sha2::{Digest, Sha256};
use tidecell_core::private_homes::{HOME_FOLDER, PrivateHomes};
use tidecell_core::temp::TempFolder;
use tidecell_policy::Policy;

use super::caches::SharedCaches;
use super::downloads::Download;
use super::settings::HomeSettings;

/// The digest of each settings file as it was last given. It lies beside the home, where no command
/// reaches.
const GIVEN_FILE: &str = "settings.json";

pub(crate) struct HomeFolder {
    /// Holds the home, and the records about it.
    outer: PathBuf,
    /// Commands can plant links in the home, so the host goes through this handle.
    pub handle: Dir,
    identity: (u64, u64),
    caches: SharedCaches,
    temporary: Option<TempFolder>,
}

impl HomeFolder {
    /// The lasting home of the plugin in this workspace. A read-only run must leave nothing there,
    /// and gets another.
    pub fn open(policy: &Policy, settings: &HomeSettings) -> Result<Self> {
        let base = &policy.base;
        let home = if policy.keeps_home() {
            let outer = PrivateHomes::new(&base.home).create(&base.workspace, &policy.plugin)?;
            Self::within(outer, None)?
        } else {
            Self::temporary()?
        };
        home.write_settings(settings)?;
        Ok(home)
    }

    pub fn temporary() -> Result<Self> {
        let folder = TempFolder::new()?;
        Self::within(folder.path().into(), Some(folder))
    }

    fn within(outer: PathBuf, temporary: Option<TempFolder>) -> Result<Self> {
        let path = outer.join(HOME_FOLDER);
        std::fs::create_dir_all(&path)?;
        let handle = Dir::open_ambient_dir(&path, cap_std::ambient_authority())?;
        let folder = path.metadata()?;
        let identity = (folder.dev(), folder.ino());
        Ok(Self {
            outer,
            handle,
            identity,
            caches: SharedCaches::default(),
            temporary,
        })
    }

    pub fn path(&self) -> PathBuf {
        self.outer.join(HOME_FOLDER)
    }

    /// For records that commands must not change.
    #[cfg(target_os = "linux")]
    pub fn beside(&self, name: &str) -> PathBuf {
        self.outer.join(name)
    }

    /// Whether it still exists, and the run has not become read-only or ceased to be.
    pub fn suits(&self, policy: &Policy) -> bool {
        self.temporary.is_none() == policy.keeps_home()
            && self
                .path()
                .symlink_metadata()
                .is_ok_and(|folder| (folder.dev(), folder.ino()) == self.identity)
    }

    /// A file that commands have changed stays as it is, until the user changes their own.
    fn write_settings(&self, settings: &HomeSettings) -> Result<()> {
        let record = self.outer.join(GIVEN_FILE);
        let read = std::fs::read(&record).unwrap_or_default();
        let before: BTreeMap<String, String> = serde_json::from_slice(&read).unwrap_or_default();
        let mut given = BTreeMap::new();
        for (path, contents) in settings.files() {
            let digest = contents
                .as_ref()
                .map(|contents| format!("{:.16x}", Sha256::digest(contents)));
            if digest.as_ref() != before.get(*path) {
                let _ = self.handle.remove_file(path);
            }
            if let (Some(contents), Some(digest)) = (contents, digest) {
                // Commands may have put something else in its place, which is their affair.
                let _ = self
                    .handle
                    .create_dir_all(Path::new(path).parent().unwrap_or(Path::new("")));
                if let Ok(mut file) = self
                    .handle
                    .open_with(path, OpenOptions::new().write(true).create_new(true))
                {
                    file.write_all(contents)?;
                }
                given.insert(path.to_string(), digest);
            }
        }
        if given != before {
            std::fs::write(record, serde_json::to_vec(&given)?)?;
        }
        Ok(())
    }

    /// Leads commands to a download that they do not see in its usual place.
    pub fn link(&self, Download { in_home, path }: &Download) {
        let _ = self
            .handle
            .create_dir_all(in_home.parent().unwrap_or(in_home));
        // Another tier may have left its mount point there.
        let _ = self.handle.remove_dir(in_home);
        let _ = self.handle.symlink_contents(path, in_home);
    }

    /// Links in what the user has downloaded. Gives the folders that commands must see for that.
    pub fn share_caches(&mut self, policy: &Policy) -> Vec<PathBuf> {
        self.caches.share(&self.handle, policy)
    }

    /// The user's caches that the home links into, by the name of each one's link.
    pub fn shared_caches(&self) -> &[(&'static str, PathBuf)] {
        &self.caches.linked
    }

    /// Says where commands see one of those.
    pub fn point_cache(&self, name: &str, seen_at: &Path) {
        super::caches::point(&self.handle, name, seen_at);
    }
}
