//! Questions to the cluster. All of them block.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::bindings::rd_kafka_AclOperation_t::*;
use rdkafka::bindings::rd_kafka_admin_op_t::*;

use super::client::Client;
use super::native::{Error, List, NativeEvent, Owned, Position, c_string, millis, open, slice, text, with_message};
use crate::config::TopicPattern;
use crate::payload::Origin;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: Arc<str>,
    /// 0 from a broker too old to have topic ids.
    pub id: u128,
    pub partitions: i32,
    /// False only where the broker says so.
    pub may_read: bool,
    pub may_write: bool,
}

impl Topic {
    pub fn origins(&self) -> impl Iterator<Item = Origin> {
        (0..self.partitions).map(|partition| Origin { topic: self.name.clone(), partition })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TopicLimits {
    pub max_record_size: u64,
    pub compacted: bool,
}

/// A place in a partition's log.
#[derive(Clone, Copy, Debug)]
pub enum At {
    Start,
    End,
    /// The end of what can be read: open transactions lie past it.
    StableEnd,
    /// The first record at or after these milliseconds since the epoch.
    Time(i64),
}

#[derive(Debug)]
pub struct Group {
    pub state: String,
    /// The classic protocol's assignor; `None` under KIP-848 or with no members.
    pub assignor: Option<String>,
    pub may_read: bool,
    /// Each member's client id, with its partitions.
    pub members: Vec<(String, Vec<Origin>)>,
}

/// # Safety
/// `get` gives an array that lives for `'a`, and writes its length.
unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *const T) -> &'a [T] {
    let mut len = 0;
    let start = get(&raw mut len);
    // SAFETY: as the caller promises.
    unsafe { slice(start, len) }
}

/// A broker that lists no rights at all does not tell them.
fn allows(rights: &[rd::rd_kafka_AclOperation_t], operation: rd::rd_kafka_AclOperation_t) -> bool {
    rights.is_empty() || rights.contains(&operation)
}

impl Client {
    /// Sends an admin request and waits for its result.
    fn ask(
        &self,
        operation: rd::rd_kafka_admin_op_t,
        send: impl FnOnce(*mut rd::rd_kafka_AdminOptions_t, *mut rd::rd_kafka_queue_t) -> Result<(), Error>,
    ) -> Result<NativeEvent, Error> {
        let queue = self.queue(rd::rd_kafka_queue_new)?;
        // SAFETY: new options are ours, and a request copies them.
        let options = unsafe {
            Owned::made(rd::rd_kafka_AdminOptions_new(self.ptr(), operation), rd::rd_kafka_AdminOptions_destroy)?
        };
        // SAFETY: the options are valid.
        with_message(|buffer, len| unsafe {
            rd::rd_kafka_AdminOptions_set_request_timeout(options.ptr(), millis(TIMEOUT), buffer, len)
        });
        send(options.ptr(), queue.ptr())?;
        let event = queue.poll(3 * TIMEOUT).ok_or_else(|| Error::new("the cluster does not answer"))?;
        event.check().map_err(|error| self.explain(error))?;
        Ok(event)
    }

    /// Whether any broker answers.
    pub fn ping(&self) -> Result<(), Error> {
        let event = self.ask(RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER, |options, queue| {
            // SAFETY: the options and the queue are valid.
            unsafe { rd::rd_kafka_DescribeCluster(self.ptr(), options, queue) };
            Ok(())
        });
        event.map(drop)
    }

    /// In the order of the names.
    pub fn topics(&self, names: &[Arc<str>]) -> Result<Vec<Result<Topic, Error>>, Error> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let owned = names.iter().map(|name| c_string(name)).collect::<Result<Vec<CString>, _>>()?;
        let mut pointers: Vec<_> = owned.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the request copies the names, and the event owns all that is read from it.
        unsafe {
            let event = self.ask(RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, |options, queue| {
                let topics = rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
                let topics = Owned::made(topics, rd::rd_kafka_TopicCollection_destroy)?;
                Error::check_owned(rd::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1))?;
                rd::rd_kafka_DescribeTopics(self.ptr(), topics.ptr(), options, queue);
                Ok(())
            })?;
            let described = array(|len| rd::rd_kafka_DescribeTopics_result_topics(event.ptr(), len));
            let described: HashMap<_, _> =
                described.iter().map(|&topic| (text(rd::rd_kafka_TopicDescription_name(topic)), topic)).collect();
            let topic = |name: &Arc<str>| {
                let topic =
                    *described.get(&**name).ok_or_else(|| Error::new("the broker left it out of its answer"))?;
                Error::check_borrowed(rd::rd_kafka_TopicDescription_error(topic))?;
                let id = rd::rd_kafka_TopicDescription_topic_id(topic);
                let (high, low) =
                    (rd::rd_kafka_Uuid_most_significant_bits(id), rd::rd_kafka_Uuid_least_significant_bits(id));
                let rights = array(|len| rd::rd_kafka_TopicDescription_authorized_operations(topic, len));
                Ok(Topic {
                    name: name.clone(),
                    id: u128::from(high as u64) << 64 | u128::from(low as u64),
                    partitions: array(|len| rd::rd_kafka_TopicDescription_partitions(topic, len)).len() as i32,
                    may_read: allows(rights, RD_KAFKA_ACL_OPERATION_READ),
                    may_write: allows(rights, RD_KAFKA_ACL_OPERATION_WRITE),
                })
            };
            Ok(names.iter().map(topic).collect())
        }
    }

    pub fn topic(&self, name: &str) -> Result<Topic, Error> {
        let topic = self.topics(&[name.into()])?.remove(0);
        topic.map_err(|error| match error.is_missing_topic() {
            true => Error { text: format!("the topic {name} does not exist"), ..error },
            false => Error { text: format!("the topic {name}: {error}"), ..error },
        })
    }

    /// The names in the list, and those of the topics that its patterns match now.
    pub fn topic_names(&self, patterns: &[TopicPattern]) -> Result<Vec<Arc<str>>, Error> {
        let mut names: Vec<Arc<str>> = patterns
            .iter()
            .filter(|pattern| matches!(pattern, TopicPattern::Name(_)))
            .map(|name| name.to_string().into())
            .collect();
        if names.len() < patterns.len() {
            let mut metadata = null();
            // SAFETY: the metadata is ours to destroy, and owns its topics.
            unsafe {
                Error::check_number(open::rd_kafka_metadata(
                    self.ptr(),
                    1,
                    std::ptr::null_mut(),
                    &raw mut metadata,
                    millis(TIMEOUT),
                ))
                .map_err(|error| self.explain(error))?;
                let all =
                    slice((*metadata).topics, (*metadata).topic_cnt as usize).iter().map(|topic| text(topic.topic));
                names.extend(all.filter(|name| patterns.iter().any(|pattern| pattern.matches(name))).map(Into::into));
                rd::rd_kafka_metadata_destroy(metadata);
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// The subscribed topics that exist.
    pub fn subscribed(&self, patterns: &[TopicPattern]) -> Result<Vec<Topic>, Error> {
        self.topics(&self.topic_names(patterns)?)?
            .into_iter()
            .filter(|topic| !topic.as_ref().is_err_and(Error::is_missing_topic))
            .collect()
    }

    pub fn topic_limits(&self, name: &str) -> Result<TopicLimits, Error> {
        // SAFETY: the request copies the resource, and the event owns all that is read from it.
        unsafe {
            let event = self.ask(RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, |options, queue| {
                let resource = rd::rd_kafka_ConfigResource_new(
                    rd::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC,
                    c_string(name)?.as_ptr(),
                );
                let resource = Owned::made(resource, rd::rd_kafka_ConfigResource_destroy)?;
                rd::rd_kafka_DescribeConfigs(self.ptr(), [resource.ptr()].as_mut_ptr(), 1, options, queue);
                Ok(())
            })?;
            let resources = array(|len| rd::rd_kafka_DescribeConfigs_result_resources(event.ptr(), len));
            let resource = *resources.first().ok_or_else(|| Error::new("the broker left it out of its answer"))?;
            Error::check_number(open::rd_kafka_ConfigResource_error(resource))?;
            let entries = array(|len| rd::rd_kafka_ConfigResource_configs(resource, len));
            let value = |name: &str| {
                let entry = entries.iter().find(|&&entry| text(rd::rd_kafka_ConfigEntry_name(entry)) == name);
                entry.map(|&entry| text(rd::rd_kafka_ConfigEntry_value(entry))).unwrap_or_default()
            };
            let max_record_size =
                value("max.message.bytes").parse().map_err(|_| Error::new("the topic has no max.message.bytes"))?;
            Ok(TopicLimits { max_record_size, compacted: value("cleanup.policy").contains("compact") })
        }
    }

    /// An offset is -1 where no record is as late as `At::Time` asks.
    fn offsets(&self, origins: &[Origin], at: At) -> Result<Vec<Position>, Error> {
        use rd::rd_kafka_IsolationLevel_t::*;
        let (spec, isolation) = match at {
            At::Start => (rd::RD_KAFKA_OFFSET_BEGINNING.into(), RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
            At::End => (rd::RD_KAFKA_OFFSET_END.into(), RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
            At::StableEnd => (rd::RD_KAFKA_OFFSET_END.into(), RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
            At::Time(millis) => (millis.max(0), RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
        };
        let entries: Vec<_> = origins.iter().map(|origin| (origin, spec, "")).collect();
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        // SAFETY: the request copies the list, and the event owns all that is read from it.
        unsafe {
            let event = self.ask(RD_KAFKA_ADMIN_OP_LISTOFFSETS, |options, queue| {
                Error::check_owned(rd::rd_kafka_AdminOptions_set_isolation_level(options, isolation))?;
                rd::rd_kafka_ListOffsets(self.ptr(), List::of(entries)?.ptr(), options, queue);
                Ok(())
            })?;
            let results = array(|len| rd::rd_kafka_ListOffsets_result_infos(event.ptr(), len));
            Ok(results
                .iter()
                .map(|&result| Position::of(&*rd::rd_kafka_ListOffsetsResultInfo_topic_partition(result)))
                .collect())
        }
    }

    /// Leaves out the partitions that have no answer, such as those with no leader.
    pub fn known_offsets(&self, origins: &[Origin], at: At) -> Result<HashMap<Origin, i64>, Error> {
        let known =
            self.offsets(origins, at)?.into_iter().filter(|position| position.error.is_none() && position.offset >= 0);
        Ok(known.map(|position| (position.origin, position.offset)).collect())
    }

    /// Fails unless every partition has an answer.
    pub fn all_offsets(&self, origins: &[Origin], at: At) -> Result<HashMap<Origin, i64>, Error> {
        let offset = |position: Position| match position.error {
            Some(error) => Err(error),
            // librdkafka reports no error for the partitions of a leader that did not answer.
            None if position.offset < -1 => {
                Err(Error::new(format!("the leader of {} does not answer", position.origin)))
            }
            None => Ok((position.origin, position.offset)),
        };
        self.offsets(origins, at)?.into_iter().map(offset).collect()
    }

    /// The commits of this consumer's group, in the order of the partitions.
    pub fn committed(&self, origins: &[Origin]) -> Result<Vec<Position>, Error> {
        let list = List::of_partitions(origins)?;
        if !origins.is_empty() {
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
    pub fn commit_now<'a>(&self, commits: impl IntoIterator<Item = (&'a Origin, i64, &'a str)>) -> Result<(), Error> {
        // SAFETY: the list is copied.
        Error::check_number(unsafe { open::rd_kafka_commit(self.ptr(), List::of(commits)?.ptr(), 0) })
    }

    /// Known once any other question has been answered; empty if the brokers have none.
    pub fn cluster_id(&self) -> String {
        // SAFETY: the id is ours to free.
        unsafe {
            let id = rd::rd_kafka_clusterid(self.ptr(), millis(TIMEOUT));
            let copy = text(id);
            rd::rd_kafka_mem_free(self.ptr(), id.cast());
            copy
        }
    }

    pub fn group(&self, name: &str) -> Result<Group, Error> {
        // SAFETY: the request copies the name, and the event owns all that is read from it.
        unsafe {
            let event = self.ask(RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, |options, queue| {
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
            let group = *groups.first().ok_or_else(|| Error::new("the broker left it out of its answer"))?;
            match Error::check_borrowed(rd::rd_kafka_ConsumerGroupDescription_error(group)) {
                Err(error) if error.code != super::native::Code::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND => {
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
                    partitions.into_iter().map(|position| position.origin).collect(),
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
