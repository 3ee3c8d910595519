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

pub(super) struct Found {
    pub key: String,
    pub value: String,
    pub contexts: Vec<(String, String)>,
}

/// Values are taken as they are spelled, with no escape undone: that is what a reader of the file
/// sees.
pub(super) fn find_secrets(text: &str) -> Vec<Found> {
    let mut found = Vec::new();
    let mut lines = text.split(['\r', '\n']);
    while let Some(line) = lines.next() {
        // People comment an old key out, and it may still work.
        let line = line.trim_start_matches([' ', '\t', '#']);
        let line = line
            .strip_prefix("export")
            .filter(|rest| rest.starts_with([' ', '\t']))
            .unwrap_or(line)
            .trim_start();
        let Some((key, rest)) = line
            .split_once(['=', ':'])
            .filter(|(_, rest)| !rest.starts_with("//"))
        else {
            continue;
        };
        let key = key.trim_end();
        if key.is_empty()
            || !key
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        {
            continue;
        }
        let rest = rest.trim_start();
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
                let secret_parts = parts
                    .into_iter()
                    .map(str::trim)
                    .filter(|part| is_strong(part));
                found.extend(
                    secret_parts
                        .filter(|part| !part.starts_with("-----"))
                        .map(|part| anywhere(key, part)),
                );
                continue;
            }
            Some((_, None)) => &rest[1..],
        };
        found.extend(judge(key, before, value));
    }
    found
}

fn until_quote(text: &str, quote: char) -> &str {
    let end = text
        .match_indices(quote)
        .find(|(at, _)| !text[..*at].ends_with('\\'));
    end.map_or(text, |(at, _)| &text[..at])
}

pub(super) fn anywhere(key: &str, value: &str) -> Found {
    Found {
        key: key.into(),
        value: value.into(),
        contexts: vec![Default::default()],
    }
}

/// Whether a variable would get a stand-in, were it in a `.env` file.
pub fn looks_secret(name: &str, value: &str) -> bool {
    judge(name, "", value).is_some()
}

fn judge(key: &str, before: &str, value: &str) -> Option<Found> {
    let weak = |value: &str, contexts| Found {
        key: key.into(),
        value: value.into(),
        contexts,
    };
    if value.contains(STAND_IN_PREFIX) || value.starts_with('$') && value.ends_with('}') {
        return None;
    }
    if let Some(login) = in_url(key, value) {
        return Some(login);
    }
    let upper = key.to_ascii_uppercase();
    let words: Vec<_> = upper.split(['_', '.', '-']).collect();
    let is_telling = |word: &&str| {
        let singular = word.strip_suffix('S').unwrap_or(word);
        SECRET_WORDS.contains(word)
            || SECRET_WORDS.contains(&singular)
            || SECRET_ENDINGS.iter().any(|it| singular.ends_with(it))
    };
    let is_named = words.iter().any(is_telling)
        && !words
            .last()
            .is_some_and(|word| SETTING_WORDS.contains(word));
    let is_count = upper.ends_with('S') && !upper.ends_with("PASS") && value.parse::<u32>().is_ok();
    let is_setting = value.len() < 4
        || is_count
        || ["true", "false", "null", "none"].contains(&&*value.to_ascii_lowercase());
    if looks_generated(value) || (is_named && is_strong(value)) {
        Some(anywhere(key, value))
    } else if is_named && !is_setting {
        Some(weak(
            value,
            vec![
                (before.into(), String::new()),
                (format!("{key}="), String::new()),
            ],
        ))
    } else {
        None
    }
}

/// The password in a URL, or the token that stands in the place of its user.
pub(super) fn in_url(key: &str, url: &str) -> Option<Found> {
    let (login, _) = url.split_once("://")?.1.rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    // Then the `@` is in the path.
    let has_port = password
        .split_once('/')
        .is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    if user.contains('/') || has_port {
        None
    } else if is_strong(password) {
        Some(anywhere(key, password))
    } else if looks_generated(user) {
        Some(anywhere(key, user))
    } else {
        let contexts = vec![(format!("{user}:"), "@".into())];
        (!password.is_empty()).then(|| Found {
            key: key.into(),
            value: password.into(),
            contexts,
        })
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
