//! librdkafka's mock cluster, for the demo. It silently drops what is past 5 MiB in a partition.

use rdkafka::bindings as rd;

use super::client::Client;
use super::native::{Error, Owned, c_string, text};
use super::properties::{Kind, Properties};

// librdkafka has it, and the bindings do not.
unsafe extern "C" {
    fn rd_kafka_mock_set_controller_id(cluster: *mut rd::rd_kafka_mock_cluster_t, broker: i32);
}

pub struct EmbeddedBroker {
    cluster: Owned<rd::rd_kafka_mock_cluster_t>,
    _host: Client,
}

impl EmbeddedBroker {
    pub fn start(topic: &str, partitions: i32) -> Result<Self, Error> {
        let host = Client::new(Kind::Producer, &Properties::default(), Default::default(), None)?;
        // SAFETY: the cluster is destroyed before the handle that it was made with.
        unsafe {
            let cluster = Owned::made(rd::rd_kafka_mock_cluster_new(host.ptr(), 1), rd::rd_kafka_mock_cluster_destroy)?;
            rd_kafka_mock_set_controller_id(cluster.ptr(), 1);
            rd::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster.ptr(), 0);
            Error::check(rd::rd_kafka_mock_topic_create(cluster.ptr(), c_string(topic)?.as_ptr(), partitions, 1))?;
            Ok(Self { cluster, _host: host })
        }
    }

    pub fn address(&self) -> String {
        // SAFETY: the cluster owns the string.
        unsafe { text(rd::rd_kafka_mock_cluster_bootstraps(self.cluster.ptr())) }
    }
}
