//! The core beside a store that decides outside MySQL.

use std::time::{Duration, SystemTime};

use holdup_core::external::{Control, Deducted, Deduction, ExternalRecord, Puts, Tables, totals};
use holdup_core::{
    Amount, Cart, ChangeId, Config, Line, Location, ReservationId, Shop, ShopId, State, StockChange, Ttl,
};
use holdup_throwaway_servers::Mysql;

const SHOP: ShopId = ShopId(1);

async fn stocked(units: i64) -> (Shop, Tables) {
    let database = Mysql::shared().unwrap().create_database().await.unwrap();
    let config = Config::from_url(&database.url()).unwrap();
    holdup_core::migrate(&config).await.unwrap();
    let tables = Tables::open(config).unwrap();
    set_hats(&tables.inventory().shop(SHOP), units).await;
    (tables.inventory().shop(SHOP), tables)
}

async fn set_hats(shop: &Shop, units: i64) {
    let (id, item, location) = (ChangeId::random(), "hat".parse().unwrap(), Location::default());
    let change = StockChange { id, item, location, amount: Amount::Set(units), expect: None };
    assert!(!shop.change_stock(&change).await.unwrap().is_refusal());
}

fn hats(quantity: u32) -> Cart {
    Cart::new([("hat".parse().unwrap(), quantity)]).unwrap()
}

fn deduction(id: &str, quantity: u32) -> Deduction {
    let deadline = (SystemTime::now() + Duration::from_secs(600)).into();
    let line = Line { item: "hat".parse().unwrap(), location: Location::default(), quantity };
    let hold = ExternalRecord::held(&hats(quantity), vec![line], deadline);
    Deduction { id: id.parse().unwrap(), wanted: totals(&hold.lines), from: hold.lines.clone(), hold, epoch: 0 }
}

async fn on_hand(shop: &Shop) -> i64 {
    shop.stock(&"hat".parse().unwrap()).await.unwrap()[0].on_hand
}

#[tokio::test]
async fn every_claim_of_the_core_is_shared() {
    let (shop, tables) = stocked(100).await;
    let ids: Vec<ReservationId> = (0..60).map(|n| n.to_string().parse().unwrap()).collect();
    let checkout = async |id| {
        assert!(!shop.reserve(id, &hats(1), Ttl::default()).await.unwrap().is_refusal());
        assert!(!shop.claim(id).await.unwrap().is_refusal());
    };
    for id in &ids[..10] {
        checkout(id).await;
    }
    futures_util::future::join_all(ids[10..].iter().map(&checkout)).await;
    assert_eq!(tables.claims(SHOP, &ids).await.unwrap().len(), 60);
    assert!(matches!(tables.deduct(SHOP, deduction("7", 1)).await.unwrap(), Deducted::Claimed { .. }));
    assert_eq!(on_hand(&shop).await, 40);
}

#[tokio::test]
async fn an_outside_claim_is_deducted_once_and_filed_later() {
    let (shop, tables) = stocked(5).await;
    let id = "a".parse().unwrap();
    assert!(!shop.reserve(&id, &hats(1), Ttl::default()).await.unwrap().is_refusal());
    for (id, quantity) in [("a", 1), ("a", 1), ("b", 3)] {
        assert!(matches!(tables.deduct(SHOP, deduction(id, quantity)).await.unwrap(), Deducted::Claimed { .. }));
    }
    assert!(matches!(tables.deduct(SHOP, deduction("c", 2)).await.unwrap(), Deducted::SoldOut { .. }));
    assert!(shop.claim(&id).await.is_err());
    assert_eq!((on_hand(&shop).await, shop.audit().await.unwrap().problems), (1, vec![]));

    assert_eq!(tables.file_claims().await.unwrap(), 2);
    assert_eq!(shop.reservation(&id).await.unwrap().unwrap().state, State::Claimed);
    assert_eq!(shop.reserve(&"d".parse().unwrap(), &hats(2), Ttl::default()).await.unwrap().word(), "sold_out");
    assert_eq!((on_hand(&shop).await, shop.audit().await.unwrap().problems), (1, vec![]));
}

#[tokio::test]
async fn nothing_is_written_for_an_epoch_that_is_over() {
    let (shop, tables) = stocked(5).await;
    let next = Control { epoch: 1, fences_core: true, state: "next".into() };
    assert!(tables.swap_control(&Control::default(), &next).await.unwrap());
    assert!(
        !tables.swap_control(&Control::default(), &Control { state: "rival".into(), ..next.clone() }).await.unwrap()
    );
    assert_eq!(tables.control().await.unwrap().0, next);

    let Deduction { id, hold, .. } = deduction("a", 2);
    assert_eq!(tables.deduct(SHOP, deduction("a", 2)).await.unwrap(), Deducted::Fenced);
    let holds = [(SHOP, [(id.clone(), Some(hold))].into())].into();
    assert!(!tables.put(&holds, 0).await.unwrap());
    assert_eq!((on_hand(&shop).await, shop.reservation(&id).await.unwrap()), (5, None));
    assert!(tables.put(&holds, 1).await.unwrap());
    assert!(shop.claim(&id).await.is_err());
    assert!(tables.swap_control(&next, &Control { epoch: 2, ..Control::default() }).await.unwrap());
    assert_eq!(shop.claim(&id).await.unwrap().word(), "claimed");
    assert_eq!((on_hand(&shop).await, shop.audit().await.unwrap().problems), (3, vec![]));
}

#[tokio::test]
async fn reads_and_writes_that_span_shops_keep_each_shops_rows_apart() {
    let (_, tables) = stocked(0).await;
    // Each shop has the same ids, and quantities of its own. Shop 1 has no stock to find.
    let shops =
        || (2..40).map(|number| (tables.inventory().shop(ShopId(number.into())), ShopId(number.into()), number));
    let ids: [ReservationId; 3] = ["gone", "held", "sold"].map(|id| id.parse().unwrap());
    let mut puts = Puts::new();
    for (shop, id, number) in shops() {
        set_hats(&shop, (2 * number).into()).await;
        assert!(!shop.reserve(&ids[0], &hats(1), Ttl::default()).await.unwrap().is_refusal());
        assert!(matches!(tables.deduct(id, deduction("sold", number)).await.unwrap(), Deducted::Claimed { .. }));
        puts.insert(id, [(ids[0].clone(), None), (ids[1].clone(), Some(deduction("held", number).hold))].into());
    }
    assert!(tables.put(&puts, 0).await.unwrap());
    assert_eq!((tables.file_claims().await.unwrap(), tables.file_claims().await.unwrap()), (38, 0));

    let checks = shops().map(async |(shop, id, number)| {
        let (holds, nothing, counts) =
            tokio::try_join!(tables.holds(id, &ids), tables.holds(SHOP, &ids), tables.counts_page(id, None, 9))
                .unwrap();
        let holds: Vec<_> = holds.values().map(|hold| (hold.state, hold.lines[0].quantity)).collect();
        assert_eq!(holds, [(State::Held, number), (State::Claimed, number)]);
        assert_eq!((nothing.len(), counts.len(), counts[0].on_hand), (0, 1, number.into()));
        assert_eq!(shop.reserve(&ids[0], &hats(1), Ttl::default()).await.unwrap().word(), "sold_out");
        assert_eq!(shop.audit().await.unwrap().problems, []);
    });
    futures_util::future::join_all(checks).await;
}
