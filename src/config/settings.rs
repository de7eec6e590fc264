//! Every setting and its default. The comments become the descriptions in the JSON Schema.

use std::collections::BTreeMap;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};

use super::values::{Listen, MASK, Secret, Size, Span, TopicPattern, Url};
use crate::engine::Ordering;
use crate::payload::{Encoding, HeaderMapping, Preset, PublishEncoding};

/// Declares sections, with each field's default beside it.
macro_rules! sections {
    ($($(#[$about:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $kind:ty $(= $default:expr)?,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Deserialize, Serialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$meta])* pub $field: $kind,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: sections!(@default $($default)?),)* }
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}

macro_rules! choices {
    ($($name:ident: $case:literal { $($(#[$meta:meta])* $variant:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
        #[serde(rename_all = $case)]
        pub enum $name { $($(#[$meta])* $variant,)* }
    )*};
}

choices! {
    StartFrom: "lowercase" { Earliest, Latest }
    Protocol: "lowercase" { Classic, Consumer }
    Assignor: "kebab-case" { CooperativeSticky, Range, Roundrobin }
    Mechanism: "UPPERCASE" {
        Plain, #[serde(rename = "SCRAM-SHA-256")] Scram256, #[serde(rename = "SCRAM-SHA-512")] Scram512, Oauthbearer
    }
    Format: "lowercase" { Raw, Json, Cloudevents }
    LogLevel: "lowercase" { Error, Warn, Info, Debug, Trace }
    LogFormat: "lowercase" { Text, Json }
}

/// A choice as the settings spell it.
pub fn spelling(choice: impl Serialize) -> String {
    serde_json::to_value(choice).ok().and_then(|value| value.as_str().map(Into::into)).unwrap_or_default()
}

const fn seconds(seconds: u64) -> Span {
    Span(Duration::from_secs(seconds))
}

sections! {
    /// Outrigger's settings.
    Settings {
        kafka: Kafka,
        app: App,
        workers: Workers,
        retry: Retry,
        dead_letter: DeadLetter,
        payload: Payload,
        buffer: Buffer,
        commit: Commit,
        drain: Drain,
        admin: Admin,
        publish: Publish,
        log: Log,
    }

    Kafka {
        /// Brokers to start from, as host:port. Required.
        #[schemars(schema_with = "list::<String>")]
        brokers: Vec<String>,
        /// The consumer group. Required.
        group: String,
        /// Topics to consume; one that starts with ^ is a pattern. Required.
        #[schemars(schema_with = "list::<TopicPattern>")]
        topics: Vec<TopicPattern>,
        /// Where a new group begins. That position is committed at once.
        start_from: StartFrom = StartFrom::Earliest,
        /// The group protocol; consumer is KIP-848 and needs Kafka 4.
        protocol: Protocol = Protocol::Classic,
        /// Change it only to take over a group whose members know no other.
        assignor: Assignor = Assignor::CooperativeSticky,
        tls: Tls,
        sasl: Sasl,
        /// librdkafka settings by their dotted names. Those that would break a promise are refused.
        #[serde(serialize_with = "mask_properties")]
        #[schemars(schema_with = "scalars")]
        properties: BTreeMap<String, String>,
    }

    Tls {
        /// Any of the files turns it on too.
        enabled: bool,
        /// PEM certificates to trust, in place of the system's.
        ca_file: Option<PathBuf>,
        /// The client's PEM certificate, for mutual TLS.
        cert_file: Option<PathBuf>,
        /// The client's PEM key.
        key_file: Option<PathBuf>,
    }

    Sasl {
        mechanism: Option<Mechanism>,
        /// The user, or the OIDC client's id.
        username: Option<String>,
        /// The password, or the OIDC client's secret.
        password: Option<Secret>,
        /// A file that holds the password; a new one takes effect without a restart.
        password_file: Option<PathBuf>,
        /// For OAUTHBEARER: a file that holds a token, read at each refresh.
        token_file: Option<PathBuf>,
        /// For OAUTHBEARER: the OIDC token endpoint, asked with the client credentials grant.
        token_url: Option<Url>,
        /// The scope to ask the token endpoint for.
        scope: Option<String>,
    }

    App {
        /// Where messages are POSTed. Required.
        url: Option<Url>,
        /// Reach the host of app.url through this Unix socket.
        socket: Option<PathBuf>,
        /// PEM certificates to trust for https, beside the system's.
        ca_file: Option<PathBuf>,
        /// Join the group only once this answers 2xx; without it, once the app's port accepts.
        ready_url: Option<Url>,
        /// The limit on one whole exchange.
        timeout: Span = seconds(30),
        /// The limit on open requests' bodies, for each URL. One larger message may go beside them.
        max_in_flight_size: Size = Size(64 << 20),
        format: Format = Format::Raw,
        /// The content type of a record that names none.
        content_type: String = "application/json".into(),
        /// Fixed request headers.
        headers: BTreeMap<String, Secret>,
        batch: Batch,
        /// The first route that matches decides; with none, a record goes to app.url.
        routes: Vec<Route>,
    }

    /// For the json format.
    Batch {
        #[schemars(range(min = 1, max = 10_000))]
        max_records: usize = 100,
        /// A larger message goes alone.
        max_size: Size = Size(1 << 20),
        /// How long a batch may wait to fill.
        linger: Span = seconds(0),
    }

    /// A message must meet all of a route's conditions. One that is present but empty is refused.
    Route {
        /// A topic, or a pattern that starts with ^.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(extend("x-condition" = true))]
        topic: Option<TopicPattern>,
        /// Record headers that must all have these values.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        #[schemars(schema_with = "scalars", extend("x-condition" = true))]
        headers: BTreeMap<String, String>,
        /// Whether the record's value must be null, or must not be.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(extend("x-condition" = true))]
        tombstone: Option<bool>,
        url: Option<Url>,
        /// In place of app.content_type.
        content_type: Option<String>,
        /// Settle without a request.
        drop: bool,
    }

    Workers {
        /// The most requests in flight. The working limit starts at 8 and adapts.
        #[schemars(range(min = 1, max = 65_536))]
        concurrency: usize = 64,
        /// Threads that make requests and decode. One is the cheapest, and enough for most.
        #[schemars(range(min = 1, max = 256))]
        threads: usize = 1,
        /// What keeps its order.
        ordering: Ordering,
        /// The most records a second.
        #[schemars(range(min = 0.001))]
        rate_limit: Option<f64>,
        /// Start paused, so that a pause outlives the pod.
        paused: bool,
    }

    Retry {
        /// Failed tries before a message is given up.
        #[schemars(range(min = 1, max = 1_000_000_000))]
        attempts: u32 = 10,
        /// The first wait; it doubles each time.
        backoff: Span = Span(Duration::from_millis(500)),
        /// The longest wait; if unset, 30s or retry.backoff, whichever is longer.
        max_backoff: Option<Span>,
        /// First tries that must fail in a row for the app to count as down.
        #[schemars(range(min = 1, max = 1_000_000))]
        outage_after: usize = 10,
    }

    DeadLetter {
        /// Without one, nothing is given up: a failing record holds its key.
        topic: Option<String>,
    }

    Payload {
        /// The codec of records whose content-encoding header names none.
        encoding: Encoding = Encoding::None,
        /// The limit on one message, joined or decompressed.
        max_size: Size = Size(1 << 30),
        chunks: Chunks,
    }

    Chunks {
        /// A producer's format by name, or a header mapping.
        format: ChunkSetting = ChunkSetting::Preset(Preset::Outrigger),
        /// The silence after which a partial message is incomplete.
        timeout: Span = seconds(600),
    }

    Buffer {
        /// Bytes of records held in memory.
        size: Size = Size(16 << 20),
        /// Where larger messages wait; the temp folder if unset.
        spill_dir: Option<PathBuf>,
        spill_size: Size = Size(4 << 30),
    }

    Commit {
        /// A crash repeats what settled since the last commit.
        interval: Span = seconds(1),
    }

    Drain {
        /// How long a stop or a revoke waits for open requests and dead letters; app.timeout plus 5s if unset.
        timeout: Option<Span>,
    }

    Admin {
        /// The read-only endpoints. [::] stands for every address of IPv6 and IPv4.
        listen: Listen = Listen::Tcp(SocketAddr::from((Ipv6Addr::UNSPECIFIED, 9464))),
        /// The control commands' Unix socket; if unset, an abstract one named after admin.listen.
        socket: Option<PathBuf>,
    }

    /// For publish.listen and the produce command.
    Publish {
        /// Where POST /topics/NAME is served: a loopback address or unix:/path, as it has no authentication.
        listen: Option<Listen>,
        /// auto compresses only what does not fit one record, so that any consumer can read the rest.
        encoding: PublishEncoding = PublishEncoding::Auto,
        #[schemars(range(max = 19))]
        level: u32 = 5,
        /// A named codec leaves smaller messages as they are.
        min_size: Size = Size(4096),
    }

    Log {
        level: LogLevel = LogLevel::Info,
        /// If unset: text on a terminal, else json.
        format: Option<LogFormat>,
    }
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ChunkSetting {
    Preset(Preset),
    Mapping(HeaderMapping),
}

impl Settings {
    pub fn drain_timeout(&self) -> Duration {
        self.drain.timeout.map_or(self.app.timeout.0 + Duration::from_secs(5), |span| span.0)
    }

    pub fn max_backoff(&self) -> Duration {
        self.retry.max_backoff.map_or(self.retry.backoff.0.max(Duration::from_secs(30)), |span| span.0)
    }

    pub fn spill_dir(&self) -> PathBuf {
        self.buffer.spill_dir.clone().unwrap_or_else(std::env::temp_dir)
    }
}

/// Whether a librdkafka property may hold a secret.
pub fn is_secret_property(name: &str) -> bool {
    ["password", "secret", "passphrase", "pem", "oauthbearer", "jaas"].iter().any(|word| name.contains(word))
}

fn mask_properties<S: Serializer>(properties: &BTreeMap<String, String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer
        .collect_map(properties.iter().map(|(name, value)| (name, if is_secret_property(name) { MASK } else { value })))
}

/// A list, or one comma-separated string.
fn list<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["array", "string"], "items": generator.subschema_for::<T>()})
}

fn scalars(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}})
}
