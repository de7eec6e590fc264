//! One write as one transaction: its records, then the group's commits, then the end.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::load::Load;
use crate::engine::{Commit, CommitResult, PartitionId, Written};
use crate::kafka::{Client, Connector, Consumer, Error, Membership, Transactor};
use crate::telemetry::may_log;

/// The group's member, as it was when the engine made a write.
pub struct Committer {
    /// It is gone once the engine has let go of all partitions.
    pub consumer: Weak<Consumer>,
    pub membership: Membership,
}

pub(super) struct Transactions {
    transactor: Transactor,
    /// The last commits were refused, perhaps for a topic that is deleted or forbidden, which would fail every transaction.
    doubts_topics: bool,
}

/// The partitions that are committed, and what went wrong.
type Ending = (BTreeSet<PartitionId>, Option<Error>);

impl Transactions {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { transactor: Transactor::new(connector), doubts_topics: false }
    }

    pub fn start(&mut self) -> Result<(), Error> {
        self.transactor.start()
    }

    pub fn write(&mut self, mut load: Load, committer: &Committer) -> Written {
        let all = &load.write.commits;
        let asked = committer.consumer.upgrade().filter(|_| self.doubts_topics);
        let unusable = asked.map(|consumer| unusable_topics(all, &consumer.client)).unwrap_or_default();
        let (impossible, commits): (Vec<_>, Vec<_>) =
            all.iter().partition(|commit| unusable.contains(&commit.topic_partition.topic));
        self.doubts_topics = !impossible.is_empty();
        for commit in impossible {
            load.leave_out(commit.partition, "the topic that its message is from is deleted or forbidden");
        }
        let (committed, error) = match !commits.is_empty() && load.pack() {
            true => self.transact(&mut load, &commits, committer),
            false => Ending::default(),
        };
        // The refusal does not say which ledger it means.
        let too_long = commits.iter().map(|commit| commit.metadata.len()).max();
        let too_long = too_long.filter(|_| error.as_ref().is_some_and(Error::is_metadata_too_large));
        let results = all.iter().map(|commit| result_of(commit, &committed, &unusable, too_long)).collect();
        let has_culprit = load.outcomes.has_culprit();
        let mut written = Written { commits: results, ..load.into_written_if(|id| committed.contains(&id)) };
        if let Some(error) = error {
            tracing::debug!(%error, "a transaction was not committed");
            let is_routine = error.is_group_in_use() || error.is_metadata_too_large();
            written.error = (!is_routine && !has_culprit).then(|| error.to_string().into());
        }
        written
    }

    fn transact(&mut self, load: &mut Load, commits: &[&Commit], committer: &Committer) -> Ending {
        if let Err(error) = self.transactor.begin(&mut load.sendings()) {
            return (BTreeSet::new(), Some(error));
        }
        load.queue();
        let error = self.transactor.add_commits(commits, &committer.membership).err();
        load.flush();
        if error.is_some() || !load.outcomes.is_sound() {
            if !error.as_ref().is_some_and(Error::is_group_in_use) {
                self.doubts_topics = true;
                load.forget_topics();
            }
            self.transactor.abort();
            if load.outcomes.has_culprit() {
                // Its client may believe in a topic or a refusal that is no more.
                self.transactor.disconnect();
            }
            return (BTreeSet::new(), error);
        }
        match self.transactor.commit() {
            Ok(()) => (commits.iter().map(|commit| commit.partition).collect(), None),
            Err(error) => (self.find_committed(commits, &committer.consumer), Some(error)),
        }
    }

    /// For a transaction whose end is unknown. Writing its replies again might repeat them, and settling them might lose them,
    /// so this waits until the group's commits can be read. The brokers give them only once the transaction has ended.
    fn find_committed(&mut self, commits: &[&Commit], consumer: &Weak<Consumer>) -> BTreeSet<PartitionId> {
        let names: Vec<_> = commits.iter().map(|commit| (*commit.topic_partition).clone()).collect();
        let stored = loop {
            // This ends the transaction now. If it cannot, the coordinator does at its timeout.
            let _hurried = self.transactor.start();
            let Some(stored) = consumer.upgrade().map(|consumer| consumer.client.committed(&names)) else {
                return BTreeSet::new();
            };
            match stored {
                Ok(stored) => break stored,
                Err(error) if may_log("transaction unknown") => {
                    tracing::warn!(%error, "replies wait until it is known how the last transaction has ended");
                }
                Err(_) => {}
            }
            std::thread::sleep(Duration::from_millis(200));
        };
        // If another member has made the very same commit meanwhile, it has written the same messages' replies.
        let pairs = commits.iter().zip(stored);
        let same = pairs.filter(|(commit, stored)| {
            stored.offset == commit.bookmark.offset && stored.metadata == commit.metadata.as_bytes()
        });
        same.map(|(commit, _)| commit.partition).collect()
    }
}

/// `too_long` is the length of a ledger that the brokers have refused.
fn result_of(
    commit: &Commit,
    committed: &BTreeSet<PartitionId>,
    unusable: &BTreeSet<Arc<str>>,
    too_long: Option<usize>,
) -> CommitResult {
    if committed.contains(&commit.partition) {
        CommitResult::Accepted
    } else if unusable.contains(&commit.topic_partition.topic) {
        CommitResult::Impossible
    } else if Some(commit.metadata.len()) == too_long {
        CommitResult::MetadataTooLarge
    } else {
        CommitResult::Refused
    }
}

fn unusable_topics(commits: &[Commit], client: &Client) -> BTreeSet<Arc<str>> {
    let names =
        Vec::from_iter(commits.iter().map(|commit| commit.topic_partition.topic.clone()).collect::<BTreeSet<_>>());
    let described = client.topics(&names).unwrap_or_default().into_iter().zip(names);
    let unusable = described.filter(|(topic, _)| match topic {
        Ok(topic) => topic.may_read == Some(false),
        Err(error) => error.is_missing_topic() || error.is_denied(),
    });
    unusable.map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;
    use crate::engine::Bookmark;
    use crate::payload::TopicPartition;

    #[test]
    fn a_commit_is_told_its_own_cause() {
        let mut ids = SlotMap::with_key();
        let commits = [("a", "long"), ("gone", "long"), ("a", "long"), ("a", "")].map(|(topic, ledger)| Commit {
            partition: ids.insert(()),
            topic_partition: Arc::new(TopicPartition { topic: topic.into(), partition: 0 }),
            bookmark: Bookmark::at(0),
            metadata: ledger.into(),
        });
        let (committed, unusable) = (BTreeSet::from([commits[0].partition]), BTreeSet::from(["gone".into()]));
        let results = |too_long| commits.each_ref().map(|commit| result_of(commit, &committed, &unusable, too_long));

        use CommitResult::*;
        assert_eq!(results(None), [Accepted, Impossible, Refused, Refused]);
        assert_eq!(results(Some("long".len())), [Accepted, Impossible, MetadataTooLarge, Refused]);
    }
}
