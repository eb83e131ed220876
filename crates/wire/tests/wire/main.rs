//! The state machines, fed streams that are split anywhere.
#![cfg(test)]

mod conversation;
mod effects;
mod handshake;
mod reading;
mod rewrite;
mod scanner;

use std::sync::Arc;

use holdup_wire::sql::TagKeys;
use proptest::test_runner::{Config, RngSeed};

fn seeded(seed: u64) -> Config {
    Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}

fn default_keys() -> Arc<TagKeys> {
    Arc::new(TagKeys::new(TagKeys::DEFAULT).expect("the default keys are valid"))
}

/// Cuts `bytes` into chunks whose sizes cycle through `sizes`.
fn split<'a>(mut bytes: &'a [u8], sizes: &[usize]) -> Vec<&'a [u8]> {
    let mut sizes = sizes.iter().cycle();
    std::iter::from_fn(|| bytes.split_off(..bytes.len().min(*sizes.next()?)).filter(|chunk| !chunk.is_empty()))
        .collect()
}
