//! What the proxy measures: holds, the findings about them, and their history.

mod clock;
pub(crate) mod findings;
pub(crate) mod history;
pub(crate) mod holds;
pub mod stats;

use clock::Clock;
