//! The statements that are prepared on one connection, whichever client asked for them.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use holdup_wire::StatementId;
use lru::LruCache;

use super::{Channel, Connection, Schema, Variables};
use crate::backend::channel::by_name;
use crate::fault::Fault;

const MAX_STATEMENTS: usize = 256;
const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_UNUSED_SECONDS: u64 = 10;

/// The status variable that counts the statements of all the server's clients.
pub(crate) const SERVER_COUNT: &str = "Prepared_stmt_count";

pub(crate) const SERVER_LIMIT: &str = "@@GLOBAL.max_prepared_stmt_count";

/// A statement's text, and all else that its meaning depends on.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) sql: Vec<u8>,
    pub(crate) schema: Schema,
    pub(crate) variables: Arc<Variables>,
    hash: u64,
}

impl Source {
    pub(crate) fn new(sql: Vec<u8>, schema: Schema, variables: Arc<Variables>) -> Arc<Self> {
        let mut hasher = DefaultHasher::new();
        (&sql, &schema).hash(&mut hasher);
        Arc::new(Self { sql, schema, variables, hash: hasher.finish() })
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.sql == other.sql && self.schema == other.schema && self.variables.parsing == other.variables.parsing
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

/// A statement on the server.
#[derive(Debug)]
pub(crate) struct Prepared {
    pub(crate) id: StatementId,
    /// The type that each parameter has been given so far.
    types: Vec<u16>,
}

impl Prepared {
    pub(crate) fn new(id: StatementId) -> Self {
        Self { id, types: Vec::new() }
    }

    /// Records an execution's parameter types, unless they differ from an earlier one's. MySQL keeps the types that
    /// it has seen: once a parameter was an integer, it would turn another client's string into one.
    pub(crate) fn accepts(&mut self, types: &[u16]) -> bool {
        const NULL: u16 = 6;
        self.types.resize(self.types.len().max(types.len()), NULL);
        self.types.iter_mut().zip(types).filter(|(_, new)| **new != NULL).all(|(known, new)| {
            *known = if *known == NULL { *new } else { *known };
            known == new
        })
    }
}

/// How many statements all of a pool's connections may cache. `max_prepared_stmt_count` is for the whole server.
#[derive(Default)]
pub(crate) struct StatementQuota {
    cached: AtomicUsize,
    allowed: AtomicUsize,
    /// A clock that costs an execution next to nothing to read.
    seconds: AtomicU64,
}

impl StatementQuota {
    pub(super) fn pass_second(&self) {
        self.seconds.fetch_add(1, Relaxed);
    }

    /// Follows the server's limit, and the count of all its clients' statements.
    pub(in crate::backend) fn resize(&self, limit: u64, status: &HashMap<String, String>) {
        let on_server = status.get(SERVER_COUNT).and_then(|count| count.parse().ok()).unwrap_or(0);
        self.allowed.store(allowance(limit as usize, on_server, self.cached.load(Relaxed)), Relaxed);
    }

    /// The same, for a caller that has not read the server's status.
    pub(in crate::backend) async fn follow_server(&self, channel: &mut Channel) -> Result<(), Fault> {
        let rows = channel.ask(format!("SHOW GLOBAL STATUS LIKE '{SERVER_COUNT}'")).await?.texts()?;
        self.resize(channel.select_number(&[SERVER_LIMIT]).await?, &by_name(rows));
        Ok(())
    }

    /// Allows nothing until the next resize. Returns whether anything is cached.
    pub(super) fn withdraw(&self) -> bool {
        self.allowed.store(0, Relaxed);
        self.cached.load(Relaxed) > 0
    }
}

/// A pool takes at most a quarter of the limit, and gives way once the server is half full.
///
/// Other proxies see the same room, so each takes only an eighth of it before it looks again.
fn allowance(limit: usize, on_server: usize, cached: usize) -> usize {
    let (room, excess) = ((limit / 2).saturating_sub(on_server), on_server.saturating_sub(limit / 2));
    // Without a few, a busy server would have to prepare every statement for each execution.
    let few = limit.saturating_sub(on_server) / 64;
    (cached + room / 8).saturating_sub(excess).clamp(few, limit / 4)
}

pub(crate) struct StatementCache {
    /// Each with the second of its last use.
    entries: LruCache<Arc<Source>, (Prepared, u64)>,
    text_bytes: usize,
    quota: Arc<StatementQuota>,
    /// This cache's part of the quota's count. An execution takes a statement out and puts it back, which leaves it.
    counted: usize,
}

impl StatementCache {
    pub(super) fn new(quota: &Arc<StatementQuota>) -> Self {
        Self { entries: LruCache::unbounded(), text_bytes: 0, quota: Arc::clone(quota), counted: 0 }
    }

    /// Takes a statement out while it is in use, so that a cursor or long data has it to itself.
    pub(crate) fn take(&mut self, source: &Arc<Source>) -> Option<Prepared> {
        let (prepared, _) = self.entries.pop(source)?;
        self.text_bytes -= source.sql.len();
        Some(prepared)
    }

    /// Puts a statement in, and names those that must be closed to make room.
    pub(crate) fn put(&mut self, source: &Arc<Source>, prepared: Prepared, mut close: impl FnMut(StatementId)) {
        self.take(source).into_iter().for_each(|old| close(old.id));
        self.text_bytes += source.sql.len();
        self.entries.put(Arc::clone(source), (prepared, self.quota.seconds.load(Relaxed)));
        self.trim(1, close);
    }

    /// Names the statements that have expired or are past a limit, sparing the `kept` that were used last.
    pub(crate) fn trim(&mut self, kept: usize, mut close: impl FnMut(StatementId)) {
        self.recount();
        while self.entries.len() > kept && self.has_surplus() {
            let Some((oldest, (prepared, _))) = self.entries.pop_lru() else { return };
            self.text_bytes -= oldest.sql.len();
            self.recount();
            close(prepared.id);
        }
    }

    fn has_surplus(&self) -> bool {
        let StatementQuota { cached, allowed, seconds } = &*self.quota;
        self.entries.len() > MAX_STATEMENTS
            || self.text_bytes > MAX_TEXT_BYTES
            || cached.load(Relaxed) > allowed.load(Relaxed)
            || self.entries.peek_lru().is_some_and(|(_, (_, used))| seconds.load(Relaxed) > used + MAX_UNUSED_SECONDS)
    }

    fn recount(&mut self) {
        let count = self.entries.len();
        if count != self.counted {
            self.quota.cached.fetch_add(count.wrapping_sub(self.counted), Relaxed);
            self.counted = count;
        }
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.text_bytes = 0;
        self.recount();
    }
}

impl Drop for StatementCache {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Connection {
    /// For a connection between holds. The closes go out at once, as it may not be used again for long.
    pub(super) fn close_surplus_statements(&mut self) {
        let Self { statements, channel, .. } = self;
        if statements.counted > 0 {
            statements.trim(0, |id| channel.close_statement(id));
            channel.link.try_write(&mut channel.out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proxies_that_grow_together_leave_half_of_the_server_free() {
        const LIMIT: usize = 16_382;
        for (proxies, direct) in [(1, 0), (2, 0), (8, 0), (3, 6_000), (3, 16_382)] {
            let mut each = 0;
            for _ in 0..100 {
                each = allowance(LIMIT, direct + proxies * each, each);
                let total = direct + proxies * each;
                assert!(each <= LIMIT / 4 && total <= direct.max(LIMIT / 2), "{proxies} proxies with {each} each");
            }
            assert!(each >= ((LIMIT / 2).saturating_sub(direct) / proxies).min(LIMIT / 4) * 9 / 10);
        }
        assert_eq!(allowance(LIMIT, LIMIT / 2 + 1_000, 4_000), 3_000);
        assert_eq!(allowance(0, 0, 5), 0);
    }
}
