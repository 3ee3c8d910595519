//! The one way to make an HTTP client.

pub mod callback;

use reqwest::ClientBuilder;
use tidecell_core::grant::Origin;
use url::Url;

const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds in seconds and needs no CMake"
)]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Must precede the first client, in this crate or any other.
pub fn install_crypto() {
    // An embedder may have installed a provider already, and then keeps it.
    let _ = crypto().install_default();
}

/// A client that honours the usual proxy variables and follows no redirect.
pub fn client() -> ClientBuilder {
    install_crypto();
    reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
}

/// A [`client`] for the server of one URL.
pub fn client_for(url: &Url) -> ClientBuilder {
    match Origin::of(url) {
        // Loading the system's certificates takes longer than all the rest of start-up.
        Some(origin) if origin.is_loopback() && !origin.https => {
            client().no_proxy().tls_certs_only([])
        }
        Some(origin) if origin.is_loopback() => client().no_proxy(),
        _ => client(),
    }
}

/// The root cause of a failed request; the layers above it only repeat the URL.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
