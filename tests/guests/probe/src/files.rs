use std::fs::{self, File};
use std::io::Write;

use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Result, anyhow, bail};

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    /// Each is an operation and its paths, as in `["rename", "a", "b"]`.
    steps: Vec<Vec<String>>,
    /// Repeats all steps, ignoring their errors.
    times: Option<u32>,
}

pub fn run(Args { steps, times }: Args) -> Result<String> {
    let mut seen = String::new();
    for _ in 0..times.unwrap_or(1) {
        for words in &steps {
            match step(
                &words.iter().map(String::as_str).collect::<Vec<_>>(),
                &mut seen,
            ) {
                Err(error) if times.is_none() => return Err(error),
                _ => {}
            }
        }
    }
    Ok(seen)
}

fn step(words: &[&str], seen: &mut String) -> Result<()> {
    match *words {
        ["read", path] => *seen += &fs::read_to_string(path)?,
        ["size", path] => *seen += &fs::metadata(path)?.len().to_string(),
        ["list", path] => {
            let mut names: Vec<_> = fs::read_dir(path)?
                .flatten()
                .map(|entry| entry.file_name())
                .collect();
            names.sort();
            *seen += &names.join(" ".as_ref()).to_string_lossy();
        }
        ["write", path, text] => fs::write(path, text)?,
        ["append", path, text] => File::options()
            .append(true)
            .open(path)?
            .write_all(text.as_bytes())?,
        ["replace", path, text] => {
            tidecell_sdk::files::replace(path, text.as_bytes(), None).map_err(|why| anyhow!(why))?
        }
        ["resize", path, size] => File::create(path)?.set_len(size.parse()?)?,
        ["keep-open", path] => std::mem::forget(File::open(path)?),
        ["mkdir", path] => fs::create_dir_all(path)?,
        ["remove", path] => fs::remove_file(path)?,
        ["remove-all", path] => fs::remove_dir_all(path)?,
        ["rename", from, to] => fs::rename(from, to)?,
        ["link", from, to] => fs::hard_link(from, to)?,
        ["symlink", target, path] => {
            let (root, _) = wasip2::filesystem::preopens::get_directories().swap_remove(0);
            root.symlink_at(target, path)?;
        }
        _ => bail!("unknown step {words:?}"),
    }
    Ok(())
}
