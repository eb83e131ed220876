use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn claim(tag: &str, budget: Option<&str>) -> Claim {
    Claim { tag: tag.into(), budget: budget.map(Into::into), pins: false, kind: 0 }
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
    let (now, slow, quick) = (Instant::now(), claim("slow", None), claim("quick", None));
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
    let (start, ours) = (Instant::now(), claim("a", None));
    let at = |milliseconds| start + Duration::from_millis(milliseconds);
    let (theirs, mut queue, mut woken) = (Claim { kind: 1, ..ours.clone() }, queue(1, &[], start), Vec::new());
    queue.try_take(&ours, start).unwrap();
    for (who, name, time) in [(&theirs, "theirs", 0), (&ours, "soon after", 5), (&ours, "long after", 50)] {
        queue.join(who, name, at(time));
    }
    [&ours, &ours, &theirs].into_iter().for_each(|holder| queue.release(holder, at(60), |name| woken.push(name)));
    assert_eq!(woken, ["soon after", "theirs", "long after"]);
}

#[test]
fn budgets_keep_slots_for_their_tags_and_cap_them() {
    let (now, own, other) = (Instant::now(), claim("(other)", Some("stock_*")), claim("(other)", None));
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
    let (now, plain) = (Instant::now(), claim("a", None));
    let (pin, mut woken) = (Claim { pins: true, ..plain.clone() }, Vec::new());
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
    let (a, b, waiter) = (claim("a", None), claim("b", None), claim("w", None));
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
    fn limits_hold_and_no_slot_or_second_is_lost(steps in prop::collection::vec((0..6u8, 0..64usize, 0..40u64), 1..200)) {
        let mut now = Instant::now();
        let mut queue = queue::<usize>(5, &[budget("kept", 2, None), budget("capped", 0, Some(2))], now);
        let (mut holding, mut waiting) = (Vec::<Claim>::new(), Vec::<(usize, Claim, Ticket)>::new());
        let mut waited = Duration::ZERO;
        for (number, (action, pick, microseconds)) in steps.into_iter().enumerate() {
            let elapsed = Duration::from_micros(microseconds);
            now += elapsed;
            waited += elapsed * waiting.len() as u32;
            let mut woken = Vec::new();
            match action {
                0..=2 => {
                    let tag = ["kept", "capped", "a", "b"][pick % 4];
                    let new = Claim { pins: pick >= 56, ..claim(tag, Some(tag).filter(|tag| tag.len() > 1)) };
                    match queue.try_take(&new, now) {
                        Ok(()) => holding.push(new),
                        Err(_) => waiting.push((number, new.clone(), queue.join(&new, number, now))),
                    }
                }
                3 | 4 if !holding.is_empty() => queue.release(&holding.swap_remove(pick % holding.len()), now, |id| woken.push(id)),
                5 if !waiting.is_empty() => {
                    let (_, claim, ticket) = waiting.swap_remove(pick % waiting.len());
                    prop_assert!(queue.leave(&claim, ticket, now));
                }
                _ => {}
            }
            for (_, claim, ticket) in waiting.extract_if(.., |(id, ..)| woken.contains(id)) {
                prop_assert!(!queue.leave(&claim, ticket, now));
                holding.push(claim);
            }
            let held = |test: fn(&Claim) -> bool| holding.iter().filter(|claim| test(claim)).count();
            prop_assert_eq!((queue.lent, queue.waiting, queue.pinned), (holding.len(), waiting.len(), held(|claim| claim.pins)));
            prop_assert!(holding.len() <= 5 && held(|claim| &*claim.tag != "kept") <= 3 && queue.pinned <= 4);
            prop_assert!(held(|claim| &*claim.tag == "capped") <= 2);
            prop_assert!(waiting.iter().all(|(_, claim, _)| queue.obstacle(claim).is_some()));
        }
        waiting.iter().for_each(|(_, claim, ticket)| assert!(queue.leave(claim, *ticket, now)));
        holding.iter().for_each(|claim| queue.release(claim, now, drop));
        queue.settle_blame();
        prop_assert!(queue.shares.is_empty() && queue.share_of.is_empty() && queue.lanes.is_empty());
        let charged: Duration = queue.blame.read().iter().map(|pair| pair.time).sum();
        prop_assert!(charged.abs_diff(waited) < Duration::from_micros(1), "{charged:?} of {waited:?}");
    }
}
