use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Table, Tables};
use crate::db::{Database, NOW, Session, Tag, columns};
use crate::{Config, Error, Invalid, Result};

/// A released migration never changes. DDL cannot roll back, so each statement must be safe to run again.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql")];
const LATEST: u32 = MIGRATIONS.len() as u32;

/// The comment by which holdup knows its own tables.
const MARK: &str = "made by holdup";

/// The schema versions before and after [`migrate`]. An empty database is at 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Migrated {
    /// The version that was found.
    pub from: u32,
    /// The version now.
    pub to: u32,
}

/// Creates the tables or brings them up to date. It is safe to run twice, or from several processes at once.
///
/// ```no_run
/// # use holdup_core::*;
/// # async fn set_up() -> Result<()> {
/// let mut config = Config::from_url("mysql://app:secret@db.example/shop?ssl-ca=ca.pem")?;
/// config.table_prefix = "holdup_".parse()?;
/// migrate(&config).await?;
/// let shop = Inventory::connect(config).await?.shop(ShopId(1));
/// # Ok(())
/// # }
/// ```
pub async fn migrate(config: &Config) -> Result<Migrated> {
    let database = Database::new(config.clone())?;
    let mut session = database.schema_session(Tag::Migrate).await?;
    let result = apply_migrations(&mut session, config).await;
    session.close().await;
    result
}

/// Drops the tables that holdup made under the configured prefix, with all their data.
///
/// This is for scratch tables, so it refuses an empty prefix.
pub async fn drop_tables(config: &Config) -> Result<()> {
    if config.table_prefix.as_str().is_empty() {
        return Err(Invalid("only tables with a prefix can be dropped".into()).into());
    }
    let database = Database::new(config.clone())?;
    let mut session = database.schema_session(Tag::Migrate).await?;
    let result = drop_own_tables(&mut session, config).await;
    session.close().await;
    result
}

async fn apply_migrations(session: &mut Session<'_>, config: &Config) -> Result<Migrated> {
    lock_schema(session, config).await?;
    let from = version(session).await?;
    let migrations = &session.tables().migrations;
    let options = format!("ENGINE=InnoDB ROW_FORMAT=DYNAMIC COMMENT='{MARK}'");
    for (version, script) in (1..).zip(MIGRATIONS).skip(from as usize) {
        let columns = "version INT UNSIGNED NOT NULL PRIMARY KEY, at_us BIGINT UNSIGNED NOT NULL";
        session.query(format!("CREATE TABLE IF NOT EXISTS {migrations} ({columns}) {options}")).await?;
        let script = script.replace("{prefix}", config.table_prefix.as_str()).replace("{options}", &options);
        for statement in script.split_terminator(";\n") {
            session.query(statement.to_owned()).await?;
        }
        session.query(format!("INSERT INTO {migrations} (version, at_us) VALUES ({version}, {NOW})")).await?;
    }
    Ok(Migrated { from, to: LATEST })
}

async fn drop_own_tables(session: &mut Session<'_>, config: &Config) -> Result<()> {
    lock_schema(session, config).await?;
    for (table, _) in existing_tables(session).await?.into_iter().filter(|(_, is_ours)| *is_ours) {
        session.query(format!("DROP TABLE {table}")).await?;
    }
    Ok(())
}

/// Holds the lock until the connection closes.
async fn lock_schema(session: &mut Session<'_>, config: &Config) -> Result<()> {
    // A lock's name is server-wide and at most 64 characters long.
    let digest = Sha256::digest(format!("{}.{}", config.database(), config.table_prefix));
    let sql = format!("SELECT GET_LOCK('holdup:{digest:.48x}', {})", config.timeout.as_secs().max(1));
    match session.query(sql).await?.pop().map(columns::<Option<u8>>).transpose()? {
        Some(Some(1)) => Ok(()),
        _ => Err(Error::Busy),
    }
}

pub(crate) async fn require_current(session: &mut Session<'_>) -> Result<()> {
    if version(session).await? == LATEST { Ok(()) } else { Err(Error::NotMigrated) }
}

async fn version(session: &mut Session<'_>) -> Result<u32> {
    let migrations = &session.tables().migrations;
    let existing = existing_tables(session).await?;
    if let Some((foreign, _)) = existing.iter().find(|(_, is_ours)| !is_ours) {
        return Err(Error::ForeignTable(foreign.bare.clone()));
    }
    if !existing.iter().any(|(table, _)| table.bare == migrations.bare) {
        return Ok(0);
    }
    let row = session.query(format!("SELECT COALESCE(MAX(version), 0) FROM {migrations}")).await?.pop();
    match row.map(columns).transpose()?.unwrap_or(0) {
        found if found > LATEST => Err(Error::SchemaTooNew { found, supported: LATEST }),
        found => Ok(found),
    }
}

/// Which of holdup's table names are taken, and whether by holdup.
async fn existing_tables<'a>(session: &mut Session<'a>) -> Result<Vec<(&'a Table, bool)>> {
    let all = Tables::all(session.tables());
    // An equality lets the server match the name as it matches table names, with or without regard to case.
    let probes = all.iter().enumerate().map(|(index, Table { bare, .. })| {
        format!(
            "SELECT {index}, table_comment = '{MARK}' FROM information_schema.tables \
             WHERE table_schema = DATABASE() AND table_name = '{bare}'"
        )
    });
    let sql = probes.collect::<Vec<_>>().join(" UNION ALL ");
    let mut existing = Vec::new();
    for row in session.query(sql).await? {
        let (index, is_ours): (usize, Option<bool>) = columns(row)?;
        existing.extend(all.get(index).map(|table| (*table, is_ours == Some(true))));
    }
    Ok(existing)
}
