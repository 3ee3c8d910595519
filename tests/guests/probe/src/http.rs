use std::collections::BTreeMap;
use std::io::{Read, Write};

use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Result, anyhow};
use wasip2::http::outgoing_handler;
use wasip2::http::types::{Fields, Method, OutgoingBody, OutgoingRequest, Scheme};

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    url: String,
    /// Makes it a POST.
    body: Option<String>,
    /// Each header's value is that of the variable that it names.
    headers: Option<BTreeMap<String, String>>,
    times: Option<u32>,
    /// Reverses the answer, to show the host's scrubber something that it does not know.
    reversed: Option<bool>,
}

pub fn run(args: Args) -> Result<String> {
    let answer = (0..args.times.unwrap_or(1)).try_fold(String::new(), |_, _| send(&args))?;
    Ok(if args.reversed == Some(true) {
        answer.chars().rev().collect()
    } else {
        answer
    })
}

/// The status, a space, and the body.
fn send(args: &Args) -> Result<String> {
    let (scheme, rest) = args.url.split_once("://").context("no scheme")?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let headers = Fields::new();
    for (name, variable) in args.headers.iter().flatten() {
        headers.append(name, std::env::var(variable)?.as_bytes())?;
    }
    if let Some(body) = &args.body {
        headers.append("content-length", body.len().to_string().as_bytes())?;
    }
    let request = OutgoingRequest::new(headers);
    request
        .set_scheme(Some(if scheme == "https" {
            &Scheme::Https
        } else {
            &Scheme::Http
        }))
        .and(request.set_method(if args.body.is_some() {
            &Method::Post
        } else {
            &Method::Get
        }))
        .and(request.set_authority(Some(authority)))
        .and(request.set_path_with_query(Some(if path.is_empty() { "/" } else { path })))
        .map_err(|()| anyhow!("bad URL"))?;
    let outgoing = args
        .body
        .as_ref()
        .and_then(|text| Some((text, request.body().ok()?)));
    let pending = outgoing_handler::handle(request, None)?;
    if let Some((text, body)) = outgoing {
        // A refused request takes no body, and its response says why.
        let _ = body.write().map(|mut stream| {
            stream
                .write_all(text.as_bytes())
                .and_then(|()| Write::flush(&mut stream))
        });
        let _ = OutgoingBody::finish(body, None);
    }
    pending.subscribe().block();
    let response = pending
        .get()
        .and_then(Result::ok)
        .context("no response")??;
    let body = response.consume().ok().context("no body")?;
    let mut text = format!("{} ", response.status());
    body.stream()
        .ok()
        .context("no stream")?
        .read_to_string(&mut text)?;
    Ok(text)
}
