//! What every command is given: the global options, merged with the environment and the config file.

use std::env;
use std::path::PathBuf;

use clap::Args;
use holdup_core::{Inventory, Shop, ShopId, TablePrefix};

use crate::config::Config;
use crate::failure::Failure;
use crate::output::Output;
use crate::runtime;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalArgs {
    /// The database, as mysql://USER:PASSWORD@HOST:PORT/NAME [env: HOLDUP_URL]
    #[arg(long, global = true)]
    url: Option<String>,
    /// The shop whose stock is meant
    #[arg(long, global = true, env = "HOLDUP_SHOP", value_name = "N", default_value = "1")]
    shop: ShopId,
    /// What goes before the names of holdup's tables
    #[arg(long, global = true, env = "HOLDUP_TABLE_PREFIX", value_name = "PREFIX")]
    table_prefix: Option<TablePrefix>,
    /// A TOML file of settings, which options and the environment override
    #[arg(long, global = true, env = "HOLDUP_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

pub(crate) struct Context {
    pub(crate) output: Output,
    pub(crate) config: Config,
    args: GlobalArgs,
}

impl Context {
    pub(crate) fn new(args: GlobalArgs) -> Result<Self, Failure> {
        let config = args.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        // Whatever the command, a misplaced key such as a top-level `table_prefix` must not pass unnoticed.
        config.rest::<holdup_proxy::Config>()?;
        Ok(Self { output: Output { json: args.json }, config, args })
    }

    /// The URL on the command line itself.
    pub(crate) fn typed_url(&self) -> Option<&str> {
        self.args.url.as_deref()
    }

    pub(crate) fn url(&self) -> Option<String> {
        let from_environment = || env::var("HOLDUP_URL").ok().filter(|url| !url.is_empty());
        self.args.url.clone().or_else(from_environment).or_else(|| self.config.database.url.clone())
    }

    pub(crate) fn database(&self) -> Result<holdup_core::Config, Failure> {
        let url = self.url().ok_or_else(|| Failure::usage("no database: pass --url or set HOLDUP_URL"))?;
        let mut database = holdup_core::Config::from_url(&url)?;
        database.table_prefix = match (&self.args.table_prefix, &self.config.database.table_prefix) {
            (Some(prefix), _) => prefix.clone(),
            (None, Some(text)) => text.parse().map_err(|error| Failure::usage(format!("`table_prefix`: {error}")))?,
            (None, None) => TablePrefix::default(),
        };
        Ok(database)
    }

    /// Connects, runs `work` and disconnects.
    pub(crate) fn with_inventory<T>(
        &self,
        work: impl AsyncFnOnce(&Inventory) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let database = self.database()?;
        runtime::one_thread(async {
            let inventory = Inventory::connect(database).await?;
            let result = work(&inventory).await;
            inventory.close().await;
            result
        })
    }

    pub(crate) fn with_shop<T, E: Into<Failure>>(
        &self,
        work: impl AsyncFnOnce(&Shop) -> Result<T, E>,
    ) -> Result<T, Failure> {
        self.with_inventory(async |inventory| work(&inventory.shop(self.args.shop)).await.map_err(Into::into))
    }
}
