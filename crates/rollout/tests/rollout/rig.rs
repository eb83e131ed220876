use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use holdup_core::external::Count;
use holdup_core::mysql_async::Conn;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::{Amount, Cart, ChangeId, Config, Item, Location, ReservationId, ShopId, StockChange, Ttl};
use holdup_rollout::counters::{Change, ChangedShops, Counters, Revision, Scope, Select, Server, Snapshot};
use holdup_rollout::{Error, Pod, Redis, Report, Result, Shop, Stage, Step};
use holdup_throwaway_servers::{Database, Mysql};

pub(crate) const SHOP: ShopId = ShopId(7);
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

/// A database of one test's own, and one process's pod on it.
pub(crate) struct Rig {
    pub(crate) database: Database,
    pub(crate) redis_url: String,
    pub(crate) pod: Pod,
    pub(crate) shop: Shop,
}

impl Rig {
    pub(crate) async fn at(stage: Stage) -> Self {
        Self::on(holdup_throwaway_servers::Redis::shared().unwrap(), stage).await
    }

    pub(crate) async fn on(redis: &holdup_throwaway_servers::Redis, stage: Stage) -> Self {
        Self::in_database(Mysql::shared().unwrap().create_database().await.unwrap(), redis, stage).await
    }

    pub(crate) async fn in_database(database: Database, redis: &holdup_throwaway_servers::Redis, stage: Stage) -> Self {
        let counters = Arc::new(Redis::from_url(&redis.url()).unwrap());
        let pod = Pod::new("test", Config::from_url(&database.url()).unwrap(), Some(counters)).unwrap();
        pod.migrate().await.unwrap();
        let rig = Self { database, redis_url: redis.url(), shop: pod.shop(SHOP), pod };
        rig.go(stage).await;
        rig
    }

    /// Another process, which can be cut off from Redis.
    pub(crate) fn process(&self) -> (Pod, Arc<Flaky>) {
        let flaky = Arc::new(Flaky {
            redis: Redis::from_url(&self.redis_url).unwrap(),
            writes_left: usize::MAX.into(),
            counts_read: 0.into(),
            counts_written: 0.into(),
        });
        (Pod::new("test", self.config(), Some(flaky.clone())).unwrap(), flaky)
    }

    pub(crate) fn config(&self) -> Config {
        Config::from_url(&self.database.url()).unwrap()
    }

    pub(crate) async fn go(&self, stage: Stage) {
        let step = self.pod.set_stage(stage, true).await.unwrap();
        assert!(matches!(&step, Step::Done { notes, .. } if notes.is_empty()), "{step:?}");
    }

    pub(crate) async fn set(&self, item: &str, units: i64) {
        assert!(!self.shop.change_stock(&setting(item, Location::default(), units)).await.unwrap().is_refusal());
    }

    pub(crate) async fn claim(&self, name: &str) -> &'static str {
        self.shop.claim(&id(name)).await.unwrap().word()
    }

    /// On hand and held.
    pub(crate) async fn hats(&self) -> (i64, u64) {
        let levels = self.shop.stock(&"hat".parse().unwrap()).await.unwrap();
        (levels[0].on_hand, levels[0].held)
    }

    pub(crate) async fn report(&self) -> Report {
        self.pod.close(PATIENCE).await;
        self.pod.status().await.unwrap().report
    }

    /// The connection, with whatever locks the statement took.
    pub(crate) async fn sql(&self, sql: &str) -> Conn {
        let mut connection = Conn::new(self.database.opts()).await.unwrap();
        connection.query_drop(sql).await.unwrap();
        connection
    }

    pub(crate) async fn lock_reservation_tables(&self, prefix: &str) -> Conn {
        let tables =
            ["reservations", "reservation_units", "reserved_quantities"].map(|table| format!("{prefix}{table} WRITE"));
        self.sql(&format!("LOCK TABLES {}", tables.join(", "))).await
    }

    pub(crate) async fn assert_consistent(&self) {
        assert_eq!(self.shop.audit().await.unwrap().problems, []);
    }
}

pub(crate) fn id(name: &str) -> ReservationId {
    name.parse().unwrap()
}

pub(crate) fn setting(item: &str, location: Location, units: i64) -> StockChange {
    StockChange {
        id: ChangeId::random(),
        item: item.parse().unwrap(),
        location,
        amount: Amount::Set(units),
        expect: None,
    }
}

pub(crate) fn hats(quantity: u32) -> Cart {
    Cart::new([("hat".parse().unwrap(), quantity)]).unwrap()
}

pub(crate) async fn reserve(shop: &Shop, name: &str, quantity: u32) -> &'static str {
    shop.reserve(&id(name), &hats(quantity), Ttl::default()).await.unwrap().word()
}

pub(crate) fn redis_command<T: redis::FromRedisValue>(server: &holdup_throwaway_servers::Redis, words: &[&str]) -> T {
    redis::cmd(words[0]).arg(&words[1..]).query(&mut redis::Client::open(server.url()).unwrap()).unwrap()
}

pub(crate) async fn eventually(holds: impl AsyncFn() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < 3 * PATIENCE, "it never came true");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Counters of a team's own, which stop writing when told to.
pub(crate) struct Flaky {
    redis: Redis,
    writes_left: AtomicUsize,
    pub(crate) counts_read: AtomicUsize,
    pub(crate) counts_written: AtomicUsize,
}

impl Flaky {
    pub(crate) fn fail_after(&self, writes: usize) {
        self.writes_left.store(writes, Ordering::SeqCst);
    }
}

impl Counters for Flaky {
    fn read<'a>(&'a self, scope: Scope, select: Select<'a>, items: &'a [Item]) -> BoxFuture<'a, Result<Snapshot>> {
        let count = |snapshot: &Snapshot| _ = self.counts_read.fetch_add(snapshot.counters.len(), Ordering::SeqCst);
        self.redis.read(scope, select, items).inspect_ok(count).boxed()
    }

    fn write<'a>(
        &'a self,
        scope: Scope,
        counts: &'a [Count],
        changes: &'a [Change],
    ) -> BoxFuture<'a, Result<Vec<bool>>> {
        self.counts_written.fetch_add(counts.len(), Ordering::SeqCst);
        match self.writes_left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)) {
            Ok(_) => self.redis.write(scope, counts, changes),
            Err(_) => async { Err(Error::Counters("cut off".into())) }.boxed(),
        }
    }

    fn mark_filled(&self, scope: Scope) -> BoxFuture<'_, Result<()>> {
        self.redis.mark_filled(scope)
    }

    fn changed_shops(&self, scope: Scope, after: Revision) -> BoxFuture<'_, Result<ChangedShops>> {
        self.redis.changed_shops(scope, after)
    }

    fn server(&self, scope: Scope) -> BoxFuture<'_, Result<Option<Server>>> {
        self.redis.server(scope)
    }

    fn clear(&self, rollout_id: u64) -> BoxFuture<'_, Result<()>> {
        self.redis.clear(rollout_id)
    }
}
