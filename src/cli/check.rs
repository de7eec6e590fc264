//! `outrigger check`.

use std::io::Write;

use anyhow::{Context, ensure};

use super::say;
use crate::app::{App, Replaying};
use crate::config::{self, Protocol, Settings, spelling};
use crate::kafka::{Client, Connector, Consumer, Topic};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Also try the brokers, the topics, the group and the app
    #[arg(long)]
    connect: bool,
}

pub(super) async fn run(settings: &Settings, arguments: &Arguments) -> anyhow::Result<()> {
    say(config::to_yaml(settings)?)?;
    if !arguments.connect {
        return Ok(());
    }
    let mut report = Report::default();
    if let Some(consumer) = report.add("brokers", brokers(settings)) {
        let client = &consumer.client;
        let names = report.add("kafka.topics", topic_names(settings, client)).unwrap_or_default();
        let topics: Vec<_> =
            names.iter().filter_map(|name| report.add(&format!("topic {name}"), topic(client, name, false))).collect();
        if let Some(name) = &settings.dead_letter.topic {
            report.add(&format!("dead_letter.topic {name}"), topic(client, name, true));
        }
        report.add(&format!("group {}", settings.kafka.group), group(settings, client, &topics));
    }
    let app = App::new(settings, Replaying::No)?;
    for (endpoint, target) in app.targets.iter().enumerate() {
        report.add(&format!("app {}", target.url), app.check_port(endpoint).await);
    }
    if settings.app.ready_url.is_some() {
        report.add("app.ready_url", app.check_ready().await);
    }
    report.add("buffer.spill_dir", tempfile::tempfile_in(settings.spill_dir()).context("cannot make a file there"));
    ensure!(report.failed == 0, "{} of the checks failed", report.failed);
    Ok(())
}

#[derive(Default)]
struct Report {
    failed: usize,
}

impl Report {
    /// The lines go to standard error, so that the output stays a settings file.
    fn add<T>(&mut self, what: &str, result: anyhow::Result<T>) -> Option<T> {
        self.failed += usize::from(result.is_err());
        let _unheard = match &result {
            Ok(_) => writeln!(std::io::stderr(), "ok      {what}"),
            Err(error) => writeln!(std::io::stderr(), "FAILED  {what}: {error:#}"),
        };
        result.ok()
    }
}

fn brokers(settings: &Settings) -> anyhow::Result<Consumer> {
    let consumer = Consumer::reader(&Connector::new(settings), &settings.kafka.group, || ())?;
    consumer.client.ping().map_err(|error| {
        let text = error.to_string().to_lowercase();
        let cause = match () {
            () if text.contains("sasl authentication") || text.contains("oauthbearer token") => {
                "the login failed (kafka.sasl)"
            }
            () if text.contains("handshake") || text.contains("certificate") => {
                "TLS or the SASL handshake failed (kafka.tls, kafka.sasl)"
            }
            () => "the brokers are unreachable (kafka.brokers)",
        };
        anyhow::Error::from(error).context(cause)
    })?;
    Ok(consumer)
}

fn topic_names(settings: &Settings, client: &Client) -> anyhow::Result<Vec<std::sync::Arc<str>>> {
    let names = client.topic_names(&settings.kafka.topics)?;
    ensure!(!names.is_empty(), "no topic matches");
    Ok(names)
}

fn topic(client: &Client, name: &str, to_write: bool) -> anyhow::Result<Topic> {
    let topic = client.topic(name).map_err(|error| match error.is_denied() {
        true => anyhow::Error::from(error).context("the right to describe it is missing"),
        false => error.into(),
    })?;
    let (allowed, right) = if to_write { (topic.may_write, "write") } else { (topic.may_read, "read") };
    ensure!(allowed, "not authorized: the right to {right} it is missing");
    Ok(topic)
}

fn group(settings: &Settings, client: &Client, topics: &[Topic]) -> anyhow::Result<()> {
    let group = client.group(&settings.kafka.group)?;
    ensure!(group.may_read, "not authorized: the right to read it is missing");
    client.committed(&topics.iter().flat_map(Topic::origins).collect::<Vec<_>>())?;
    let ours = spelling(settings.kafka.assignor);
    match group.assignor.filter(|_| settings.kafka.protocol == Protocol::Classic && !group.members.is_empty()) {
        Some(theirs) if theirs != ours => {
            anyhow::bail!("its members use the {theirs} assignor, and kafka.assignor is {ours}")
        }
        _ => Ok(()),
    }
}
