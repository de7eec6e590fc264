//! How questions reach the cluster. All of them block.
//!
//! Left to itself, librdkafka sends a question to the "controller", for which KRaft names any broker and some services
//! none. While that broker cannot be reached, it reconnects without any pause. So every question is aimed at a broker
//! that has just answered.

use std::collections::HashMap;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use rdkafka::bindings as rd;
use rdkafka::bindings::rd_kafka_admin_op_t::*;

use super::client::Client;
use super::native::{Code, Error, NativeEvent, Owned, c_string, millis, open, slice, text, with_message};

pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

/// The settings of a topic or a broker, by name.
pub(super) type Config = HashMap<String, String>;

/// What a broker says of its cluster.
pub(super) struct Metadata {
    pub topics: Vec<String>,
    /// Their advertised addresses, by id.
    brokers: HashMap<i32, String>,
    /// Unknown if it was reached through an address in `kafka.brokers` that it does not advertise.
    answered_by: Option<i32>,
}

/// # Safety
/// `get` gives an array that lives for `'a`, and writes its length.
pub(super) unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *const T) -> &'a [T] {
    let mut len = 0;
    let start = get(&raw mut len);
    // SAFETY: as the caller promises.
    unsafe { slice(start, len) }
}

/// `None` if the broker lists no rights at all, as old ones and some services do.
pub(super) fn allows(rights: &[rd::rd_kafka_AclOperation_t], operation: rd::rd_kafka_AclOperation_t) -> Option<bool> {
    (!rights.is_empty()).then(|| rights.contains(&operation))
}

pub(super) fn left_out() -> Error {
    Error::new("the broker left it out of its answer")
}

impl Client {
    /// Sends an admin request and waits for its result. Without a `broker`, the request must know its own way.
    pub(super) fn ask(
        &self,
        operation: rd::rd_kafka_admin_op_t,
        broker: Option<i32>,
        send: impl FnOnce(*mut rd::rd_kafka_AdminOptions_t, *mut rd::rd_kafka_queue_t) -> Result<(), Error>,
    ) -> Result<NativeEvent, Error> {
        self.context().await_first_token();
        // SAFETY: a new queue is ours, and it ends with this call.
        let queue = unsafe { self.queue(rd::rd_kafka_queue_new) }?;
        // SAFETY: new options are ours, and a request copies them.
        let options = unsafe {
            Owned::made(rd::rd_kafka_AdminOptions_new(self.ptr(), operation), rd::rd_kafka_AdminOptions_destroy)?
        };
        // SAFETY: the options are valid.
        with_message(|buffer, len| unsafe {
            rd::rd_kafka_AdminOptions_set_request_timeout(options.ptr(), millis(TIMEOUT), buffer, len);
            if let Some(broker) = broker {
                rd::rd_kafka_AdminOptions_set_broker(options.ptr(), broker, buffer, len);
            }
        });
        send(options.ptr(), queue.ptr())?;
        let event = queue.poll(3 * TIMEOUT).ok_or_else(|| Error::new("the cluster does not answer"))?;
        event.check().map_err(|error| self.explain(error))?;
        Ok(event)
    }

    /// Asks any broker that is up about one topic, or about all.
    pub(super) fn metadata(&self, topic: Option<&str>) -> Result<Metadata, Error> {
        self.context().await_first_token();
        let mut metadata = null();
        // SAFETY: the topic's handle and the metadata are ours to destroy, and the metadata owns all that it lists.
        unsafe {
            let handle = |name| {
                let handle = rd::rd_kafka_topic_new(self.ptr(), c_string(name)?.as_ptr(), null_mut());
                Owned::made(handle, rd::rd_kafka_topic_destroy)
            };
            let topic = topic.map(handle).transpose()?;
            let (all, only) = (topic.is_none().into(), topic.as_ref().map_or(null_mut(), Owned::ptr));
            Error::check_number(open::rd_kafka_metadata(self.ptr(), all, only, &raw mut metadata, millis(TIMEOUT)))
                .map_err(|error| self.explain(error))?;
            let answer = &*metadata;
            let brokers = slice(answer.brokers, answer.broker_cnt as usize).iter();
            let brokers: HashMap<_, _> =
                brokers.map(|broker| (broker.id, format!("{}:{}", text(broker.host), broker.port))).collect();
            // Such as `ssl://kafka:9092/bootstrap`.
            let sender = text(answer.orig_broker_name);
            let by_address = brokers.iter().find(|(_, address)| sender.split('/').any(|piece| piece == *address));
            let answered_by = Some(answer.orig_broker_id).filter(|&id| id >= 0).or(by_address.map(|(id, _)| *id));
            let topics =
                slice(answer.topics, answer.topic_cnt as usize).iter().map(|topic| text(topic.topic)).collect();
            rd::rd_kafka_metadata_destroy(metadata);
            Ok(Metadata { topics, brokers, answered_by })
        }
    }

    /// Looks up the leaders of all topics that this client has a handle for. By itself it would take up to a second to.
    pub(super) fn learn_leaders(&self) {
        let mut metadata = null();
        // SAFETY: the metadata, if there is any, is ours to destroy.
        unsafe {
            if open::rd_kafka_metadata(self.ptr(), 0, null_mut(), &raw mut metadata, 1000) == 0 {
                rd::rd_kafka_metadata_destroy(metadata);
            }
        }
    }

    /// Whether any broker answers.
    pub fn ping(&self) -> Result<(), Error> {
        self.metadata(self.context().first_topic.get().map(String::as_str)).map(drop)
    }

    /// The id of a broker that answers. `topic` is any that the caller is about to ask of.
    pub(super) fn live_broker(&self, topic: &str) -> Result<i32, Error> {
        // librdkafka never forgets a topic that it has had a handle for, so the first one serves for good.
        let topic = self.context().first_topic.get_or_init(|| topic.into());
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let Metadata { brokers, answered_by, .. } = self.metadata(Some(topic))?;
            if let Some(broker) = answered_by {
                return Ok(broker);
            }
            if Instant::now() > deadline {
                let advertised = brokers.into_values().collect::<Vec<_>>().join(", ");
                let text = format!("kafka.brokers answers, but not the addresses that it advertises ({advertised})");
                return Err(self.explain(Error { code: Code::RD_KAFKA_RESP_ERR__TRANSPORT, text }));
            }
            // librdkafka now lets go of the address that it began with, and connects to an advertised one.
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// The settings of these topics or brokers, by name. Those that may not be read are left out.
    pub(super) fn configs(
        &self,
        kind: rd::rd_kafka_ResourceType_t,
        names: &[&str],
        broker: i32,
    ) -> Result<HashMap<String, Config>, Error> {
        // SAFETY: the request copies the resources, and the event owns all that is read from it.
        unsafe {
            let event = self.ask(RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, Some(broker), |options, queue| {
                let resource = |name: &&str| {
                    let resource = rd::rd_kafka_ConfigResource_new(kind, c_string(name)?.as_ptr());
                    Owned::made(resource, rd::rd_kafka_ConfigResource_destroy)
                };
                let resources = names.iter().map(resource).collect::<Result<Vec<_>, _>>()?;
                let mut pointers: Vec<_> = resources.iter().map(Owned::ptr).collect();
                rd::rd_kafka_DescribeConfigs(self.ptr(), pointers.as_mut_ptr(), pointers.len(), options, queue);
                Ok(())
            })?;
            let resources = array(|len| rd::rd_kafka_DescribeConfigs_result_resources(event.ptr(), len));
            let readable = resources.iter().filter(|&&resource| open::rd_kafka_ConfigResource_error(resource) == 0);
            let config = |&resource| {
                let entries = array(|len| rd::rd_kafka_ConfigResource_configs(resource, len)).iter();
                let entry =
                    |&entry| (text(rd::rd_kafka_ConfigEntry_name(entry)), text(rd::rd_kafka_ConfigEntry_value(entry)));
                (text(rd::rd_kafka_ConfigResource_name(resource)), entries.map(entry).collect())
            };
            Ok(readable.map(config).collect())
        }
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
}
