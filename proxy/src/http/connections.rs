//! Accepts HTTP connections, within limits of number and time.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::server::PAUSE_AFTER_ACCEPT_ERROR;

/// They share the process's descriptors with MySQL's clients.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 32 * 1024;

/// For a request's head, counted from the end of the last answer.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

/// After this a connection takes no more requests, and has as long again to read its last answer.
const LIFETIME: Duration = Duration::from_secs(30);

pub(super) async fn accept(listener: TcpListener, router: Router) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // Refusing the newcomer would let idle connections fail the liveness check, and get the proxy restarted.
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        connections.push_back(tokio::spawn(serve(socket, router.clone())));
        // Lets it be answered, or its predecessor closed, before a burst of others is accepted.
        tokio::task::yield_now().await;
    }
}

async fn serve(socket: TcpStream, router: Router) {
    let mut connection = pin!(
        Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router))
    );
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LIFETIME, connection).await;
    }
}
