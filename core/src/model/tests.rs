//! The lifecycle table and placement, with no server.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::cart::Cart;
use super::external::ExternalRecord;
use super::lifecycle;
use super::names::Item;
use super::placement::{Level, Levels, place_cart, place_claim};
use super::reservation::{Line, State, totals};
use super::time::{Timestamp, Ttl};

const NOW: Timestamp = Timestamp { micros: 1_000_000 };
const NO_LINES: &[Line] = &[];

fn hat() -> Item {
    "hat".parse().unwrap()
}

/// Each location with its on-hand and free units.
fn hats(levels: &[(&str, i64, i64)]) -> Levels {
    [(hat(), levels.iter().map(|&(at, on_hand, free)| (at.parse().unwrap(), Level::new(on_hand, free))).collect())]
        .into()
}

fn cart(quantity: u32) -> Cart {
    Cart::new([(hat(), quantity)]).unwrap()
}

fn line(at: &str, quantity: u32) -> Line {
    Line { item: hat(), location: at.parse().unwrap(), quantity }
}

/// Two hats in the east. `None` is a hold that has lapsed and is not marked.
fn record(state: Option<State>) -> ExternalRecord {
    let expires_at = if state.is_some() { NOW.after(Duration::from_secs(60)) } else { NOW };
    let mut record = ExternalRecord::held(&cart(2), vec![line("east", 2)], expires_at);
    record.state = state.unwrap_or(State::Held);
    if record.state == State::Claimed {
        record.claimed = record.lines.clone();
    }
    record
}

#[test]
fn each_request_has_its_outcome_in_each_state() {
    let stock = hats(&[("east", 9, 7)]);
    for (existing, row) in [
        (None, "go go go not_found not_found not_found not_found"),
        (Some(record(Some(State::Held))), "reserved conflict go go go go go"),
        (Some(record(None)), "go go go go go go expired"),
        (Some(record(Some(State::Expired))), "go go go go go go expired"),
        (Some(record(Some(State::Released))), "go go go already_released already_released go already_released"),
        (
            Some(record(Some(State::Claimed))),
            "already_claimed already_claimed already_claimed claimed conflict already_claimed already_claimed",
        ),
    ] {
        let existing = existing.as_ref();
        let reserve = |units, replaces| {
            lifecycle::reserve(existing, &cart(units), replaces, NOW, &stock).err().map(|it| it.word())
        };
        let claim = |part: Option<Cart>| {
            lifecycle::claim(existing, part.as_ref().map(Cart::quantities)).err().map(|it| it.word())
        };
        let answers = [
            reserve(2, false),
            reserve(3, false),
            reserve(3, true),
            claim(None),
            claim(Some(cart(1))),
            lifecycle::release(existing).err().map(|it| it.word()),
            lifecycle::extend(existing, Ttl::default(), NOW).err().map(|it| it.word()),
        ];
        assert_eq!(answers.map(|answer| answer.unwrap_or("go")).join(" "), row, "{existing:?}");
    }
}

#[test]
fn a_claim_takes_no_more_than_was_held_and_an_extend_never_shortens() {
    let held = record(Some(State::Held));
    assert_eq!(lifecycle::claim(Some(&held), Some(cart(3).quantities())).unwrap_err().word(), "conflict");
    let extend = |ttl: &str| lifecycle::extend(Some(&held), ttl.parse().unwrap(), NOW).unwrap().expires_at;
    assert_eq!([extend("1s"), extend("1h")], [held.expires_at, NOW.after(Duration::from_secs(3_600))]);
}

#[test]
fn reserving_again_moves_a_hold_only_if_its_units_are_gone_and_it_may_ship_from_elsewhere() {
    let held = record(Some(State::Held));
    let moves = |levels| lifecycle::reserve(Some(&held), &cart(2), false, NOW, &hats(levels)).is_ok();
    assert!(moves(&[("east", 1, -1), ("west", 5, 5)]));
    assert!(!moves(&[("east", 2, -4), ("west", 5, 5)]));
    assert!(!moves(&[("east", 1, -1)]));
}

#[test]
fn a_live_hold_is_served_while_cut_stock_lasts_and_an_expired_one_gets_only_free_units() {
    let place = |state, levels| {
        let record = record(Some(state));
        place_claim(&record, &totals(&record.lines), &hats(levels)).map_err(|short| short[0].available)
    };
    assert_eq!(place(State::Held, &[("east", 2, -4)]), Ok(vec![line("east", 2)]));
    assert_eq!(place(State::Expired, &[("east", 2, -4)]), Err(0));
    assert_eq!(place(State::Held, &[("east", 1, -1), ("west", 1, 1)]), Ok(vec![line("east", 1), line("west", 1)]));
    assert_eq!(place(State::Expired, &[("central", 9, 9), ("east", 2, 2)]), Ok(vec![line("east", 2)]));
}

#[test]
fn a_shortage_names_what_is_unknown() {
    let from = ["East", "east", "north"].map(|at| at.parse().unwrap());
    let cart = Cart::new([(hat(), 3), ("hta".parse().unwrap(), 1)]).unwrap().ship_from(from.clone()).unwrap();
    let short = place_cart(&cart, NO_LINES, &hats(&[("east", 2, 2)])).unwrap_err();
    assert_eq!(
        (short[0].unknown_item, &short[0].unknown_locations[..]),
        (false, &[from[0].clone(), from[2].clone()][..])
    );
    assert_eq!((short[1].unknown_item, short[1].unknown_locations.len()), (true, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_line_is_placed_exactly_when_it_fits(
        wanted in 1u32..30,
        free in prop::collection::vec(-3i64..20, 0..5),
        no_split: bool,
    ) {
        let levels: Vec<_> = ["0", "1", "2", "3"].into_iter().zip(&free).map(|(at, free)| (at, 99, *free)).collect();
        let positive = free.iter().map(|units| (*units).max(0));
        let best = if no_split { positive.max().unwrap_or(0) } else { positive.sum() };
        let cart = if no_split { cart(wanted).no_split() } else { cart(wanted) };
        match place_cart(&cart, NO_LINES, &hats(&levels)) {
            Err(short) => prop_assert!(i64::from(short[0].available) == best && short[0].available < wanted),
            Ok(lines) => {
                prop_assert_eq!(totals(&lines)[&hat()], wanted);
                let limit = |line: &Line| free[line.location.as_str().parse::<usize>().unwrap()];
                prop_assert!(lines.iter().all(|line| line.quantity > 0 && i64::from(line.quantity) <= limit(line)));
                match free.iter().position(|units| *units >= wanted.into()) {
                    Some(first) => prop_assert_eq!(lines, [line(&first.to_string(), wanted)]),
                    None => prop_assert!(!no_split),
                }
            }
        }
    }
}
