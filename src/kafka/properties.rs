//! librdkafka's properties: ours, the user's, and which of the user's are refused.

use std::collections::BTreeMap;

use rdkafka::bindings as rd;

use super::native::{Error, Owned, c_string, with_message};
use crate::config::{Problems, Protocol, Settings, spelling};

pub(super) type Properties = BTreeMap<String, String>;

/// Values that a promise depends on.
const FIXED: [(&str, &str); 8] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // It also governs an offset that retention has passed, where the log's end would skip records.
    ("auto.offset.reset", "earliest"),
    // The end tells of trailing transaction markers, which are no records.
    ("enable.partition.eof", "true"),
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("request.required.acks", "all"),
    ("delivery.report.only.error", "false"),
];

const REFUSED: [(&str, &str); 14] = [
    ("message.max.bytes", "each topic's own limit is used"),
    ("batch.size", "it follows from each topic's limit"),
    ("bootstrap.servers", "use kafka.brokers"),
    ("metadata.broker.list", "use kafka.brokers"),
    ("group.id", "use kafka.group"),
    ("group.protocol", "use kafka.protocol"),
    ("partition.assignment.strategy", "use kafka.assignor"),
    ("auto.offset.reset", "use kafka.start_from"),
    ("partitioner", "keys are partitioned as the Java client does"),
    ("transactional.id", "dead letters are not written in transactions"),
    ("auto.commit.enable", "commits are Outrigger's to make"),
    ("offset.store.method", "commits are Outrigger's to make"),
    ("log.queue", "the logs are Outrigger's to write"),
    ("test.mock.num.brokers", "use the demo command"),
];

const DEFAULTS: [(&str, &str); 12] = [
    // A small prefetch, refilled promptly, is as fast as a large one.
    ("queued.max.messages.kbytes", "3072"),
    ("queued.min.messages", "10000"),
    ("fetch.queue.backoff.ms", "5"),
    // This counts compressed bytes, for each broker. A larger batch still arrives.
    ("fetch.max.bytes", "1310720"),
    // One busy partition leaves room in each fetch for the others.
    ("max.partition.fetch.bytes", "524288"),
    // A resumed partition waits this long behind the others' idle fetch.
    ("fetch.wait.max.ms", "250"),
    ("check.crcs", "true"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("reconnect.backoff.max.ms", "3000"),
    ("socket.keepalive.enable", "true"),
    ("enable.metrics.push", "false"),
    ("client.software.name", "outrigger"),
];

/// This build of librdkafka has no HTTP client; `TokenSource` reads the property in its place.
pub(super) const TOKEN_CA_FILE: &str = "https.ca.location";

/// Properties that only the classic protocol takes; under KIP-848 the broker sets them.
const CLASSIC_ONLY: [&str; 2] = ["session.timeout.ms", "heartbeat.interval.ms"];

/// What every client of these settings is made with, credentials apart.
pub(super) fn common(settings: &Settings) -> Properties {
    let kafka = &settings.kafka;
    let protocol = match (kafka.sasl.mechanism.is_some(), kafka.tls.enabled) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    let files = [
        ("ssl.ca.location", &kafka.tls.ca_file),
        ("ssl.certificate.location", &kafka.tls.cert_file),
        ("ssl.key.location", &kafka.tls.key_file),
    ];
    let derived = [
        ("bootstrap.servers", Some(kafka.brokers.join(","))),
        ("client.id", Some(rustix::system::uname().nodename().to_string_lossy().into())),
        ("client.software.version", Some(env!("CARGO_PKG_VERSION").into())),
        ("security.protocol", Some(protocol.into())),
        ("sasl.mechanisms", kafka.sasl.mechanism.map(spelling)),
    ];
    let files = files.map(|(name, path)| (name, path.as_ref().map(|path| path.to_string_lossy().into())));
    let mut properties: Properties =
        DEFAULTS.iter().chain(&FIXED).map(|&(name, value)| (name.into(), value.into())).collect();
    properties.extend(derived.into_iter().chain(files).filter_map(|(name, value)| Some((name.into(), value?))));
    properties.extend(kafka.properties.clone());
    // librdkafka refuses a consumer whose fetch is smaller than this, though it takes a larger batch all the same.
    let fetch_size = properties.get("fetch.max.bytes").cloned();
    properties.extend(fetch_size.map(|size| ("message.max.bytes".into(), size)));
    properties
}

/// What a member of the group adds. The user's properties go over these.
pub(super) fn member(settings: &Settings) -> Properties {
    let poll_interval = (settings.drain_timeout().as_secs() + 60).max(300) * 1000;
    let protocol = match settings.kafka.protocol {
        Protocol::Classic => ("partition.assignment.strategy", spelling(settings.kafka.assignor)),
        Protocol::Consumer => ("group.protocol", "consumer".into()),
    };
    [protocol, ("max.poll.interval.ms", poll_interval.to_string())].map(|(name, value)| (name.into(), value)).into()
}

pub(super) type Conf = Owned<rd::rd_kafka_conf_t>;

impl Conf {
    pub(super) fn empty() -> Result<Self, Error> {
        // SAFETY: a new configuration is ours.
        unsafe { Self::made(rd::rd_kafka_conf_new(), rd::rd_kafka_conf_destroy) }
    }

    /// librdkafka's own complaint quotes the value, so it is not passed on.
    pub(super) fn set(&self, name: &str, value: &str) -> Result<(), &'static str> {
        if name == TOKEN_CA_FILE {
            return Ok(());
        }
        let (Ok(name), Ok(value)) = (c_string(name), c_string(value)) else { return Err("holds a NUL") };
        // SAFETY: both strings are copied.
        match with_message(|buffer, len| unsafe {
            rd::rd_kafka_conf_set(self.ptr(), name.as_ptr(), value.as_ptr(), buffer, len)
        })
        .0
        {
            rd::rd_kafka_conf_res_t::RD_KAFKA_CONF_OK => Ok(()),
            rd::rd_kafka_conf_res_t::RD_KAFKA_CONF_UNKNOWN => Err("is no librdkafka property"),
            rd::rd_kafka_conf_res_t::RD_KAFKA_CONF_INVALID => Err("has a value that librdkafka does not take"),
        }
    }
}

pub fn check_properties(settings: &Settings, problems: &mut Problems) {
    let Ok(conf) = Conf::empty() else { return };
    for (name, value) in &settings.kafka.properties {
        let key = format!("kafka.properties.{name}");
        // librdkafka takes a topic's properties with this prefix too.
        let bare = name.strip_prefix("topic.").unwrap_or(name);
        let fixed = FIXED.iter().find(|fixed| fixed.0 == bare).map(|fixed| fixed.1.eq_ignore_ascii_case(value));
        match (REFUSED.iter().find(|refused| refused.0 == bare), fixed) {
            (_, Some(true)) | (None, None) => {}
            (Some((_, why)), _) => problems.add(&key, format!("is refused: {why}")),
            (None, Some(false)) => problems.add(&key, "is refused: another value would break a promise"),
        }
        let classic_only = settings.kafka.protocol == Protocol::Consumer && CLASSIC_ONLY.contains(&bare);
        problems.require(!classic_only, &key, "is set on the broker when kafka.protocol is consumer");
        let too_short = |millis: u128| millis <= settings.drain_timeout().as_millis();
        problems.require(
            bare != "max.poll.interval.ms" || !value.parse().is_ok_and(too_short),
            &key,
            "must exceed drain.timeout",
        );
        if let Err(what) = conf.set(name, value) {
            problems.add(key, what);
        }
    }
}
