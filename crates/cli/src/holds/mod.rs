//! A proxy's figures, as `report`, `top`, `demo` and `check` fetch and show them.

mod cluster;
mod compare;
mod document;
pub(crate) mod figures;
mod limit;
mod sections;
mod source;

pub(crate) use compare::{Baseline, Comparison};
pub(crate) use document::{Document, Style};
pub(crate) use limit::{Breach, Limit};
pub(crate) use sections::context;
pub(crate) use source::{Sources, Span, StatsSource, merged};
