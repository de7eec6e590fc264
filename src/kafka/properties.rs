//! librdkafka's properties: ours, and the user's over them.

use rdkafka::bindings as rd;

use super::native::{Error, Owned, c_string, with_message};
use crate::config::{Kafka, Mechanism, Protocol, Settings, spelling};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The consumer that joins the group.
    Member,
    /// A consumer that is given its partitions, or only asks questions.
    Reader,
    Producer,
    /// A producer that writes in transactions.
    Transactor,
}

/// Values that a promise depends on.
pub(super) const FIXED: [(&str, &str); 9] = [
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
    // Without it librdkafka speaks a version of the protocol in which records have no headers.
    ("api.version.request", "true"),
];

const DEFAULTS: [(&str, &str); 11] = [
    // A small prefetch, refilled promptly, is as fast as a large one.
    ("queued.max.messages.kbytes", "3072"),
    ("queued.min.messages", "10000"),
    ("fetch.queue.backoff.ms", "5"),
    ("max.partition.fetch.bytes", "524288"),
    // A resumed partition waits this long behind the others' idle fetch.
    ("fetch.wait.max.ms", "250"),
    ("check.crcs", "true"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("socket.keepalive.enable", "true"),
    ("enable.metrics.push", "false"),
    // A misspelt topic should be an error, not a new topic.
    ("allow.auto.create.topics", "false"),
    ("client.software.name", "outrigger"),
];

/// The producer's window bounds the queue.
const OF_PRODUCER: [(&str, &str); 3] =
    [("linger.ms", "1"), ("delivery.timeout.ms", "30000"), ("queue.buffering.max.messages", "0")];

const OF_TRANSACTOR: [(&str, &str); 2] = [
    // The coordinator turns a transaction away until it has written the markers of the one before.
    ("retry.backoff.ms", "10"),
    ("queue.buffering.max.messages", "0"),
];

/// For the consumers whose fetches are not fitted. This counts compressed bytes, for each broker. A larger batch still arrives.
const FETCH_BYTES: u64 = 1_310_720;

/// librdkafka also takes this as the most that a zstd batch may expand to, and its buffer triples at each try, so only a
/// third of it is sure. It stays below 352 MB, which is how a TLS alert reads as the size of a plain answer.
const RECEIVE_BYTES: u64 = 320 << 20;

/// This build of librdkafka has no HTTP client and refuses these two; `TokenSource` reads them in its place.
pub(super) const TOKEN_CA_FILE: &str = "https.ca.location";
pub(super) const TOKEN_EXTENSIONS: &str = "sasl.oauthbearer.extensions";

/// They are set in order, so a later one wins over an earlier one under any of its names.
#[derive(Clone, Default)]
pub(super) struct Properties(Vec<(String, String)>);

impl Properties {
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.push((name.into(), value.to_string()));
    }

    pub fn set_all(&mut self, pairs: &[(&str, &str)]) {
        pairs.iter().for_each(|(name, value)| self.set(name, value));
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rev().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }
}

/// The user's value of a numeric property, under whichever of these names it has.
pub(super) fn number(kafka: &Kafka, names: &[&str]) -> Option<u64> {
    names.iter().find_map(|name| kafka.properties.get(*name)?.trim().parse().ok())
}

/// Unless the user sets one, it is the host's name, which in Kubernetes is the pod's.
pub(super) fn client_id(kafka: &Kafka) -> String {
    let host = || rustix::system::uname().nodename().to_string_lossy().into();
    kafka.properties.get("client.id").cloned().unwrap_or_else(host)
}

/// What the settings of TLS and SASL come to, whatever `kafka.properties` says.
fn security_protocol(kafka: &Kafka) -> &'static str {
    match (kafka.sasl.mechanism.is_some(), kafka.tls.is_on()) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    }
}

pub(super) fn protocol_in_use(kafka: &Kafka) -> String {
    kafka.properties.get("security.protocol").map_or(security_protocol(kafka).into(), |own| own.trim().to_lowercase())
}

/// Whether a client of this `security.protocol` logs in.
pub(super) fn is_sasl(protocol: &str) -> bool {
    protocol.starts_with("sasl")
}

/// All that a client is made with, but for its password. `defaults` give way to the user's properties; `fixed` do not.
pub(super) fn of_client(
    settings: &Settings,
    kind: Kind,
    defaults: &[(&str, &str)],
    fixed: &[(&str, &str)],
) -> Properties {
    let kafka = &settings.kafka;
    let mut properties = Properties::default();
    properties.set_all(&DEFAULTS);
    properties.set("bootstrap.servers", kafka.brokers.join(","));
    properties.set("client.id", client_id(kafka));
    properties.set("client.software.version", env!("CARGO_PKG_VERSION"));
    set_security(&mut properties, kafka);
    set_limits(&mut properties, settings);
    match (kind, kafka.protocol) {
        (Kind::Member, Protocol::Classic) => properties.set("partition.assignment.strategy", spelling(kafka.assignor)),
        (Kind::Member, Protocol::Consumer) => properties.set("group.protocol", "consumer"),
        (Kind::Reader, _) => {}
        (Kind::Producer, _) => properties.set_all(&OF_PRODUCER),
        (Kind::Transactor, _) => {
            properties.set_all(&OF_TRANSACTOR);
            properties.set("transaction.timeout.ms", transaction_timeout(kafka).as_millis());
        }
    }
    let writes = matches!(kind, Kind::Producer | Kind::Transactor);
    // Larger values go to the socket from where they lie. Under TLS each would then be encrypted and sent by itself.
    if writes && !protocol_in_use(kafka).ends_with("ssl") {
        properties.set("message.copy.max.bytes", 512);
    }
    if (kind, kafka.protocol) == (Kind::Member, Protocol::Classic) && settings.workers.group_rate_limit.is_some() {
        // A member that stops leaves its share unused until the others' next heartbeat.
        properties.set("heartbeat.interval.ms", 100);
    }
    properties.set_all(defaults);
    for (name, value) in &kafka.properties {
        // Only the member may use its static identity.
        if kind == Kind::Member || !name.starts_with("group.") {
            properties.set(name, value);
        }
    }
    properties.set("security.protocol", protocol_in_use(kafka));
    properties.set_all(&FIXED);
    if writes {
        // The broker is the judge of a record's size.
        properties.set("message.max.bytes", 1_000_000_000);
    }
    properties.set_all(fixed);
    properties
}

fn set_security(properties: &mut Properties, kafka: &Kafka) {
    if let Some(mechanism) = kafka.sasl.mechanism {
        properties.set("sasl.mechanisms", mechanism.on_the_wire());
    }
    if is_sasl(&protocol_in_use(kafka)) {
        // Refused logins are paced where a broker's name is looked up, so each connection must look it up.
        properties.set("broker.address.ttl", 0);
    }
    if kafka.sasl.mechanism == Some(Mechanism::Gssapi) {
        // The Kerberos library gets its tickets from the keytab, so librdkafka need not run kinit in a shell.
        properties.set("sasl.kerberos.min.time.before.relogin", 0);
    }
    // The OpenSSL that is built in looks for authorities where no system keeps them, unless its variables say where.
    let has_variable = ["SSL_CERT_FILE", "SSL_CERT_DIR"]
        .iter()
        .any(|name| std::env::var_os(name).is_some_and(|path| !path.is_empty()));
    if !has_variable && !kafka.properties.contains_key("ssl.ca.pem") {
        properties.set("ssl.ca.location", "probe");
    }
    let files = [
        ("ssl.ca.location", &kafka.tls.ca_file),
        ("ssl.certificate.location", &kafka.tls.cert_file),
        ("ssl.key.location", &kafka.tls.key_file),
    ];
    for (name, path) in files {
        if let Some(path) = path {
            properties.set(name, path.to_string_lossy());
        }
    }
}

/// Defaults that are bounds on other properties. Each moves aside for a value that the user gives the other.
fn set_limits(properties: &mut Properties, settings: &Settings) {
    let own = |names| number(&settings.kafka, names);
    let fetch = fixed_fetch_size(&settings.kafka).unwrap_or(FETCH_BYTES);
    properties.set("fetch.max.bytes", fetch);
    properties.set("receive.message.max.bytes", RECEIVE_BYTES.max(fetch.saturating_add(512)));
    // librdkafka refuses a consumer whose fetch is smaller than this, though it takes a larger batch all the same.
    properties.set("message.max.bytes", fetch.clamp(1000, 1_000_000_000));
    properties.set("reconnect.backoff.max.ms", own(&["reconnect.backoff.ms"]).unwrap_or(0).max(3000));
    let poll_interval = (settings.drain_timeout().as_secs() + 60).max(300) * 1000;
    properties.set("max.poll.interval.ms", own(&["session.timeout.ms"]).unwrap_or(0).max(poll_interval));
}

/// The size of a fetch, if the user has set it or a partition's part of it.
pub fn fixed_fetch_size(kafka: &Kafka) -> Option<u64> {
    let of_partition = number(kafka, &["max.partition.fetch.bytes", "fetch.message.max.bytes"]);
    number(kafka, &["fetch.max.bytes"]).or(of_partition.map(|bytes| bytes.max(FETCH_BYTES)))
}

/// The defaults of a consumer whose fetches have this size.
pub(super) fn of_fetcher(kafka: &Kafka, size: u64, queue_records: u64) -> Vec<(&'static str, String)> {
    let mut sizes = vec![
        // One busy partition leaves room in each fetch for the others.
        ("max.partition.fetch.bytes", (size / 2).clamp(1, 1_000_000_000)),
        ("queued.max.messages.kbytes", (size / 1024).clamp(1, 2_000_000)),
        ("queued.min.messages", queue_records),
    ];
    if fixed_fetch_size(kafka).is_none() {
        let size = size.min(RECEIVE_BYTES / 2);
        sizes.extend([("fetch.max.bytes", size), ("message.max.bytes", size)]);
    }
    sizes.into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

/// How often new and deleted topics are looked for.
pub fn topic_refresh_interval(kafka: &Kafka) -> std::time::Duration {
    let millis = number(kafka, &["topic.metadata.refresh.interval.ms"]).filter(|&millis| millis > 0);
    std::time::Duration::from_millis(millis.unwrap_or(30_000))
}

/// A transaction that a crash leaves open holds up the readers of its topics for this long.
pub(super) fn transaction_timeout(kafka: &Kafka) -> std::time::Duration {
    std::time::Duration::from_millis(number(kafka, &["transaction.timeout.ms"]).unwrap_or(10_000))
}

/// In milliseconds, under the classic protocol.
pub fn session_timeout(kafka: &Kafka) -> u64 {
    number(kafka, &["session.timeout.ms"]).unwrap_or(45_000)
}

pub(super) type Conf = Owned<rd::rd_kafka_conf_t>;

impl Conf {
    pub(super) fn empty() -> Result<Self, Error> {
        // SAFETY: a new configuration is ours.
        unsafe { Self::made(rd::rd_kafka_conf_new(), rd::rd_kafka_conf_destroy) }
    }

    /// librdkafka's own complaint quotes the value, so it is not passed on.
    pub(super) fn set(&self, name: &str, value: &str) -> Result<(), &'static str> {
        if [TOKEN_CA_FILE, TOKEN_EXTENSIONS].contains(&name) {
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
