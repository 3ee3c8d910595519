//! The `fetch` tool. It follows redirects itself, so the host checks every hop.

mod html;
mod http;

use encoding_rs::{Encoding, UTF_8};
use mime::Mime;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Effect, Plugin, Result, bail, ensure};
use url::Url;

const MAX_REDIRECTS: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    url: String,
}

fn fetch(Args { url }: Args) -> Result<String> {
    let mut url = Url::parse(&url)
        .with_context(|| format!("`{url}` is not a URL like https://example.com/page"))?;
    for _ in 0..=MAX_REDIRECTS {
        let response = http::get(&url).with_context(|| format!("cannot fetch {url}"))?;
        if let (300..400, Some(location)) = (response.status(), response.header("location")) {
            url = url
                .join(&location)
                .context("the server redirected to an invalid URL")?;
            continue;
        }
        let status = response.status();
        let text = readable(response)?;
        ensure!(
            status < 400,
            "{url} answered with HTTP {status}\n{}",
            &text[..text.floor_char_boundary(2000)]
        );
        return Ok(text);
    }
    bail!("stopped after {MAX_REDIRECTS} redirects, at {url}")
}

fn readable(response: http::Response) -> Result<String> {
    let kind: Mime = response
        .header("content-type")
        .and_then(|kind| kind.parse().ok())
        .unwrap_or(mime::TEXT_PLAIN);
    let charset = kind
        .get_param(mime::CHARSET)
        .and_then(|name| Encoding::for_label(name.as_str().as_bytes()));
    let (body, complete) = response.body()?;
    let is_html = matches!(kind.subtype().as_str(), "html" | "xhtml");
    let charset = charset.or_else(|| html::declared_charset(&body).filter(|_| is_html));
    let mut text = charset.unwrap_or(UTF_8).decode(&body).0.into_owned();
    if text.contains('\0') {
        return Ok(format!("[binary content of type {}]", kind.essence_str()));
    }
    if is_html {
        text = html::to_text(&text);
    }
    if !complete {
        text += &format!("\n[cut after {} bytes]", body.len());
    }
    Ok(text)
}

tidecell_sdk::export!(
    Plugin::new(
        "web",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION")
    )
    .tool("fetch", Effect::Reads, "Get a web page as text.", fetch)
    .traits(r#"{"offered_with": "net", "files": false, "show": "quiet"}"#)
);
