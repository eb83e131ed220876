//! Reads stored programs as an account and as the monitor, each of which may see some that the other does not.

use std::collections::{HashMap, HashSet};

use crate::backend::{Channel, Cluster};
use crate::fault::Fault;

pub(super) struct Reader<'a> {
    /// The account's own.
    channel: &'a mut Channel,
    /// `None` if there is no monitor, or it has failed.
    monitor: Option<&'a Cluster>,
    /// Empty in that case.
    pub(super) monitor_grants: Vec<String>,
}

impl<'a> Reader<'a> {
    pub(super) async fn new(channel: &'a mut Channel, cluster: &'a Cluster) -> Self {
        let grants = cluster.query_catalogue("SHOW GRANTS").await.ok();
        Self {
            channel,
            monitor: grants.is_some().then_some(cluster),
            monitor_grants: grants.unwrap_or_default().concat(),
        }
    }

    async fn ask_both(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Fault> {
        let mut rows = self.channel.ask(sql).await?.texts()?;
        if let Some(cluster) = self.monitor {
            match cluster.query_catalogue(sql).await {
                Ok(more) => rows.extend(more),
                Err(_) => (self.monitor, self.monitor_grants) = (None, Vec::new()),
            }
        }
        Ok(rows)
    }

    /// In lower case.
    pub(super) async fn schemas(&mut self) -> Result<HashSet<String>, Fault> {
        let rows = self.ask_both("SELECT LOWER(schema_name) FROM information_schema.schemata").await?;
        Ok(rows.into_iter().flatten().collect())
    }

    /// The rows of `sql` start with a program's place, name and digest. They come back without the place.
    ///
    /// A digest is empty for a body that could not be read.
    pub(super) async fn programs(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Fault> {
        let rows = self.ask_both(sql).await?;
        let mut best = HashMap::<_, Vec<String>>::new();
        for mut row in rows.into_iter().filter(|row| row.len() >= 3) {
            let known = best.entry((row.remove(0), row[0].clone())).or_default();
            if known.get(1).is_none_or(String::is_empty) {
                *known = row;
            }
        }
        Ok(best.into_values().collect())
    }
}
