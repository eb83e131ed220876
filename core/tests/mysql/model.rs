//! The rules, with no pools, locks or batches: what any correct history must be a shuffle of.

use std::collections::BTreeMap;

use holdup_core::*;

pub(crate) type Place = (Item, Location);
pub(crate) type Lines = BTreeMap<Place, i64>;
pub(crate) type Totals = BTreeMap<Item, i64>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub(crate) totals: Totals,
    pub(crate) from: Vec<Location>,
    pub(crate) no_split: bool,
}

/// A call with its answer.
#[derive(Debug, Clone)]
pub(crate) enum Event {
    Reserve {
        id: ReservationId,
        request: Request,
        is_brief: bool,
        replaces: bool,
        outcome: ReserveOutcome,
    },
    Claim {
        id: ReservationId,
        part: Option<Totals>,
        outcome: ClaimOutcome,
    },
    /// `CALL claim_reservation`, with `ok` or the first word of its refusal.
    Order {
        id: ReservationId,
        answer: String,
    },
    Restock {
        place: Place,
        units: i64,
    },
    Release {
        id: ReservationId,
        outcome: ReleaseOutcome,
    },
    Extend {
        id: ReservationId,
        outcome: ExtendOutcome,
    },
    Change {
        change: StockChange,
        outcome: StockOutcome,
    },
    Import {
        counts: Vec<StockCount>,
        outcome: ImportOutcome,
    },
    Sweep,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Hold {
    pub(crate) state: State,
    request: Request,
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
    /// The differences of stock changes that have read their ledger rows and not yet committed. They keep other changes
    /// out, but not claims and restocks, which then count as later.
    pub(crate) unapplied: Lines,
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

    fn has(&self, free: impl Fn(&Place) -> i64, request: &Request, item: &Item, wanted: i64) -> bool {
        let places = self.on_hand.keys().filter(|(other, at)| other == item && request.allows(at));
        let free = places.map(free);
        wanted <= if request.no_split { free.max().unwrap_or(0) } else { free.sum() }
    }

    fn may_take(free: impl Fn(&Place) -> i64, request: &Request, wanted: &Totals, lines: &Lines) -> bool {
        totals(lines) == *wanted
            && (!request.no_split || lines.len() == wanted.len())
            && lines.iter().all(|(place, units)| request.allows(&place.1) && *units <= free(place))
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

    /// Commits a change that [`Self::accepts`] has begun.
    pub(crate) fn finish(&mut self, event: &Event) {
        for place in event.changed_places() {
            *self.on_hand.get_mut(&place).unwrap() += self.unapplied.remove(&place).unwrap();
        }
    }

    /// Applies an event or begins a change, and says whether its answer was right.
    pub(crate) fn accepts(&mut self, event: &Event) -> bool {
        match event {
            Event::Reserve { id, request, is_brief, replaces, outcome } => {
                self.reserve(id, request, *is_brief, *replaces, outcome)
            }
            Event::Claim { id, part, outcome } => self.claim(id, part.as_ref(), outcome),
            Event::Order { id, answer } => self.order(id, answer),
            Event::Restock { place, units } => {
                *self.on_hand.get_mut(place).unwrap() += units;
                true
            }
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
                let place = (change.item.clone(), change.location.clone());
                let before = self.on_hand[&place];
                if change.expect.is_some_and(|expected| expected != before) {
                    return *outcome == StockOutcome::Stale { on_hand: before };
                }
                let after = match change.amount {
                    Amount::Set(count) => count,
                    Amount::Add(delta) => before + delta,
                };
                self.unapplied.insert(place, after - before).is_none()
                    && *outcome == StockOutcome::Changed { on_hand: after }
            }
            Event::Import { counts, outcome } => {
                let is_stale = counts.iter().any(|row| row.expect.is_some_and(|n| n != self.on_hand[&place_of(row)]));
                let mut begin =
                    |row| self.unapplied.insert(place_of(row), row.on_hand - self.on_hand[&place_of(row)]).is_none();
                if is_stale {
                    outcome.word() == "stale"
                } else {
                    outcome.word() == "ok" && counts.iter().all(&mut begin)
                }
            }
            Event::Sweep => true,
        }
    }

    fn reserve(
        &mut self,
        id: &ReservationId,
        request: &Request,
        is_brief: bool,
        replaces: bool,
        outcome: &ReserveOutcome,
    ) -> bool {
        if let Some(hold) = self.holds.get(id) {
            let is_live = hold.state == State::Held && !(hold.was_saved && outcome.word() == "sold_out");
            if hold.state == State::Claimed {
                return *outcome == ReserveOutcome::AlreadyClaimed;
            } else if is_live && hold.request == *request && !self.should_move(hold) {
                return matches!(outcome, ReserveOutcome::Reserved { lines, .. } if to_lines(lines) == hold.lines);
            } else if is_live && hold.request != *request && !replaces {
                return *outcome == ReserveOutcome::Conflict;
            }
        }
        let free = |place: &Place| self.free(place, id);
        match outcome {
            ReserveOutcome::Reserved { lines, .. }
                if Self::may_take(free, request, &request.totals, &to_lines(lines)) =>
            {
                let (request, lines, claimed) = (request.clone(), to_lines(lines), Lines::new());
                let hold = Hold { state: State::Held, request, lines, claimed, may_lapse: is_brief, was_saved: false };
                self.holds.insert(id.clone(), hold);
                true
            }
            ReserveOutcome::SoldOut { .. } => request.totals.iter().any(|(item, n)| !self.has(free, request, item, *n)),
            _ => false,
        }
    }

    /// Every item is in both locations here, so a hold may move unless its cart lists just one.
    fn should_move(&self, hold: &Hold) -> bool {
        hold.request.from.len() != 1 && hold.lines.iter().any(|(place, units)| self.on_hand[place] < *units)
    }

    fn order(&mut self, id: &ReservationId, answer: &str) -> bool {
        let Some(hold) = self.holds.get(id) else { return answer == "not_found" };
        let gone = hold.lines.iter().filter(|(place, units)| self.on_hand[place] < **units);
        let gone: Vec<_> = gone.map(|(place, _)| place).collect();
        let is_elsewhere = |gone: &Place| {
            self.on_hand
                .iter()
                .any(|(place, units)| place.0 == gone.0 && place != gone && hold.request.allows(&place.1) && *units > 0)
        };
        match (hold.state, answer) {
            (State::Claimed, _) => answer == "already_claimed",
            (State::Released, _) => answer == "already_released",
            (State::Expired, "expired") => true,
            (State::Held, "expired") => gone.into_iter().any(is_elsewhere),
            (State::Held, "sold_out") => !gone.into_iter().all(is_elsewhere),
            (_, "ok") => {
                let line = |((item, location), units): (&Place, &i64)| Line {
                    item: item.clone(),
                    location: location.clone(),
                    quantity: *units as u32,
                };
                self.claim(id, None, &ClaimOutcome::Claimed { lines: hold.lines.iter().map(line).collect() })
            }
            _ => false,
        }
    }

    fn claim(&mut self, id: &ReservationId, part: Option<&Totals>, outcome: &ClaimOutcome) -> bool {
        let Some(hold) = self.holds.get(id) else { return *outcome == ClaimOutcome::NotFound };
        let wanted = part.unwrap_or(&hold.request.totals);
        let exceeds = wanted.iter().any(|(item, units)| units > hold.request.totals.get(item).unwrap_or(&0));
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
                return wanted.iter().any(|(item, units)| !self.has(reach, &hold.request, item, *units));
            }
            (_, ClaimOutcome::Claimed { lines }) => to_lines(lines),
            _ => return false,
        };
        // A live hold moves an item only if too little of it is left where it is held.
        let left = totals(&hold.lines.keys().map(|place| (place.clone(), within_hold(place))).collect());
        let may_move = |item: &Item| !is_live || left.get(item) < wanted.get(item);
        let is_right = Self::may_take(reach, &hold.request, wanted, &lines)
            && lines.iter().all(|(place, units)| *units <= within_hold(place) || may_move(&place.0));
        for (place, units) in &lines {
            *self.on_hand.get_mut(place).unwrap() -= units;
        }
        let hold = self.holds.get_mut(id).unwrap();
        (hold.state, hold.may_lapse, hold.claimed) = (State::Claimed, false, lines);
        is_right
    }
}

impl Request {
    fn allows(&self, location: &Location) -> bool {
        self.from.is_empty() || self.from.contains(location)
    }

    pub(crate) fn to_cart(&self) -> Cart {
        let cart = Cart::new(self.totals.iter().map(|(item, units)| (item.clone(), *units as u32))).unwrap();
        let cart = cart.ship_from(self.from.clone()).unwrap();
        if self.no_split { cart.no_split() } else { cart }
    }
}

impl Event {
    /// The ledger rows of a stock change that was applied.
    pub(crate) fn changed_places(&self) -> Vec<Place> {
        match self {
            Self::Change { change, outcome } if !outcome.is_refusal() => {
                vec![(change.item.clone(), change.location.clone())]
            }
            Self::Import { counts, outcome } if !outcome.is_refusal() => counts.iter().map(place_of).collect(),
            _ => Vec::new(),
        }
    }
}

fn place_of(count: &StockCount) -> Place {
    (count.item.clone(), count.location.clone())
}
