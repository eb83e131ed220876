//! Chooses the tags that have histograms of their own, which are four fifths of a tag's series.
//!
//! Each scrape adds what a tag has done since the last to its own histograms, or else to those of `(other)`. So no series
//! falls when a tag gains or loses its place, and rates summed over all tags count every hold once.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::stats::{Distribution, OTHER, Stats, TagStats};

/// Tags are ranked by the time that they have held and waited, of which the old counts less.
const HALF_LIFE: Duration = Duration::from_mins(10);

/// A tag takes another's place only with this many times its time, so that tags of like cost do not take turns.
const MARGIN: f64 = 2.0;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Histograms {
    pub(super) holds: Distribution,
    pub(super) waits: Distribution,
}

impl Histograms {
    fn add(&mut self, more: &Self) {
        self.holds.merge(&more.holds);
        self.waits.merge(&more.waits);
    }
}

#[derive(Default)]
struct Entry {
    /// The tag's figures at the last scrape.
    seen: Histograms,
    seen_time: Duration,
    recent_seconds: f64,
    own: Option<Histograms>,
}

impl Entry {
    /// Returns what the tag has done since the last scrape.
    fn advance(&mut self, tag: &TagStats, decay: f64) -> Histograms {
        let (now, time) = (Histograms { holds: tag.holds.clone(), waits: tag.waits.clone() }, tag.held() + tag.waited);
        if now.holds.count() < self.seen.holds.count() || now.waits.count() < self.seen.waits.count() {
            // It was forgotten, and has come back.
            (self.seen, self.seen_time) = Default::default();
        }
        self.recent_seconds = decay * self.recent_seconds + time.saturating_sub(self.seen_time).as_secs_f64();
        let added = Histograms { holds: now.holds.since(&self.seen.holds), waits: now.waits.since(&self.seen.waits) };
        (self.seen, self.seen_time) = (now, time);
        added
    }

    fn rank(&self) -> f64 {
        self.recent_seconds * if self.own.is_some() { MARGIN } else { 1.0 }
    }
}

#[derive(Default)]
pub(super) struct TagHistograms {
    tags: BTreeMap<String, Entry>,
    other: Option<Histograms>,
    scraped_at: Duration,
}

impl TagHistograms {
    /// Up to `most` tags get a place, besides `(other)`.
    pub(super) fn update(&mut self, stats: &Stats, most: usize) {
        let decay = 0.5_f64.powf(stats.until.saturating_sub(self.scraped_at).div_duration_f64(HALF_LIFE));
        self.scraped_at = stats.until;
        let mut before = std::mem::take(&mut self.tags);
        let advance = |tag: &TagStats| {
            let known = before.remove(&tag.conn_tag);
            let (is_new, mut entry) = (known.is_none(), known.unwrap_or_default());
            (tag.conn_tag.clone(), entry.advance(tag, decay), entry, is_new)
        };
        let mut ranked: Vec<_> = stats.tags.iter().map(advance).collect();
        ranked.sort_by(|(_, _, a, _), (_, _, b, _)| b.rank().total_cmp(&a.rank()));

        let mut places = 0..most;
        for (name, added, mut entry, is_new) in ranked {
            let has_place = name != OTHER && places.next().is_some();
            // A rate leaves out the first sample of a series, so a tag that gains a place starts from nothing.
            let is_counted_apart = has_place && (is_new || entry.own.is_some());
            entry.own = has_place.then(|| entry.own.take().unwrap_or_default());
            let counted_in = if is_counted_apart { &mut entry.own } else { &mut self.other };
            counted_in.get_or_insert_default().add(&added);
            self.tags.insert(name, entry);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Histograms)> {
        let own = self.tags.iter().filter_map(|(name, entry)| Some((name.as_str(), entry.own.as_ref()?)));
        own.chain(self.other.iter().map(|other| (OTHER, other)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Recorder;

    /// Scrapes at that minute, with two places. Each hold lasted a second.
    fn scrape(histograms: &mut TagHistograms, minute: u64, holds: &[(&str, u64)]) -> String {
        let tag = |&(name, count): &(&str, u64)| {
            let mut holds = Recorder::new();
            (0..count).for_each(|_| holds.record(Duration::from_secs(1)));
            let (holds, busy) = (holds.distribution(), Duration::from_secs(count));
            TagStats { conn_tag: name.into(), holds, busy, ..TagStats::default() }
        };
        let (until, tags) = (Duration::from_mins(minute), holds.iter().map(tag).collect());
        histograms.update(&Stats { until, tags, ..Stats::default() }, 2);
        Vec::from_iter(histograms.iter().map(|(name, own)| format!("{name}={}", own.holds.count()))).join(" ")
    }

    #[test]
    fn a_tag_that_turns_costly_gains_a_place_and_no_count_falls_or_is_lost() {
        let histograms = &mut TagHistograms::default();
        assert_eq!(scrape(histograms, 0, &[("a", 100), ("b", 10)]), "a=100 b=10");
        assert_eq!(scrape(histograms, 0, &[("a", 100), ("b", 11), ("c", 20)]), "a=100 b=11 (other)=20");
        assert_eq!(scrape(histograms, 0, &[("a", 100), ("b", 12), ("c", 30)]), "a=100 c=0 (other)=31");
        assert_eq!(scrape(histograms, 0, &[("a", 101), ("b", 14), ("c", 35)]), "a=101 c=5 (other)=33");
        // An hour later, the past counts for little.
        assert_eq!(scrape(histograms, 60, &[("a", 101), ("b", 20), ("c", 40)]), "b=0 c=10 (other)=39");
    }

    #[test]
    fn a_forgotten_tag_makes_room_and_other_never_falls() {
        let histograms = &mut TagHistograms::default();
        assert_eq!(scrape(histograms, 0, &[(OTHER, 50), ("a", 9), ("b", 8), ("c", 3)]), "a=9 b=8 (other)=53");
        assert_eq!(scrape(histograms, 1, &[("a", 9), ("b", 8), ("c", 1)]), "a=9 b=8 (other)=54");
        assert_eq!(scrape(histograms, 2, &[("b", 8), ("c", 1)]), "b=8 c=0 (other)=54");
    }
}
