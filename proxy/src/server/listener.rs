//! Accepts clients and deals them out to the worker threads.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;

use crate::auth::greeting::turn_away;
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::net::{Link, tune};
use crate::server::{Client, Shared};
use crate::{Mode, session, transaction};

/// Accepting fails at once while descriptors have run out, and only closing connections help.
pub(crate) const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(250);

pub(crate) async fn accept_clients(listener: TcpListener, shared: &Arc<Shared>, workers: &[Handle]) {
    // When descriptors run out, giving this one up lets the proxy tell a client so. It would otherwise wait unanswered.
    let open_spare = || File::open("/dev/null");
    let mut spare = open_spare().ok();
    loop {
        match listener.accept().await {
            Ok((socket, address)) => match spare.take().map_or_else(open_spare, Ok) {
                Ok(kept) => {
                    spare = Some(kept);
                    dispatch(socket, address, shared, workers);
                }
                Err(cause) => {
                    refuse(socket, address, shared, Fault::NoDescriptors(cause)).await;
                    spare = open_spare().ok();
                }
            },
            Err(_) if spare.take().is_some() => {}
            Err(error) => {
                tracing::warn!("cannot accept a client: {error}");
                tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
            }
        }
    }
}

fn refuse(socket: TcpStream, address: SocketAddr, shared: &Shared, fault: Fault) -> impl Future<Output = ()> + use<> {
    shared.report(address, &fault);
    async move { turn_away(Link::new(socket), &fault).await }
}

/// A client stays on one thread with its backend connection, so that relaying wakes no other thread.
fn dispatch(socket: TcpStream, address: SocketAddr, shared: &Arc<Shared>, workers: &[Handle]) {
    let settings = shared.settings();
    let worker = shared.holds.least_busy_shard();
    let admitted = if settings.allows(address.ip()) {
        Client::admit(shared, settings, worker, address)
    } else {
        Err(Fault::NotAllowed(address.ip()))
    };
    let mut client = match admitted {
        Ok(client) => client,
        Err(fault) => return drop(tokio::spawn(refuse(socket, address, shared, fault))),
    };
    shared.clients_accepted.fetch_add(1, Ordering::Relaxed);
    // These fail only if the client has gone already.
    let Ok(socket) = tune(&socket).and_then(|()| socket.into_std()) else { return };
    workers[worker].spawn(async move {
        let Ok(socket) = TcpStream::from_std(socket) else { return };
        client.handle.wake_this_task().await;
        // A task then has room only for the mode that it runs in.
        let served = match client.shared.mode {
            Mode::Transaction => cold_path(|| transaction::serve(Link::new(socket), address, &mut client)).await,
            Mode::Session => cold_path(|| session::serve(Link::new(socket), address.ip(), &mut client)).await,
        };
        if let Err(fault) = served {
            client.shared.report(address, &fault);
        }
    });
}
