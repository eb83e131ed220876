//! The statements that are prepared on one connection, whichever client asked for them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::Arc;

use holdup_wire::StatementId;
use lru::LruCache;

use super::{Schema, Variables};

const MAX_STATEMENTS: usize = 256;
const MAX_TEXT_BYTES: usize = 4 << 20;

/// For the whole pool: three quarters of MySQL's default `max_prepared_stmt_count`.
const MAX_STATEMENTS_IN_POOL: usize = 12_000;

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

pub(crate) struct StatementCache {
    entries: LruCache<Arc<Source>, Prepared>,
    capacity: usize,
    text_bytes: usize,
}

impl StatementCache {
    pub(super) fn for_pool_of(size: usize) -> Self {
        let share = NonZeroUsize::new(size).map_or(MAX_STATEMENTS, |size| MAX_STATEMENTS_IN_POOL / size);
        Self { entries: LruCache::unbounded(), capacity: share.clamp(1, MAX_STATEMENTS), text_bytes: 0 }
    }

    /// Takes a statement out while it is in use, so that a cursor or long data has it to itself.
    pub(crate) fn take(&mut self, source: &Arc<Source>) -> Option<Prepared> {
        self.entries.pop(source).inspect(|_| self.text_bytes -= source.sql.len())
    }

    /// Puts a statement in, and names those that must be closed to make room.
    pub(crate) fn put(&mut self, source: &Arc<Source>, prepared: Prepared, mut close: impl FnMut(StatementId)) {
        self.take(source).into_iter().for_each(|old| close(old.id));
        self.text_bytes += source.sql.len();
        self.entries.put(Arc::clone(source), prepared);
        while self.entries.len() > self.capacity || (self.text_bytes > MAX_TEXT_BYTES && self.entries.len() > 1) {
            let Some((oldest, prepared)) = self.entries.pop_lru() else { return };
            self.text_bytes -= oldest.sql.len();
            close(prepared.id);
        }
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.text_bytes = 0;
    }
}
