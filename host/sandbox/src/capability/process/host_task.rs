//! The host's task beside one command: it serves the network, acts on the supervisor's reports, and
//! opens servers.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use tidecell_core::event::text::one_line;
use tidecell_core::grant::{Grant, Permission};
use tidecell_policy::Monitor;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use super::child::Supervisor;
use super::confiner::Confined;
use super::fd_passing;
use super::lifeline::Report;
use crate::capability::files::restore_env_files;
use crate::capability::net::NetAccess;

/// The system picks a port from here up for a program that asks for any, as tests do.
const EPHEMERAL_PORTS: u16 = 32_768;
/// The user is not asked about a server that ends sooner than this.
const SETTLING_TIME: Duration = Duration::from_millis(300);
const MAX_PORTS: usize = 256;

pub(super) async fn serve_command(
    mut supervisor: Supervisor,
    net: NetAccess,
    mut confined: Option<Confined>,
) {
    let monitor = net.monitor.clone();
    let mut services = JoinSet::new();
    let mut port_requests = JoinSet::new();
    let mut ports = HashSet::new();
    supervisor.begin().await;
    let mut refused = None;
    if let Some(network) = confined
        .as_mut()
        .and_then(|confined| confined.network.take())
    {
        // Without its listeners the command has no network, which is safe.
        let served = network.serve(supervisor.lifeline.as_ref(), &net, &mut services);
        refused = served.await.ok().flatten();
    }
    let abandoned = supervisor.abandoned.clone();
    let mut has_caller = true;
    loop {
        let report = tokio::select! {
            report = supervisor.next_report() => report,
            Some(Ok(Some(port))) = port_requests.join_next() => {
                open_port(port, &supervisor, &monitor);
                continue;
            }
            () = abandoned.cancelled(), if has_caller => {
                has_caller = false;
                if monitor.is_left_running() {
                    let _ = fd_passing::send(supervisor.lifeline.as_ref(), &[]);
                }
                let _ = supervisor.lifeline.shutdown().await;
                continue;
            }
        };
        match report {
            Some(Report::Listening(port)) if ports.len() < MAX_PORTS && ports.insert(port) => {
                port_requests.spawn(request_port(port, monitor.clone()));
            }
            Some(Report::Listening(_)) => {}
            Some(Report::Refused { path, whole }) => {
                let denial = monitor
                    .guard()
                    .autorun_denial(path.as_ref(), whole.as_ref(), None);
                monitor.refusals.report(&denial);
            }
            Some(Report::Note(text)) => note(&monitor, &text),
            Some(Report::Warning(warning)) => warn(&monitor, &warning),
            Some(Report::Breach(limit)) => {
                let _ = monitor.meter.stop(monitor.meter.breach_of(limit));
            }
            None => break,
        }
    }
    drop((services, port_requests));
    let status = supervisor.wait().await;
    let inspect = move || {
        if let Some(refused) = refused {
            refused.report(&ports);
        }
        inspect_after_exit(&monitor, confined);
    };
    let _ = tokio::task::spawn_blocking(inspect).await;
    let _ = supervisor.exit.send(status);
}

/// Runs after the command, however that has ended. It blocks.
fn inspect_after_exit(monitor: &Monitor, confined: Option<Confined>) {
    let notes = confined.map(Confined::inspect).unwrap_or_default();
    for text in &notes {
        note(monitor, text);
    }
    if let Err(error) = restore_env_files(monitor) {
        monitor.observer.warn(&format!(
            "a file such as .env holds a stand-in in place of its secret: {error}"
        ));
    }
}

fn note(monitor: &Monitor, text: &str) {
    monitor.observer.note(&format!("[{}]", one_line(text, 600)));
}

fn warn(monitor: &Monitor, warning: &str) {
    let warning = one_line(warning, 600);
    monitor.observer.warn(&warning);
    monitor.observer.note(&format!("[{warning}]"));
}

/// Gives the port back if it is granted, or once the user allows it.
async fn request_port(port: u16, monitor: Arc<Monitor>) -> Option<u16> {
    let grant = Grant(Permission::Listen(Some(port)));
    let is_granted = || monitor.policy.latest().has(&grant);
    if is_granted() {
        return Some(port);
    }
    let denial = monitor.refusals.denial(
        &format!("serve port {port} outside the sandbox"),
        Ok(grant.clone()),
    );
    if !monitor.has_user() {
        monitor.note_if_background(format!(
            "[Only commands reach this server: {}]",
            denial.reason
        ));
        return None;
    }
    tokio::time::sleep(SETTLING_TIME).await;
    while port >= EPHEMERAL_PORTS && !monitor.observer.is_detached() {
        tokio::time::sleep(SETTLING_TIME).await;
    }
    if !is_granted() {
        monitor.offer(&denial).await;
    }
    is_granted().then_some(port)
}

/// The supervisor relays the connections, as it is inside the command's network.
fn open_port(port: u16, supervisor: &Supervisor, monitor: &Monitor) {
    let open = |address: IpAddr| {
        let listener = TcpListener::bind((address, port))?;
        fd_passing::send(supervisor.lifeline.as_ref(), &[listener.as_fd()])
    };
    match open(Ipv4Addr::LOCALHOST.into()) {
        Ok(()) => {
            // Some clients look for `localhost` on IPv6 alone. Not every machine has IPv6.
            let _ = open(Ipv6Addr::LOCALHOST.into());
        }
        Err(error) => warn(
            monitor,
            &format!("port {port} cannot be opened outside the sandbox: {error}. Use another"),
        ),
    }
}
