//! Starts, reloads and stops a proxy.

mod clients;
mod listener;
mod settings;
mod shared;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{self, Builder};
use tokio::sync::oneshot;

pub(crate) use self::clients::{Client, ClientId, Clients, Handle, Signal};
pub(crate) use self::listener::PAUSE_AFTER_ACCEPT_ERROR;
pub(crate) use self::settings::Settings;
pub(crate) use self::shared::Shared;
use crate::stats::Stats;
use crate::{Config, ConfigError, NotReady, http};

const MAX_DEFAULT_THREADS: usize = 8;
const LISTEN_BACKLOG: u32 = 4096;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Why a proxy did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// An address cannot be listened on.
    #[error("cannot listen on {address} (`{key}`): {cause}")]
    Listen {
        /// The setting that names the address.
        key: &'static str,
        /// The address.
        address: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// The system has no threads or descriptors left.
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
}

/// A running proxy, on threads of its own. Dropping it closes every connection at once.
pub struct Proxy {
    shared: Arc<Shared>,
    address: SocketAddr,
    http_address: SocketAddr,
    accepting: tokio::task::JoinHandle<()>,
    /// Accepts clients and serves HTTP, so that a scrape delays no query.
    control: Thread,
    _workers: Vec<Thread>,
    _monitor: Thread,
}

impl Proxy {
    /// Listens, and serves clients from now on. The backend need not be up.
    pub fn start(config: Config) -> Result<Self, StartError> {
        let cores = || thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_DEFAULT_THREADS);
        let threads = config.threads.map_or_else(cores, NonZeroUsize::get);
        let (listen, http) = (config.listen, config.http);
        let settings = Settings::load(config)?;
        let workers =
            (0..threads).map(|n| Thread::start(format!("holdup-relay-{n}"))).collect::<io::Result<Vec<_>>>()?;
        let (control, monitor) = (Thread::start("holdup-control".into())?, Thread::start("holdup-monitor".into())?);

        let inside_control = control.runtime.enter();
        let (clients, address) = bind("listen", listen)?;
        let (pages, http_address) = bind("http", http)?;
        refuse_loop(&settings.config, address)?;
        let shared = Arc::new(Shared::new(settings, threads, monitor.runtime.clone()));
        let runtimes: Vec<runtime::Handle> = workers.iter().map(|worker| worker.runtime.clone()).collect();
        let for_clients = Arc::clone(&shared);
        let accepting = tokio::spawn(async move { listener::accept_clients(clients, &for_clients, &runtimes).await });
        tokio::spawn(http::serve(pages, Arc::clone(&shared)));
        tokio::spawn(crate::accounting::locks::sample_lock_waits(Arc::clone(&shared)));
        tokio::spawn(upkeep(Arc::clone(&shared)));
        drop(inside_control);
        Ok(Self { shared, address, http_address, accepting, control, _workers: workers, _monitor: monitor })
    }

    /// Finds what [`Proxy::start`] would refuse in the settings and the files that they name. It opens no socket.
    pub fn check(config: Config) -> Result<(), ConfigError> {
        refuse_loop(&config, config.listen)?;
        Settings::load(config).map(drop)
    }

    /// Where applications connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where the metrics are served.
    pub fn http_address(&self) -> SocketAddr {
        self.http_address
    }

    /// Everything measured since the start, open holds included.
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }

    /// A function that does what [`Proxy::stats`] does, for another thread to keep.
    pub fn stats_reader(&self) -> impl Fn() -> Stats + Send + Sync + use<> {
        let shared = Arc::clone(&self.shared);
        move || shared.stats()
    }

    /// Whether a new client could be served now, as `/readyz` tells it.
    ///
    /// The first call after a start or a reload tries the backend and its certificate.
    pub fn readiness(&self) -> impl Future<Output = Result<(), NotReady>> + Send + use<> {
        let shared = Arc::clone(&self.shared);
        let checking = self.control.runtime.spawn(async move { shared.readiness().await });
        async { checking.await.unwrap_or_else(|_| Err(NotReady("the proxy has stopped".into()))) }
    }

    /// Applies new settings, and reads the files that they name again. Only clients of a replaced primary are disconnected.
    ///
    /// On an error the old settings stay in force. Addresses to listen on, threads and the mode change only with a restart.
    pub fn reload(&self, config: Config) -> Result<(), ConfigError> {
        let old = self.shared.settings();
        for (key, changed) in [
            ("listen", config.listen != old.config.listen),
            ("http", config.http != old.config.http),
            ("pool.mode", config.pool.mode != old.config.pool.mode),
            ("threads", config.threads != old.config.threads),
        ] {
            if changed {
                return Err(ConfigError::new(key, "changes only with a restart"));
            }
        }
        self.shared.replace_settings(Settings::load(config)?);
        Ok(())
    }

    /// Stops accepting clients, and lets each open hold finish within `shutdown_timeout`.
    ///
    /// Returns how many clients were still connected then. Their transactions are rolled back.
    pub async fn shut_down(mut self) -> usize {
        self.shared.draining.store(true, Ordering::Relaxed);
        self.accepting.abort();
        let _ = (&mut self.accepting).await;
        self.shared.clients.send_to_all(Signal::Drain);
        let shared = Arc::clone(&self.shared);
        let waiting = self.control.runtime.spawn(async move {
            let _ = tokio::time::timeout(shared.settings().config.shutdown_timeout, shared.clients.all_gone()).await;
        });
        let _ = waiting.await;
        self.shared.clients.count()
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy")
            .field("address", &self.address)
            .field("http", &self.http_address)
            .finish_non_exhaustive()
    }
}

fn refuse_loop(config: &Config, listening: SocketAddr) -> Result<(), ConfigError> {
    if let Some(index) = config.servers().position(|server| *server == listening.into()) {
        return Err(ConfigError::new(
            if index == 0 { "backend" } else { "replicas" },
            "is the proxy's own `listen` address",
        ));
    }
    Ok(())
}

fn bind(key: &'static str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        Ok((socket.listen(LISTEN_BACKLOG)?, bound))
    };
    listen().map_err(|cause| StartError::Listen { key, address, cause })
}

async fn upkeep(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        shared.upkeep();
    }
}

/// A thread with a runtime to itself, which ends with this value.
struct Thread {
    runtime: runtime::Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Thread {
    fn start(name: String) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name(name).spawn(move || {
            let _ = runtime.block_on(stopped);
            // A name lookup that has timed out may still occupy a thread.
            runtime.shutdown_background();
        })?;
        Ok(Self { runtime: handle, running: Some((stop, thread)) })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
