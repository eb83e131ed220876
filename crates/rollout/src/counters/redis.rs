//! [`Counters`] on Redis, as one Lua script.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use holdup_core::external::Count;
use holdup_core::{Item, ShopId, Timestamp};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, InfoDict, RedisError, RedisResult, Script};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{Change, ChangedShops, Counters, Revision, Scope, Select, Server, Snapshot};
use crate::{Error, Result};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("redis.lua")));
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

/// One Redis server, which must not evict keys. It is reached at the first call, and again after any break.
pub struct Redis {
    client: Client,
    connection: Mutex<Option<Link>>,
}

#[derive(Clone)]
struct Link {
    connection: MultiplexedConnection,
    /// Names one life of one server.
    run_id: Arc<str>,
}

impl Redis {
    /// Reads `redis://[USER]:PASSWORD@HOST:PORT/NUMBER`, or `rediss://` for TLS.
    pub fn from_url(url: &str) -> Result<Self> {
        let malformed = |_| Error::Config("the Redis URL is not redis://[USER]:PASSWORD@HOST:PORT[/NUMBER]".into());
        Ok(Self { client: Client::open(url).map_err(malformed)?, connection: Mutex::default() })
    }

    async fn connection(&self) -> RedisResult<Link> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = &*slot {
            return Ok(connection.clone());
        }
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        let info: InfoDict = redis::cmd("INFO").arg("server").query_async(&mut connection).await?;
        let run_id = info.get::<String>("run_id").unwrap_or_default().into();
        Ok(slot.insert(Link { connection, run_id }).clone())
    }

    /// Every command here is safe to repeat, so a connection that turns out to be broken is replaced at once.
    async fn send<T, F>(&self, command: impl Fn(Link) -> F) -> Result<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let attempts = async {
            match command(self.connection().await?).await {
                Err(error) if error.is_unrecoverable_error() => self.connection.lock().await.take(),
                answer => return answer,
            };
            command(self.connection().await?).await
        };
        let cause = match timeout(ANSWER_LIMIT, attempts).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer in time".to_owned(),
        };
        // After a failover the name leads to another server, and the old one may be silent or read-only.
        if let Ok(mut slot) = self.connection.try_lock() {
            *slot = None;
        }
        Err(Error::Counters(format!("{}: {cause}", self.client.get_connection_info().addr())))
    }

    async fn run<T: FromRedisValue>(&self, scope: Scope, operation: &str, request: Value) -> Result<T> {
        let (prefix, request) = (&prefix(scope.rollout_id), &request.to_string());
        let call = |Link { mut connection, run_id }| async move {
            let arguments = (prefix, scope.epoch, scope.shop.0, operation, request, &*run_id, scope.filled_in);
            SCRIPT.arg(arguments).invoke_async(&mut connection).await
        };
        loop {
            let reply: (String, Option<T>) = self.send(call).await?;
            match reply {
                (_, Some(answer)) => return Ok(answer),
                (word, None) if word == "fenced" => return Err(Error::StageChanged),
                (_, None) => {}
            }
        }
    }
}

impl Counters for Redis {
    fn read<'a>(&'a self, scope: Scope, select: Select<'a>, items: &'a [Item]) -> BoxFuture<'a, Result<Snapshot>> {
        type Reply = (u64, bool, Vec<(String, u64, String)>, Vec<HashMap<String, i64>>);
        let request = match select {
            Select::Ids(ids) => json!({ "items": items, "ids": ids }),
            Select::Taking(skip) => json!({ "items": items, "skip": skip }),
            Select::ChangedAfter(revision) => json!({ "items": items, "after": revision.0.to_string() }),
        };
        Box::pin(async move {
            let (now, is_filled, records, hashes): Reply = self.run(scope, "read", request).await?;
            let records = records.into_iter().map(|(id, revision, text)| Ok((id.parse()?, Revision(revision), text)));
            let counters = items.iter().zip(&hashes).flat_map(|(item, hash)| counters_in(item, hash));
            let now = (SystemTime::UNIX_EPOCH + Duration::from_micros(now)).into();
            Ok(Snapshot { now, is_filled, records: records.collect::<Result<_>>()?, counters: counters.collect() })
        })
    }

    fn write<'a>(
        &'a self,
        scope: Scope,
        counts: &'a [Count],
        changes: &'a [Change],
    ) -> BoxFuture<'a, Result<Vec<bool>>> {
        let count =
            |count: &Count| json!([count.item, count.location, count.on_hand.to_string(), count.version.to_string()]);
        let change = |Change { id, expect, text, takes, until, is_guarded }: &Change| {
            json!({
                "id": id,
                "expect": expect.map_or_else(|| "any".to_owned(), |revision| revision.0.to_string()),
                "text": text,
                "takes": takes.iter().map(|line| json!([line.item, line.location, line.quantity])).collect::<Value>(),
                "deadline": until.map_or_else(|| "+inf".to_owned(), micros),
                "is_guarded": is_guarded,
            })
        };
        let (counts, changes): (Value, Value) =
            (counts.iter().map(count).collect(), changes.iter().map(change).collect());
        self.run(scope, "write", json!({ "counts": counts, "changes": changes })).boxed()
    }

    fn mark_filled(&self, scope: Scope) -> BoxFuture<'_, Result<()>> {
        self.run(scope, "mark_filled", json!({})).boxed()
    }

    fn changed_shops(&self, scope: Scope, after: Revision) -> BoxFuture<'_, Result<ChangedShops>> {
        Box::pin(async move {
            let (up_to, is_complete, shops): (u64, bool, Vec<u64>) =
                self.run(scope, "changed_shops", json!({ "after": after.0.to_string() })).await?;
            Ok(ChangedShops {
                shops: is_complete.then(|| shops.into_iter().map(ShopId).collect()),
                up_to: Revision(up_to),
            })
        })
    }

    fn server(&self, scope: Scope) -> BoxFuture<'_, Result<Option<Server>>> {
        Box::pin(async move {
            let (run_id, uptime, is_copy): (String, u64, bool) = self.run(scope, "server", json!({})).await?;
            let info = self.client.get_connection_info();
            let database = info.redis_settings().db();
            let (address, id) = (format!("{}/{database}", info.addr()), format!("{run_id}/{database}"));
            Ok(Some(Server { address, id, uptime: Duration::from_secs(uptime), is_copy }))
        })
    }

    fn clear(&self, rollout_id: u64) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (pattern, mut cursor) = (&format!("{}*", prefix(rollout_id)), 0);
            loop {
                let clear_some = |Link { connection: mut link, .. }| async move {
                    let mut scan = redis::cmd("SCAN");
                    scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1_000);
                    let (next, keys): (u64, Vec<Vec<u8>>) = scan.query_async(&mut link).await?;
                    if !keys.is_empty() {
                        redis::cmd("UNLINK").arg(keys).exec_async(&mut link).await?;
                    }
                    Ok::<_, RedisError>(next)
                };
                cursor = self.send(clear_some).await?;
                if cursor == 0 {
                    return Ok(());
                }
            }
        })
    }
}

fn prefix(rollout_id: u64) -> String {
    format!("holdup:{rollout_id:016x}:")
}

fn micros(time: Timestamp) -> String {
    SystemTime::from(time).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros().to_string()
}

fn counters_in<'a>(item: &'a Item, hash: &'a HashMap<String, i64>) -> impl Iterator<Item = (Count, i64)> {
    hash.iter().filter_map(|(field, &on_hand)| {
        let location = field.strip_prefix("on_hand:")?;
        let beside = |name: &str| hash.get(&format!("{name}:{location}")).copied().unwrap_or(0);
        let version = beside("version").unsigned_abs();
        Some((Count { item: item.clone(), location: location.parse().ok()?, on_hand, version }, beside("held")))
    })
}
