//! Listens, on a thread of its own so that no query here delays the proxy.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use holdup_proxy::stats::Stats;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};

use crate::session;

const MAX_CLIENTS: usize = 32;

/// Error 1040 in place of the greeting.
const TOO_MANY_CLIENTS: &[u8] = b"\x17\0\0\0\xFF\x10\x04Too many connections";

/// The parser recurses, with frames of up to some hundred kilobytes in a debug build. Unused stack costs no memory.
const STACK_BYTES: usize = 64 << 20;

const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

pub(crate) type Source = dyn Fn() -> Stats + Send + Sync;

/// Why the statistics port did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The address could be reached from other hosts.
    #[error("{0} is not a loopback address, and the statistics port asks for no password")]
    NotLoopback(SocketAddr),
    /// The address cannot be listened on, or the system has no threads left.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
}

/// A running statistics port. Dropping it disconnects its clients.
#[derive(Debug)]
pub struct StatsPort {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl StatsPort {
    /// Listens, and calls `read` for each query that names a table.
    pub fn start(address: SocketAddr, read: impl Fn() -> Stats + Send + Sync + 'static) -> Result<Self, StartError> {
        Self::check(address)?;
        Self::listen(address, Arc::new(read)).map_err(|cause| StartError::Listen(address, cause))
    }

    /// Refuses an address that [`StatsPort::start`] would, without listening.
    pub fn check(address: SocketAddr) -> Result<(), StartError> {
        if address.ip().is_loopback() { Ok(()) } else { Err(StartError::NotLoopback(address)) }
    }

    /// Where the mysql shell connects.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn listen(address: SocketAddr, source: Arc<Source>) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _inside = runtime.enter();
            TcpListener::from_std(listener)?
        };
        runtime.spawn(accept_clients(listener, source));
        let (stop, stopped) = oneshot::channel();
        let builder = thread::Builder::new().name("holdup-stats-sql".into()).stack_size(STACK_BYTES);
        let thread = builder.spawn(move || drop(runtime.block_on(stopped)))?;
        Ok(Self { address, running: Some((stop, thread)) })
    }
}

impl Drop for StatsPort {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept_clients(listener: TcpListener, source: Arc<Source>) {
    let places = Arc::new(Semaphore::new(MAX_CLIENTS));
    loop {
        let Ok((mut socket, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
            continue;
        };
        // A result is several writes, and the last must not wait for a delayed acknowledgement.
        let _ = socket.set_nodelay(true);
        let (place, source) = (Arc::clone(&places).try_acquire_owned(), Arc::clone(&source));
        tokio::spawn(async move {
            match place {
                Ok(_place) => session::serve(socket, source).await,
                Err(_) => drop(socket.write_all(TOO_MANY_CLIENTS).await),
            }
        });
    }
}
