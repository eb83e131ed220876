use std::time::{Duration, Instant};

use super::*;
use crate::backend::cluster::fixtures::observation;

/// Each step has what servers 1 and 2 show. The result has the primary after each, `-` for none or `!` for several.
fn follow(steps: &[[&str; 2]]) -> String {
    let mut members = ["a", "b"].map(|name| Member { address: name.into(), history: History::default() });
    let (mut current, mut last, start) = (None, None, Instant::now());
    let outcomes = steps.iter().zip(0..).map(|(step, second)| {
        for (index, text) in step.iter().enumerate() {
            members[index].history.note(observation(text, index as u32 + 1, start + Duration::from_secs(second)));
        }
        let winner = Election { members: &members, current, last, is_backend_new: false }.winner();
        (current, last) = (winner.clone().ok(), winner.clone().ok().or(last));
        winner
            .map_or_else(|why| if matches!(why, NoPrimary::Several(_)) { '!' } else { '-' }, |index| ['1', '2'][index])
    });
    outcomes.collect()
}

#[test]
fn a_promotion_is_followed_once_the_server_no_longer_replicates() {
    assert_eq!(follow(&[["rw", "ro <1"], ["ro", "ro <1"], ["ro", "rw <1"], ["ro", "rw"], ["ro <2", "rw"]]), "1--22");
    assert_eq!(follow(&[["rw", "ro <1"], ["down", "ro <1"], ["down", "rw x1"], ["rw", "rw x1"]]), "1-22");
    assert_eq!(follow(&[["rw", "ro <1"], ["silent", "ro <1"], ["silent", "rw"]]), "112");
    assert_eq!(follow(&[["rw ?", "ro ?"], ["ro ?", "rw ?"]]), "12");
    assert_eq!(follow(&[["rw + <2", "ro <1"], ["ro + <2", "rw <1"]]), "1-");
}

#[test]
fn a_replica_that_was_left_writable_is_not_taken_for_a_promotion() {
    assert_eq!(follow(&[["rw", "rw <1"], ["down", "rw <1"], ["rw", "rw <1"]]), "1-1");
    assert_eq!(follow(&[["rw", "ro x1"], ["rw", "rw x1"], ["down", "rw x1"]]), "11-");
    assert_eq!(follow(&[["down", "rw <1"], ["down", "rw x1"], ["rw", "rw x1"]]), "--1");
}

#[test]
fn at_the_start_only_one_server_may_be_writable_and_independent() {
    assert_eq!(follow(&[["rw", "pending"], ["rw", "rw"], ["ro", "rw"], ["rw", "rw"]]), "-!22");
    assert_eq!(follow(&[["rw", "rw x1 +"], ["ro <2", "rw x1 +"]]), "!2");
    assert_eq!(follow(&[["rw <9", "ro <1"]]), "1");
}

#[test]
fn traffic_goes_on_without_the_monitor() {
    assert_eq!(follow(&[["refused", "refused"], ["down", "refused"], ["refused", "refused"]]), "1-1");
    assert_eq!(follow(&[["ro <2", "rw"], ["refused", "refused"]]), "22");
    assert_eq!(follow(&[["refused", "rw"]]), "!");
}

#[test]
fn a_server_that_was_writable_beside_the_primary_does_not_succeed_it() {
    let switched = [["rw", "ro <1"], ["down", "rw"], ["rw", "rw +"]];
    for (fault, outcome) in [("silent", "12222"), ("down", "122-2"), ("ro +", "122-2"), ("refused", "12222")] {
        assert_eq!(follow(&[&switched[..], &[["rw", fault], ["rw", "rw +"]]].concat()), outcome, "{fault}");
    }
    // The primary may have acknowledged a write since it was last asked.
    assert_eq!(follow(&[["rw", "ro <1"], ["rw", "rw"], ["silent", "rw"], ["down", "rw"]]), "111-");
}

#[test]
fn a_former_primary_must_have_caught_up_or_replicated_to_be_promoted_again() {
    let after_switch = |steps: &[[&str; 2]]| follow(&[&[["rw", "ro <1"], ["ro", "rw +"]], steps].concat());
    assert_eq!(after_switch(&[["ro", "silent"], ["rw", "silent"], ["rw", "down"]]), "1222-");
    assert_eq!(after_switch(&[["ro", "down"], ["rw =2", "down"]]), "12-1");
    assert_eq!(after_switch(&[["ro <2", "rw +"], ["ro", "down"], ["rw", "down"]]), "122-1");
}

#[test]
fn a_switch_is_followed_when_its_steps_come_in_another_order() {
    assert_eq!(follow(&[["rw +", "ro <1"], ["rw +", "rw =1"], ["ro +", "rw =1"]]), "112");
    assert_eq!(follow(&[["rw +", "ro <1"], ["rw +", "rw"], ["ro +", "rw"], ["ro + <2", "rw"]]), "11-2");
    assert_eq!(follow(&[["rw +", "rw <1"], ["down", "rw <1"], ["down", "rw"]]), "1-2");
}

#[test]
fn a_refused_monitor_does_not_hide_the_primary_at_the_start() {
    assert_eq!(follow(&[["ro <2", "refused"]]), "2");
    assert_eq!(follow(&[["ro", "refused"], ["rw", "refused"]]), "-1");
    assert_eq!(
        follow(&[["ro refused", "rw refused"], ["ro refused", "ro refused"], ["rw refused", "ro refused"]]),
        "2-1"
    );
    assert_eq!(follow(&[["refused", "refused"], ["ro refused", "rw refused"]]), "12");
    assert_eq!(follow(&[["rw refused", "rw + refused"]]), "!");
}
