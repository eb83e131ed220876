//! Reads the figures from proxies' HTTP addresses.

use std::collections::HashSet;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use std::{fmt, thread};

use holdup_proxy::stats::{HoldId, HoldRow, Stats};
use serde::de::DeserializeOwned;
use url::Url;

use crate::context::Context;
use crate::failure::Failure;

const FETCH_LIMIT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 256 << 20;

/// The time that one reading covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Span {
    SinceStart,
    LastMinute,
    /// From the proxy's history. Both are times ago.
    Past {
        since: Duration,
        until: Duration,
    },
}

/// A proxy's HTTP address.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StatsSource(Url);

impl StatsSource {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let with_scheme = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        match Url::parse(&with_scheme).and_then(|url| url.join("/api/")) {
            Ok(url) if url.scheme() == "http" => Ok(Self(url)),
            _ => Err("it must be a proxy's HTTP address, such as http://127.0.0.1:9033".to_owned()),
        }
    }

    pub(crate) fn fetch(&self, span: Span) -> Result<Stats, Failure> {
        let seconds = |time: Duration| time.as_secs_f64().to_string();
        let query = match span {
            Span::SinceStart => vec![("window", "all".into())],
            Span::LastMinute => vec![("window", "minute".into())],
            Span::Past { since, until } => vec![("since", seconds(since)), ("until", seconds(until))],
        };
        let mut stats: Stats = self.call("stats", &query, None)?;
        self.name_proxy(&mut stats.longest_holds);
        Ok(stats)
    }

    pub(crate) fn open_holds(&self, tag: &str) -> Result<Vec<HoldRow>, Failure> {
        let mut holds: Vec<_> = self.call("holds", &[("tag", tag.into())], None)?;
        self.name_proxy(&mut holds);
        Ok(holds)
    }

    /// Asks that no other caller gets the hold's connection for a while. Returns false if the hold has ended, or is
    /// busy though `only_idle`.
    pub(crate) fn fence(&self, hold: HoldId, only_idle: bool) -> Result<bool, Failure> {
        self.call("fence", &[("only_idle", only_idle.to_string())], Some(serde_json::json!(hold).to_string()))
    }

    fn name_proxy(&self, holds: &mut [HoldRow]) {
        let name = &self.0[url::Position::BeforeHost..url::Position::AfterPort];
        holds.iter_mut().for_each(|hold| hold.proxy = Some(name.to_owned()));
    }

    fn call<T: DeserializeOwned>(
        &self,
        name: &str,
        query: &[(&str, String)],
        json: Option<String>,
    ) -> Result<T, Failure> {
        let origin = self.0.origin().ascii_serialization();
        let failed = |cause: &dyn fmt::Display| Failure::failed(format!("cannot read a proxy at {origin}: {cause}"));
        let mut url = self.0.join(name).map_err(|error| failed(&error))?;
        url.query_pairs_mut().extend_pairs(query);
        let agent = ureq::config::Config::builder().timeout_global(Some(FETCH_LIMIT)).max_redirects(0).proxy(None);
        let agent = agent.build().new_agent();
        let response = match json {
            Some(json) => agent.post(url.as_str()).content_type("application/json").send(json),
            None => agent.get(url.as_str()).call(),
        };
        let mut response = response.map_err(|error| match error {
            ureq::Error::StatusCode(403) => {
                failed(&"it does not answer to this name; use localhost, or see `http_hosts`")
            }
            ureq::Error::Protocol(_) => {
                failed(&"it does not speak HTTP; give the `http` address, by default port 9033")
            }
            error => failed(&error),
        })?;
        let body = response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec();
        serde_json::from_slice(&body.map_err(|error| failed(&error))?).map_err(|error| failed(&error))
    }
}

#[derive(clap::Args)]
pub(crate) struct Sources {
    /// A proxy's HTTP address. Repeat it to add several up [default: `http` of the config file, or 127.0.0.1:9033]
    #[arg(long, env = "HOLDUP_FROM", value_name = "URL", value_delimiter = ',', value_parser = StatsSource::parse)]
    from: Vec<StatsSource>,
}

impl Sources {
    /// Each proxy once.
    pub(crate) fn resolve(mut self, context: &Context) -> Result<Self, Failure> {
        if self.from.is_empty() {
            let mut own = context.config.rest::<holdup_proxy::Config>()?.http;
            match own {
                SocketAddr::V4(_) if own.ip().is_unspecified() => own.set_ip(Ipv4Addr::LOCALHOST.into()),
                SocketAddr::V6(_) if own.ip().is_unspecified() => own.set_ip(Ipv6Addr::LOCALHOST.into()),
                _ => {}
            }
            self.from.push(StatsSource::parse(&own.to_string()).map_err(Failure::usage)?);
        }
        self.from.sort();
        self.from.dedup();
        Ok(self)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &StatsSource> {
        self.from.iter()
    }

    /// Asks all at once, so that their windows line up. The answers are always in the same order.
    pub(crate) fn fetch(&self, span: Span) -> Vec<Result<Stats, Failure>> {
        thread::scope(|scope| {
            let asked: Vec<_> = self.from.iter().map(|source| scope.spawn(move || source.fetch(span))).collect();
            let lost = |_| Err(Failure::failed("the thread that read a proxy has failed"));
            asked.into_iter().map(|thread| thread.join().unwrap_or_else(lost)).collect()
        })
    }

    pub(crate) fn fetch_all(&self, span: Span) -> Result<Vec<Stats>, Failure> {
        self.fetch(span).into_iter().collect()
    }
}

pub(crate) fn merged(windows: impl IntoIterator<Item = Stats>) -> Stats {
    // One proxy may have been named in two ways.
    let mut seen = HashSet::new();
    let sum = windows.into_iter().filter(|window| seen.insert(window.started)).reduce(|mut sum, window| {
        sum.merge(&window);
        sum
    });
    sum.unwrap_or_default()
}
