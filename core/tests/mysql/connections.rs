//! What the server is left with when callers give up, a process freezes, or nothing happens for a while.

use std::num::NonZeroUsize;
use std::sync::mpsc;
use std::time::Duration;

use futures_util::future::join_all;
use holdup_core::mysql_async::Conn;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::*;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::relay::{Fault, Relay};
use crate::rig::*;

const LOCK_ROWS: &str = "BEGIN; SELECT 1 FROM inventory_ledger FOR UPDATE";
/// Longer than the server lets a transaction be silent.
const LONG_PAUSE: Duration = Duration::from_secs(7);

/// The ids of the other connections to the observer's database.
async fn threads(observer: &mut Conn, condition: &str) -> Vec<u32> {
    let others = "db = DATABASE() AND id <> CONNECTION_ID()";
    observer
        .query(format!("SELECT id FROM information_schema.processlist WHERE {others} AND {condition}"))
        .await
        .unwrap()
}

/// A client with one connection in each of its three classes.
fn narrow(rig: &Rig, timeout: Duration) -> Shop {
    let mut config = config(&rig.database);
    (config.connections, config.slow_connections, config.timeout) = (NonZeroUsize::MIN, NonZeroUsize::MIN, timeout);
    Inventory::new(config).unwrap().shop(ShopId(1))
}

#[tokio::test]
async fn callers_who_give_up_stay_within_the_limit_on_connections() {
    let locks = [LOCK_ROWS, "LOCK TABLES inventory_ledger WRITE", "LOCK TABLES inventory_migrations WRITE"];
    join_all(locks.map(async |lock| {
        let rig = Rig::new().await;
        rig.set("hat", 5).await;
        rig.reserve("a", "hat=1").await;
        rig.inventory.close().await;
        let (shop, mut holder) = (narrow(&rig, PATIENCE), rig.connection().await);
        until(async || threads(&mut holder, "TRUE").await.is_empty()).await;
        holder.query_drop(lock).await.unwrap();

        let (a, add) = (id("a"), change("hat", Amount::Add(1)));
        let import = Import::new(ChangeId::random(), vec![count("hat", 9, Some(0))]).unwrap();
        let (brief, mut most) = (Duration::from_millis(60), 0);
        for _ in 0..10 {
            let _ = tokio::join!(timeout(brief, shop.change_stock(&add)), timeout(brief, shop.claim(&a)));
            let _ = timeout(brief, shop.import(&import, |_| {})).await;
            most = most.max(threads(&mut holder, "TRUE").await.len());
        }
        assert!((1..=3).contains(&most), "{most} connections under {lock}");

        holder.disconnect().await.unwrap();
        assert!(!shop.change_stock(&add).await.unwrap().is_refusal());
        assert_eq!(shop.claim(&a).await.unwrap().word(), "claimed");
        assert_eq!(rig.counts("hat").await, "5/0/5");
        rig.assert_consistent().await;
    }))
    .await;
}

#[tokio::test]
async fn a_statement_that_outlasts_every_time_limit_still_counts() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    let mut holder = rig.connection().await;
    let stall = "CREATE TRIGGER stall BEFORE UPDATE ON inventory_ledger FOR EACH ROW DO GET_LOCK('stall', 60), \
                 RELEASE_LOCK('stall')";
    holder.query_drop(stall).await.unwrap();
    holder.query_drop("DO GET_LOCK('stall', 0)").await.unwrap();

    let (shop, add) = (narrow(&rig, Duration::from_secs(1)), change("hat", Amount::Add(1)));
    // It takes five seconds for the statement to be overdue.
    until(async || {
        assert!(shop.change_stock(&add).await.unwrap_err().is_retryable());
        !threads(&mut holder, "state = 'User lock' AND time >= 7").await.is_empty()
    })
    .await;
    assert_eq!(shop.stock(&item("hat")).await, Err(Error::Timeout), "the class has no other connection");
    holder.disconnect().await.unwrap();
    until(async || shop.change_stock(&add).await.is_ok()).await;
    assert_eq!(rig.counts("hat").await, "6/0/6");
}

#[tokio::test]
async fn a_connection_that_the_network_has_lost_makes_room() {
    let direct = Rig::new().await;
    let relay = Relay::start(direct.database.port()).await;
    let shop = narrow(&Rig { database: direct.database.via(relay.port), ..direct.clone() }, Duration::from_secs(1));
    let hat = item("hat");
    until(async || shop.stock(&hat).await.is_ok()).await;
    relay.arm(Fault::Swallow, 0);
    assert_eq!(shop.stock(&hat).await, Err(Error::Timeout));
    until(async || shop.stock(&hat).await.is_ok()).await;
}

/// Runs `work` in a runtime of its own, which `freeze` stops. It answers with a handle that is dropped to resume.
async fn freezing(
    config: Config,
    work: impl AsyncFnOnce(Shop) + Send + 'static,
    freeze: oneshot::Receiver<oneshot::Sender<mpsc::Sender<()>>>,
) {
    let process = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let stand_still = async {
            let (thaw, thawed) = mpsc::channel();
            freeze.await.unwrap().send(thaw).unwrap();
            thawed.recv().unwrap_err();
        };
        runtime.block_on(async { tokio::join!(work(Inventory::new(config).unwrap().shop(ShopId(1))), stand_still) });
    };
    tokio::task::spawn_blocking(process).await.unwrap();
}

#[tokio::test]
async fn a_frozen_process_loses_its_locks_and_its_places_in_the_queue() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    rig.reserve("a", "hat=1").await;
    let (mut holder, (freeze, signal)) = (rig.connection().await, oneshot::channel());
    holder.query_drop(LOCK_ROWS).await.unwrap();

    // Were each of the four that wait for it granted the row in turn, the release would time out.
    let restock = async |shop: Shop| {
        let changes = [(); 8].map(|()| change("hat", Amount::Add(1)));
        for outcome in join_all(changes.iter().map(|change| shop.change_stock(change))).await {
            assert!(!outcome.unwrap().is_refusal());
        }
    };
    let buyer = async {
        until(async || threads(&mut holder, "info LIKE '%inventory_ledger%' AND time >= 1").await.len() == 4).await;
        let (frozen, is_frozen) = oneshot::channel();
        freeze.send(frozen).unwrap();
        let _thaw = is_frozen.await.unwrap();
        holder.query_drop("ROLLBACK").await.unwrap();
        assert_eq!(rig.release("a").await, "released");
    };
    let mut config = config(&rig.database);
    config.timeout = 3 * PATIENCE;
    tokio::join!(freezing(config, restock, signal), buyer);
    assert_eq!(rig.counts("hat").await, "13/0/13");
    rig.assert_consistent().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_import_may_pause_only_while_it_holds_no_lock() {
    let run = async |is_preview: bool| {
        let rig = Rig::new().await;
        let import = Import::new(ChangeId::random(), vec![count("hat", 9, None)]).unwrap();
        let mut pause = Some(LONG_PAUSE);
        let progress = |_| tokio::task::block_in_place(|| std::thread::sleep(pause.take().unwrap_or_default()));
        let outcome = match is_preview {
            true => rig.shop.preview_import(&import, progress).await,
            false => rig.shop.import(&import, progress).await,
        };
        assert_eq!(outcome, Ok(ImportOutcome::Imported { created: 1, changed: 0, unchanged: 0 }));
        rig.inventory.stats().retries
    };
    let (preview, import) = tokio::join!(tokio::spawn(run(true)), tokio::spawn(run(false)));
    assert_eq!((preview.unwrap(), import.unwrap()), (0, 1));
}

#[tokio::test]
async fn an_idle_connection_outlives_the_limit_on_silence() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    let mut observer = rig.connection().await;
    until(async || threads(&mut observer, "TRUE").await.len() == 1).await;
    let before = threads(&mut observer, "TRUE").await;
    sleep(LONG_PAUSE).await;
    rig.set("hat", 6).await;
    assert_eq!(threads(&mut observer, "TRUE").await, before);
}
