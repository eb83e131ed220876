//! A counter in Redis, with the claim on the MySQL ledger: the design that holdup replaces.
//!
//! Like the other baselines it gets every advantage. A reserve is one script on a shared connection, Redis need not
//! write to disk, and a claim is a single statement.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use holdup_core::Config;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig, Client, Script};

use super::Answer;
use super::baseline::Session;
use crate::Result;
use crate::bench::scenario::{Order, Rank, Scenario};

/// KEYS: the free units by item, and the holds by id. ARGV: the id, then the items.
static RESERVE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "for i = 2, #ARGV do if tonumber(redis.call('HGET', KEYS[1], ARGV[i])) < 1 then return 0 end end
         for i = 2, #ARGV do redis.call('HINCRBY', KEYS[1], ARGV[i], -1) end
         return redis.call('HSET', KEYS[2], ARGV[1], table.concat(ARGV, ',', 2))",
    )
});

#[derive(Clone)]
pub(in crate::bench) struct Counters {
    connection: MultiplexedConnection,
    free: Arc<str>,
    holds: Arc<str>,
}

impl Counters {
    pub(super) async fn open(url: &str, config: &Config) -> Result<Self> {
        let patient = AsyncConnectionConfig::new().set_response_timeout(Some(config.timeout));
        let connection = Client::open(url)?.get_multiplexed_async_connection_with_config(&patient).await?;
        let key = |name| format!("{}{name}", config.table_prefix).into();
        Ok(Self { connection, free: key("free"), holds: key("holds") })
    }

    pub(super) async fn stock(mut self, scenario: &Scenario) -> Result<()> {
        let units: Vec<_> = scenario.stock().into_iter().enumerate().collect();
        Ok(self.connection.hset_multiple(&*self.free, &units).await?)
    }

    pub(super) async fn unsold(mut self) -> Result<BTreeMap<Rank, u64>> {
        Ok(self.connection.hgetall(&*self.free).await?)
    }

    pub(super) async fn remove(mut self) -> Result<()> {
        Ok(self.connection.unlink(&[&*self.free, &*self.holds]).await?)
    }

    pub(super) async fn reserve(&mut self, order: &Order) -> Result<Answer> {
        let mut call = RESERVE.key(&*self.free);
        call.key(&*self.holds).arg(order.id).arg(&order.items);
        Ok(if call.invoke_async(&mut self.connection).await? { Answer::Done } else { Answer::SoldOut })
    }

    /// The two writes that no transaction spans. With `before_commit`, the first is an order's transaction.
    pub(super) async fn claim(
        &mut self,
        ledger: &mut Session,
        order: &Order,
        before_commit: Option<Duration>,
    ) -> Result<()> {
        let deduct = ledger.update_ledger(order);
        match before_commit {
            Some(before_commit) => ledger.order(order, &deduct, before_commit).await?,
            None => ledger.run(format!("/* conn_tag:bench_claim */ {deduct}")).await?,
        }
        Ok(self.connection.hdel(&*self.holds, order.id).await?)
    }
}
