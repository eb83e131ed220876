//! What a sheet's edited count must meet, beyond its expected count.

use crate::Import;

/// Finds a row that is stale although it expects what is on hand, since sales have brought the stock back to that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EditCheck {
    /// The row was exported with this [`last_movement`](crate::StockLevel::last_movement), and is stale after another.
    Movement(u64),
    /// The row is stale if the stock's latest import already went from its expected count to its new one.
    NoRepeat,
}

impl Import {
    /// Gives each count its check, in the order of the input.
    #[must_use]
    pub fn with_edit_checks(self, edit_checks: Vec<Option<EditCheck>>) -> Self {
        Self { edit_checks, ..self }
    }

    pub(crate) fn edit_check(&self, index: usize) -> Option<EditCheck> {
        self.edit_checks.get(index).copied().flatten()
    }
}
