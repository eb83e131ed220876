//! Rounds of simultaneous calls from independent clients. After each, some order of the calls that respects real time
//! must explain every answer and the tables, by the rules in `model`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use holdup_core::mysql_async::{IsolationLevel, Params};
use holdup_core::*;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::model::*;
use crate::rig::*;

const ITEMS: [&str; 2] = ["cap", "hat"];
const LOCATIONS: [&str; 2] = ["east", "west"];
const CLIENTS: usize = 3;
const CALLS_PER_ROUND: usize = 7;
const ROUNDS: usize = 100;

#[derive(Debug)]
struct Call {
    started: Instant,
    ended: Instant,
    event: Event,
}

struct Player {
    rig: Rig,
    random: SmallRng,
    /// Few ids, so that calls collide on them.
    ids: Vec<ReservationId>,
    level: IsolationLevel,
    /// Quantities are multiplied by this, to reach the paths for large orders.
    scale: i64,
    /// Whether it also moves, limits and removes stock.
    has_stockroom: bool,
}

impl Player {
    fn totals(&mut self) -> Totals {
        let lines = self.random.random_range(1..=2);
        let mut line = || (item(ITEMS.choose(&mut self.random).unwrap()), self.random.random_range(1..=3 * self.scale));
        (0..lines).map(|_| line()).collect()
    }

    fn place(&mut self) -> String {
        format!("{}@{}", ITEMS.choose(&mut self.random).unwrap(), LOCATIONS.choose(&mut self.random).unwrap())
    }

    fn expectation(&mut self) -> Option<i64> {
        self.random.random_bool(0.3).then(|| self.random.random_range(0..4))
    }

    async fn play(mut self) -> Call {
        tokio::time::sleep(Duration::from_micros(self.random.random_range(0..2_000))).await;
        let started = Instant::now();
        let event = self.call().await;
        Call { started, ended: Instant::now(), event }
    }

    async fn stockroom_call(&mut self) -> Event {
        let (place, rig) = (self.place(), self.rig.clone());
        let (name, at) = place.split_once('@').unwrap();
        match self.random.random_range(0..20) {
            0..7 => {
                let to = LOCATIONS.into_iter().find(|other| *other != at).unwrap();
                let transfer = transfer(&place, self.random.random_range(1..=3 * self.scale) as u32, to);
                Event::Transfer {
                    outcome: rig.shop.transfer(&transfer, &ChangeOptions::default()).await.unwrap(),
                    transfer,
                }
            }
            7..14 => {
                let floor = self.random.random_range(-3 * self.scale..=2 * self.scale);
                let change = floor_change(&place, floor);
                match rig.shop.set_floor(&change, &ChangeOptions::default()).await {
                    Err(Error::Invalid(_)) => Event::Invalid((change.item, change.location)),
                    result => {
                        assert!(!result.unwrap().is_refusal());
                        Event::Floor(change)
                    }
                }
            }
            14..17 => {
                let place = if self.random.random_bool(0.7) { &place } else { name };
                Event::Remove { removal: removal(place), outcome: rig.remove(place).await }
            }
            _ => {
                let sells = self.random.random_bool(0.7);
                rig.ship(at, self.random.random::<bool>().then_some(1), sells).await;
                Event::Sells(location(at), sells)
            }
        }
    }

    async fn call(&mut self) -> Event {
        if self.has_stockroom && self.random.random_bool(0.25) {
            return self.stockroom_call().await;
        }
        let shop = self.rig.shop.clone();
        let id = self.ids.choose(&mut self.random).unwrap().clone();
        match self.random.random_range(0..100) {
            0..42 => {
                let from = [&[][..], &[], &["west"], &["west", "east"]][self.random.random_range(0..4)];
                let (from, no_split) = (from.iter().copied().map(location).collect(), self.random.random_bool(0.2));
                let one_location = self.has_stockroom && self.random.random_bool(0.3);
                let request = Request { totals: self.totals(), from, no_split, one_location };
                let (is_brief, replaces) = (self.random.random_bool(0.4), self.random.random_bool(0.3));
                let (cart, ttl) = (request.to_cart(), if is_brief { brief() } else { long() });
                let outcome =
                    if replaces { shop.replace(&id, &cart, ttl).await } else { shop.reserve(&id, &cart, ttl).await };
                Event::Reserve { id, request, is_brief, replaces, outcome: outcome.unwrap() }
            }
            42..50 => Event::Order { answer: self.procedure(CLAIM, (1, id.as_str()).into()).await, id },
            50..53 => {
                let (change, units) =
                    (change(&self.place(), Amount::Add(0)), self.random.random_range(1..=2 * self.scale));
                let parameters = (1, change.id.as_str(), change.item.as_str(), change.location.as_str(), units);
                let answer = self.procedure(RESTOCK, parameters.into()).await;
                Event::Restock { place: (change.item, change.location), units, answer }
            }
            53..66 => {
                let part = self.random.random_bool(0.25).then(|| self.totals());
                let lines = part.iter().flatten().map(|(item, units)| (item.clone(), *units as u32));
                let is_callers = !self.random.random_bool(0.6);
                let outcome = self.claim(&id, Quantities::new(lines).ok(), is_callers).await;
                Event::Claim { id, part, outcome }
            }
            66..75 => Event::Release { outcome: shop.release(&id).await.unwrap(), id },
            75..81 => Event::Extend { outcome: shop.extend(&id, long()).await.unwrap(), id },
            81..94 => {
                let units = self.random.random_range(-1..=7 * self.scale);
                let amount = if self.random.random() { Amount::Set(units) } else { Amount::Add(units / 2) };
                let change = StockChange { expect: self.expectation(), ..change(&self.place(), amount) };
                match self.change(&change).await {
                    Err(Error::Invalid(_)) => Event::Invalid((change.item, change.location)),
                    result => Event::Change { outcome: result.unwrap(), change },
                }
            }
            94..97 => {
                let places = BTreeSet::from([self.place(), self.place()]);
                let row =
                    |place: &String| count(place, self.random.random_range(0..6 * self.scale), self.expectation());
                let counts: Vec<_> = places.iter().map(row).collect();
                let import = Import::new(ChangeId::random(), counts.clone()).unwrap();
                Event::Import { counts, outcome: shop.import(&import, |_| {}).await.unwrap() }
            }
            _ => self.rig.inventory.sweep(&SweepOptions::default()).await.map(|_| Event::Sweep).unwrap(),
        }
    }

    async fn claim(&mut self, id: &ReservationId, part: Option<Quantities>, is_callers: bool) -> ClaimOutcome {
        let shop = &self.rig.shop;
        if !is_callers {
            return if let Some(part) = part { shop.claim_part(id, &part).await } else { shop.claim(id).await }
                .unwrap();
        }
        let mut connection = self.rig.connection().await;
        for () in tries() {
            let mut transaction = begin(&mut connection, self.level).await;
            let result = match &part {
                Some(part) => shop.claim_part_in(&mut transaction, id, part).await,
                None => shop.claim_in(&mut transaction, id).await,
            };
            transaction.commit().await.unwrap();
            if !matches!(result, Err(Error::Busy | Error::TransactionRolledBack)) {
                return result.unwrap();
            }
        }
        unreachable!()
    }

    async fn procedure(&mut self, sql: &str, parameters: Params) -> String {
        let mut connection = self.rig.connection().await;
        for () in tries() {
            let mut transaction = begin(&mut connection, self.level).await;
            let result = call(&mut transaction, sql, parameters.clone()).await;
            transaction.commit().await.unwrap();
            let is_deadlock = matches!(&result, Err(mysql_async::Error::Server(error)) if error.code == 1213);
            if !is_deadlock || self.level == IsolationLevel::ReadCommitted {
                return result.unwrap();
            }
        }
        unreachable!()
    }

    async fn change(&mut self, change: &StockChange) -> Result<StockOutcome> {
        if self.random.random_bool(0.6) {
            return self.rig.shop.change_stock(change).await;
        }
        let mut connection = self.rig.connection().await;
        for () in tries() {
            let mut transaction = begin(&mut connection, self.level).await;
            let result = self.rig.shop.change_stock_in(&mut transaction, change).await;
            transaction.commit().await.unwrap();
            if !matches!(result, Err(Error::Busy | Error::TransactionRolledBack)) {
                return result;
            }
        }
        unreachable!()
    }
}

/// The tables once a round is over.
#[derive(Debug)]
struct Observed {
    levels: Vec<StockLevel>,
    reservations: Vec<Reservation>,
}

impl Observed {
    async fn read(shop: &Shop, ids: &[ReservationId]) -> Self {
        let mut reservations = Vec::new();
        for id in ids {
            reservations.extend(shop.reservation(id).await.unwrap());
        }
        Self { levels: shop.stock_page(None, 100).await.unwrap(), reservations }
    }

    fn matches(&self, model: &Model) -> bool {
        let level_matches = |level: &StockLevel| {
            let place = (level.item.clone(), level.location.clone());
            (level.on_hand, level.held as i64, level.available as i64)
                == (model.on_hand[&place], model.held(&place, None), model.available(&place))
                && !model.removed.contains(&place)
        };
        let hold_matches = |found: &Reservation| {
            model
                .holds
                .get(&found.id)
                .is_some_and(|hold| (hold.state, &hold.lines) == (found.state, &to_lines(&found.lines)))
        };
        self.levels.iter().all(level_matches)
            && self.levels.len() + model.removed.len() == model.on_hand.len()
            && self.reservations.len() == model.holds.len()
            && self.reservations.iter().all(hold_matches)
    }
}

/// Every state that an order of `calls` can end in. Orders that reach the same point are followed as one.
fn explain(mut starts: Vec<Model>, calls: &[Call], observed: &Observed) -> Vec<Model> {
    for call in calls {
        if let Event::Sells(location, _) = &call.event {
            starts.iter_mut().for_each(|model| model.changing.extend([location.clone()]));
        }
    }
    let everything: Vec<_> = (0..calls.len()).collect();
    let mut pending: Vec<_> = starts.into_iter().map(|model| (model, everything.clone(), BTreeSet::new())).collect();
    let (mut seen, mut ends) = (HashSet::new(), HashSet::new());
    while let Some((mut model, left, begun)) = pending.pop() {
        if !seen.insert((model.clone(), left.clone(), begun.clone())) {
            continue;
        }
        if left.is_empty() {
            model.end_round();
            ends.insert(model);
            continue;
        }
        for (id, _) in model.holds.iter().filter(|(_, hold)| hold.may_lapse) {
            let mut next = model.clone();
            next.lapse(id);
            pending.push((next, left.clone(), begun.clone()));
        }
        for &call in left.iter().filter(|&&call| left.iter().all(|&other| calls[other].ended >= calls[call].started)) {
            let (mut next, mut begun, event) = (model.clone(), begun.clone(), &calls[call].event);
            if begun.remove(&call) {
                if !next.finish(event) {
                    continue;
                }
            } else if !next.accepts(event) {
                continue;
            } else if !event.changed_places().is_empty() {
                begun.insert(call);
            }
            pending.push((
                next,
                left.iter().copied().filter(|other| *other != call || begun.contains(other)).collect(),
                begun,
            ));
        }
    }
    ends.into_iter().filter(|end| observed.matches(end)).collect()
}

async fn assert_latest_events_are_true(rig: &Rig, observed: &Observed) {
    rig.sweep().await;
    let events = rig.events().await;
    for name in ITEMS {
        let is_available = observed.levels.iter().any(|level| level.item == item(name) && level.available > 0);
        let latest = events.iter().rfind(|event| event.starts_with(name));
        assert_eq!(
            latest.is_none_or(|event| event.ends_with("back_in_stock")),
            is_available,
            "{events:?}\n{observed:?}"
        );
    }
}

/// Returns the number of deadlocks.
async fn check_history(seed: u64, level: IsolationLevel, scale: i64, has_stockroom: bool) -> u64 {
    let clients = Rig::several(CLIENTS).await;
    let rig = &clients[0];
    let mut first = Model::default();
    for (name, at) in ITEMS.into_iter().flat_map(|name| LOCATIONS.map(|at| (name, at))) {
        rig.set(&format!("{name}@{at}"), 5 * scale).await;
        first.on_hand.insert((item(name), location(at)), 5 * scale);
    }

    let mut random = SmallRng::seed_from_u64(seed);
    let mut ids: Vec<_> = (0..6).map(|n| id(&format!("first-{n}"))).collect();
    let (mut models, mut orders) = (vec![first], BTreeSet::new());
    for round in 0..ROUNDS {
        let players = (0..CALLS_PER_ROUND).map(|n| {
            let random = SmallRng::seed_from_u64(random.random());
            tokio::spawn(
                Player { rig: clients[n % CLIENTS].clone(), random, ids: ids.clone(), level, scale, has_stockroom }
                    .play(),
            )
        });
        let calls = futures_util::future::try_join_all(players.collect::<Vec<_>>()).await.unwrap();
        // Every brief hold has lapsed after this.
        tokio::time::sleep(2 * brief().duration()).await;
        let observed = Observed::read(&rig.shop, &ids).await;

        let ends = explain(models.clone(), &calls, &observed);
        assert!(!ends.is_empty(), "seed {seed}, round {round}\nbefore {models:?}\n{calls:?}\nafter {observed:?}");
        models = ends;
        orders.extend(calls.iter().filter_map(|call| {
            if let Event::Order { answer, .. } = &call.event { Some(answer.clone()) } else { None }
        }));
        for claimed in observed.reservations.iter().filter(|found| found.state == State::Claimed) {
            if random.random() {
                *ids.iter_mut().find(|id| **id == claimed.id).unwrap() = id(&format!("{}", random.random::<u32>()));
                models.iter_mut().for_each(|model| drop(model.holds.remove(&claimed.id)));
            }
        }
        if round % 10 == 9 {
            rig.assert_consistent().await;
            assert_latest_events_are_true(rig, &observed).await;
        }
    }

    let stats: Vec<_> = clients.iter().map(|client| client.inventory.stats()).collect();
    let mut seen = BTreeMap::<_, u64>::new();
    for (word, times) in stats.iter().flat_map(|stats| &stats.operations).flat_map(|stats| &stats.outcomes) {
        *seen.entry(*word).or_default() += times;
    }
    for word in ["reserved", "sold_out", "conflict", "claimed", "released", "extended", "stale", "already_claimed"] {
        assert!(seen.contains_key(word), "the history never reached {word}: {seen:?}");
    }
    assert!(!has_stockroom || ["insufficient", "held"].iter().all(|word| seen.contains_key(word)), "{seen:?}");
    assert!(orders.contains("ok") && stats.iter().any(|stats| stats.settled > 0), "orders ended only as {orders:?}");
    let deadlocks = stats.iter().map(|stats| stats.deadlocks).sum();
    println!("seed {seed}: {deadlocks} deadlocks in {seen:?}");
    deadlocks
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn small_orders_are_exact_and_never_deadlock() {
    for seed in seeds(1).chain(seeds(2)) {
        assert_eq!(check_history(seed, IsolationLevel::ReadCommitted, 1, false).await, 0);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_orders_are_exact_and_never_deadlock() {
    for seed in seeds(3) {
        assert_eq!(check_history(seed, IsolationLevel::ReadCommitted, 9, false).await, 0);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn transfers_floors_closed_locations_and_removals_are_exact_and_never_deadlock() {
    for (seed, scale) in seeds(5).map(|seed| (seed, 1)).chain(seeds(6).map(|seed| (seed, 9))) {
        assert_eq!(check_history(seed, IsolationLevel::ReadCommitted, scale, true).await, 0);
    }
}

/// Such a caller's late claim or stock cut also locks gaps, so it may lose a deadlock and run again.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn callers_under_repeatable_read_are_exact() {
    for seed in seeds(4) {
        check_history(seed, IsolationLevel::RepeatableRead, 1, true).await;
    }
}

#[test]
fn the_model_rejects_an_oversell_and_a_false_sold_out() {
    let hats = |units| Request {
        totals: [(item("hat"), units)].into(),
        from: Vec::new(),
        no_split: false,
        one_location: false,
    };
    let accepts = |units, outcome| {
        let mut model = Model { on_hand: [((item("hat"), Location::default()), 2)].into(), ..Model::default() };
        model.accepts(&Event::Reserve { id: id("a"), request: hats(units), is_brief: false, replaces: false, outcome })
    };
    let reserved = |quantity| ReserveOutcome::Reserved {
        lines: vec![Line { item: item("hat"), location: Location::default(), quantity }],
        expires_at: Timestamp::default(),
    };
    let sold_out = || ReserveOutcome::SoldOut { short: Vec::new() };
    assert!(accepts(2, reserved(2)) && accepts(3, sold_out()));
    assert!(!accepts(3, reserved(3)) && !accepts(2, sold_out()));
}

#[test]
fn the_model_rejects_a_sale_below_the_floor_and_a_transfer_of_held_units() {
    let place = |at| (item("hat"), location(at));
    let mut model = Model { on_hand: [(place("east"), 3), (place("west"), 0)].into(), ..Model::default() };
    model.floors.insert(place("east"), 1);
    let reserve = |quantity: u32| {
        let totals = [(item("hat"), quantity.into())].into();
        let request = Request { totals, from: Vec::new(), no_split: false, one_location: false };
        let lines = vec![Line { item: item("hat"), location: location("east"), quantity }];
        let outcome = ReserveOutcome::Reserved { lines, expires_at: Timestamp::default() };
        Event::Reserve { id: id("a"), request, is_brief: false, replaces: false, outcome }
    };
    let moved = |units: u32| Event::Transfer {
        transfer: transfer("hat@east", units, "west"),
        outcome: TransferOutcome::Transferred { from_on_hand: 3 - i64::from(units), to_on_hand: units.into() },
    };
    assert!(!model.clone().accepts(&reserve(3)) && model.accepts(&reserve(2)));
    assert!(!model.clone().accepts(&moved(2)) && model.accepts(&moved(1)));
}
