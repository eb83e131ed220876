//! The statements that a database still needs. DDL cannot roll back, so each is safe to stop after and to run again.

use super::{catalog, programs};
use crate::store::db::{Installed, Session};
use crate::store::sql::{NOW, columns};
use crate::store::tables::{LATEST, MARK, Tables};
use crate::{Cause, Error, Result, TablePrefix};

/// Ledger ids for each statement of a backfill, so that no transaction is long.
const IDS_PER_BACKFILL: u64 = 20_000;

/// `Ledger` and `Sale` in the model explain them.
const NEW_LEDGER_COLUMNS: &[&str] = &[
    "is_cut BOOLEAN NOT NULL DEFAULT FALSE",
    "floor BIGINT NOT NULL DEFAULT 0",
    "claim_floor BIGINT NOT NULL DEFAULT 0",
    "is_removed BOOLEAN NOT NULL DEFAULT FALSE",
    "is_watched BOOLEAN NOT NULL DEFAULT FALSE",
];

pub(super) struct Steps {
    pub(super) from: u32,
    pub(super) statements: Vec<String>,
    pub(super) creates_view: bool,
}

impl Steps {
    pub(super) async fn find(session: &mut Session<'_>, prefix: &TablePrefix) -> Result<Self> {
        let (tables, existing) = (session.tables(), Installed::read(session).await?);
        let from = existing.version(session).await?;
        // A view has no comment. Its name is holdup's once the tables that come before it exist.
        let view = catalog::is_view(session, &tables.stock_levels).await?;
        if view.is_some_and(|is_view| !is_view || !existing.has(&tables.pending)) {
            return Err(Error::ForeignTable(tables.stock_levels.bare.clone()));
        }
        let mut steps = Self { from, statements: Vec::new(), creates_view: view.is_none() };
        if from < 1 {
            let columns = "version INT UNSIGNED NOT NULL PRIMARY KEY, at_us BIGINT UNSIGNED NOT NULL";
            steps.add_script(
                &format!("CREATE TABLE IF NOT EXISTS {{prefix}}inventory_migrations ({columns}) {{options}}"),
                prefix,
            );
            // A released migration never changes.
            steps.add_script(include_str!("v1.sql"), prefix);
            steps.record(tables, 1);
        }
        if from < 2 {
            if let Some(trigger) = catalog::trigger_on_old_count(session).await? {
                return Err(Error::OutdatedTrigger(trigger));
            }
            steps.add_script(include_str!("v2.sql"), prefix);
            steps.extend_version_1(session).await?;
        }
        steps.restore_rollout_row(session).await?;
        steps.install_procedures(session, prefix).await?;
        if from < 2 {
            steps.replace_version_1(session, existing.has(&tables.ledger)).await?;
        }
        if steps.creates_view {
            steps.statements.push(format!("CREATE {}", programs::stock_levels(tables)));
        } else if catalog::is_placeholder(session, &tables.stock_levels).await? {
            steps.statements.push(format!("CREATE OR REPLACE {}", programs::stock_levels(tables)));
        }
        if from < LATEST {
            steps.record(tables, LATEST);
        }
        Ok(steps)
    }

    fn add_script(&mut self, script: &str, prefix: &TablePrefix) {
        let options = format!("ENGINE=InnoDB ROW_FORMAT=DYNAMIC COMMENT='{MARK}'");
        let script = script.replace("{prefix}", prefix.as_str()).replace("{options}", &options);
        self.statements.extend(script.split_terminator(";\n").map(|statement| statement.trim().to_owned()));
    }

    fn record(&mut self, tables: &Tables, version: u32) {
        self.statements
            .push(format!("INSERT IGNORE INTO {} (version, at_us) VALUES ({version}, {NOW})", tables.migrations.bare));
    }

    /// Changes that a process of version 1 does not notice. None rewrites its table or blocks writes to it.
    async fn extend_version_1(&mut self, session: &mut Session<'_>) -> Result<()> {
        let tables = session.tables();
        for (table, columns) in [(&tables.ledger, NEW_LEDGER_COLUMNS), (&tables.changes, &["note BLOB NULL"])] {
            let existing = catalog::column_names(session, table).await?;
            let is_missing = |column: &&&str| !existing.iter().any(|name| column.split(' ').next() == Some(name));
            let additions: String =
                columns.iter().filter(is_missing).map(|column| format!("ADD COLUMN {column}, ")).collect();
            if !additions.is_empty() {
                self.statements.push(format!("ALTER TABLE {} {additions}ALGORITHM=INSTANT", table.bare));
            }
        }
        // New values at the end of an enum change no row, and a repeat changes nothing.
        let causes = Cause::ALL.map(|cause| format!("'{}'", cause.word())).join(", ");
        self.statements.push(format!(
            "ALTER TABLE {} MODIFY cause ENUM({causes}) NOT NULL, ALGORITHM=INSTANT",
            tables.movements.bare
        ));
        for (table, index, column) in [
            (&tables.quantities, "deadline", "expires_at_us"),
            (&tables.endings, "age", "ended_at_us"),
            (&tables.ledger, "watched", "is_watched"),
        ] {
            if !catalog::index_names(session, table).await?.iter().any(|name| name == index) {
                self.statements.push(format!("ALTER TABLE {} ADD KEY {index} ({column}), LOCK=NONE", table.bare));
            }
        }
        Ok(())
    }

    /// Claims lock this row in share mode, so that a rollout cannot begin under them. As inserted, it stands for no
    /// rollout. A test suite that empties every table takes it too.
    async fn restore_rollout_row(&mut self, session: &mut Session<'_>) -> Result<()> {
        let rollout = &session.tables().rollout;
        if self.from < 1 || session.query(format!("SELECT 1 FROM {rollout} LIMIT 1")).await?.is_empty() {
            self.statements.push(format!("INSERT IGNORE INTO {} VALUES (1, 0, FALSE, '')", rollout.bare));
        }
        Ok(())
    }

    /// A dump leaves procedures out unless asked, so they are looked for at every version.
    async fn install_procedures(&mut self, session: &mut Session<'_>, prefix: &TablePrefix) -> Result<()> {
        let comments = catalog::procedure_comments(session).await?;
        for procedure in programs::procedures(session.tables(), prefix, session.flavor()) {
            let name = &procedure.name.bare;
            match comments.get(name) {
                Some(comment) if *comment == procedure.comment => continue,
                Some(comment) if comment.starts_with(MARK) => self.statements.push(format!("DROP PROCEDURE {name}")),
                Some(_) => return Err(Error::ForeignTable(name.clone())),
                None => {}
            }
            self.statements.push(procedure.sql);
        }
        Ok(())
    }

    /// The ledger row alone is no longer the count. With its column renamed, a process of version 1 or a query that
    /// reads it fails, and cannot act on a stale number. That also ends their writes, so the guards come after it.
    async fn replace_version_1(&mut self, session: &mut Session<'_>, has_ledger: bool) -> Result<()> {
        let Tables { ledger, guards, locations, rescans, .. } = session.tables();
        if !catalog::column_names(session, ledger).await?.iter().any(|name| name == "settled_on_hand") {
            self.statements
                .push(format!("ALTER TABLE {} RENAME COLUMN on_hand TO settled_on_hand, LOCK=NONE", ledger.bare));
        }
        let mut starts = vec![0];
        while has_ledger && let Some(last) = starts.last() {
            let sql = format!(
                "SELECT inventory_group_id FROM {ledger} WHERE inventory_group_id >= {last} \
                 ORDER BY inventory_group_id LIMIT 1 OFFSET {IDS_PER_BACKFILL}"
            );
            let Some(row) = session.query(sql).await?.pop() else { break };
            starts.push(columns::<u64>(row)?);
        }
        let (ledger, guards, is_cut) = (&ledger.bare, &guards.bare, "allotted > GREATEST(settled_on_hand, 0)");
        for (index, start) in starts.iter().enumerate() {
            let end = starts.get(index + 1).map_or_else(String::new, |end| format!(" AND inventory_group_id < {end}"));
            let range = format!("inventory_group_id >= {start}{end}");
            self.statements.push(format!(
                "UPDATE {ledger} SET is_cut = {is_cut}, is_watched = TRUE \
                 WHERE {range} AND allotted > 0 AND allotted >= settled_on_hand"
            ));
            self.statements.push(format!(
                "INSERT IGNORE INTO {} (shop_id, location) SELECT DISTINCT shop_id, location FROM {ledger} WHERE {range}",
                locations.bare
            ));
            self.statements.push(format!(
                "INSERT IGNORE INTO {guards} (shop_id, item, location, inventory_group_id, is_cut) \
                 SELECT shop_id, item, location, inventory_group_id, is_cut FROM {ledger} WHERE {range}"
            ));
        }
        // The first sweep finds what has sold out so far.
        self.statements.push(format!(
            "INSERT IGNORE INTO {} (shop_id, id) SELECT DISTINCT shop_id, 0 FROM {}",
            rescans.bare, locations.bare
        ));
        Ok(())
    }
}
