//! The names of holdup's tables, procedures and view.

use crate::Config;

/// The schema version of this release.
pub(super) const LATEST: u32 = 2;

/// The comment by which holdup knows its own tables and procedures.
pub(super) const MARK: &str = "made by holdup";

/// The names of one table, view or procedure. It prints quoted and with its database, since a caller's connection may
/// be in another.
#[derive(Debug)]
pub(crate) struct Table {
    pub(super) bare: String,
    qualified: String,
}

impl std::fmt::Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.qualified)
    }
}

macro_rules! tables {
    (tables { $($table:ident: $table_name:literal,)* } others { $($other:ident: $other_name:literal,)* }) => {
        #[derive(Debug)]
        pub(crate) struct Tables {
            /// Quoted.
            pub(super) database: String,
            $(pub(super) $table: Table,)*
            $(pub(super) $other: Table,)*
        }

        impl Tables {
            pub(super) fn new(config: &Config) -> Self {
                let database = format!("`{}`", config.database().replace('`', "``"));
                let table = |name: &str| {
                    let bare = format!("{}{name}", config.table_prefix);
                    Table { qualified: format!("{database}.`{bare}`"), bare }
                };
                Self { $($table: table($table_name),)* $($other: table($other_name),)* database }
            }

            pub(super) fn base_tables(&self) -> Vec<&Table> {
                vec![$(&self.$table),*]
            }
        }
    };
}

tables! {
    tables {
        migrations: "inventory_migrations",
        ledger: "inventory_ledger",
        units: "reservation_units",
        reservations: "reservations",
        quantities: "reserved_quantities",
        endings: "reservation_endings",
        movements: "inventory_movements",
        changes: "inventory_changes",
        claims: "inventory_claims",
        rollout: "inventory_rollout",
        figures: "inventory_rollout_figures",
        decisions: "inventory_rollout_decisions",
        pending: "inventory_pending",
        guards: "inventory_guards",
        locations: "inventory_locations",
        spellings: "inventory_location_spellings",
        events: "inventory_events",
        event_counts: "inventory_event_counts",
        sold_out: "inventory_sold_out",
        rescans: "inventory_rescans",
    }
    others {
        stock_levels: "stock_levels",
        claim_reservation: "claim_reservation",
        claim_with_checks: "claim_with_checks",
        restock: "restock",
    }
}
