//! Reads SQL in one pass, as it streams by, for its tag and its kind. Nothing is parsed.

mod dialect;
mod lexer;
mod scanner;
mod tag;

pub use dialect::Dialect;
pub use scanner::{Scanner, Summary, Verb};
pub use tag::{InvalidTagKeys, Tag, TagKeys};
