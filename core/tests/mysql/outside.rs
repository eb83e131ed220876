//! The core beside a store that decides outside MySQL.

use std::time::{Duration, SystemTime};

use holdup_core::outside::{Books, Control, Deducted, Deduction, Hold};
use holdup_core::{
    Amount, Cart, ChangeId, Config, Inventory, Location, ReservationId, Shop, ShopId, State, StockChange, Ttl,
};
use holdup_servers::Mysql;

const SHOP: ShopId = ShopId(1);

async fn stocked(units: i64) -> (Shop, Books) {
    let database = Mysql::shared().unwrap().create_database().await.unwrap();
    let mut config = Config::from_url(&database.url()).unwrap();
    config.shares_claims = true;
    holdup_core::migrate(&config).await.unwrap();
    let inventory = Inventory::connect(config).await.unwrap();
    let (id, item, location) = (ChangeId::random(), "hat".parse().unwrap(), Location::default());
    let change = StockChange { id, item, location, amount: Amount::Set(units), expect: None };
    assert!(!inventory.shop(SHOP).change_stock(&change).await.unwrap().is_refusal());
    (inventory.shop(SHOP), Books::new(inventory))
}

fn hats(quantity: u32) -> Cart {
    Cart::new([("hat".parse().unwrap(), quantity)]).unwrap()
}

fn deduction(id: &str, quantity: u32) -> Deduction {
    let deadline = (SystemTime::now() + Duration::from_secs(600)).into();
    let hold = Hold::of(&hats(quantity), deadline, |_| [(Location::default(), 1_000)].into()).unwrap();
    Deduction { id: id.parse().unwrap(), wanted: Hold::totals(&hold.lines), from: hold.lines.clone(), hold, epoch: 0 }
}

async fn on_hand(shop: &Shop) -> i64 {
    shop.stock(&"hat".parse().unwrap()).await.unwrap()[0].on_hand
}

#[tokio::test]
async fn every_claim_of_the_core_is_shared() {
    let (shop, books) = stocked(100).await;
    let ids: Vec<ReservationId> = (0..60).map(|n| n.to_string().parse().unwrap()).collect();
    let checkout = async |id| {
        assert!(!shop.reserve(id, &hats(1), Ttl::default()).await.unwrap().is_refusal());
        assert!(!shop.claim(id).await.unwrap().is_refusal());
    };
    for id in &ids[..10] {
        checkout(id).await;
    }
    futures_util::future::join_all(ids[10..].iter().map(&checkout)).await;
    assert_eq!(books.claims(SHOP, &ids).await.unwrap().len(), 60);
    assert!(matches!(books.deduct(SHOP, deduction("7", 1)).await.unwrap(), Deducted::Claimed { .. }));
    assert_eq!(on_hand(&shop).await, 40);
}

#[tokio::test]
async fn an_outside_claim_is_deducted_once_and_filed_later() {
    let (shop, books) = stocked(5).await;
    let id = "a".parse().unwrap();
    assert!(!shop.reserve(&id, &hats(1), Ttl::default()).await.unwrap().is_refusal());
    for (id, quantity) in [("a", 1), ("a", 1), ("b", 3)] {
        assert!(matches!(books.deduct(SHOP, deduction(id, quantity)).await.unwrap(), Deducted::Claimed { .. }));
    }
    assert!(matches!(books.deduct(SHOP, deduction("c", 2)).await.unwrap(), Deducted::SoldOut { .. }));
    assert!(shop.claim(&id).await.is_err());
    assert_eq!((on_hand(&shop).await, shop.audit().await.unwrap().problems), (1, vec![]));

    assert_eq!(books.file_claims(SHOP).await.unwrap(), 2);
    assert_eq!(shop.reservation(&id).await.unwrap().unwrap().state, State::Claimed);
    assert_eq!(shop.reserve(&"d".parse().unwrap(), &hats(2), Ttl::default()).await.unwrap().word(), "sold_out");
    assert_eq!((on_hand(&shop).await, shop.audit().await.unwrap().problems), (1, vec![]));
}

#[tokio::test]
async fn nothing_is_written_for_an_epoch_that_is_over() {
    let (shop, books) = stocked(5).await;
    let next = Control { epoch: 1, fences_core: true, state: "next".into() };
    assert!(books.swap_control(&Control::default(), &next).await.unwrap());
    assert!(
        !books.swap_control(&Control::default(), &Control { state: "rival".into(), ..next.clone() }).await.unwrap()
    );
    assert_eq!(books.control().await.unwrap().0, next);

    let Deduction { id, hold, .. } = deduction("a", 2);
    assert_eq!(books.deduct(SHOP, deduction("a", 2)).await.unwrap(), Deducted::Fenced);
    let holds = [(id.clone(), Some(hold))];
    assert!(!books.put(SHOP, &holds, 0).await.unwrap());
    assert_eq!((on_hand(&shop).await, shop.reservation(&id).await.unwrap()), (5, None));
    assert!(books.put(SHOP, &holds, 1).await.unwrap());
    assert!(shop.claim(&id).await.is_err());
    assert!(books.swap_control(&next, &Control { epoch: 2, ..Control::default() }).await.unwrap());
    assert_eq!(shop.claim(&id).await.unwrap().word(), "claimed");
    assert_eq!((on_hand(&shop).await, shop.audit().await.unwrap().problems), (3, vec![]));
}
