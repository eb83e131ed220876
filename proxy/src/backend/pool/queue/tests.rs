use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn request(tag: &str, budget: Option<&str>) -> SlotRequest {
    SlotRequest { tag: tag.into(), budget: budget.map(Into::into), pins: false, kind: 0 }
}

fn budget(tag: &str, reserved: usize, max: Option<usize>) -> Budget {
    Budget { tag: tag.into(), reserved, max, ..Budget::default() }
}

fn queue<W>(size: usize, budgets: &[Budget], now: Instant) -> Queue<W> {
    let mut queue = Queue::new(now);
    queue.configure(size, budgets, now, drop);
    queue
}

#[test]
fn a_free_slot_goes_to_the_tag_that_holds_the_fewest() {
    let (now, slow, quick) = (Instant::now(), request("slow", None), request("quick", None));
    let (mut queue, mut woken) = (queue(3, &[], now), Vec::new());
    (0..3).for_each(|_| queue.try_take(&slow, now).unwrap());
    for (who, name) in [(&slow, "slow 1"), (&slow, "slow 2"), (&quick, "quick 1"), (&quick, "quick 2")] {
        queue.join(who, name, now);
    }
    (0..3).for_each(|_| queue.release(&slow, now, |name| woken.push(name)));
    assert_eq!(woken, ["quick 1", "slow 1", "slow 2"]);
}

#[test]
fn a_freed_connection_goes_to_its_own_kind_unless_another_has_waited_much_longer() {
    let (start, ours) = (Instant::now(), request("a", None));
    let at = |milliseconds| start + Duration::from_millis(milliseconds);
    let (theirs, mut queue, mut woken) = (SlotRequest { kind: 1, ..ours.clone() }, queue(1, &[], start), Vec::new());
    queue.try_take(&ours, start).unwrap();
    for (who, name, time) in [(&theirs, "theirs", 0), (&ours, "soon after", 5), (&ours, "long after", 50)] {
        queue.join(who, name, at(time));
    }
    [&ours, &ours, &theirs].into_iter().for_each(|holder| queue.release(holder, at(60), |name| woken.push(name)));
    assert_eq!(woken, ["soon after", "theirs", "long after"]);
}

/// Clients who each hold a slot for 2 ms and pause for `pause_ms`, for ten seconds. Gives each group's number of
/// holds, and how often a slot changed its kind.
fn share_out(size: usize, groups: &[(SlotRequest, usize, u64)]) -> (Vec<usize>, usize) {
    let (start, mut random) = (Instant::now(), StdRng::seed_from_u64(8));
    let mut queue = queue::<usize>(size, &[], start);
    let (mut holds, mut logins, mut idle, mut open) = (vec![0; groups.len()], 0, Vec::new(), 0);
    // When, in microseconds, a client of which group lets go of its slot or asks for one.
    let clients = groups.iter().enumerate().flat_map(|(group, (_, count, _))| vec![group; *count]);
    let mut events: BinaryHeap<_> = clients.map(|group| Reverse((group as u64 * 100_000, group, false))).collect();
    let mut last_served = 0;
    while let Some(Reverse((time, group, lets_go))) = events.pop().filter(|Reverse((time, ..))| *time < 10_000_000) {
        let (now, (request, _, pause_ms), mut served) =
            (start + Duration::from_micros(time), &groups[group], Vec::new());
        if lets_go {
            idle.push(request.kind);
            queue.release(request, now, |group| served.push(group));
            events.push(Reverse((time + random.random_range(50..=100 + pause_ms * 2000), group, false)));
        } else if queue.try_take(request, now).is_ok() {
            served.push(group);
        } else {
            queue.join(request, group, now);
        }
        if time > last_served + 20_000 && std::mem::take(&mut queue.has_deferred) {
            last_served = time;
            queue.serve(now, |group| served.push(group));
        }
        for group in served {
            let own = idle.iter().rposition(|kind| *kind == groups[group].0.kind);
            match own.or((open == size).then_some(0)) {
                Some(index) => _ = idle.remove(index),
                None => open += 1,
            }
            logins += usize::from(own.is_none());
            holds[group] += 1;
            events.push(Reverse((time + random.random_range(1500..2500), group, true)));
        }
    }
    (holds, logins)
}

#[test]
fn kinds_settle_into_shares_and_keep_the_pool_busy() {
    let of = |kind, tag: &str| SlotRequest { kind, ..request(tag, None) };
    let many_tags = (0..12).map(|n| (of(n % 2, &n.to_string()), 10, 0)).collect();
    for (case, groups, least_holds) in [
        ("one tag", vec![(of(0, "a"), 200, 0), (of(1, "a"), 200, 0)], 30_000),
        ("a tag each", vec![(of(0, "a"), 200, 0), (of(1, "b"), 200, 0), (of(2, "c"), 30, 0)], 28_000),
        ("many tags", many_tags, 4_000),
        ("unequal", vec![(of(0, "a"), 400, 0), (of(1, "a"), 40, 0)], 4_000),
        ("a lone client", vec![(of(0, "a"), 200, 0), (of(1, "b"), 1, 5)], 1_200),
        ("nearly full", vec![(of(0, "a"), 100, 20), (of(1, "a"), 100, 20)], 42_000),
    ] {
        let (holds, logins) = share_out(20, &groups);
        let is_shared = holds.iter().all(|count| *count >= least_holds) && holds.iter().sum::<usize>() >= 85_000;
        assert!(is_shared && logins <= 200, "{case}: {holds:?} holds with {logins} logins");
    }
    let more_kinds_than_slots: Vec<_> = (0..6).map(|kind| (of(kind, "a"), 2, 0)).collect();
    let (holds, _) = share_out(2, &more_kinds_than_slots);
    assert!(holds.iter().all(|count| *count >= 1_200), "{holds:?}");
}

#[test]
fn a_kind_whose_slots_are_all_in_long_holds_gets_another() {
    let (start, stuck) = (Instant::now(), request("a", None));
    let (other, mut queue, mut woken) = (SlotRequest { kind: 1, ..stuck.clone() }, queue(2, &[], start), Vec::new());
    [&stuck, &other].into_iter().for_each(|holder| queue.try_take(holder, start).unwrap());
    queue.release(&other, start, drop);
    assert_eq!(queue.try_take(&stuck, start), Err(Obstacle::OtherKinds));
    queue.join(&stuck, (), start);
    assert!(queue.has_deferred);
    queue.serve(start + crate::backend::pool::kinds::GRACE, |waiter| woken.push(waiter));
    assert_eq!(woken.len(), 1);
}

#[test]
fn budgets_keep_slots_for_their_tags_and_cap_them() {
    let (now, own, other) = (Instant::now(), request("(other)", Some("stock_*")), request("(other)", None));
    let mut queue = queue::<()>(4, &[budget("stock_*", 2, Some(3))], now);
    (0..2).for_each(|_| queue.try_take(&other, now).unwrap());
    assert_eq!(queue.try_take(&other, now), Err(Obstacle::Reserved));
    (0..2).for_each(|_| queue.try_take(&own, now).unwrap());
    assert_eq!(queue.try_take(&own, now), Err(Obstacle::Size(4)));
    (0..2).for_each(|_| queue.release(&other, now, drop));
    queue.try_take(&own, now).unwrap();
    assert_eq!(queue.try_take(&own, now), Err(Obstacle::Max("stock_*".into(), 3)));
}

#[test]
fn pins_leave_the_last_slot_and_do_not_hold_up_their_own_tag() {
    let (now, plain) = (Instant::now(), request("a", None));
    let (pin, mut woken) = (SlotRequest { pins: true, ..plain.clone() }, Vec::new());
    let mut queue = queue(2, &[], now);
    queue.try_take(&pin, now).unwrap();
    assert_eq!(queue.try_take(&pin, now), Err(Obstacle::Pins(1)));
    queue.join(&pin, "second pin", now);
    queue.try_take(&plain, now).unwrap();
    assert_eq!(queue.amend(&plain, &pin, now, drop), Err(Obstacle::Pins(1)));
    queue.release(&plain, now, |name| woken.push(name));
    assert!(woken.is_empty());
    queue.amend(&pin, &plain, now, |name| woken.push(name)).unwrap();
    assert_eq!(woken, ["second pin"]);
}

#[test]
fn waiting_is_charged_to_those_who_held_meanwhile() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let (a, b, waiter) = (request("a", None), request("b", None), request("w", None));
    let mut queue = queue(4, &[], start);
    [&a, &a, &a, &b].into_iter().for_each(|holder| queue.try_take(holder, at(0)).unwrap());
    let ticket = queue.join(&waiter, (), at(10));
    queue.amend(&b, &a, at(14), drop).unwrap();
    assert!(queue.leave(&waiter, ticket, at(16)));
    queue.tick(at(60));
    let mut charged: Vec<_> = queue.blame.read().into_iter().map(|pair| (pair.by, pair.time.as_secs_f64())).collect();
    charged.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(charged, [("a".into(), 5.0), ("b".into(), 1.0)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn limits_hold_and_no_slot_or_second_is_lost(
        steps in prop::collection::vec((0..6u8, 0..64usize, 0..40u64), 1..200),
        kinds in 1..4u64,
    ) {
        let mut now = Instant::now();
        let mut queue = queue::<usize>(5, &[budget("kept", 2, None), budget("capped", 0, Some(2))], now);
        let (mut holding, mut waiting) = (Vec::<SlotRequest>::new(), Vec::<(usize, SlotRequest, Ticket)>::new());
        let mut waited = Duration::ZERO;
        for (number, (action, pick, microseconds)) in steps.into_iter().enumerate() {
            let elapsed = Duration::from_micros(microseconds);
            now += elapsed;
            waited += elapsed * waiting.len() as u32;
            let mut woken = Vec::new();
            match action {
                0..=2 => {
                    let tag = ["kept", "capped", "a", "b"][pick % 4];
                    let new = SlotRequest { pins: pick >= 56, kind: pick as u64 % kinds, ..request(tag, Some(tag).filter(|tag| tag.len() > 1)) };
                    match queue.try_take(&new, now) {
                        Ok(()) => holding.push(new),
                        Err(_) => waiting.push((number, new.clone(), queue.join(&new, number, now))),
                    }
                }
                3 | 4 if !holding.is_empty() => queue.release(&holding.swap_remove(pick % holding.len()), now, |id| woken.push(id)),
                5 if !waiting.is_empty() => {
                    let (_, request, ticket) = waiting.swap_remove(pick % waiting.len());
                    prop_assert!(queue.leave(&request, ticket, now));
                }
                _ => {}
            }
            for (_, request, ticket) in waiting.extract_if(.., |(id, ..)| woken.contains(id)) {
                prop_assert!(!queue.leave(&request, ticket, now));
                holding.push(request);
            }
            let held = |test: fn(&SlotRequest) -> bool| holding.iter().filter(|request| test(request)).count();
            prop_assert_eq!((queue.lent, queue.waiting, queue.pinned), (holding.len(), waiting.len(), held(|request| request.pins)));
            prop_assert!(holding.len() <= 5 && held(|request| &*request.tag != "kept") <= 3 && queue.pinned <= 4);
            prop_assert!(held(|request| &*request.tag == "capped") <= 2);
            prop_assert!(waiting.iter().all(|(_, request, _)| queue.obstacle(request).is_some()) || (kinds > 1 && queue.has_deferred));
        }
        waiting.iter().for_each(|(_, request, ticket)| assert!(queue.leave(request, *ticket, now)));
        holding.iter().for_each(|request| queue.release(request, now, drop));
        queue.settle_blame();
        prop_assert!(queue.shares.is_empty() && queue.share_of.is_empty() && queue.lists.is_empty());
        let charged: Duration = queue.blame.read().iter().map(|pair| pair.time).sum();
        prop_assert!(charged.abs_diff(waited) < Duration::from_micros(1), "{charged:?} of {waited:?}");
    }
}
