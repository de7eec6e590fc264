//! Questions about topics. All of them block.

use std::collections::{BTreeSet, HashMap};
use std::ffi::CString;
use std::sync::Arc;

use rdkafka::bindings as rd;
use rdkafka::bindings::rd_kafka_AclOperation_t::*;
use rdkafka::bindings::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;

use super::client::Client;
use super::native::{Code, Error, Owned, c_string, text};
use super::queries::{Config, allows, array, left_out};
use crate::config::TopicPattern;
use crate::payload::TopicPartition;

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: Arc<str>,
    /// 0 from a broker too old to have topic ids.
    pub id: u128,
    /// The broker that leads each partition, if one does.
    pub leaders: Vec<Option<i32>>,
    /// The fewest replicas that any partition has in sync.
    pub fewest_in_sync: usize,
    pub replicas: usize,
    /// `None` where the broker does not tell.
    pub may_read: Option<bool>,
    pub may_write: Option<bool>,
}

impl Topic {
    pub fn require_write(self) -> Result<Self, Error> {
        if self.may_write == Some(false) {
            let text = format!("not authorized: the right to write the topic {} is missing", self.name);
            return Err(Error { code: Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, text });
        }
        Ok(self)
    }

    pub fn topic_partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.leaders.len() as i32).map(|partition| TopicPartition { topic: self.name.clone(), partition })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TopicConfig {
    pub max_record_size: u64,
    pub compacted: bool,
    min_in_sync: usize,
    is_before_kafka_4: bool,
    /// False for the message formats before Kafka 0.11.
    pub has_headers: bool,
}

impl TopicConfig {
    /// For a user who may not read the topic's settings. The limit is just under the broker's default.
    pub const ASSUMED: Self = Self {
        max_record_size: 1_000_000,
        compacted: false,
        min_in_sync: 1,
        is_before_kafka_4: false,
        has_headers: true,
    };

    /// The replicas that must be in sync for a write. Kafka 4 asks for no more than the topic has.
    pub fn needed_in_sync(&self, topic: &Topic) -> usize {
        if self.is_before_kafka_4 { self.min_in_sync } else { self.min_in_sync.min(topic.replicas) }
    }

    fn of(config: &Config) -> Self {
        let value = |name: &str| config.get(name).map_or("", String::as_str);
        Self {
            max_record_size: value("max.message.bytes").parse().unwrap_or(Self::ASSUMED.max_record_size),
            compacted: value("cleanup.policy").contains("compact"),
            min_in_sync: value("min.insync.replicas").parse().unwrap_or(1),
            is_before_kafka_4: config.contains_key("message.format.version"),
            has_headers: !["0.8", "0.9", "0.10"].iter().any(|old| value("message.format.version").starts_with(old)),
        }
    }
}

/// What `kafka.topics` comes to at one moment.
#[derive(Debug, Default)]
pub struct Subscription {
    pub readable: Vec<Topic>,
    /// Each with what is wrong with it.
    pub unreadable: Vec<(Arc<str>, Error)>,
}

impl Subscription {
    pub fn warn_of_unreadable(&self) {
        for (topic, error) in &self.unreadable {
            tracing::warn!("topic {topic}: {error}");
        }
    }

    /// A topic that is missing may yet be made. One that is forbidden is left out, since under KIP-848 it would keep
    /// the member out of its group.
    pub fn names(&self) -> BTreeSet<Arc<str>> {
        let awaited = self.unreadable.iter().filter(|(_, error)| !error.is_denied()).map(|(name, _)| name);
        self.readable.iter().map(|topic| &topic.name).chain(awaited).cloned().collect()
    }

    pub fn topic_partitions(&self) -> Vec<TopicPartition> {
        self.readable.iter().flat_map(Topic::topic_partitions).collect()
    }
}

fn in_plain_words(name: &str, error: Error) -> Error {
    let text = match () {
        () if error.is_missing_topic() => format!("the topic {name} does not exist"),
        () if error.is_denied() => format!("not authorized: the right to describe the topic {name} is missing"),
        () => format!("the topic {name}: {error}"),
    };
    Error { text, ..error }
}

/// # Safety
/// `topic` is valid.
unsafe fn read_description(name: &Arc<str>, topic: *const rd::rd_kafka_TopicDescription_t) -> Result<Topic, Error> {
    // SAFETY: the description owns all that is read from it.
    unsafe {
        Error::check_borrowed(rd::rd_kafka_TopicDescription_error(topic))?;
        let id = rd::rd_kafka_TopicDescription_topic_id(topic);
        let (high, low) = (rd::rd_kafka_Uuid_most_significant_bits(id), rd::rd_kafka_Uuid_least_significant_bits(id));
        let rights = array(|len| rd::rd_kafka_TopicDescription_authorized_operations(topic, len));
        let partitions = array(|len| rd::rd_kafka_TopicDescription_partitions(topic, len));
        let mut leaders = vec![None; partitions.len()];
        for &partition in partitions {
            if let Some(leader) = leaders.get_mut(rd::rd_kafka_TopicPartitionInfo_partition(partition) as usize) {
                *leader =
                    rd::rd_kafka_TopicPartitionInfo_leader(partition).as_ref().map(|node| rd::rd_kafka_Node_id(node));
            }
        }
        let in_sync =
            partitions.iter().map(|&partition| array(|len| rd::rd_kafka_TopicPartitionInfo_isr(partition, len)).len());
        Ok(Topic {
            name: name.clone(),
            id: u128::from(high as u64) << 64 | u128::from(low as u64),
            leaders,
            replicas: partitions
                .first()
                .map_or(0, |&first| array(|len| rd::rd_kafka_TopicPartitionInfo_replicas(first, len)).len()),
            fewest_in_sync: in_sync.min().unwrap_or(0),
            may_read: allows(rights, RD_KAFKA_ACL_OPERATION_READ),
            may_write: allows(rights, RD_KAFKA_ACL_OPERATION_WRITE),
        })
    }
}

impl Client {
    /// In the order of the names. It fails as a whole only if no broker answers.
    pub fn topics(&self, names: &[Arc<str>]) -> Result<Vec<Result<Topic, Error>>, Error> {
        let Some(first) = names.first() else { return Ok(Vec::new()) };
        let broker = self.live_broker(first)?;
        let owned = names.iter().map(|name| c_string(name)).collect::<Result<Vec<CString>, _>>()?;
        let mut pointers: Vec<_> = owned.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the request copies the names, and the event owns all that is read from it.
        unsafe {
            let event = self.ask(RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, Some(broker), |options, queue| {
                let topics = rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
                let topics = Owned::made(topics, rd::rd_kafka_TopicCollection_destroy)?;
                Error::check_owned(rd::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1))?;
                rd::rd_kafka_DescribeTopics(self.ptr(), topics.ptr(), options, queue);
                Ok(())
            })?;
            let described = array(|len| rd::rd_kafka_DescribeTopics_result_topics(event.ptr(), len));
            let described = described.iter().filter(|topic| !topic.is_null());
            let described: HashMap<_, _> =
                described.map(|&topic| (text(rd::rd_kafka_TopicDescription_name(topic)), topic)).collect();
            let topic = |name: &Arc<str>| {
                let topic =
                    described.get(&**name).ok_or_else(left_out).and_then(|&topic| read_description(name, topic));
                topic.map_err(|error| in_plain_words(name, error))
            };
            Ok(names.iter().map(topic).collect())
        }
    }

    pub fn topic(&self, name: &str) -> Result<Topic, Error> {
        self.topics(&[name.into()])?.remove(0)
    }

    /// Of the topics of these partitions, those that can be described just now.
    pub fn topics_of(&self, topic_partitions: &[TopicPartition]) -> Result<Vec<Topic>, Error> {
        let names: BTreeSet<_> = topic_partitions.iter().map(|topic_partition| topic_partition.topic.clone()).collect();
        Ok(self.topics(&Vec::from_iter(names))?.into_iter().flatten().collect())
    }

    /// The topics that are named, and those that the patterns match now.
    pub fn subscription(&self, patterns: &[TopicPattern]) -> Result<Subscription, Error> {
        let mut names: BTreeSet<Arc<str>> = patterns.iter().filter_map(TopicPattern::name).map(Into::into).collect();
        if patterns.iter().any(|pattern| pattern.name().is_none()) {
            let all = self.metadata(None)?.topics.into_iter();
            names.extend(all.filter(|name| patterns.iter().any(|pattern| pattern.matches(name))).map(Into::into));
        }
        let names = Vec::from_iter(names);
        let mut subscription = Subscription::default();
        for (topic, name) in self.topics(&names)?.into_iter().zip(names) {
            match topic {
                Ok(topic) if topic.may_read == Some(false) => {
                    let text = format!("not authorized: the right to read the topic {name} is missing");
                    let error = Error { code: Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, text };
                    subscription.unreadable.push((name, error));
                }
                Ok(topic) => subscription.readable.push(topic),
                Err(error) => subscription.unreadable.push((name, error)),
            }
        }
        Ok(subscription)
    }

    /// By name. Those whose settings cannot be read are left out: nothing depends on the right to.
    pub fn topic_configs(&self, names: &[&str]) -> HashMap<String, TopicConfig> {
        let Some(first) = names.first() else { return HashMap::new() };
        let kind = rd::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
        let configs = self.live_broker(first).and_then(|broker| self.configs(kind, names, broker));
        let configs = configs.inspect_err(|error| tracing::debug!(%error, "cannot read topics' settings"));
        configs.unwrap_or_default().into_iter().map(|(name, config)| (name, TopicConfig::of(&config))).collect()
    }
}
