//! The rules, with no pools, locks or batches: what any correct history must be a shuffle of.

use std::collections::BTreeMap;

use holdup_core::*;

pub(crate) type Place = (Item, Location);
pub(crate) type Lines = BTreeMap<Place, i64>;
pub(crate) type Totals = BTreeMap<Item, i64>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Wish {
    pub(crate) totals: Totals,
    pub(crate) from: Vec<Location>,
    pub(crate) no_split: bool,
}

/// A call with its answer.
#[derive(Debug, Clone)]
pub(crate) enum Event {
    Reserve { id: ReservationId, wish: Wish, is_brief: bool, replaces: bool, outcome: ReserveOutcome },
    Claim { id: ReservationId, part: Option<Totals>, outcome: ClaimOutcome },
    Release { id: ReservationId, outcome: ReleaseOutcome },
    Extend { id: ReservationId, outcome: ExtendOutcome },
    Change { change: StockChange, outcome: StockOutcome },
    Import { counts: Vec<StockCount>, outcome: ImportOutcome },
    Sweep,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Hold {
    pub(crate) state: State,
    wish: Wish,
    pub(crate) lines: Lines,
    claimed: Lines,
    /// Its deadline is so near that it may pass at any moment.
    pub(crate) may_lapse: bool,
    /// It was extended this round, perhaps while another call saw the old deadline pass.
    was_saved: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Model {
    pub(crate) on_hand: Lines,
    pub(crate) holds: BTreeMap<ReservationId, Hold>,
}

pub(crate) fn to_lines(lines: &[Line]) -> Lines {
    lines.iter().map(|line| ((line.item.clone(), line.location.clone()), line.quantity.into())).collect()
}

pub(crate) fn totals(lines: &Lines) -> Totals {
    let mut totals = Totals::new();
    for ((item, _), quantity) in lines {
        *totals.entry(item.clone()).or_default() += quantity;
    }
    totals
}

impl Model {
    pub(crate) fn held(&self, place: &Place, except: Option<&ReservationId>) -> i64 {
        let live = self.holds.iter().filter(|(id, hold)| hold.state == State::Held && Some(*id) != except);
        live.filter_map(|(_, hold)| hold.lines.get(place)).sum()
    }

    fn free(&self, place: &Place, id: &ReservationId) -> i64 {
        (self.on_hand.get(place).unwrap_or(&0) - self.held(place, Some(id))).max(0)
    }

    fn has(&self, free: impl Fn(&Place) -> i64, wish: &Wish, item: &Item, wanted: i64) -> bool {
        let places = self.on_hand.keys().filter(|(other, at)| other == item && wish.allows(at));
        let free = places.map(free);
        wanted <= if wish.no_split { free.max().unwrap_or(0) } else { free.sum() }
    }

    fn may_take(free: impl Fn(&Place) -> i64, wish: &Wish, wanted: &Totals, lines: &Lines) -> bool {
        totals(lines) == *wanted
            && (!wish.no_split || lines.len() == wanted.len())
            && lines.iter().all(|(place, units)| wish.allows(&place.1) && *units <= free(place))
    }

    pub(crate) fn lapse(&mut self, id: &ReservationId) {
        let hold = self.holds.get_mut(id).unwrap();
        (hold.state, hold.may_lapse) = (State::Expired, false);
    }

    pub(crate) fn end_round(&mut self) {
        for hold in self.holds.values_mut() {
            if hold.may_lapse {
                hold.state = State::Expired;
            }
            (hold.may_lapse, hold.was_saved) = (false, false);
        }
    }

    /// Applies an event, and says whether its answer was right.
    pub(crate) fn accepts(&mut self, event: &Event) -> bool {
        match event {
            Event::Reserve { id, wish, is_brief, replaces, outcome } => {
                self.reserve(id, wish, *is_brief, *replaces, outcome)
            }
            Event::Claim { id, part, outcome } => self.claim(id, part.as_ref(), outcome),
            Event::Release { id, outcome } => {
                *outcome
                    == match self.holds.get_mut(id) {
                        None => ReleaseOutcome::NotFound,
                        Some(hold) if hold.state == State::Claimed => ReleaseOutcome::AlreadyClaimed,
                        Some(hold) => {
                            (hold.state, hold.may_lapse) = (State::Released, false);
                            ReleaseOutcome::Released
                        }
                    }
            }
            Event::Extend { id, outcome } => {
                outcome.word()
                    == self.holds.get_mut(id).map_or("not_found", |hold| match hold.state {
                        State::Claimed => "already_claimed",
                        State::Released => "already_released",
                        State::Expired => "expired",
                        State::Held => {
                            hold.was_saved |= std::mem::take(&mut hold.may_lapse);
                            "extended"
                        }
                    })
            }
            Event::Change { change, outcome } => {
                let on_hand = self.on_hand.entry((change.item.clone(), change.location.clone())).or_default();
                if change.expect.is_some_and(|expected| expected != *on_hand) {
                    return *outcome == StockOutcome::Stale { on_hand: *on_hand };
                }
                *on_hand = match change.amount {
                    Amount::Set(count) => count,
                    Amount::Add(delta) => *on_hand + delta,
                };
                *outcome == StockOutcome::Changed { on_hand: *on_hand }
            }
            Event::Import { counts, outcome } => {
                let place = |count: &StockCount| (count.item.clone(), count.location.clone());
                let is_stale = counts.iter().any(|row| row.expect.is_some_and(|n| n != self.on_hand[&place(row)]));
                if !is_stale {
                    self.on_hand.extend(counts.iter().map(|count| (place(count), count.on_hand)));
                }
                outcome.word() == if is_stale { "stale" } else { "ok" }
            }
            Event::Sweep => true,
        }
    }

    fn reserve(
        &mut self,
        id: &ReservationId,
        wish: &Wish,
        is_brief: bool,
        replaces: bool,
        outcome: &ReserveOutcome,
    ) -> bool {
        if let Some(hold) = self.holds.get(id) {
            let is_live = hold.state == State::Held && !(hold.was_saved && outcome.word() == "sold_out");
            if hold.state == State::Claimed {
                return *outcome == ReserveOutcome::AlreadyClaimed;
            } else if is_live && hold.wish == *wish {
                return matches!(outcome, ReserveOutcome::Reserved { lines, .. } if to_lines(lines) == hold.lines);
            } else if is_live && !replaces {
                return *outcome == ReserveOutcome::Conflict;
            }
        }
        let free = |place: &Place| self.free(place, id);
        match outcome {
            ReserveOutcome::Reserved { lines, .. } if Self::may_take(free, wish, &wish.totals, &to_lines(lines)) => {
                let (wish, lines, claimed) = (wish.clone(), to_lines(lines), Lines::new());
                let hold = Hold { state: State::Held, wish, lines, claimed, may_lapse: is_brief, was_saved: false };
                self.holds.insert(id.clone(), hold);
                true
            }
            ReserveOutcome::SoldOut { .. } => wish.totals.iter().any(|(item, n)| !self.has(free, wish, item, *n)),
            _ => false,
        }
    }

    fn claim(&mut self, id: &ReservationId, part: Option<&Totals>, outcome: &ClaimOutcome) -> bool {
        let Some(hold) = self.holds.get(id) else { return *outcome == ClaimOutcome::NotFound };
        let wanted = part.unwrap_or(&hold.wish.totals);
        let exceeds = wanted.iter().any(|(item, units)| units > hold.wish.totals.get(item).unwrap_or(&0));
        let within_hold = |place: &Place| (*hold.lines.get(place).unwrap_or(&0)).min(self.on_hand[place]).max(0);
        let is_live = hold.state == State::Held;
        let reach =
            |place: &Place| if is_live { within_hold(place).max(self.free(place, id)) } else { self.free(place, id) };
        let lines = match (hold.state, outcome) {
            (State::Released, _) => return *outcome == ClaimOutcome::AlreadyReleased,
            (State::Claimed, ClaimOutcome::Claimed { lines }) => {
                return to_lines(lines) == hold.claimed && totals(&hold.claimed) == *wanted;
            }
            (State::Claimed, _) => return *outcome == ClaimOutcome::Conflict && totals(&hold.claimed) != *wanted,
            _ if exceeds => return *outcome == ClaimOutcome::Conflict,
            (_, ClaimOutcome::SoldOut { .. }) => {
                return wanted.iter().any(|(item, units)| !self.has(reach, &hold.wish, item, *units));
            }
            (_, ClaimOutcome::Claimed { lines }) => to_lines(lines),
            _ => return false,
        };
        // A live hold moves an item only if too little of it is left where it is held.
        let left = totals(&hold.lines.keys().map(|place| (place.clone(), within_hold(place))).collect());
        let may_move = |item: &Item| !is_live || left.get(item) < wanted.get(item);
        let is_right = Self::may_take(reach, &hold.wish, wanted, &lines)
            && lines.iter().all(|(place, units)| *units <= within_hold(place) || may_move(&place.0));
        for (place, units) in &lines {
            *self.on_hand.get_mut(place).unwrap() -= units;
        }
        let hold = self.holds.get_mut(id).unwrap();
        (hold.state, hold.may_lapse, hold.claimed) = (State::Claimed, false, lines);
        is_right
    }
}

impl Wish {
    fn allows(&self, location: &Location) -> bool {
        self.from.is_empty() || self.from.contains(location)
    }

    pub(crate) fn to_cart(&self) -> Cart {
        let cart = Cart::new(self.totals.iter().map(|(item, units)| (item.clone(), *units as u32))).unwrap();
        let cart = cart.ship_from(self.from.clone()).unwrap();
        if self.no_split { cart.no_split() } else { cart }
    }
}
