//! What the facts mean for a busy shop.

use serde::Serialize;

use super::facts::{Facts, Load, Purge, Transaction};
use super::replication::Replication;

/// A limit on InnoDB's threads below this is low, unless the pool is known to be smaller.
const AMPLE_CONCURRENCY: u64 = 128;

/// The event scheduler, replicas and the like count as running too, so fewer than this is no queue.
const MIN_QUEUE: f64 = 4.0;

/// Connections that an operator, monitoring and a deploy's overlap need beside the pools.
const SPARE_CONNECTIONS: u64 = 10;

const LONG_HISTORY: u64 = 100_000;
const OLD_TRANSACTION_SECONDS: u64 = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Grade {
    Ok,
    Warning,
    Unknown,
}

#[derive(Debug, Serialize)]
pub(super) struct Check {
    pub(super) check: &'static str,
    /// For a check of one of the config file's replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) server: Option<String>,
    pub(super) status: Grade,
    pub(super) detail: String,
    pub(super) fix: Option<String>,
}

pub(super) enum Verdict {
    Fine(String),
    /// What is wrong, and its fix.
    Wrong(String, String),
    /// Why it cannot be told.
    Unknown(&'static str),
}

use Verdict::{Fine, Unknown, Wrong};

pub(super) fn run(facts: &Facts, pool: Option<u64>) -> Vec<Check> {
    let verdicts = [
        ("thread_concurrency", Some(thread_concurrency(facts, pool))),
        ("queueing", Some(queueing(&facts.load))),
        ("max_connections", max_connections(facts, pool)),
        ("binary_log", binary_log(facts)),
        ("durability", durability(facts)),
        ("purge", Some(purge(facts.purge.as_ref()))),
    ];
    let check = |(name, verdict): (_, Option<_>)| {
        Check::new(name, None, verdict.unwrap_or(Unknown("The server does not show the setting.")))
    };
    verdicts.map(check).into()
}

/// `server` is `None` for the one in the URL. `is_wanted` says that the config file lists replicas.
pub(super) fn of_replication(server: Option<&str>, read: Result<&Replication, &str>, is_wanted: bool) -> Vec<Check> {
    let verdicts = match read {
        Ok(replication) => vec![("gtids", replication.gtids(is_wanted)), ("replication", replication.health())],
        Err(cause) => {
            let fix = "Start it, or correct `replicas`. The URL's account must exist there too.";
            vec![("replication", Wrong(format!("It cannot be read: {cause}"), fix.into()))]
        }
    };
    verdicts.into_iter().map(|(name, verdict)| Check::new(name, server, verdict)).collect()
}

impl Check {
    fn new(check: &'static str, server: Option<&str>, verdict: Verdict) -> Self {
        let (status, detail, fix) = match verdict {
            Fine(detail) => (Grade::Ok, detail, None),
            Wrong(detail, fix) => (Grade::Warning, detail, Some(fix)),
            Unknown(reason) => (Grade::Unknown, reason.into(), None),
        };
        Self { check, server: server.map(String::from), status, detail, fix }
    }
}

fn thread_concurrency(facts: &Facts, pool: Option<u64>) -> Verdict {
    // MariaDB has dropped the setting.
    match facts.number("innodb_thread_concurrency").unwrap_or(0) {
        0 => Fine("InnoDB lets in any number of threads.".into()),
        limit if limit >= pool.unwrap_or(AMPLE_CONCURRENCY).min(AMPLE_CONCURRENCY) => {
            Fine(format!("innodb_thread_concurrency is {limit}."))
        }
        limit => Wrong(
            format!(
                "innodb_thread_concurrency is {limit}: further statements sleep at InnoDB's door, even with CPU to spare."
            ),
            "Set innodb_thread_concurrency = 0, the default, or raise it in steps while throughput rises.".into(),
        ),
    }
}

fn queueing(load: &Load) -> Verdict {
    let Load { running, waiting_for_rows, queued_for_innodb, cores_used, cores } = *load;
    let of_cores = cores.map(|cores| format!(" of {cores}")).unwrap_or_default();
    let cpu = cores_used.map(|used| format!(", on {used:.1}{of_cores} cores")).unwrap_or_default();
    let seen = format!("{running:.1} threads were running{cpu}");
    if running < MIN_QUEUE {
        return Fine(format!("{seen}. This shows most at the peak."));
    }
    let Some(used) = cores_used else {
        return Unknown("Threads are running, but the server does not show its CPU time.");
    };
    let is_idle = used < cores.map_or(1.0, |cores| f64::from(cores) / 2.0);
    let (queued, stalled) = (queued_for_innodb.unwrap_or(0.0), running - used);
    if !is_idle || stalled < MIN_QUEUE {
        return Fine(format!("{seen}."));
    }
    let (cause, fix) = if queued >= stalled / 3.0 && queued >= waiting_for_rows {
        (format!("{queued:.1} were queued at InnoDB's door"), "Raise innodb_thread_concurrency, or set it to 0.")
    } else if waiting_for_rows >= stalled / 3.0 {
        let fix = "Shorten the transactions that hold those rows: `holdup report` names the ones that idle.";
        (format!("{waiting_for_rows:.1} were waiting for row locks"), fix)
    } else {
        (
            "the rest were waiting".into(),
            "Look at the states in SHOW PROCESSLIST, for metadata locks, commits or disk reads.",
        )
    };
    Wrong(format!("{seen}: {cause} while the CPU was idle."), fix.into())
}

fn max_connections(facts: &Facts, pool: Option<u64>) -> Option<Verdict> {
    let most = facts.number("max_connections")?;
    let (peak, refused) = (facts.number("max_used_connections")?, facts.number("connection_errors_max_connections"));
    let seen = format!("max_connections is {most}, and at most {peak} have been in use");
    let per_user = facts.number("max_user_connections").filter(|limit| *limit > 0);
    let shrink = "or shrink the pools: transaction mode serves many clients with few connections.";
    Some(match (pool, per_user) {
        (Some(pool), _) if pool.saturating_add(SPARE_CONNECTIONS) > most => Wrong(
            format!("{seen}. Pools of {pool} leave fewer than {SPARE_CONNECTIONS} for anything else."),
            format!("Raise it to {} at least, {shrink}", pool.saturating_add(SPARE_CONNECTIONS)),
        ),
        (Some(pool), Some(limit)) if pool > limit => Wrong(
            format!("max_user_connections is {limit}, below the pools' {pool}."),
            format!("Raise it if the pools log in as one user, {shrink}"),
        ),
        _ if peak >= most - most / 10 => {
            let refused = refused.filter(|count| *count > 0).map(|count| format!(" {count} clients were refused."));
            Wrong(format!("{seen}.{}", refused.unwrap_or_default()), format!("Raise it, {shrink}"))
        }
        (Some(pool), _) => Fine(format!("{seen}. Pools of {pool} fit.")),
        (None, _) => Fine(format!("{seen}. Pass --pool to compare it with your pools.")),
    })
}

fn binary_log(facts: &Facts) -> Option<Verdict> {
    Some(match (facts.setting("log_bin")?, facts.setting("binlog_format").unwrap_or("ROW")) {
        ("ON", "STATEMENT") => Wrong(
            "binlog_format is STATEMENT, which rules out writes under READ COMMITTED and makes SKIP LOCKED unsafe."
                .into(),
            "Set binlog_format = ROW, on the replicas first.".into(),
        ),
        ("ON", format) => Fine(format!("binlog_format is {format}.")),
        _ => Fine("The binary log is off.".into()),
    })
}

fn durability(facts: &Facts) -> Option<Verdict> {
    let sync_binlog = facts.number("sync_binlog").filter(|_| facts.setting("log_bin") == Some("ON"));
    let settings = [
        ("innodb_flush_log_at_trx_commit", Some(facts.number("innodb_flush_log_at_trx_commit")?)),
        ("sync_binlog", sync_binlog),
    ];
    let relaxed = settings.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| *value != 1)?)));
    let (seen, fixes): (Vec<_>, Vec<_>) =
        relaxed.map(|(name, value)| (format!("{name} is {value}"), format!("{name} = 1"))).unzip();
    if seen.is_empty() {
        return Some(Fine("Each commit is flushed to disk.".into()));
    }
    Some(Wrong(
        format!("{}: a crash can lose paid orders, whose stock is then sold again.", seen.join(" and ")),
        format!("Set {}.", fixes.join(" and ")),
    ))
}

fn purge(purge: Option<&Purge>) -> Verdict {
    let Some(Purge { history_length, oldest }) = purge else {
        return Unknown("The purge history and open transactions need the PROCESS privilege.");
    };
    let mut seen = format!("The purge history has {history_length} transactions.");
    if let Some(Transaction { thread_id, age_seconds, client, is_idle }) = oldest {
        let state = if *is_idle { "idle" } else { "running" };
        seen += &format!(" The oldest open one is thread {thread_id} ({client}), {age_seconds} s old and {state}.");
    }
    let old = oldest.as_ref().filter(|oldest| oldest.age_seconds >= OLD_TRANSACTION_SECONDS);
    if *history_length < LONG_HISTORY && old.is_none() {
        return Fine(seen);
    }
    let fix = match old.map(|old| old.thread_id) {
        Some(0) => "End that transaction, which no client owns: XA RECOVER lists it.".into(),
        Some(thread) => format!("End that transaction (KILL {thread}), and move such work to a replica."),
        None => "End long transactions, or if there are none raise innodb_purge_threads.".into(),
    };
    Wrong(seen + " Scans slow down as deleted rows pile up.", fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fix(verdict: Verdict) -> Option<String> {
        if let Wrong(_, fix) = verdict { Some(fix) } else { None }
    }

    #[test]
    fn a_queue_is_a_warning_only_while_the_cpu_is_idle() {
        let load = |used, queued| Load {
            running: 40.0,
            waiting_for_rows: 2.0,
            queued_for_innodb: queued,
            cores_used: Some(used),
            cores: Some(16),
        };
        assert!(fix(queueing(&load(3.0, Some(30.0)))).unwrap().contains("innodb_thread_concurrency"));
        assert!(fix(queueing(&load(3.0, None))).unwrap().contains("PROCESSLIST"));
        assert_eq!(fix(queueing(&load(15.0, Some(30.0)))), None);
        assert!(matches!(queueing(&Load { cores_used: None, ..load(0.0, None) }), Unknown(_)));
    }

    #[test]
    fn only_an_old_transaction_is_blamed_for_the_history() {
        let verdict = |history_length, age_seconds| {
            let oldest = Some(Transaction { thread_id: 7, age_seconds, client: "etl@db".into(), is_idle: true });
            fix(purge(Some(&Purge { history_length, oldest })))
        };
        assert_eq!(verdict(500, 3), None);
        assert!(verdict(2_000_000, 900).unwrap().contains("KILL 7"));
        assert!(verdict(2_000_000, 0).unwrap().contains("innodb_purge_threads"));
    }
}
