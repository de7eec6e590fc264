//! Seeded property tests of the parts that take no I/O.

mod codecs;
mod ledger;
mod offsets;
mod wire;

use proptest::test_runner::{Config, RngSeed};

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
