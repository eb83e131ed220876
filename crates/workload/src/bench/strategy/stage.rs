//! A pod in the middle of a rollout, which shows what each stage costs.

use std::sync::Arc;
use std::time::Duration;

use holdup_core::{Cart, Config, Item, ReserveOutcome, Ttl};
use holdup_rollout::{Pod, Redis, Stage, Step};

use super::holdup::{TTL, expect_claimed, items, reservation_id};
use super::{Answer, SharedCosts};
use crate::bench::scenario::{Order, Scenario};
use crate::{Error, Result};

const MIRROR_TIME: Duration = Duration::from_secs(30);

fn pod(redis: &str, config: &Config) -> Result<Pod> {
    Ok(Pod::new("bench", config.clone(), Some(Arc::new(Redis::from_url(redis)?)))?)
}

pub(super) async fn go_to(stage: Stage, redis: &str, config: &Config) -> Result<()> {
    let pod = pod(redis, config)?;
    let step = pod.set_stage(stage, true).await;
    pod.close(MIRROR_TIME).await;
    match step? {
        Step::Done { .. } => Ok(()),
        Step::Refused { obstacles } => {
            Err(Error::Buyers(obstacles.into_iter().map(|obstacle| obstacle.reason).collect()))
        }
    }
}

#[derive(Clone)]
pub(in crate::bench) struct Client {
    pod: Pod,
    items: Arc<[Item]>,
}

impl Client {
    pub(super) fn open(redis: &str, config: &Config, scenario: &Scenario) -> Result<Self> {
        let pod = pod(redis, config)?;
        Ok(Self { pod, items: items(scenario)?.into() })
    }

    pub(super) async fn reserve(&self, order: &Order) -> Result<Answer> {
        let cart = Cart::new(order.items.iter().map(|&rank| (self.items[rank as usize].clone(), 1)))?;
        match self.pod.shop(order.shop).reserve(&reservation_id(order)?, &cart, Ttl::new(TTL)?).await? {
            ReserveOutcome::Reserved { .. } => Ok(Answer::Done),
            ReserveOutcome::SoldOut { .. } => Ok(Answer::SoldOut),
            other => Err(Error::WrongAnswer { request: "a reserve with a new id", answer: other.word() }),
        }
    }

    pub(super) async fn claim(&self, order: &Order) -> Result<()> {
        expect_claimed(&self.pod.shop(order.shop).claim(&reservation_id(order)?).await?)
    }

    pub(super) fn shared_costs(&self) -> SharedCosts {
        SharedCosts::of(self.pod.inventories())
    }

    pub(super) async fn close(self) {
        self.pod.close(MIRROR_TIME).await;
    }
}
