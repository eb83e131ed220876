//! What writes have shown of the triggers that an account may not see.

use std::collections::HashMap;

use holdup_wire::sql::{SimpleWrite, TableName, Verb};
use parking_lot::Mutex;

/// For each table, with its schema, whether an event there fires a trigger.
#[derive(Debug, Default)]
pub(crate) struct HiddenTriggers(Mutex<HashMap<(TableName, Verb), bool>>);

impl HiddenTriggers {
    /// `None` if no write has shown it yet.
    pub(super) fn may_fire(&self, write: &SimpleWrite) -> Option<bool> {
        let known = self.0.lock();
        let events = write.events.iter().map(|event| known.get(&(write.table.clone(), *event)).copied());
        events.reduce(|one, other| if one == Some(true) || other == Some(false) { one } else { other }).flatten()
    }

    /// Returns whether any writes were being run without a profile.
    pub(super) fn forget(&self) -> bool {
        std::mem::take(&mut *self.0.lock()).into_values().any(|has_fired| !has_fired)
    }

    /// For a write that has changed a row.
    pub(crate) fn learn(&self, write: SimpleWrite, has_fired: bool) {
        if let [event] = write.events {
            self.0.lock().insert((write.table, *event), has_fired);
        }
    }
}
