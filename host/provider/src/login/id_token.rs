//! Checks an OpenID Connect ID token, which is a JWT that is signed with RS256.

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidecell_core::event::Time;

/// How far this machine's clock may be ahead of the server's.
const LEEWAY_SECONDS: f64 = 60.0;

#[derive(Deserialize)]
pub(super) struct Identity {
    pub sub: String,
    pub email: Option<String>,
    pub nonce: Option<String>,
    iss: String,
    /// One client's id, or a list of them.
    aud: Value,
    exp: f64,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: String,
}

/// Who a token is about, if one of `keys` signed it for this issuer and client, and it has not
/// expired.
pub(super) fn verify(
    token: &str,
    keys: &[Value],
    issuer: &str,
    client_id: &str,
) -> Result<Identity> {
    let (signed, signature) = token.rsplit_once('.').context("it is no JWT")?;
    let (header, claims) = signed.split_once('.').context("it is no JWT")?;
    let header: Header = decode_json(header).context("it names no key")?;
    ensure!(header.alg == "RS256", "it is not signed with RS256");

    let key = keys
        .iter()
        .find(|key| key["kid"] == header.kid)
        .context("its key is not one of the server's")?;
    let number = |name: &str| {
        key[name]
            .as_str()
            .and_then(decode)
            .context("its key is no RSA key")
    };
    let key = RsaPublicKeyComponents {
        n: number("n")?,
        e: number("e")?,
    };
    key.verify(
        &RSA_PKCS1_2048_8192_SHA256,
        signed.as_bytes(),
        &decode(signature).unwrap_or_default(),
    )
    .map_err(|_| anyhow!("its signature is wrong"))?;

    let identity: Identity = decode_json(claims).context("it lacks a claim")?;
    let audiences = identity
        .aud
        .as_array()
        .map_or(std::slice::from_ref(&identity.aud), Vec::as_slice);
    ensure!(
        identity.iss.trim_end_matches('/') == issuer,
        "it is another server's"
    );
    ensure!(
        audiences.iter().any(|audience| audience == client_id),
        "it is for another client"
    );
    ensure!(
        Time::of_system().as_millis() as f64 / 1e3 <= identity.exp + LEEWAY_SECONDS,
        "it has expired"
    );
    Ok(identity)
}

fn decode(part: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(part).ok()
}

fn decode_json<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&decode(part)?).ok()
}
