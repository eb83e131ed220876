use futures_util::future::join_all;
use holdup_core::mysql_async::IsolationLevel::RepeatableRead;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::mysql_async::{Row, Transaction};

use crate::recipe::{self, DRIFT, GUARD, adjust, backfill, sell, take};
use crate::rig::*;

const SKUS: [&str; 3] = ["cap", "hat", "mütze"];

async fn committed<T>(rig: &Rig, work: impl AsyncFn(&mut Transaction<'_>) -> recipe::Result<T>) -> T {
    let mut connection = rig.connection().await;
    let mut transaction = begin(&mut connection, RepeatableRead).await;
    let value = work(&mut transaction).await.unwrap();
    transaction.commit().await.map(|()| value).unwrap()
}

async fn drift(rig: &Rig) -> Vec<(String, i64, Option<i64>)> {
    rig.sql(DRIFT).await
}

#[tokio::test]
async fn a_shop_moves_its_stock_to_the_ledger_while_it_trades() {
    let rig = &Rig::new().await;
    let shop = &rig.shop;
    rig.sql::<Row>(
        "CREATE TABLE products (sku VARCHAR(64) PRIMARY KEY, quantity INT NOT NULL); \
         INSERT INTO products VALUES ('cap', 20), ('hat', 20), ('mütze', 20); \
         ALTER TABLE products ADD in_ledger BOOLEAN NOT NULL DEFAULT FALSE",
    )
    .await;

    rig.sql::<Row>(GUARD).await;

    // The backfill runs twice, in the middle of each product's deliveries.
    let deliveries = SKUS.map(async |sku| {
        let step = async |n| match n {
            4 | 7 => committed(rig, async |tx| backfill(shop, tx, sku).await).await,
            _ => committed(rig, async |tx| adjust(shop, tx, &format!("delivery:{sku}:{n}"), sku, 1).await).await,
        };
        join_all((0..12).map(step)).await;
    });
    join_all(deliveries).await;
    assert_eq!(join_all(SKUS.map(|sku| rig.counts(sku))).await, ["30/0/30"; 3]);

    // Checkouts, each with a refund whose webhook comes twice, watched by the drift check.
    let checkout = async |n| {
        let order = format!("order-{n}");
        assert_eq!(rig.reserve(&order, "cap=1 mütze=2").await, "reserved");
        for _ in 0..2 {
            assert!(committed(rig, async |tx| sell(shop, tx, &id(&order), &["cap", "mütze"]).await).await);
            committed(rig, async |tx| adjust(shop, tx, &format!("refund:{n}:mütze"), "mütze", 1).await).await;
            assert_eq!(drift(rig).await, []);
        }
    };
    join_all((0..10).map(checkout)).await;
    assert_eq!(rig.sql::<i64>("SELECT quantity FROM products ORDER BY sku").await, [20, 30, 20]);
    rig.assert_consistent().await;

    // A product that is made again under an old name, and a rush on the present checkout.
    for _ in 0..2 {
        rig.sql::<Row>("REPLACE INTO products VALUES ('pin', 5, FALSE)").await;
        committed(rig, async |tx| backfill(shop, tx, "pin").await).await;
        let rush = join_all((0..8).map(|_| committed(rig, async |tx| take(shop, tx, "pin", 2).await))).await;
        assert_eq!((rush.iter().filter(|has| **has).count(), rig.counts("pin").await.as_str()), (2, "1/0/1"));
    }

    let missed_writer = "UPDATE products SET quantity = 29 WHERE sku = 'hat'";
    let refusal = rig.connection().await.query_drop(missed_writer).await.unwrap_err();
    assert!(refusal.to_string().contains("use adjust"), "{refusal}");
    rig.sql::<Row>(&format!("DROP TRIGGER ledger_owns_quantity; {missed_writer}")).await;
    assert_eq!(drift(rig).await, [("hat".to_owned(), 29, Some(30))]);
    committed(rig, async |tx| adjust(shop, tx, "drift:hat", "hat", 29 - 30).await).await;
    assert_eq!((drift(rig).await, rig.counts("hat").await.as_str()), (Vec::new(), "29/0/29"));
}

#[test]
fn the_page_quotes_the_code_that_is_tested() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/existing-inventory.md")).unwrap();
    let functions: Vec<_> = include_str!("recipe.rs").split("\n\n").filter(|part| part.contains("async fn")).collect();
    assert_eq!(functions.len(), 7);
    for code in functions {
        assert!(page.contains(&code.replace("pub(crate) ", "")), "{code}");
    }
    for sql in [GUARD, DRIFT] {
        assert!(page.contains(sql.replace("\n    ", "\n").trim()), "{sql}");
    }
}
