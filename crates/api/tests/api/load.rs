//! Crowds, limits and shutdown.

use futures_util::future::join_all;
use holdup_api::Config;
use serde_json::Value::Null;
use tokio::io::AsyncWriteExt;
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
        assert!(shed.summary() == (503, "overloaded") && shed.head.contains("retry-after: 1"), "{shed:?}");
        assert_eq!(rig.call("GET /v1/shops/10/stock", Null).await.status, 200);
        drop(lock);
    });
    assert_eq!([first.status, second.status, rig.reserve("c", 1).await.status], [200; 3]);
}

#[tokio::test]
async fn unfinished_bodies_are_bounded_and_leave_room_for_checkouts() {
    const MIB: usize = 1024 * 1024;
    const SHED: &str =
        r#"holdup_http_requests_total{method="PUT",route="/v1/shops/{shop}/reservations/{id}",status="503"}"#;
    let rig = Rig::stocked(without_sweeper(), 5).await;
    let headers = "Host: localhost\r\nContent-Type: application/json";
    let head = format!("PUT /v1/shops/1/reservations/a HTTP/1.1\r\n{headers}\r\nContent-Length: {MIB}\r\n\r\n");
    let (unfinished, mut streams) = (head + &" ".repeat(MIB - 1), Vec::new());
    for _ in 0..40 {
        let mut stream = TcpStream::connect(rig.address).await.unwrap();
        // A refusal may close the connection before all is sent.
        let _ = stream.write_all(unfinished.as_bytes()).await;
        streams.push(stream);
    }
    rig.until_metric(SHED, 8.0).await;

    let large = format!("{{}}{}", " ".repeat(MIB - 2));
    let release =
        async |shop| rig.send(&format!("POST /v1/shops/{shop}/reservations/x/release"), headers, &large).await;
    assert_eq!(rig.reserve("b", 1).await.summary(), (200, "reserved"));
    assert_eq!(release(10).await.summary(), (404, "not_found"), "the other pod has its own budget");
    drop(streams);
    while rig.metric("holdup_http_connections").await > 1.0 {}
    assert_eq!(release(1).await.summary(), (404, "not_found"));
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_to_come_back() {
    let rig = Rig::start(Config { max_connections: 1, ..without_sweeper() }).await;
    let _idle = TcpStream::connect(rig.address).await.unwrap();
    let shed = rig.call("GET /healthz", Null).await;
    assert!(shed.summary() == (503, "overloaded") && shed.head.contains("retry-after: 1"), "{shed:?}");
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
    assert_eq!(answer.summary(), (200, "reserved"));
    tokio::time::timeout(std::time::Duration::from_secs(20), rig.running).await.unwrap().unwrap();
}
