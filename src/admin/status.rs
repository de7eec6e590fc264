//! `/status`. It holds no keys, payloads or answers' bodies, since the port is open to the network.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::{HeaderMap, Method};
use serde::{Deserialize, Serialize};

use crate::config::Admin;
use crate::net::{Outbound, Target};
use crate::telemetry::{Snapshot, State};

#[derive(Debug, Deserialize, Serialize)]
pub struct Status {
    pub group: String,
    pub state: State,
    pub kafka_available: bool,
    pub kafka_trouble: Option<String>,
    pub apps: Vec<App>,
    #[serde(default)]
    pub outages: Vec<Outage>,
    pub partitions: Vec<Partition>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct App {
    pub url: String,
    pub available: bool,
    pub limit: usize,
    pub in_flight: usize,
    #[serde(default)]
    pub limited_by: String,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Outage {
    /// `app URL`, `topic NAME` or `the schema registry`.
    pub of: String,
    pub latest: Arc<str>,
    pub advice: String,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Partition {
    pub topic: Arc<str>,
    pub partition: i32,
    pub committed: Option<i64>,
    pub log_end: Option<i64>,
    pub lag: Option<i64>,
    pub pending: usize,
    pub oldest: Option<Oldest>,
    pub not_read: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Oldest {
    #[serde(default)]
    pub id: String,
    pub offset: i64,
    pub age_seconds: f64,
    pub state: String,
    pub attempts: u32,
    pub last_error: Option<Arc<str>>,
}

impl From<&Snapshot> for Status {
    fn from(snapshot: &Snapshot) -> Self {
        let apps = snapshot.apps.iter().map(|(url, app)| App {
            url: url.clone(),
            available: app.available,
            limit: app.limit,
            in_flight: app.in_flight,
            limited_by: app.limited_by.into(),
        });
        let outages = snapshot.outages.iter().map(|(of, outage)| Outage {
            of: of.clone(),
            latest: outage.latest.clone(),
            advice: outage.advice.into(),
        });
        let mut partitions: Vec<_> = snapshot.partitions.iter().collect();
        partitions.sort_by_key(|partition| &partition.topic_partition);
        let partitions = partitions.into_iter().map(|partition| Partition {
            topic: partition.topic_partition.topic.clone(),
            partition: partition.topic_partition.partition,
            committed: partition.committed,
            log_end: partition.log_end,
            lag: partition.lag,
            pending: partition.pending,
            not_read: partition.not_read.map(Into::into),
            oldest: partition.oldest.as_ref().map(|oldest| Oldest {
                id: partition.topic_partition.at(oldest.offset).to_string(),
                offset: oldest.offset,
                age_seconds: oldest.age.as_millis() as f64 / 1000.0,
                state: oldest.state.into(),
                attempts: oldest.attempts,
                last_error: oldest.last_error.clone(),
            }),
        });
        Self {
            group: snapshot.group.clone(),
            state: snapshot.state,
            kafka_available: snapshot.kafka_available,
            kafka_trouble: snapshot.kafka_trouble.map(Into::into),
            apps: apps.collect(),
            outages: outages.collect(),
            partitions: partitions.collect(),
        }
    }
}

pub async fn fetch_status(settings: &Admin) -> anyhow::Result<Status> {
    let target = Target::local(&settings.listen, "/status")?;
    let reply = target.fetch(Method::GET, HeaderMap::new(), Outbound::default(), Duration::from_secs(10)).await;
    let reply = reply.with_context(|| format!("no sidecar answers on admin.listen ({})", settings.listen))?;
    serde_json::from_slice(&reply.body)
        .with_context(|| format!("what answers on admin.listen ({}) is no sidecar", settings.listen))
}
