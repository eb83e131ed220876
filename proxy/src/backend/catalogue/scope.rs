//! The part of a catalogue that may be out of date, by a statement's text or by the server's counters.

use std::collections::HashSet;

use holdup_wire::sql::Definition::{self, Any, Named, Privileges};
use holdup_wire::sql::ProgramKind::{self, ColumnDefault, Routine, Trigger, View};

pub(super) const KINDS: [ProgramKind; 4] = [Routine, Trigger, View, ColumnDefault];

/// Past this many names, reading all programs of a kind is as quick.
pub(super) const MAX_NAMES: usize = 500;

pub(super) const CREATED_TABLES: &str = "Com_create_table";
pub(super) const CREATED_TRIGGERS: &str = "Com_create_trigger";

/// The status counters that move when a program is defined or dropped, or when the right to see one is given.
pub(super) const COUNTERS: [(&str, &[Definition]); 18] = [
    ("Com_create_function", &[Any(Routine)]),
    ("Com_create_procedure", &[Any(Routine)]),
    ("Com_drop_function", &[Any(Routine)]),
    ("Com_drop_procedure", &[Any(Routine)]),
    (CREATED_TRIGGERS, &[Any(Trigger)]),
    ("Com_drop_trigger", &[Any(Trigger)]),
    (CREATED_TABLES, &[Any(ColumnDefault)]),
    ("Com_alter_table", &[Any(Trigger), Any(ColumnDefault)]),
    ("Com_rename_table", &[Any(Trigger), Any(View), Any(ColumnDefault)]),
    ("Com_create_view", &[Any(View)]),
    ("Com_drop_view", &[Any(View)]),
    ("Com_grant", &[Privileges]),
    ("Com_grant_role", &[Privileges]),
    ("Com_grant_roles", &[Privileges]),
    ("Com_revoke", &[Privileges]),
    ("Com_revoke_all", &[Privileges]),
    ("Com_revoke_role", &[Privileges]),
    ("Com_revoke_roles", &[Privileges]),
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    /// Indexed by [`ProgramKind`].
    kinds: [bool; KINDS.len()],
    names: HashSet<(ProgramKind, String)>,
    pub(super) privileges: bool,
}

impl Scope {
    pub(crate) fn everything() -> Self {
        Self { kinds: [true; KINDS.len()], names: HashSet::new(), privileges: true }
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn has_all(&self, kind: ProgramKind) -> bool {
        self.kinds[kind as usize]
    }

    pub(super) fn names_of(&self, kind: ProgramKind) -> impl Iterator<Item = &str> {
        self.names.iter().filter(move |(of, _)| *of == kind).map(|(_, name)| name.as_str())
    }

    pub(super) fn merge(&mut self, other: Self) {
        let kinds = KINDS.into_iter().filter(|kind| other.has_all(*kind)).map(Any);
        kinds.chain(other.privileges.then_some(Privileges)).for_each(|definition| self.add(definition));
        other.names.into_iter().for_each(|(kind, name)| self.add(Named(kind, name)));
    }

    fn add(&mut self, definition: Definition) {
        match definition {
            Named(kind, name) if self.names.len() < MAX_NAMES => _ = self.names.insert((kind, name)),
            Named(kind, _) | Any(kind) => self.kinds[kind as usize] = true,
            Privileges => self.privileges = true,
        }
    }
}

impl FromIterator<Definition> for Scope {
    fn from_iter<I: IntoIterator<Item = Definition>>(definitions: I) -> Self {
        let mut scope = Self::default();
        definitions.into_iter().for_each(|definition| scope.add(definition));
        scope
    }
}
