//! Reads SQL without parsing it.
//!
//! The [`Scanner`] finds a query's tag and kind in one pass, as it streams by. Where it sees something notable,
//! [`Effects`] takes the closer look that sharing a connection needs.

mod calls;
mod context;
mod control;
mod definition;
mod dialect;
mod effects;
mod expressions;
mod fingerprint;
mod lexer;
mod outline;
mod reading;
mod scanner;
mod step;
mod tag;
mod tokens;
mod write;

pub use calls::called_routines;
pub use context::{SourceId, TraceId};
pub use control::{ConditionsRead, Control, Diagnostic, Listing, Opening};
pub use definition::{Definition, ProgramKind, definitions};
pub use dialect::Dialect;
pub use effects::{Effect, Effects, Lasting, SessionValue, TableName, UserVariable, names};
pub use fingerprint::Fingerprint;
pub use outline::QueryText;
pub use reading::{NotPlain, Reading};
pub use scanner::{Scanner, Summary, Verb};
pub use step::{Conditions, FoundRows, Step};
pub use tag::{InvalidTagKeys, Tag, TagKeys};
pub use write::SimpleWrite;
