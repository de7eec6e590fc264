//! `outrigger status`.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::output::say;
use super::table::{or_dash, table};
use crate::admin::{Status, fetch_status};
use crate::config::{Settings, spelling};
use crate::kafka::{At, Client, Connector, Consumer};
use crate::tame;
use crate::telemetry::State;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Show it again every second
    #[arg(long)]
    watch: bool,
    /// One line of JSON
    #[arg(long)]
    json: bool,
    /// Ask the broker for all partitions' owners and lag, not a running sidecar for its own
    #[arg(long)]
    pub group: bool,
}

pub(super) async fn run(settings: &Settings, arguments: &Arguments) -> anyhow::Result<()> {
    let consumer = arguments.group.then(|| Consumer::plain_reader(&Connector::new(settings))).transpose()?;
    let clear = if arguments.watch && !arguments.json && std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    loop {
        let text = match (&consumer, arguments.json) {
            (Some(consumer), true) => serde_json::to_string(&group_status(settings, &consumer.client)?)?,
            (Some(consumer), false) => show_group(&group_status(settings, &consumer.client)?),
            (None, true) => serde_json::to_string(&fetch_status(&settings.admin).await?)?,
            (None, false) => show(&fetch_status(&settings.admin).await?),
        };
        say(format_args!("{clear}{text}"))?;
        if !arguments.watch {
            return Ok(());
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

fn show(status: &Status) -> String {
    // A sidecar that is starting has not asked yet, which is no reason for alarm.
    let is_starting = status.state == State::WaitingForApp;
    let kafka = match &status.kafka_trouble {
        _ if status.kafka_available => "answers".into(),
        Some(trouble) => format!("does not answer: {}", tame(trouble)),
        None if is_starting || status.state == State::Joining => "has not answered yet".into(),
        None => "does not answer".to_owned(),
    };
    let apps = status.apps.iter().map(|app| {
        let state = match (app.available, is_starting) {
            (true, _) => "up",
            (false, true) => "not reached yet",
            (false, false) => "down",
        };
        format!(
            "app {}: {state}, {} in flight of {}; limited by {}\n",
            app.url, app.in_flight, app.limit, app.limited_by
        )
    });
    let outages = status
        .outages
        .iter()
        .map(|outage| format!("outage of {}: {}\n  {}\n", outage.of, tame(&outage.latest), outage.advice));
    let titles = [
        "TOPIC",
        "PARTITION",
        "COMMITTED",
        "LAG",
        "PENDING",
        "NOT READ",
        "HELD BY",
        "AGE",
        "STATE",
        "ATTEMPTS",
        "LAST ERROR",
    ];
    let rows = status.partitions.iter().map(|partition| {
        let oldest = partition.oldest.as_ref();
        [
            partition.topic.to_string(),
            partition.partition.to_string(),
            or_dash(partition.committed),
            or_dash(partition.lag),
            partition.pending.to_string(),
            or_dash(partition.not_read.as_ref()),
            or_dash(oldest.map(|oldest| &oldest.id)),
            or_dash(oldest.map(|oldest| humantime::format_duration(Duration::from_secs(oldest.age_seconds as u64)))),
            or_dash(oldest.map(|oldest| &oldest.state)),
            or_dash(oldest.map(|oldest| oldest.attempts)),
            or_dash(oldest.and_then(|oldest| oldest.last_error.as_ref())),
        ]
    });
    format!(
        "group {}: {}; Kafka {kafka}\n{}\n{}",
        status.group,
        spelling(status.state),
        apps.chain(outages).collect::<String>(),
        table(titles, rows)
    )
}

#[derive(Serialize)]
struct GroupStatus {
    group: String,
    state: String,
    partitions: Vec<GroupPartition>,
}

#[derive(Serialize)]
struct GroupPartition {
    topic: Arc<str>,
    partition: i32,
    owner: Option<String>,
    committed: Option<i64>,
    log_end: Option<i64>,
    lag: Option<i64>,
}

fn group_status(settings: &Settings, client: &Client) -> anyhow::Result<GroupStatus> {
    let subscription = client.subscription(&settings.kafka.topics)?;
    subscription.warn_of_unreadable();
    let topic_partitions = subscription.topic_partitions();
    let (state, members) = match client.group(&settings.kafka.group) {
        Ok(group) => (group.state, group.members),
        Err(error) if error.is_unsupported() => ("Unknown".into(), Vec::new()),
        Err(error) => return Err(error.into()),
    };
    let owners: HashMap<_, _> = members
        .iter()
        .flat_map(|(owner, topic_partitions)| {
            topic_partitions.iter().map(move |topic_partition| (topic_partition, owner))
        })
        .collect();
    let reached = client.reach(&subscription.readable, |_| true).reached;
    let (starts, ends) = (client.known_offsets(&reached, At::Start), client.known_offsets(&reached, At::End));
    let partitions = client.committed(&topic_partitions)?.into_iter().map(|position| {
        let (topic_partition, committed) =
            (&position.topic_partition, Some(position.offset).filter(|&offset| offset >= 0));
        let log_end = ends.get(topic_partition).map(|end| end.offset);
        GroupPartition {
            topic: topic_partition.topic.clone(),
            partition: topic_partition.partition,
            owner: owners.get(topic_partition).map(|&owner| owner.clone()),
            committed,
            log_end,
            lag: log_end
                .zip(committed.or(starts.get(topic_partition).map(|start| start.offset)))
                .map(|(end, from)| (end - from).max(0)),
        }
    });
    Ok(GroupStatus { group: settings.kafka.group.clone(), partitions: partitions.collect(), state })
}

fn show_group(status: &GroupStatus) -> String {
    let rows = status.partitions.iter().map(|row| {
        [
            row.topic.to_string(),
            row.partition.to_string(),
            or_dash(row.committed),
            or_dash(row.log_end),
            or_dash(row.lag),
            or_dash(row.owner.as_ref()),
        ]
    });
    format!(
        "group {}: {}\n\n{}",
        status.group,
        status.state,
        table(["TOPIC", "PARTITION", "COMMITTED", "LOG END", "LAG", "OWNER"], rows)
    )
}
