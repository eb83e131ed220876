//! `claim_reservation`, `restock` and `stock_levels`, as an application in any language uses them.

use futures_util::future::join_all;
use holdup_core::mysql_async::IsolationLevel::{ReadCommitted, ReadUncommitted, RepeatableRead, Serializable};
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::mysql_async::{Conn, OptsBuilder, Row};
use holdup_core::*;

use crate::rig::*;

async fn levels(rig: &Rig, item: &str) -> Vec<(i64, Option<i64>, Option<i64>)> {
    rig.sql(&format!("SELECT on_hand, held, available FROM stock_levels WHERE shop_id = 1 AND item = '{item}'")).await
}

#[tokio::test]
async fn a_claim_commits_or_rolls_back_with_its_transaction_at_any_level() {
    let rig = Rig::new().await;
    let mut connection = rig.connection().await;
    for level in [ReadUncommitted, ReadCommitted, RepeatableRead, Serializable] {
        let name = level.to_string();
        rig.set("hat", 5).await;
        rig.set("cap", 5).await;
        for commits in [false, true] {
            let mut transaction = begin(&mut connection, level).await;
            // The hold is made after this transaction's snapshot.
            transaction.query_drop("SELECT * FROM inventory_migrations").await.unwrap();
            rig.reserve(&name, "hat=2 cap=1").await;
            assert_eq!(call(&mut transaction, CLAIM, (1, &name)).await.unwrap(), "ok");
            assert_eq!(transaction.get_warnings(), 0);
            if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
            assert_eq!(rig.counts("hat").await, if commits { "3/0/3" } else { "5/2/3" });
        }
        assert_eq!((levels(&rig, "cap").await, rig.claim(&name).await), (vec![(4, Some(0), Some(4))], "claimed"));
        rig.assert_consistent().await;
    }
}

/// Some drivers raise a warning as an error.
#[tokio::test]
async fn a_claim_of_a_lapsed_hold_or_of_cut_stock_leaves_no_warning() {
    let rig = Rig::new().await;
    rig.set("cap", 5).await;
    rig.set("hat", 5).await;
    rig.lapse("lapsed", &cart("cap=1")).await;
    rig.reserve("cut", "cap=1 hat=2").await;
    rig.reserve("other", "hat=2").await;
    rig.set("hat", 3).await;
    let mut connection = rig.connection().await;
    for name in ["lapsed", "cut"] {
        let mut transaction = begin(&mut connection, RepeatableRead).await;
        assert_eq!(call(&mut transaction, CLAIM, (1, name)).await.unwrap(), "ok");
        assert_eq!(transaction.get_warnings(), 0, "{name}");
        transaction.commit().await.unwrap();
    }
    assert_eq!([rig.counts("cap").await, rig.counts("hat").await], ["3/0/3", "1/2/0"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn each_refusal_is_an_error_that_starts_with_its_outcome() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    for name in ["a", "gone"] {
        rig.reserve(name, "hat=1").await;
    }
    rig.release("gone").await;
    rig.lapse("marked", &cart("hat=1")).await;
    rig.sweep().await;
    rig.lapse("unmarked", &cart("hat=1")).await;
    for (name, answer) in [
        ("A", "not_found"),
        ("a ", "not_found"),
        ("gone", "already_released"),
        ("marked", "expired"),
        ("unmarked", "ok"),
        ("a", "ok"),
        ("a", "already_claimed"),
    ] {
        assert_eq!(rig.order(name).await, answer, "{name}");
    }
    assert_eq!((rig.reserve("marked", "hat=1").await, &*rig.order("marked").await), ("reserved", "ok"));
    assert_eq!(rig.counts("hat").await, "2/0/2");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn one_hold_makes_one_order() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    rig.reserve("a", "hat=1").await;
    let mut answers = join_all((0..4).map(|_| rig.order("a"))).await;
    answers.sort();
    assert_eq!(answers, ["already_claimed", "already_claimed", "already_claimed", "ok"]);
    assert_eq!(rig.counts("hat").await, "4/0/4");
}

#[tokio::test]
async fn a_call_outside_a_transaction_is_refused_and_one_with_autocommit_off_is_not() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    rig.reserve("a", "hat=1").await;
    let mut connection = rig.connection().await;
    for (autocommit, answer, counts) in [(1, "no_transaction", "5/1/4"), (0, "ok", "6/0/6")] {
        connection.query_drop(format!("SET autocommit = {autocommit}")).await.unwrap();
        assert_eq!(call(&mut connection, CLAIM, (1, "a")).await.unwrap(), answer);
        assert_eq!(call(&mut connection, RESTOCK, (1, "r", "hat", "default", 2)).await.unwrap(), answer);
        connection.query_drop("COMMIT").await.unwrap();
        assert_eq!(rig.counts("hat").await, counts);
    }
}

#[tokio::test]
async fn a_refusal_keeps_the_callers_own_writes() {
    let rig = Rig::new().await;
    rig.sql::<Row>("CREATE TABLE orders (id SERIAL)").await;
    let mut order = holding(&rig, "INSERT INTO orders VALUES ()").await;
    assert_eq!(call(&mut order, CLAIM, (1, "none")).await.unwrap(), "not_found");
    assert_eq!(order.query_first("SELECT LAST_INSERT_ID(), COUNT(*) FROM orders").await.unwrap(), Some((1, 1)));
}

#[tokio::test]
async fn an_open_order_or_refund_delays_nobody_else() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    for name in ["slow", "b", "c", "d"] {
        rig.reserve(name, "hat=1").await;
    }
    let mut connection = rig.connection().await;
    let mut slow = begin(&mut connection, RepeatableRead).await;
    assert_eq!(call(&mut slow, CLAIM, (1, "slow")).await.unwrap(), "ok");
    assert_eq!(call(&mut slow, RESTOCK, (1, "slow", "hat", "default", 10)).await.unwrap(), "ok");

    // Any wait here would last until the calls time out.
    assert_eq!([&*rig.order("b").await, rig.claim("c").await, rig.release("d").await], ["ok", "claimed", "released"]);
    assert_eq!([rig.reserve("e", "hat=2").await, rig.reserve("f", "hat=1").await], ["reserved", "sold_out"]);
    assert_eq!(rig.restock("other", "hat", 1).await, "ok");
    rig.set("hat", 8).await;
    rig.set("hat", 3).await;
    rig.sweep().await;
    rig.assert_consistent().await;
    slow.commit().await.unwrap();
    assert_eq!(rig.counts("hat").await, "12/2/10");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn cut_stock_is_served_while_it_lasts_and_a_refusal_undoes_the_other_lines() {
    let rig = Rig::new().await;
    rig.set("hat", 6).await;
    rig.set("cap", 9).await;
    for name in ["a", "b", "c"] {
        rig.reserve(name, "cap=1 hat=2").await;
    }
    assert_eq!(rig.order("a").await, "ok");
    rig.set("hat", 3).await;
    assert_eq!([rig.order("c").await, rig.order("b").await], ["ok", "sold_out"]);
    assert_eq!([rig.counts("hat").await, rig.counts("cap").await], ["1/2/0", "7/1/6"]);
    assert_eq!([rig.restock("found", "hat", 1).await, rig.order("b").await], ["ok", "ok"]);
    assert_eq!(rig.counts("hat").await, "0/0/0");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_lapsed_hold_does_not_take_cut_stock_from_a_live_one() {
    let rig = Rig::new().await;
    rig.set("hat", 2).await;
    rig.reserve("live", "hat=1").await;
    rig.lapse("late", &cart("hat=1")).await;
    rig.set("hat", 1).await;
    assert_eq!([&*rig.order("late").await, rig.reserve("late", "hat=1").await], ["expired", "sold_out"]);
    assert_eq!(rig.order("live").await, "ok");
}

#[tokio::test]
async fn a_hold_whose_stock_has_moved_is_sent_back_to_reserve_again() {
    let (rig, west) = (Rig::new().await, "wé\"st 🙂");
    rig.set("hat@east", 4).await;
    rig.set(&format!("hat@{west}"), 0).await;
    let from = |places: &[&str]| cart("hat=2").ship_from(places.iter().copied().map(location)).unwrap();
    for (name, cart) in [("moves", from(&["east", west])), ("stays", from(&["east"]))] {
        assert!(!rig.shop.reserve(&id(name), &cart, long()).await.unwrap().is_refusal());
    }
    rig.set("hat@east", 0).await;
    assert_eq!(rig.order("moves").await, "sold_out");
    rig.restock("van", &format!("hat@{west}"), 4).await;
    assert_eq!([rig.order("moves").await, rig.order("stays").await], ["expired", "sold_out"]);
    assert!(!rig.shop.reserve(&id("moves"), &from(&["east", west]), long()).await.unwrap().is_refusal());
    assert_eq!((&*rig.order("moves").await, &*rig.counts("hat").await), ("ok", "0/2/0 2/0/2"));
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_cart_that_lists_no_location_may_move_too_and_waits_for_no_open_order() {
    let rig = Rig::new().await;
    rig.set("hat@east", 2).await;
    rig.set("hat@west", 5).await;
    assert_eq!([rig.reserve("moves", "hat=2").await, rig.reserve("open", "hat=1").await], ["reserved"; 2]);
    rig.set("hat@east", 0).await;
    let _open = holding(&rig, "CALL claim_reservation(1, 'open')").await;
    assert_eq!([&*rig.order("moves").await, rig.reserve("moves", "hat=2").await], ["expired", "reserved"]);
    assert_eq!(rig.order("moves").await, "ok");
}

#[tokio::test]
async fn a_hold_that_moves_keeps_the_cut_stock_that_its_claim_would_get() {
    let rig = Rig::new().await;
    for (place, count) in [("cap", 2), ("hat@east", 4), ("hat@west", 1)] {
        rig.set(place, count).await;
    }
    for name in ["moves", "other"] {
        assert_eq!(rig.reserve(name, "cap=1 hat=2").await, "reserved");
    }
    rig.set("cap", 1).await;
    rig.set("hat@east", 1).await;
    assert_eq!([&*rig.order("moves").await, rig.reserve("moves", "cap=1 hat=2").await], ["expired", "reserved"]);
    assert_eq!([rig.order("moves").await, rig.order("other").await], ["ok", "sold_out"]);
    assert_eq!([rig.counts("cap").await, rig.counts("hat").await], ["0/1/0", "0/2/0 0/0/0"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_locking_read_of_the_view_counts_no_claim_twice() {
    let rig = Rig::new().await;
    rig.set("hat", 10).await;
    assert_eq!([rig.reserve("a", "hat=3").await, &*rig.order("a").await], ["reserved", "ok"]);
    let mut connection = rig.connection().await;
    let mut reader = begin(&mut connection, RepeatableRead).await;
    for lock in ["", "FOR UPDATE"] {
        let counts = reader.query_first(format!("SELECT on_hand, available FROM stock_levels {lock}")).await.unwrap();
        assert_eq!(counts, Some((7, 7)));
        rig.sweep().await;
    }
}

#[tokio::test]
async fn a_call_that_is_killed_while_it_waits_has_written_nothing() {
    let rig = Rig::new().await;
    rig.set("hat@east", 2).await;
    rig.set("hat@west", 2).await;
    let west_first = cart("hat=3").ship_from(["west", "east"].map(location)).unwrap();
    assert!(!rig.shop.reserve(&id("a"), &west_first, long()).await.unwrap().is_refusal());
    let guard = |at: &str| {
        format!("SELECT 1 FROM inventory_guards WHERE (shop_id, item, location) = (1, 'hat', '{at}') FOR UPDATE")
    };
    let mut cut = holding(&rig, &guard("west")).await;
    let mut order = holding(&rig, "DO 0").await;
    let thread = order.id();
    let kill = async {
        // The guards are taken in lock order, not in the cart's, so the call has east's while it waits for west's.
        let is_taken = async || rig.connection().await.query_drop(guard("east") + " NOWAIT").await.is_err();
        until(is_taken).await;
        rig.connection().await.query_drop(format!("KILL QUERY {thread}")).await.unwrap();
    };
    tokio::join!(call(&mut order, CLAIM, (1, "a")), kill).0.unwrap_err();
    cut.query_drop("ROLLBACK").await.unwrap();
    assert_eq!(call(&mut order, CLAIM, (1, "a")).await.unwrap(), "ok");
    order.query_drop("COMMIT").await.unwrap();
    assert_eq!(rig.counts("hat").await, "1/0/1 0/0/0");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_refused_order_that_stays_open_delays_no_buyer_of_its_other_items() {
    let rig = Rig::new().await;
    rig.set("cap", 5).await;
    rig.set("hat", 1).await;
    assert_eq!([rig.reserve("both", "cap=1 hat=1").await, rig.reserve("other", "cap=1").await], ["reserved"; 2]);
    rig.set("hat", 0).await;
    let mut connection = rig.connection().await;
    let mut refused = begin(&mut connection, RepeatableRead).await;
    assert_eq!(call(&mut refused, CLAIM, (1, "both")).await.unwrap(), "sold_out");
    assert_eq!(rig.order("other").await, "ok");
}

#[tokio::test]
async fn a_restock_applies_once_for_its_id_through_any_door() {
    let rig = Rig::new().await;
    rig.set("hat", 0).await;
    for (id, place, units, answer) in [
        ("r1", "hat", 2, "ok"),
        ("r1", "hat", 2, "ok"),
        ("r1", "hat", 3, "conflict"),
        ("r2", "Hat", 1, "not_found"),
        ("r2", "hat@east", 1, "not_found"),
        ("r2", "hat", 0, "invalid"),
        ("r2", "hat", -1, "invalid"),
        ("", "hat", 1, "invalid"),
    ] {
        assert_eq!(rig.restock(id, place, units).await, answer, "{id} {place} {units}");
    }
    let same = |id: &str| StockChange { id: id.parse().unwrap(), ..change("hat", Amount::Add(2)) };
    assert_eq!(rig.shop.change_stock(&same("r1")).await, Ok(StockOutcome::Changed { on_hand: 2 }));
    assert_eq!(rig.shop.change_stock(&same("r3")).await, Ok(StockOutcome::Changed { on_hand: 4 }));
    assert_eq!([rig.restock("r3", "hat", 2).await, rig.restock("r4", "hat", 1).await], ["ok"; 2]);
    assert_eq!([rig.reserve("all", "hat=5").await, rig.reserve("more", "hat=1").await], ["reserved", "sold_out"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn names_are_text_whatever_the_callers_settings() {
    let rig = Rig::new().await;
    // Drivers for Java, Ruby and Python count the rows found, not those changed.
    let opts = OptsBuilder::from_opts(rig.database.opts()).client_found_rows(true);
    let mut connection = Conn::new(opts).await.unwrap();
    let odd = "SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', sql_safe_updates = 1, sql_select_limit = 0, \
               time_zone = '+13:00', autocommit = 0";
    connection.query_drop(odd).await.unwrap();
    for name in ["größe-🙂", "it's \"*/ --?; \\", "trailing ", "%_", &"é".repeat(127), "null"] {
        let place = StockChange { item: item(name), location: location(name), ..change("x", Amount::Set(3)) };
        assert!(!rig.shop.change_stock_with(&place, &SimilarLocations::Allow.into()).await.unwrap().is_refusal());
        // Cut stock takes the procedures' other path, which writes the history itself.
        for is_cut in [false, true] {
            let (order, refund) = (format!("{}{name}", u8::from(is_cut)), format!("{name}{}", u8::from(is_cut)));
            let whole = Cart::new([(item(name), 1)]).unwrap();
            for id in [id(&order), id(&refund)].iter().take(1 + usize::from(is_cut)) {
                assert!(!rig.shop.reserve(id, &whole, long()).await.unwrap().is_refusal());
            }
            let cut = StockChange {
                id: ChangeId::random(),
                amount: Amount::Set(if is_cut { 1 } else { 3 }),
                ..place.clone()
            };
            let _ = rig.shop.change_stock(&cut).await.unwrap();
            assert_eq!(call(&mut connection, CLAIM, (1, &order)).await.unwrap(), "ok", "{name}");
            assert_eq!(call(&mut connection, RESTOCK, (1, &refund, name, name, 1)).await.unwrap(), "ok", "{name}");
            connection.query_drop("COMMIT").await.unwrap();
            let history = rig.shop.movements(&item(name), &location(name), None, 2).await.unwrap();
            assert_eq!([&history[1].reference, &history[0].reference], [&order, &refund]);
            let again = StockChange { id: refund.parse().unwrap(), amount: Amount::Add(1), ..place.clone() };
            assert_eq!(rig.shop.change_stock(&again).await.unwrap().word(), "ok", "{name}");
        }
    }
    rig.assert_consistent().await;
}

#[tokio::test]
async fn the_largest_cart_is_claimed_whole() {
    let rig = Rig::new().await;
    let names: Vec<_> = (0..limits::CART_LINES).map(|n| format!("{n:0200}")).collect();
    let import = Import::new(ChangeId::random(), names.iter().map(|name| count(name, 2, None)).collect()).unwrap();
    let _ = rig.shop.import(&import, |_| {}).await.unwrap();
    let cart = Cart::new(names.iter().map(|name| (item(name), 1))).unwrap();
    assert!(!rig.shop.reserve(&id("a"), &cart, long()).await.unwrap().is_refusal());
    assert_eq!(rig.order("a").await, "ok");
    assert_eq!(rig.number("SELECT SUM(on_hand) FROM stock_levels").await, limits::CART_LINES as i64);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn the_view_reads_only_the_rows_that_a_join_asks_for() {
    let server = holdup_throwaway_servers::Mysql::start().unwrap();
    let rig = Rig::on(server.database().clone()).await;
    let import = Import::new(ChangeId::random(), (0..2_000).map(|n| count(&format!("i{n}"), 9, None)).collect());
    let _ = rig.shop.import(&import.unwrap(), |_| {}).await.unwrap();
    rig.reserve("a", "i7=2").await;
    rig.reserve("b", "i7=3").await;
    rig.lapse("c", &cart("i7=1")).await;
    rig.order("a").await;
    rig.sql::<Row>("CREATE TABLE products (sku VARCHAR(40) PRIMARY KEY); INSERT INTO products VALUES ('i7')").await;
    rig.sql::<Row>("ANALYZE TABLE products, inventory_ledger").await;
    let before = rows_read(&rig).await;
    let join = "SELECT on_hand, held, available FROM products JOIN stock_levels ON shop_id = 1 AND item = sku";
    assert_eq!(rig.sql::<(i64, i64, i64)>(join).await, [(7, 3, 4)]);
    let read = rows_read(&rig).await - before;
    assert!(read < 500, "{read} rows were read");
}

#[tokio::test]
async fn during_a_rollout_everything_that_does_not_know_of_it_refuses() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    rig.reserve("a", "hat=1").await;
    let enter =
        async |stage| rig.sql::<Row>(&format!(r#"UPDATE inventory_rollout SET state = '{{"stage":"{stage}"}}'"#)).await;
    for stage in ["redis", "mysql"] {
        enter(stage).await;
        // The second may be a hold that only Redis has.
        assert_eq!([rig.order("a").await, rig.order("b").await, rig.restock("r", "hat", 1).await], ["rollout"; 3]);
        assert_eq!(levels(&rig, "hat").await, [(5, None, None)]);
        let (shop, a, hat, mut connection) = (&rig.shop, id("a"), cart("hat=1"), rig.connection().await);
        let mut transaction = begin(&mut connection, RepeatableRead).await;
        for error in [
            shop.claim_in(&mut transaction, &a).await.err(),
            shop.claim_part_in(&mut transaction, &a, hat.quantities()).await.err(),
            shop.claim(&a).await.err(),
            shop.reserve(&id("b"), &hat, long()).await.err(),
            shop.release(&a).await.err(),
            shop.extend(&a, long()).await.err(),
            shop.reservation(&a).await.err(),
            shop.stock(&item("hat")).await.err(),
            shop.change_stock(&change("hat", Amount::Add(1))).await.err(),
        ] {
            assert_eq!(error, Some(Error::RolloutUnderWay));
        }
        transaction.commit().await.unwrap();
    }
    enter("mysql-only").await;
    assert_eq!((&*rig.order("a").await, &*rig.counts("hat").await), ("ok", "4/0/4"));
}

#[tokio::test]
async fn a_rollout_cannot_begin_under_an_open_claim() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    let mut connection = rig.connection().await;
    for part in [None, Some(cart("hat=1"))] {
        let name = id(&part.is_some().to_string());
        let _ = rig.shop.reserve(&name, &cart("hat=2"), long()).await.unwrap();
        let mut transaction = begin(&mut connection, ReadCommitted).await;
        let claimed = match &part {
            Some(part) => rig.shop.claim_part_in(&mut transaction, &name, part.quantities()).await,
            None => rig.shop.claim_in(&mut transaction, &name).await,
        };
        assert_eq!(claimed.unwrap().word(), "claimed");
        assert!(rig.connection().await.query_drop("SELECT * FROM inventory_rollout FOR UPDATE NOWAIT").await.is_err());
        transaction.commit().await.unwrap();
    }
}

/// The server then runs no handler for a missing row.
#[tokio::test]
async fn the_procedures_refuse_on_a_server_that_keeps_no_warnings() {
    let server = holdup_throwaway_servers::Mysql::builder().arg("--max-error-count=0").start().unwrap();
    let rig = Rig::on(server.database().clone()).await;
    rig.set("cap", 4).await;
    rig.set("hat", 4).await;
    for (name, lines) in [("a", "hat=2"), ("b", "cap=1 hat=2"), ("c", "cap=1")] {
        rig.reserve(name, lines).await;
    }
    rig.set("hat", 2).await;
    for (name, outcome) in [("a", "ok"), ("b", "sold_out"), ("c", "ok"), ("c", "already_claimed"), ("d", "not_found")] {
        assert_eq!(rig.order(name).await, outcome, "{name}");
    }
    assert_eq!([rig.restock("1", "mug", 1).await, rig.restock("2", "cap", 1).await], ["not_found", "ok"]);
    assert_eq!([rig.restock("2", "cap", 1).await, rig.restock("2", "cap", 2).await], ["ok", "conflict"]);
    assert_eq!(call(&mut rig.connection().await, CLAIM, (1, "b")).await.unwrap(), "no_transaction");
    assert_eq!([rig.counts("cap").await, rig.counts("hat").await], ["4/1/3", "0/2/0"]);
    rig.assert_consistent().await;
}
