//! Sets of transactions, by their GTIDs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// For each origin, its transactions' numbers as ascending ranges that do not touch.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::backend) struct GtidSet(BTreeMap<String, Vec<RangeInclusive<u64>>>);

/// All that a server has committed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::backend) struct Position {
    pub(in crate::backend) set: GtidSet,
    /// As the server's wait function takes it. It needs no escaping.
    pub(in crate::backend) text: String,
}

/// A MariaDB GTID: domain, server and sequence number.
fn mariadb_gtids(text: &str) -> Option<Vec<[u64; 3]>> {
    let gtid = |text: &str| text.split('-').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok();
    text.split(',').map(str::trim).filter(|text| !text.is_empty()).map(gtid).collect()
}

impl Position {
    /// `None` if `text` is not a position.
    pub(in crate::backend) fn parse(text: &str, is_mariadb: bool) -> Option<Self> {
        if is_mariadb { mariadb_gtids(text).map(Self::of_mariadb) } else { Self::of_mysql(text) }
    }

    /// What a MariaDB replica has committed. Its binary log gets a transaction before its tables do, so that counts only
    /// for what it wrote itself as a primary.
    pub(super) fn applied_by_mariadb(server_id: u32, logged: &str, replicated: &str) -> Option<Self> {
        let own = mariadb_gtids(logged)?.into_iter().filter(|[_, server, _]| *server == u64::from(server_id));
        Some(Self::of_mariadb(own.chain(mariadb_gtids(replicated)?).collect()))
    }

    /// From `uuid:1-5:7:tag:1-3,uuid:1`. A tag applies to the ranges after it.
    fn of_mysql(text: &str) -> Option<Self> {
        let text: String = text.split_ascii_whitespace().collect();
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-:,_".contains(&byte)).then_some(())?;
        let mut set = GtidSet::default();
        for of_server in text.split(',').filter(|part| !part.is_empty()) {
            let (uuid, parts) = of_server.split_once(':')?;
            let mut origin = uuid.to_owned();
            for part in parts.split(':') {
                if part.starts_with(|first: char| first.is_ascii_digit()) {
                    let (start, end) = part.split_once('-').unwrap_or((part, part));
                    set.0.entry(origin.clone()).or_default().push(start.parse().ok()?..=end.parse().ok()?);
                } else {
                    origin = format!("{uuid}:{part}");
                }
            }
        }
        Some(Self { set, text })
    }

    /// The transactions of one domain are in one order, so the highest number stands for all before it.
    fn of_mariadb(mut gtids: Vec<[u64; 3]>) -> Self {
        gtids.sort_by_key(|[domain, _, number]| (*domain, std::cmp::Reverse(*number)));
        gtids.dedup_by_key(|[domain, ..]| *domain);
        let text: Vec<_> = gtids.iter().map(|[domain, server, number]| format!("{domain}-{server}-{number}")).collect();
        let set = gtids.iter().map(|[domain, _, number]| (domain.to_string(), vec![0..=*number])).collect();
        Self { set: GtidSet(set), text: text.join(",") }
    }
}

impl GtidSet {
    /// From a list of MariaDB's GTIDs, with each server's own transactions apart, as MySQL keeps them.
    pub(super) fn by_mariadb_server(text: &str) -> Option<Self> {
        let mut gtids = mariadb_gtids(text)?;
        // The last of an origin is the one that is kept.
        gtids.sort_unstable();
        Some(Self(gtids.iter().map(|[domain, server, last]| (format!("{server}:{domain}"), vec![0..=*last])).collect()))
    }

    /// Those that the server with this identity committed first.
    pub(super) fn originating_at(&self, identity: &str) -> Self {
        let own = self.0.iter().filter(|(origin, _)| origin.split(':').next() == Some(identity));
        Self(own.map(|(origin, ranges)| (origin.clone(), ranges.clone())).collect())
    }

    pub(in crate::backend) fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|(origin, wanted)| {
            let own = self.0.get(origin).map_or(&[][..], Vec::as_slice);
            wanted.iter().all(|wanted| {
                let nearest = own.get(own.partition_point(|range| range.end() < wanted.end()));
                nearest.is_some_and(|range| range.start() <= wanted.start())
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn contains(is_mariadb: bool, one: &str, other: &str) -> bool {
        let [one, other] = [one, other].map(|text| Position::parse(text, is_mariadb).unwrap().set);
        one.contains(&other)
    }

    #[test]
    fn tags_and_servers_are_kept_apart() {
        assert!(contains(false, "a:1-9:t:1-3,\nb:4", "a:2:5-9:t:3,b:4") && contains(false, "", ""));
        assert!(!contains(false, "a:1-9", "a:t:1") && !contains(false, "a:1-9", "b:1"));
        assert_eq!(Position::parse("a:1'", false), None);
    }

    #[test]
    fn a_domain_is_at_its_highest_number_whichever_server_wrote_that() {
        assert_eq!(Position::parse("0-1-7,1-1-2,0-2-9,", true).unwrap().text, "0-2-9,1-1-2");
        assert!(contains(true, "0-2-9", "0-1-7") && !contains(true, "0-2-9", "0-1-7,1-1-2"));
        let [replica, primary] = ["0-1-7,0-2-8", "0-1-9"].map(|text| GtidSet::by_mariadb_server(text).unwrap());
        assert!(primary.contains(&replica.originating_at("1")) && !primary.contains(&replica.originating_at("2")));
    }

    #[test]
    fn a_replicas_binary_log_counts_only_for_its_own_transactions() {
        let applied = |logged, replicated| Position::applied_by_mariadb(2, logged, replicated).unwrap().text;
        assert_eq!(applied("0-2-5,0-1-9", "0-1-8"), "0-1-8");
        assert_eq!(applied("0-1-8,0-2-12,1-1-3", "0-1-8"), "0-2-12");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Default::default() })]

        #[test]
        fn containment_is_that_of_the_numbers(one: u8, other: u8, is_subset: bool) {
            let other = if is_subset { one & other } else { other };
            let text = |bits: u8| {
                let numbers: Vec<_> = (1..=8).filter(|number| bits >> (number - 1) & 1 == 1).collect();
                let ranges = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| format!("a:{}-{}", run[0], run[run.len() - 1]));
                ranges.collect::<Vec<_>>().join(",")
            };
            prop_assert_eq!(contains(false, &text(one), &text(other)), one & other == other);
        }
    }
}
