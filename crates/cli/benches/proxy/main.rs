//! What the proxy costs, beside HAProxy relaying the same bytes unread. `scripts/bench-proxy` runs it.

mod load;
mod locks;
mod memory;
mod peer;
mod replicas;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use holdup_throwaway_servers::{Database, Mysql, PrivateDir};
use mysql_async::prelude::Queryable;

use self::load::Workload;
use self::peer::Peer;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const CLIENTS: usize = 16;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Cpu,
    Latency,
    Idle,
    Stream,
    Replicas,
    Locks,
}

#[derive(Parser)]
struct Args {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// The workloads of the `cpu` part [default: all]
    #[arg(long, value_delimiter = ',')]
    workload: Vec<Workload>,
    /// The peers take turns this often, and the median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The length of one turn
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    turn: Duration,
    /// Relay threads, of the proxy and of HAProxy
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    threads: u8,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let open_files = rlimit::increase_nofile_limit(u64::MAX)?;
    let (server, home) = (Mysql::builder().arg("--max-connections=10100").start()?, PrivateDir::new()?);
    mysql_async::Conn::new(server.opts()).await?.query_drop(load::TABLE).await?;
    let wants = |part| args.parts.is_empty() || args.parts.contains(&part);

    let threads = args.threads;
    let peers = |size| {
        Result::Ok([
            Peer::haproxy(&server, &home, threads)?,
            Peer::session(&server, threads)?,
            Peer::pooled(&server, &home, size, threads)?,
        ])
    };
    if wants(Part::Cpu) {
        println!("\nProxy CPU per operation, with {CLIENTS} clients and --threads {threads}");
        for &workload in if args.workload.is_empty() { Workload::value_variants() } else { &args.workload } {
            compare_cpu(&peers(if workload == Workload::Crowded { 4 } else { CLIENTS })?, workload, &args).await?;
        }
    }
    if wants(Part::Latency) {
        compare_latency(server.database(), &peers(CLIENTS)?, &args).await?;
    }
    // Fresh processes, which have no freed memory to use again.
    let fresh = || Result::Ok([Peer::session(&server, threads)?, Peer::pooled(&server, &home, CLIENTS, threads)?]);
    if wants(Part::Idle) {
        // In session mode a client takes two descriptors.
        let clients = usize::try_from(open_files.saturating_sub(100) / 2)?.min(10_000);
        println!("\nMemory for each of {clients} idle clients");
        for tls in [false, true] {
            for peer in fresh()? {
                let kib = memory::per_idle_client(&peer, clients, tls).await? / 1024.0;
                println!("{:12} {:6} {kib:5.1} KiB", peer.name, if tls { "TLS" } else { "plain" });
            }
        }
    }
    if wants(Part::Stream) {
        println!("\nGrowth in memory while a slow reader takes a result of 1 GB");
        for peer in fresh()? {
            println!("{:12} {:5} KiB", peer.name, memory::growth_while_streaming(&peer).await? / 1024);
        }
    }
    if wants(Part::Locks) {
        locks::measure(&server, &home).await?;
    }
    if wants(Part::Replicas) {
        replicas::measure(&home, &args).await?;
    }
    Ok(())
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

async fn compare_cpu(peers: &[Peer], workload: Workload, args: &Args) -> Result<()> {
    // For each peer and round: operations, and microseconds of CPU for each.
    let mut figures = vec![Vec::new(); peers.len()];
    for round in 0..usize::from(args.rounds) {
        for index in (0..peers.len()).map(|turn| (round + turn) % peers.len()) {
            let peer = &peers[index];
            let clients = load::connect(&peer.database, workload, CLIENTS).await?;
            let before = peer.cpu()?;
            let operations = load::run(clients, args.turn).await?.len();
            figures[index].push((operations, 1e6 * (peer.cpu()? - before).as_secs_f64() / operations as f64));
        }
    }
    for (peer, own) in peers.iter().zip(&figures) {
        peer.check_holds(own.iter().map(|own| own.0).sum())?;
        let rate = median(own.iter().map(|own| own.0 as f64 / args.turn.as_secs_f64()));
        let ratios = || own.iter().zip(&figures[0]).map(|(own, haproxy)| own.1 / haproxy.1);
        let (least, most) = (ratios().fold(f64::MAX, f64::min), ratios().fold(0.0, f64::max));
        let (name, cpu, ratio) = (format!("{workload:?}"), median(own.iter().map(|own| own.1)), median(ratios()));
        println!("{name:12} {:12} {rate:7.0}/s {cpu:7.1} µs {ratio:5.2}x ({least:.2} to {most:.2})", peer.name);
    }
    Ok(())
}

async fn compare_latency(direct: &Database, peers: &[Peer], args: &Args) -> Result<()> {
    println!("\nMedian time of a point query with one client");
    let routes: Vec<_> = [("direct", direct)].into_iter().chain(peers.iter().map(|p| (p.name, &p.database))).collect();
    let mut times = vec![Vec::new(); routes.len()];
    for _ in 0..args.rounds {
        for ((_, database), times) in routes.iter().zip(&mut times) {
            times.extend(load::run(load::connect(database, Workload::Point, 1).await?, args.turn).await?);
        }
    }
    let medians: Vec<_> = times.iter().map(|times| median(times.iter().map(|t| 1e6 * t.as_secs_f64()))).collect();
    for ((name, _), time) in routes.iter().zip(&medians) {
        println!("{name:12} {time:6.1} µs {:+6.1} µs", time - medians[0]);
    }
    Ok(())
}
