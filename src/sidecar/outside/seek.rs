//! Moves the commits of a group that has no members. All of it blocks.

use std::collections::{HashMap, HashSet};
use std::ops::{ControlFlow, Range};

use super::bounds::{Bounds, with_margin};
use super::scan::scan;
use crate::config::{Settings, StartFrom};
use crate::engine::Bookmark;
use crate::engine::ledger::{self, Identity};
use crate::kafka::{At, Connector, Consumer};
use crate::payload::TopicPartition;
use crate::sidecar::assignment::Start;
use crate::sidecar::{group, setup};

/// How much of a partition is searched for chunks whose first lies before the new commit.
const MOST_SEARCHED: usize = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Earliest,
    Latest,
    /// In milliseconds since the epoch.
    Time(i64),
    Offset(i64),
}

/// What a seek does to one partition.
pub struct Move {
    pub topic_partition: TopicPartition,
    pub from: Option<i64>,
    pub to: Bookmark,
    /// Offsets that were settled and will be delivered again, and those that never will be delivered.
    pub repeated: i64,
    pub skipped: i64,
    /// The offset of a chunk whose message has chunks on both sides of the new commit.
    pub splits_at: Option<i64>,
    /// Where the search for such chunks gave up, if it did.
    pub searched_to: Option<i64>,
    identity: Identity,
}

pub struct Seek<'a> {
    settings: &'a Settings,
    consumer: Consumer,
}

/// How many offsets are repeated and how many skipped, when all from `to` on are delivered and none before it.
fn repeated_and_skipped(settled: &[Range<i64>], log: &Range<i64>, to: i64) -> (i64, i64) {
    let settled_within =
        |from: i64, to: i64| settled.iter().map(|it| (it.end.min(to) - it.start.max(from)).max(0)).sum::<i64>();
    (settled_within(to, log.end), to - log.start - settled_within(log.start, to))
}

impl<'a> Seek<'a> {
    pub fn open(settings: &'a Settings) -> anyhow::Result<Self> {
        Ok(Self { settings, consumer: Consumer::plain_reader(&Connector::new(settings))? })
    }

    /// The client ids of the group's members. A broker that cannot tell still refuses the commit while there are any.
    pub fn members(&self) -> anyhow::Result<Vec<String>> {
        match self.consumer.client.group(&self.settings.kafka.group) {
            Err(error) if error.is_unsupported() => Ok(Vec::new()),
            group => Ok(group?.members.into_iter().map(|(name, _)| name).collect()),
        }
    }

    pub fn plan(&self, topic: Option<&str>, partition: Option<i32>, target: Target) -> anyhow::Result<Vec<Move>> {
        let (client, topics) = (&self.consumer.client, setup::topics(self.settings, &self.consumer.client, topic)?);
        let names = client.reach(&topics, |name| partition.is_none_or(|own| own == name.partition)).all()?;
        anyhow::ensure!(!names.is_empty(), "the topic has no such partition");
        let is_for_all = names.len() == 1 || !matches!(target, Target::Offset(_));
        anyhow::ensure!(is_for_all, "an offset is for one partition: give --topic and --partition");
        let at_their_ends = self.yet_to_start_from_latest()?;
        let mut moves = self.moves(&names, target, &at_their_ends)?;
        // Once the group has a commit, a partition without one is read from its start.
        let others: Vec<_> = at_their_ends.iter().filter(|name| !names.contains(name)).cloned().collect();
        if !others.is_empty() {
            moves.extend(self.moves(&others, Target::Latest, &at_their_ends)?);
        }
        moves.sort_by(|one, other| one.topic_partition.cmp(&other.topic_partition));
        Ok(moves)
    }

    /// All its partitions, if the group is new and would begin at their ends.
    fn yet_to_start_from_latest(&self) -> anyhow::Result<HashSet<TopicPartition>> {
        let (client, kafka) = (&self.consumer.client, &self.settings.kafka);
        if kafka.start_from != StartFrom::Latest || kafka.topics.is_empty() {
            return Ok(HashSet::new());
        }
        let names = client.subscription(&kafka.topics)?.topic_partitions();
        let is_new = group::look_up(client, &names)?.iter().all(|start| start.committed.is_none());
        Ok(names.into_iter().filter(|_| is_new).collect())
    }

    fn moves(
        &self,
        names: &[TopicPartition],
        target: Target,
        at_their_ends: &HashSet<TopicPartition>,
    ) -> anyhow::Result<Vec<Move>> {
        let client = &self.consumer.client;
        let [starts, stable_ends, ends] = [At::Start, At::StableEnd, At::End].map(|at| client.all_offsets(names, at));
        let (starts, stable_ends, ends) = (starts?, stable_ends?, ends?);
        let by_time =
            if let Target::Time(time) = target { client.all_offsets(names, At::Time(time))? } else { HashMap::new() };
        let (mut moves, mut around) = (Vec::new(), Vec::new());
        for Start { topic_partition, identity, committed, .. } in group::look_up(client, names)? {
            let [Some(start), Some(stable_end), Some(end)] =
                [&starts, &stable_ends, &ends].map(|all| all.get(&topic_partition))
            else {
                anyhow::bail!("the leader of {topic_partition} does not answer");
            };
            let to = match (target, by_time.get(&topic_partition).filter(|found| found.offset >= 0)) {
                (Target::Earliest, _) => *start,
                (Target::Latest, _) => *end,
                (Target::Offset(offset), _) => Bookmark::at(offset),
                (Target::Time(_), Some(found)) => *found,
                (Target::Time(_), None) if stable_end.offset < end.offset => {
                    tracing::warn!(%topic_partition, "a transaction is open, so the search by time ends where it begins");
                    *stable_end
                }
                (Target::Time(_), None) => *end,
            };
            let log = start.offset..end.offset;
            let is_in_log = (log.start..=log.end).contains(&to.offset);
            anyhow::ensure!(is_in_log, "the offsets of {topic_partition} are {} up to {}", log.start, log.end);
            let from = committed.as_ref().map(|(commit, _)| commit.offset);
            let from = from.or(at_their_ends.contains(&topic_partition).then_some(log.end));
            let ledger = committed.and_then(|(commit, metadata)| ledger::decode(identity, commit.offset, &metadata));
            let settled: Vec<_> =
                from.map(|from| 0..from).into_iter().chain(ledger.into_iter().flat_map(|it| it.settled)).collect();
            let (repeated, skipped) = repeated_and_skipped(&settled, &log, to.offset);
            if to.offset > log.start {
                around.push((topic_partition.clone(), to.offset - 1..stable_end.offset));
            }
            moves.push(Move {
                topic_partition,
                from,
                to,
                repeated,
                skipped,
                splits_at: None,
                searched_to: None,
                identity,
            });
        }
        self.look_for_splits(&mut moves, around)?;
        Ok(moves)
    }

    /// Reads from just before each new commit, for as long as a message's chunks may be apart.
    fn look_for_splits(&self, moves: &mut [Move], around: Bounds) -> anyhow::Result<()> {
        #[derive(Default)]
        struct Search {
            begun: HashSet<Vec<u8>>,
            /// The first chunk of each message whose chunk 0 has not come.
            headless: HashMap<Vec<u8>, i64>,
            bytes: usize,
            ends_at: Option<i64>,
        }
        let format = setup::chunk_format(self.settings);
        let mut searches: HashMap<_, _> =
            moves.iter_mut().map(|it| (it.topic_partition.clone(), (it, Search::default()))).collect();
        scan(&self.consumer, around, Some("looking for chunks"), |name, record| {
            let Some((its_move, search)) = searches.get_mut(name) else { return Ok(ControlFlow::Break(())) };
            let is_before = record.offset < its_move.to.offset;
            match format.parse(&record).ok().flatten() {
                Some(chunk) if is_before && chunk.count != Some(chunk.index + 1) => {
                    its_move.splits_at = Some(record.offset)
                }
                Some(_) if is_before => {}
                Some(chunk) if chunk.index == 0 => {
                    search.headless.remove(&chunk.id);
                    search.begun.insert(chunk.id);
                }
                Some(chunk) if !search.begun.contains(&chunk.id) => {
                    search.headless.entry(chunk.id).or_insert(record.offset);
                }
                _ => {}
            }
            let time = record.timestamp.unwrap_or(0);
            search.bytes += record.size() + 256;
            its_move.searched_to = (search.bytes > MOST_SEARCHED).then_some(record.offset);
            let is_past =
                !is_before && time > *search.ends_at.get_or_insert(with_margin(&(time..time), self.settings).end);
            Ok(if is_past || its_move.searched_to.is_some() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        for (its_move, search) in searches.into_values() {
            its_move.splits_at = search.headless.into_values().min().or(its_move.splits_at);
        }
        Ok(())
    }

    pub fn execute(&self, moves: &[Move]) -> anyhow::Result<()> {
        let commits: Vec<_> = moves.iter().map(|it| (&it.topic_partition, it.to, it.identity)).collect();
        group::commit_afresh(&self.consumer.client, &commits).map_err(|error| match error.is_group_in_use() {
            true => anyhow::anyhow!("the group has members again, so nothing was moved"),
            false => error.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_ledger_has_settled_is_repeated_and_is_not_skipped() {
        let counts = [10, 20, 35, 100].map(|to| repeated_and_skipped(&[0..20, 30..40], &(10..100), to));
        assert_eq!(counts, [(20, 0), (10, 0), (5, 10), (0, 70)]);
    }
}
