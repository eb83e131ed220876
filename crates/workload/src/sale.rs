//! A flash sale with a known answer: more buyers than units, so exactly the stock must be sold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use holdup_core::{Audit, Cart, ClaimOutcome, Config, Inventory, Item, ReservationId, ReserveOutcome, Shop, Ttl};
use serde::Serialize;
use tokio::task::JoinSet;

use crate::latency::Latency;
use crate::scratch::{SHOP, put_on_shelves};
use crate::{CancellationToken, Error, Result, Scratch};

/// The size of a sale.
#[derive(Debug, Clone, Copy)]
pub struct Sale {
    /// Units of the one item.
    pub units: u64,
    /// Buyers, who each try once for one unit and pay if they get it.
    pub buyers: u64,
    /// How many of them are at the door at once.
    pub at_once: usize,
}

/// What a sale showed.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Units on sale.
    pub units: u64,
    /// Buyers who tried.
    pub buyers: u64,
    /// Buyers who reserved and claimed.
    pub sold: u64,
    /// Buyers who were told "sold out".
    pub sold_out: u64,
    /// Sales that began after someone had been told "sold out", each of which proves that answer false.
    pub sold_after_sold_out: u64,
    /// The ledger's count at the end.
    pub on_hand: i64,
    /// Units still held at the end.
    pub held: u64,
    /// Buyers answered per second.
    pub per_second: f64,
    /// The median wait of a buyer, claim included.
    pub p50_ms: f64,
    /// The 99th percentile of the same.
    pub p99_ms: f64,
    /// The core's audit of its tables.
    pub audit: Audit,
}

impl Report {
    /// Whether every unit that had a buyer was sold once, and the books agree.
    pub fn is_exact(&self) -> bool {
        self.sold == self.units.min(self.buyers)
            && self.sold_after_sold_out == 0
            && self.on_hand == (self.units - self.sold).cast_signed()
            && self.held == 0
            && self.audit.is_consistent()
    }
}

#[derive(Default)]
struct Door {
    arrived: AtomicU64,
    sold: AtomicU64,
    sold_out: AtomicU64,
    sold_after_sold_out: AtomicU64,
    sold_out_was_said: AtomicBool,
}

impl Sale {
    /// Holds the sale in scratch tables on this server, and removes them.
    pub async fn run(self, server: &Config, stop: &CancellationToken) -> Result<Report> {
        Scratch::run(server, &[], async |scratch| {
            let inventory = Inventory::connect(scratch.config().clone()).await?;
            let report = stop.run_until_cancelled(self.hold(inventory.shop(SHOP))).await;
            inventory.close().await;
            report.unwrap_or(Err(Error::Interrupted))
        })
        .await
    }

    async fn hold(self, shop: Shop) -> Result<Report> {
        let item = Item::new("ticket")?;
        put_on_shelves(&shop, [(item.clone(), self.units)]).await?;
        let cart = Cart::new([(item.clone(), 1)])?;

        let door = Arc::new(Door::default());
        let started = Instant::now();
        let mut queues = JoinSet::new();
        for _ in 0..self.at_once {
            queues.spawn(serve(shop.clone(), cart.clone(), Arc::clone(&door), self.buyers));
        }
        let mut latency = Latency::default();
        while let Some(queue) = queues.join_next().await {
            latency.add(&queue??);
        }
        let elapsed = started.elapsed();

        let levels = shop.stock(&item).await?;
        Ok(Report {
            units: self.units,
            buyers: self.buyers,
            sold: door.sold.load(SeqCst),
            sold_out: door.sold_out.load(SeqCst),
            sold_after_sold_out: door.sold_after_sold_out.load(SeqCst),
            on_hand: levels.iter().map(|level| level.on_hand).sum(),
            held: levels.iter().map(|level| level.held).sum(),
            per_second: self.buyers as f64 / elapsed.as_secs_f64(),
            p50_ms: latency.quantile_ms(0.5),
            p99_ms: latency.quantile_ms(0.99),
            audit: shop.audit().await?,
        })
    }
}

/// Serves one buyer after another until all have come.
async fn serve(shop: Shop, cart: Cart, door: Arc<Door>, buyers: u64) -> Result<Latency> {
    let mut latency = Latency::default();
    loop {
        let buyer = door.arrived.fetch_add(1, SeqCst);
        if buyer >= buyers {
            return Ok(latency);
        }
        let id = ReservationId::new(format!("buyer-{buyer}"))?;
        let came_too_late = door.sold_out_was_said.load(SeqCst);
        let started = Instant::now();
        match shop.reserve(&id, &cart, Ttl::default()).await? {
            ReserveOutcome::Reserved { .. } => {
                let claim = shop.claim(&id).await?;
                if !matches!(claim, ClaimOutcome::Claimed { .. }) {
                    return Err(Error::WrongAnswer { request: "the claim of a live hold", answer: claim.word() });
                }
                door.sold.fetch_add(1, SeqCst);
                door.sold_after_sold_out.fetch_add(u64::from(came_too_late), SeqCst);
            }
            ReserveOutcome::SoldOut { .. } => {
                door.sold_out_was_said.store(true, SeqCst);
                door.sold_out.fetch_add(1, SeqCst);
            }
            other => return Err(Error::WrongAnswer { request: "a reserve with a new id", answer: other.word() }),
        }
        latency.record(started.elapsed());
    }
}
