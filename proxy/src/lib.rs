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

mod backend;
mod clients;
mod config;
mod fault;
mod findings;
mod greeter;
mod history;
mod holds;
mod http;
mod listener;
mod net;
mod password_key;
mod pool;
mod server;
mod session;
mod settings;
mod shared;
pub mod stats;
mod tls;
mod transaction;

pub use config::{
    BackendAddress, BackendTls, BackendVerify, Budget, Config, ConfigError, InvalidAddress, Mode, Network, Password,
    PoolConfig, User,
};
pub use server::{Proxy, StartError};
