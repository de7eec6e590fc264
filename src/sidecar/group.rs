//! What must be asked of the cluster before joining, and before reading an assignment.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::blocking;
use super::reading::Start;
use crate::app::App;
use crate::config::Settings;
use crate::engine::ledger::{self, Identity};
use crate::kafka::{At, Client, Consumer, Error, Topic};
use crate::payload::Origin;
use crate::telemetry::repeating;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// Tries until it works, saying now and then why it does not.
async fn persist<T, E: std::fmt::Display, F: Future<Output = Result<T, E>>>(what: &str, attempt: impl Fn() -> F) -> T {
    let mut pause = FIRST_PAUSE;
    loop {
        match attempt().await {
            Ok(result) => return result,
            // The first few failures are routine: an app that is still starting, a coordinator that is still loading.
            Err(error) if pause == MAX_PAUSE && repeating(what) => tracing::warn!("{what}: {error:#}"),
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

/// Ends when the group can be joined.
pub(super) async fn prepare(settings: Arc<Settings>, consumer: Arc<Consumer>, app: Arc<App>, from_latest: bool) {
    if from_latest {
        ask("cannot commit the start of a new group", &consumer, move |client| commit_latest(&settings, client)).await;
    }
    persist("waiting for the app before joining the group", || app.check_ready()).await;
}

/// Gives a new group its start on all partitions at once. From then on, a partition with no commit is a new one, and
/// is read from its beginning.
fn commit_latest(settings: &Settings, client: &Client) -> Result<(), Error> {
    let origins: Vec<_> = client.subscribed(&settings.kafka.topics)?.iter().flat_map(Topic::origins).collect();
    let starts = look_up(client, &origins)?;
    if origins.is_empty() || starts.iter().any(|start| start.committed.is_some()) {
        return Ok(());
    }
    let ends = client.all_offsets(&origins, At::StableEnd)?;
    let commit = |start: &Start| {
        ends.get(&start.origin).map(|&end| (end, ledger::encode(start.identity, end, std::iter::empty())))
    };
    let commits: Vec<_> = starts.iter().filter_map(|start| Some((&start.origin, commit(start)?))).collect();
    let attempt = |with_ledger| {
        client.commit_now(
            commits.iter().map(|(origin, (end, ledger))| (*origin, *end, if with_ledger { ledger } else { "" })),
        )
    };
    match attempt(true).or_else(|_| attempt(false)) {
        // Another member got there first.
        Err(error) if error.is_group_in_use() => Ok(()),
        result => {
            result.inspect(|()| tracing::info!(partitions = commits.len(), "a new group: starting from the log's end"))
        }
    }
}

/// Each partition's commit, and the identity that its ledger must have.
pub(super) fn look_up(client: &Client, origins: &[Origin]) -> Result<Vec<Start>, Error> {
    if origins.is_empty() {
        return Ok(Vec::new());
    }
    let (topic_ids, cluster) = (topic_ids(client, origins)?, client.cluster_id());
    let starts = client.committed(origins)?.into_iter().map(|position| Start {
        identity: Identity::new(
            &cluster,
            &position.origin,
            topic_ids.get(&position.origin.topic).copied().unwrap_or(0),
        ),
        committed: (position.offset >= 0).then_some((position.offset, position.metadata)),
        origin: position.origin,
        end: None,
    });
    Ok(starts.collect())
}

/// Topics that cannot be described just now are left out.
pub(super) fn topic_ids(client: &Client, origins: &[Origin]) -> Result<HashMap<Arc<str>, u128>, Error> {
    let names: Vec<_> =
        origins.iter().map(|origin| origin.topic.clone()).collect::<BTreeSet<_>>().into_iter().collect();
    Ok(client.topics(&names)?.into_iter().flatten().map(|topic| (topic.name, topic.id)).collect())
}
