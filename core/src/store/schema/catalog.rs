//! What the database already has of holdup's columns, indexes, procedures and view.

use std::collections::HashMap;

use crate::Result;
use crate::store::db::{Session, is_named};
use crate::store::sql::columns;
use crate::store::tables::Table;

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
         WHERE routine_schema = DATABASE() AND routine_type = 'PROCEDURE' AND routine_name IN ('{}', '{}', '{}')",
        session.tables().claim_reservation.bare,
        session.tables().claim_with_checks.bare,
        session.tables().restock.bare
    );
    session.query(sql).await?.into_iter().map(columns).collect()
}

async fn names(session: &mut Session<'_>, sql: String) -> Result<Vec<String>> {
    session.query(sql).await?.into_iter().map(columns).collect()
}
