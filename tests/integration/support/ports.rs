//! Servers that commands start, as the user's browser meets them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use super::{Value, json};

/// Below those that the system hands out, so that no other test gets it by chance.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(20_000..30_000).into());
    let ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Relaxed));
    ports
        .take(100)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// The arguments of a `shell` call that serves the workspace in the background.
pub fn file_server(port: u16) -> Value {
    json!({ "command": format!("/usr/bin/python3 -m http.server -b 127.0.0.1 {port}"), "background": true })
}

/// Whether the workspace's file `page` is served on the host's loopback, and holds "served".
pub fn is_served(port: u16) -> bool {
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)) else {
        return false;
    };
    let mut answer = String::new();
    let _ = (
        server.write_all(b"GET /page HTTP/1.0\r\n\r\n"),
        server.read_to_string(&mut answer),
    );
    answer.contains("served")
}
