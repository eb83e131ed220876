use std::time::Duration;

use holdup_throwaway_servers::{Database, Redis};
use holdup_workload::CancellationToken;
use holdup_workload::bench::{Bench, Phase, Run, Scenario, Strategy, WorkerCommand, Workload};

use crate::{database, query, tables};

const BRIEF: Scenario = Scenario {
    workload: Workload::FlashSale,
    phase: Phase::Checkout,
    before_commit: Duration::ZERO,
    shops: 1,
    buyers: 12,
    processes: 1,
    duration: Duration::from_millis(200),
    sold_out: false,
    old_snapshot: false,
};

async fn run(database: &Database, scenario: Scenario, strategy: Strategy) -> Run {
    let worker = WorkerCommand { program: "false".into(), args: Vec::new() };
    let bench =
        Bench { url: database.url(), redis: Some(Redis::shared().unwrap().url()), server_pid: None, scenario, worker };
    bench.run(strategy, &CancellationToken::new()).await.unwrap()
}

async fn assert_every_strategy_is_exact(scenario: Scenario) {
    let database = database().await;
    for strategy in Strategy::DESIGNS {
        let run = run(&database, scenario, strategy).await;
        assert!(run.operations > 0, "{run:?}");
        let refusals = if scenario.sold_out { run.operations } else { 0 };
        assert_eq!((run.oversold, run.undersold, run.sold_out), (0, 0, refusals), "{run:?}");
    }
    assert_eq!(tables(&database).await, [""; 0]);
}

#[tokio::test]
async fn reserves_beside_an_old_snapshot() {
    assert_every_strategy_is_exact(Scenario { phase: Phase::Reserve, old_snapshot: true, ..BRIEF }).await;
}

#[tokio::test]
async fn claims_in_the_buyers_own_transactions() {
    assert_every_strategy_is_exact(Scenario { phase: Phase::Order, ..BRIEF }).await;
}

#[tokio::test]
async fn orders_stay_open_for_the_time_before_the_commit() {
    let scenario = Scenario { phase: Phase::Order, before_commit: Duration::from_millis(30), buyers: 2, ..BRIEF };
    let scenario = Scenario { workload: Workload::Pairs, shops: 7, ..scenario };
    let run = run(&database().await, scenario, Strategy::Holdup).await;
    assert!(run.p50_ms >= 29.0 && (run.oversold, run.undersold) == (0, 0), "{run:?}");
}

#[tokio::test]
async fn checkouts_from_a_catalog() {
    assert_every_strategy_is_exact(Scenario { workload: Workload::Catalog, ..BRIEF }).await;
}

#[tokio::test]
async fn a_sold_out_item() {
    assert_every_strategy_is_exact(Scenario { sold_out: true, ..BRIEF }).await;
}

#[tokio::test]
async fn the_service_and_a_pod_in_its_rollout() {
    let database = database().await;
    for strategy in [Strategy::Http, Strategy::StageShadow] {
        let run = run(&database, BRIEF, strategy).await;
        assert!(run.operations > 0 && (run.oversold, run.undersold) == (0, 0), "{run:?}");
    }
    assert_eq!(tables(&database).await, [""; 0]);
}

/// The scarce item's counter is changed behind the buyers' backs, while they are still busy with the other item.
async fn tampered(change: &str) -> Run {
    let database = database().await;
    let tamper = async {
        loop {
            if let Some(counters) = tables(&database).await.iter().find(|table| table.ends_with("_counters")) {
                let sql = format!("UPDATE {counters} SET free = free {change} WHERE item = 1");
                if query::<u8>(&database, &format!("SELECT 1 FROM {counters} WHERE item = 1")).await == [1] {
                    break query::<u8>(&database, &sql).await;
                }
            }
        }
    };
    let scenario = Scenario { phase: Phase::Reserve, buyers: 2, duration: Duration::from_secs(3), ..BRIEF };
    tokio::join!(run(&database, scenario, Strategy::QuantityRow), tamper).0
}

#[tokio::test]
async fn a_store_that_miscounts_is_caught() {
    let (more, fewer) = tokio::join!(tampered("+ 5"), tampered("- 5"));
    assert_eq!((more.oversold, more.undersold), (5, 0));
    assert_eq!((fewer.oversold, fewer.undersold), (0, 5));
}
