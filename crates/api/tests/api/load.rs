//! Crowds, limits and shutdown.

use futures_util::future::join_all;
use holdup_api::Config;
use serde_json::Value::Null;
use tokio::net::TcpStream;

use crate::rig::Rig;

const QUEUED: &str = r#"holdup_inventory_queued_requests{holdup_pod="east"}"#;

fn without_sweeper() -> Config {
    Config { sweep: None, ..Config::default() }
}

#[tokio::test]
async fn callers_share_commits_and_exactly_the_stock_is_sold() {
    let rig = Rig::stocked(Config::default(), 60).await;
    let answers = join_all((0..200).map(async |buyer| rig.reserve(&buyer.to_string(), 1).await.status)).await;
    let count = |status| answers.iter().filter(|answer| **answer == status).count();
    assert_eq!((count(200), count(409)), (60, 140));
    let transactions = rig.metric(r#"holdup_inventory_batch_size_count{operation="reserve",holdup_pod="east"}"#).await;
    assert!((1.0..100.0).contains(&transactions), "{transactions}");
}

#[tokio::test]
async fn a_pod_that_hangs_sheds_its_load_and_leaves_the_other_alone() {
    let rig = Rig::stocked(Config { max_requests: 2, ..without_sweeper() }, 5).await;
    let lock = rig.lock_east().await;
    let (first, second, ()) = tokio::join!(rig.reserve("a", 1), rig.reserve("b", 1), async {
        rig.until_metric(QUEUED, 2.0).await;
        let shed = rig.reserve("c", 1).await;
        assert!(shed.gist() == (503, "overloaded") && shed.head.contains("retry-after: 1"), "{shed:?}");
        assert_eq!(rig.call("GET /v1/shops/10/stock", Null).await.status, 200);
        drop(lock);
    });
    assert_eq!([first.status, second.status, rig.reserve("c", 1).await.status], [200; 3]);
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_to_come_back() {
    let rig = Rig::start(Config { max_connections: 1, ..without_sweeper() }).await;
    let _idle = TcpStream::connect(rig.address).await.unwrap();
    let shed = rig.call("GET /healthz", Null).await;
    assert!(shed.gist() == (503, "overloaded") && shed.head.contains("retry-after: 1"), "{shed:?}");
}

#[tokio::test]
async fn shutdown_answers_what_is_in_flight_and_waits_for_no_idle_connection() {
    let rig = Rig::stocked(without_sweeper(), 5).await;
    let (lock, _idle) = (rig.lock_east().await, TcpStream::connect(rig.address).await.unwrap());
    let (answer, ()) = tokio::join!(rig.reserve("a", 1), async {
        rig.until_metric(QUEUED, 1.0).await;
        rig.stop.cancel();
        while TcpStream::connect(rig.address).await.is_ok() {
            tokio::task::yield_now().await;
        }
        drop(lock);
    });
    assert_eq!(answer.gist(), (200, "reserved"));
    tokio::time::timeout(std::time::Duration::from_secs(20), rig.running).await.unwrap().unwrap();
}
