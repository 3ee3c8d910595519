//! What the files in `js/` build on.

use rquickjs::{Ctx, Function, Object, Result, TypedArray};
use tidecell_sdk::events;

/// Adds functions to the host's object.
macro_rules! offer {
    ($host:expr, $($name:ident: $function:expr,)*) => {
        $($host.set(stringify!($name), Function::new($host.ctx().clone(), $function)?)?;)*
    };
}

mod codecs;
mod files;
mod handles;
mod http;
mod url;

type Bytes<'js> = TypedArray<'js, u8>;

pub fn functions<'js>(context: &Ctx<'js>) -> Result<Object<'js>> {
    let host = Object::new(context.clone())?;
    offer! {
        host,
        output: |text: String| events::output(&text),
        progress: |message: String, fraction: Option<f32>| events::progress(&message, fraction),
        log: |text: String| eprint!("{text}"),
        encode: |context: Ctx<'js>, text: String| Bytes::new(context, text.into_bytes()),
        decode: |bytes: Bytes<'js>| String::from_utf8_lossy(&copy(&bytes)).into_owned(),
        random: random,
        url: url::parse,
    }
    codecs::add(&host)?;
    files::add(&host)?;
    http::add(&host)?;
    Ok(host)
}

fn copy(bytes: &Bytes) -> Vec<u8> {
    // SAFETY: no JavaScript runs while the slice is in use.
    unsafe { bytes.as_bytes() }.unwrap_or_default().into()
}

fn random(context: Ctx, length: usize) -> Result<Bytes> {
    let mut bytes = vec![0; length];
    // The host gives only so much at once.
    for chunk in bytes.chunks_mut(64 << 10) {
        getrandom::fill(chunk).unwrap_or_else(|_| std::process::abort());
    }
    Bytes::new(context, bytes)
}
