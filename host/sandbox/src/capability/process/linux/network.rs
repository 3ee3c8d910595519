//! The supervisor opens listening sockets inside a command's network, and the host serves them from
//! outside.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};
use tidecell_core::grant::Servers;
use tidecell_policy::{Policy, resolve};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use super::refused::{self, RefusedConnections};
use crate::capability::net::gateway::Destination;
use crate::capability::net::names::hosts_file;
use crate::capability::net::{NetAccess, gateway, proxy};
use crate::capability::process::{fd_passing, secrets};

/// The most for gateway ports, and again for forwarded addresses. The proxy, the name server and
/// the watch on refusals take the remaining descriptors.
const MAX_LISTENERS: usize = fd_passing::MAX_DESCRIPTORS / 2 - 3;
const DNS_PORT: u16 = 53;

/// One command's ways out.
pub(crate) struct Network {
    pub(super) listeners: Listeners,
    /// In the order of `listeners.forwarded`.
    destinations: Vec<Destination>,
    /// Lines for `/etc/hosts`. A plain connection does not say whom it is for, so each such host has
    /// an address of its own.
    hosts: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listeners {
    /// What every name resolves to. Each command has its own, so that a refusal is reported for the
    /// right call.
    gateway: Ipv4Addr,
    ports: Vec<u16>,
    /// Where the command looks for origins that no name leads to.
    forwarded: Vec<SocketAddr>,
    java_options: Option<String>,
}

impl Network {
    pub(super) fn new(policy: &Policy, seen_tmp: &Path) -> Self {
        let mirrors = &policy.base.registries.origins;
        let granted = policy.net.iter().filter_map(|rule| {
            if let Servers::Origin(origin) = &rule.servers {
                Some(origin)
            } else {
                None
            }
        });
        let gateway = gateway_address(policy);
        let java_options = secrets::java_options(policy, seen_tmp);
        let mut listeners = Listeners {
            gateway,
            ports: vec![443, 80],
            forwarded: Vec::new(),
            java_options,
        };
        let mut ways = Vec::new();
        let mut names = BTreeMap::new();
        for server in &policy.tcp {
            let mut addresses = server.addresses();
            if addresses.is_empty() {
                let address = names.entry(server.host.to_string());
                addresses.push(IpAddr::from(*address.or_insert_with(random_loopback)));
            }
            for address in addresses {
                let address = SocketAddr::new(address, server.port);
                if !server.is_loopback() || is_taken(address) {
                    ways.push((address, Destination::Tcp(server.clone())));
                }
            }
        }
        // A mirror is there even without its grant, so that the refusal can name that.
        for origin in granted.chain(mirrors) {
            let loopback = origin
                .is_loopback()
                .then_some(IpAddr::from(Ipv4Addr::LOCALHOST));
            let Some(address) = origin.address().or(loopback) else {
                if !listeners.ports.contains(&origin.port) && listeners.ports.len() < MAX_LISTENERS
                {
                    listeners.ports.push(origin.port);
                }
                continue;
            };
            let address = SocketAddr::new(address, origin.port);
            // Where the user has no server, the command's own may want the port.
            if !origin.is_loopback() || mirrors.contains(origin) || is_taken(address) {
                ways.push((address, Destination::Origin(origin.clone())));
            }
        }
        let mut destinations = Vec::new();
        for (address, destination) in ways {
            if !listeners.forwarded.contains(&address) && destinations.len() < MAX_LISTENERS {
                listeners.forwarded.push(address);
                destinations.push(destination);
            }
        }
        let line = |(name, address)| format!("{address} {name}\n");
        Self {
            listeners,
            destinations,
            hosts: names.into_iter().map(line).collect(),
        }
    }

    /// What takes the place of the system's files, so that names lead to the gateway.
    pub(super) fn name_files(&self) -> Vec<(PathBuf, String)> {
        let mut files = vec![(
            "/etc/resolv.conf",
            format!("nameserver {}\n", self.listeners.gateway),
        )];
        let (local, remote): (Vec<_>, Vec<_>) = hosts_file()
            .into_iter()
            .partition(|(address, _)| address.is_loopback());
        if !self.hosts.is_empty() || remote.iter().any(|(address, _)| address.is_ipv4()) {
            let lines: String = local.into_iter().map(|(_, line)| line + "\n").collect();
            files.push(("/etc/hosts", format!("{}{lines}", self.hosts)));
        }
        let in_place = |(path, text): (&str, String)| {
            let real = resolve(Path::new(path), true).ok()?;
            real.is_file().then_some((real, text))
        };
        files.into_iter().filter_map(in_place).collect()
    }

    /// Takes the listeners from the supervisor. If that has failed, there are none, and its output
    /// says why.
    pub async fn serve(
        self,
        lifeline: &UnixStream,
        net: &NetAccess,
        services: &mut JoinSet<()>,
    ) -> Result<Option<Arc<RefusedConnections>>> {
        let sockets = lifeline
            .async_io(Interest::READABLE, || fd_passing::receive(lifeline))
            .await?;
        let mut resets = None;
        let mut spare = Vec::new();
        for socket in sockets.unwrap_or_default() {
            rustix::io::ioctl_fionbio(&socket, true)?;
            if sockopt::socket_type(&socket)? == SocketType::RAW {
                resets = Some(socket);
                continue;
            }
            if sockopt::socket_type(&socket)? == SocketType::DGRAM {
                services.spawn(gateway::resolve_names(
                    UdpSocket::from(socket).try_into()?,
                    self.listeners.gateway,
                ));
                continue;
            }
            if !sockopt::socket_acceptconn(&socket)? {
                spare.push(socket);
                continue;
            }
            let listener = tokio::net::TcpListener::from_std(socket.into())?;
            let address = listener.local_addr()?;
            let forwarded = &self.listeners.forwarded;
            match forwarded.iter().position(|known| *known == address) {
                Some(index) => services.spawn(gateway::forward(
                    listener,
                    net.clone(),
                    self.destinations[index].clone(),
                )),
                None if address.ip() == self.listeners.gateway => {
                    services.spawn(gateway::serve(listener, net.clone()))
                }
                None => services.spawn(proxy::serve(listener, net.clone())),
            };
        }
        let Some(resets) = resets else {
            return Ok(None);
        };
        let refused = RefusedConnections::new(resets, spare, self.listeners.gateway, net.clone())?;
        services.spawn(refused.clone().watch());
        Ok(Some(refused))
    }
}

impl Listeners {
    /// Sends the host its sockets. Gives the variables that name the proxy.
    pub fn open(&self) -> Result<Vec<(&'static str, String)>> {
        let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = proxy.local_addr()?.port();
        let mut sockets = vec![OwnedFd::from(proxy)];
        if !self.gateway.is_loopback() {
            let _ = add_to_loopback(self.gateway, &sockets[0]);
        }
        // If the plugin's own server has taken a port, that one answers.
        sockets.extend(UdpSocket::bind((self.gateway, DNS_PORT)).map(OwnedFd::from));
        for port in &self.ports {
            if let Ok(listener) = TcpListener::bind((self.gateway, *port)) {
                sockets.push(listener.into());
            }
        }
        for address in &self.forwarded {
            if let IpAddr::V4(remote) = address.ip()
                && !remote.is_loopback()
            {
                let _ = add_to_loopback(remote, &sockets[0]);
            }
            sockets.extend(listen_shared(address));
        }
        // Without these a refusal only goes unexplained.
        sockets.extend(refused::sockets().unwrap_or_default());
        let descriptors: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
        fd_passing::send(io::stdin(), &descriptors)?;
        Ok(proxy::variables(port, self.java_options.as_deref()))
    }
}

fn gateway_address(policy: &Policy) -> Ipv4Addr {
    static STARTED: AtomicU8 = AtomicU8::new(0);
    if policy.server.is_some() {
        // Many refuse a name that leads to a private address. This range is public, and only a sink
        // for stray DNS queries (RFC 7535). The address exists in the sandbox's network alone.
        Ipv4Addr::new(192, 31, 196, STARTED.fetch_add(1, Relaxed) % 254 + 1)
    } else {
        random_loopback()
    }
}

fn random_loopback() -> Ipv4Addr {
    Ipv4Addr::new(
        127,
        fastrand::u8(100..=250),
        fastrand::u8(..),
        fastrand::u8(1..=254),
    )
}

fn bound_socket(
    address: &SocketAddr,
    prepare: fn(&OwnedFd, bool) -> rustix::io::Result<()>,
) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    prepare(&socket, true)?;
    rustix::net::bind(&socket, address)?;
    Ok(socket)
}

/// Whether a server on the host listens there. Binding disturbs nobody, as connecting would.
fn is_taken(address: SocketAddr) -> bool {
    let in_both = [
        address,
        SocketAddr::new(std::net::Ipv6Addr::LOCALHOST.into(), address.port()),
    ];
    in_both.iter().any(|address| {
        let bound = bound_socket(address, |socket, on| {
            sockopt::set_socket_reuseaddr(socket, on)
        });
        bound.is_err_and(|error| {
            matches!(
                error.kind(),
                io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied
            )
        })
    })
}

/// Every running command of the plugin listens on the same port, and any of them can carry a
/// connection.
fn listen_shared(address: &SocketAddr) -> io::Result<OwnedFd> {
    let socket = bound_socket(address, |socket, on| {
        sockopt::set_socket_reuseport(socket, on)
    })?;
    rustix::net::listen(&socket, 128)?;
    Ok(socket)
}

/// Gives the private network's loopback device one more address. `socket` is any in that network.
fn add_to_loopback(address: Ipv4Addr, socket: &OwnedFd) -> io::Result<()> {
    for (operation, value) in [
        (libc::SIOCSIFADDR, address),
        (libc::SIOCSIFNETMASK, Ipv4Addr::BROADCAST),
    ] {
        // SAFETY: an `ifreq` is plain data, for which zeros are valid.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (slot, byte) in request
            .ifr_name
            .iter_mut()
            .zip(format!("lo:{:x}", address.to_bits()).bytes())
        {
            *slot = byte as libc::c_char;
        }
        // Two bytes of port come first.
        let mut sa_data = [0; 14];
        sa_data[2..6].copy_from_slice(&value.octets().map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_addr = libc::sockaddr {
            sa_family: libc::AF_INET as libc::sa_family_t,
            sa_data,
        };
        // SAFETY: both operations only read one `ifreq`, which outlives the call.
        if unsafe { libc::ioctl(socket.as_raw_fd(), operation as _, &request) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
