use std::time::Duration;

use holdup_core::{Basis, ChangeId, Config, Import, ImportOutcome, Item, Location, Shop, ShopId, StockCount};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tokio::time::timeout;

use crate::{Error, Result};

/// Scratch tables hold one shop.
pub(crate) const SHOP: ShopId = ShopId(1);

const REMOVAL_LIMIT: Duration = Duration::from_secs(60);

/// A table of the workload's own, beside the core's.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Table {
    pub(crate) name: &'static str,
    pub(crate) columns: &'static str,
}

impl Table {
    /// The name under the scratch prefix.
    pub(crate) fn within(self, config: &Config) -> String {
        format!("{}{}", config.table_prefix.as_str(), self.name)
    }
}

/// A set of tables under a random prefix, which exist for the length of one run.
#[derive(Debug)]
pub struct Scratch {
    config: Config,
    tables: &'static [Table],
}

impl Scratch {
    /// Makes the core's tables and `tables`, runs `work`, and drops them whatever its result. It makes none if the
    /// account could not drop them.
    ///
    /// Only `work` should heed an interruption: a `CREATE TABLE` that is abandoned may still complete.
    pub(crate) async fn run<T>(
        server: &Config,
        tables: &'static [Table],
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let mut config = server.clone();
        config.table_prefix = format!("holdup_scratch_{:08x}_", rand::random::<u32>()).parse()?;
        holdup_core::require_drop_privileges(&config).await?;
        let scratch = Self { config, tables };

        if let Err(error) = scratch.create().await {
            // The same cause, such as a lost server, is likely to fail this too.
            let _ = scratch.remove().await;
            return Err(error);
        }
        let result = work(&scratch).await;
        scratch.remove().await.map_err(|cause| Error::LeftBehind {
            prefix: scratch.config.table_prefix.as_str().to_owned(),
            cause: Box::new(cause),
        })?;
        result
    }

    /// The server, with the scratch tables' prefix.
    pub fn config(&self) -> &Config {
        &self.config
    }

    async fn create(&self) -> Result<()> {
        holdup_core::migrate(&self.config).await?;
        let mut connection = Conn::new(self.config.opts()).await?;
        for table in self.tables {
            let name = table.within(&self.config);
            connection.query_drop(format!("CREATE TABLE {name} ({}) ENGINE=InnoDB", table.columns)).await?;
        }
        Ok(connection.disconnect().await?)
    }

    async fn remove(&self) -> Result<()> {
        let removal = async {
            holdup_core::drop_tables(&self.config).await?;
            let mut connection = Conn::new(self.config.opts()).await?;
            for table in self.tables {
                connection.query_drop(format!("DROP TABLE IF EXISTS {}", table.within(&self.config))).await?;
            }
            Ok(connection.disconnect().await?)
        };
        timeout(REMOVAL_LIMIT, removal).await.unwrap_or(Err(holdup_core::Error::Timeout.into()))
    }
}

/// Gives each item its units, in the default location.
pub(crate) async fn put_on_shelves(shop: &Shop, stock: impl IntoIterator<Item = (Item, u64)>) -> Result<()> {
    let counts = stock.into_iter().map(|(item, units)| StockCount {
        item,
        location: Location::default(),
        on_hand: units.cast_signed(),
        basis: Basis::OnHand,
        expect: None,
    });
    match shop.import(&Import::new(ChangeId::random(), counts.collect())?, |_| {}).await? {
        ImportOutcome::Imported { .. } => Ok(()),
        refusal => Err(Error::WrongAnswer { request: "stocking the shelves", answer: refusal.word() }),
    }
}
