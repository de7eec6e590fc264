//! What must be asked of the cluster before joining, and before reading an assignment.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::assignment::Start;
use crate::app::App;
use crate::blocking::blocking;
use crate::config::Settings;
use crate::engine::Bookmark;
use crate::engine::ledger::{self, Identity};
use crate::kafka::{At, Client, Consumer, Error, Subscription};
use crate::payload::TopicPartition;
use crate::telemetry::may_log;

/// How long a new group that starts from the log's end waits for a partition whose end cannot be had.
const LEADER_PATIENCE: Duration = Duration::from_secs(10);
/// If Kafka takes longer than this to answer, the app is asked again whether it is up.
const APP_SEEN_LASTS: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// Tries until it works, saying now and then why it does not.
async fn persist<T, E: std::fmt::Display, F: Future<Output = Result<T, E>>>(what: &str, attempt: impl Fn() -> F) -> T {
    let mut pause = FIRST_PAUSE;
    loop {
        match attempt().await {
            Ok(result) => return result,
            // The first few failures are routine: an app that is still starting, a coordinator that is still loading.
            Err(error) if pause == MAX_PAUSE && may_log(what) => tracing::warn!("{what}: {error:#}"),
            Err(_) => {}
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

/// Asks the cluster until it answers.
pub(super) async fn ask<T: Send + 'static>(
    what: &str,
    consumer: &Arc<Consumer>,
    question: impl Fn(&Client) -> Result<T, Error> + Clone + Send + 'static,
) -> T {
    persist(what, || {
        let (consumer, question) = (consumer.clone(), question.clone());
        blocking(move || question(&consumer.client))
    })
    .await
}

/// Ends when the group can be joined, and gives the topics to join it with. On the way it sets `app_is_up`.
pub(super) async fn prepare(
    settings: Arc<Settings>,
    consumer: Arc<Consumer>,
    app: Arc<App>,
    app_is_up: Arc<AtomicBool>,
    from_latest: bool,
) -> Subscription {
    let commit_start = async {
        if from_latest {
            let (settings, patient_until) = (settings.clone(), Instant::now() + LEADER_PATIENCE);
            let commit = move |client: &Client| commit_latest(&settings, client, Instant::now() < patient_until);
            ask("cannot commit the start of a new group", &consumer, commit).await;
        }
    };
    let await_app = || async {
        app_is_up.store(false, Relaxed);
        persist("waiting for the app before joining the group", || app.check_ready()).await;
        app_is_up.store(true, Relaxed);
        Instant::now()
    };
    let ((), mut app_seen_at) = tokio::join!(commit_start, await_app());
    loop {
        let settings = settings.clone();
        let look_up = move |client: &Client| client.subscription(&settings.kafka.topics);
        let subscription = ask("cannot look up kafka.topics", &consumer, look_up).await;
        if app_seen_at.elapsed() < APP_SEEN_LASTS || app.check_ready().await.is_ok() {
            return subscription;
        }
        app_seen_at = await_app().await;
    }
}

/// Gives a new group its start on all partitions at once. From then on, a partition with no commit is a new one, and
/// is read from its beginning.
fn commit_latest(settings: &Settings, client: &Client, is_patient: bool) -> Result<(), Error> {
    let subscription = client.subscription(&settings.kafka.topics)?;
    let starts = look_up(client, &subscription.topic_partitions())?;
    if starts.iter().any(|start| start.committed.is_some()) {
        return Ok(());
    }
    let reach = client.reach(&subscription.readable, |_| true);
    let ends: HashMap<TopicPartition, Bookmark> = match is_patient {
        true => client.all_offsets(&reach.all()?, At::StableEnd)?,
        false => client.known_offsets(&reach.reached, At::StableEnd),
    };
    let mut commits = Vec::new();
    for Start { topic_partition, identity, .. } in &starts {
        match ends.get(topic_partition) {
            Some(&end) => commits.push((topic_partition, end, *identity)),
            None => {
                tracing::warn!(%topic_partition, "its leader does not tell its end, so it will be read from its start")
            }
        }
    }
    if commits.is_empty() {
        return Ok(());
    }
    match commit_afresh(client, &commits) {
        // Another member got there first.
        Err(error) if error.is_group_in_use() => Ok(()),
        result => {
            result.inspect(|()| tracing::info!(partitions = commits.len(), "a new group: starting from the log's end"))
        }
    }
}

/// For a group with no members: commits these places, with nothing settled past them.
pub(super) fn commit_afresh(client: &Client, commits: &[(&TopicPartition, Bookmark, Identity)]) -> Result<(), Error> {
    let ledgers: Vec<_> =
        commits.iter().map(|(_, at, identity)| ledger::encode(*identity, at.offset, std::iter::empty())).collect();
    let attempt = |with_ledger| {
        let commits = commits.iter().zip(&ledgers);
        client.commit_now(commits.map(|(&(name, at, _), ledger)| (name, at, if with_ledger { ledger } else { "" })))
    };
    attempt(true).or_else(|_| attempt(false))
}

/// Each partition's commit, and the identity that its ledger must have.
pub(super) fn look_up(client: &Client, topic_partitions: &[TopicPartition]) -> Result<Vec<Start>, Error> {
    if topic_partitions.is_empty() {
        return Ok(Vec::new());
    }
    let topic_ids: HashMap<_, _> =
        client.topics_of(topic_partitions)?.into_iter().map(|topic| (topic.name, topic.id)).collect();
    let cluster = client.cluster_id();
    let starts = client.committed(topic_partitions)?.into_iter().map(|position| {
        let topic_id = topic_ids.get(&position.topic_partition.topic).copied().unwrap_or(0);
        let bookmark = Bookmark { offset: position.offset, leader_epoch: position.leader_epoch };
        Start {
            identity: Identity::new(&cluster, &position.topic_partition, topic_id),
            committed: (position.offset >= 0).then_some((bookmark, position.metadata)),
            topic_partition: position.topic_partition,
            end: None,
        }
    });
    Ok(starts.collect())
}
