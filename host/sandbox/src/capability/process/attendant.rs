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

/// From here up, the system picks ports for whoever takes any, as tests do.
const EPHEMERAL_PORTS: u16 = 32_768;
/// A server that is gone sooner is not worth a question.
const SETTLING_TIME: Duration = Duration::from_millis(300);
const MAX_PORTS: usize = 256;

pub(super) async fn attend(
    mut supervisor: Supervisor,
    net: NetAccess,
    mut confined: Option<Confined>,
) {
    let monitor = net.monitor.clone();
    let mut services = JoinSet::new();
    let mut offers = JoinSet::new();
    let mut ports = HashSet::new();
    supervisor.begin().await;
    if let Some(network) = confined
        .as_mut()
        .and_then(|confined| confined.network.take())
    {
        // Without its listeners the command has no network, which is safe.
        let _ = network
            .serve(supervisor.lifeline.as_ref(), &net, &mut services)
            .await;
    }
    let abandoned = supervisor.abandoned.clone();
    let mut is_attended = true;
    loop {
        let report = tokio::select! {
            report = supervisor.next_report() => report,
            Some(Ok(Some(port))) = offers.join_next() => {
                open_port(port, &supervisor, &monitor);
                continue;
            }
            () = abandoned.cancelled(), if is_attended => {
                is_attended = false;
                if monitor.is_left_running() {
                    let _ = fd_passing::send(supervisor.lifeline.as_ref(), &[]);
                }
                let _ = supervisor.lifeline.shutdown().await;
                continue;
            }
        };
        match report {
            Some(Report::Listening(port)) if ports.len() < MAX_PORTS && ports.insert(port) => {
                offers.spawn(offer(port, monitor.clone()));
            }
            Some(Report::Listening(_)) => {}
            Some(Report::Refused { path, whole }) => {
                monitor.refusals.report(
                    &monitor
                        .guard()
                        .autorun_denial(path.as_ref(), whole.as_ref(), None),
                    None,
                );
            }
            Some(Report::Note(note)) => monitor
                .observer
                .note(&format!("[{}]", one_line(&note, 600))),
            Some(Report::Warning(warning)) => warn(&monitor, &warning),
            Some(Report::Breach(limit)) => _ = monitor.meter.stop(monitor.meter.breach_of(limit)),
            None => break,
        }
    }
    drop((services, offers));
    let status = supervisor.wait().await;
    let _ = tokio::task::spawn_blocking(move || look_over(&monitor, confined)).await;
    let _ = supervisor.exit.send(status);
}

/// After the command, however it has ended. It blocks.
fn look_over(monitor: &Monitor, confined: Option<Confined>) {
    let notes = confined.map(Confined::inspect).unwrap_or_default();
    notes
        .iter()
        .for_each(|note| monitor.observer.note(&format!("[{}]", one_line(note, 600))));
    if let Err(error) = restore_env_files(monitor) {
        monitor.observer.warn(&format!(
            "a file such as .env holds a stand-in in place of its secret: {error}"
        ));
    }
}

fn warn(monitor: &Monitor, warning: &str) {
    let warning = one_line(warning, 600);
    monitor.observer.warn(&warning);
    monitor.observer.note(&format!("[{warning}]"));
}

/// Gives the port back if it is granted, or once the user allows it.
async fn offer(port: u16, monitor: Arc<Monitor>) -> Option<u16> {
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
        fd_passing::send(
            supervisor.lifeline.as_ref(),
            &[TcpListener::bind((address, port))?.as_fd()],
        )
    };
    match open(Ipv4Addr::LOCALHOST.into()) {
        // Some clients look for `localhost` there alone. Not every machine has it.
        Ok(()) => drop(open(Ipv6Addr::LOCALHOST.into())),
        Err(error) => warn(
            monitor,
            &format!("port {port} cannot be opened outside the sandbox: {error}. Use another"),
        ),
    }
}
