//! Kafka's settings that could never work, found without a connection and without opening a file.

use std::sync::Arc;

use super::client::Client;
use super::properties::{self, Conf, FIXED, Kind, is_sasl, number, protocol_in_use, session_timeout};
use super::secrets::Secrets;
use super::sign_in::extensions;
use crate::config::{Kafka, Mechanism, Problems, Protocol, Settings};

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
    ("transactional.id", "reply.exactly_once makes it of kafka.group and client.id"),
    ("auto.commit.enable", "commits are Outrigger's to make"),
    ("offset.store.method", "commits are Outrigger's to make"),
    ("log.queue", "the logs are Outrigger's to write"),
    ("test.mock.num.brokers", "use the demo command"),
];

/// Properties that only the classic protocol takes; under KIP-848 the broker sets them.
const CLASSIC_ONLY: [&str; 2] = ["session.timeout.ms", "heartbeat.interval.ms"];

/// Under GSSAPI these would be ignored, or have librdkafka run kinit.
const OF_KINIT: [&str; 3] =
    ["sasl.kerberos.principal", "sasl.kerberos.kinit.cmd", "sasl.kerberos.min.time.before.relogin"];

/// Which clients a command makes.
#[derive(Clone, Copy, Debug)]
pub struct Uses {
    pub consumer: bool,
    pub producer: bool,
}

pub fn check_settings(settings: &Settings, uses: Uses, problems: &mut Problems) {
    check_each_property(settings, problems);
    check_security(&settings.kafka, problems);
    for broker in settings.kafka.each_broker() {
        if let Err(what) = check_broker(broker, &protocol_in_use(&settings.kafka)) {
            problems.add("kafka.brokers", what);
        }
    }
    if settings.kafka.properties.is_empty() || !problems.0.is_empty() {
        return;
    }
    if uses.consumer {
        check_together(settings, Kind::Member, problems);
    }
    if uses.producer {
        check_together(settings, Kind::Producer, problems);
    }
    if uses.producer && settings.reply.exactly_once && problems.0.is_empty() {
        check_together(settings, Kind::Transactor, problems);
    }
}

fn check_each_property(settings: &Settings, problems: &mut Problems) {
    let (kafka, Ok(conf)) = (&settings.kafka, Conf::empty()) else { return };
    let key = |name: &str| format!("kafka.properties.{name}");
    for (name, value) in &kafka.properties {
        // librdkafka takes a topic's properties with this prefix too.
        let bare = name.strip_prefix("topic.").unwrap_or(name);
        let fixed = FIXED.iter().find(|fixed| fixed.0 == bare).map(|fixed| fixed.1.eq_ignore_ascii_case(value));
        match (REFUSED.iter().find(|refused| refused.0 == bare), fixed) {
            (_, Some(true)) | (None, None) => {}
            (Some((_, why)), _) => problems.add(key(name), format!("is refused: {why}")),
            (None, Some(false)) => problems.add(key(name), "is refused: another value would break a promise"),
        }
        let classic_only = kafka.protocol == Protocol::Consumer && CLASSIC_ONLY.contains(&bare);
        problems.require(!classic_only, &key(name), "is set on the broker when kafka.protocol is consumer");
        let is_of_kinit = kafka.sasl.mechanism == Some(Mechanism::Gssapi) && OF_KINIT.contains(&bare);
        problems.require(!is_of_kinit, &key(name), "is refused: the keytab's first principal signs in, with no kinit");
        if let Err(what) = conf.set(name, value) {
            problems.add(key(name), what);
        }
    }
    if number(kafka, &["max.poll.interval.ms"])
        .is_some_and(|millis| u128::from(millis) <= settings.drain_timeout().as_millis())
    {
        problems.add(key("max.poll.interval.ms"), "must exceed drain.timeout");
    }
    if number(kafka, &["heartbeat.interval.ms"]).unwrap_or(3000) >= session_timeout(kafka) {
        problems.add(key("heartbeat.interval.ms"), "must be less than session.timeout.ms; it is 3000 if unset");
    }
    // The group's commits would be read while a transaction is about to change them.
    let reads_uncommitted =
        kafka.properties.get("isolation.level").is_some_and(|level| level.trim() != "read_committed");
    let sees_commits = !(settings.reply.exactly_once && reads_uncommitted);
    problems.require(sees_commits, &key("isolation.level"), "must be read_committed for reply.exactly_once");
    if let Err((key, what)) = extensions(kafka) {
        problems.add(key, what);
    }
}

/// A property may add to the settings of TLS and SASL, but must not quietly undo them.
fn check_security(kafka: &Kafka, problems: &mut Problems) {
    let (protocol, key) = (protocol_in_use(kafka), "kafka.properties.security.protocol");
    problems.require(!kafka.tls.is_on() || protocol.ends_with("ssl"), key, "turns off the TLS that kafka.tls asks for");
    let logs_in = kafka.sasl.mechanism.is_none() || is_sasl(&protocol);
    problems.require(logs_in, key, "turns off the login that kafka.sasl asks for");
    for name in ["sasl.mechanism", "sasl.mechanisms"] {
        let Some(own) = kafka.properties.get(name) else { continue };
        let agrees = match kafka.sasl.mechanism {
            Some(mechanism) => *own == mechanism.on_the_wire(),
            // Nothing would give it a token.
            None => own != "OAUTHBEARER" || kafka.properties.contains_key("enable.sasl.oauthbearer.unsecure.jwt"),
        };
        problems.require(agrees, &format!("kafka.properties.{name}"), "must be the same as kafka.sasl.mechanism");
    }
}

/// librdkafka passes over an address that it cannot read, and then waits for ever.
fn check_broker(broker: &str, protocol: &str) -> Result<(), String> {
    let address = match broker.split_once("://") {
        None => broker,
        Some((scheme, address)) if scheme.eq_ignore_ascii_case(protocol) => address.trim_end_matches('/'),
        Some(_) => {
            return Err("write HOST:PORT with no scheme; kafka.tls and kafka.sasl say how to connect".into());
        }
    };
    if address.parse::<std::net::Ipv6Addr>().is_ok() {
        return Ok(());
    }
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port.parse::<u16>().ok()),
        _ => (address, Some(9092)),
    };
    let is_name = host.chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
    let is_ipv6 = host.starts_with('[') && host.ends_with(']');
    match (is_name || is_ipv6) && port.is_some_and(|port| port > 0) {
        true => Ok(()),
        false => Err("expected HOST:PORT for each broker, with commas between them".into()),
    }
}

/// librdkafka judges its properties together only when it makes a client, so one is made that has no brokers.
fn check_together(settings: &Settings, kind: Kind, problems: &mut Problems) {
    let Err(complaint) = try_client(settings, kind) else { return };
    let is_culprit = |name: &&String| {
        let mut without = settings.clone();
        without.kafka.properties.remove(*name);
        try_client(&without, kind).err().is_none_or(|other| other != complaint)
    };
    let names = || settings.kafka.properties.keys();
    let culprit = names().find(|name| complaint.contains(&format!("`{name}`"))).or_else(|| names().find(is_culprit));
    problems.add(culprit.map_or("kafka.properties".into(), |name| format!("kafka.properties.{name}")), complaint);
}

fn try_client(settings: &Settings, kind: Kind) -> Result<(), String> {
    let mut properties = properties::of_client(settings, kind, &[], &[("group.id", "check")]);
    if kind == Kind::Transactor {
        properties.set("transactional.id", "check");
    }
    // Without TLS it opens no file.
    let logs_in = is_sasl(&protocol_in_use(&settings.kafka));
    properties.set("security.protocol", if logs_in { "sasl_plaintext" } else { "plaintext" });
    properties.set_all(&[("bootstrap.servers", ""), ("log_level", "0")]);
    if settings.kafka.sasl.username.is_some() {
        properties.set_all(&[("sasl.username", "check"), ("sasl.password", "check")]);
    }
    Client::new(kind, &properties, Arc::new(Secrets::of(settings)), None).map(drop).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::check_broker;

    #[test]
    fn a_broker_is_a_host_and_perhaps_a_port() {
        for broker in ["kafka", "kafka_1.example:9092", "[::1]:9092", "[::1]", "::1", "SSL://kafka:9093"] {
            assert_eq!(check_broker(broker, "ssl"), Ok(()), "{broker}");
        }
        for broker in ["kafka+ssl://a:1", "plaintext://a:1", "a:port", "a:70000", "a:1 b:2", "a:1;b:2", "\"a:1\""] {
            assert!(check_broker(broker, "ssl").is_err(), "{broker}");
        }
    }
}
