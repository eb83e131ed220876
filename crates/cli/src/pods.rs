//! The pods that the options and the config describe.

use std::sync::Arc;

use futures_util::future::join_all;
use holdup_rollout::counters::Counters;
use holdup_rollout::{Pod, Pods, Redis, ShopRange};
use serde::Deserialize;

use crate::context::{Context, variable};
use crate::failure::Failure;

/// The name of the one pod where the config has none.
const ONLY_POD: &str = "default";

/// One `[[pod]]` of the config.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PodSettings {
    name: String,
    url: Option<String>,
    url_env: Option<String>,
    redis: Option<String>,
    redis_env: Option<String>,
    shops: Vec<Shops>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a shop is a number, or a range in quotes such as \"100-199\"")]
enum Shops {
    One(u64),
    Range(String),
}

/// Connects to none of them.
pub(crate) fn open(context: &Context) -> Result<Pods, Failure> {
    if context.config.pods.is_empty() {
        return Ok(Pods::single(Pod::new(ONLY_POD, context.database()?, counters(context.redis())?)?));
    }
    // Letting one override the other would send every shop to one pod's database.
    if context.url().is_some() || context.redis().is_some() {
        return Err(Failure::usage(
            "the config has pods, so drop --url, --redis, HOLDUP_URL, HOLDUP_REDIS and the same keys of [database]",
        ));
    }
    let pods = context.config.pods.iter().map(|settings| {
        settings.open(context).map_err(|failure| Failure::usage(format!("pod `{}`: {failure}", settings.name)))
    });
    Ok(Pods::new(pods.collect::<Result<Vec<_>, _>>()?)?)
}

impl PodSettings {
    fn open(&self, context: &Context) -> Result<(Pod, Vec<ShopRange>), Failure> {
        let url =
            secret("url", &self.url, &self.url_env)?.ok_or_else(|| Failure::usage("it needs `url` or `url_env`"))?;
        let pod = Pod::new(
            &self.name,
            context.database_at(&url)?,
            counters(secret("redis", &self.redis, &self.redis_env)?)?,
        )?;
        let ranges = self.shops.iter().map(|shops| match shops {
            Shops::One(shop) => shop.to_string().parse(),
            Shops::Range(range) => range.parse(),
        });
        Ok((pod, ranges.collect::<Result<_, _>>()?))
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

fn counters(url: Option<String>) -> Result<Option<Arc<dyn Counters>>, Failure> {
    url.map(|url| Ok(Arc::new(Redis::from_url(&url)?) as _)).transpose()
}

/// What goes before a line about one pod: nothing, if it is the only one.
pub(crate) fn label(pods: &Pods, pod: &Pod) -> String {
    if pods.all().len() == 1 { String::new() } else { format!("pod {}: ", pod.name()) }
}

/// Runs `work` in every pod at once, and to its end, whatever becomes of the others.
pub(crate) async fn in_each<T>(
    pods: &Pods,
    work: impl AsyncFn(&Pod) -> holdup_rollout::Result<T>,
) -> Result<Vec<T>, Failure> {
    let (done, failure) = try_each(pods, work).await;
    failure.map_or(Ok(done), Err)
}

/// The same, but keeps the results of some pods beside the failure of the others.
pub(crate) async fn try_each<T>(
    pods: &Pods,
    work: impl AsyncFn(&Pod) -> holdup_rollout::Result<T>,
) -> (Vec<T>, Option<Failure>) {
    let (mut done, mut failures) = (Vec::new(), Vec::new());
    for (pod, result) in pods.all().iter().zip(join_all(pods.all().iter().map(|pod| work(pod))).await) {
        match result {
            Ok(value) => done.push(value),
            Err(error) => failures.push(format!("{}{error}", label(pods, pod))),
        }
    }
    let message = match done.len() {
        0 => failures.join("; "),
        count => format!("{} (done in {count} of {} pods)", failures.join("; "), pods.all().len()),
    };
    (done, (!failures.is_empty()).then(|| Failure::failed(message)))
}
