//! A small HTTP server on loopback that records its requests.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Received {
    pub method: String,
    pub path: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: String,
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
        Self { status, headers: String::new(), body: body.into() }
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
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { origin: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let (answer, received) = (Arc::new(answer), server.received.clone());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (answer, received) = (answer.clone(), received.clone());
                std::thread::spawn(move || {
                    let request = read(&client)?;
                    received.lock().unwrap().push(request.clone());
                    let Answer { status, headers, body } = answer(&request);
                    let head = format!(
                        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
                        body.len()
                    );
                    client.write_all(&[head.into_bytes(), body].concat()).ok()
                });
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}

fn read(client: &TcpStream) -> Option<Received> {
    let mut reader = BufReader::new(client);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = head.first()?.split(' ').map(String::from);
    let fields = head[1..].iter().filter_map(|line| line.split_once(':'));
    let headers: HashMap<_, _> = fields.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    Some(Received { method: words.next()?, path: words.next()?, headers, body: String::from_utf8_lossy(&body).into() })
}
