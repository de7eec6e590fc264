//! Questions about consumer groups. All of them block.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rdkafka::bindings as rd;
use rdkafka::bindings::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_READ;
use rdkafka::bindings::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS;

use super::client::Client;
use super::connector::Connector;
use super::native::{Code, Error, List, Position, c_string, millis, open, text};
use super::properties::Kind;
use super::queries::{TIMEOUT, allows, array, left_out};
use crate::engine::Bookmark;
use crate::payload::TopicPartition;

#[derive(Debug)]
pub struct Group {
    pub state: String,
    /// The classic protocol's assignor; `None` under KIP-848 or with no members.
    pub assignor: Option<String>,
    /// `None` where the broker does not tell.
    pub may_read: Option<bool>,
    /// Each member's client id, with its partitions.
    pub members: Vec<(String, Vec<TopicPartition>)>,
}

impl Connector {
    /// Whether the brokers have the group protocol of KIP-848. A member that needs it and finds none waits in silence.
    pub fn has_consumer_protocol(&self, any_topic: &str) -> Result<bool, Error> {
        let client = self.client(Kind::Reader, &[], &[("debug", "feature")])?;
        client.metadata(Some(any_topic))?;
        Ok(client.context().saw_consumer_protocol.load(Relaxed))
    }
}

impl Client {
    /// The commits of this consumer's group, in the order of the partitions. A deleted topic has none.
    pub fn committed(&self, topic_partitions: &[TopicPartition]) -> Result<Vec<Position>, Error> {
        let list = List::of_partitions(topic_partitions)?;
        if !topic_partitions.is_empty() {
            // SAFETY: the list is only used during the call.
            Error::check_number(unsafe { open::rd_kafka_committed(self.ptr(), list.ptr(), millis(TIMEOUT)) })
                .map_err(|error| self.explain(error))?;
        }
        let checked = |position: Position| {
            position.error.clone().filter(|error| !error.is_missing_topic()).map_or(Ok(position), Err)
        };
        list.positions().into_iter().map(checked).collect()
    }

    /// Commits for a group that has no members, and waits for the answer.
    pub fn commit_now<'a>(
        &self,
        commits: impl IntoIterator<Item = (&'a TopicPartition, Bookmark, &'a str)>,
    ) -> Result<(), Error> {
        // SAFETY: the list is copied.
        Error::check_number(unsafe { open::rd_kafka_commit(self.ptr(), List::of(commits)?.ptr(), 0) })
    }

    /// The session timeouts that the brokers allow, in milliseconds, if this user may read their settings.
    pub fn allowed_session_timeouts(&self, any_topic: &str) -> Option<RangeInclusive<u64>> {
        let broker = self.live_broker(any_topic).ok()?;
        let kind = rd::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_BROKER;
        let config = self.configs(kind, &[&broker.to_string()], broker).ok()?.into_values().next()?;
        let number = |name: &str| config.get(name)?.parse().ok();
        Some(number("group.min.session.timeout.ms")?..=number("group.max.session.timeout.ms")?)
    }

    /// Waits for a coordinator that is moving, or that a new cluster makes only now.
    pub fn group(&self, name: &str) -> Result<Group, Error> {
        let deadline = Instant::now() + 3 * TIMEOUT;
        loop {
            match self.describe_group(name) {
                Err(error) if error.is_coordinator_away() && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(100));
                }
                result => return result,
            }
        }
    }

    fn describe_group(&self, name: &str) -> Result<Group, Error> {
        // SAFETY: the request copies the name, and the event owns all that is read from it.
        unsafe {
            let event = self.ask(RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, None, |options, queue| {
                Error::check_owned(rd::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1))?;
                rd::rd_kafka_DescribeConsumerGroups(
                    self.ptr(),
                    [c_string(name)?.as_ptr()].as_mut_ptr(),
                    1,
                    options,
                    queue,
                );
                Ok(())
            })?;
            let groups = array(|len| rd::rd_kafka_DescribeConsumerGroups_result_groups(event.ptr(), len));
            let group = *groups.first().ok_or_else(left_out)?;
            match Error::check_borrowed(rd::rd_kafka_ConsumerGroupDescription_error(group)) {
                Err(error) if error.code != Code::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND => {
                    return Err(error);
                }
                _ => {}
            }
            let members = (0..rd::rd_kafka_ConsumerGroupDescription_member_count(group)).map(|index| {
                let member = rd::rd_kafka_ConsumerGroupDescription_member(group, index);
                let partitions = Position::all_of(rd::rd_kafka_MemberAssignment_partitions(
                    rd::rd_kafka_MemberDescription_assignment(member),
                ));
                (
                    text(rd::rd_kafka_MemberDescription_client_id(member)),
                    partitions.into_iter().map(|position| position.topic_partition).collect(),
                )
            });
            let classic = rd::rd_kafka_ConsumerGroupDescription_type(group)
                != rd::rd_kafka_consumer_group_type_t::RD_KAFKA_CONSUMER_GROUP_TYPE_CONSUMER;
            Ok(Group {
                state: text(rd::rd_kafka_consumer_group_state_name(rd::rd_kafka_ConsumerGroupDescription_state(group))),
                assignor: Some(text(rd::rd_kafka_ConsumerGroupDescription_partition_assignor(group)))
                    .filter(|name| classic && !name.is_empty()),
                may_read: allows(
                    array(|len| rd::rd_kafka_ConsumerGroupDescription_authorized_operations(group, len)),
                    RD_KAFKA_ACL_OPERATION_READ,
                ),
                members: members.collect(),
            })
        }
    }
}
