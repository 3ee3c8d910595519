//! The supervisor opens listening sockets inside a command's network, and the host serves them from outside.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, sockopt,
};
use tokio::io::Interest;

use crate::grant::{NetRule, Origin};
use crate::sandbox::Access;
use crate::sandbox::net::{Gate, proxy};
use crate::sandbox::process::Child;

const MAX_FORWARDED: usize = 32;
const SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_FORWARDED + 1));

/// The granted loopback origins, with the address at which a command looks for each.
pub(super) fn forwarded(access: &Access) -> impl Iterator<Item = (SocketAddr, &Origin)> {
    let origins = access.net.iter().filter_map(|rule| match rule {
        NetRule::Origin(origin) if origin.is_loopback() => Some(origin),
        _ => None,
    });
    origins
        .map(|origin| ((origin.address().unwrap_or(Ipv4Addr::LOCALHOST.into()), origin.port).into(), origin))
        .take(MAX_FORWARDED)
}

/// Sends the host the proxy's listener and then the forwarded ones. Gives the variables that name the proxy.
pub(super) fn open(forwarded: &[SocketAddr]) -> Result<Vec<(&'static str, String)>> {
    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    // If the plugin's own server has taken a port, that one answers.
    let shared: Vec<_> = forwarded.iter().filter_map(|address| listen_shared(address).ok()).collect();
    let listeners: Vec<_> = [proxy.as_fd()].into_iter().chain(shared.iter().map(AsFd::as_fd)).collect();
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut message = SendAncillaryBuffer::new(&mut space);
    message.push(SendAncillaryMessage::ScmRights(&listeners));
    sendmsg(io::stdin(), &[IoSlice::new(b"L")], &mut message, SendFlags::empty())?;

    let url = format!("http://{}", proxy.local_addr()?);
    let proxies = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, url.clone()));
    let exceptions = ["no_proxy", "NO_PROXY"].map(|name| (name, "localhost,127.0.0.1,::1,0.0.0.0".into()));
    Ok(proxies.into_iter().chain(exceptions).collect())
}

/// Every running command of the plugin listens on the same port, and any of them can carry a connection.
fn listen_shared(address: &SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseport(&socket, true)?;
    rustix::net::bind(&socket, address)?;
    rustix::net::listen(&socket, 128)?;
    Ok(socket)
}

/// Takes the listeners from the supervisor. If that has failed, there are none, and its output says why.
pub(super) async fn serve(child: &mut Child, gate: &Gate) -> Result<()> {
    let receive = || {
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut message = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&child.lifeline, &mut [IoSliceMut::new(&mut [0])], &mut message, RecvFlags::CMSG_CLOEXEC)?;
        let rights = message
            .drain()
            .filter_map(|part| if let RecvAncillaryMessage::ScmRights(fds) = part { Some(fds) } else { None });
        Ok(rights.flatten().map(TcpListener::from).collect::<Vec<_>>())
    };
    for (place, listener) in child.lifeline.async_io(Interest::READABLE, receive).await?.into_iter().enumerate() {
        listener.set_nonblocking(true)?;
        let (address, listener) = (listener.local_addr()?, tokio::net::TcpListener::from_std(listener)?);
        match forwarded(&gate.monitor.access).find(|(own, _)| place > 0 && *own == address) {
            Some((_, origin)) => child.services.spawn(proxy::forward(listener, gate.clone(), origin.clone())),
            None => child.services.spawn(proxy::serve(listener, gate.clone())),
        };
    }
    Ok(())
}
