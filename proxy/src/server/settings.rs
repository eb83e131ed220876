//! A [`Config`] that has been checked, with the files that it names loaded.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use holdup_wire::sql::TagKeys;
use rustls::ServerConfig;

use crate::auth::certificates::{self, BackendTrust};
use crate::{BackendTls, Budget, Config, ConfigError, Mode, Reads};

pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) tag_keys: Arc<TagKeys>,
    pub(crate) client_tls: Arc<ServerConfig>,
    pub(crate) remote_trust: BackendTrust,
    pub(crate) loopback_trust: BackendTrust,
    /// By user name.
    pub(crate) passwords: HashMap<Arc<str>, Arc<str>>,
    monitor_password: Option<String>,
    budgets: ByTag<Budget>,
    reads: ByTag<Reads>,
}

/// Values beside their `tag` keys, in the order in which those are tried: whole tags, then the longest prefix.
struct ByTag<T>(Vec<(Arc<str>, T)>);

impl<T> ByTag<T> {
    fn new<'a>(values: impl Iterator<Item = (&'a str, T)>) -> Self {
        let mut values: Vec<_> = values.map(|(pattern, value)| (Arc::<str>::from(pattern), value)).collect();
        values.sort_by_key(|(pattern, _)| (pattern.ends_with('*'), std::cmp::Reverse(pattern.len())));
        Self(values)
    }

    fn get(&self, tag: &str) -> Option<&(Arc<str>, T)> {
        let matches = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == tag, |start| tag.starts_with(start));
        self.0.iter().find(|(pattern, _)| matches(pattern))
    }
}

impl Settings {
    pub(crate) fn load(config: Config) -> Result<Self, ConfigError> {
        const MAX_THREADS: usize = 256;
        for (key, duration) in [
            ("forget_tags_after", config.forget_tags_after),
            ("log_holds_over", config.log_holds_over),
            ("connect_timeout", config.connect_timeout),
            ("login_timeout", config.login_timeout),
            ("packet_timeout", config.packet_timeout),
            ("shutdown_timeout", config.shutdown_timeout),
        ] {
            ConfigError::check_duration(key, duration)?;
        }
        if config.max_clients == 0 {
            return Err(ConfigError::new("max_clients", "must be at least 1"));
        }
        if config.threads.is_some_and(|threads| threads.get() > MAX_THREADS) {
            return Err(ConfigError::new("threads", format_args!("must be at most {MAX_THREADS}")));
        }
        let tag_keys = TagKeys::new(&config.tag_keys).map_err(|error| ConfigError::new("tag_keys", error))?;
        let client_tls = certificates::for_clients(&config)?;
        let (remote_trust, loopback_trust) = (BackendTrust::new(&config, false)?, BackendTrust::new(&config, true)?);
        config.check_pool()?;
        config.check_cluster()?;
        let users = config.users.iter().filter(|_| config.pool.mode == Mode::Transaction);
        let passwords = users
            .map(|user| {
                Ok((user.name.as_str().into(), user.password.read(["user.password_env", "user.password_file"])?.into()))
            })
            .collect::<Result<_, _>>()?;
        let monitor = config
            .monitor
            .as_ref()
            .map(|monitor| monitor.password.read(["monitor.password_env", "monitor.password_file"]));
        Ok(Self {
            tag_keys: Arc::new(tag_keys),
            client_tls,
            remote_trust,
            loopback_trust,
            passwords,
            monitor_password: monitor.transpose()?,
            budgets: ByTag::new(config.budgets.iter().map(|budget| (&*budget.tag, budget.clone()))),
            reads: ByTag::new(config.reads.iter().map(|reads| (&*reads.tag, reads.clone()))),
            config,
        })
    }

    /// The budget that a tag has, beside its `tag` key.
    pub(crate) fn budget(&self, tag: &str) -> Option<&(Arc<str>, Budget)> {
        self.budgets.get(tag)
    }

    /// `None` for a tag whose reads stay on the primary.
    pub(crate) fn reads(&self, tag: &str) -> Option<&Reads> {
        self.reads.get(tag).map(|(_, reads)| reads)
    }

    /// The monitor's name and password.
    pub(crate) fn monitor_login(&self) -> Option<(&str, &str)> {
        Some((&self.config.monitor.as_ref()?.user, self.monitor_password.as_ref()?))
    }

    pub(crate) fn allows(&self, client: IpAddr) -> bool {
        let client = client.to_canonical();
        client.is_loopback() || self.config.allow.iter().any(|network| network.contains(client))
    }

    pub(crate) fn backend_uses_tls(&self, client_uses_tls: bool) -> bool {
        client_uses_tls || self.config.backend_tls == BackendTls::Always
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_listed_networks_are_allowed() {
        let allows = |allow: &[&str], client: &str| {
            let allow = allow.iter().map(|network| network.parse().unwrap()).collect();
            Settings::load(Config { allow, ..Config::default() }).unwrap().allows(client.parse().unwrap())
        };
        assert!(allows(&[], "127.0.0.1") && allows(&[], "::1") && allows(&[], "::ffff:127.0.0.1"));
        assert!(!allows(&[], "192.0.2.7") && !allows(&[], "2001:db8::1"));
        assert!(allows(&["192.0.2.0/24"], "192.0.2.7") && allows(&["192.0.2.7"], "::ffff:192.0.2.7"));
        assert!(!allows(&["192.0.2.0/24"], "198.51.100.1"));
    }
}
