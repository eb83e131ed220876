//! Decides a batch of reserves on a survey, in order of arrival. Nothing here touches the database.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::reserve::Reserve;
use super::survey::{Level, Survey};
use crate::names::{GroupId, StockKey};
use crate::reservation::{Placed, Record, public_lines};
use crate::{Cart, ReserveOutcome, Shortage, State};

#[derive(Debug)]
pub(super) enum Step {
    /// Committed rows alone give the answer.
    Answer(ReserveOutcome),
    /// The answer depends on whether earlier requests of the batch commit.
    Defer,
    /// It fits once lapsed holds on this stock are marked expired.
    Expire(Vec<GroupId>),
    Hold(Record),
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    /// Units of lapsed holds that the batch needs.
    pub(super) to_expire: BTreeMap<GroupId, i64>,
}

type Units = HashMap<GroupId, i64>;

fn of(units: &Units, group_id: GroupId) -> i64 {
    units.get(&group_id).copied().unwrap_or(0)
}

pub(super) fn plan(survey: &Survey, batch: &[Reserve]) -> Plan {
    let mut plan = Plan::default();
    let mut taken = Units::new();
    let mut ids = HashSet::new();
    for request in batch {
        let existing = survey.records.get(&request.id);
        let step = if let Some(outcome) = existing.and_then(|record| answer_from(record, request, survey)) {
            Step::Answer(outcome)
        } else if survey.is_unsettled(request) {
            Step::Defer
        } else {
            // A buyer is not blocked by the hold that they replace. If it has lapsed, it is counted already.
            let own = existing.filter(|record| !record.is_lapsed(survey.now)).map_or(&[][..], Record::allotted_lines);
            let own: Units = own.iter().map(|line| (line.group_id, line.quantity.into())).collect();
            let alone = |level: &Level| level.free + of(&own, level.ledger.pool.group_id);
            let after_others = |level: &Level| alone(level) - of(&taken, level.ledger.pool.group_id);
            match place(survey, &request.cart, after_others) {
                Ok(lines) if ids.insert(&request.id) => {
                    let mut lapsed = Vec::new();
                    for (line, level) in &lines {
                        let missing = i64::from(line.quantity) - after_others(level);
                        if missing > 0 {
                            plan.to_expire.insert(line.group_id, missing);
                            lapsed.push(line.group_id);
                        }
                    }
                    let lines: Vec<_> = lines.into_iter().map(|(line, _)| line).collect();
                    for line in &lines {
                        *taken.entry(line.group_id).or_default() +=
                            (i64::from(line.quantity) - of(&own, line.group_id)).max(0);
                    }
                    if lapsed.is_empty() {
                        Step::Hold(Record::held(
                            lines,
                            request.cart.routing.clone(),
                            survey.now.after(request.ttl.duration()),
                        ))
                    } else {
                        Step::Expire(lapsed)
                    }
                }
                Ok(_) => Step::Defer,
                Err(_) => match place(survey, &request.cart, alone) {
                    Err(short) => Step::Answer(ReserveOutcome::SoldOut { short }),
                    Ok(_) => Step::Defer,
                },
            }
        };
        plan.steps.push(step);
    }
    plan
}

fn answer_from(record: &Record, request: &Reserve, survey: &Survey) -> Option<ReserveOutcome> {
    match record.state_at(survey.now) {
        State::Claimed => Some(ReserveOutcome::AlreadyClaimed),
        State::Held if record.is_for(&request.cart) => Some(reserved(record)),
        State::Held if !request.replaces => Some(ReserveOutcome::Conflict),
        State::Held | State::Released | State::Expired => None,
    }
}

pub(super) fn reserved(record: &Record) -> ReserveOutcome {
    ReserveOutcome::Reserved { lines: public_lines(&record.detail.lines), expires_at: record.expires_at }
}

fn place<'a>(
    survey: &'a Survey,
    cart: &Cart,
    free: impl Fn(&Level) -> i64,
) -> Result<Vec<(Placed, &'a Level)>, Vec<Shortage>> {
    let (mut lines, mut short) = (Vec::new(), Vec::new());
    for (item, wanted) in cart.quantities.iter() {
        let candidates = survey.stock.get(item).map(|levels| cart.routing.candidates(levels)).unwrap_or_default();
        let candidates: Vec<_> = candidates.into_iter().map(|found| (found, free(found.1) + found.1.lapsed)).collect();
        match cart.routing.place(wanted, &candidates) {
            Ok(parts) => lines.extend(parts.into_iter().map(|((location, level), quantity)| {
                (Placed { key: StockKey::new(item, location), group_id: level.ledger.pool.group_id, quantity }, level)
            })),
            Err(available) => short.push(Shortage { item: item.clone(), wanted, available }),
        }
    }
    if short.is_empty() { Ok(lines) } else { Err(short) }
}
