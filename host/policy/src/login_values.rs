//! The passwords and tokens in files such as `.npmrc`, `.netrc` and git's config, where most values
//! are no secret.

use super::dotenv_values::{FoundSecret, STAND_IN_PREFIX, is_strong, secret_in_url};

const KEY_ENDINGS: [&str; 6] = [
    "token",
    "password",
    "passwd",
    "_auth",
    "authident",
    "extraheader",
];
/// What follows these is a name, even one such as `x-access-token`.
const NAMING_KEYS: [&str; 4] = ["machine", "login", "username", "name"];
/// Each stands between a key and its value in one of the formats.
const SEPARATORS: [char; 6] = [' ', '\t', '=', '"', '\'', '\r'];

pub(super) fn find_logins(text: &str) -> Vec<FoundSecret> {
    let mut found = Vec::new();
    for line in text.split(['\n', '\r']) {
        let words = line.split(['"', '\'', ' ', '\t']);
        found.extend(words.filter_map(|word| secret_in_url("URL", word)));
        found.extend(secrets_after_keys(line));
    }
    // An earlier run may have left a stand-in, and npm reads `${NAME}` from the environment.
    found
        .retain(|secret| !secret.value.contains(STAND_IN_PREFIX) && !secret.value.starts_with('$'));
    found
}

/// A file of settings with a word in the place of each of its tokens.
#[cfg(target_os = "linux")]
pub fn without_logins(contents: &[u8]) -> Vec<u8> {
    let mut text = tidecell_core::event::text::decode(contents).into_owned();
    for secret in find_logins(&text) {
        let value = secret.value;
        for (before, after) in secret.contexts {
            text = text.replace(
                &format!("{before}{value}{after}"),
                &format!("{before}withheld{after}"),
            );
        }
    }
    text.into_bytes()
}

/// A `.netrc` has several keys on a line.
fn secrets_after_keys(line: &str) -> Vec<FoundSecret> {
    let mut found = Vec::new();
    let mut rest = line.trim_start();
    let is_section_header = rest.starts_with('[');
    if is_section_header {
        return found;
    }
    while !rest.is_empty() {
        let (key, after) = next_word(rest);
        if NAMING_KEYS.contains(&key) {
            rest = next_word(after).1;
            continue;
        }
        let name = key.trim_end_matches(':').to_ascii_lowercase();
        // A branch may be called `fix/token`.
        if KEY_ENDINGS.iter().any(|ending| name.ends_with(ending))
            && (!name.contains('/') || name.contains(":_"))
        {
            found.extend(value_after(key, &rest[..rest.len() - after.len()], after));
        }
        rest = after;
    }
    found
}

fn next_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(SEPARATORS).unwrap_or((text, ""));
    (word, rest.trim_start_matches(SEPARATORS))
}

/// `before` is the key with all that stands between it and `rest`.
fn value_after(key: &str, before: &str, rest: &str) -> Option<FoundSecret> {
    let mut words = rest
        .split([' ', '\t', '"', '\''])
        .filter(|word| !word.is_empty());
    let name = key
        .trim_end_matches(':')
        .rsplit(':')
        .next()?
        .replace(|c: char| !c.is_ascii_alphanumeric(), "");
    // A header's value follows its name and scheme.
    let value = if name.eq_ignore_ascii_case("extraheader") {
        words.next_back()?
    } else {
        words.next()?
    };
    if is_strong(value) {
        return Some(FoundSecret::anywhere(&name, value));
    }
    let is_value =
        rest.starts_with(value) && value.len() >= 4 && !["true", "false"].contains(&value);
    if !is_value {
        return None;
    }
    let contexts = vec![(before.into(), String::new())];
    Some(FoundSecret::in_contexts(&name, value, contexts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_are_told_from_settings() {
        let file = "//registry.npmjs.org/:_authToken=npm_a1b2c3d4\r\n_auth = \"dXNlcjpwYXNzMQ==\"\n\
            //other/:_authToken=${NPM_TOKEN}\nalways-auth=true\n  npmAuthToken: yarn-e5f6g7h8\n\
            machine a.example login x-access-token password hunter machine b login me password second\nusername = __token__\n\
            [remote \"origin\"]\n\turl = https://me:i9j0k1l2m3@a.example/x.git\n\turl = git@a.example:x.git\n\
            \turl = https://company@dev.example/x\n[url \"https://ghp_4eC39HqLyjWDarjtT1zdp7dc@a.example/\"]\n\
            [branch \"token\"]\n\tmerge = refs/heads/token\n\tsigningkey = 3AA5C34371567BD23AA5C34371567BD2\n\
            \textraheader = AUTHORIZATION: basic eC1hY2Nlc3M6dG9rZW4=";
        let values: Vec<_> = find_logins(file)
            .into_iter()
            .map(|found| found.value)
            .collect();
        let expected = "npm_a1b2c3d4 dXNlcjpwYXNzMQ== yarn-e5f6g7h8 hunter second i9j0k1l2m3 \
                        ghp_4eC39HqLyjWDarjtT1zdp7dc eC1hY2Nlc3M6dG9rZW4=";
        assert_eq!(values.join(" "), expected);
    }
}
