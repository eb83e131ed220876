//! Which of holdup's tables a database has, and at what version.

use super::Session;
use crate::store::sql::columns;
use crate::store::tables::{LATEST, MARK, Table};
use crate::{Error, Result};

pub(super) async fn require_current(session: &mut Session<'_>) -> Result<()> {
    if Installed::read(session).await?.version(session).await? == LATEST { Ok(()) } else { Err(Error::NotMigrated) }
}

/// Which of holdup's table names are taken, and whether by holdup.
pub(in crate::store) struct Installed<'a>(pub(in crate::store) Vec<(&'a Table, bool)>);

impl<'a> Installed<'a> {
    pub(in crate::store) async fn read(session: &mut Session<'a>) -> Result<Self> {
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

    pub(in crate::store) fn has(&self, table: &Table) -> bool {
        self.0.iter().any(|(existing, is_ours)| *is_ours && existing.bare == table.bare)
    }

    /// An empty database is at 0.
    pub(in crate::store) async fn version(&self, session: &mut Session<'_>) -> Result<u32> {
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
pub(in crate::store) fn is_named(table: &Table) -> String {
    format!("table_schema = DATABASE() AND table_name = '{}'", table.bare)
}
