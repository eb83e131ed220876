//! Finds out whether an account could remove what it is about to create.

use super::db::{Database, Session, Tag};
use super::hooks::Standalone;
use super::schema::missing_grant;
use super::sql::columns;
use crate::{Config, Error, Result};

/// Fails with [`Error::MissingGrant`] if the account could not [drop](crate::drop_tables) what it
/// [creates](crate::migrate). It changes nothing.
pub async fn require_drop_privileges(config: &Config) -> Result<()> {
    let database = Database::new(config.clone(), &Standalone)?;
    let mut session = database.schema_session(Tag::Migrate).await?;
    let result = check(&mut session, config).await;
    session.close().await;
    result
}

/// Drops a name that nothing has. The server checks the privilege first, with roles and patterns applied.
async fn check(session: &mut Session<'_>, config: &Config) -> Result<()> {
    let name = format!("{}absent_{:016x}", config.table_prefix, rand::random::<u64>());
    let mut probes = vec![("DROP", "TABLE")];
    // With this setting, whoever creates a procedure may drop it.
    let row = session.query("SELECT @@automatic_sp_privileges LIMIT 1".to_owned()).await?.pop();
    if row.map(columns).transpose()? != Some(true) {
        probes.push(("ALTER ROUTINE", "PROCEDURE"));
    }
    let mut missing = Vec::new();
    for (privilege, kind) in probes {
        match session.query(format!("DROP {kind} IF EXISTS {name}")).await {
            // Denied for the database, a table or a procedure.
            Err(Error::Database { code: 1044 | 1142 | 1370, .. }) => missing.push(privilege),
            result => drop(result?),
        }
    }
    if missing.is_empty() { Ok(()) } else { Err(missing_grant(session, &missing.join(", ")).await) }
}
