//! The tables, and the migrations that make them.

mod migrate;

pub(crate) use migrate::require_current;
pub use migrate::{Migrated, drop_tables, migrate};

use crate::Config;

/// One table's names, quoted for SQL. It prints with its database, since a caller's connection may be in another.
#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) bare: String,
    qualified: String,
}

impl std::fmt::Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.qualified)
    }
}

#[derive(Debug)]
pub(crate) struct Tables {
    pub(crate) ledger: Table,
    pub(crate) units: Table,
    pub(crate) reservations: Table,
    pub(crate) quantities: Table,
    pub(crate) endings: Table,
    pub(crate) movements: Table,
    pub(crate) changes: Table,
    pub(crate) migrations: Table,
    pub(crate) claims: Table,
    pub(crate) rollout: Table,
    pub(crate) figures: Table,
}

impl Tables {
    pub(crate) fn new(config: &Config) -> Self {
        let database = config.database().replace('`', "``");
        let table = |name: &str| {
            let bare = format!("{}{name}", config.table_prefix);
            Table { qualified: format!("`{database}`.`{bare}`"), bare }
        };
        Self {
            ledger: table("inventory_ledger"),
            units: table("reservation_units"),
            reservations: table("reservations"),
            quantities: table("reserved_quantities"),
            endings: table("reservation_endings"),
            movements: table("inventory_movements"),
            changes: table("inventory_changes"),
            migrations: table("inventory_migrations"),
            claims: table("inventory_claims"),
            rollout: table("inventory_rollout"),
            figures: table("inventory_rollout_figures"),
        }
    }

    fn all(&self) -> [&Table; 11] {
        let Self {
            ledger,
            units,
            reservations,
            quantities,
            endings,
            movements,
            changes,
            migrations,
            claims,
            rollout,
            figures,
        } = self;
        [migrations, ledger, units, reservations, quantities, endings, movements, changes, claims, rollout, figures]
    }
}
