//! Stock reservations in MySQL that never oversell and never falsely sell out.
//!
//! A buyer's stock is held while they pay, then claimed. Holds live in the same database as the shop's orders, so the
//! order row and the deduction commit or roll back together:
//!
//! ```no_run
//! use holdup_core::mysql_async::{Conn, TxOpts, prelude::Queryable};
//! use holdup_core::{Cart, ClaimOutcome, Config, Inventory, ReservationId, ShopId, Ttl};
//!
//! # async fn checkout() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::from_url("mysql://app:secret@127.0.0.1:3306/shop")?;
//! let shop = Inventory::connect(config.clone()).await?.shop(ShopId(1));
//!
//! let id = ReservationId::new("checkout-1042")?;
//! let cart = Cart::new([("hat".parse()?, 2)])?;
//! if shop.reserve(&id, &cart, Ttl::default()).await?.is_refusal() {
//!     return Ok(());
//! }
//!
//! // Take the payment here, outside any transaction.
//!
//! // `checkout_id` is a unique key, since a repeated claim answers `Claimed` again.
//! let mut connection = Conn::new(config.opts()).await?;
//! let mut transaction = connection.start_transaction(TxOpts::default()).await?;
//! transaction.exec_drop("INSERT INTO orders (checkout_id) VALUES (?)", (id.as_str(),)).await?;
//! match shop.claim_in(&mut transaction, &id).await? {
//!     ClaimOutcome::Claimed { .. } => transaction.commit().await?,
//!     _refused => transaction.rollback().await?,
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Start with [`migrate`], [`Inventory`] and [`Shop`]. A refusal such as "sold out" is an outcome, not an [`Error`].
//! Every write has an id, so after an error or a dropped future it is safe to repeat the call.

mod audit;
mod book;
mod cart;
mod config;
mod db;
mod error;
mod inventory;
mod lanes;
pub mod limits;
mod metrics;
mod names;
mod ops;
mod outcome;
#[doc(hidden)]
pub mod outside;
mod pods;
mod reservation;
mod schema;
mod shop;
mod stats;
mod stock;
mod time;

pub use audit::{Audit, Problem};
pub use cart::{Cart, Quantities};
pub use config::Config;
pub use error::{Error, Invalid, Result};
pub use inventory::Inventory;
pub use metrics::Metrics;
pub use mysql_async;
pub use names::{ChangeId, Item, Location, ReservationId, ShopId, TablePrefix};
pub use ops::sweep::{SweepOptions, Swept};
pub use outcome::{
    ClaimOutcome, CountChange, ExtendOutcome, ImportOutcome, ImportReport, ReleaseOutcome, ReserveOutcome, Shortage,
    StaleCount, StockOutcome,
};
pub use pods::{MysqlPod, Pod, PodError, PodName, PodResult, PodSwept, Pods, ShopOperations, ShopRange};
pub use reservation::{Line, Reservation, State};
pub use schema::{Migrated, drop_tables, migrate};
pub use shop::Shop;
pub use stats::{Histogram, Operation, OperationStats, Stats};
pub use stock::{
    Amount, Basis, Cause, HistoryEntry, Import, ImportOptions, Movement, Progress, SimilarLocations, StockChange,
    StockCount, StockLevel,
};
pub use time::{Timestamp, Ttl};
