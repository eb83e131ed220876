//! The pods that the options and the config describe.

use std::fmt::Display;
use std::sync::Arc;

use futures_util::future::join_all;
use holdup_core::{Config, MysqlPod, Pod, Pods, ShopRange};
use holdup_rollout::Redis;
use serde::Deserialize;

use crate::context::{Context, variable};
use crate::failure::Failure;

/// The name of the one pod where the config has none.
const ONLY_POD: &str = "default";

/// One `[[pod]]` of the config.
#[derive(Deserialize, Clone, PartialEq)]
#[serde(deny_unknown_fields)]
pub(crate) struct PodSettings {
    name: String,
    url: Option<String>,
    url_env: Option<String>,
    redis: Option<String>,
    redis_env: Option<String>,
    shops: Vec<Shops>,
}

#[derive(Deserialize, Clone, PartialEq)]
#[serde(untagged, expecting = "a shop is a number, or a range in quotes such as \"100-199\"")]
enum Shops {
    One(u64),
    Range(String),
}

/// Connects to none of them. Only a pod that has a Redis passes through the rollout.
pub(crate) fn open(context: &Context) -> Result<Pods, Failure> {
    open_with(context, |name, config, redis| match redis {
        None => Ok(Arc::new(MysqlPod::new(name, config)?)),
        Some(_) => Ok(Arc::new(rollout(name, config, redis)?)),
    })
}

/// Opens every pod as a rollout, and returns them in both forms.
pub(crate) fn open_rollouts(context: &Context) -> Result<(Pods, Vec<holdup_rollout::Pod>), Failure> {
    let mut rollouts = Vec::new();
    let pods = open_with(context, |name, config, redis| {
        let pod = rollout(name, config, redis)?;
        rollouts.push(pod.clone());
        Ok(Arc::new(pod))
    })?;
    Ok((pods, rollouts))
}

fn rollout(name: &str, config: Config, redis: Option<String>) -> Result<holdup_rollout::Pod, Failure> {
    let redis = redis.as_deref().map(Redis::from_url).transpose()?;
    Ok(holdup_rollout::Pod::new(name, config, redis.map(|redis| Arc::new(redis) as _))?)
}

/// `open` is given each pod's name, database and Redis URL.
fn open_with(
    context: &Context,
    mut open: impl FnMut(&str, Config, Option<String>) -> Result<Arc<dyn Pod>, Failure>,
) -> Result<Pods, Failure> {
    if context.config.pods.is_empty() {
        return Ok(Pods::new([(open(ONLY_POD, context.database()?, context.redis())?, vec![ShopRange::ALL])])?);
    }
    // Letting one override the other would send every shop to one pod's database.
    if context.url().is_some() || context.redis().is_some() {
        return Err(Failure::usage(
            "the config has pods, so drop --url, --redis, HOLDUP_URL, HOLDUP_REDIS and the same keys of [database]",
        ));
    }
    let pods = context.config.pods.iter().map(|settings| {
        let mut open = || -> Result<_, Failure> {
            let redis = secret("redis", &settings.redis, &settings.redis_env)?;
            Ok((open(&settings.name, settings.database(context)?, redis)?, settings.ranges()?))
        };
        open().map_err(|failure| Failure::usage(format!("pod `{}`: {failure}", settings.name)))
    });
    Ok(Pods::new(pods.collect::<Result<Vec<_>, _>>()?)?)
}

impl PodSettings {
    fn database(&self, context: &Context) -> Result<Config, Failure> {
        let url = secret("url", &self.url, &self.url_env)?;
        context.database_at(&url.ok_or_else(|| Failure::usage("it needs `url` or `url_env`"))?)
    }

    fn ranges(&self) -> Result<Vec<ShopRange>, Failure> {
        let ranges = self.shops.iter().map(|shops| match shops {
            Shops::One(shop) => shop.to_string().parse(),
            Shops::Range(range) => range.parse(),
        });
        Ok(ranges.collect::<Result<_, _>>()?)
    }
}

fn secret(key: &str, written: &Option<String>, name: &Option<String>) -> Result<Option<String>, Failure> {
    match (written, name) {
        (Some(_), Some(_)) => Err(Failure::usage(format!("it has both `{key}` and `{key}_env`"))),
        (_, Some(name)) => variable(name)
            .map(Some)
            .ok_or_else(|| Failure::usage(format!("`{key}_env` names {name}, which is not set"))),
        (written, None) => Ok(written.clone()),
    }
}

/// What goes before a line about one pod: nothing, if it is the only one.
pub(crate) fn label(pod_count: usize, pod: &(impl Pod + ?Sized)) -> String {
    if pod_count == 1 { String::new() } else { format!("pod {}: ", pod.name()) }
}

/// Runs `work` in every pod at once, and to its end, whatever becomes of the others.
pub(crate) async fn in_each<'a, P: Pod + ?Sized + 'a, T, E: Display>(
    pods: impl IntoIterator<Item = &'a P>,
    work: impl AsyncFn(&P) -> Result<T, E>,
) -> Result<Vec<T>, Failure> {
    let (done, failure) = try_each(pods, work).await;
    failure.map_or(Ok(done), Err)
}

/// The same, but keeps the results of some pods beside the failure of the others.
pub(crate) async fn try_each<'a, P: Pod + ?Sized + 'a, T, E: Display>(
    pods: impl IntoIterator<Item = &'a P>,
    work: impl AsyncFn(&P) -> Result<T, E>,
) -> (Vec<T>, Option<Failure>) {
    let (pods, mut done, mut failures) = (Vec::from_iter(pods), Vec::new(), Vec::new());
    for (pod, result) in pods.iter().zip(join_all(pods.iter().map(|pod| work(pod))).await) {
        match result {
            Ok(value) => done.push(value),
            Err(error) => failures.push(format!("{}{error}", label(pods.len(), *pod))),
        }
    }
    let message = match done.len() {
        0 => failures.join("; "),
        count => format!("{} (done in {count} of {} pods)", failures.join("; "), pods.len()),
    };
    (done, (!failures.is_empty()).then(|| Failure::failed(message)))
}
