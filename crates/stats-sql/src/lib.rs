//! A proxy's figures as the tables `conn_tags`, `holds` and `findings`, for the mysql shell.
//!
//! The port is read-only, listens on loopback only, and like the proxy's HTTP address asks for no password.
//!
//! ```
//! use holdup_proxy::{Config, Proxy};
//! use holdup_stats_sql::StatsPort;
//!
//! let any_port = "127.0.0.1:0".parse()?;
//! let proxy = Proxy::start(Config { listen: any_port, http: any_port, ..Config::default() })?;
//! let port = StatsPort::start(any_port, proxy.stats_reader())?;
//! println!("mysql -h 127.0.0.1 -P {} -e 'SELECT * FROM findings'", port.address().port());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod expression;
mod guard;
mod refusal;
mod select;
mod server;
mod session;
mod statement;
mod tables;
mod value;

pub use server::{StartError, StatsPort};
