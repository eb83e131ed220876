//! The buyers of one process.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::scenario::{Order, Orders, Phase, Rank, Scenario};
use super::strategy::{Answer, Client, Site, Store, Strategy};
use super::tally::Tally;
use crate::Result;

const LOGINS_AT_ONCE: usize = 16;
const MOST_ATTEMPTS: u32 = 20;

/// A stretch of buying, which ends when every buyer has had their last answer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Round {
    /// Carts of the workload, started for this long.
    Timed(Duration),
    /// One item, until each buyer has been told that it is sold out.
    SellOut(Rank),
}

pub(super) struct Crowd {
    store: Store,
    buyers: Vec<Buyer>,
}

impl Crowd {
    pub(super) async fn gather(
        site: Site<'_>,
        strategy: Strategy,
        scenario: &Scenario,
        ids: Range<u16>,
    ) -> Result<Self> {
        let store = Store::open(strategy, site, scenario).await?;
        let running_sum = |sum: &mut f64, share| {
            *sum += share;
            Some(*sum)
        };
        let cumulative: Arc<[f64]> = scenario.shares().into_iter().scan(0.0, running_sum).collect();
        let stock: Arc<[u64]> = scenario.stock().into();
        let enter = async |id| -> Result<Buyer> {
            let (cumulative, stock) = (Arc::clone(&cumulative), Arc::clone(&stock));
            Ok(Buyer {
                client: store.client().await?,
                orders: Orders::new(*scenario, id),
                scenario: *scenario,
                cumulative,
                stock,
            })
        };
        let buyers = stream::iter(ids).map(&enter).buffer_unordered(LOGINS_AT_ONCE).try_collect().await?;
        Ok(Self { store, buyers })
    }

    pub(super) async fn play(&mut self, round: Round) -> Result<Tally> {
        let before = self.store.shared_costs();
        let started = Instant::now();
        let mut playing: JoinSet<_> = self.buyers.drain(..).map(|buyer| buyer.play(round, started)).collect();
        let mut tally = Tally::default();
        while let Some(finished) = playing.join_next().await {
            let (buyer, part) = finished??;
            self.buyers.push(buyer);
            tally.add(&part);
        }
        let after = self.store.shared_costs();
        tally.connection_time += after.connection_time - before.connection_time;
        tally.retries += after.retries - before.retries;
        tally.deadlocks += after.deadlocks - before.deadlocks;
        Ok(tally)
    }

    pub(super) async fn leave(self) -> Result<()> {
        for buyer in self.buyers {
            buyer.client.close().await?;
        }
        self.store.close().await;
        Ok(())
    }
}

struct Buyer {
    client: Client,
    orders: Orders,
    scenario: Scenario,
    cumulative: Arc<[f64]>,
    stock: Arc<[u64]>,
}

#[derive(Clone, Copy)]
enum Step {
    Reserve,
    Claim,
    ClaimWithOrder,
}

impl Buyer {
    async fn play(mut self, round: Round, started: Instant) -> Result<(Self, Tally)> {
        let mut tally = Tally::default();
        match round {
            Round::Timed(duration) => {
                while started.elapsed() < duration {
                    let order = self.orders.draw(&self.cumulative);
                    self.buy(&order, &mut tally).await?;
                    tally.count_answers(started.elapsed().as_secs() as usize, 1);
                }
            }
            // Bounded, so that a store that never runs out is reported as overselling instead of running for ever.
            Round::SellOut(item) => {
                while tally.sold_out == 0 && tally.served <= self.stock[item as usize] {
                    let order = self.orders.of(vec![item]);
                    self.buy(&order, &mut tally).await?;
                }
            }
        }
        tally.connection_time = self.client.take_connection_time();
        Ok((self, tally))
    }

    async fn buy(&mut self, order: &Order, tally: &mut Tally) -> Result<()> {
        let started = Instant::now();
        let mut answer = self.persist(Step::Reserve, order, tally).await?;
        if answer == Answer::Done {
            match self.scenario.phase {
                Phase::Reserve => {}
                Phase::Checkout => answer = self.persist(Step::Claim, order, tally).await?,
                Phase::Order => answer = self.persist(Step::ClaimWithOrder, order, tally).await?,
            }
        }
        tally.latency.record(started.elapsed());
        match answer {
            Answer::SoldOut => tally.sold_out += 1,
            Answer::Done => {
                tally.served += 1;
                order.items.iter().for_each(|&item| *tally.promised.entry(item).or_default() += 1);
            }
        }
        Ok(())
    }

    async fn persist(&mut self, step: Step, order: &Order, tally: &mut Tally) -> Result<Answer> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let result = match step {
                Step::Reserve => self.client.reserve(order).await,
                Step::Claim => self.client.claim(order).await.map(|()| Answer::Done),
                Step::ClaimWithOrder => {
                    self.client.claim_with_order(order, self.scenario.before_commit).await.map(|()| Answer::Done)
                }
            };
            match result {
                Err(error) if error.is_retryable() && attempts < MOST_ATTEMPTS => {
                    tally.retries += 1;
                    tally.deadlocks += u64::from(error.is_deadlock());
                    tokio::time::sleep(Duration::from_millis(attempts.into())).await;
                }
                result => return result,
            }
        }
    }
}
