//! A MySQL proxy that shows how long each caller holds a connection.
//!
//! Applications mark their SQL with a comment such as `/* conn_tag:checkout */`. The proxy measures each *hold*, the
//! time during which a backend connection can serve nobody else, and adds it up by tag.
//!
//! ```
//! use holdup_proxy::{Config, Proxy};
//!
//! let any_port = "127.0.0.1:0".parse()?;
//! let backend = "127.0.0.1:3306".parse()?;
//! let proxy = Proxy::start(Config { listen: any_port, http: any_port, backend, ..Config::default() })?;
//! println!("point the application at {}", proxy.address());
//!
//! for tag in proxy.stats().tags {
//!     println!("{} held {:?}, of which {:?} idle", tag.conn_tag, tag.held(), tag.idle);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Proxy`] runs on threads of its own, so it needs no async runtime and does not disturb the caller's. It installs
//! no signal handlers, and logs through [`tracing`]. [`Config`] deserializes from the keys of the config file, and
//! [`stats`] describes the figures.
//!
//! # Pooling
//!
//! By default each client has its own backend connection. In [`Mode::Transaction`] clients borrow them from a pool, so
//! the proxy needs their passwords. A [`Budget`] keeps connections for some tags, or caps them.
//!
//! ```no_run
//! use holdup_proxy::{Budget, Config, Mode, Password, PoolConfig, Proxy, User};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let mut config = Config {
//!     backend: "db.internal:3306".parse()?,
//!     pool: PoolConfig { mode: Mode::Transaction, size: 20, ..PoolConfig::default() },
//!     users: vec![User { name: "app".into(), password: Password::Env("APP_PASSWORD".into()) }],
//!     budgets: vec![Budget { tag: "inventory_*".into(), reserved: 4, ..Budget::default() }],
//!     ..Config::default()
//! };
//! let proxy = Proxy::start(config.clone())?;
//!
//! // Who waited on whom during one minute.
//! let before = proxy.stats();
//! tokio::time::sleep(std::time::Duration::from_secs(60)).await;
//! for pair in proxy.stats().since(&before).blocked {
//!     println!("{} waited {:?} on {}", pair.conn_tag, pair.time, pair.by);
//! }
//!
//! // A reload disconnects nobody.
//! config.pool.size = 40;
//! proxy.reload(config)?;
//!
//! // Dropping the proxy would cut open transactions short.
//! proxy.shut_down().await;
//! # Ok(())
//! # }
//! ```

mod accounting;
mod auth;
mod backend;
mod cold_path;
mod config;
mod fault;
mod http;
mod net;
mod server;
mod session;
mod transaction;

pub use accounting::stats;
pub use backend::NotReady;
pub use config::{
    BackendAddress, BackendTls, BackendVerify, Budget, Config, ConfigError, InvalidAddress, Mode, Monitor, Network,
    Password, PoolConfig, Reads, User,
};
pub use server::{Proxy, StartError};
