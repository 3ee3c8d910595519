//! Digests and compression, which would be slow in JavaScript.

use std::io::{self, Read};

use flate2::{Compression, read};
use hmac::{Mac, SimpleHmac};
use rquickjs::{Ctx, Exception, Function, Object, Result};
use sha2::Digest;

use super::{Bytes, copy};

/// Evaluates `$work` with `$hash` as the type of the digest that is named.
macro_rules! with_hash {
    ($context:ident, $name:ident, $hash:ident => $work:expr) => {
        with_hash!($context, $name, $hash => $work, "md5" md5::Md5, "sha1" sha1::Sha1,
            "sha224" sha2::Sha224, "sha256" sha2::Sha256, "sha384" sha2::Sha384,
            "sha512" sha2::Sha512)
    };
    ($context:ident, $name:ident, $hash:ident => $work:expr, $($known:literal $kind:ty),*) => {
        match &*$name {
            $($known => {
                type $hash = $kind;
                $work
            })*
            _ => return Err(unsupported(&$context, &$name)),
        }
    };
}

pub fn add(host: &Object) -> Result<()> {
    offer! {
        host,
        digest: digest,
        hmac: hmac,
        pbkdf2: pbkdf2,
        compress: compress,
        decompress: decompress,
    }
    Ok(())
}

fn unsupported(context: &Ctx, name: &str) -> rquickjs::Error {
    Exception::throw_type(context, &format!("`{name}` is not supported here"))
}

fn digest<'js>(context: Ctx<'js>, name: String, data: Bytes<'js>) -> Result<Bytes<'js>> {
    let digest = with_hash!(context, name, Hash => Hash::digest(copy(&data)).to_vec());
    Bytes::new(context, digest)
}

fn hmac<'js>(
    context: Ctx<'js>,
    name: String,
    key: Bytes<'js>,
    data: Bytes<'js>,
) -> Result<Bytes<'js>> {
    let code = with_hash!(context, name, Hash => {
        let mac = SimpleHmac::<Hash>::new_from_slice(&copy(&key));
        let mac = mac.map_err(|_| unsupported(&context, "key"))?;
        mac.chain_update(copy(&data)).finalize().into_bytes().to_vec()
    });
    Bytes::new(context, code)
}

fn pbkdf2<'js>(
    context: Ctx<'js>,
    name: String,
    password: Bytes<'js>,
    salt: Bytes<'js>,
    rounds: u32,
    length: usize,
) -> Result<Bytes<'js>> {
    let mut key = vec![0; length];
    let derived = with_hash!(context, name, Hash => {
        pbkdf2::pbkdf2::<SimpleHmac<Hash>>(&copy(&password), &copy(&salt), rounds, &mut key)
    });
    derived.map_err(|_| unsupported(&context, "password"))?;
    Bytes::new(context, key)
}

fn compress<'js>(
    context: Ctx<'js>,
    format: String,
    data: Bytes<'js>,
    level: Option<i32>,
) -> Result<Bytes<'js>> {
    let level = level.and_then(|level| u32::try_from(level).ok());
    let level = level.map_or_else(Compression::default, |level| Compression::new(level.min(9)));
    let data = &copy(&data)[..];
    match &*format {
        "gzip" => read_all(context, read::GzEncoder::new(data, level)),
        "deflate" => read_all(context, read::ZlibEncoder::new(data, level)),
        "deflate-raw" => read_all(context, read::DeflateEncoder::new(data, level)),
        _ => Err(unsupported(&context, &format)),
    }
}

fn decompress<'js>(context: Ctx<'js>, format: String, data: Bytes<'js>) -> Result<Bytes<'js>> {
    let data = &copy(&data)[..];
    match &*format {
        "gzip" => read_all(context, read::MultiGzDecoder::new(data)),
        "deflate" => read_all(context, read::ZlibDecoder::new(data)),
        "deflate-raw" => read_all(context, read::DeflateDecoder::new(data)),
        _ => Err(unsupported(&context, &format)),
    }
}

fn read_all(context: Ctx, mut reader: impl Read) -> Result<Bytes> {
    let mut bytes = Vec::new();
    let thrown = |error: io::Error| Exception::throw_message(&context, &error.to_string());
    reader.read_to_end(&mut bytes).map_err(thrown)?;
    Bytes::new(context, bytes)
}
