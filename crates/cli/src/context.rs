//! What every command is given: the global options, merged with the environment and the config file.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use clap::Args;
use futures_util::future::join_all;
use holdup_core::{Pods, ShopId, ShopOperations, TablePrefix};
use tokio::runtime::Runtime;

use crate::config::Config;
use crate::failure::Failure;
use crate::output::Output;
use crate::{pods, runtime};

/// How long a command that has printed its answer waits for the store that does not decide.
const MIRROR_TIME: Duration = Duration::from_millis(500);

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalArgs {
    /// The database, as mysql://USER:PASSWORD@HOST:PORT/NAME [env: HOLDUP_URL]
    #[arg(long, global = true)]
    url: Option<String>,
    /// The Redis of a rollout, as redis://:PASSWORD@HOST:PORT [env: HOLDUP_REDIS]
    #[arg(long, global = true, value_name = "URL")]
    redis: Option<String>,
    /// The shop whose stock is meant [default: 1]
    #[arg(long, global = true, env = "HOLDUP_SHOP", value_name = "N")]
    shop: Option<ShopId>,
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
    /// Closed when the command is over, so that no answer waits for a mirror.
    opened: OnceLock<(Runtime, Pods)>,
}

impl Context {
    pub(crate) fn new(args: GlobalArgs) -> Result<Self, Failure> {
        let config = args.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        // Whatever the command, a misplaced key such as a top-level `table_prefix` must not pass unnoticed.
        config.rest::<holdup_proxy::Config>()?;
        Ok(Self { output: Output { json: args.json }, config, args, opened: OnceLock::new() })
    }

    /// The URL on the command line itself.
    pub(crate) fn typed_url(&self) -> Option<&str> {
        self.args.url.as_deref()
    }

    pub(crate) fn url(&self) -> Option<String> {
        self.args.url.clone().or_else(|| variable("HOLDUP_URL")).or_else(|| self.config.database.url.clone())
    }

    pub(crate) fn redis(&self) -> Option<String> {
        self.args.redis.clone().or_else(|| variable("HOLDUP_REDIS")).or_else(|| self.config.database.redis.clone())
    }

    /// The shop, if one was named.
    pub(crate) fn named_shop(&self) -> Option<ShopId> {
        self.args.shop
    }

    pub(crate) fn database(&self) -> Result<holdup_core::Config, Failure> {
        self.database_at(&self.url().ok_or_else(|| self.no_url())?)
    }

    /// The URL's server and account, whatever database it names. Any account may use `information_schema`.
    pub(crate) fn server(&self) -> Result<mysql_async::Opts, Failure> {
        let url = self.url().ok_or_else(|| self.no_url())?;
        let mut url = url::Url::parse(&url).map_err(|error| Failure::usage(format!("the database URL: {error}")))?;
        url.set_path("/information_schema");
        Ok(holdup_core::Config::from_url(url.as_str())?.opts())
    }

    pub(crate) fn no_url(&self) -> Failure {
        Failure::usage(match self.config.pods[..] {
            [] => "no database: pass --url or set HOLDUP_URL",
            _ => "this command works on one database: pass a pod's --url, and no config that has pods",
        })
    }

    pub(crate) fn database_at(&self, url: &str) -> Result<holdup_core::Config, Failure> {
        let mut database = holdup_core::Config::from_url(url)?;
        database.table_prefix = match (&self.args.table_prefix, &self.config.database.table_prefix) {
            (Some(prefix), _) => prefix.clone(),
            (None, Some(text)) => text.parse().map_err(|error| Failure::usage(format!("`table_prefix`: {error}")))?,
            (None, None) => TablePrefix::default(),
        };
        Ok(database)
    }

    pub(crate) fn with_pods<T>(&self, work: impl AsyncFnOnce(&Pods) -> Result<T, Failure>) -> Result<T, Failure> {
        self.run_on(pods::open(self)?, work)
    }

    /// The same for `holdup rollout`, which has something to say even of a pod that has no Redis.
    pub(crate) fn with_rollouts<T>(
        &self,
        work: impl AsyncFnOnce(&[holdup_rollout::Pod]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (pods, rollouts) = pods::open_rollouts(self)?;
        self.run_on(pods, async |_| work(&rollouts).await)
    }

    fn run_on<T>(&self, pods: Pods, work: impl AsyncFnOnce(&Pods) -> Result<T, Failure>) -> Result<T, Failure> {
        let opened = (runtime::lasting()?, pods);
        let (runtime, pods) = self.opened.get_or_init(|| opened);
        runtime.block_on(work(pods))
    }

    /// Connects to the shop's pod, and to no other.
    pub(crate) fn with_shop<T, E: Into<Failure>>(
        &self,
        work: impl AsyncFnOnce(&dyn ShopOperations) -> Result<T, E>,
    ) -> Result<T, Failure> {
        let shop = self.args.shop.unwrap_or(ShopId(1));
        self.with_pods(async |pods| {
            let pod = pods.pod_of(shop)?;
            pod.connect().await?;
            work(&*pod.shop(shop).await?).await.map_err(Into::into)
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some((runtime, pods)) = self.opened.take() {
            runtime.block_on(join_all(pods.all().iter().map(|pod| pod.close(MIRROR_TIME))));
            runtime.shutdown_background();
        }
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
