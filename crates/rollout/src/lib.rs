//! Moves reservations from Redis counters to MySQL in [stages](Stage), one [pod](Pod) at a time.
//!
//! A [`Shop`] has the core's operations and outcomes, and sends each to the store that decides at the moment.
//! A [`Pod`] is also a [`holdup_core::Pod`], which is how the commands and the HTTP API use it.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use holdup_core::{Cart, Config, ShopId, Ttl};
//! use holdup_rollout::{Pod, Redis, Stage};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let redis = Arc::new(Redis::from_url("redis://127.0.0.1:6379")?);
//! let pod = Pod::new("east", Config::from_url("mysql://app@127.0.0.1/shop")?, Some(redis))?;
//! println!("{:?}", pod.set_stage(Stage::Redis, false).await?);
//!
//! let cart = Cart::new([("hat".parse()?, 2)])?;
//! let outcome = pod.shop(ShopId(1)).reserve(&"checkout-1042".parse()?, &cart, Ttl::default()).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Some process must call [`Pod::sweep`] now and then, which repairs whichever store has fallen behind.

mod as_pod;
pub mod counters;
mod decide;
mod error;
mod figures;
mod identity;
mod kill;
mod metrics;
mod mirror;
mod pod;
mod report;
mod request;
mod shadow;
mod shop;
mod stage;
mod status;
mod step;
mod stock;
mod stockroom;
mod stores;
mod upkeep;
mod watch;

pub use counters::redis::Redis;
pub use error::{Error, Result};
pub use holdup_core::{PodSwept as Swept, Pods, ShopRange};
pub use metrics::Metrics;
pub use pod::Pod;
pub use report::{Example, Latency, Mismatches, Report};
pub use shop::Shop;
pub use stage::Stage;
pub use status::{Obstacle, Status};
pub use step::Step;
pub use watch::SEEN_WITHIN;
