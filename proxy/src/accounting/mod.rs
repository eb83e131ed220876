//! What the proxy measures: holds, lock waits, the findings about both, and their history.

mod clock;
pub(crate) mod findings;
pub(crate) mod history;
pub(crate) mod holds;
pub(crate) mod locks;
pub mod stats;

use clock::Clock;
