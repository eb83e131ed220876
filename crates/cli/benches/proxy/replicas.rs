//! What moving reads to a replica saves the primary and costs a client, and the pause of a planned switch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use holdup_throwaway_servers::{Database, Mysql, PrivateDir};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::load::options;
use crate::peer::Peer;
use crate::{Args, CLIENTS, Result, median};

const WRITES_A_SECOND: u32 = 200;
const TAGS: [&str; 2] = ["unlisted", "listed"];

/// One turn of readers beside a writer that goes past the proxy.
struct Turn {
    times: Vec<Duration>,
    stale: usize,
    /// All that the primary was sent, the writes included.
    statements: u64,
}

pub(crate) async fn measure(home: &PrivateDir, args: &Args) -> Result<()> {
    let (primary, replica) = (Mysql::builder().replicating(1).start()?, Mysql::builder().replicating(2).start()?);
    replica.follow(&primary).await?;
    // This replicates, so that the replica takes the primary's password beside its own.
    let (user, password) = (Mysql::USER, primary.password());
    let setup = format!(
        "ALTER USER {user} IDENTIFIED BY '{password}' RETAIN CURRENT PASSWORD;
         CREATE TABLE counter (id INT PRIMARY KEY, n BIGINT) SELECT 1 id, 0 n; CREATE TABLE sales (n BIGINT)"
    );
    Conn::new(primary.opts()).await?.query_drop(setup).await?;
    replica.catch_up_with(&primary).await?;
    let settings = format!(
        "replicas = ['127.0.0.1:{}']\nmonitor = {{ user = '{user}', password_env = 'PASSWORD' }}\nreads = [{{ tag = 'listed' }}]",
        replica.port()
    );
    let peer = Peer::pooled_with(&primary, home, CLIENTS, args.threads, &settings)?;

    println!("\nPoint reads beside {WRITES_A_SECOND} writes a second that go past the proxy");
    for readers in [1, 64] {
        let mut turns = [Vec::new(), Vec::new()];
        for _ in 0..args.rounds {
            for (tag, turns) in TAGS.iter().zip(&mut turns) {
                turns.push(read_beside_writes(&primary, &peer.database, tag, readers, args.turn).await?);
            }
        }
        let each = |turns: &[Turn]| median(turns.iter().map(|turn| turn.statements as f64 / turn.times.len() as f64));
        for (tag, own) in TAGS.iter().zip(&turns) {
            let time = median(own.iter().flat_map(|turn| &turn.times).map(|time| 1e6 * time.as_secs_f64()));
            let rate = median(own.iter().map(|turn| turn.times.len() as f64 / args.turn.as_secs_f64()));
            let (stale, ratio) = (own.iter().map(|turn| turn.stale).sum::<usize>(), each(own) / each(&turns[0]));
            println!(
                "{readers:2} readers {tag:9} {rate:7.0}/s {time:7.0} µs, {stale} stale, the primary's statements for each read {ratio:.2}x"
            );
        }
    }

    println!("\nA planned switch, under {CLIENTS} clients that write and read");
    let mut servers = [&primary, &replica];
    for _ in 0..args.rounds {
        let (without_primary, pause, errors) = switch(servers, &peer.database).await?;
        let added = pause.saturating_sub(without_primary);
        println!(
            "no writable server for {without_primary:.0?}, longest pause {pause:.0?}, added {added:.0?}, {errors} errors"
        );
        servers.reverse();
    }
    Ok(())
}

async fn connect(database: &Database, count: usize) -> Result<Vec<Conn>> {
    let mut connections = Vec::new();
    for _ in 0..count {
        connections.push(Conn::new(options(database, false)).await?);
    }
    Ok(connections)
}

async fn number(connection: &mut Conn, sql: &str) -> Result<u64> {
    Ok(connection.query_first(sql).await?.ok_or("no row")?)
}

async fn read_beside_writes(
    primary: &Mysql,
    proxied: &Database,
    tag: &str,
    readers: usize,
    length: Duration,
) -> Result<Turn> {
    const QUESTIONS: &str =
        "SELECT VARIABLE_VALUE FROM performance_schema.global_status WHERE VARIABLE_NAME = 'Questions'";
    let (mut writer, readers) = (Conn::new(primary.opts()).await?, connect(proxied, readers).await?);
    let committed = Arc::new(AtomicU64::new(number(&mut writer, "SELECT n FROM counter").await?));
    let (before, end) = (number(&mut writer, QUESTIONS).await?, Instant::now() + length);
    let read = |mut reader: Conn| {
        let (committed, sql) =
            (Arc::clone(&committed), format!("/* conn_tag:{tag} */ SELECT n FROM counter WHERE id = 1"));
        async move {
            let (mut times, mut stale) = (Vec::new(), 0);
            while let Some(start) = Some(Instant::now()).filter(|now| *now < end) {
                let least = committed.load(SeqCst);
                stale += usize::from(number(&mut reader, &sql).await? < least);
                times.push(start.elapsed());
            }
            reader.disconnect().await?;
            Result::Ok((times, stale))
        }
    };
    let reading: JoinSet<_> = readers.into_iter().map(read).collect();
    let mut ticks = interval(Duration::from_secs(1) / WRITES_A_SECOND);
    while ticks.tick().await < end.into() && Instant::now() < end {
        writer.query_drop("UPDATE counter SET n = n + 1 WHERE id = 1").await?;
        committed.fetch_add(1, SeqCst);
    }
    let (times, stale): (Vec<_>, Vec<_>) = reading.join_all().await.into_iter().collect::<Result<_>>()?;
    Ok(Turn {
        times: times.concat(),
        stale: stale.iter().sum(),
        statements: number(&mut writer, QUESTIONS).await? - before,
    })
}

/// Returns the time with no writable server, the longest time for a write and a read, and how many failed.
async fn switch([old, new]: [&Mysql; 2], proxied: &Database) -> Result<(Duration, Duration, usize)> {
    let (mut old_admin, mut new_admin) = (Conn::new(old.opts()).await?, Conn::new(new.opts()).await?);
    old_admin.query_drop("TRUNCATE sales").await?;
    let (buyers, end) = (connect(proxied, CLIENTS).await?, Instant::now() + Duration::from_secs(3));
    let buy = |mut buyer: Conn| async move {
        let (mut longest, mut sold, mut errors) = (Duration::ZERO, 0, 0);
        while let Some(start) = Some(Instant::now()).filter(|now| *now < end) {
            let write = buyer.query_drop("INSERT INTO sales VALUES (1)").await;
            let read = buyer.query_drop("/* conn_tag:listed */ SELECT n FROM counter").await;
            (sold, errors) = (sold + u64::from(write.is_ok()), errors + usize::from(write.is_err() || read.is_err()));
            longest = longest.max(start.elapsed());
            sleep(Duration::from_millis(20)).await;
        }
        (longest, sold, errors)
    };
    let buying: JoinSet<_> = buyers.into_iter().map(buy).collect();
    sleep(Duration::from_secs(1)).await;
    let demoted = Instant::now();
    old_admin.query_drop("SET GLOBAL super_read_only = ON").await?;
    new.catch_up_with(old).await?;
    new_admin.query_drop("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF").await?;
    let without_primary = demoted.elapsed();
    old.follow(new).await?;
    let outcomes = buying.join_all().await;
    let (sold, stored) =
        (outcomes.iter().map(|one| one.1).sum::<u64>(), number(&mut new_admin, "SELECT COUNT(*) FROM sales").await?);
    if sold != stored {
        return Err(format!("{sold} writes were acknowledged, and {stored} stored").into());
    }
    Ok((
        without_primary,
        outcomes.iter().map(|one| one.0).max().unwrap_or_default(),
        outcomes.iter().map(|one| one.2).sum(),
    ))
}
