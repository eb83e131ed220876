use std::time::Duration;

use holdup_core::Config;
use holdup_workload::CancellationToken;
use holdup_workload::shop::{Storefront, Traffic};

use crate::{database, query, tables};

#[tokio::test]
async fn the_books_balance_until_an_order_is_forged() {
    let database = database().await;
    let visit = async |shop: &Storefront| {
        let orders = format!("{}orders", shop.config().table_prefix);
        let closing = CancellationToken::new();
        let close_after_some_orders = async {
            while query::<u64>(&database, &format!("SELECT COUNT(*) FROM {orders}")).await[0] < 20 {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            closing.cancel();
            Ok(())
        };
        let traffic = Traffic { payment_time: Duration::from_millis(5), ..Traffic::default() };
        tokio::try_join!(shop.trade(traffic, &closing), close_after_some_orders).unwrap();

        let books = shop.books().await.unwrap();
        assert!(books.balance() && books.sales.iter().map(|sales| sales.ordered).sum::<u64>() >= 20, "{books:?}");

        query::<u8>(&database, &format!("INSERT INTO {orders} VALUES (1000000, 'mug', 0, TRUE)")).await;
        let books = shop.books().await.unwrap();
        assert!(!books.balance() && books.oversold == 1, "{books:?}");
    };
    Storefront::open(&Config::from_url(&database.url()).unwrap(), visit).await.unwrap();
    assert_eq!(tables(&database).await, [""; 0]);
}
