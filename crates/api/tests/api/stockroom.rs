use std::time::Duration;

use holdup_api::Config;
use holdup_core::SweepOptions;
use serde_json::Value::Null;
use serde_json::{Value, json};

use crate::rig::Rig;

/// Asserts the status, and those of the answer's fields that `expected` has.
async fn check(rig: &Rig, request: &str, body: Value, status: u16, expected: Value) -> Value {
    let answer = rig.call(&request.replace(" /", " /v1/shops/1/"), body).await;
    let fields = expected.as_object().unwrap().keys().map(|key| (key.clone(), answer.json[key].clone()));
    assert_eq!((answer.status, Value::from_iter(fields)), (status, expected), "{request}: {answer:?}");
    answer.json
}

#[tokio::test]
async fn stock_is_moved_limited_looked_up_and_removed() {
    let rig = Rig::stocked(Config::default(), 9).await;
    let van = |id, quantity| json!({ "id": id, "item": "hat", "quantity": quantity, "from": "default", "to": "west", "reason": "van" });
    let cart = json!({ "lines": [{ "item": "hat", "quantity": 2 }], "one_location": true, "reference": "Ann" });
    let west = json!([{ "item": "hat", "location": "west", "quantity": 2 }]);
    let locations = json!([
        { "location": "west", "priority": 1, "sells": true },
        { "location": "default", "priority": null, "sells": true },
    ]);
    let levels = json!([
        { "item": "cap", "location": "west", "on_hand": 0, "held": 0, "available": 3, "floor": -3, "sells": true },
        { "item": "hat", "location": "default", "on_hand": 5, "held": 0, "available": 4, "floor": 1, "sells": true },
        { "item": "hat", "location": "west", "on_hand": 4, "held": 2, "available": 2, "floor": 0, "sells": true },
    ]);
    let pre_order =
        json!({ "id": "caps", "counts": [{ "item": "cap", "location": "west", "on_hand": 0, "floor": -3 }] });
    let invalid = || json!({ "outcome": "invalid" });
    for (request, body, status, expected) in [
        ("POST /stock/transfers", van("van", 10), 409, json!({ "outcome": "insufficient", "free": 9 })),
        ("POST /stock/transfers", van("van", 0), 400, invalid()),
        ("POST /stock/transfers", van("van", 4), 200, json!({ "from_on_hand": 5, "to_on_hand": 4 })),
        ("POST /stock/transfers", van("first", 4), 409, json!({ "outcome": "conflict" })),
        ("POST /stock/floors", json!({ "id": "safety", "item": "hat", "floor": 1 }), 200, json!({ "on_hand": 5 })),
        ("POST /stock/floors", json!({ "id": "deep", "item": "hat", "floor": i64::MIN }), 400, invalid()),
        ("POST /stock/imports", pre_order, 200, json!({ "created": 1 })),
        ("POST /locations/changes", json!({ "id": "l1", "location": "west", "priority": 1 }), 200, json!({})),
        ("GET /locations", Null, 200, json!({ "locations": locations })),
        ("PUT /reservations/a", cart, 200, json!({ "lines": west })),
        ("GET /reservations/a", Null, 200, json!({ "reference": "Ann" })),
        ("POST /stock/lookups", json!({ "items": ["hat", "cap", "hat", "mug"] }), 200, json!({ "stock": levels })),
        ("POST /stock/lookups", json!({ "items": [] }), 200, json!({ "stock": [] })),
        ("POST /stock/lookups", json!({ "items": vec!["hat"; 1_001] }), 400, invalid()),
        (
            "POST /locations/changes",
            json!({ "id": "l2", "location": "west", "sells": false }),
            200,
            json!({ "priority": 1 }),
        ),
        (
            "POST /locations/changes",
            json!({ "id": "l3", "location": "west", "priority": null }),
            200,
            json!({ "priority": null, "sells": false }),
        ),
        ("POST /stock/removals", json!({ "id": "gone", "item": "hat" }), 409, json!({ "outcome": "held", "held": 2 })),
        ("POST /reservations/a/claim", Null, 200, json!({})),
        ("POST /stock/removals", json!({ "id": "gone", "item": "hat" }), 200, json!({ "locations": 2 })),
        ("GET /stock?item=hat", Null, 200, json!({ "stock": [] })),
    ] {
        check(&rig, request, body, status, expected).await;
    }
    let history = check(&rig, "GET /stock/movements?item=hat&location=west", Null, 200, json!({})).await;
    let fields = ["/0/cause", "/1/reservation_reference", "/2/from", "/2/reason"];
    assert_eq!(
        fields.map(|field| history["movements"].pointer(field).unwrap().clone()),
        ["remove", "Ann", "default", "van"]
    );
}

#[tokio::test]
async fn lists_and_events_go_on_from_a_cursor() {
    let sweep = SweepOptions { interval: Duration::from_millis(20), ..SweepOptions::default() };
    let rig = Rig::stocked(Config { sweep: Some(sweep), ..Config::default() }, 2).await;
    let start = check(&rig, "GET /stock/events", Null, 200, json!({ "events": [] })).await["next"].take();
    for id in ["z", "a%20b"] {
        assert_eq!(rig.reserve(id, 1).await.status, 200);
    }
    let first = check(&rig, "GET /reservations?item=hat&limit=1", Null, 200, json!({})).await;
    let request = format!("GET /reservations?item=hat&limit=1&after={}", first["next"].as_str().unwrap());
    let second = check(&rig, &request, Null, 200, json!({ "next": null })).await;
    assert_eq!([&first["reservations"][0]["id"], &second["reservations"][0]["id"]], ["z", "a b"]);
    for request in ["reservations?after=x", "reservations?state=open", "stock/events?after=-1", "stock/events?after=9"]
    {
        check(&rig, &format!("GET /{request}"), Null, 400, json!({ "outcome": "invalid" })).await;
    }

    rig.until_metric(r#"holdup_inventory_sell_outs_total{holdup_pod="east"}"#, 1.0).await;
    let request = format!("GET /stock/events?after={}", start.as_str().unwrap());
    let page = check(&rig, &request, Null, 200, json!({})).await;
    assert_eq!([&page["events"][0]["kind"], &page["events"][0]["cursor"]], [&json!("sold_out"), &page["next"]]);
    rig.in_east("DELETE FROM inventory_events").await;
    check(&rig, &request, Null, 410, json!({ "outcome": "cursor_too_old" })).await;
}
