//! What is measured: the items, their stock, and the carts that buyers fill.

use std::time::Duration;

use holdup_core::ShopId;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

/// What buyers want.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Everybody wants one unit of the same item.
    FlashSale,
    /// Carts of 1 to 5 out of 10,000 items, where the item of rank `r` is wanted in proportion to `1/r`.
    Catalog,
    /// Carts of 2 out of 10,000 items that are equally popular. They can be spread over shops.
    Pairs,
}

/// How far each buyer goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// A reserve.
    Reserve,
    /// A reserve and its claim.
    Checkout,
    /// A reserve, then an order's insert and the claim in one transaction of the buyer's own.
    Order,
}

/// The conditions that every strategy meets in one benchmark.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Scenario {
    /// What buyers want.
    pub workload: Workload,
    /// How far each buyer goes.
    pub phase: Phase,
    /// How long an order's transaction stays open after its claim, as for the application's own work.
    pub before_commit: Duration,
    /// The shops that the items of [`Workload::Pairs`] are dealt to, at most [`Self::MOST_SHOPS`].
    pub shops: u16,
    /// Buyers in all, each of whom starts again as soon as they are answered.
    pub buyers: u16,
    /// Processes that the buyers are spread over.
    pub processes: u16,
    /// How long buyers keep starting.
    pub duration: Duration,
    /// The stock is gone before the timing starts, and the refusals are measured.
    pub sold_out: bool,
    /// Another connection keeps a snapshot open throughout, so that InnoDB cannot purge deleted rows.
    pub old_snapshot: bool,
}

/// An item, by its rank in popularity from 0.
pub(super) type Rank = u32;

const CATALOG_ITEMS: Rank = 10_000;
const MOST_LINES: usize = 5;

/// Stock is sized for this many units a second, which no strategy comes near.
const AMPLE_RATE: f64 = 400_000.0;
const AMPLE_MINIMUM: u64 = 50;

impl Scenario {
    /// The longest `duration`, well within the life of a hold.
    pub const LONGEST: Duration = Duration::from_secs(3600);

    /// With more, a shop would have too few items for a cart.
    pub const MOST_SHOPS: u16 = CATALOG_ITEMS as u16 / 2;

    pub(super) fn shop_of(&self, item: Rank) -> ShopId {
        ShopId(1 + u64::from(item % Rank::from(self.shops)))
    }

    pub(super) fn warm_up(&self) -> Duration {
        (self.duration / 4).min(Duration::from_secs(2))
    }

    /// The items that carts are drawn from have the ranks below this one, which is itself kept for the last rush.
    pub(super) fn scarce_item(&self) -> Rank {
        match self.workload {
            Workload::FlashSale => 1,
            Workload::Catalog | Workload::Pairs => CATALOG_ITEMS,
        }
    }

    /// Each item's share of the demand, by rank, without the scarce item.
    pub(super) fn shares(&self) -> Vec<f64> {
        let weight = |rank| if self.workload == Workload::Pairs { 1.0 } else { 1.0 / f64::from(rank) };
        let weights = (1..=self.scarce_item()).map(weight);
        let total: f64 = weights.clone().sum();
        weights.map(|weight| weight / total).collect()
    }

    /// Each item's units at the start, by rank, with the scarce item last.
    pub(super) fn stock(&self) -> Vec<u64> {
        let few = 100 + u64::from(self.buyers) / 2;
        let demand = AMPLE_RATE * (self.warm_up() + self.duration).as_secs_f64();
        let units = |share: f64| if self.sold_out { few } else { AMPLE_MINIMUM + (share * demand) as u64 };
        self.shares().into_iter().map(units).chain([few]).collect()
    }
}

/// One unit of each of some items, in key order.
#[derive(Debug)]
pub(super) struct Order {
    pub(super) id: u64,
    pub(super) shop: ShopId,
    pub(super) items: Vec<Rank>,
}

/// One buyer's orders: the same sequence under every strategy.
pub(super) struct Orders {
    scenario: Scenario,
    buyer: u16,
    placed: u64,
    random: SmallRng,
}

impl Orders {
    pub(super) fn new(scenario: Scenario, buyer: u16) -> Self {
        Self { scenario, buyer, placed: 0, random: SmallRng::seed_from_u64(buyer.into()) }
    }

    /// `cumulative` is the running sum of [`Scenario::shares`].
    pub(super) fn draw(&mut self, cumulative: &[f64]) -> Order {
        let lines = match self.scenario.workload {
            Workload::Pairs => 2,
            _ => self.random.random_range(1..=MOST_LINES.min(cumulative.len())),
        };
        let shops = Rank::from(self.scenario.shops);
        let mut items: Vec<Rank> = Vec::with_capacity(lines);
        while items.len() < lines {
            let point: f64 = self.random.random();
            let rank = cumulative.partition_point(|&sum| sum < point).min(cumulative.len() - 1) as Rank;
            // A further line takes the nearest item of the cart's shop.
            let rank = items.first().map_or(rank, |first| rank - rank % shops + first % shops);
            if rank < self.scenario.scarce_item() && !items.contains(&rank) {
                items.push(rank);
            }
        }
        items.sort_unstable();
        self.of(items)
    }

    pub(super) fn of(&mut self, items: Vec<Rank>) -> Order {
        self.placed += 1;
        Order { id: self.placed << u16::BITS | u64::from(self.buyer), shop: self.scenario.shop_of(items[0]), items }
    }
}
