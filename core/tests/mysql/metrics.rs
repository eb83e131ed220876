use holdup_core::*;
use prometheus::{Registry, TextEncoder};

use crate::rig::*;

fn scrape(registry: &Registry) -> String {
    TextEncoder::new().encode_to_string(&registry.gather()).unwrap()
}

#[tokio::test]
async fn a_scrape_shows_the_work_of_each_pod() {
    let pods = Rig::several(2).await;
    let (rig, registry) = (&pods[0], Registry::new());
    registry.register(Box::new(Metrics::for_pod(&rig.inventory, "a"))).unwrap();
    registry.register(Box::new(Metrics::for_pod(&pods[1].inventory, "b\"\n"))).unwrap();
    assert!(registry.register(Box::new(Metrics::for_pod(&rig.inventory, "a"))).is_err());

    rig.set("hat", 3).await;
    rig.lapse("slow", &cart("hat=1")).await;
    assert_eq!([rig.reserve("first", "hat=3").await, rig.reserve("second", "hat=1").await], ["reserved", "sold_out"]);
    let page = scrape(&registry);
    for line in [
        r#"requests_total{operation="reserve",outcome="reserved",holdup_pod="a"} 2"#,
        r#"requests_total{operation="reserve",outcome="sold_out",holdup_pod="a"} 1"#,
        r#"requests_total{operation="claim",outcome="overloaded",holdup_pod="a"} 0"#,
        r#"requests_total{operation="reserve",outcome="reserved",holdup_pod="b\"\n"} 0"#,
        r#"request_duration_seconds_bucket{operation="reserve",holdup_pod="a",le="+Inf"} 3"#,
        r#"batch_size_count{operation="claim",holdup_pod="a"} 0"#,
        r#"refills_total{holdup_pod="a"} 1"#,
        r#"expiries_total{holdup_pod="a"} 1"#,
        r#"queued_requests{holdup_pod="a"} 0"#,
    ] {
        assert!(page.contains(&format!("\nholdup_inventory_{line}\n")), "{line} is not in\n{page}");
    }
}

#[tokio::test]
async fn every_metric_is_documented() {
    let registry = Registry::new();
    registry.register(Box::new(Metrics::new(&Rig::new().await.inventory))).unwrap();
    assert!(scrape(&registry).contains("\nholdup_inventory_retries_total 0\n"));
    for family in registry.gather() {
        assert!(include_str!("../../../docs/reservations.md").contains(family.name()), "{}", family.name());
    }
}
