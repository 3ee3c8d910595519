//! The way out for clients that ignore proxy variables. Every name resolves to a listener of ours,
//! which reads the server's name from the request, and applies the same grants as the proxy.

use std::io::Cursor;
use std::net::Ipv4Addr;
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, ResourceRecord, TYPE};
use tidecell_core::grant::{Origin, TcpServer};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;

use super::access::NetAccess;
use super::listener::{accept, serve_each};
use super::proxy::{Tunnel, serve_client};

const TLS_HANDSHAKE: u8 = 0x16;
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

/// Answers every query for an IPv4 address with `address`. Nothing is looked up.
pub(crate) async fn resolve_names(socket: UdpSocket, address: Ipv4Addr) {
    let mut query = [0; 1_500];
    while let Ok((length, client)) = socket.recv_from(&mut query).await {
        let Ok(query) = Packet::parse(&query[..length]) else {
            continue;
        };
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        if let Some(question) = query.questions.into_iter().next() {
            if question.qtype == QTYPE::TYPE(TYPE::A) {
                reply.answers.push(ResourceRecord::new(
                    question.qname.clone(),
                    CLASS::IN,
                    0,
                    RData::A(address.into()),
                ));
            }
            reply.questions.push(question);
        }
        if let Ok(reply) = reply.build_bytes_vec() {
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

/// Serves until it is dropped.
pub(crate) async fn serve(listener: TcpListener, net: NetAccess) {
    serve_each(listener, net, 2, carry).await
}

async fn carry(mut client: TcpStream, net: NetAccess) -> Option<()> {
    let mut first = [0];
    let peeked = timeout(HELLO_TIMEOUT, client.peek(&mut first)).await;
    if !matches!(peeked, Ok(Ok(_))) {
        return None;
    }
    if first != [TLS_HANDSHAKE] {
        serve_client(client, net).await;
        return Some(());
    }
    let read = timeout(HELLO_TIMEOUT, read_client_hello(&mut client)).await;
    let (name, hello) = read.ok().flatten()?;
    let port = client.local_addr().ok()?.port();
    let url = format!("https://{name}:{port}").parse().ok()?;
    let origin = Origin::of(&url)?;
    let (reader, writer) = client.into_split();
    let tunnel = Tunnel::to(&net, &origin).await.ok()?;
    // The server must get the bytes that have been read already.
    let replayed = Cursor::new(hello).chain(reader);
    tunnel.carry(tokio::io::join(replayed, writer)).await
}

/// The server's name in a TLS client's first message, and that message.
async fn read_client_hello(client: &mut TcpStream) -> Option<(String, Vec<u8>)> {
    let mut acceptor = rustls::server::Acceptor::default();
    let mut hello = Vec::new();
    loop {
        let start = hello.len();
        let length = client.read_buf(&mut hello).await.ok()?;
        if length == 0 {
            return None;
        }
        let mut fresh = &hello[start..];
        while !fresh.is_empty() {
            acceptor.read_tls(&mut fresh).ok()?;
        }
        if let Some(accepted) = acceptor.accept().ok()? {
            return Some((accepted.client_hello().server_name()?.into(), hello));
        }
    }
}

/// Where the connections to one address in the sandbox lead.
#[derive(Clone)]
pub(crate) enum Destination {
    /// It is judged for each connection.
    Origin(Origin),
    /// It is granted.
    Tcp(TcpServer),
}

pub(crate) async fn forward(listener: TcpListener, net: NetAccess, destination: Destination) {
    loop {
        let client = accept(&listener).await;
        let Ok(descriptors) = net.spare.take(2).await else {
            return;
        };
        let _ = client.set_nodelay(true);
        let net = net.clone();
        let destination = destination.clone();
        // The client may belong to another command of the plugin, so this outlives the listener.
        tokio::spawn(async move {
            let tunnel = match &destination {
                Destination::Origin(origin) => Tunnel::to(&net, origin).await.ok(),
                Destination::Tcp(server) => Tunnel::plain(&net, server).await,
            };
            if let Some(tunnel) = tunnel {
                tunnel.carry(client).await;
            }
            drop(descriptors);
        });
    }
}
