//! Observations in a short notation, for tests.

use std::sync::Arc;
use std::time::Instant;

use super::Observation;
use crate::backend::monitor::{Position, Source, Status};

/// `pending`, `down`, `silent` or `refused`. Or else `rw` or `ro`, and then any of these:
///
/// - `<N` for a running channel from server N, `xN` for a stopped one, and `?` for channels that cannot be seen
/// - `+` for a transaction of its own, and `=N` for one of server N's
/// - `filtered`, `abroad` for another time zone, and `refused` for a status that an application's account read
pub(super) fn observation(text: &str, server_id: u32, asked: Instant) -> Observation {
    let words: Vec<_> = text.split(' ').collect();
    let has = |word| words.contains(&word);
    let is_writable = match words[0] {
        "pending" => return Observation::Pending,
        "down" => return Observation::Down(String::new()),
        "silent" => return Observation::Silent,
        "refused" => return Observation::Refused(String::new(), None),
        word => word == "rw",
    };
    let sources = words.iter().filter(|word| word.starts_with(['<', 'x'])).map(|word| Source {
        server_id: word[1..].parse().unwrap(),
        running_threads: if word.starts_with('<') { 2 } else { 0 },
        has_filters: has("filtered"),
        ..Source::default()
    });
    let own = if has("+") { format!("s{server_id}:1") } else { String::new() };
    let foreign: String =
        words.iter().filter_map(|word| word.strip_prefix('=')).flat_map(|id| [",s", id, ":1"]).collect();
    let [position, own] = [format!("{own}{foreign}"), own].map(|text| Position::parse(&text, false).unwrap());
    let status = Arc::new(Status {
        asked,
        answered: asked,
        peer: ([127, 0, 0, 1], 1).into(),
        server_id,
        is_mariadb: false,
        is_writable,
        by_origin: position.set.clone(),
        position: Some(Arc::new(position)),
        own: own.set,
        time_zone: Some(if has("abroad") { "+9" } else { "+0" }.into()),
    });
    if has("refused") {
        return Observation::Refused(String::new(), Some(status));
    }
    Observation::Up(status, (!has("?")).then(|| sources.collect()))
}
