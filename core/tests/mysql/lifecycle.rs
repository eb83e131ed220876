use std::time::Duration;

use futures_util::future::join_all;
use holdup_core::*;

use crate::rig::*;

fn places(lines: &[Line]) -> Vec<(&str, u32)> {
    lines.iter().map(|line| (line.location.as_str(), line.quantity)).collect()
}

#[tokio::test]
async fn reserve_claim_and_release() {
    let rig = Rig::new().await;
    rig.set("hat", 10).await;
    assert_eq!([rig.reserve("a", "hat=3").await, rig.reserve("b", "hat=2").await], ["reserved"; 2]);
    assert_eq!(rig.counts("hat").await, "10/5/5");
    assert_eq!([rig.claim("a").await, rig.release("b").await], ["claimed", "released"]);
    assert_eq!(rig.counts("hat").await, "7/0/7");

    assert_eq!([rig.claim("a").await, rig.release("b").await], ["claimed", "released"]);
    assert_eq!([rig.release("a").await, rig.claim("b").await], ["already_claimed", "already_released"]);
    assert_eq!([rig.claim("c").await, rig.release("c").await], ["not_found"; 2]);
    assert_eq!(rig.reserve("a", "hat=3").await, "already_claimed");
    assert_eq!(rig.reserve("b", "hat=7").await, "reserved");
    assert_eq!(rig.counts("hat").await, "7/7/0");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_refusal_lists_every_short_line_and_leaves_no_record() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    rig.set("cap", 1).await;
    let short = |name, wanted, available| Shortage::new(&item(name), wanted, available);
    assert_eq!(
        rig.shop.reserve(&id("a"), &cart("hat=2 cap=2 unknown=1"), long()).await.unwrap(),
        ReserveOutcome::SoldOut {
            short: vec![short("cap", 2, 1), Shortage { unknown_item: true, ..short("unknown", 1, 0) }]
        }
    );
    assert_eq!((rig.state("a").await, rig.counts("hat").await.as_str()), (None, "5/0/5"));
}

#[tokio::test]
async fn a_repeated_reserve_gives_the_same_answer() {
    let rig = Rig::new().await;
    rig.set("hat", 3).await;
    let (a, hats) = (id("a"), cart("hat=3"));
    let outcomes = join_all((0..8).map(|_| rig.shop.reserve(&a, &hats, long()))).await;
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]) && !outcomes[0].clone().unwrap().is_refusal());
    assert_eq!(rig.reserve("a", "hat=2 hat=1").await, "reserved");
    assert_eq!(rig.reserve("a", "hat=2").await, "conflict");
    assert_eq!(rig.shop.reserve(&a, &hats.no_split(), long()).await.unwrap().word(), "conflict");
    assert_eq!(rig.counts("hat").await, "3/3/0");
}

#[tokio::test]
async fn orders_may_be_larger_than_the_pool() {
    let rig = Rig::new().await;
    rig.set("hat", 50_000).await;
    assert_eq!([rig.reserve("a", "hat=4500").await, rig.reserve("b", "hat=45500").await], ["reserved"; 2]);
    assert_eq!(rig.reserve("c", "hat=1").await, "sold_out");
    rig.release("b").await;
    assert_eq!(rig.counts("hat").await, "50000/4500/45500");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn the_largest_cart_with_the_longest_names_goes_through() {
    let rig = Rig::new().await;
    let names: Vec<_> = (0..limits::CART_LINES).map(|n| format!("{n:\u{1}>255}")).collect();
    let counts = names.iter().map(|name| count(name, limits::QUANTITY.into(), None));
    let import = Import::new(ChangeId::random(), counts.collect()).unwrap();
    assert!(!rig.shop.import(&import, |_| {}).await.unwrap().is_refusal());
    let huge = Cart::new(names.iter().map(|name| (item(name), limits::QUANTITY))).unwrap();
    assert_eq!(rig.shop.reserve(&id("a"), &huge, long()).await.unwrap().word(), "reserved");
    assert_eq!(rig.shop.reserve(&id("b"), &huge, long()).await.unwrap().word(), "sold_out");
    assert_eq!(rig.claim("a").await, "claimed");
    assert_eq!(rig.counts(&names[7]).await, "0/0/0");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn lines_go_to_the_listed_locations_in_order() {
    let rig = Rig::new().await;
    for (place, units) in [("hat@east", 2), ("hat@overseas", 9), ("hat@west", 2)] {
        rig.set(place, units).await;
    }
    let near = |lines| cart(lines).ship_from(["west", "nowhere", "east"].map(location)).unwrap();
    let reserve = async |name, cart: Cart| match rig.shop.reserve(&id(name), &cart, long()).await.unwrap() {
        ReserveOutcome::Reserved { lines, .. } => format!("{:?}", places(&lines)),
        ReserveOutcome::SoldOut { short } => format!("only {}", short[0].available),
        other => panic!("{other:?}"),
    };
    assert_eq!(reserve("a", near("hat=5")).await, "only 4");
    assert_eq!(reserve("a", near("hat=3").no_split()).await, "only 2");
    assert_eq!(reserve("a", near("hat=3")).await, r#"[("west", 2), ("east", 1)]"#);
    assert_eq!(reserve("b", cart("hat=2")).await, r#"[("overseas", 2)]"#);
    assert_eq!(rig.counts("hat").await, "2/1/1 9/2/7 2/2/0");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn lapsed_stock_returns_with_no_sweeper() {
    let rig = Rig::new().await;
    rig.set("hat", 1).await;
    rig.set("cap", 1).await;
    rig.lapse("a", &cart("hat=1 cap=1")).await;
    assert_eq!(rig.counts("hat").await, "1/0/1");
    assert_eq!(rig.shop.extend(&id("a"), long()).await.unwrap(), ExtendOutcome::Expired);
    assert_eq!(rig.reserve("b", "hat=1").await, "reserved");
    assert_eq!([rig.claim("a").await, rig.claim("b").await], ["sold_out", "claimed"]);
    assert_eq!(rig.reserve("a", "cap=1").await, "reserved");
    assert_eq!(rig.inventory.stats().expiries, 1);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_lapsed_hold_at_the_first_location_does_not_push_a_line_to_the_second() {
    let rig = Rig::new().await;
    rig.set("hat@east", 1).await;
    rig.set("hat@west", 1).await;
    rig.lapse("a", &cart("hat=1")).await;
    rig.reserve("b", "hat=1").await;
    assert_eq!(rig.counts("hat").await, "1/1/0 1/0/1");
}

#[tokio::test]
async fn a_live_hold_follows_stock_that_was_moved() {
    let rig = Rig::new().await;
    rig.set("hat@east", 6).await;
    for name in ["a", "in-own"] {
        assert_eq!(rig.reserve(name, "hat=2").await, "reserved");
    }
    let east_only = cart("hat=2").ship_from([location("east")]).unwrap();
    assert!(!rig.shop.reserve(&id("east-only"), &east_only, long()).await.unwrap().is_refusal());
    rig.set("hat@east", 0).await;
    rig.set("hat@west", 5).await;
    assert_eq!([rig.reserve("rival", "hat=1").await, rig.claim("east-only").await], ["reserved", "sold_out"]);

    let ClaimOutcome::Claimed { lines } = rig.shop.claim(&id("a")).await.unwrap() else { panic!("refused") };
    assert_eq!(places(&lines), [("west", 2)]);
    let mut connection = rig.connection().await;
    let mut transaction = connection.start_transaction(Default::default()).await.unwrap();
    assert_eq!(rig.shop.claim_in(&mut transaction, &id("east-only")).await.unwrap().word(), "sold_out");
    assert_eq!(rig.shop.claim_in(&mut transaction, &id("in-own")).await.unwrap().word(), "claimed");
    transaction.commit().await.unwrap();
    assert_eq!(rig.counts("hat").await, "0/2/0 1/1/0");

    rig.set("hat@west", 3).await;
    let from_west = cart("hat=2").ship_from([location("west")]).unwrap();
    assert!(!rig.shop.replace(&id("east-only"), &from_west, long()).await.unwrap().is_refusal());
    assert_eq!(rig.counts("hat").await, "0/0/0 3/3/0");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn an_item_in_very_many_locations_is_counted_whole() {
    let rig = Rig::new().await;
    let counts = (0..1_500).map(|n| count(&format!("hat@{n}"), 1, None)).collect();
    let _ = rig.shop.import(&Import::new(ChangeId::random(), counts).unwrap(), |_| {}).await.unwrap();
    rig.lapse("gone", &cart("hat=2")).await;
    let ReserveOutcome::SoldOut { short } = rig.shop.reserve(&id("a"), &cart("hat=1501"), long()).await.unwrap() else {
        panic!("oversold")
    };
    assert_eq!(short[0].available, 1_500);
}

#[tokio::test]
async fn a_late_claim_takes_free_stock_wherever_it_is() {
    let rig = Rig::new().await;
    rig.set("hat@east", 2).await;
    rig.lapse("a", &cart("hat=2")).await;
    rig.lapse("b", &cart("hat=2").ship_from([location("east")]).unwrap()).await;
    rig.lapse("c", &cart("hat=2")).await;
    // The stock is behind c's lapsed hold.
    assert_eq!(rig.claim("a").await, "claimed");
    rig.set("hat@west", 3).await;
    // This leaves the other two units in the pool.
    rig.reserve("d", "hat=1").await;
    assert_eq!(rig.claim("b").await, "sold_out");
    let ClaimOutcome::Claimed { lines } = rig.shop.claim(&id("c")).await.unwrap() else { panic!("refused") };
    assert_eq!(places(&lines), [("west", 2)]);
    assert_eq!(rig.counts("hat").await, "0/0/0 1/1/0");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_release_after_expiry_rules_out_a_late_claim() {
    let rig = Rig::new().await;
    rig.set("hat", 1).await;
    rig.lapse("a", &cart("hat=1")).await;
    assert_eq!([rig.release("a").await, rig.claim("a").await], ["released", "already_released"]);
}

#[tokio::test]
async fn extend_lengthens_and_never_shortens() {
    let rig = Rig::new().await;
    rig.set("hat", 3).await;
    let extend = async |name, ttl: &str| rig.shop.extend(&id(name), ttl.parse().unwrap()).await.unwrap();
    for name in ["a", "b", "c"] {
        rig.reserve(name, "hat=1").await;
    }
    let first = rig.shop.reservation(&id("a")).await.unwrap().unwrap().expires_at;
    assert_eq!(extend("a", "1ms").await, ExtendOutcome::Extended { expires_at: first });
    let ExtendOutcome::Extended { expires_at } = extend("a", "3h").await else { panic!("refused") };
    let gained = std::time::SystemTime::from(expires_at).duration_since(first.into()).unwrap();
    assert!(gained >= Duration::from_secs(2 * 3600));

    rig.claim("b").await;
    rig.release("c").await;
    let refusals = [extend("b", "1h").await, extend("c", "1h").await, extend("d", "1h").await];
    assert_eq!(refusals.map(|outcome| outcome.word()), ["already_claimed", "already_released", "not_found"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn replace_swaps_the_cart_or_keeps_the_old_one() {
    let rig = Rig::new().await;
    rig.set("hat", 3).await;
    rig.set("cap", 1).await;
    assert_eq!([rig.replace("a", "hat=2").await, rig.replace("a", "hat=3").await], ["reserved"; 2]);
    assert_eq!([rig.replace("a", "hat=4").await, rig.replace("a", "hat=1 cap=2").await], ["sold_out"; 2]);
    assert_eq!(rig.counts("hat").await, "3/3/0");
    assert_eq!(rig.replace("a", "cap=1").await, "reserved");
    assert_eq!([rig.counts("hat").await, rig.counts("cap").await], ["3/0/3", "1/1/0"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_partial_claim_frees_the_rest() {
    let rig = Rig::new().await;
    rig.set("hat", 100).await;
    rig.set("cap", 5).await;
    rig.reserve("a", "hat=10 cap=1").await;
    let claim = async |lines| rig.shop.claim_part(&id("a"), cart(lines).quantities()).await.unwrap().word();
    assert_eq!([claim("hat=11").await, claim("sock=1").await], ["conflict"; 2]);
    assert_eq!([claim("hat=7").await, claim("hat=7").await], ["claimed"; 2]);
    assert_eq!([claim("hat=6").await, rig.claim("a").await], ["conflict"; 2]);
    assert_eq!([rig.counts("hat").await, rig.counts("cap").await], ["93/0/93", "5/0/5"]);
    let shown = rig.shop.reservation(&id("a")).await.unwrap().unwrap();
    assert_eq!((shown.state, shown.lines.len(), places(&shown.claimed)), (State::Claimed, 2, vec![("default", 7)]));
    rig.assert_consistent().await;
}

#[tokio::test]
async fn stock_cut_below_what_is_held_serves_claims_while_it_lasts() {
    let rig = Rig::new().await;
    rig.set("hat", 9).await;
    rig.reserve("a", "hat=2").await;
    rig.reserve("b", "hat=2").await;
    rig.set("hat", 3).await;
    assert_eq!(rig.counts("hat").await, "3/4/0");
    rig.assert_consistent().await;
    assert_eq!(rig.reserve("c", "hat=1").await, "sold_out");
    assert_eq!(
        [rig.claim("a").await, rig.claim("b").await, rig.release("b").await],
        ["claimed", "sold_out", "released"]
    );
    assert_eq!([rig.reserve("c", "hat=2").await, rig.reserve("c", "hat=1").await], ["sold_out", "reserved"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn names_are_bytes_and_shops_share_nothing() {
    let rig = Rig::new().await;
    let names = ["hat", "HAT", "hat ", "hat\0", "hät", "it's \"*/ --?; \\🙂", "1", "01"];
    for (units, name) in (1..).zip(names) {
        rig.set(name, units).await;
        let cart = Cart::new([(item(name), units as u32)]).unwrap();
        assert_eq!(rig.shop.reserve(&id(name), &cart, long()).await.unwrap().word(), "reserved");
        assert_eq!(rig.counts(name).await, format!("{units}/{units}/0"));
    }
    let other = rig.inventory.shop(ShopId(u64::MAX));
    assert_eq!(other.claim(&id("hat")).await.unwrap(), ClaimOutcome::NotFound);
    assert_eq!(other.stock_page(None, 10).await.unwrap(), []);
    assert_eq!(join_all(names.map(|name| rig.claim(name))).await, ["claimed"; 8]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_sweep_expires_settles_tops_up_and_prunes() {
    let rig = Rig::new().await;
    rig.set("hat", 100).await;
    for name in ["held", "claimed", "released", "reused"] {
        rig.reserve(name, "hat=1").await;
    }
    rig.lapse("lapsed", &cart("hat=1")).await;
    rig.claim("claimed").await;
    rig.release("released").await;
    rig.release("reused").await;
    let units = async || rig.number("SELECT COUNT(*) FROM reservation_units").await;
    rig.reserve("reused", "hat=1").await;
    rig.reserve("drain", &format!("hat={}", units().await)).await;
    assert_eq!(units().await, 0);

    let swept = rig.inventory.sweep(&SweepOptions::default()).await.unwrap();
    assert_eq!(swept, Swept { expired: 1, settled: 1, pools_topped_up: 1, pruned: 0, events: 0 });
    assert!(units().await > 0);

    let options =
        SweepOptions { keep_ended: Duration::ZERO, interval: Duration::from_millis(1), ..SweepOptions::default() };
    let (mut passes, stop) = (Vec::new(), tokio::sync::Notify::new());
    let on_pass = |swept: Result<Swept>| {
        passes.push(swept.unwrap());
        if passes.len() == 2 {
            stop.notify_one();
        }
    };
    rig.inventory.sweep_until(&options, stop.notified(), on_pass).await;
    assert_eq!(passes, [Swept { pruned: 2, ..Swept::default() }, Swept::default()]);
    assert_eq!(
        rig.sql::<String>("SELECT id FROM reservations ORDER BY id").await,
        ["claimed", "drain", "held", "reused"]
    );
    assert_eq!(rig.number("SELECT COUNT(*) FROM reservation_endings").await, 0);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn the_counters_follow_the_work() {
    let rig = Rig::new().await;
    rig.set("hat", 3).await;
    let names: Vec<_> = (0..5).map(|n| n.to_string()).collect();
    join_all(names.iter().map(|name| rig.reserve(name, "hat=1"))).await;
    let stats = rig.inventory.stats();
    let reserves = stats.operations.iter().find(|stats| stats.operation == Operation::Reserve).unwrap();
    assert_eq!(reserves.outcomes, [("reserved", 3), ("sold_out", 2)].into());
    assert_eq!(reserves.latency_seconds.count, 5);
    assert!(reserves.batch_size.sum >= 5.0 && reserves.batch_size.count < 5);
    assert!(stats.connection_time > Duration::ZERO && stats.queued == 0);
}
