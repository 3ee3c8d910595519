//! Notices the connections that a command's own network refuses, though the user has a server there.
//!
//! It watches the kernel's resets go by. To hold `connect` instead would let a signal break off any
//! connection of any program.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use tidecell_core::event::Denial;
use tidecell_core::grant::{Grant, Permission, TcpServer};
use tidecell_core::sync::lock;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use crate::capability::net::NetAccess;
use crate::capability::net::gateway::{Destination, forward};

/// Keeps a TCP packet that has RST and ACK and the sequence number 0, as the answer to a SYN has.
const REFUSALS: [SockFilter; 7] = [
    SockFilter::new(0xb1, 0, 0, 0),    // x = the length of the IP header
    SockFilter::new(0x50, 0, 0, 13),   // load the flags
    SockFilter::new(0x15, 0, 3, 0x14), // RST and ACK?
    SockFilter::new(0x40, 0, 0, 4),    // load the sequence number
    SockFilter::new(0x15, 0, 1, 0),
    SockFilter::new(0x06, 0, 0, 64), // keep
    SockFilter::new(0x06, 0, 0, 0),  // drop
];
/// A program that retries costs one look at the user's ports in this time. One that ends sooner has
/// its question asked afterwards.
const PAUSE: Duration = Duration::from_millis(300);
/// How many ports can be opened while a command runs. The next one gets all that are granted.
const SPARE_SOCKETS: usize = 2;
/// A scan of ports should not list all of the user's servers.
const MAX_PORTS: usize = 4;

/// The supervisor makes them, as a socket stays in the network in which it was made.
pub(super) fn sockets() -> io::Result<Vec<OwnedFd>> {
    let resets = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::TCP))?;
    resets.attach_filter(&REFUSALS)?;
    let mut sockets = vec![resets.into()];
    for _ in 0..SPARE_SOCKETS {
        sockets.push(Socket::new(Domain::IPV4, Type::STREAM, None)?.into());
    }
    Ok(sockets)
}

pub(crate) struct RefusedConnections {
    /// A raw socket gives datagrams too.
    resets: UdpSocket,
    spare: Mutex<Vec<OwnedFd>>,
    /// What every name resolves to.
    gateway: Ipv4Addr,
    net: NetAccess,
    /// The ports on which the user has a server.
    local: Mutex<BTreeSet<u16>>,
    /// The last port that was tried on a named host.
    remote: Mutex<Option<u16>>,
}

impl RefusedConnections {
    pub(super) fn new(
        resets: OwnedFd,
        spare: Vec<OwnedFd>,
        gateway: Ipv4Addr,
        net: NetAccess,
    ) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            resets: UdpSocket::from_std(resets.into())?,
            spare: Mutex::new(spare),
            gateway,
            net,
            local: Mutex::default(),
            remote: Mutex::default(),
        }))
    }

    /// Asks about each port while the command runs, and opens it to a program that tries again.
    pub(super) async fn watch(self: Arc<Self>) {
        let mut openings = JoinSet::new();
        while self.resets.peek(&mut [0]).await.is_ok() {
            let this = self.clone();
            let ports = tokio::task::spawn_blocking(move || this.take_new_ports()).await;
            tokio::time::sleep(PAUSE).await;
            for port in ports.unwrap_or_default() {
                openings.spawn(self.clone().open(port));
            }
        }
    }

    /// It blocks.
    fn take_new_ports(&self) -> Vec<u16> {
        // Held throughout, so that the last look waits for one that is under way.
        let mut local = lock(&self.local);
        let mut tried = BTreeSet::new();
        let mut packet = [0; 64];
        while rustix::io::read(&self.resets, &mut packet).is_ok() {
            let start = usize::from(packet[0] & 0xf) * 4;
            let port = u16::from_be_bytes([packet[start], packet[start + 1]]);
            let address = Ipv4Addr::new(packet[12], packet[13], packet[14], packet[15]);
            if address == self.gateway {
                *lock(&self.remote) = Some(port);
            } else if address == Ipv4Addr::LOCALHOST && !local.contains(&port) {
                tried.insert(port);
            }
        }
        if tried.is_empty() {
            return Vec::new();
        }
        let served = users_ports();
        let new = tried.into_iter().filter(|port| served.contains(port));
        let new: Vec<_> = new.take(MAX_PORTS - local.len()).collect();
        local.extend(&new);
        new
    }

    fn granted(&self, port: u16) -> Option<TcpServer> {
        let mut servers = self.net.monitor.policy.latest().tcp.iter();
        let is_meant = |server: &&TcpServer| {
            server.port == port && server.addresses().contains(&Ipv4Addr::LOCALHOST.into())
        };
        servers.find(is_meant).cloned()
    }

    fn denial(&self, port: u16) -> Denial {
        let what = format!("reach the user's server on localhost:{port}");
        let grant = Grant(Permission::Tcp(TcpServer::localhost(port)));
        self.net.monitor.refusals.denial(&what, Ok(grant))
    }

    async fn open(self: Arc<Self>, port: u16) -> Option<()> {
        let monitor = &self.net.monitor;
        if self.granted(port).is_none() {
            let denial = self.denial(port);
            if monitor.has_user() {
                monitor.offer(&denial).await;
            } else {
                monitor.note_if_background(format!("[{}]", denial.reason));
            }
        }
        let server = self.granted(port)?;
        let socket = Socket::from(lock(&self.spare).pop()?);
        socket.set_reuse_port(true).ok()?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        socket.bind(&address.into()).ok()?;
        socket.listen(128).ok()?;
        let listener = tokio::net::TcpListener::from_std(socket.into()).ok()?;
        forward(listener, self.net.clone(), Destination::Tcp(server)).await;
        Some(())
    }

    /// Once the command has ended. It was waiting for its own server on any of `own_ports`. It
    /// blocks.
    pub fn report(&self, own_ports: &HashSet<u16>) {
        self.take_new_ports();
        let monitor = &self.net.monitor;
        for &port in lock(&self.local)
            .iter()
            .filter(|it| !own_ports.contains(it))
        {
            match self.granted(port) {
                Some(server) => monitor.observer.note(&format!(
                    "[{server} could not be reached when the command began, and now can.]"
                )),
                None => {
                    let signs = vec![port.to_string(), "refused".into()];
                    monitor
                        .refusals
                        .report_incidental(&self.denial(port), signs)
                }
            }
        }
        if let Some(port) = *lock(&self.remote) {
            monitor.observer.note(&format!(
                "[The sandbox refused a connection to port {port} of another host. It needs \
                 --allow net:tcp://HOST:{port}]"
            ));
        }
    }
}

/// The ports on which a connection to the user's loopback finds a server. None is disturbed.
fn users_ports() -> HashSet<u16> {
    const LISTENING: &str = "0A";

    let port = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().take(4).collect();
        let [_, local, _, LISTENING] = fields[..] else {
            return None;
        };
        let (address, port) = local.split_once(':')?;
        // Any address, `::1` or 127.0.0.1, as the kernel spells them.
        let is_local = matches!(address.trim_start_matches('0'), "" | "1000000")
            || address.ends_with("0100007F");
        u16::from_str_radix(port, 16).ok().filter(|_| is_local)
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
    let lines = tables.iter().flatten().flat_map(|table| table.lines());
    lines.filter_map(port).collect()
}
