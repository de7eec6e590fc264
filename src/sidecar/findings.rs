//! Whether the cluster lets this sidecar consume, commit, and write dead letters and replies, found out without doing any of it.
//! `check --connect` prints the findings, and `run` logs them at its start.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::{Assignor, Listen, Protocol, Settings, spelling};
use crate::kafka::{Client, Connector, Error, Subscription, Topic, TopicConfig, Transactor, session_timeout};
use crate::registry::Registry;

pub struct Finding {
    pub subject: String,
    pub verdict: Verdict,
}

pub enum Verdict {
    Sound,
    /// It works, but may not always.
    Doubtful(String),
    Failed(String),
}

impl Finding {
    pub fn of<T, E: std::fmt::Display>(subject: impl Into<String>, result: Result<T, E>) -> Self {
        let verdict = result.map_or_else(|error| Verdict::Failed(format!("{error:#}")), |_| Verdict::Sound);
        Self { subject: subject.into(), verdict }
    }

    pub(super) fn log(&self) {
        match &self.verdict {
            Verdict::Sound => {}
            Verdict::Doubtful(doubt) => tracing::warn!("{}: {doubt}", self.subject),
            Verdict::Failed(failure) => tracing::error!("{}: {failure}", self.subject),
        }
    }
}

/// A failure, or perhaps a doubt.
type Judgement = Result<Option<&'static str>, String>;

fn judged(subject: String, judgement: Judgement) -> Finding {
    match judgement {
        Ok(Some(doubt)) => Finding { subject, verdict: Verdict::Doubtful(doubt.into()) },
        judgement => Finding::of(subject, judgement),
    }
}

/// Blocks.
pub fn examine_spill(settings: &Settings) -> Finding {
    examine_folder("buffer.spill_dir", &settings.spill_dir())
}

/// Only the folders are tried: a sidecar that is running holds the sockets and ports themselves.
pub fn examine_sockets(settings: &Settings) -> Vec<Finding> {
    let path_of =
        |listen: Option<&Listen>| if let Some(Listen::Unix(path)) = listen { Some(path.clone()) } else { None };
    let sockets = [
        ("admin.listen", path_of(Some(&settings.admin.listen))),
        ("admin.socket", settings.admin.socket.clone()),
        ("publish.listen", path_of(settings.publish.listen.as_ref())),
    ];
    let examine =
        |(key, path): (&str, Option<PathBuf>)| Some(examine_folder(key, std::path::absolute(path?).ok()?.parent()?));
    sockets.into_iter().filter_map(examine).collect()
}

/// Each URL is asked for the schema of each topic that is named in full.
pub async fn examine_registry(settings: &Settings) -> Vec<Finding> {
    const MOST_TOPICS: usize = 20;
    let Some(registry) = Registry::new(&settings.schemas, drop) else { return Vec::new() };
    let named: Vec<_> = settings.kafka.topics.iter().filter_map(|topic| topic.name()).take(MOST_TOPICS).collect();
    let mut findings = Vec::new();
    for url in &settings.schemas.url {
        let judgement = async {
            let mut doubts = Vec::new();
            for topic in &named {
                doubts.extend(registry.examine(url, topic).await?);
            }
            if named.is_empty() {
                registry.examine(url, "outrigger").await?;
            }
            anyhow::Ok(doubts.join("; "))
        };
        let subject = format!("schemas.url {url}");
        findings.push(match judgement.await {
            Ok(doubts) if !doubts.is_empty() => Finding { subject, verdict: Verdict::Doubtful(doubts) },
            judgement => Finding::of(subject, judgement),
        });
    }
    findings
}

fn examine_folder(key: &str, dir: &Path) -> Finding {
    let made = tempfile::tempfile_in(dir).map_err(|error| format!("cannot make a file in {}: {error}", dir.display()));
    Finding::of(key, made)
}

/// Blocks. It fails only if no broker answers.
pub fn examine_cluster(settings: &Settings, connector: &Connector, client: &Client) -> Result<Vec<Finding>, Error> {
    let subscription = client.subscription(&settings.kafka.topics)?;
    let dead_letter_topic = settings.dead_letter.topic.as_deref();
    let mut names: Vec<_> = subscription.readable.iter().map(|topic| &*topic.name).collect();
    names.extend(dead_letter_topic);
    let configs = client.topic_configs(&names);

    let matches_any = !subscription.readable.is_empty() || !subscription.unreadable.is_empty();
    let mut findings = vec![Finding::of("kafka.topics", if matches_any { Ok(()) } else { Err("no topic matches") })];
    let unreached = client.reach(&subscription.readable, |_| true).unreached;
    let unreached: HashMap<_, _> =
        unreached.iter().map(|(topic_partition, error)| (&topic_partition.topic, error)).collect();
    for topic in &subscription.readable {
        let judgement = judge_source(topic, unreached.get(&topic.name).copied(), configs.get(&*topic.name));
        findings.push(judged(format!("topic {}", topic.name), judgement));
    }
    for (name, error) in &subscription.unreadable {
        findings.push(judged(format!("topic {name}"), Err(error.to_string())));
    }
    if let Some(name) = dead_letter_topic {
        findings.push(judged(format!("dead_letter.topic {name}"), judge_dead_letter_topic(client, name, &configs)));
    }
    for (key, name) in settings.reply_topics() {
        findings.push(judged(format!("{key} {name}"), judge_reply_topic(client, name)));
    }
    let group = judge_group(settings, connector, client, &subscription);
    findings.push(judged(format!("group {}", settings.kafka.group), group));
    Ok(findings)
}

fn judge_source(topic: &Topic, unreached: Option<&Error>, config: Option<&TopicConfig>) -> Judgement {
    if let Some(error) = unreached {
        return Err(error.to_string());
    }
    if config.is_some_and(|config| config.compacted) {
        return Ok(Some("the topic is compacted: a chunked message in it would keep only its last chunk"));
    }
    Ok(topic.may_read.is_none().then_some("the broker does not tell whether this user may read it"))
}

/// Blocks. `None` without `reply.exactly_once`.
pub fn examine_transactions(settings: &Settings, connector: Arc<Connector>) -> Option<Finding> {
    settings.reply.exactly_once.then(|| Finding::of("reply.exactly_once", Transactor::check(connector)))
}

/// Gives the topic if records with headers can be written to it now.
fn writable(client: &Client, name: &str, config: Option<&TopicConfig>) -> Result<Topic, String> {
    let topic = client.topic(name).and_then(Topic::require_write).map_err(|error| error.to_string())?;
    client.reach(std::slice::from_ref(&topic), |_| true).all().map_err(|error| error.to_string())?;
    let Some(config) = config else { return Ok(topic) };
    let (in_sync, needed) = (topic.fewest_in_sync, config.needed_in_sync(&topic));
    if in_sync < needed {
        return Err(format!("its min.insync.replicas asks for {needed}, and a partition has {in_sync} in sync"));
    }
    if config.has_headers { Ok(topic) } else { Err("its message.format.version has no headers".into()) }
}

const RIGHT_UNKNOWN: &str = "the broker does not tell whether this user may write to it";

fn judge_reply_topic(client: &Client, name: &str) -> Judgement {
    let config = client.topic_configs(&[name]).remove(name);
    let topic = writable(client, name, config.as_ref()).map_err(|cause| format!("{cause}; replies will wait"))?;
    if config.is_some_and(|config| config.compacted) {
        return Ok(Some(
            "it is compacted: it refuses a reply with no key, and keeps only the last chunk of a large one",
        ));
    }
    Ok(topic.may_write.is_none().then_some(RIGHT_UNKNOWN))
}

fn judge_dead_letter_topic(client: &Client, name: &str, configs: &HashMap<String, TopicConfig>) -> Judgement {
    let topic = writable(client, name, configs.get(name))
        .map_err(|cause| format!("{cause}; a message that is given up will hold the commit"))?;
    if let Some(config) = configs.get(name) {
        let limit = config.max_record_size;
        if config.compacted {
            return Err(
                "it is compacted: it refuses dead letters with no key, and those of one key replace each other".into(),
            );
        }
        if let Some((source, larger)) = configs.iter().find(|(_, source)| source.max_record_size > limit) {
            let most = larger.max_record_size;
            return Err(format!("its max.message.bytes is {limit}, and {source} takes records of up to {most} bytes"));
        }
    } else if topic.may_write.is_some() {
        return Ok(Some(
            "this user may not read its settings: see that it is not compacted, and takes the largest records",
        ));
    }
    Ok(topic.may_write.is_none().then_some(RIGHT_UNKNOWN))
}

fn judge_group(settings: &Settings, connector: &Connector, client: &Client, subscription: &Subscription) -> Judgement {
    let kafka = &settings.kafka;
    let group = match client.group(&kafka.group) {
        Ok(group) => Some(group),
        Err(error) if error.is_unsupported() => None,
        Err(error) => return Err(error.to_string()),
    };
    if group.as_ref().is_some_and(|group| group.may_read == Some(false)) {
        return Err("not authorized: the right to read it is missing".into());
    }
    match client.committed(&subscription.topic_partitions()) {
        Err(error) if error.is_silence() && group.is_some() => {
            return Ok(Some("its commits could not be read in time, as happens while it rebalances"));
        }
        result => drop(result.map_err(|error| error.to_string())?),
    }
    let Some(any_topic) = subscription.readable.first().map(|topic| &*topic.name) else { return Ok(None) };
    if kafka.protocol == Protocol::Consumer {
        return match connector.has_consumer_protocol(any_topic).map_err(|error| error.to_string())? {
            true => Ok(None),
            false => Err("kafka.protocol is consumer, which needs Kafka 4, and these brokers do not have it".into()),
        };
    }
    let ours = spelling(kafka.assignor);
    if let Some(theirs) = group.filter(|group| !group.members.is_empty()).and_then(|group| group.assignor)
        && theirs != ours
    {
        // A broker tells only which assignor was chosen. Java's default is range, with cooperative-sticky as its second.
        if theirs == "range" && kafka.assignor == Assignor::CooperativeSticky {
            return Ok(Some(
                "its members use the range assignor. Java's default consumers know cooperative-sticky too; for others, set kafka.assignor to range",
            ));
        }
        return Err(format!("its members use the {theirs} assignor, and kafka.assignor is {ours}"));
    }
    let session = session_timeout(kafka);
    match client.allowed_session_timeouts(any_topic) {
        Some(allowed) if !allowed.contains(&session) => {
            let (least, most) = allowed.into_inner();
            Err(format!("session.timeout.ms is {session}, and the brokers allow {least} to {most}"))
        }
        None if !(6000..=1_800_000).contains(&session) => {
            Ok(Some("brokers refuse this session.timeout.ms by default, and this user may not read their settings"))
        }
        _ => Ok(None),
    }
}
