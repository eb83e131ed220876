//! The work that buyers wait for during a step, counted in round trips.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use holdup_core::{Config, Location, ShopId};
use holdup_rollout::{Pod, Redis, Shop, Stage, Step};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

use crate::rig::{PATIENCE, Rig, eventually, id, redis_command, reserve, setting};

const SHOPS: u64 = 250;

/// A write of the stage's row, which is held back until this is dropped.
struct Swap {
    /// Round trips to MySQL since the swap before.
    round_trips: usize,
    _held: oneshot::Sender<()>,
}

/// A process whose connections to MySQL pass through a relay.
async fn watched_operator(rig: &Rig) -> (Pod, mpsc::UnboundedReceiver<Swap>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (backend, port) = (rig.config().opts().tcp_port(), listener.local_addr().unwrap().port());
    let ((swaps, seen), count) = (mpsc::unbounded_channel(), Arc::new(AtomicUsize::new(0)));
    tokio::spawn(async move {
        loop {
            tokio::spawn(relay(listener.accept().await.unwrap().0, backend, Arc::clone(&count), swaps.clone()));
        }
    });
    let config = Config::from_url(&rig.database.url().replace(&format!(":{backend}/"), &format!(":{port}/"))).unwrap();
    (Pod::new("test", config, Some(Arc::new(Redis::from_url(&rig.redis_url).unwrap()))).unwrap(), seen)
}

async fn relay(
    client: TcpStream,
    backend: u16,
    count: Arc<AtomicUsize>,
    swaps: mpsc::UnboundedSender<Swap>,
) -> std::io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", backend)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) = (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_client).await });
    loop {
        let header = requests.read_u32_le().await?;
        let mut packet = vec![0; (header & 0xff_ffff) as usize];
        requests.read_exact(&mut packet).await?;
        count.fetch_add(1, Ordering::SeqCst);
        if String::from_utf8_lossy(&packet).contains("SET epoch =") {
            let (_held, released) = oneshot::channel();
            let _ = swaps.send(Swap { round_trips: count.swap(0, Ordering::SeqCst), _held });
            let _ = released.await;
        }
        to_server.write_all(&[&header.to_le_bytes(), &packet[..]].concat()).await?;
    }
}

async fn in_each_shop(pod: &Pod, work: impl AsyncFn(Shop)) {
    join_all((1..=SHOPS).map(|shop| work(pod.shop(ShopId(shop))))).await;
}

async fn three_hats_in_each_shop(stage: Stage) -> Rig {
    let rig = Rig::at(stage).await;
    in_each_shop(&rig.pod, async |shop| {
        assert!(!shop.change_stock(&setting("hat", Location::default(), 3)).await.unwrap().is_refusal());
    })
    .await;
    rig.pod.close(PATIENCE).await;
    rig
}

async fn sell_one_and_hold_two(shop: Shop) {
    assert_eq!([reserve(&shop, "sold", 1).await, reserve(&shop, "held", 2).await], ["reserved"; 2]);
    assert_eq!(shop.claim(&id("sold")).await.unwrap().word(), "claimed");
}

async fn assert_one_sold_and_two_held(shop: Shop) {
    assert_eq!(reserve(&shop, "rival", 1).await, "sold_out");
    let levels = shop.stock(&"hat".parse().unwrap()).await.unwrap();
    assert_eq!((levels[0].on_hand, levels[0].held), (2, 2));
    assert_eq!(shop.release(&id("sold")).await.unwrap().word(), "already_claimed");
}

#[tokio::test]
async fn mysql_takes_over_in_a_few_round_trips_though_every_shop_has_just_changed() {
    let rig = three_hats_in_each_shop(Stage::Redis).await;
    let (operator, mut swaps) = watched_operator(&rig).await;
    let (step, round_trips) = tokio::join!(operator.set_stage(Stage::Mysql, true), async {
        let pause = swaps.recv().await;
        in_each_shop(&rig.pod, sell_one_and_hold_two).await;
        drop(pause);
        swaps.recv().await.unwrap().round_trips
    });
    assert!(matches!(step, Ok(Step::Done { .. })), "{step:?}");
    assert!(round_trips < 60, "{round_trips}");
    in_each_shop(&rig.pod, assert_one_sold_and_two_held).await;
}

#[tokio::test]
async fn redis_takes_over_without_a_copy_and_loads_each_shop_before_it_decides() {
    let rig = three_hats_in_each_shop(Stage::Mysql).await;
    let ((operator, mut swaps), (unmirrored, link)) = (watched_operator(&rig).await, rig.process());
    link.fail_after(0);
    // The operator dies at the end of the pause, so buyers must do all the loading.
    let resume = tokio::select! {
        step = operator.set_stage(Stage::Redis, true) => panic!("{step:?}"),
        resume = async {
            let pause = swaps.recv().await;
            in_each_shop(&unmirrored, sell_one_and_hold_two).await;
            drop(pause);
            swaps.recv().await.unwrap()
        } => resume,
    };
    assert!(resume.round_trips < 10, "{}", resume.round_trips);
    drop(resume);
    eventually(async || rig.pod.status().await.unwrap().phase == "catching_up").await;
    in_each_shop(&rig.pod, assert_one_sold_and_two_held).await;
}

#[tokio::test]
async fn a_step_that_cannot_copy_the_last_changes_ends_its_pause_and_is_refused() {
    let rig = Rig::at(Stage::Redis).await;
    rig.set("hat", 3).await;
    let (operator, mut swaps) = watched_operator(&rig).await;
    let (step, _locked) = tokio::join!(operator.set_stage(Stage::Mysql, true), async {
        let pause = swaps.recv().await;
        assert_eq!(reserve(&rig.shop, "a", 1).await, "reserved");
        let locked = rig.lock_reservation_tables("").await;
        drop((pause, swaps));
        locked
    });
    assert!(
        matches!(&step, Ok(Step::Refused { obstacles }) if obstacles[0].reason.contains("five seconds")),
        "{step:?}"
    );
    let status = rig.pod.status().await.unwrap();
    assert_eq!((status.stage, status.phase, rig.claim("a").await), (Stage::Redis, "steady", "claimed"));
}

#[tokio::test]
async fn holds_of_a_process_that_does_not_list_its_shop_are_copied_too() {
    let server = holdup_throwaway_servers::Redis::start().unwrap();
    let rig = Rig::on(&server, Stage::Redis).await;
    rig.set("hat", 3).await;
    let (operator, mut swaps) = watched_operator(&rig).await;
    let (step, ()) = tokio::join!(operator.set_stage(Stage::Mysql, true), async {
        let pause = swaps.recv().await;
        assert_eq!(reserve(&rig.shop, "a", 2).await, "reserved");
        // As the first release leaves the keys.
        let unlist = "local state = redis.call('KEYS', 'holdup:*:state')[1]
            redis.call('DEL', string.sub(state, 1, -6) .. 'shops')
            redis.call('HDEL', state, 'listed', 'filled_replication_id')";
        redis_command::<()>(&server, &["EVAL", unlist, "0"]);
        drop((pause, swaps));
    });
    assert!(matches!(step, Ok(Step::Done { .. })), "{step:?}");
    assert_eq!(rig.hats().await, (3, 2));
}
