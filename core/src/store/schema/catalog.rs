//! What the database already has of holdup's schema.

use std::collections::HashMap;

use super::{LATEST, MARK, Table};
use crate::store::db::Session;
use crate::store::sql::columns;
use crate::{Error, Result};

pub(in crate::store) async fn require_current(session: &mut Session<'_>) -> Result<()> {
    if Tables::read(session).await?.version(session).await? == LATEST { Ok(()) } else { Err(Error::NotMigrated) }
}

/// Which of holdup's table names are taken, and whether by holdup.
pub(super) struct Tables<'a>(pub(super) Vec<(&'a Table, bool)>);

impl<'a> Tables<'a> {
    pub(super) async fn read(session: &mut Session<'a>) -> Result<Self> {
        let all = session.tables().base_tables();
        let probes = all.iter().enumerate().map(|(index, table)| {
            format!("SELECT {index}, table_comment = '{MARK}' FROM information_schema.tables WHERE {}", is_named(table))
        });
        let mut existing = Vec::new();
        for row in session.query(probes.collect::<Vec<_>>().join(" UNION ALL ")).await? {
            let (index, is_ours): (usize, Option<bool>) = columns(row)?;
            existing.extend(all.get(index).map(|table| (*table, is_ours == Some(true))));
        }
        Ok(Self(existing))
    }

    pub(super) fn has(&self, table: &Table) -> bool {
        self.0.iter().any(|(existing, is_ours)| *is_ours && existing.bare == table.bare)
    }

    /// An empty database is at 0.
    pub(super) async fn version(&self, session: &mut Session<'_>) -> Result<u32> {
        let migrations = &session.tables().migrations;
        if let Some((foreign, _)) = self.0.iter().find(|(_, is_ours)| !is_ours) {
            return Err(Error::ForeignTable(foreign.bare.clone()));
        }
        if !self.has(migrations) {
            return Ok(0);
        }
        let row = session.query(format!("SELECT COALESCE(MAX(version), 0) FROM {migrations}")).await?.pop();
        match row.map(columns).transpose()?.unwrap_or(0) {
            found if found > LATEST => Err(Error::SchemaTooNew { found, supported: LATEST }),
            found => Ok(found),
        }
    }
}

/// An equality lets the server match the name as it matches table names, with or without regard to case.
fn is_named(table: &Table) -> String {
    format!("table_schema = DATABASE() AND table_name = '{}'", table.bare)
}

pub(super) async fn column_names(session: &mut Session<'_>, table: &Table) -> Result<Vec<String>> {
    names(session, format!("SELECT column_name FROM information_schema.columns WHERE {}", is_named(table))).await
}

pub(super) async fn index_names(session: &mut Session<'_>, table: &Table) -> Result<Vec<String>> {
    names(session, format!("SELECT index_name FROM information_schema.statistics WHERE {}", is_named(table))).await
}

/// `None` if nothing has the name.
pub(super) async fn is_view(session: &mut Session<'_>, table: &Table) -> Result<Option<bool>> {
    let sql = format!("SELECT table_type FROM information_schema.tables WHERE {}", is_named(table));
    Ok(names(session, sql).await?.pop().map(|kind| kind == "VIEW"))
}

/// Whether the view is the row of constants that `mysqldump` puts in its place, which a restore that fails leaves behind.
pub(super) async fn is_placeholder(session: &mut Session<'_>, view: &Table) -> Result<bool> {
    let sql =
        format!("SELECT data_type FROM information_schema.columns WHERE {} AND column_name = 'item'", is_named(view));
    Ok(names(session, sql).await?.pop().is_some_and(|kind| kind != "varbinary"))
}

/// A trigger that reads the column which version 2 takes away, if the account may see one.
pub(super) async fn trigger_on_old_count(session: &mut Session<'_>) -> Result<Option<String>> {
    let sql = format!(
        "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE() \
         AND action_statement REGEXP '[^[:alnum:]_]{}[^[:alnum:]_]' \
         AND action_statement REGEXP '[^[:alnum:]_]on_hand[^[:alnum:]_]'",
        session.tables().ledger.bare
    );
    Ok(names(session, sql).await?.pop())
}

/// The comment of each of holdup's procedure names that is taken, as far as the account may see.
pub(super) async fn procedure_comments(session: &mut Session<'_>) -> Result<HashMap<String, String>> {
    let sql = format!(
        "SELECT LOWER(routine_name), routine_comment FROM information_schema.routines \
         WHERE routine_schema = DATABASE() AND routine_type = 'PROCEDURE' AND routine_name IN ('{}', '{}')",
        session.tables().claim_reservation.bare,
        session.tables().restock.bare
    );
    session.query(sql).await?.into_iter().map(columns).collect()
}

async fn names(session: &mut Session<'_>, sql: String) -> Result<Vec<String>> {
    session.query(sql).await?.into_iter().map(columns).collect()
}
