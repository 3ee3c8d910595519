//! Carries connections from the user's loopback to a command's server. The supervisor is inside
//! that server's network.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread::Builder;

use crate::capability::net::listener::ACCEPT_PAUSE;

/// `listener` was opened by the host, and so is outside.
pub(crate) fn relay(listener: TcpListener) {
    let _ = Builder::new().spawn(move || {
        for client in listener.incoming() {
            match client {
                Ok(client) => {
                    let _ = Builder::new().spawn(move || carry(&client));
                }
                Err(_) => std::thread::sleep(ACCEPT_PAUSE),
            }
        }
    });
}

fn carry(client: &TcpStream) -> io::Result<()> {
    let port = client.local_addr()?.port();
    let inside = [
        IpAddr::from(Ipv4Addr::LOCALHOST),
        Ipv6Addr::LOCALHOST.into(),
    ]
    .map(|ip| SocketAddr::new(ip, port));
    let server = TcpStream::connect(&inside[..])?;
    std::thread::scope(|scope| {
        Builder::new().spawn_scoped(scope, || copy(client, &server))?;
        copy(&server, client)
    })
}

fn copy(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    let copied = to
        .set_nodelay(true)
        .and_then(|()| io::copy(&mut from, &mut to));
    match copied {
        Ok(_) => to.shutdown(Shutdown::Write),
        Err(_) => to.shutdown(Shutdown::Both),
    }
}
