//! Connections, the sweepers, and the way out.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::join_all;
use holdup_core::{Pod, Pods, SweepOptions};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::problem::{MEDIA_TYPE, Problem};
use crate::service::Service;
use crate::{Config, StartError, Tokens, routes};

/// For a request's head, and so also for an idle connection. Load balancers commonly keep one for 60 seconds.
const HEAD_TIME: Duration = Duration::from_secs(75);
/// Also the size of each connection's buffer, which a caller can fill before it has shown a token.
const HEAD_BYTES: usize = 16 * 1024;
/// A little over the core's time limit for a request.
const DRAIN_TIME: Duration = Duration::from_secs(35);
const MIRROR_TIME: Duration = Duration::from_secs(5);
const MOST_BEING_TURNED_AWAY: usize = 256;

/// The service, listening but not yet answering.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    service: Arc<Service>,
    config: Config,
}

impl Server {
    /// Takes the address. It needs no pod to be up.
    pub async fn bind(config: Config, pods: Pods) -> Result<Self, StartError> {
        let tokens = Tokens::new(&config)?;
        let listen = || {
            let socket = if config.listen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(config.listen)?;
            // A sale opens with every buyer connecting at once.
            Ok((socket.local_addr()?, socket.listen(4_096)?))
        };
        let (address, listener) = listen().map_err(|error| StartError::Listen(config.listen, error))?;
        Ok(Self { listener, address, service: Service::new(&config, tokens, pods)?, config })
    }

    /// The address, with the port that was chosen if it was 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A handle with which to rotate the tokens.
    pub fn tokens(&self) -> Tokens {
        self.service.tokens.clone()
    }

    /// Serves until `stop` completes. Then it takes no more requests, answers those in flight, and closes the pods.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { listener, service, config, .. } = self;
        let mut sweepers = JoinSet::new();
        for (pod, options) in service.pods.all().iter().zip(config.sweep.iter().cycle()) {
            sweepers.spawn(keep_sweeping(Arc::clone(pod), options.clone()));
        }

        let (router, closing) = (routes::router(&service), CancellationToken::new());
        let (mut connections, mut turned_away, mut stop) = (JoinSet::new(), JoinSet::new(), pin!(stop));
        loop {
            service.metrics.connections.set(connections.len() as i64);
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(_) = connections.join_next() => {}
                Some(_) = turned_away.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) if connections.len() < config.max_connections.into() => {
                        connections.spawn(serve(stream, router.clone(), closing.child_token()));
                    }
                    Ok((stream, _)) => {
                        service.metrics.turned_away.inc();
                        if turned_away.len() < MOST_BEING_TURNED_AWAY {
                            turned_away.spawn(timeout(Duration::from_secs(1), turn_away(stream)));
                        }
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }

        drop(listener);
        closing.cancel();
        if timeout(DRAIN_TIME, connections.join_all()).await.is_err() {
            tracing::warn!("some requests were still unanswered after {} seconds", DRAIN_TIME.as_secs());
        }
        sweepers.shutdown().await;
        join_all(service.pods.all().iter().map(|pod| pod.close(MIRROR_TIME))).await;
    }
}

async fn serve(stream: TcpStream, router: Router, closing: CancellationToken) {
    // Without this an answer may wait for an acknowledgement, which is slow and no fault.
    let _ = stream.set_nodelay(true);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(HEAD_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    let ended = match closing.run_until_cancelled(connection.as_mut()).await {
        Some(ended) => ended,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection ended");
    }
}

async fn turn_away(mut stream: TcpStream) -> std::io::Result<u64> {
    let body = serde_json::to_string(&Problem::overloaded())?;
    let head = format!(
        "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-type: {MEDIA_TYPE}"
    );
    // Clients take an answer that comes before their request for a broken connection.
    stream.readable().await?;
    stream.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
    stream.shutdown().await?;
    // Closing over an unread request would reset the connection, and lose the answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}

async fn keep_sweeping(pod: Arc<dyn Pod>, options: SweepOptions) {
    let mut reported = None;
    loop {
        match pod.sweep(&options).await {
            Ok(swept) if swept.repaired > 0 => {
                reported = None;
                tracing::info!(pod = pod.name(), "repaired {} holds and counts", swept.repaired);
            }
            Ok(_) => reported = None,
            Err(error) if reported.as_ref() == Some(&error) => {}
            Err(error) => tracing::warn!(pod = pod.name(), "cannot sweep: {}", reported.insert(error)),
        }
        sleep(options.interval).await;
    }
}
