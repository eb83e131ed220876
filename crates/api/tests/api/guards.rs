//! Bad requests, and callers who may not ask.

use holdup_api::{Config, Server, StartError, Token};
use holdup_core::{MysqlPod, Pods};
use serde_json::Value::Null;

use crate::rig::Rig;

const RESERVE: &str = "PUT /v1/shops/1/reservations/a";
const JSON: &str = "Host: 127.0.0.1\r\nContent-Type: application/json; charset=utf-8";
const CART: &str = r#"{"lines":[{"item":"hat","quantity":1}]}"#;

#[tokio::test]
async fn a_bad_request_names_its_fault_and_holds_nothing() {
    let rig = Rig::stocked(Config::default(), 5).await;
    let long_id = format!("{RESERVE}{}", "a".repeat(255));
    let deep = format!(r#"{{"lines":{}"#, "[".repeat(100_000));
    for (request, body, status, cause) in [
        (RESERVE, "", 400, "lines"),
        (RESERVE, "{", 400, "EOF"),
        (RESERVE, &deep, 400, "lines"),
        (RESERVE, r#"{"lines":[]}"#, 400, "at least one line"),
        (RESERVE, r#"{"lines":[{"item":"hat","quantity":0}]}"#, 400, "at least 1"),
        (RESERVE, r#"{"lines":[{"item":"hat","quantity":1.5}]}"#, 400, "lines[0].quantity"),
        (RESERVE, r#"{"lines":[{"item":"","quantity":1}]}"#, 400, "empty"),
        (RESERVE, r#"{"lines":[{"item":"hat","quantity":1}],"ttl":5}"#, 400, "ttl_seconds"),
        (RESERVE, r#"{"lines":[{"item":"hat","quantity":1}],"ttl_seconds":-1}"#, 400, "366 days"),
        (RESERVE, r#"{"lines":[{"item":"hat","quantity":1}],"ttl_seconds":1e300}"#, 400, "366 days"),
        (&long_id, CART, 400, "255"),
        ("PUT /v1/shops/1/reservations/a?ttl_seconds=5", CART, 400, "takes no query"),
        ("PUT /v1/shops/one/reservations/a", CART, 400, "shop"),
        ("PUT /v1/shops/1/reservations/%FF", CART, 400, "UTF-8"),
        ("POST /v1/shops/1/reservations/a/claim", r#"{"lines":[]}"#, 400, "at least one line"),
        ("POST /v1/shops/1/reservations/a/release", CART, 400, "unknown field"),
        ("POST /v1/shops/1/stock/changes", r#"{"id":"x","item":"hat","set":1,"add":1}"#, 400, "one of"),
        ("POST /v1/shops/1/stock/changes", r#"{"item":"hat","add":1}"#, 400, "`id`"),
        ("GET /v1/shops/1/stock?limit=0", "", 400, "limit"),
        ("GET /v1/shops/1/stock?sku=hat", "", 400, "sku"),
        ("DELETE /v1/shops/1/reservations/a", "", 405, "openapi"),
        ("GET /v2", "", 404, "openapi"),
    ] {
        let answer = rig.send(request, JSON, body).await;
        assert!(
            answer.status == status && answer.json["detail"].as_str().unwrap().contains(cause),
            "{cause}: {answer:?}"
        );
    }
    assert_eq!(
        rig.raw(&format!("{RESERVE} HTTP/1.1\r\n{JSON}\r\nContent-Length: 9999999999\r\n\r\n")).await.status,
        413
    );
    let chunk = format!("100001\r\n{}\r\n", " ".repeat(0x10_0001));
    assert_eq!(
        rig.raw(&format!("{RESERVE} HTTP/1.1\r\n{JSON}\r\nTransfer-Encoding: chunked\r\n\r\n{chunk}")).await.status,
        413
    );
    assert_eq!(rig.call("GET /v1/shops/1/stock", Null).await.json["stock"][0]["available"], 5);
    assert_eq!(rig.send(RESERVE, JSON, &format!("\u{feff}{CART}\r\n")).await.status, 200);
}

#[tokio::test]
async fn a_web_page_cannot_drive_it() {
    let rig = Rig::stocked(Config::default(), 5).await;
    assert_eq!(rig.reserve("a", 1).await.status, 200);
    for headers in [
        "Host: localhost\r\nOrigin: https://page.example",
        "Host: localhost\r\nOrigin: null",
        "Host: localhost\r\nSec-Fetch-Site: same-site",
        "Host: page.example:8033",
        "Host: localhost.page.example",
    ] {
        for request in
            ["POST /v1/shops/1/reservations/a/claim", "OPTIONS /v1/shops/1/reservations/a", "GET /v1/shops/1/stock"]
        {
            let answer = rig.send(request, headers, "").await;
            assert!(answer.summary() == (403, "forbidden") && !answer.head.contains("access-control"), "{answer:?}");
        }
    }
    assert_eq!(
        rig.send("POST /v1/shops/1/reservations/a/claim", "Host: localhost\r\nContent-Type: text/plain", "{}")
            .await
            .status,
        415
    );
    let typed = rig.send("GET /v1/shops/1/reservations/a", "Host: [::1]:8033\r\nSec-Fetch-Site: none", "").await;
    assert_eq!(typed.json["state"], "held");
}

#[tokio::test]
async fn a_token_guards_all_but_the_probes() {
    let rig =
        Rig::start(Config { token: Some("\u{feff}0123456789abcdef\r\n".parse().unwrap()), ..Config::default() }).await;
    for (request, header, status) in [
        ("GET /v1/shops/1/stock", "Accept: */*", 401),
        ("GET /metrics", "Authorization: Bearer 0123456789abcde", 401),
        ("GET /openapi.json", "Authorization: Basic 0123456789abcdef", 401),
        ("GET /v1/shops/1/stock", "Authorization: bearer 0123456789abcdef", 200),
        ("GET /healthz", "Accept: */*", 200),
    ] {
        let answer = rig.send(request, &format!("Host: holdup.internal\r\n{header}"), "").await;
        assert_eq!(
            (answer.status, answer.head.contains("www-authenticate: bearer")),
            (status, status == 401),
            "{request}"
        );
    }
    rig.until_ready().await;
    assert!("short".parse::<Token>().is_err() && "sixteen or more with spaces".parse::<Token>().is_err());
}

#[tokio::test]
async fn the_token_for_metrics_opens_nothing_else() {
    let [token, metrics_token] = ["0123456789abcdef", "fedcba9876543210"].map(|text| text.parse().ok());
    let rig = Rig::start(Config { token, metrics_token, ..Config::default() }).await;
    for (request, sent, status) in [
        ("GET /metrics", "fedcba9876543210", 200),
        ("GET /metrics", "0123456789abcdef", 200),
        ("GET /metrics", "", 401),
        ("GET /v1/shops/1/stock", "fedcba9876543210", 401),
        ("POST /v1/shops/1/reservations/a/release", "fedcba9876543210", 401),
    ] {
        let answer = rig.send(request, &format!("Host: localhost\r\nAuthorization: Bearer {sent}"), "").await;
        assert_eq!(answer.status, status, "{request} with {sent}");
    }
}

#[tokio::test]
async fn it_does_not_listen_beyond_loopback_without_a_token() {
    let pod = MysqlPod::new("only", holdup_core::Config::from_url("mysql://app@127.0.0.1:1/shop").unwrap()).unwrap();
    let config = Config { listen: "0.0.0.0:0".parse().unwrap(), ..Config::default() };
    assert!(matches!(Server::bind(config, Pods::single(pod)).await, Err(StartError::NoToken(_))));
}
