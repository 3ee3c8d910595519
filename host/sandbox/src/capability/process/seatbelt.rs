//! Writes a command's view as a profile for macOS's Seatbelt. Of the rules that match, the last one
//! wins.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::view::View;

/// What any program needs. Nothing here reaches the user's files, keychain, other processes or the
/// network. Go and pip check certificates through `trustd`. The two `fcntl` commands would write
/// through a read-only descriptor.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow file-read* (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/autofs_nowait"))
(allow file-read* file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/dtracehelper") (subpath "/dev/fd"))
(allow ipc-posix-sem)
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.system.notification_center")
  (global-name "com.apple.trustd.agent") (global-name "com.apple.bsd.dirhelper"))
(deny system-fcntl (fcntl-command 80 110))
"#;

/// The loopback ports that a command may use. It shares the machine's, so each must be named.
#[derive(Default)]
pub(super) struct Ports {
    pub connect: Vec<u16>,
    /// `None` stands for any.
    pub listen: Vec<Option<u16>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Profile {
    pub(super) rules: String,
    /// Rules name a path as `P` and its index here. No file's name is ever read as a rule.
    pub(super) paths: Vec<PathBuf>,
}

impl Profile {
    /// `private` holds the command's home and temporary folder.
    pub(super) fn new(view: &View, caches: &[PathBuf], private: &[PathBuf], ports: &Ports) -> Self {
        let mut profile = Self {
            rules: BASE.into(),
            paths: Vec::new(),
        };
        for path in view.tools.iter().chain(caches) {
            profile.add("allow file-read* file-map-executable", "subpath", path);
        }
        for path in &view.hidden {
            profile.add("deny file-read*", "subpath", path);
        }
        let mut granted: Vec<_> = view
            .granted
            .iter()
            .cloned()
            .chain(private.iter().map(|path| (path.clone(), true)))
            .collect();
        granted.sort_by(|a, b| a.0.cmp(&b.0));
        for (path, writable) in &granted {
            profile.add("allow file-read* file-map-executable", "subpath", path);
            let write_rule = if *writable {
                "allow file-write*"
            } else {
                "deny file-write*"
            };
            profile.add(write_rule, "subpath", path);
            // As a mount point, it cannot be renamed.
            profile.add("deny file-write-unlink", "literal", path);
        }
        for port in ports.connect.iter().chain(ports.listen.iter().flatten()) {
            profile.rules +=
                &format!("(allow network-outbound (remote ip \"localhost:{port}\"))\n");
        }
        for port in &ports.listen {
            let port = port.map_or("*".into(), |port| port.to_string());
            profile.rules +=
                &format!("(allow network-bind network-inbound (local ip \"localhost:{port}\"))\n");
        }
        profile
    }

    /// Takes away the right to change `frozen`, and to use `withheld` at all.
    pub(super) fn forbid(&mut self, frozen: &[PathBuf], withheld: &[PathBuf]) {
        for path in frozen {
            self.add("deny file-write*", "subpath", path);
        }
        for path in withheld {
            self.add("deny file-read-data file-write* file-link", "literal", path);
            // The rule goes by the path, which a move of any folder above would change.
            for folder in path.ancestors().skip(1) {
                self.add("deny file-write-unlink", "literal", folder);
            }
        }
    }

    fn add(&mut self, rule: &str, filter: &str, path: &Path) {
        let known = self.paths.iter().position(|named| named == path);
        let index = known.unwrap_or(self.paths.len());
        if known.is_none() {
            self.paths.push(path.into());
        }
        self.rules += &format!("({rule} ({filter} (param \"P{index}\")))\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the last rule on `operation` that matches `path` allows it.
    fn allows(profile: &Profile, operation: &str, path: &str) -> bool {
        let verdict = |rule: &str| {
            let (head, tail) = rule.split_once("(param \"P")?;
            let named = &profile.paths[tail.split('"').next()?.parse::<usize>().ok()?];
            let is_about = head.split(' ').any(|own| {
                own == operation
                    || own
                        .strip_suffix('*')
                        .is_some_and(|all| operation.starts_with(all))
            });
            let is_there = if head.contains("literal") {
                named == Path::new(path)
            } else {
                Path::new(path).starts_with(named)
            };
            (is_about && is_there).then(|| head.starts_with("(allow"))
        };
        profile
            .rules
            .lines()
            .rev()
            .find_map(verdict)
            .unwrap_or(false)
    }

    fn view() -> View {
        let granted = [
            ("/r/app", true),
            ("/r", false),
            ("/r/.git", true),
            ("/r/.git/hooks", false),
            ("/a \") (allow default", false),
        ];
        let granted = granted
            .map(|(path, writable)| (path.into(), writable))
            .into();
        View {
            tools: vec!["/opt".into()],
            hidden: vec!["/opt/state".into()],
            granted,
            ..View::default()
        }
    }

    #[test]
    fn the_profile_allows_what_the_view_does_and_no_more() {
        let profile = Profile::new(&view(), &[], &["/opt/state/home".into()], &Ports::default());
        let expected = [
            ("/r/app/a", true, true),
            ("/r/b", true, false),
            ("/r/.git/index", true, true),
            ("/r/.git/hooks/pre-commit", true, false),
            ("/opt/bin/x", true, false),
            ("/opt/state/credentials.json", false, false),
            ("/opt/state/home/.cache", true, true),
            ("/Users/me/.ssh/id", false, false),
        ];
        for (path, reads, writes) in expected {
            assert_eq!(
                (
                    allows(&profile, "file-read-data", path),
                    allows(&profile, "file-write-data", path)
                ),
                (reads, writes),
                "{path}"
            );
        }
        assert!(
            !allows(&profile, "file-write-unlink", "/r/.git")
                && allows(&profile, "file-write-unlink", "/r/.git/x")
        );
        assert!(
            profile.rules.contains("(deny default)") && !profile.rules.contains("allow default")
        );
        assert!(!profile.rules.contains("network"));
        assert_eq!(
            profile.rules.matches('(').count(),
            profile.rules.matches(')').count()
        );
    }

    #[test]
    fn settings_are_read_only_and_tokens_out_of_reach() {
        let mut profile = Profile::new(&view(), &[], &[], &Ports::default());
        profile.forbid(
            &["/r/app/.vscode/tasks.json".into()],
            &["/r/app/web/.env".into()],
        );
        assert!(allows(
            &profile,
            "file-read-data",
            "/r/app/.vscode/tasks.json"
        ));
        assert!(!allows(
            &profile,
            "file-write-data",
            "/r/app/.vscode/tasks.json"
        ));
        assert!(!allows(&profile, "file-read-data", "/r/app/web/.env"));
        assert!(
            !allows(&profile, "file-write-unlink", "/r/app/web")
                && allows(&profile, "file-write-data", "/r/app/web/a")
        );
    }

    #[test]
    fn listening_anywhere_opens_no_way_to_the_users_servers() {
        let ports = Ports {
            connect: vec![3128],
            listen: vec![Some(5173), None],
        };
        let rules = Profile::new(&view(), &[], &[], &ports).rules;
        let outbound: Vec<_> = rules
            .lines()
            .filter(|rule| rule.contains("outbound"))
            .collect();
        assert!(
            outbound.len() == 2
                && outbound[0].contains("localhost:3128")
                && outbound[1].contains("localhost:5173")
        );
        assert!(rules.contains("network-inbound (local ip \"localhost:*\")"));
    }
}
