//! Which location ships: priorities, locations that do not sell, and carts that must stay together.

use holdup_core::*;

use crate::rig::*;

fn places(lines: &[Line]) -> String {
    Vec::from_iter(lines.iter().map(|line| format!("{}={}@{}", line.item, line.quantity, line.location))).join(" ")
}

async fn reserve(rig: &Rig, name: &str, cart: &Cart) -> String {
    match rig.shop.reserve(&id(name), cart, long()).await.unwrap() {
        ReserveOutcome::Reserved { lines, .. } => places(&lines),
        refusal => refusal.word().to_owned(),
    }
}

async fn claim(rig: &Rig, name: &str) -> String {
    match rig.shop.claim(&id(name)).await.unwrap() {
        ClaimOutcome::Claimed { lines } => places(&lines),
        refusal => refusal.word().to_owned(),
    }
}

#[tokio::test]
async fn locations_ship_by_priority_and_then_by_name() {
    let rig = Rig::new().await;
    rig.ship("main", Some(1), true).await;
    for at in ["annex", "back", "damaged", "main", "outlet"] {
        rig.set(&format!("hat@{at}"), 2).await;
    }
    rig.ship("outlet", Some(-1), true).await;
    rig.ship("damaged", Some(-5), false).await;
    let names = Vec::from_iter(rig.shop.locations().await.unwrap().into_iter().map(|found| found.location.to_string()));
    assert_eq!(names, ["damaged", "outlet", "main", "annex", "back"]);

    rig.lapse("late", &cart("hat=2")).await;
    assert_eq!(reserve(&rig, "a", &cart("hat=1")).await, "hat=1@outlet");
    assert_eq!(claim(&rig, "late").await, "hat=2@main");
    let listed = |at: &[&str]| cart("hat=1").ship_from(at.iter().copied().map(location)).unwrap();
    assert_eq!(reserve(&rig, "b", &listed(&["damaged"])).await, "sold_out");
    assert_eq!(reserve(&rig, "b", &listed(&["damaged", "back", "outlet"])).await, "hat=1@back");
    assert_eq!(reserve(&rig, "c", &cart("hat=4")).await, "hat=1@outlet hat=2@annex hat=1@back");
    assert_eq!(reserve(&rig, "d", &cart("hat=1")).await, "sold_out");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_location_that_closes_serves_its_live_holds_and_nobody_else() {
    let rig = Rig::new().await;
    rig.set("hat@east", 50).await;
    for name in ["order", "claim"] {
        rig.reserve(name, "hat=1").await;
    }
    rig.lapse("late", &cart("hat=1")).await;
    rig.ship("east", None, false).await;
    assert_eq!([rig.reserve("new", "hat=1").await, rig.reserve("order", "hat=1").await], ["sold_out", "reserved"]);
    assert_eq!([&*rig.order("late").await, rig.claim("late").await], ["expired", "sold_out"]);
    assert_eq!([&*rig.order("order").await, rig.claim("claim").await], ["ok", "claimed"]);
    assert_eq!(rig.sql::<(i64, i64)>("SELECT on_hand, available FROM stock_levels").await, [(48, 0)]);
    rig.ship("east", None, true).await;
    assert_eq!([rig.claim("late").await, &rig.counts("hat").await], ["claimed", "47/0/47"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_change_of_settings_leaves_the_others_and_is_applied_once() {
    let rig = Rig::new().await;
    let set = async |change: &LocationChange| rig.shop.set_location(change, SimilarLocations::Refuse).await;
    let changed = |priority, sells| Ok(LocationOutcome::Changed { shipping: Shipping { priority, sells } });
    let close =
        LocationChange { id: ChangeId::random(), location: location("east"), priority: None, sells: Some(false) };
    let rank = LocationChange { id: ChangeId::random(), priority: Some(Some(3)), sells: None, ..close.clone() };
    assert_eq!([set(&close).await, set(&rank).await], [changed(None, false), changed(Some(3), false)]);
    rig.ship("east", None, true).await;
    assert_eq!(set(&close).await, changed(None, false));
    assert_eq!(set(&LocationChange { priority: Some(None), ..close.clone() }).await, Ok(LocationOutcome::Conflict));
    let misspelt = LocationChange { id: ChangeId::random(), location: location("East"), ..close };
    assert!(matches!(set(&misspelt).await, Err(Error::Invalid(_))));
    assert_eq!(
        rig.shop.locations().await.unwrap(),
        [LocationSettings { location: location("east"), shipping: Shipping::default() }]
    );
}

#[tokio::test]
async fn a_bundle_ships_whole_from_one_location_also_when_it_has_to_move() {
    let rig = Rig::new().await;
    for (place, units) in [("cap@a", 99), ("hat@b", 99), ("cap@c", 6), ("hat@c", 6), ("cap@d", 2), ("hat@d", 2)] {
        rig.set(place, units).await;
    }
    let bundle = cart("cap=2 hat=2").one_location();
    for name in ["first", "second", "third"] {
        assert_eq!(reserve(&rig, name, &bundle).await, "cap=2@c hat=2@c");
    }
    let outcome = rig.shop.reserve(&id("large"), &cart("cap=3 hat=2").one_location(), long()).await.unwrap();
    assert_eq!(outcome, ReserveOutcome::SoldOut { short: vec![Shortage::new(&item("cap"), 3, 2)] });

    rig.set("hat@c", 2).await;
    assert_eq!(claim(&rig, "first").await, "cap=2@c hat=2@c");
    assert_eq!(claim(&rig, "second").await, "cap=2@d hat=2@d");
    assert_eq!([rig.order("third").await, reserve(&rig, "third", &bundle).await], ["expired", "sold_out"]);
    assert_eq!(claim(&rig, "third").await, "sold_out");
    rig.assert_consistent().await;
}
