//! Throwaway servers for the holdup demo and tests.
//!
//! A server listens on loopback, keeps its files in a private temporary directory, and ends with the process that
//! started it, however that process ends.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let database = holdup_throwaway_servers::Mysql::shared()?.create_database().await?;
//! let connection = mysql_async::Conn::new(database.opts()).await?;
//! # Ok(())
//! # }
//! ```

mod error;
mod mysql;
mod redis;
mod sandbox;

pub use error::Error;
pub use mysql::{Database, Flavor, Mysql, MysqlBuilder};
pub use redis::Redis;
pub use sandbox::PrivateDir;
