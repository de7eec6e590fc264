//! All the gates, and the verdicts that wait at each of them for a witness.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use slotmap::{SecondaryMap, SlotMap};

use super::gate::Gate;
use super::history::{Accuser, Moment};
use super::messages::Entry;
use crate::engine::events::{Class, Codec, Dependency, OutageStatus};
use crate::engine::ids::{PartitionId, Ticket};

slotmap::new_key_type! { pub(super) struct TopicId; }

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum GateId {
    App(usize),
    Codec(TopicId, Codec),
}

struct Topic {
    name: Arc<str>,
    compression: Gate,
    schema: Gate,
}

pub(super) struct Gates {
    outage_after: usize,
    apps: Vec<Gate>,
    /// They outlive a rebalance, or each one would refill the allowance.
    codecs: SlotMap<TopicId, Topic>,
    topics_by_name: HashMap<Arc<str>, TopicId, foldhash::fast::FixedState>,
    topics: SecondaryMap<PartitionId, TopicId>,
    /// In the order in which a witness would decide them. No set is empty.
    undecided: BTreeMap<GateId, BTreeSet<(u64, Ticket)>>,
}

impl std::ops::Index<GateId> for Gates {
    type Output = Gate;

    fn index(&self, id: GateId) -> &Gate {
        match id {
            GateId::App(endpoint) => &self.apps[endpoint],
            GateId::Codec(topic, Codec::Compression) => &self.codecs[topic].compression,
            GateId::Codec(topic, Codec::Schema) => &self.codecs[topic].schema,
        }
    }
}

impl std::ops::IndexMut<GateId> for Gates {
    fn index_mut(&mut self, id: GateId) -> &mut Gate {
        match id {
            GateId::App(endpoint) => &mut self.apps[endpoint],
            GateId::Codec(topic, Codec::Compression) => &mut self.codecs[topic].compression,
            GateId::Codec(topic, Codec::Schema) => &mut self.codecs[topic].schema,
        }
    }
}

fn advice(id: GateId, class: Class) -> &'static str {
    match (id, class) {
        (GateId::Codec(_, Codec::Schema), _) => {
            "check that the schemas settings name the producers' registry and framing, or their file. If it is the \
             records that are bad, `outrigger resume` gives up those that have failed"
        }
        (GateId::Codec(_, Codec::Compression), _) => {
            "check payload.encoding and payload.max_size, and restart. If it is the records that are bad, \
             `outrigger resume` gives up those that have failed"
        }
        (_, Class::Unreachable) => "start the app or check its URL; delivery then goes on by itself",
        (_, Class::Broken) => {
            "see in the app's log why it dies or hangs up; delivery goes on by itself when it answers"
        }
        (_, Class::Later(_) | Class::TimedOut) => {
            "the app is busy or slow; delivery goes on by itself when it succeeds"
        }
        _ => {
            "mend the app, and delivery goes on by itself. If it is the records that are bad, `outrigger resume` gives \
             up those that have failed; an app that answers `outrigger-verdict: reject` is never doubted"
        }
    }
}

impl Gates {
    pub fn new(endpoints: usize, outage_after: usize) -> Self {
        Self {
            outage_after,
            apps: (0..endpoints).map(|_| Gate::new(outage_after)).collect(),
            codecs: SlotMap::with_key(),
            topics_by_name: HashMap::default(),
            topics: SecondaryMap::new(),
            undecided: BTreeMap::new(),
        }
    }

    pub fn add_partition(&mut self, id: PartitionId, topic: &Arc<str>) {
        let gate = || Gate::new(self.outage_after);
        let new = || self.codecs.insert(Topic { name: topic.clone(), compression: gate(), schema: gate() });
        self.topics.insert(id, *self.topics_by_name.entry(topic.clone()).or_insert_with(new));
    }

    pub fn remove_partition(&mut self, id: PartitionId) {
        self.topics.remove(id);
    }

    pub fn forget_topics(&mut self, is_subscribed: impl Fn(&str) -> bool) {
        let in_use: BTreeSet<_> = self.topics.values().collect();
        self.codecs.retain(|id, topic| in_use.contains(&id) || is_subscribed(&topic.name));
        self.topics_by_name.retain(|_, id| self.codecs.contains_key(*id));
    }

    pub fn codec_of(&self, partition: PartitionId, codec: Codec) -> GateId {
        GateId::Codec(self.topics[partition], codec)
    }

    /// The gate of whoever has failed this message.
    pub fn accuser_of(&self, entry: &Entry) -> Option<GateId> {
        Some(match entry.history().complaint()?.accuser {
            Accuser::App => GateId::App(entry.endpoint()),
            Accuser::Codec(codec) => self.codec_of(entry.message().partition, codec),
        })
    }

    pub fn in_outage(&self) -> impl Iterator<Item = GateId> {
        let of_topic = |topic| [Codec::Compression, Codec::Schema].map(|codec| GateId::Codec(topic, codec));
        let all = (0..self.apps.len()).map(GateId::App).chain(self.codecs.keys().flat_map(of_topic));
        all.filter(|&id| self[id].is_in_outage())
    }

    pub fn name(&self, id: GateId) -> Dependency {
        match id {
            GateId::App(endpoint) => Dependency::App(endpoint),
            GateId::Codec(topic, _) => Dependency::Codec(self.codecs[topic].name.clone()),
        }
    }

    pub fn outage(&self, id: GateId) -> Option<OutageStatus> {
        let latest = self[id].outage_failure()?;
        Some(OutageStatus { of: self.name(id), latest: latest.summary.clone(), advice: advice(id, latest.class) })
    }

    // Verdicts that wait.

    pub fn await_witness(&mut self, id: GateId, ticket: Ticket, first_failure: Moment) {
        self.undecided.entry(id).or_default().insert((first_failure.strong_from, ticket));
    }

    /// The next gate after this one at which a verdict waits.
    pub fn next_with_undecided(&self, after: Option<GateId>) -> Option<GateId> {
        self.undecided.keys().copied().find(|&id| Some(id) > after)
    }

    pub fn undecided(&self, id: GateId) -> impl Iterator<Item = Ticket> {
        self.undecided.get(&id).into_iter().flatten().map(|&(_, ticket)| ticket)
    }

    pub fn stop_awaiting(&mut self, id: GateId, ticket: Ticket, first_failure: Moment) {
        let Some(waiting) = self.undecided.get_mut(&id) else { return };
        waiting.remove(&(first_failure.strong_from, ticket));
        if waiting.is_empty() {
            self.undecided.remove(&id);
        }
    }

    pub fn take_undecided(&mut self, id: GateId) -> impl Iterator<Item = Ticket> + use<> {
        self.undecided.remove(&id).into_iter().flatten().map(|(_, ticket)| ticket)
    }

    pub fn retain(&mut self, keep: impl Fn(Ticket) -> bool) {
        self.undecided.retain(|_, waiting| {
            waiting.retain(|&(_, ticket)| keep(ticket));
            !waiting.is_empty()
        });
    }

    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.undecided.keys().flat_map(|&id| self.undecided(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topics_evidence_outlives_its_partitions_until_it_is_unsubscribed() {
        let (mut gates, mut partitions) = (Gates::new(1, 10), SlotMap::with_key());
        let mut allowance_after_spending = |gates: &mut Gates| {
            let partition = partitions.insert(());
            gates.add_partition(partition, &"orders".into());
            let id = gates.codec_of(partition, Codec::Schema);
            gates[id].spend_allowance();
            gates.remove_partition(partition);
            gates[id].allowance()
        };
        assert_eq!(allowance_after_spending(&mut gates), 8);
        gates.forget_topics(|_| true);
        assert_eq!(allowance_after_spending(&mut gates), 7);
        gates.forget_topics(|_| false);
        assert_eq!(allowance_after_spending(&mut gates), 8);
    }

    #[test]
    fn verdicts_wait_in_the_order_of_their_first_failures() {
        let (mut gates, mut tickets, id) = (Gates::new(2, 10), SlotMap::with_key(), GateId::App(1));
        let [late, early] = [9, 3].map(|strong_from| {
            let ticket = tickets.insert(());
            gates.await_witness(id, ticket, Moment { sent: 0, strong_from });
            ticket
        });
        assert_eq!([gates.next_with_undecided(None), gates.next_with_undecided(Some(id))], [Some(id), None]);
        assert_eq!(gates.take_undecided(id).collect::<Vec<_>>(), [early, late]);
        assert_eq!(gates.next_with_undecided(None), None);
    }
}
