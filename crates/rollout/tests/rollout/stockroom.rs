//! Each of the stockroom's operations is right at a stage, or is refused with the reason.

use holdup_core::{
    Basis, Cart, ChangeId, ChangeOptions, FloorChange, Import, ImportedFloor, Item, Location, LocationChange, Removal,
    ReservationFilter, ReserveOutcome, SimilarLocations, StockCount, SweepOptions, Transfer, Ttl,
};
use holdup_rollout::{Error, Result, Stage, Step};

use crate::rig::*;

fn item(name: &str) -> Item {
    name.parse().unwrap()
}

fn at(name: &str) -> Location {
    name.parse().unwrap()
}

fn van() -> Transfer {
    Transfer { id: ChangeId::random(), item: item("hat"), quantity: 1, from: at("east"), to: at("west") }
}

fn floor(floor: i64) -> FloorChange {
    FloorChange { id: ChangeId::random(), item: item("hat"), location: at("east"), floor }
}

fn selling(sells: bool) -> LocationChange {
    LocationChange { id: ChangeId::random(), location: at("east"), priority: None, sells: Some(sells) }
}

fn is_served<T>(result: Result<T>) -> bool {
    assert!(matches!(result, Ok(_) | Err(Error::WrongStage { .. })), "{:?}", result.err());
    result.is_ok()
}

#[tokio::test]
async fn each_operation_is_right_or_refused_at_each_stage() {
    let rig = Rig::at(Stage::MysqlOnly).await;
    let (shop, options) = (&rig.shop, &ChangeOptions::default());
    let removal = |name| Removal { id: ChangeId::random(), item: item(name), location: None };
    for (name, place) in [("hat", "east"), ("hat", "west"), ("cap", "west"), ("old", "west")] {
        assert!(!shop.change_stock(&setting(name, at(place), 9)).await.unwrap().is_refusal());
    }
    assert!(!shop.remove_stock(&removal("old"), options).await.unwrap().is_refusal());
    let bundle =
        Cart::new([(item("cap"), 1), (item("hat"), 1)]).unwrap().one_location().with_reference("Ann".parse().ok());

    for stage in Stage::ALL {
        rig.go(stage).await;
        let (name, decides, is_over) = (id(stage.word()), stage >= Stage::Mysql, stage == Stage::MysqlOnly);
        let ReserveOutcome::Reserved { lines, .. } = shop.reserve(&name, &bundle, Ttl::default()).await.unwrap() else {
            panic!()
        };
        assert!(lines.iter().all(|line| line.location == at("west")), "{stage}");
        let levels = shop.stock_of(&["old", "hat", "cap", "hat"].map(item)).await.unwrap();
        assert_eq!(Vec::from_iter(levels.iter().map(|level| level.held)), [1, 0, 1], "{stage}");
        assert_eq!((shop.stock_page(None, 9).await.unwrap(), shop.locations().await.unwrap().len()), (levels, 2));

        let count =
            StockCount { item: item("hat"), location: at("east"), on_hand: 9, basis: Basis::IfNew, expect: None };
        let import = Import::new(ChangeId::random(), vec![count]).unwrap().with_floors([(0, ImportedFloor::Set(1))]);
        let served = [
            is_served(shop.transfer(&van(), options).await),
            is_served(shop.remove_stock(&removal("cap"), options).await.inspect(|it| assert_eq!(it.word(), "held"))),
            is_served(shop.reservations(&ReservationFilter::default(), None, 9).await),
            is_served(shop.stock_events(None, 9).await),
            is_served(shop.set_floor(&floor(2), options).await),
            is_served(shop.set_location(&selling(false), SimilarLocations::Refuse).await),
            is_served(shop.import(&import.unwrap(), |_| {}).await),
        ];
        assert_eq!(served, [decides, decides, decides, decides, is_over, is_over, is_over], "{stage}");

        assert_eq!(shop.reservation(&name).await.unwrap().unwrap().reference, "Ann".parse().ok(), "{stage}");
        assert_eq!(rig.claim(stage.word()).await, "claimed");
        let claim = shop.movements(&item("cap"), &at("west"), None, 1).await.unwrap().remove(0);
        assert_eq!(claim.note.reservation_reference, "Ann".parse().ok(), "{stage}");
    }
    rig.assert_consistent().await;
}

#[tokio::test]
async fn redis_follows_a_transfer_and_events_catch_up_after_it_has_decided() {
    let rig = Rig::at(Stage::Mysql).await;
    assert!(!rig.shop.change_stock(&setting("hat", at("east"), 1)).await.unwrap().is_refusal());
    assert!(!rig.shop.transfer(&van(), &ChangeOptions::default()).await.unwrap().is_refusal());
    rig.report().await;
    assert!(matches!(rig.pod.kill().await.unwrap(), Step::Done { .. }));
    let outcome = rig.shop.reserve(&id("a"), &hats(1), Ttl::default()).await.unwrap();
    assert!(
        matches!(&outcome, ReserveOutcome::Reserved { lines, .. } if lines[0].location == at("west")),
        "{outcome:?}"
    );

    // A process that has not seen the kill yet is stopped by the core.
    let core = rig.pod.inventory().shop(SHOP);
    let back = Transfer { from: at("west"), to: at("east"), ..van() };
    assert_eq!(core.transfer(&back, &ChangeOptions::default()).await, Err(holdup_core::Error::RolloutUnderWay));
    rig.go(Stage::Mysql).await;
    assert_eq!(core.set_floor(&floor(1), &ChangeOptions::default()).await, Err(holdup_core::Error::RolloutUnderWay));

    rig.pod.sweep(&SweepOptions::default()).await.unwrap();
    let events = rig.shop.stock_events(None, 9).await.unwrap().events;
    assert_eq!(Vec::from_iter(events.iter().map(|event| event.kind.word())), ["sold_out"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn no_rollout_begins_while_redis_would_ignore_a_limit() {
    let (rig, options) = (Rig::at(Stage::MysqlOnly).await, ChangeOptions::default());
    let is_refused = async || {
        let step = rig.pod.set_stage(Stage::Mysql, true).await.unwrap();
        matches!(step, Step::Refused { obstacles } if obstacles[0].reason.contains("shop 7 has a floor"))
    };
    assert!(!rig.shop.set_floor(&floor(-1), &options).await.unwrap().is_refusal() && is_refused().await);
    assert_eq!(reserve(&rig.shop, "pre-order", 1).await, "reserved");
    assert!(!rig.shop.set_floor(&floor(0), &options).await.unwrap().is_refusal() && is_refused().await);
    assert_eq!(rig.claim("pre-order").await, "claimed");
    for sells in [false, true] {
        assert!(!rig.shop.set_location(&selling(sells), SimilarLocations::Refuse).await.unwrap().is_refusal());
        assert_eq!(is_refused().await, !sells);
    }
}
