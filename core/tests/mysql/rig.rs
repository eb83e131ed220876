use std::time::{Duration, Instant};

use holdup_core::mysql_async::prelude::{FromRow, Queryable};
use holdup_core::mysql_async::{Conn, IsolationLevel, Params, Row, Transaction, TxOpts};
use holdup_core::*;
use holdup_throwaway_servers::{Database, Mysql};

/// How long a test waits for something that must happen. It is reached only when the test fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

/// Shop 1 in a database of its own.
#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) database: Database,
    pub(crate) inventory: Inventory,
    pub(crate) shop: Shop,
}

pub(crate) fn config(database: &Database) -> Config {
    let mut config = Config::from_url(&database.url()).unwrap();
    config.timeout = PATIENCE;
    config
}

pub(crate) async fn empty_database() -> Database {
    Mysql::shared().unwrap().create_database().await.unwrap()
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::on(empty_database().await).await
    }

    /// Clients that share the tables and nothing else, as processes would.
    pub(crate) async fn several(count: usize) -> Vec<Self> {
        let database = empty_database().await;
        futures_util::future::join_all((0..count).map(|_| Self::on(database.clone()))).await
    }

    pub(crate) async fn on(database: Database) -> Self {
        migrate(&config(&database)).await.unwrap();
        let inventory = Inventory::connect(config(&database)).await.unwrap();
        Self { shop: inventory.shop(ShopId(1)), inventory, database }
    }

    pub(crate) async fn sql<T: FromRow + Send + 'static>(&self, sql: &str) -> Vec<T> {
        self.connection().await.query(sql).await.unwrap()
    }

    pub(crate) async fn number(&self, sql: &str) -> i64 {
        self.sql(sql).await[0]
    }

    pub(crate) async fn connection(&self) -> Conn {
        Conn::new(self.database.opts()).await.unwrap()
    }

    /// `item` may be `item@location`.
    pub(crate) async fn set(&self, item: &str, count: i64) {
        let outcome = self.shop.change_stock(&change(item, Amount::Set(count))).await.unwrap();
        assert_eq!(outcome, StockOutcome::Changed { on_hand: count });
    }

    pub(crate) async fn floor(&self, place: &str, floor: i64) {
        assert!(
            !self.shop.set_floor(&floor_change(place, floor), &ChangeOptions::default()).await.unwrap().is_refusal()
        );
    }

    pub(crate) async fn transfer(&self, place: &str, quantity: u32, to: &str) -> TransferOutcome {
        self.shop.transfer(&transfer(place, quantity, to), &ChangeOptions::default()).await.unwrap()
    }

    /// From all locations, unless `place` names one.
    pub(crate) async fn remove(&self, place: &str) -> RemoveOutcome {
        self.shop.remove_stock(&removal(place), &ChangeOptions::default()).await.unwrap()
    }

    pub(crate) async fn ship(&self, name: &str, priority: Option<i32>, sells: bool) {
        let (priority, sells) = (Some(priority), Some(sells));
        let change = LocationChange { id: ChangeId::random(), location: location(name), priority, sells };
        assert!(!self.shop.set_location(&change, SimilarLocations::Refuse).await.unwrap().is_refusal());
    }

    /// Every event that is kept, as `item:kind`.
    pub(crate) async fn events(&self) -> Vec<String> {
        let events = self.shop.stock_events(None, limits::PAGE_ROWS).await.unwrap().events;
        events.iter().map(|event| format!("{}:{}", event.item, event.kind.word())).collect()
    }

    pub(crate) async fn reserve(&self, name: &str, lines: &str) -> &'static str {
        self.shop.reserve(&id(name), &cart(lines), long()).await.unwrap().word()
    }

    pub(crate) async fn replace(&self, name: &str, lines: &str) -> &'static str {
        self.shop.replace(&id(name), &cart(lines), long()).await.unwrap().word()
    }

    /// Leaves a hold that is past its deadline, and that nobody has marked.
    pub(crate) async fn lapse(&self, name: &str, cart: &Cart) {
        assert_eq!(self.shop.reserve(&id(name), cart, brief()).await.unwrap().word(), "reserved");
        until(async || self.state(name).await == Some(State::Expired)).await;
    }

    pub(crate) async fn claim(&self, name: &str) -> &'static str {
        self.shop.claim(&id(name)).await.unwrap().word()
    }

    /// Claims by the procedure, in a transaction that commits whatever the answer.
    pub(crate) async fn order(&self, name: &str) -> String {
        self.in_transaction(CLAIM, (self.shop.id().0, name)).await
    }

    pub(crate) async fn restock(&self, id: &str, place: &str, units: i64) -> String {
        let (name, at) = place.split_once('@').unwrap_or((place, "default"));
        self.in_transaction(RESTOCK, (self.shop.id().0, id, name, at, units)).await
    }

    async fn in_transaction(&self, sql: &str, parameters: impl Into<Params> + Send) -> String {
        let mut connection = self.connection().await;
        let mut transaction = begin(&mut connection, IsolationLevel::RepeatableRead).await;
        let answer = call(&mut transaction, sql, parameters).await.unwrap();
        transaction.commit().await.unwrap();
        answer
    }

    pub(crate) async fn sweep(&self) -> Swept {
        self.inventory.sweep(&SweepOptions::default()).await.unwrap()
    }

    pub(crate) async fn release(&self, name: &str) -> &'static str {
        self.shop.release(&id(name)).await.unwrap().word()
    }

    pub(crate) async fn state(&self, name: &str) -> Option<State> {
        self.shop.reservation(&id(name)).await.unwrap().map(|reservation| reservation.state)
    }

    /// `on_hand/held/available` for each location.
    pub(crate) async fn counts(&self, name: &str) -> String {
        let levels = self.shop.stock(&item(name)).await.unwrap();
        let counts = levels.iter().map(|level| format!("{}/{}/{}", level.on_hand, level.held, level.available));
        counts.collect::<Vec<_>>().join(" ")
    }

    pub(crate) async fn assert_consistent(&self) {
        assert_eq!(self.shop.audit().await.unwrap().problems, []);
    }
}

pub(crate) async fn begin(connection: &mut Conn, level: IsolationLevel) -> Transaction<'_> {
    let mut options = TxOpts::default();
    options.with_isolation_level(level);
    connection.start_transaction(options).await.unwrap()
}

/// A connection whose open transaction has run `sql`.
pub(crate) async fn holding(rig: &Rig, sql: &str) -> Conn {
    let mut connection = rig.connection().await;
    let script = format!("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION; {sql}");
    connection.query_drop(script).await.unwrap();
    connection
}

/// Calls a procedure as an application would, and gives `ok` or the first word of its refusal.
pub(crate) async fn call(
    connection: &mut impl Queryable,
    sql: &str,
    parameters: impl Into<Params> + Send,
) -> mysql_async::Result<String> {
    match connection.exec::<Row, _, _>(sql, parameters).await {
        Ok(rows) => Ok(if rows.is_empty() { "ok" } else { "a result set" }.to_owned()),
        Err(mysql_async::Error::Server(error)) if error.state == "45000" => {
            Ok(error.message.split(':').next().unwrap().to_owned())
        }
        Err(error) => Err(error),
    }
}

pub(crate) const CLAIM: &str = "CALL claim_reservation(?, ?)";
pub(crate) const RESTOCK: &str = "CALL restock(?, ?, ?, ?, ?)";

/// Bounds a loop that runs a transaction again after a deadlock or a busy row, as applications are told to.
pub(crate) fn tries() -> impl Iterator<Item = ()> {
    let deadline = Instant::now() + PATIENCE;
    std::iter::repeat_with(move || assert!(Instant::now() < deadline, "the transaction never got through"))
}

pub(crate) async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// `HOLDUP_SEEDS=N` gives N times as many.
pub(crate) fn seeds(first: u64) -> impl Iterator<Item = u64> {
    let times = std::env::var("HOLDUP_SEEDS").map_or(1, |times| times.parse().unwrap());
    (0..times).map(move |n| first + 10 * n)
}

pub(crate) fn id(name: &str) -> ReservationId {
    name.parse().unwrap()
}

pub(crate) fn item(name: &str) -> Item {
    name.parse().unwrap()
}

pub(crate) fn location(name: &str) -> Location {
    name.parse().unwrap()
}

pub(crate) fn long() -> Ttl {
    "1h".parse().unwrap()
}

pub(crate) fn brief() -> Ttl {
    "1ms".parse().unwrap()
}

/// Reads `hat=2 cap=1`.
pub(crate) fn cart(lines: &str) -> Cart {
    let line = |line: &str| match line.split_once('=') {
        Some((name, quantity)) => (item(name), quantity.parse().unwrap()),
        None => panic!("{line} has no quantity"),
    };
    Cart::new(lines.split(' ').map(line)).unwrap()
}

pub(crate) fn change(place: &str, amount: Amount) -> StockChange {
    let (name, at) = place.split_once('@').unwrap_or((place, "default"));
    StockChange { id: ChangeId::random(), item: item(name), location: location(at), amount, expect: None }
}

pub(crate) fn floor_change(place: &str, floor: i64) -> FloorChange {
    let StockChange { id, item, location, .. } = change(place, Amount::Add(0));
    FloorChange { id, item, location, floor }
}

pub(crate) fn transfer(place: &str, quantity: u32, to: &str) -> Transfer {
    let StockChange { id, item, location: from, .. } = change(place, Amount::Add(0));
    Transfer { id, item, quantity, from, to: location(to) }
}

pub(crate) fn removal(place: &str) -> Removal {
    let StockChange { id, item, location, .. } = change(place, Amount::Add(0));
    Removal { id, item, location: place.contains('@').then_some(location) }
}

pub(crate) fn count(place: &str, on_hand: i64, expect: Option<i64>) -> StockCount {
    let StockChange { item, location, .. } = change(place, Amount::Set(on_hand));
    StockCount { item, location, on_hand, basis: Basis::OnHand, expect }
}

/// The server counts the reads of all its sessions together, so a test that asks needs a server of its own.
pub(crate) async fn rows_read(rig: &Rig) -> i64 {
    let counters = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Handler_read_key', 'Handler_read_next')";
    rig.sql::<(String, i64)>(counters).await.into_iter().map(|(_, count)| count).sum()
}
