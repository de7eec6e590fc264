//! The settings, as the engine needs them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ordering {
    #[default]
    Key,
    Partition,
    None,
}

/// What becomes of a message that is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GiveUp {
    /// There is nowhere to put it, so it holds its lane and is tried again.
    Never,
    DeadLetter,
    /// In a replay: it is only logged and counted.
    Report,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub ordering: Ordering,
    /// How many URLs there are. An *endpoint* is the number of one.
    pub endpoints: usize,
    pub concurrency: usize,
    pub min_concurrency: usize,
    pub timeout: Duration,
    pub rate_limit: Option<f64>,
    pub group_rate_limit: Option<f64>,
    pub delay: Duration,
    pub max_in_flight_size: u64,
    pub batch_records: usize,
    pub batch_size: u64,
    pub linger: Duration,
    pub attempts: u32,
    pub backoff: Duration,
    pub max_backoff: Duration,
    pub outage_after: usize,
    pub give_up: GiveUp,
    pub buffer_size: u64,
    /// The most that keeping track of partial messages may take, apart from their bytes.
    pub partials_size: u64,
    pub max_size: u64,
    pub chunk_timeout: Duration,
    pub chunk_ids_repeat: bool,
    /// False outside the group.
    pub commits: bool,
    /// Replies and dead letters are written in one transaction with each commit.
    pub exactly_once: bool,
    pub commit_interval: Duration,
    pub drain_timeout: Duration,
}

#[cfg(test)]
impl Default for Rules {
    /// The default settings, with a dead-letter topic.
    fn default() -> Self {
        Self {
            ordering: Ordering::Key,
            endpoints: 1,
            concurrency: 64,
            min_concurrency: 1,
            timeout: Duration::from_secs(30),
            rate_limit: None,
            group_rate_limit: None,
            delay: Duration::ZERO,
            max_in_flight_size: 64 << 20,
            batch_records: 1,
            batch_size: 1 << 20,
            linger: Duration::ZERO,
            attempts: 10,
            backoff: Duration::from_millis(500),
            max_backoff: Duration::from_secs(30),
            outage_after: 10,
            give_up: GiveUp::DeadLetter,
            buffer_size: 16 << 20,
            partials_size: 16 << 20,
            max_size: 1 << 30,
            chunk_timeout: Duration::from_secs(600),
            chunk_ids_repeat: false,
            commits: true,
            exactly_once: false,
            commit_interval: Duration::from_secs(1),
            drain_timeout: Duration::from_secs(35),
        }
    }
}
