//! Decides when the server is asked about locks. A server whose statements are all quick is not asked.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::chains;
use super::graph::trace;
use super::naming::Directory;
use super::server::{SampleError, Server};
use crate::accounting::findings::SLOW_WRITE;
use crate::accounting::holds::Commands;
use crate::backend::MonitorError;
use crate::server::{Settings, Shared};

/// Ticks fall on multiples of this on the wall clock. InnoDB refreshes its list of transactions only after 100 ms in
/// which nobody read it, so proxies that asked at different moments would keep it stale.
const TICK: Duration = Duration::from_millis(250);

/// How long a sample serves while no new command has become slow.
const SAMPLE_LIFETIME: Duration = Duration::from_secs(1);

/// After a failure, the server is asked this often even if nothing is slow, so that a repair shows.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// Samples take at most one part in this many of the time, beyond a burst. The server cannot work longer than that.
const TIME_DIVISOR: u32 = 33;
const BURST: Duration = Duration::from_millis(200);

/// The server is asked who no more than this many holders are. Those of this proxy are known without it.
const MAX_NAMED_THREADS: usize = 64;

pub(crate) async fn sample_lock_waits(shared: Arc<Shared>) {
    // The first sample under any settings finds a missing privilege before an incident does.
    let mut tried: Option<Arc<Settings>> = None;
    let (mut last_sample, mut paid_until) = (Instant::now(), Instant::now());
    loop {
        let (settings, now) = (shared.settings(), Instant::now());
        let slow = match settings.config.monitor {
            Some(_) => shared.holds.commands_started_before(now - SLOW_WRITE),
            None => Commands::new(),
        };
        let is_due = {
            let (table, age) = (shared.locks.lock(), now - last_sample);
            let needs_sample = |(thread, command)| age >= SAMPLE_LIFETIME || !table.is_watching(thread, command);
            slow.iter().map(|(thread, command)| (*thread, command)).any(needs_sample)
                || (table.hidden.is_some() && age >= RETRY_INTERVAL)
        };
        let is_first = tried.as_ref().is_none_or(|tried| !Arc::ptr_eq(tried, &settings));
        let mut running = slow;
        if is_first || (is_due && paid_until <= now + BURST * TIME_DIVISOR) {
            let result = sample(&shared, &settings, running).await;
            // The first one includes a login, and a failed one may have waited for a server that is gone.
            if !is_first {
                let cost = if result.is_ok() { now.elapsed() } else { now.elapsed().min(BURST) };
                paid_until = paid_until.max(now) + cost * TIME_DIVISOR;
            }
            // At the start and during a switch there is briefly no server to ask.
            if !matches!(result, Err(SampleError::Monitor(MonitorError::NoPrimary))) {
                note_result(&shared, result);
                (tried, last_sample) = (Some(Arc::clone(&settings)), now);
            }
            running = shared.holds.commands_started_before(now);
        }
        charge(&shared, &running, settings.config.forget_tags_after);

        let into_tick = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() % TICK.as_nanos();
        tokio::time::sleep(TICK - Duration::from_nanos(into_tick as u64)).await;
    }
}

async fn sample(shared: &Shared, settings: &Settings, commands: Commands) -> Result<(), SampleError> {
    settings.config.monitor.as_ref().ok_or(SampleError::NoMonitor)?;
    let (began, mut server) = (Instant::now(), Server::of(&shared.cluster).await?);
    let queues = server.queues().await?;
    let causes = trace(&queues);
    let threads = chains::threads_to_name(&causes, &commands);
    let holds = shared.holds.holds_on(&threads.iter().copied().collect(), began);
    let processes = server.processes(&threads[..threads.len().min(MAX_NAMED_THREADS)]).await?;
    let roots = chains::roots(&queues, &causes, &Directory::new(&commands, holds, processes, &settings.tag_keys));
    shared.locks.lock().observe(commands, roots);
    Ok(())
}

fn note_result(shared: &Shared, result: Result<(), SampleError>) {
    let (mut table, hidden) = (shared.locks.lock(), result.as_ref().err().map(SampleError::to_string));
    if let Err(error) = result {
        table.forget_roots();
        if table.hidden != hidden && !matches!(error, SampleError::NoMonitor) {
            tracing::warn!("lock waits cannot be seen: {error}");
        }
    }
    table.hidden = hidden;
}

fn charge(shared: &Shared, running: &Commands, forget_after: Duration) {
    let (mut table, now) = (shared.locks.lock(), Instant::now());
    table.charge(running, now);
    table.upkeep(now, forget_after);
    let stalls = table.stalls();
    drop(table);
    shared.cluster.set_lock_stalls(&stalls);
}
