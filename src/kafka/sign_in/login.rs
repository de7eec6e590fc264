//! The settings and variables of a sign-in.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::Kafka;
use crate::kafka::secrets::Secrets;

/// What each way to get a token works from.
pub(super) struct Login {
    pub kafka: Kafka,
    pub secrets: Arc<Secrets>,
    /// An authority to trust for token endpoints, beside the system's.
    pub ca_file: Option<PathBuf>,
}

impl Login {
    /// A managed service's broker names say which region or namespace it is.
    pub fn first_broker_host(&self) -> String {
        let first = self.kafka.each_broker().next().unwrap_or_default();
        let address = first.split_once("://").map_or(first, |(_, address)| address);
        address.split([':', '/']).next().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase()
    }
}

/// An empty variable is an unset one, and the line end that a Secret often has is no part of the value.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
