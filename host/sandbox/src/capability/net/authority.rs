//! The certificate authority with which the host ends a command's TLS, where it must judge requests
//! or put a secret in.
//!
//! Its key is only ever in this process's memory, and only confined commands are told to trust it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, date_time_ymd,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tidecell_core::event::Time;
use tidecell_core::sync::lock;

/// Where each kind of client looks for the certificates that it trusts.
pub(crate) const VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
];

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Its certificate and the system's, as one PEM file.
    pub bundle: String,
    /// The same for Java, which reads no PEM file.
    pub java_store: Vec<u8>,
    by_host: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    /// The first use blocks, to read the system's certificates.
    pub fn shared() -> Result<&'static Self> {
        static SHARED: LazyLock<Result<Authority>> = LazyLock::new(Authority::new);
        SHARED
            .as_ref()
            .map_err(|error| anyhow!("cannot make a certificate authority: {error}"))
    }

    fn new() -> Result<Self> {
        let mut root = parameters("Tidecell's sandbox", Vec::new())?;
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(root, KeyPair::generate()?)?;
        let mut certificates = vec![issuer.der().clone()];
        certificates.extend(rustls_native_certs::load_native_certs().certs);
        let blocks: Vec<_> = certificates
            .iter()
            .map(|certificate| Pem::new("CERTIFICATE", certificate.as_ref()))
            .collect();
        let bundle =
            pem::encode_many_config(&blocks, EncodeConfig::new().set_line_ending(LineEnding::LF));
        Ok(Self {
            issuer,
            bundle,
            java_store: java_store(&certificates)?,
            by_host: Mutex::default(),
        })
    }

    pub(super) fn server_for(&self, host: &str) -> Result<Arc<ServerConfig>> {
        if let Some(known) = lock(&self.by_host).get(host) {
            return Ok(known.clone());
        }
        let mut leaf = parameters(
            "Tidecell's proxy",
            vec![host.trim_matches(['[', ']']).into()],
        )?;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python insists on it.
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![leaf.signed_by(&key, &self.issuer)?.der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let builder = ServerConfig::builder_with_provider(Arc::new(tidecell_http::crypto()));
        let server = builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        let server = Arc::new(server.with_single_cert(chain, key)?);
        lock(&self.by_host).insert(host.into(), server.clone());
        Ok(server)
    }
}

/// A trust store in the JKS format, which every Java reads. Its password is Java's default.
fn java_store(certificates: &[CertificateDer]) -> Result<Vec<u8>> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
    const TRUSTED_ENTRY: u32 = 2;
    const NO_DATE: u64 = 0;

    let mut store = MAGIC_AND_VERSION.to_vec();
    store.extend(u32::try_from(certificates.len())?.to_be_bytes());
    for (number, certificate) in certificates.iter().enumerate() {
        let alias = number.to_string();
        store.extend(TRUSTED_ENTRY.to_be_bytes());
        store.extend(u16::try_from(alias.len())?.to_be_bytes());
        store.extend(alias.bytes());
        store.extend(NO_DATE.to_be_bytes());
        store.extend(b"\0\x05X.509");
        store.extend(u32::try_from(certificate.len())?.to_be_bytes());
        store.extend(&**certificate);
    }
    let password: Vec<_> = "changeit"
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    let sealed = [&password, &b"Mighty Aphrodite"[..], &store].concat();
    store.extend(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &sealed).as_ref());
    Ok(store)
}

fn parameters(name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);

    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    // Apple's clients refuse one that lasts over 825 days.
    let now = date_time_ymd(1970, 1, 1) + Duration::from_millis(Time::of_system().as_millis());
    parameters.not_before = now - YEAR;
    parameters.not_after = now + YEAR;
    Ok(parameters)
}
