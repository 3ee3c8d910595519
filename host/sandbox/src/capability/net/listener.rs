//! Takes the connections of a plugin's commands.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::access::NetAccess;

/// After a failure to accept, such as a passing lack of descriptors.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((client, _)) => return client,
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// Serves each client with room for this many descriptors, until it is dropped.
pub(super) async fn serve_each<F: Future + Send + 'static>(
    listener: TcpListener,
    net: NetAccess,
    descriptors: u32,
    serve: impl Fn(TcpStream, NetAccess) -> F,
) {
    let mut connections = JoinSet::new();
    loop {
        let client = accept(&listener).await;
        while connections.try_join_next().is_some() {}
        let Ok(reserved) = net.spare.take(descriptors).await else {
            return;
        };
        let served = serve(client, net.clone());
        connections.spawn(async move {
            served.await;
            drop(reserved);
        });
    }
}
