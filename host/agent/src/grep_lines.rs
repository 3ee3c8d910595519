//! Names a file once, where grep's format repeats it on every line. With lines of context, that is
//! about a third of a search's result.

use std::borrow::Cow;

use tidecell_core::event::Call;

/// Fewer lines of one file are not worth a second format.
const MIN_LINES: usize = 4;
/// Grep puts it between two places of one file.
const GAP: &str = "--";

/// A file or a diff may have such lines too, and must stay as it is.
pub(super) fn come_from(call: &Call) -> bool {
    let is_grep = |word: &str| matches!(word, "grep" | "egrep" | "rg");
    match &*call.tool {
        "search" => true,
        "shell" => {
            let arguments = call.arguments_object();
            let command = arguments["command"].as_str().unwrap_or_default();
            command.split([' ', '\n', ';', '|', '&']).any(is_grep)
        }
        _ => false,
    }
}

/// Keeps the path on the first of a file's lines, and drops it from those that follow. A line of
/// context that only continues the one above loses its number too.
pub(super) fn fold(text: &str) -> Cow<'_, str> {
    let lines: Vec<_> = text.split('\n').collect();
    let mut folded = lines.clone();
    let mut done = 0;
    for (index, line) in lines.iter().enumerate() {
        let Some(path) = matched_path(line).filter(|_| index >= done) else {
            continue;
        };
        let belongs = |line: &&&str| **line == GAP || after_path(line, path).is_some();
        let start = index - lines[done..index].iter().rev().take_while(belongs).count();
        done = index + lines[index..].iter().take_while(belongs).count();
        let numbered: Vec<_> = (start..done)
            .filter_map(|at| Some((at, after_path(lines[at], path)?)))
            .collect();
        if numbered.len() >= MIN_LINES {
            for (at, rest) in &numbered[1..] {
                let context = rest
                    .trim_start_matches(|c: char| c.is_ascii_digit())
                    .strip_prefix('-');
                folded[*at] = context.filter(|_| lines[at - 1] != GAP).unwrap_or(rest);
            }
        }
    }
    if folded == lines {
        text.into()
    } else {
        folded.join("\n").into()
    }
}

/// The `PATH` of `PATH:NUMBER:TEXT`. A time, an address and a diff's line can have that form too.
fn matched_path(line: &str) -> Option<&str> {
    let (path, _) = line.split_once(':')?;
    let is_path = path.contains(['/', '.'])
        && path.contains(char::is_alphabetic)
        && !path.contains(char::is_whitespace)
        && !path.starts_with(['-', '+']);
    (is_path && after_path(line, path).is_some()).then_some(path)
}

/// The `NUMBER:TEXT` of a match in `path`, or the `NUMBER-TEXT` of a line beside one.
fn after_path<'a>(line: &'a str, path: &str) -> Option<&'a str> {
    let rest = line.strip_prefix(path)?;
    let separator = rest.chars().next().filter(|c| matches!(c, ':' | '-'))?;
    let numbered = &rest[1..];
    let (number, _) = numbered.split_once(separator)?;
    number.parse::<u64>().is_ok().then_some(numbered)
}

#[cfg(test)]
mod tests {
    use super::fold;

    #[test]
    fn a_file_is_named_once_and_the_text_stays() {
        let found = "a-1.py-1-x\na-1.py:2:y: 3\na-1.py-3-  4-5\n--\na-1.py-8-\na-1.py:9:z\n--\nb.py:1:y\nb.py:2:y\n";
        let folded = "a-1.py-1-x\n2:y: 3\n  4-5\n--\n8-\n9:z\n--\nb.py:1:y\nb.py:2:y\n";
        assert_eq!(fold(found), folded);
    }

    #[test]
    fn other_output_is_left_alone() {
        for line in [
            "12:30:05 up\n",
            "2027-01-01T12:30:05Z up\n",
            "at a.js:1:2\n",
            "a.js: 1\n",
            "-a.js:1: x\n",
            "127.0.0.1:8000:80\n",
        ] {
            assert_eq!(fold(&line.repeat(5)), line.repeat(5));
        }
    }
}
