//! Stock reservations in MySQL that never oversell and never falsely sell out.
//!
//! A buyer's stock is held while they pay, then claimed. Holds live in the same database as the shop's orders, so the
//! order row and the deduction commit or roll back together:
//!
//! ```no_run
//! use holdup_core::mysql_async::{Conn, TxOpts, prelude::Queryable};
//! use holdup_core::{Cart, ClaimOutcome, Config, Inventory, ReservationId, ReserveOutcome, ShopId, Ttl};
//!
//! # async fn checkout() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::from_url("mysql://app:secret@127.0.0.1:3306/shop")?;
//! let shop = Inventory::connect(config.clone()).await?.shop(ShopId(1));
//!
//! let id = ReservationId::new("checkout-1042")?;
//! let cart = Cart::new([("hat".parse()?, 2)])?;
//! match shop.reserve(&id, &cart, Ttl::default()).await? {
//!     ReserveOutcome::Reserved { .. } => {}
//!     ReserveOutcome::SoldOut { short } => return Ok(println!("only {} left", short[0].available)),
//!     ReserveOutcome::AlreadyClaimed => return Ok(println!("this checkout has its order already")),
//!     ReserveOutcome::Conflict => return Ok(println!("the cart has changed, so call `replace`")),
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

// Each layer uses only those below it: the public API, `batch`, `ops`, `store` and `model`.
mod batch;
mod config;
mod error;
#[doc(hidden)]
pub mod external;
mod inventory;
mod metrics;
mod model;
mod ops;
mod pods;
mod shop;
mod stats;
mod store;

pub use config::Config;
pub use error::{Error, Result};
pub use inventory::Inventory;
pub use metrics::Metrics;
pub use model::audit::{Audit, Problem};
pub use model::cart::{Cart, Quantities};
pub use model::edits::EditCheck;
pub use model::events::{EventCursor, EventKind, EventPage, StockEvent};
pub use model::import::{Basis, Import, ImportOptions, ImportedFloor, Progress, StockCount};
pub use model::listing::{ListCursor, ReservationFilter, ReservationPage};
pub use model::location::{LocationChange, LocationSettings, Shipping};
pub use model::names::{ChangeId, Item, Location, Reason, Reference, ReservationId, ShopId, TablePrefix};
pub use model::outcome::{
    ClaimOutcome, CountChange, ExtendOutcome, ImportOutcome, ImportReport, LocationOutcome, ReleaseOutcome,
    RemoveOutcome, ReserveOutcome, Shortage, StaleCount, StockOutcome, TransferOutcome,
};
pub use model::reservation::{Line, Reservation, State};
pub use model::stock::{Amount, Cause, HistoryEntry, Movement, Note, SimilarLocations, StockChange, StockLevel};
pub use model::stockroom::{ChangeOptions, FloorChange, Removal, Transfer};
pub use model::time::{Timestamp, Ttl};
pub use model::{Invalid, limits};
pub use mysql_async;
pub use ops::sweep::{SweepOptions, Swept};
pub use pods::{MysqlPod, Pod, PodError, PodName, PodResult, PodSwept, Pods, ShopOperations, ShopRange};
pub use shop::Shop;
pub use stats::{Histogram, Operation, OperationStats, Stats};
pub use store::privileges::require_drop_privileges;
pub use store::schema::{Migrated, MigrationSql, drop_tables, migrate, migration_sql};
