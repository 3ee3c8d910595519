//! Has a command's clients trust the host's certificates, and git offer a stand-in as its password.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use cap_std::fs::{Dir, OpenOptions};
use tidecell_policy::Policy;

use crate::capability::net::authority::{Authority, VARIABLES};

const BUNDLE: &str = ".tidecell-certificates.pem";
const JAVA_STORE: &str = ".tidecell-certificates.jks";

/// `None` if Java needs none. `seen_tmp` is where the command sees its temporary folder.
pub(super) fn java_options(policy: &Policy, seen_tmp: &Path) -> Option<String> {
    if policy.net.is_empty() {
        return None;
    }
    if !policy.may_read_requests() {
        return Some(String::new());
    }
    let store = seen_tmp.join(JAVA_STORE);
    Some(format!(
        "-Djavax.net.ssl.trustStore=\"{}\"",
        store.display()
    ))
}

pub(super) fn variables(policy: &Policy, seen_tmp: &Path) -> Result<Vec<(OsString, OsString)>> {
    if !policy.may_read_requests() {
        return Ok(Vec::new());
    }
    let authority = Authority::shared()?;
    let tmp = Dir::open_ambient_dir(policy.tmp.path(), cap_std::ambient_authority())?;
    for (name, contents) in [
        (BUNDLE, authority.bundle.as_bytes()),
        (JAVA_STORE, &authority.java_store),
    ] {
        // A file that is there already is this one, or one that commands have put in its place.
        if let Ok(mut file) = tmp.open_with(name, OpenOptions::new().write(true).create_new(true)) {
            file.write_all(contents)?;
        }
    }
    let mut variables: Vec<_> = VARIABLES
        .map(|name| (name.into(), seen_tmp.join(BUNDLE).into()))
        .into();
    if !policy.secrets.is_empty() {
        variables.push((
            "GIT_CONFIG_PARAMETERS".into(),
            format!("'credential.helper={}'", git_helper(policy)).into(),
        ));
    }
    Ok(variables)
}

/// It holds no single quote. GitHub and GitLab take any user name with a token.
fn git_helper(policy: &Policy) -> String {
    let mut cases = String::new();
    for secret in &policy.secrets {
        let host = secret.rule.server();
        let stand_in = &secret.stand_in;
        cases += &format!(r#"*" host={host} "*|*" host={host}:"*) echo password={stand_in};; "#);
    }
    format!(
        r#"!f() {{ set -f; i=" $(echo $(cat)) "; case "$i" in {cases}*) return;; esac; case "$i" in *" username="*) ;; *) echo username=x-access-token;; esac; }}; f"#
    )
}
