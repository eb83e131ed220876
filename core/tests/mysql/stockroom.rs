//! Transfers, removal, and what the history says of them.

use futures_util::future::join_all;
use holdup_core::*;

use crate::rig::*;

fn because(reason: &str) -> ChangeOptions {
    ChangeOptions { reason: Some(reason.parse().unwrap()), ..ChangeOptions::default() }
}

#[tokio::test]
async fn a_transfer_moves_only_units_that_nobody_holds() {
    let rig = Rig::new().await;
    rig.set("hat@east", 9).await;
    rig.reserve("live", "hat=2").await;
    rig.lapse("lapsed", &cart("hat=3")).await;
    rig.floor("hat@east", -5).await;
    assert_eq!(rig.transfer("hat@east", 8, "west").await, TransferOutcome::Insufficient { free: 7 });
    assert_eq!(rig.transfer("cap@east", 1, "west").await, TransferOutcome::Insufficient { free: 0 });
    assert_eq!((rig.counts("hat").await.as_str(), rig.shop.locations().await.unwrap().len()), ("9/2/12", 1));

    // Safety stock, and stock that is not for sale, can be moved too.
    rig.floor("hat@east", 6).await;
    rig.ship("east", None, false).await;
    rig.ship("west", None, true).await;
    assert_eq!(
        rig.transfer("hat@east", 7, "west").await,
        TransferOutcome::Transferred { from_on_hand: 2, to_on_hand: 7 }
    );
    assert_eq!([rig.order("live").await, rig.counts("hat").await], ["ok", "0/0/0 7/0/7"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_transfer_is_made_once_and_bad_ones_name_their_fault() {
    let clients = Rig::several(2).await;
    let (rig, options) = (&clients[0], ChangeOptions::default());
    rig.set("hat@east", 6).await;
    let van = transfer("hat@east", 6, "west");
    let tries = join_all((0..6).map(|n| clients[n % 2].shop.transfer(&van, &options))).await;
    assert_eq!(tries, vec![Ok(TransferOutcome::Transferred { from_on_hand: 0, to_on_hand: 6 }); 6]);
    for other in [Transfer { quantity: 5, ..van.clone() }, Transfer { to: location("north"), ..van.clone() }] {
        assert_eq!(rig.shop.transfer(&other, &options).await, Ok(TransferOutcome::Conflict));
    }
    for (quantity, to, fault) in [(0, "east", "1 to"), (1, "west", "two locations"), (1, "East", "spell them alike")] {
        let error = rig.shop.transfer(&transfer("hat@west", quantity, to), &options).await.unwrap_err();
        assert!(matches!(error, Error::Invalid(_)) && error.to_string().contains(fault), "{error}");
    }
    assert_eq!(rig.counts("hat").await, "0/0/0 6/0/6");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_removed_item_is_off_sale_and_out_of_listings_until_it_is_stocked_again() {
    let rig = Rig::new().await;
    for place in ["hat@east", "hat@west", "cap@east"] {
        rig.set(place, 9).await;
    }
    rig.floor("hat@west", 2).await;
    rig.reserve("live", "hat=2").await;
    rig.lapse("lapsed", &cart("hat=1")).await;
    assert_eq!(rig.remove("hat").await, RemoveOutcome::Held { held: 2 });
    assert_eq!([rig.order("live").await, rig.restock("refund", "hat@east", 1).await], ["ok", "ok"]);
    assert_eq!(rig.remove("hat@west").await, RemoveOutcome::Removed { locations: 1 });
    assert_eq!(rig.counts("hat").await, "8/0/8");
    for locations in [1, 0] {
        assert_eq!(rig.remove("hat").await, RemoveOutcome::Removed { locations });
    }

    let ReserveOutcome::SoldOut { short } = rig.shop.reserve(&id("new"), &cart("hat=1"), long()).await.unwrap() else {
        panic!()
    };
    assert!(short[0].unknown_item);
    assert_eq!(rig.claim("lapsed").await, "sold_out");
    assert_eq!(
        [rig.restock("refund", "hat@east", 1).await, rig.restock("later", "hat@east", 1).await],
        ["ok", "not_found"]
    );
    assert_eq!(rig.shop.stock_page(None, 9).await.unwrap().len(), 1);
    assert_eq!(rig.sql::<String>("SELECT item FROM stock_levels").await, ["cap"]);
    rig.assert_consistent().await;

    rig.set("hat@west", 3).await;
    assert_eq!([rig.restock("later", "hat@west", 1).await, rig.counts("hat").await], ["ok", "4/0/4"]);
    let history = rig.shop.movements(&item("hat"), &location("west"), None, 9).await.unwrap();
    let history = Vec::from_iter(history.iter().map(|movement| (movement.cause.word(), movement.delta)));
    assert_eq!(history, [("add", 1), ("set", 3), ("remove", -9), ("floor", 0), ("set", 9)]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn requests_from_before_a_removal_do_not_bring_the_item_back() {
    let rig = Rig::new().await;
    let first = StockChange { location: Location::default(), ..change("hat", Amount::Add(5)) };
    assert!(!rig.shop.change_stock(&first).await.unwrap().is_refusal());
    rig.set("hat@east", 1).await;
    assert!(!rig.remove("hat@default").await.is_refusal());
    assert_eq!(rig.shop.change_stock(&first).await, Ok(StockOutcome::Changed { on_hand: 5 }));
    let another = rig.shop.change_stock(&StockChange { id: ChangeId::random(), ..first }).await;
    assert!(matches!(another, Err(Error::Invalid(_))), "{another:?}");

    let import =
        async |count| rig.shop.import(&Import::new(ChangeId::random(), vec![count]).unwrap(), |_| {}).await.unwrap();
    let unedited = StockCount { basis: Basis::IfNew, ..count("hat", 5, None) };
    assert_eq!(import(unedited).await, ImportOutcome::Imported { created: 0, changed: 0, unchanged: 1 });
    assert_eq!([import(count("hat", 6, Some(5))).await.word(), &rig.counts("hat").await], ["stale", "1/0/1"]);
    assert_eq!(import(count("hat", 6, None)).await, ImportOutcome::Imported { created: 1, changed: 0, unchanged: 0 });
    assert_eq!(rig.counts("hat").await, "6/0/6 1/0/1");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn the_history_has_reasons_references_and_both_ends_of_a_transfer() {
    const TEXT: &str = "it's \"wet\" \\ 🙂\n";
    let rig = Rig::new().await;
    let received = change("hat@east", Amount::Add(9));
    assert!(!rig.shop.change_stock_with(&received, &because(TEXT)).await.unwrap().is_refusal());
    assert_eq!(rig.shop.change_stock_with(&received, &because("other")).await, Ok(StockOutcome::Conflict));
    assert!(!rig.shop.transfer(&transfer("hat@east", 4, "west"), &because("van")).await.unwrap().is_refusal());
    rig.floor("hat@east", 1).await;
    // A reservation may have the id of a change.
    let (name, referenced) = (received.id.as_str(), cart("hat=1").with_reference(TEXT.parse().ok()));
    assert!(!rig.shop.reserve(&id(name), &referenced, long()).await.unwrap().is_refusal());
    assert_eq!([rig.reserve(name, "hat=1").await, &rig.order(name).await], ["conflict", "ok"]);
    assert_eq!(rig.shop.reservation(&id(name)).await.unwrap().unwrap().reference, TEXT.parse().ok());

    let history = rig.shop.history(&item("hat"), None, None, 9).await.unwrap();
    let notes = history.iter().map(|entry| serde_json::json!([entry.movement.cause, entry.movement.note]));
    let van = serde_json::json!(["transfer", { "reason": "van", "from": "east", "to": "west" }]);
    assert_eq!(
        serde_json::Value::from_iter(notes),
        serde_json::json!([["claim", { "reservation_reference": TEXT }], ["floor", { "floor": 1 }], van, van, ["add", { "reason": TEXT }]])
    );
}

#[tokio::test]
async fn an_audit_finds_what_was_changed_by_hand_and_repairs_what_it_can() {
    let rig = Rig::new().await;
    for (shop, (damage, kind, remains)) in (1..).zip([
        ("UPDATE inventory_ledger SET floor = 8", "pool", false),
        ("UPDATE inventory_ledger SET floor = -2", "sale", false),
        ("UPDATE inventory_ledger SET is_removed = TRUE", "sale", false),
        ("DELETE FROM inventory_locations", "unlisted_location", false),
        ("UPDATE inventory_movements SET cause = IF(delta < 0, 'add', cause)", "transfers", true),
    ]) {
        let rig = Rig { shop: rig.inventory.shop(ShopId(shop)), ..rig.clone() };
        rig.set("hat@east", 10).await;
        assert!(!rig.transfer("hat@east", 1, "west").await.is_refusal());
        rig.reserve("a", "hat=1").await;
        rig.sql::<u8>(&format!("{damage} WHERE shop_id = {shop}")).await;
        let problems = serde_json::to_string(&rig.shop.audit().await.unwrap().problems).unwrap();
        assert!(problems.contains(&format!("\"kind\":\"{kind}\"")), "{damage}: {problems}");
        assert_eq!(rig.shop.repair().await.unwrap().is_consistent(), !remains, "{damage}");
    }
}

#[tokio::test]
async fn a_removal_forgets_no_pre_order_and_a_late_refund_does_not_undo_it() {
    let rig = Rig::new().await;
    rig.floor("hat", -5).await;
    assert_eq!([rig.reserve("early", "hat=4").await, &*rig.order("early").await], ["reserved", "ok"]);
    assert_eq!((rig.remove("hat").await, &*rig.counts("hat").await), (RemoveOutcome::Owed { owed: 4 }, "-4/0/1"));
    rig.set("hat", 0).await;
    assert_eq!(rig.remove("hat").await, RemoveOutcome::Removed { locations: 1 });
    let refund = rig.shop.change_stock(&change("hat", Amount::Add(1))).await.unwrap_err();
    assert!(refund.to_string().contains("was removed"), "{refund}");
    assert_eq!(rig.counts("hat").await, "");
}

#[tokio::test]
async fn a_buyer_who_changes_the_cart_keeps_its_units_past_a_floor_or_a_closing() {
    let rig = Rig::new().await;
    rig.set("hat@east", 5).await;
    rig.set("cap@west", 5).await;
    rig.reserve("a", "cap=2 hat=2").await;
    rig.floor("hat@east", 5).await;
    rig.ship("west", None, false).await;
    for (lines, outcome) in [("cap=2 hat=1", "reserved"), ("cap=1 hat=2", "sold_out"), ("cap=3", "sold_out")] {
        assert_eq!(rig.replace("a", lines).await, outcome, "{lines}");
    }
    assert_eq!([rig.order("a").await, rig.counts("hat").await, rig.counts("cap").await], ["ok", "4/0/0", "3/0/0"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn goods_for_a_misspelt_closed_location_do_not_go_on_sale() {
    let rig = Rig::new().await;
    rig.set("hat@east", 5).await;
    rig.ship("Damaged", None, false).await;
    let error = rig.shop.transfer(&transfer("hat@east", 2, "Damagd"), &ChangeOptions::default()).await.unwrap_err();
    assert!(error.to_string().contains("no location \"Damagd\""), "{error}");
    assert!(!rig.transfer("hat@east", 2, "Damaged").await.is_refusal());
    assert_eq!(rig.counts("hat").await, "2/0/0 3/0/3");
}
