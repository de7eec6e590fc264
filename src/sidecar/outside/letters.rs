//! A group's dead letters and their states, as the dead-letter topic tells them. All of it blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use anyhow::Context;

use super::bounds::{self, Bounds};
use super::inspect::{Seen, inspect};
use super::lock::Lock;
use super::marks::Marks;
use super::scan::scan;
use crate::config::Settings;
use crate::engine::ledger;
use crate::kafka::{Connector, Consumer, Producer};
use crate::payload::dead_letter::Label;
use crate::payload::mark::{Mark, State, Subject};
use crate::payload::{MessageId, Reason, Record, TopicPartition};
use crate::replay::{Filter, Mended, Replay};
use crate::sidecar::{group, setup};

/// Which letters a command is about, whatever their state.
pub struct Selection {
    /// Any, if there are none.
    pub ids: BTreeSet<MessageId>,
    /// Its times are those of dead-lettering.
    pub filter: Filter,
    pub reason: Option<String>,
}

impl Selection {
    pub fn of(ids: impl IntoIterator<Item = MessageId>) -> Self {
        Self { ids: ids.into_iter().collect(), filter: Filter::ANY, reason: None }
    }

    fn admits(&self, record: &Record, label: &Label, id: &MessageId) -> bool {
        (self.ids.is_empty() || self.ids.contains(id))
            && self.filter.admits(record)
            && self.reason.as_ref().is_none_or(|reason| *reason == label.reason)
    }
}

/// One message in the dead-letter topic. If it was written there twice, it is still one.
pub struct Letter {
    pub subject: Subject,
    pub state: State,
    /// An operator has skipped it.
    pub was_skipped: bool,
    /// Where its records lie; the last has its latest label.
    pub(super) partition: i32,
    offsets: Vec<i64>,
}

/// What the topic has said so far of one message.
struct Entry {
    state: State,
    was_skipped: bool,
    is_selected: bool,
    /// Only release 0.1.0's progress says that it is replayed.
    lacks_mark: bool,
    offsets: Vec<i64>,
}

pub struct DeadLetters<'a> {
    pub(super) settings: &'a Settings,
    pub(super) connector: Arc<Connector>,
    consumer: Consumer,
    pub(super) marks: Marks,
    lock: Option<Lock>,
}

fn replay_group(settings: &Settings) -> String {
    format!("{}.replay", settings.kafka.group)
}

impl<'a> DeadLetters<'a> {
    pub fn open(settings: &'a Settings, topic: String) -> anyhow::Result<Self> {
        let connector = Connector::new(settings);
        let consumer = Consumer::reader(&connector, &replay_group(settings), || ())?;
        let marks = Marks { producer: Producer::new(connector.clone()), topic, group: settings.kafka.group.clone() };
        Ok(Self { settings, connector, consumer, marks, lock: None })
    }

    /// For a command that changes states. What is found after this stays true until it ends.
    pub fn lock(&mut self) -> anyhow::Result<()> {
        let (topic, group) = (&self.marks.topic, replay_group(self.settings));
        let may_write = self.consumer.client.topic(topic)?.may_write != Some(false);
        anyhow::ensure!(
            may_write,
            "not authorized: the letters' state is kept in {topic}, which takes the right to write"
        );
        self.check_group()?;
        self.lock = Some(Lock::take(&self.connector, &group, topic)?);
        Ok(())
    }

    pub(super) fn is_locked(&self) -> bool {
        self.lock.as_ref().is_some_and(Lock::is_held)
    }

    /// Without the right to the group, any other use of it would only time out.
    fn check_group(&self) -> anyhow::Result<()> {
        let group = replay_group(self.settings);
        match self.consumer.client.group(&group) {
            Err(error) if error.is_denied() => {
                anyhow::bail!("dead letters need the right to the group {group}: {error}")
            }
            _ => Ok(()),
        }
    }

    /// By partition, the offsets that release 0.1.0 has replayed. It kept them as the commits of `GROUP.replay`.
    fn replayed_by_first_release(&self, bounds: &Bounds) -> anyhow::Result<HashMap<i32, Vec<Range<i64>>>> {
        self.check_group()?;
        let names: Vec<_> = bounds.iter().map(|(name, _)| name.clone()).collect();
        let starts =
            group::look_up(&self.consumer.client, &names).context("cannot read an earlier replay's progress")?;
        let progress = starts.into_iter().filter_map(|start| {
            let (commit, metadata) = start.committed?;
            let settled = match ledger::decode(start.identity, commit.offset, &metadata) {
                Some(ledger) if start.identity.differs_from(ledger.topic) => return None,
                ledger => ledger.map(|ledger| ledger.settled).unwrap_or_default(),
            };
            Some((start.topic_partition.partition, std::iter::once(0..commit.offset).chain(settled).collect()))
        });
        Ok(progress.collect())
    }

    /// Reads the topic once. The letters come in the order in which they lie.
    pub async fn find(&self, selection: &Selection) -> anyhow::Result<Vec<Letter>> {
        // A mark may come any time after its letter.
        let bounds = bounds::between(&self.consumer.client, &self.marks.topic, selection.filter.times.start..i64::MAX)?;
        let (progress, format) = (self.replayed_by_first_release(&bounds)?, setup::chunk_format(self.settings));
        let mut entries: HashMap<(i32, Subject), Entry> = HashMap::new();
        scan(&self.consumer, bounds, Some("reading the dead letters"), |&TopicPartition { partition, .. }, record| {
            let Some((label, original)) = Label::detach(&record) else {
                if let Some(mark) = Mark::parse(&record).filter(|mark| mark.group == self.marks.group) {
                    for subject in mark.subjects {
                        entries.entry((partition, subject)).and_modify(|entry| entry.mark(mark.state));
                    }
                }
                return Ok(ControlFlow::Continue(()));
            };
            // That release passed over cut letters.
            let ranges = progress.get(&partition).filter(|_| label.rest.is_none()).map_or(&[][..], Vec::as_slice);
            let next_range = ranges.get(ranges.partition_point(|range| range.end <= record.offset));
            let lacks_mark = next_range.is_some_and(|range| range.contains(&record.offset));
            let key = (partition, Subject::of(&label));
            let is_selected = selection.admits(&record, &label, &key.1.id);
            let is_of_use = is_selected || lacks_mark && self.lock.is_some() || entries.contains_key(&key);
            if label.group == self.marks.group && is_of_use {
                let is_chunk = matches!(format.parse(&original), Ok(Some(_)));
                let state = if lacks_mark { State::Replayed } else { State::Open };
                // Chunks gather until a mark closes the letter. Any other record stands in for what came before.
                let earlier = entries.remove(&key).filter(|earlier| is_chunk && earlier.state == state);
                let (was_selected, mut offsets) =
                    earlier.map_or((false, Vec::new()), |it| (it.is_selected, it.offsets));
                offsets.push(record.offset);
                let (is_selected, was_skipped) = (is_selected || was_selected, label.reason == Reason::Skipped.name());
                entries.insert(key, Entry { state, was_skipped, is_selected, lacks_mark, offsets });
            }
            Ok(ControlFlow::Continue(()))
        })?;
        // A group's commits expire, and a mark does not.
        if self.lock.is_some() {
            let unmarked = entries.iter().filter(|(_, entry)| entry.lacks_mark).map(|(key, _)| key.clone());
            self.marks.clone().write(State::Replayed, unmarked.collect()).await?;
        }
        let selected = entries.into_iter().filter(|(_, entry)| entry.is_selected);
        let mut letters: Vec<_> = selected
            .map(|((partition, subject), Entry { state, was_skipped, offsets, .. })| Letter {
                subject,
                state,
                was_skipped,
                partition,
                offsets,
            })
            .collect();
        letters.sort_by_key(Letter::place);
        let found: BTreeSet<_> = letters.iter().map(|letter| &letter.subject.id).collect();
        if let Some(id) = selection.ids.iter().find(|id| !found.contains(id)) {
            let is_filtered = selection.reason.is_some() || selection.filter != Filter::ANY;
            let which = if is_filtered { " that passes the filters" } else { "" };
            anyhow::bail!("{} holds no such dead letter of this group as {id}{which}", self.marks.topic);
        }
        Ok(letters)
    }

    /// Shows `each` every letter with its label and its last record.
    pub fn describe(
        &self,
        letters: &[Letter],
        mut each: impl FnMut(&Letter, &Label, &Record) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        scan(&self.consumer, self.bounds_of(letters.iter().map(Letter::place)), None, |name, record| {
            if let Ok(index) = letters.binary_search_by_key(&(name.partition, record.offset), Letter::place)
                && let Some((label, _)) = Label::detach(&record)
            {
                each(&letters[index], &label, &record)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// The message as the app would get it.
    pub async fn show(&self, letter: &Letter) -> anyhow::Result<Seen> {
        let ((replay, bounds), mut found) = (self.replay_of(std::slice::from_ref(letter), None), None);
        inspect(self.settings, &self.connector, &replay, bounds, |seen| {
            found = Some(seen);
            Ok(ControlFlow::Break(()))
        })
        .await?;
        found.context("the letter has left the topic")
    }

    pub async fn retire(&self, letters: &[Letter]) -> anyhow::Result<()> {
        let subjects = letters.iter().map(|letter| (letter.partition, letter.subject.clone()));
        self.marks.clone().write(State::Retired, subjects.collect()).await
    }

    /// A record that is `mended` stands in for all of the letter's own.
    pub(super) fn replay_of(&self, letters: &[Letter], mended: Option<Mended>) -> (Replay, Bounds) {
        let places: BTreeSet<_> = match mended {
            Some(_) => letters.iter().map(Letter::place).collect(),
            None => letters.iter().flat_map(|it| it.offsets.iter().map(|&offset| (it.partition, offset))).collect(),
        };
        let bounds = self.bounds_of(places.iter().copied());
        (Replay::DeadLetters { places: Arc::new(places), mended }, bounds)
    }

    /// The places must rise.
    fn bounds_of(&self, places: impl Iterator<Item = (i32, i64)>) -> Bounds {
        let mut ranges = BTreeMap::new();
        places.for_each(|(partition, offset)| ranges.entry(partition).or_insert(offset..offset).end = offset + 1);
        let topic: Arc<str> = self.marks.topic.as_str().into();
        ranges
            .into_iter()
            .map(|(partition, offsets)| (TopicPartition { topic: topic.clone(), partition }, offsets))
            .collect()
    }
}

impl Entry {
    fn mark(&mut self, state: State) {
        self.state = state;
        self.lacks_mark = false;
    }
}

impl Letter {
    /// The partition and offset of its last record.
    fn place(&self) -> (i32, i64) {
        (self.partition, self.offsets.last().copied().unwrap_or_default())
    }
}
