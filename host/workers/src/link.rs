//! A connection to a NATS server, with the credentials that NATS's own tools would use.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use async_nats::connection::State;
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use percent_encoding::percent_decode_str;
use tidecell_core::error::UsageError;
use tidecell_core::sync::lock;
use tokio::sync::Notify;

/// No command may see these.
pub const SECRET_VARIABLES: [&str; 3] = ["NATS_USER", "NATS_PASSWORD", "NATS_TOKEN"];

/// How long calls outlast a server that is down.
pub const OUTAGE: Duration = Duration::from_secs(20);
/// The server may be given other permissions meanwhile.
const REFUSAL_LIFE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(500);
/// Small enough to cross a slow network before it is sent again.
const PIECE_BYTES: usize = 128 << 10;

/// The servers of one cluster.
#[derive(Clone)]
pub struct Servers(Vec<ServerAddr>);

impl Servers {
    /// URLs with commas between them.
    pub fn parse(urls: &str) -> Result<Self> {
        let parse = |url: &str| {
            url.trim()
                .parse()
                .ok()
                .filter(|server: &ServerAddr| !server.is_websocket())
        };
        // The text is not quoted, as it may hold a password.
        let wrong =
            || UsageError::new("that is no NATS URL. Write nats://HOST:PORT or tls://HOST:PORT");
        let servers: Option<Vec<ServerAddr>> = urls.split(',').map(parse).collect();
        Ok(Self(servers.ok_or_else(wrong)?))
    }
}

impl std::fmt::Display for Servers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> = self
            .0
            .iter()
            .map(|server| format!("{}:{}", server.host(), server.port()))
            .collect();
        f.write_str(&names.join(", "))
    }
}

#[derive(Clone)]
pub struct Link {
    pub client: Client,
    pub servers: Arc<Servers>,
    pub reconnected: Arc<Notify>,
    /// What the server has refused last, such as a subject.
    refusal: Arc<Mutex<Option<(Instant, String)>>>,
}

impl Link {
    pub async fn connect(servers: &Servers, name: &str) -> Result<Self> {
        let reconnected = Arc::new(Notify::new());
        let refusal = Arc::new(Mutex::new(None));
        let notify = reconnected.clone();
        let last_refusal = refusal.clone();
        let on_event = move |event| {
            match event {
                Event::Connected => {
                    *lock(&last_refusal) = None;
                    notify.notify_waiters();
                }
                Event::ServerError(error) => {
                    *lock(&last_refusal) = Some((Instant::now(), error.to_string()))
                }
                _ => {}
            }
            async {}
        };
        let options = credentials(servers)
            .await?
            .name(name)
            .connection_timeout(Duration::from_secs(3))
            .ping_interval(Duration::from_secs(5))
            .reconnect_delay_callback(|tries| {
                TICK.min(Duration::from_millis(50) * tries.saturating_sub(1).min(10) as u32)
            })
            .event_callback(on_event);
        let client = options.connect(&servers.0[..]).await.map_err(|error| {
            let remedy = match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    "Put a user and password or a token in the URL, or set NATS_CREDS or NATS_NKEY"
                }
                ConnectErrorKind::Tls => {
                    "Set NATS_CA to its authority's certificate, and NATS_CERT and NATS_KEY to \
                     yours"
                }
                _ => {
                    "Check the URL, or start one with `nats-server -js`. For TLS, check NATS_CA, \
                     NATS_CERT and NATS_KEY"
                }
            };
            anyhow!("cannot connect to the NATS server at {servers}: {error}. {remedy}")
        })?;
        Ok(Self {
            client,
            servers: Arc::new(servers.clone()),
            reconnected,
            refusal,
        })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub fn check_permitted(&self) -> Result<()> {
        if let Some((time, refusal)) = &*lock(&self.refusal)
            && time.elapsed() < REFUSAL_LIFE
            && self.is_connected()
        {
            bail!(
                "the NATS server at {} refuses this user: {refusal}",
                self.servers
            );
        }
        Ok(())
    }

    /// The server answers no message that it refuses, so `work` would only time out.
    pub async fn unless_refused<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(TICK, &mut work).await {
                Ok(done) => return done,
                Err(_) => self.check_permitted()?,
            }
        }
    }

    /// How much of an order or of the updates one message carries.
    pub fn piece_bytes(&self) -> usize {
        PIECE_BYTES.min(self.client.max_payload() / 2).max(1)
    }

    /// `None` if `work` takes longer than `patience` while the server is up, or if that is down for
    /// too long.
    pub async fn within<T>(&self, patience: Duration, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        // Ticks are counted, so that the time for which this machine sleeps is not.
        let mut up = Duration::ZERO;
        let mut down = Duration::ZERO;
        while up < patience && down < OUTAGE {
            match tokio::time::timeout(TICK, &mut work).await {
                Ok(done) => return Some(done),
                Err(_) if self.is_connected() => up += TICK,
                Err(_) => {
                    up = Duration::ZERO;
                    down += TICK;
                }
            }
        }
        None
    }
}

async fn credentials(servers: &Servers) -> Result<ConnectOptions> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let unreadable = |name: &str| format!("cannot use the file that {name} names");
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let in_url = servers
        .0
        .iter()
        .find_map(|server| Some((decode(server.username()?), server.password().map(decode))));
    let login = in_url.or_else(|| Some((variable("NATS_USER")?, variable("NATS_PASSWORD"))));

    let mut options = match login.or_else(|| Some((variable("NATS_TOKEN")?, None))) {
        Some((user, Some(password))) => ConnectOptions::with_user_and_password(user, password),
        Some((token, None)) => ConnectOptions::with_token(token),
        None => ConnectOptions::new(),
    };
    if let Some(file) = variable("NATS_CREDS") {
        options = options
            .credentials_file(file)
            .await
            .with_context(|| unreadable("NATS_CREDS"))?;
    }
    if let Some(file) = variable("NATS_NKEY") {
        let seed = tokio::fs::read_to_string(file)
            .await
            .with_context(|| unreadable("NATS_NKEY"))?;
        let mut lines = seed.lines().map(str::trim);
        let user_seed = lines.find(|line| line.starts_with("SU"));
        options = options.nkey(user_seed.unwrap_or_default().into());
    }
    // Whoever names a certificate must not be talked out of TLS by the server.
    if let Some(file) = variable("NATS_CA") {
        options = options.add_root_certificates(file.into()).require_tls(true);
    }
    if let Some(file) = variable("NATS_CERT") {
        let key = variable("NATS_KEY")
            .context("NATS_CERT is set, so set NATS_KEY to the file of its key")?;
        options = options
            .add_client_certificate(file.into(), PathBuf::from(key))
            .require_tls(true);
    }
    Ok(options)
}
