//! Both modes under clients that vanish, backends that die and stall, and too few descriptors.
//!
//! `HOLDUP_SOAK_ROUNDS` makes it longer.

use std::io::Read;
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use holdup_throwaway_servers::{Database, Mysql};
use holdup_wire::ServerError;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, SslOpts};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::proxy::{ProxyProcess, pool_of};
use crate::rig::{block_on, eventually};

const OPEN_FILES: usize = 128;
const VISITORS: u64 = 3;
const ROUND: Duration = Duration::from_millis(1500);

/// The allocator's own slack. A buffer lost for each visit would pass it within a round.
const MEMORY_SLACK_BYTES: u64 = 4 << 20;

const WORK: [&str; 7] = [
    "/* conn_tag:point */ SELECT 1",
    "/* conn_tag:long */ SELECT SLEEP(0.05)",
    "/* conn_tag:large */ SELECT REPEAT('x', 3000000)",
    "/* conn_tag:open */ BEGIN; INSERT INTO t VALUES ()",
    "/* conn_tag:pinned */ SET @x = 1",
    "/* conn_tag:failing */ SELECT missing",
    "/* conn_tag:killed */ KILL CONNECTION_ID()",
];

/// Dropping the runtime closes the socket without a word, wherever the client had got to.
fn visit_and_vanish(database: &Database, random: &mut StdRng) {
    let patience = Duration::from_micros(random.random_range(200..60_000));
    let visit = async {
        let unverified =
            SslOpts::default().with_danger_accept_invalid_certs(true).with_danger_skip_domain_validation(true);
        let tls = random.random_ratio(1, 4).then_some(unverified);
        let mut connection = Conn::new(OptsBuilder::from_opts(database.opts()).ssl_opts(tls)).await?;
        while let Some(sql) = WORK.get(random.random_range(0..=WORK.len())) {
            let _ = connection.query_drop(*sql).await;
            connection.exec_drop("SELECT ?", (1,)).await?;
        }
        mysql_async::Result::Ok(())
    };
    block_on(async { drop(tokio::time::timeout(patience, visit).await) });
}

fn kill_backends_then_stall(server: &Mysql) {
    block_on(async {
        let mut admin = Conn::new(server.opts()).await.unwrap();
        let others = "SELECT id FROM information_schema.processlist WHERE user = 'holdup' AND id <> CONNECTION_ID()";
        for id in admin.query::<u64, _>(others).await.unwrap() {
            // It may have left by itself.
            let _ = admin.query_drop(format!("KILL {id}")).await;
        }
    });
    thread::sleep(ROUND / 4);
    server.pause().unwrap();
    thread::sleep(ROUND / 3);
    server.resume().unwrap();
}

/// Returns how many clients were told that descriptors had run out. Each is greeted or refused, and none is left waiting.
fn use_up_descriptors(database: &Database) -> usize {
    let connect = |_| TcpStream::connect((Ipv4Addr::LOCALHOST, database.port())).unwrap();
    let crowd: Vec<_> = (0..OPEN_FILES + 20).map(connect).collect();
    let is_told = |mut socket: &TcpStream| {
        let mut packet = [0; 512];
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let length = socket.read(&mut packet).unwrap();
        ServerError::parse(&packet[4..length]).is_some_and(|error| error.to_string().contains("open files"))
    };
    crowd.iter().filter(|socket| is_told(socket)).count()
}

/// Resident bytes and open descriptors, without those of the pool's idle connections.
pub(crate) fn footprint(proxy: &ProxyProcess) -> (u64, usize) {
    let (pid, mut system) = (Pid::from_u32(proxy.process.id()), System::new().unwrap());
    let pooled = proxy.stats()["pool"]["open"].as_u64().unwrap_or(0) as usize;
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    let process = system.process(pid).unwrap();
    (process.memory(), process.open_files().unwrap().saturating_sub(pooled))
}

fn await_rest(proxy: &ProxyProcess, descriptors: usize) {
    let serves = async || Conn::new(proxy.database.opts()).await?.query_drop("DO 1").await;
    eventually(|| block_on(serves()).is_ok());
    eventually(|| {
        let stats = proxy.stats();
        let pool = stats["pool"].as_object().map(|pool| ["lent", "pinned", "waiting"].map(|gauge| &pool[gauge]));
        let holds = stats["tags"].as_array().unwrap().iter().map(|tag| &tag["open_holds"]);
        pool.into_iter().flatten().chain(holds).chain([&stats["clients"]]).all(|gauge| gauge == 0)
    });
    // One may be the request for the figures.
    eventually(|| footprint(proxy).1 <= descriptors + 1);
}

#[test]
fn nothing_panics_hangs_or_leaks() {
    let rounds: u64 = env::var("HOLDUP_SOAK_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap());
    assert!(rounds > 2, "two rounds warm the proxy up");
    let server = Mysql::start().unwrap();
    let create = "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)";
    block_on(async { Conn::new(server.opts()).await.unwrap().query_drop(create).await.unwrap() });
    let mut proxies = [String::new(), pool_of(3) + "stall_timeout = '300ms'"].map(|toml| {
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!("ulimit -n {OPEN_FILES} && exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_holdup")]);
        ProxyProcess::start(limited, &server, server.database(), &toml)
    });
    let logs = proxies.each_mut().map(|proxy| proxy.process.collect_notes());
    let (at_start, visits) = (proxies.each_ref().map(footprint), AtomicU64::new(0));

    let mut when_warm = [u64::MAX; 2];
    for round in 0..rounds {
        let end = Instant::now() + ROUND;
        thread::scope(|scope| {
            for seed in round * 2 * VISITORS..(round + 1) * 2 * VISITORS {
                let (database, visits) = (&proxies[seed as usize % 2].database, &visits);
                let mut random = StdRng::seed_from_u64(seed);
                scope.spawn(move || {
                    while Instant::now() < end {
                        visit_and_vanish(database, &mut random);
                        visits.fetch_add(1, Relaxed);
                    }
                });
            }
            thread::sleep(ROUND / 5);
            kill_backends_then_stall(&server);
        });
        for ((proxy, (_, descriptors)), when_warm) in proxies.iter().zip(at_start).zip(&mut when_warm) {
            assert!(use_up_descriptors(&proxy.database) > 0);
            await_rest(proxy, descriptors);
            let memory = footprint(proxy).0;
            assert!(memory.saturating_sub(*when_warm) < MEMORY_SLACK_BYTES, "{when_warm} grew to {memory} bytes");
            if round == 1 {
                *when_warm = memory;
            }
        }
    }
    println!("{visits:?} visits; memory went from {when_warm:?} to {:?}", proxies.each_ref().map(|p| footprint(p).0));
    for (proxy, log) in proxies.into_iter().zip(logs) {
        assert!(proxy.stats()["tags"].as_array().unwrap().len() > WORK.len() / 2, "the visitors hardly ran");
        proxy.process.signal("TERM");
        assert_eq!(proxy.process.wait().status, Some(0));
        assert!(!log.join().unwrap().contains("panicked"));
    }
}
