//! The tables, the procedures and the view, and the migrations that make them.

mod catalog;
mod migrate;
mod programs;
mod steps;

pub(super) use migrate::missing_grant;
pub use migrate::{Migrated, MigrationSql, drop_tables, migrate, migration_sql};
