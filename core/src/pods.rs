//! Pods: which database has a shop, and the traits through which the commands and the HTTP API reach it.

mod mysql_pod;
mod operations;
mod pod;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub use mysql_pod::MysqlPod;
pub use operations::ShopOperations;
pub use pod::{Pod, PodError, PodName, PodResult, PodSwept};

use crate::{Config, Invalid, ShopId};

/// Shops from one id to another, both included. It is written `7`, `100-199`, or `200-` for all from there on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShopRange {
    first: u64,
    last: u64,
}

impl ShopRange {
    /// Every shop.
    pub const ALL: Self = Self { first: 0, last: u64::MAX };
}

impl FromStr for ShopRange {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let last = if last.trim().is_empty() { Ok(u64::MAX) } else { last.trim().parse() };
        match (first.trim().parse(), last) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self { first, last }),
            _ => Err(Invalid(format!("{text:?} is not a shop or a range such as \"100-199\" or \"200-\""))),
        }
    }
}

/// Pods, and the shops of each.
#[derive(Clone)]
pub struct Pods {
    pods: Vec<Arc<dyn Pod>>,
    /// By each range's first shop: its last shop, and its pod's place.
    ranges: BTreeMap<u64, (u64, usize)>,
}

impl Pods {
    /// Refuses two pods that share a name, their tables or a shop.
    pub fn new(map: impl IntoIterator<Item = (Arc<dyn Pod>, Vec<ShopRange>)>) -> Result<Self, Invalid> {
        let mut all = Self { pods: Vec::new(), ranges: BTreeMap::new() };
        let (mut names, mut places) = (HashSet::new(), HashSet::new());
        for (index, (pod, ranges)) in map.into_iter().enumerate() {
            let (name, opts) = (pod.name().to_owned(), config(&*pod).opts());
            let place =
                (opts.ip_or_hostname(), opts.tcp_port(), opts.socket(), opts.db_name(), &config(&*pod).table_prefix);
            if !names.insert(name.clone()) {
                return Err(Invalid(format!("two pods are named `{name}`")));
            }
            if !places.insert(format!("{place:?}")) {
                return Err(Invalid(format!("pod `{name}` has the database of another pod")));
            }
            all.pods.push(pod);
            for ShopRange { first, last } in ranges {
                if let Some((&start, &(_, other))) =
                    all.ranges.range(..=last).next_back().filter(|(_, (end, _))| *end >= first)
                {
                    let (shop, other) = (start.max(first), all.pods[other].name());
                    return Err(Invalid(format!("shop {shop} is listed twice, in `{other}` and in `{name}`")));
                }
                all.ranges.insert(first, (last, index));
            }
        }
        Ok(all)
    }

    /// One pod that has every shop.
    pub fn single(pod: impl Pod + 'static) -> Self {
        Self { pods: vec![Arc::new(pod)], ranges: [(ShopRange::ALL.first, (ShopRange::ALL.last, 0))].into() }
    }

    /// Every pod, in the order given.
    pub fn all(&self) -> &[Arc<dyn Pod>] {
        &self.pods
    }

    /// A shop's pod.
    pub fn pod_of(&self, shop: ShopId) -> PodResult<&dyn Pod> {
        let range = self.ranges.range(..=shop.0).next_back().filter(|(_, (last, _))| *last >= shop.0);
        range.map(|(_, (_, index))| &*self.pods[*index]).ok_or(PodError::UnmappedShop(shop))
    }
}

fn config(pod: &dyn Pod) -> &Config {
    &pod.inventory().0.database.config
}

impl fmt::Debug for Pods {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.pods.iter().map(|pod| pod.name())).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods(map: &[(&str, &str, &[&str])]) -> Result<Pods, Invalid> {
        Pods::new(map.iter().map(|(name, database, shops)| {
            let config = Config::from_url(&format!("mysql://app@127.0.0.1:1/{database}")).unwrap();
            (
                Arc::new(MysqlPod::new(name, config).unwrap()) as _,
                shops.iter().map(|range| range.parse().unwrap()).collect(),
            )
        }))
    }

    #[test]
    fn a_shop_is_in_one_pod_or_is_an_error() {
        let pods = pods(&[("a", "a", &["1", "10-19"]), ("b", "b", &["2-9", "30-"])]).unwrap();
        let names = [0, 1, 2, 9, 10, 19, 20, 30, u64::MAX].map(|shop| pods.pod_of(ShopId(shop)).map_or("-", Pod::name));
        assert_eq!(names.concat(), "-abbaa-bb");
    }

    #[test]
    fn a_map_that_contradicts_itself_is_refused() {
        for (second, fault) in [
            (("b", "b", &["19-25"][..]), "shop 19 is listed twice"),
            (("b", "b", &["0-"]), "shop 10 is listed twice"),
            (("b", "b", &["12"]), "shop 12 is listed twice"),
            (("a", "b", &["1"]), "two pods are named"),
            (("b", "a", &["1"]), "database of another"),
        ] {
            assert!(pods(&[("a", "a", &["10-19"]), second]).unwrap_err().to_string().contains(fault), "{fault}");
        }
        for range in ["", "-", "-5", "9-1", "a", "1-2-3"] {
            assert!(range.parse::<ShopRange>().is_err(), "{range}");
        }
    }
}
