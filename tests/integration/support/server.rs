//! A small HTTP server on loopback that records its requests.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Received {
    pub method: String,
    pub path: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: String,
    pub bytes: Vec<u8>,
}

impl Received {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Answer {
    status: u16,
    headers: String,
    body: Vec<u8>,
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: String::new(),
            body: body.into(),
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

pub struct Server {
    /// As in `http://127.0.0.1:1234`.
    pub origin: String,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Server {
    /// Each request is answered on a thread of its own, so `answer` may block.
    pub fn new(answer: impl Fn(&Received) -> Answer + Send + Sync + 'static) -> Self {
        Self::start(answer, None)
    }

    /// One at `https://localhost:PORT`, and the certificate to trust for it.
    pub fn with_tls(
        answer: impl Fn(&Received) -> Answer + Send + Sync + 'static,
    ) -> (Self, String) {
        let rcgen::CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(signing_key.serialize_der());
        #[allow(deprecated, reason = "it is the provider that Tidecell is built with")]
        let builder = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::ring::default_provider().into(),
        );
        let builder = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let tls = builder
            .with_single_cert(vec![cert.der().clone()], key.into())
            .unwrap();
        (Self::start(answer, Some(tls.into())), cert.pem())
    }

    fn start(
        answer: impl Fn(&Received) -> Answer + Send + Sync + 'static,
        tls: Option<Arc<rustls::ServerConfig>>,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = if tls.is_some() {
            "https://localhost"
        } else {
            "http://127.0.0.1"
        };
        let origin = format!("{host}:{}", listener.local_addr().unwrap().port());
        let server = Self {
            origin,
            received: Arc::default(),
        };
        let received = server.received.clone();
        let answer = Arc::new(move |request: &Received| {
            received.lock().unwrap().push(request.clone());
            answer(request)
        });
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let answer = answer.clone();
                let tls = tls.clone();
                std::thread::spawn(move || match tls {
                    Some(tls) => serve(
                        rustls::StreamOwned::new(rustls::ServerConnection::new(tls).ok()?, client),
                        &*answer,
                    ),
                    None => serve(client, &*answer),
                });
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}

fn serve(mut client: impl Read + Write, answer: &impl Fn(&Received) -> Answer) -> Option<()> {
    let Answer {
        status,
        headers,
        body,
    } = answer(&read(&mut client)?);
    let head = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    );
    client.write_all(&[head.into_bytes(), body].concat()).ok()
}

fn read(client: impl Read) -> Option<Received> {
    let mut reader = BufReader::new(client);
    let head: Vec<_> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let mut words = head.first()?.split(' ').map(String::from);
    let fields = head[1..].iter().filter_map(|line| line.split_once(':'));
    let headers: HashMap<_, _> = fields
        .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
        .collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |length| length.parse().unwrap())
    ];
    reader.read_exact(&mut body).ok()?;
    Some(Received {
        method: words.next()?,
        path: words.next()?,
        headers,
        body: String::from_utf8_lossy(&body).into(),
        bytes: body,
    })
}
