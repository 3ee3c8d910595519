//! What the preludes build on.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use rquickjs::convert::List;
use rquickjs::{Ctx, Exception, Function, Object, Result, TypedArray};
use tidecell_sdk::bindings::tidecell::tool::http;
use tidecell_sdk::{events, files};
use url::{Url, quirks};

type Bytes<'js> = TypedArray<'js, u8>;
type Pairs = Vec<List<(String, String)>>;

pub fn functions<'js>(context: &Ctx<'js>) -> Result<Object<'js>> {
    let host = Object::new(context.clone())?;
    macro_rules! offer {
        ($($name:ident: $function:expr,)*) => {
            $(host.set(stringify!($name), Function::new(context.clone(), $function)?)?;)*
        };
    }
    offer! {
        output: |text: String| events::output(&text),
        progress: |message: String, fraction: Option<f32>| events::progress(&message, fraction),
        log: |text: String| eprint!("{text}"),
        sleep: |milliseconds: u32| std::thread::sleep(Duration::from_millis(milliseconds.into())),
        encode: |context: Ctx<'js>, text: String| Bytes::new(context, text.into_bytes()),
        decode: |bytes: Bytes<'js>| String::from_utf8_lossy(&copy(&bytes)).into_owned(),
        random: || getrandom::u32().unwrap_or_else(|_| std::process::abort()),
        read: |context: Ctx<'js>, path: String| {
            let file = or_throw(&context, files::read(&path))?;
            Bytes::new(context, file.contents)
        },
        write: |context: Ctx<'js>, path: String, bytes: Bytes<'js>| {
            or_throw(&context, files::replace(&path, &copy(&bytes), None))
        },
        append: |context: Ctx<'js>, path: String, bytes: Bytes<'js>| {
            on_path(&context, &path, |path| File::options().append(true).create(true).open(path)?.write_all(&copy(&bytes)))
        },
        exists: |path: String| in_workspace(&path).exists(),
        list: |context: Ctx<'js>, path: String| {
            let entries = on_path(&context, &path, std::fs::read_dir)?.flatten();
            Result::Ok(entries.map(|entry| entry.file_name().to_string_lossy().into()).collect::<Vec<String>>())
        },
        makeFolder: |context: Ctx<'js>, path: String| on_path(&context, &path, std::fs::create_dir),
        makeFolders: |context: Ctx<'js>, path: String| on_path(&context, &path, std::fs::create_dir_all),
        remove: |context: Ctx<'js>, path: String| on_path(&context, &path, std::fs::remove_file),
        send: send,
        url: parse_url,
    }
    host.set("env", std::env::vars().collect::<HashMap<_, _>>())?;
    Ok(host)
}

fn copy(bytes: &Bytes) -> Vec<u8> {
    // SAFETY: no JavaScript runs while the slice is in use.
    unsafe { bytes.as_bytes() }.unwrap_or_default().into()
}

fn or_throw<T>(context: &Ctx, result: std::result::Result<T, String>) -> Result<T> {
    result.map_err(|why| Exception::throw_message(context, &why))
}

fn in_workspace(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("PWD").unwrap_or_default()).join(path)
}

fn on_path<T>(
    context: &Ctx,
    path: &str,
    work: impl FnOnce(PathBuf) -> std::io::Result<T>,
) -> Result<T> {
    or_throw(
        context,
        work(in_workspace(path)).map_err(|error| format!("{path}: {}", error.kind())),
    )
}

fn send<'js>(
    context: Ctx<'js>,
    method: String,
    url: String,
    headers: Pairs,
    body: Bytes<'js>,
) -> Result<List<(u16, Pairs, Bytes<'js>)>> {
    let headers = headers.into_iter().map(|List(pair)| pair).collect();
    let response = or_throw(
        &context,
        http::send(&http::Request {
            method,
            url,
            headers,
            body: copy(&body),
        }),
    )?;
    Ok(List((
        response.status,
        response.headers.into_iter().map(List).collect(),
        Bytes::new(context, response.body)?,
    )))
}

/// The parts of a URL, with one of them changed if there is a `change`.
fn parse_url(
    text: String,
    base: Option<String>,
    change: Option<List<(String, String)>>,
) -> Option<HashMap<&'static str, String>> {
    let mut url = base
        .map_or_else(|| Url::parse(&text), |base| Url::parse(&base)?.join(&text))
        .ok()?;
    if let Some(List((part, value))) = change {
        // A browser ignores a value that does not fit, too.
        match &*part {
            "href" => _ = quirks::set_href(&mut url, &value),
            "protocol" => _ = quirks::set_protocol(&mut url, &value),
            "username" => _ = quirks::set_username(&mut url, &value),
            "password" => _ = quirks::set_password(&mut url, &value),
            "host" => _ = quirks::set_host(&mut url, &value),
            "hostname" => _ = quirks::set_hostname(&mut url, &value),
            "port" => _ = quirks::set_port(&mut url, &value),
            "pathname" => quirks::set_pathname(&mut url, &value),
            "search" => quirks::set_search(&mut url, &value),
            "hash" => quirks::set_hash(&mut url, &value),
            _ => {}
        }
    }
    let parts = [
        ("href", quirks::href(&url)),
        ("origin", &quirks::origin(&url)),
        ("protocol", quirks::protocol(&url)),
        ("username", quirks::username(&url)),
        ("password", quirks::password(&url)),
        ("host", quirks::host(&url)),
        ("hostname", quirks::hostname(&url)),
        ("port", quirks::port(&url)),
        ("pathname", quirks::pathname(&url)),
        ("search", quirks::search(&url)),
        ("hash", quirks::hash(&url)),
    ];
    Some(parts.map(|(name, value)| (name, value.into())).into())
}
