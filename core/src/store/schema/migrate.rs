use std::time::Duration;

use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::catalog;
use super::steps::Steps;
use crate::store::db::{Database, Installed, Session, Tag};
use crate::store::hooks::Standalone;
use crate::store::sql::columns;
use crate::store::tables::{LATEST, MARK};
use crate::{Config, Error, Invalid, Result};

/// Everyone who wants a table queues behind DDL that waits for it, so that waits briefly and then lets them pass.
const TABLE_WAIT_SECONDS: u64 = 1;
const PAUSE: Duration = Duration::from_millis(500);

/// The schema versions before and after [`migrate`]. An empty database is at 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Migrated {
    /// The version that was found.
    pub from: u32,
    /// The version now.
    pub to: u32,
}

/// Creates the tables, the procedures and the view, or brings them up to date. It is safe to stop, to run twice, or to
/// run from several processes at once.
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
    let database = Database::new(config.clone(), &Standalone)?;
    let mut session = database.schema_session(Tag::Migrate).await?;
    let result = apply(&mut session, config).await;
    session.close().await;
    result
}

/// What [`migrate`] would run now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MigrationSql {
    /// The version that was found.
    pub from: u32,
    /// A script for the mysql shell, which is empty if there is nothing to do.
    pub script: String,
}

/// Finds what [`migrate`] would run, and changes nothing.
pub async fn migration_sql(config: &Config) -> Result<MigrationSql> {
    let database = Database::new(config.clone(), &Standalone)?;
    let mut session = database.schema_session(Tag::Migrate).await?;
    let steps = Steps::find(&mut session, &config.table_prefix).await;
    session.close().await;
    let Steps { from, statements, .. } = steps?;
    // A procedure keeps the SQL mode in which it was made.
    let settings = format!(
        "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, sql_safe_updates = 0, \
         lock_wait_timeout = {TABLE_WAIT_SECONDS}"
    );
    let terminate = |sql: String| match sql.starts_with("CREATE PROCEDURE") {
        true => format!("DELIMITER //\n{sql}//\nDELIMITER ;\n\n"),
        false => format!("{sql};\n\n"),
    };
    let script = (!statements.is_empty()).then_some(settings).into_iter().chain(statements).map(terminate).collect();
    Ok(MigrationSql { from, script })
}

/// Drops all that holdup made under the configured prefix, with its data.
///
/// This is for scratch tables, so it refuses an empty prefix.
pub async fn drop_tables(config: &Config) -> Result<()> {
    if config.table_prefix.as_str().is_empty() {
        return Err(Invalid("only tables with a prefix can be dropped".into()).into());
    }
    let database = Database::new(config.clone(), &Standalone)?;
    let mut session = database.schema_session(Tag::Migrate).await?;
    let result = drop_own(&mut session, config).await;
    session.close().await;
    result
}

async fn apply(session: &mut Session<'_>, config: &Config) -> Result<Migrated> {
    lock_schema(session, config).await?;
    let Steps { from, statements, creates_view } = Steps::find(session, &config.table_prefix).await?;
    session.query(format!("SET SESSION lock_wait_timeout = {TABLE_WAIT_SECONDS}")).await?;
    if from == 1 && creates_view {
        // The view can be made only after the step that stops processes of version 1. No buyer locks this table.
        check_privilege(session, &format!("CREATE VIEW {} AS SELECT 1", session.tables().migrations)).await?;
    }
    for [_, create] in statements.array_windows().filter(|[first, _]| first.starts_with("DROP PROCEDURE")) {
        check_privilege(session, create).await?;
    }
    for statement in &statements {
        let deadline = Instant::now() + config.timeout;
        while let Err(error) = run(session, statement).await {
            match error {
                Error::Busy if Instant::now() < deadline => sleep(PAUSE).await,
                error => return Err(error),
            }
        }
    }
    Ok(Migrated { from, to: LATEST })
}

/// Finds a missing privilege before it is too late, by creating something whose name is taken. The server checks the
/// privilege first.
async fn check_privilege(session: &mut Session<'_>, create: &str) -> Result<()> {
    match run(session, create).await {
        Ok(()) | Err(Error::Database { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

async fn run(session: &mut Session<'_>, statement: &str) -> Result<()> {
    match session.query(statement.to_owned()).await {
        // Denied for the database, a table, a column or a procedure.
        Err(Error::Database { code: 1044 | 1142 | 1143 | 1370, message }) => {
            // Only the first of these messages does not name the privilege.
            let named = message.split_once(" command denied").map(|(privilege, _)| privilege.to_uppercase());
            let privilege = match named {
                Some(privilege) if !statement.starts_with("ALTER") => privilege,
                _ if statement.starts_with("ALTER") => "ALTER, CREATE, INSERT".to_owned(),
                _ if statement.starts_with("CREATE PROCEDURE") => "CREATE ROUTINE".to_owned(),
                _ => "CREATE".to_owned(),
            };
            Err(missing_grant(session, &privilege).await)
        }
        result => result.map(drop),
    }
}

/// The error that gives the statement by which this session's account would get `privilege`.
pub(in crate::store) async fn missing_grant(session: &mut Session<'_>, privilege: &str) -> Error {
    let row = session.query("SELECT CURRENT_USER() LIMIT 1".to_owned()).await.ok().and_then(|mut rows| rows.pop());
    let account = row.and_then(|row| columns::<String>(row).ok()).unwrap_or_default();
    let (user, host) = account.rsplit_once('@').unwrap_or(("USER", "HOST"));
    let [user, host] = [user, host].map(|name| name.replace('`', "``"));
    Error::MissingGrant(format!("GRANT {privilege} ON {}.* TO `{user}`@`{host}`", session.tables().database))
}

async fn drop_own(session: &mut Session<'_>, config: &Config) -> Result<()> {
    lock_schema(session, config).await?;
    let (tables, existing) = (session.tables(), Installed::read(session).await?);
    if existing.has(&tables.pending) && catalog::is_view(session, &tables.stock_levels).await? == Some(true) {
        run(session, &format!("DROP VIEW {}", tables.stock_levels)).await?;
    }
    for (name, _) in catalog::procedure_comments(session).await?.iter().filter(|(_, comment)| comment.starts_with(MARK))
    {
        run(session, &format!("DROP PROCEDURE {name}")).await?;
    }
    for (table, _) in existing.0.iter().filter(|(_, is_ours)| *is_ours) {
        run(session, &format!("DROP TABLE {table}")).await?;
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
