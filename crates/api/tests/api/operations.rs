use holdup_api::Config;
use serde_json::Value::Null;
use serde_json::{Value, json};

use crate::rig::Rig;

const A: &str = "/v1/shops/1/reservations/a";

#[tokio::test]
async fn a_reservation_goes_through_its_life() {
    let rig = Rig::stocked(Config::default(), 5).await;
    let cart = |quantity: u32| json!([{ "item": "hat", "quantity": quantity }]);
    for (request, body, expected) in [
        (format!("POST {A}/claim"), Null, (404, "not_found")),
        (format!("PUT {A}"), json!({ "lines": cart(2), "from": ["north"] }), (409, "sold_out")),
        (format!("PUT {A}"), json!({ "lines": cart(2), "ttl_seconds": 60 }), (200, "reserved")),
        (format!("PUT {A}"), json!({ "lines": cart(2) }), (200, "reserved")),
        (format!("PUT {A}"), json!({ "lines": cart(3) }), (409, "conflict")),
        (format!("PUT {A}"), json!({ "lines": cart(3), "replace": true }), (200, "reserved")),
        (format!("POST {A}/extend"), json!({ "ttl_seconds": 900 }), (200, "extended")),
        (format!("POST {A}/release"), Null, (200, "released")),
        (format!("POST {A}/claim"), Null, (409, "already_released")),
        (format!("PUT {A}"), json!({ "lines": cart(3) }), (200, "reserved")),
        (format!("POST {A}/claim"), json!({ "lines": cart(1) }), (200, "claimed")),
        (format!("POST {A}/release"), json!({}), (409, "already_claimed")),
        ("GET /v1/shops/2/reservations/a".into(), Null, (404, "not_found")),
        ("GET /v1/shops/20/reservations/a".into(), Null, (404, "unknown_shop")),
    ] {
        let answer = rig.call(&request, body).await;
        assert_eq!(answer.summary(), expected, "{request}: {answer:?}");
        assert_eq!(answer.head.contains("content-type: application/problem+json"), answer.status != 200);
    }
    let shown = rig.call(&format!("GET {A}"), Null).await.json;
    assert_eq!(
        (&shown["state"], &shown["claimed"]),
        (&json!("claimed"), &json!([{ "item": "hat", "location": "default", "quantity": 1 }]))
    );
    assert_eq!(rig.reserve("b", 9).await.json["short"], json!([{ "item": "hat", "wanted": 9, "available": 4 }]));
    let misspelt =
        json!({ "lines": [{ "item": "Hat", "quantity": 1 }, { "item": "hat", "quantity": 1 }], "from": ["x"] });
    let short = rig.call("PUT /v1/shops/1/reservations/b", misspelt).await.json["short"].take();
    assert_eq!((&short[0]["unknown_item"], &short[1]["unknown_locations"]), (&json!(true), &json!(["x"])));

    assert_eq!(rig.reserve("a%2Fb%20%3F%F0%9F%99%82+", 1).await.summary(), (200, "reserved"));
    assert_eq!(rig.call("GET /v1/shops/1/reservations/a%2Fb%20%3F%F0%9F%99%82+", Null).await.json["id"], "a/b ?🙂+");
}

#[tokio::test]
async fn stock_is_changed_imported_and_listed() {
    let rig = Rig::stocked(Config::default(), 5).await;
    let change = async |body| rig.call("POST /v1/shops/1/stock/changes", body).await;
    for _ in 0..2 {
        assert_eq!(change(json!({ "id": "more", "item": "hat", "add": 2 })).await.json["on_hand"], 7);
    }
    assert_eq!(change(json!({ "id": "more", "item": "hat", "add": 3 })).await.summary(), (409, "conflict"));
    let stale = change(json!({ "id": "count", "item": "hat", "set": 1, "expect": 5 })).await;
    assert_eq!((stale.summary(), &stale.json["on_hand"]), ((409, "stale"), &json!(7)));

    let import = async |expect: i64, dry_run: bool| {
        let counts = json!([{ "item": "cap", "location": "east", "on_hand": 3 }, { "item": "hat", "on_hand": 8, "expect": expect }]);
        rig.call("POST /v1/shops/1/stock/imports", json!({ "id": "sheet", "counts": counts, "dry_run": dry_run }))
            .await
            .json
    };
    assert_eq!(import(5, false).await["stale"][0]["index"], 1);
    let changes = json!([
        { "index": 0, "item": "cap", "location": "east", "from": null, "to": 3 },
        { "index": 1, "item": "hat", "location": "default", "from": 7, "to": 8 },
    ]);
    let plan = import(7, true).await;
    assert_eq!((&plan["changes"], &plan["new_locations"], &plan["created"]), (&changes, &json!(["east"]), &json!(1)));
    assert_eq!(import(7, false).await, json!({ "outcome": "ok", "created": 1, "changed": 1, "unchanged": 0 }));

    let list = async |query: &str| rig.call(&format!("GET /v1/shops/1/stock{query}"), Null).await.json;
    let hat = json!([{ "item": "hat", "location": "default", "on_hand": 8, "held": 0, "available": 8, "floor": 0, "sells": true }]);
    assert_eq!(list("?limit=1").await["stock"][0]["item"], "cap");
    assert_eq!(list("?after_item=cap&after_location=east").await["stock"], hat);
    assert_eq!(list("?item=hat").await["stock"], hat);
    let history = list("/movements?item=hat&limit=2").await;
    assert_eq!(
        history["movements"].as_array().unwrap().iter().map(|row| &row["reference"]).collect::<Vec<_>>(),
        ["sheet", "more"]
    );
    assert_eq!(rig.call("GET /v1/shops/10/stock", Null).await.json["stock"], json!([]));
}

#[tokio::test]
async fn an_omitted_or_misspelt_location_adds_no_stock() {
    let rig = Rig::start(Config::default()).await;
    for (route, item) in [("changes", "hat"), ("imports", "cap")] {
        let send = async |location: Option<&str>, similar_locations: bool| {
            let mut count = json!({ "item": item });
            if let Some(location) = location {
                count["location"] = json!(location);
            }
            count[if route == "changes" { "set" } else { "on_hand" }] = json!(5);
            let mut body = if route == "changes" { count } else { json!({ "counts": [count] }) };
            body["id"] = json!(format!("{route} {location:?}"));
            body["similar_locations"] = json!(similar_locations);
            rig.call(&format!("POST /v1/shops/1/stock/{route}"), body).await
        };
        let shouted = route.to_uppercase();
        assert_eq!(send(Some(route), false).await.status, 200);
        for (location, cause) in [(None, "no location is given"), (Some(shouted.as_str()), "spell them alike")] {
            let refused = send(location, false).await;
            assert!(refused.summary() == (400, "invalid") && refused.text.contains(cause), "{refused:?}");
        }
        assert_eq!(send(Some(&shouted), true).await.status, 200);
        assert_eq!(send(Some("default"), false).await.status, 200);

        let history = rig.call(&format!("GET /v1/shops/1/stock/movements?item={item}"), Null).await.json;
        let locations: Vec<_> = history["movements"].as_array().unwrap().iter().map(|row| &row["location"]).collect();
        assert_eq!(locations, ["default", &shouted, route]);
    }
    assert_eq!(rig.call("GET /v1/shops/1/stock/movements?item=hat&before=2", Null).await.summary(), (400, "invalid"));
}

#[tokio::test]
async fn an_import_can_go_on_past_stale_rows() {
    let rig = Rig::stocked(Config::default(), 5).await;
    let counts = json!([{ "item": "cap", "on_hand": 3 }, { "item": "hat", "on_hand": 8, "expect": 6 }]);
    let skipped = json!([{ "index": 1, "item": "hat", "location": "default", "expected": 6, "on_hand": 5 }]);
    for _ in 0..2 {
        let body = json!({ "id": "count", "counts": counts, "skip_stale": true });
        let answer = rig.call("POST /v1/shops/1/stock/imports", body).await.json;
        assert_eq!(answer, json!({ "outcome": "ok", "created": 1, "changed": 0, "unchanged": 0, "skipped": skipped }));
    }
}

#[tokio::test]
async fn the_sweeper_runs_and_the_probes_and_metrics_answer() {
    let rig = Rig::stocked(Config::default(), 5).await;
    let brief = json!({ "lines": [{ "item": "hat", "quantity": 1 }], "ttl_seconds": 0.01 });
    assert_eq!(rig.call(&format!("PUT {A}"), brief).await.status, 200);
    rig.until_metric(r#"holdup_inventory_expiries_total{holdup_pod="east"}"#, 1.0).await;
    assert_eq!(rig.call("GET /healthz", Null).await.status, 200);
    assert_eq!(rig.until_ready().await.json, json!({ "pods": { "east": "mysql-only", "west": "mysql-only" } }));
    let requests =
        r#"holdup_http_requests_total{method="PUT",route="/v1/shops/{shop}/reservations/{id}",status="200"}"#;
    assert_eq!(rig.metric(requests).await, 1.0);
    assert!(!rig.call("GET /metrics", Null).await.text.contains("holdup_rollout_"));
}

#[tokio::test]
async fn the_document_describes_routes_that_exist_with_schemas_that_exist() {
    let rig = Rig::start(Config::default()).await;
    let served = rig.call("GET /openapi.json", Null).await;
    assert_eq!(served.json, holdup_api::openapi());
    let mut operations = 0;
    for (path, methods) in served.json["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            operations += 1;
            assert!(operation["responses"]["200"].is_object() && operation["responses"]["default"].is_object());
            let request = format!("{} {}", method.to_uppercase(), path.replace("{shop}", "1").replace("{id}", "a"));
            assert_ne!(rig.call(&request, Null).await.summary().1, "no_route", "{request}");
        }
    }
    assert_eq!(operations, 21);
    for reference in served.text.split("\"$ref\":\"#").skip(1) {
        assert!(served.json.pointer(reference.split('"').next().unwrap()).is_some_and(Value::is_object), "{reference}");
    }
}

#[tokio::test]
async fn a_pod_without_redis_refuses_during_a_rollout_and_serves_after_it() {
    let rig = Rig::stocked(Config::default(), 5).await;
    for (stage, status) in [("mysql", 500), ("mysql-only", 200)] {
        rig.in_east(&format!(r#"REPLACE INTO inventory_rollout VALUES (1, 1, FALSE, '{{"stage":"{stage}"}}')"#)).await;
        // A process has one second to notice.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let answer = rig.reserve("a", 1).await;
        assert_eq!((answer.status, answer.text.contains("HOLDUP_REDIS")), (status, status == 500), "{answer:?}");
    }
}
