//! A NATS server on loopback, a client with the `probe` plugin, and workers with nothing installed.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use crate::support::*;

pub struct Cluster {
    pub client: World,
    pub url: String,
    pub port: u16,
    pub workers_env: Vec<(String, String)>,
    flags: Vec<String>,
    server: Option<Child>,
}

pub struct Worker {
    pub process: Live,
    _world: World,
}

/// The arguments of a request that names itself in its path.
pub fn http(server: &Server, path: &str) -> Value {
    json!({ "url": format!("{}/{path}", server.origin) })
}

impl Cluster {
    /// Its server logs every message.
    pub fn new(grants: &[&str]) -> Option<Self> {
        Self::with_flags(World::with_probe(grants), &["-js", "--trace"])
    }

    pub fn with_flags(client: World, flags: &[&str]) -> Option<Self> {
        if which::which("nats-server").is_err() {
            skip("nats-server is not on PATH");
            return None;
        }
        let port = free_port();
        let flags = flags.iter().map(ToString::to_string).collect();
        let url = format!("nats://127.0.0.1:{port}");
        let mut cluster = Self {
            client,
            url,
            port,
            workers_env: Vec::new(),
            flags,
            server: None,
        };
        cluster.start();
        Some(cluster)
    }

    pub fn start(&mut self) {
        let root = &self.client.root;
        let mut command = Command::new("nats-server");
        command
            .args(["-a", "127.0.0.1", "-p", &self.port.to_string()])
            .args(&self.flags)
            .stderr(Stdio::null());
        command
            .arg("--store_dir")
            .arg(root.join("nats"))
            .arg("--log")
            .arg(root.join("nats.log"));
        self.server = Some(command.spawn().unwrap());
        eventually("the server listens", || {
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    pub fn traffic(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.client.root.join("nats.log")).unwrap()).into()
    }

    pub fn worker(&self, flags: &[&str]) -> Worker {
        let mut world = World::new();
        world.env = self.workers_env.clone();
        // A killed worker cannot remove its folder.
        world.set("TMPDIR", world.outside.display().to_string());
        let mut process =
            world.spawn(&[&["worker", "--json", "--nats", &self.url], flags].concat());
        process.until(is_event("worker.ready"));
        Worker {
            process,
            _world: world,
        }
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Finished {
        self.client
            .call_with(&["--workers", &self.url], tool, arguments)
    }

    /// A client that takes calls on its standard input.
    pub fn batch(&self) -> Live {
        self.client
            .spawn(&["call", "--json", "--batch", "-", "--workers", &self.url])
    }

    /// One request in NATS's own protocol.
    pub fn request(&self, subject: &str, body: &str) -> Value {
        let mut server = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        write!(
            server,
            "CONNECT {{}}\r\nSUB back 1\r\nPUB {subject} back {}\r\n{body}\r\n",
            body.len()
        )
        .unwrap();
        let mut lines = BufReader::new(server)
            .lines()
            .map(Result::unwrap)
            .skip_while(|line| !line.starts_with("MSG"));
        lines.nth(1).unwrap().parse().unwrap()
    }

    pub fn stored_offers(&self) -> u64 {
        self.request("$JS.API.STREAM.INFO.TIDECELL_OFFERS", "")["state"]["messages"]
            .as_u64()
            .unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.kill();
    }
}
