//! Cells, and the results that they make up.

use std::cmp::Ordering;
use std::sync::Arc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Integer,
    Real,
    Text,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Null,
    /// Always finite.
    Number(f64),
    /// Shared, as a query can ask for one text many times in every row.
    Text(Arc<str>),
}

#[derive(Debug, Default)]
pub(crate) struct Rows {
    pub(crate) columns: Vec<(String, Kind)>,
    pub(crate) rows: Vec<Vec<Value>>,
}

impl Value {
    pub(crate) fn of_number(number: Option<f64>) -> Self {
        number.filter(|number| number.is_finite()).map_or(Self::Null, Self::Number)
    }

    pub(crate) fn of_truth(truth: Option<bool>) -> Self {
        Self::of_number(truth.map(f64::from))
    }

    pub(crate) fn number(&self) -> Option<f64> {
        match self {
            Self::Null => None,
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.trim().parse().ok(),
        }
    }

    pub(crate) fn truth(&self) -> Option<bool> {
        self.number().map(|number| number != 0.0)
    }

    pub(crate) fn text(&self) -> Option<Arc<str>> {
        match self {
            Self::Null => None,
            Self::Number(number) => Some(number.to_string().into()),
            Self::Text(text) => Some(text.clone()),
        }
    }

    /// What it adds to a result, roughly.
    pub(crate) fn size_bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Text(text) = self { text.len() } else { 0 }
    }

    /// Texts compare byte for byte, as tags do.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            _ => self.number()?.partial_cmp(&other.number()?),
        }
    }

    /// For values of one column. `NULL` comes first, as in MySQL.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        self.compare(other).unwrap_or_else(|| (*self != Self::Null).cmp(&(*other != Self::Null)))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// SQL's `LIKE`, ignoring ASCII case. It never goes back past the last `%`, so no pattern can make it slow.
pub(crate) fn is_like(text: &str, pattern: &str) -> bool {
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    let mut retry = None;
    loop {
        let matches = match pattern.next() {
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                continue;
            }
            Some('_') => text.next().is_some(),
            Some(wanted) => {
                let wanted = if wanted == '\\' { pattern.next().unwrap_or(wanted) } else { wanted };
                text.next().is_some_and(|found| found.eq_ignore_ascii_case(&wanted))
            }
            None if text.as_str().is_empty() => return true,
            None => false,
        };
        if !matches {
            let Some((from, rest)) = &mut retry else { return false };
            if from.next().is_none() {
                return false;
            }
            (text, pattern) = (from.clone(), rest.clone());
        }
    }
}
