//! Which values of a `.env` file look like secrets.

pub(super) const STAND_IN_PREFIX: &str = "tidecell-hidden-";
const SECRET_WORDS: [&str; 13] = [
    "KEY",
    "APIKEY",
    "SECRET",
    "TOKEN",
    "PASSWORD",
    "PASSWD",
    "PASS",
    "PWD",
    "PASSPHRASE",
    "CREDENTIALS",
    "SALT",
    "AUTH",
    "DSN",
];
/// As in `clientSecret`.
const SECRET_ENDINGS: [&str; 4] = ["PASSWORD", "SECRET", "TOKEN", "APIKEY"];
/// A name that ends in one of these is about a secret, and holds none.
const SETTING_WORDS: [&str; 16] = [
    "URL",
    "URI",
    "PATH",
    "FILE",
    "HOST",
    "NAME",
    "TYPE",
    "TTL",
    "ENABLED",
    "PROVIDER",
    "DOMAIN",
    "PREFIX",
    "HEADER",
    "ISSUER",
    "AUDIENCE",
    "ALGORITHM",
];

pub(super) struct FoundSecret {
    pub key: String,
    pub value: String,
    /// The text before and after the value, for each place in which it counts as a secret.
    pub contexts: Vec<(String, String)>,
}

impl FoundSecret {
    /// A value that is a secret wherever it stands.
    pub fn anywhere(key: &str, value: &str) -> Self {
        Self::in_contexts(key, value, vec![Default::default()])
    }

    /// A weak value, which is an ordinary word elsewhere.
    pub fn in_contexts(key: &str, value: &str, contexts: Vec<(String, String)>) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            contexts,
        }
    }
}

/// Values are taken as they are spelled, with no escape undone: that is what a reader of the file
/// sees.
pub(super) fn find_secrets(text: &str) -> Vec<FoundSecret> {
    let mut found = Vec::new();
    let mut lines = text.split(['\r', '\n']);
    while let Some(line) = lines.next() {
        let line = without_comment_or_export(line);
        let Some((key, rest)) = split_assignment(line) else {
            continue;
        };
        let quote = rest.chars().next().filter(|c| "\"'`".contains(*c));
        let before = &line[..line.len() - rest.len() + usize::from(quote.is_some())];
        let value = match quote.map(|quote| (quote, rest[1..].rfind(quote))) {
            None => rest.split(" #").next().unwrap_or_default().trim_end(),
            Some((quote, Some(_))) => until_quote(&rest[1..], quote),
            Some((quote, None)) if lines.clone().any(|line| line.contains(quote)) => {
                // Each line on its own, as a search shows them.
                let mut parts = vec![&rest[1..]];
                for line in lines.by_ref() {
                    parts.push(until_quote(line, quote));
                    if line.contains(quote) {
                        break;
                    }
                }
                for part in parts.into_iter().map(str::trim) {
                    if is_strong(part) && !part.starts_with("-----") {
                        found.push(FoundSecret::anywhere(key, part));
                    }
                }
                continue;
            }
            Some((_, None)) => &rest[1..],
        };
        found.extend(secret_in_variable(key, before, value));
    }
    found
}

/// People comment an old key out, and it may still work.
fn without_comment_or_export(line: &str) -> &str {
    let line = line.trim_start_matches([' ', '\t', '#']);
    match line.strip_prefix("export") {
        Some(rest) if rest.starts_with([' ', '\t']) => rest.trim_start(),
        _ => line.trim_start(),
    }
}

/// The key of `KEY=value` or `KEY: value`, and the rest of the line.
fn split_assignment(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = line.split_once(['=', ':'])?;
    let key = key.trim_end();
    let is_key_char = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if rest.starts_with("//") || key.is_empty() || !key.chars().all(is_key_char) {
        return None;
    }
    Some((key, rest.trim_start()))
}

fn until_quote(text: &str, quote: char) -> &str {
    let end = text
        .match_indices(quote)
        .find(|(at, _)| !text[..*at].ends_with('\\'));
    end.map_or(text, |(at, _)| &text[..at])
}

/// Whether a variable would get a stand-in, were it in a `.env` file.
pub fn looks_secret(name: &str, value: &str) -> bool {
    secret_in_variable(name, "", value).is_some()
}

/// `before` is the part of the line that leads up to the value.
fn secret_in_variable(key: &str, before: &str, value: &str) -> Option<FoundSecret> {
    let is_reference = value.starts_with('$') && value.ends_with('}');
    if value.contains(STAND_IN_PREFIX) || is_reference {
        return None;
    }
    if let Some(login) = secret_in_url(key, value) {
        return Some(login);
    }
    let upper_key = key.to_ascii_uppercase();
    let is_named = names_secret(&upper_key);
    if looks_generated(value) || (is_named && is_strong(value)) {
        return Some(FoundSecret::anywhere(key, value));
    }
    if !is_named || is_setting(&upper_key, value) {
        return None;
    }
    let contexts = vec![
        (before.into(), String::new()),
        (format!("{key}="), String::new()),
    ];
    Some(FoundSecret::in_contexts(key, value, contexts))
}

fn names_secret(upper_key: &str) -> bool {
    let words: Vec<_> = upper_key.split(['_', '.', '-']).collect();
    let is_about_secret = words
        .last()
        .is_some_and(|word| SETTING_WORDS.contains(word));
    !is_about_secret && words.into_iter().any(is_secret_word)
}

fn is_secret_word(word: &str) -> bool {
    let singular = word.strip_suffix('S').unwrap_or(word);
    SECRET_WORDS.contains(&word)
        || SECRET_WORDS.contains(&singular)
        || SECRET_ENDINGS
            .iter()
            .any(|ending| singular.ends_with(ending))
}

/// Whether the value is a flag, a count such as that of `MAX_TOKENS`, or too short for a secret.
fn is_setting(upper_key: &str, value: &str) -> bool {
    let is_plural = upper_key.ends_with('S') && !upper_key.ends_with("PASS");
    let is_count = is_plural && value.parse::<u32>().is_ok();
    value.len() < 4
        || is_count
        || ["true", "false", "null", "none"].contains(&&*value.to_ascii_lowercase())
}

/// The password in a URL, or the token that stands in the place of its user.
pub(super) fn secret_in_url(key: &str, url: &str) -> Option<FoundSecret> {
    let (login, _) = url.split_once("://")?.1.rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    // After a port or a slash, the `@` is part of the path.
    let has_port = password
        .split_once('/')
        .is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    if user.contains('/') || has_port {
        None
    } else if is_strong(password) {
        Some(FoundSecret::anywhere(key, password))
    } else if looks_generated(user) {
        Some(FoundSecret::anywhere(key, user))
    } else if password.is_empty() {
        None
    } else {
        let contexts = vec![(format!("{user}:"), "@".into())];
        Some(FoundSecret::in_contexts(key, password, contexts))
    }
}

/// Unlikely to be met by chance.
pub(super) fn is_strong(value: &str) -> bool {
    let is_mixed =
        value.contains(|c: char| c.is_ascii_digit()) && value.contains(|c: char| c.is_alphabetic());
    value.len() >= 16 || (value.len() >= 8 && is_mixed)
}

/// Holds a long run of letters and digits, as generated keys do.
pub fn looks_generated(value: &str) -> bool {
    let is_random =
        |run: &str| run.len() >= 20 && run.bytes().filter(u8::is_ascii_digit).count() >= 2;
    let is_mixed = value.contains(|c: char| c.is_alphabetic());
    is_mixed
        && !value.starts_with(['/', '.'])
        && value
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(is_random)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_settings() {
        let file = "PORT=3000\r\nexport API_KEY = 'sk-live-12345' # prod\r\n# OLD_TOKEN=abcd1234efgh\nAUTH_ENABLED=true\n\
            DB=postgres://app:app@db/app\nKEY_FILE=./a.pem\nDB_PASSWORD=postgres\nSITE=https://example.com\n\
            STRIPE=4eC39HqLyjWDarjtT1zdp7dc\nREF_KEY=${API_KEY}\n\
            PEM=\"-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0\n-----END KEY-----\"\nNAME=tide";
        let values: Vec<_> = find_secrets(file)
            .into_iter()
            .map(|found| found.value)
            .collect();
        let expected = [
            "sk-live-12345",
            "abcd1234efgh",
            "app",
            "postgres",
            "4eC39HqLyjWDarjtT1zdp7dc",
            "MIIEvQIBADANBgkqhkiG9w0",
        ];
        assert_eq!(values, expected);

        let file = "API_KEYS=a1-b2\nclientSecret=c3-d4\nexport\tA_KEY=e5-f6\nB_KEY: g7-h8\nDB=pg://app:i9/j@db/app\n\
            AUTH_DOMAIN=a.example.com\nMAX_TOKENS=4096\nNPM=http://host:4873/@scope";
        let values: Vec<_> = find_secrets(file)
            .into_iter()
            .map(|found| found.value)
            .collect();
        assert_eq!(values, ["a1-b2", "c3-d4", "e5-f6", "g7-h8", "i9/j"]);
    }
}
