//! The rules, with no pools, locks or batches: what any correct history must be a shuffle of.

use std::collections::{BTreeMap, BTreeSet};

use holdup_core::*;

pub(crate) type Place = (Item, Location);
pub(crate) type Lines = BTreeMap<Place, i64>;
pub(crate) type Totals = BTreeMap<Item, i64>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub(crate) totals: Totals,
    pub(crate) from: Vec<Location>,
    pub(crate) no_split: bool,
    pub(crate) one_location: bool,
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
        answer: String,
    },
    Floor(FloorChange),
    /// An addition or a floor that was refused, as it is for removed stock.
    Invalid(Place),
    Transfer {
        transfer: Transfer,
        outcome: TransferOutcome,
    },
    Remove {
        removal: Removal,
        outcome: RemoveOutcome,
    },
    Sells(Location, bool),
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
    pub(crate) floors: Lines,
    /// How far below zero claims go, at least and at most. These differ by the lapsed holds that are not marked yet.
    pub(crate) claim_floors: BTreeMap<Place, [i64; 2]>,
    pub(crate) removed: BTreeSet<Place>,
    pub(crate) closed: BTreeSet<Location>,
    /// Locations that open or close in this round. A reserve goes by what it read, which may be either.
    pub(crate) changing: BTreeSet<Location>,
}

/// Where the rules leave room, a refusal must be right by the least stock, and a success by the most.
#[derive(Clone, Copy, PartialEq)]
enum Bound {
    Least,
    Most,
}
use Bound::{Least, Most};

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

    fn floor(&self, place: &Place) -> i64 {
        *self.floors.get(place).unwrap_or(&0)
    }

    fn sells(&self, location: &Location, bound: Bound) -> bool {
        if self.changing.contains(location) { bound == Most } else { !self.closed.contains(location) }
    }

    pub(crate) fn available(&self, place: &Place) -> i64 {
        self.free(place, None, Least)
    }

    fn free(&self, place: &Place, id: Option<&ReservationId>, bound: Bound) -> i64 {
        let free = self.on_hand.get(place).unwrap_or(&0) - self.floor(place) - self.held(place, id);
        if self.sells(&place.1, bound) { free.max(0) } else { 0 }
    }

    fn claimable(&self, place: &Place, bound: Bound) -> i64 {
        self.on_hand[place] - self.claim_floors.get(place).map_or(0, |floors| floors[bound as usize])
    }

    /// Claims keep the room below zero that these holds need.
    fn raise_claim_floor(&mut self, place: &Place, held: i64, bound: Bound) {
        let (needed, highest) = (self.on_hand[place] - held, self.floor(place).min(0));
        let floors = self.claim_floors.entry(place.clone()).or_default();
        floors[bound as usize] = floors[bound as usize].max(needed);
        *floors = floors.map(|floor| floor.min(highest));
    }

    fn has(&self, free: impl Fn(&Place) -> i64, request: &Request, wanted: &Totals) -> bool {
        let allowed = || self.on_hand.keys().filter(|(_, at)| request.allows(at));
        if request.one_location {
            return allowed().any(|(_, at)| wanted.iter().all(|(item, n)| *n <= free(&(item.clone(), at.clone()))));
        }
        wanted.iter().all(|(item, wanted)| {
            let free = allowed().filter(|(other, _)| other == item).map(&free);
            *wanted <= if request.no_split { free.max().unwrap_or(0) } else { free.sum() }
        })
    }

    fn may_take(free: impl Fn(&Place) -> i64, request: &Request, wanted: &Totals, lines: &Lines) -> bool {
        totals(lines) == *wanted
            && (!request.no_split || lines.len() == wanted.len())
            && (!request.one_location || BTreeSet::from_iter(lines.keys().map(|(_, at)| at)).len() == 1)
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
        self.changing.clear();
        for place in Vec::from_iter(self.on_hand.keys().cloned()) {
            let unended = self.holds.values().filter(|hold| matches!(hold.state, State::Held | State::Expired));
            self.raise_claim_floor(&place, unended.filter_map(|hold| hold.lines.get(&place)).sum(), Most);
        }
    }

    /// Commits a change that [`Self::accepts`] has begun, and says whether it still could.
    pub(crate) fn finish(&mut self, event: &Event) -> bool {
        for place in event.changed_places() {
            if let Event::Floor(change) = event {
                self.floors.insert(place.clone(), change.floor);
            }
            self.raise_claim_floor(&place, self.held(&place, None), Least);
            *self.on_hand.get_mut(&place).unwrap() += self.unapplied.remove(&place).unwrap();
            self.removed.remove(&place);
        }
        let Event::Transfer { transfer, .. } = event else { return true };
        let source = (transfer.item.clone(), transfer.from.clone());
        self.held(&source, None) <= self.on_hand[&source] - self.floor(&source).min(0)
    }

    /// Applies an event or begins a change, and says whether its answer was right.
    pub(crate) fn accepts(&mut self, event: &Event) -> bool {
        match event {
            Event::Reserve { id, request, is_brief, replaces, outcome } => {
                self.reserve(id, request, *is_brief, *replaces, outcome)
            }
            Event::Claim { id, part, outcome } => self.claim(id, part.as_ref(), outcome),
            Event::Order { id, answer } => self.order(id, answer),
            Event::Restock { place, answer, .. } if self.removed.contains(place) => answer == "not_found",
            Event::Restock { place, units, answer } => {
                *self.on_hand.get_mut(place).unwrap() += units;
                answer == "ok"
            }
            Event::Invalid(place) => self.removed.contains(place),
            Event::Floor(change) => {
                let place = (change.item.clone(), change.location.clone());
                !self.removed.contains(&place) && self.unapplied.insert(place, 0).is_none()
            }
            Event::Transfer { transfer, outcome } => self.transfer(transfer, outcome),
            Event::Remove { removal, outcome } => self.remove(removal, outcome),
            Event::Sells(location, sells) => {
                if *sells {
                    self.closed.remove(location)
                } else {
                    self.closed.insert(location.clone())
                };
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
                    Amount::Add(_) if self.removed.contains(&place) => return false,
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

    fn transfer(&mut self, Transfer { item, quantity, from, to, .. }: &Transfer, outcome: &TransferOutcome) -> bool {
        let (source, target, units) = ((item.clone(), from.clone()), (item.clone(), to.clone()), i64::from(*quantity));
        if self.on_hand[&source] - self.held(&source, None) < units {
            return outcome.word() == "insufficient";
        }
        let (from_on_hand, to_on_hand) = (self.on_hand[&source] - units, self.on_hand[&target] + units);
        *outcome == TransferOutcome::Transferred { from_on_hand, to_on_hand }
            && self.unapplied.insert(source, -units).is_none()
            && self.unapplied.insert(target, units).is_none()
    }

    fn remove(&mut self, Removal { item, location, .. }: &Removal, outcome: &RemoveOutcome) -> bool {
        let is_meant = |place: &&Place| place.0 == *item && location.as_ref().is_none_or(|at| *at == place.1);
        let places = self.on_hand.keys().filter(is_meant).filter(|place| !self.removed.contains(place));
        let places = Vec::from_iter(places.cloned());
        if places.iter().any(|place| self.held(place, None) > 0) {
            return outcome.word() == "held";
        }
        if places.iter().any(|place| self.on_hand[place] < 0) {
            return outcome.word() == "owed";
        }
        for place in &places {
            self.floors.remove(place);
            self.on_hand.insert(place.clone(), 0);
            self.raise_claim_floor(place, 0, Least);
            self.removed.insert(place.clone());
        }
        *outcome == RemoveOutcome::Removed { locations: places.len() as u64 }
            && places.iter().all(|place| !self.unapplied.contains_key(place))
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
            let is_repeat = is_live && hold.request == *request;
            let is_same = matches!(outcome, ReserveOutcome::Reserved { lines, .. } if to_lines(lines) == hold.lines);
            if hold.state == State::Claimed {
                return *outcome == ReserveOutcome::AlreadyClaimed;
            } else if is_repeat && (!self.should_move(hold, Most) || is_same && !self.should_move(hold, Least)) {
                return is_same;
            } else if is_live && hold.request != *request && !replaces {
                return *outcome == ReserveOutcome::Conflict;
            }
        }
        // A live hold that is replaced keeps what its claim would get.
        let live = self.holds.get(id).filter(|hold| hold.state == State::Held);
        let reach = |place: &Place, bound| {
            let kept = live.filter(|hold| bound == Most || !hold.was_saved).and_then(|hold| hold.lines.get(place));
            self.free(place, Some(id), bound).max(kept.map_or(0, |units| self.claimable(place, bound).min(*units)))
        };
        let free = |place: &Place| reach(place, Most);
        match outcome {
            ReserveOutcome::Reserved { lines, .. }
                if Self::may_take(free, request, &request.totals, &to_lines(lines)) =>
            {
                let (request, lines, claimed) = (request.clone(), to_lines(lines), Lines::new());
                let hold = Hold { state: State::Held, request, lines, claimed, may_lapse: is_brief, was_saved: false };
                self.holds.insert(id.clone(), hold);
                true
            }
            ReserveOutcome::SoldOut { .. } => !self.has(|place| reach(place, Least), request, &request.totals),
            _ => false,
        }
    }

    /// `Most` says whether it may, and `Least` whether it must.
    fn should_move(&self, hold: &Hold, bound: Bound) -> bool {
        let is_gone = |place, units| self.claimable(place, if bound == Most { Least } else { Most }) < units;
        let may_ship = |place: &Place| {
            hold.lines.contains_key(place)
                || hold.request.allows(&place.1) && self.sells(&place.1, bound) && !self.removed.contains(place)
        };
        let has_other =
            |gone: &Place| self.on_hand.keys().any(|place| place.0 == gone.0 && place != gone && may_ship(place));
        hold.lines.iter().any(|(place, units)| is_gone(place, *units) && has_other(place))
    }

    fn order(&mut self, id: &ReservationId, answer: &str) -> bool {
        let Some(hold) = self.holds.get(id) else { return answer == "not_found" };
        let gone = hold.lines.iter().filter(|(place, units)| self.claimable(place, Least) < **units);
        let gone: Vec<_> = gone.map(|(place, _)| place).collect();
        let is_elsewhere = |gone: &Place, bound| {
            let others = self.on_hand.iter().filter(|(place, _)| place.0 == gone.0 && *place != gone);
            let mut others = others.filter(|(place, _)| hold.request.allows(&place.1) && self.sells(&place.1, bound));
            others.any(|(place, units)| *units > self.floor(place))
        };
        match (hold.state, answer) {
            (State::Claimed, _) => answer == "already_claimed",
            (State::Released, _) => answer == "already_released",
            (State::Expired, "expired") => true,
            (State::Held, "expired") => gone.into_iter().any(|gone| is_elsewhere(gone, Most)),
            (State::Held, "sold_out") => !gone.into_iter().all(|gone| is_elsewhere(gone, Least)),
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
        let within_hold =
            |place: &Place, bound| (*hold.lines.get(place).unwrap_or(&0)).min(self.claimable(place, bound)).max(0);
        let is_live = hold.state == State::Held;
        let reach = |place: &Place, bound| {
            self.free(place, Some(id), bound).max(if is_live { within_hold(place, bound) } else { 0 })
        };
        let lines = match (hold.state, outcome) {
            (State::Released, _) => return *outcome == ClaimOutcome::AlreadyReleased,
            (State::Claimed, ClaimOutcome::Claimed { lines }) => {
                return to_lines(lines) == hold.claimed && totals(&hold.claimed) == *wanted;
            }
            (State::Claimed, _) => return *outcome == ClaimOutcome::Conflict && totals(&hold.claimed) != *wanted,
            _ if exceeds => return *outcome == ClaimOutcome::Conflict,
            (_, ClaimOutcome::SoldOut { .. }) => {
                return !self.has(|place| reach(place, Least), &hold.request, wanted);
            }
            (_, ClaimOutcome::Claimed { lines }) => to_lines(lines),
            _ => return false,
        };
        // A live hold moves an item only if too little of it is left where it is held.
        let left = totals(&hold.lines.keys().map(|place| (place.clone(), within_hold(place, Least))).collect());
        let is_short = |item: &Item| left.get(item) < wanted.get(item);
        let may_move =
            |item: &Item| !is_live || is_short(item) || hold.request.one_location && wanted.keys().any(is_short);
        let is_right = Self::may_take(|place| reach(place, Most), &hold.request, wanted, &lines)
            && lines.iter().all(|(place, units)| *units <= within_hold(place, Most) || may_move(&place.0));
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
        let cart = if self.one_location { cart.one_location() } else { cart };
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
            Self::Floor(change) => vec![(change.item.clone(), change.location.clone())],
            Self::Transfer { transfer: Transfer { item, from, to, .. }, outcome } if !outcome.is_refusal() => {
                vec![(item.clone(), from.clone()), (item.clone(), to.clone())]
            }
            _ => Vec::new(),
        }
    }
}

fn place_of(count: &StockCount) -> Place {
    (count.item.clone(), count.location.clone())
}
