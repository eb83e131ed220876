use holdup_core::Config;
use holdup_workload::sale::Sale;
use holdup_workload::{CancellationToken, Error};

use crate::{database, tables};

#[tokio::test]
async fn exactly_the_stock_is_sold() {
    let database = database().await;
    let sale = Sale { units: 1100, buyers: 3000, at_once: 64 };
    let mut report = sale.run(&Config::from_url(&database.url()).unwrap(), &CancellationToken::new()).await.unwrap();
    assert_eq!((report.sold, report.sold_out, report.on_hand), (1100, 1900, 0));
    assert!(report.is_exact());
    assert_eq!(tables(&database).await, [""; 0]);

    report.sold += 1;
    assert!(!report.is_exact());
}

#[tokio::test]
async fn an_interrupted_sale_leaves_no_tables() {
    let database = database().await;
    let stop = CancellationToken::new();
    stop.cancel();
    let result = Sale { units: 1, buyers: 2, at_once: 1 }.run(&Config::from_url(&database.url()).unwrap(), &stop).await;
    assert!(matches!(result, Err(Error::Interrupted)), "{result:?}");
    assert_eq!(tables(&database).await, [""; 0]);
}
