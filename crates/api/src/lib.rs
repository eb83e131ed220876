//! Reservations and stock over HTTP and JSON. All callers' requests share the core's group commits.
//!
//! ```no_run
//! use holdup_api::{Config, Server};
//! use holdup_core::{MysqlPod, Pods};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let database = holdup_core::Config::from_url("mysql://app@127.0.0.1/shop")?;
//! let server = Server::bind(Config::default(), Pods::single(MysqlPod::new("main", database)?)).await?;
//! server.run(async { drop(tokio::signal::ctrl_c().await) }).await;
//! # Ok(())
//! # }
//! ```

mod config;
mod error_log;
mod extract;
mod guard;
mod metrics;
mod problem;
mod routes;
mod server;
mod service;

pub use config::{Config, StartError, Token};
pub use guard::Tokens;
pub use routes::openapi;
pub use server::Server;
