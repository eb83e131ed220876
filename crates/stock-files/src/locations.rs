//! A slip of the keyboard must not found a new location, whose stock would then be sold.

use std::collections::HashMap;

use holdup_core::Location;
use unicode_normalization::UnicodeNormalization;

use crate::names::fold;
use crate::{Count, Error, Fault, Row};

/// The locations of a sheet that the shop is not known to have.
#[derive(Debug)]
pub struct NewLocations {
    first_lines: HashMap<Location, usize>,
    /// The shop's own, by likeness.
    known: HashMap<String, Location>,
}

impl NewLocations {
    /// Starts with all for which the rows have a count.
    pub fn of(rows: &[Row]) -> Self {
        let mut first_lines = HashMap::new();
        for row in rows.iter().filter(|row| row.count != Count::NotStocked) {
            if !first_lines.contains_key(&row.location) {
                first_lines.insert(row.location.clone(), row.line);
            }
        }
        Self { first_lines, known: HashMap::new() }
    }

    /// Takes note of a location that the shop has.
    pub fn exclude(&mut self, known: &Location) {
        self.first_lines.remove(known);
        self.known.entry(likeness(known)).or_insert_with(|| known.clone());
    }

    /// Whether the shop has them all.
    pub fn is_empty(&self) -> bool {
        self.first_lines.is_empty()
    }

    /// Those that are left, with the line on which each first stands, in the order of the file.
    pub fn list(&self) -> Vec<(usize, &Location)> {
        let mut list: Vec<_> = self.first_lines.iter().map(|(location, line)| (*line, location)).collect();
        list.sort_unstable();
        list
    }

    /// Refuses one that differs from another only in case, spacing or punctuation.
    pub fn check_spelling(&self) -> Result<(), Error> {
        let mut earlier = HashMap::new();
        for (line, location) in self.list() {
            let (name, likeness) = (location.as_str().into(), likeness(location));
            if let Some(other) = self.known.get(&likeness) {
                return Err(Fault::LocationSpelledAnew { name, other: other.as_str().into() }.on(line));
            }
            if let Some((first, other)) = earlier.insert(likeness, (line, location)) {
                return Err(Fault::LocationSpelledTwoWays { name, other: other.as_str().into(), line: first }.on(line));
            }
        }
        Ok(())
    }
}

/// Only a break between two digits counts, so that the shelves `1-11` and `11-1` stay apart.
fn likeness(location: &Location) -> String {
    let (name, mut likeness) = (location.as_str().nfkc().collect::<String>(), String::new());
    for word in name.split(|character: char| !character.is_alphanumeric()).map(fold) {
        if likeness.ends_with(char::is_numeric) && word.starts_with(char::is_numeric) {
            likeness.push(' ');
        }
        likeness += &word;
    }
    if likeness.is_empty() { location.to_string() } else { likeness }
}
