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
use crate::schema::Framing;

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
    Mechanism: "SCREAMING_SNAKE_CASE" {
        Plain, #[serde(rename = "SCRAM-SHA-256")] Scram256, #[serde(rename = "SCRAM-SHA-512")] Scram512, Oauthbearer,
        AwsMskIam, AzureWorkloadIdentity, GoogleWorkloadIdentity, Gssapi
    }
    Format: "lowercase" { Raw, Json, Cloudevents }
    Vendor: "lowercase" { Confluent, Apicurio }
    Longs: "lowercase" { Number, String }
    LogLevel: "lowercase" { Error, Warn, Info, Debug, Trace }
    LogFormat: "lowercase" { Text, Json }
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Extensions {
    Map(BTreeMap<String, String>),
    Text(String),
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
        reply: Reply,
        payload: Payload,
        schemas: Schemas,
        buffer: Buffer,
        commit: Commit,
        drain: Drain,
        admin: Admin,
        publish: Publish,
        log: Log,
    }

    Kafka {
        /// Brokers to start from, as host:port. Required. Name several, or the start waits while that one is down.
        #[schemars(schema_with = "list::<String>")]
        brokers: Vec<String>,
        /// The consumer group. Required. A new name has no commits, and begins at start_from.
        group: String,
        /// Topics to consume; one that starts with ^ is a pattern. Required. A pattern also takes every later topic
        /// that begins so, unless it ends in $.
        #[schemars(schema_with = "list::<TopicPattern>")]
        topics: Vec<TopicPattern>,
        /// Where a new group begins; that position is committed at once. Default: earliest. With latest, the backlog is
        /// never delivered.
        start_from: StartFrom = StartFrom::Earliest,
        /// The group protocol. Default: classic. consumer is KIP-848, and cannot join before Kafka 4.
        protocol: Protocol = Protocol::Classic,
        /// How the classic protocol shares out partitions. Default: cooperative-sticky. The others stop every partition
        /// at each rebalance; use them only to take over a group whose members know no other.
        assignor: Assignor = Assignor::CooperativeSticky,
        tls: Tls,
        sasl: Sasl,
        /// librdkafka settings by their dotted names. Default: none. Those that would break a promise are refused;
        /// larger fetch sizes take more memory.
        #[serde(serialize_with = "mask_properties")]
        #[schemars(schema_with = "scalars")]
        properties: BTreeMap<String, String>,
    }

    Tls {
        /// Reach the brokers by TLS; any of the files turns it on too. Default: on with a cloud's mechanism; otherwise
        /// off, so records and passwords cross the network as they are.
        enabled: Option<bool>,
        /// PEM certificates to trust. Default: the system's, which this file replaces.
        ca_file: Option<PathBuf>,
        /// The client's PEM certificate, for mutual TLS. Default: none. Replacing it makes the sidecar drain and join
        /// again.
        cert_file: Option<PathBuf>,
        /// The client's PEM key. Default: none. It must be replaced together with cert_file.
        key_file: Option<PathBuf>,
    }

    Sasl {
        /// How to log in to the brokers. Default: no login. PLAIN without TLS shows the password to the network.
        mechanism: Option<Mechanism>,
        /// The user, or the OIDC client's id. Default: none.
        username: Option<String>,
        /// The password, or the OIDC client's secret. Default: none. Changing it takes a restart; password_file does
        /// not.
        password: Option<Secret>,
        /// A file that holds the password; a new one takes effect without a restart. Default: none.
        password_file: Option<PathBuf>,
        /// For OAUTHBEARER: a file that holds a token, read at each refresh. Default: none. Something else must renew
        /// it before it expires.
        token_file: Option<PathBuf>,
        /// For OAUTHBEARER: the OIDC token endpoint, asked with the client credentials grant. Default: none. It is sent
        /// the secret, so use https.
        token_url: Option<Url>,
        /// The scope to ask a token endpoint for. Default: none; for Azure, that of the first broker's namespace.
        scope: Option<String>,
        /// The audience to ask kafka.sasl.token_url for, as Auth0 needs. Default: none.
        audience: Option<String>,
        /// Pairs that go to the broker with a token, as a map or as name=value,name=value. Default: none.
        #[schemars(schema_with = "extensions")]
        extensions: Option<Extensions>,
        /// For AWS_MSK_IAM: the cluster's region. Default: that in the first broker's name, or else AWS_REGION.
        region: Option<String>,
        /// For AWS_MSK_IAM: a role to assume with the pod's credentials, as for a cluster in another account. Default:
        /// none.
        role_arn: Option<String>,
        /// For GSSAPI: a keytab, whose first principal signs in. Default: none. A new one serves from the next ticket.
        keytab_file: Option<PathBuf>,
    }

    App {
        /// Where messages are POSTed. Required. A redirect counts as a failure, so give the exact path.
        url: Option<Url>,
        /// Reach the host of app.url through this Unix socket. Default: TCP. Routes to other hosts do not use it.
        socket: Option<PathBuf>,
        /// PEM certificates to trust for https, beside the system's. Default: none. An app that is not trusted is sent
        /// nothing.
        ca_file: Option<PathBuf>,
        /// Join the group only once this answers 2xx. Default: once the app's port accepts, which may be before the app
        /// can work.
        ready_url: Option<Url>,
        /// The limit on one whole exchange. Default: 30s. If it is too short, work that is still running is sent again.
        timeout: Span = seconds(30),
        /// The limit on open requests' bodies, for each URL; one larger message may go beside them. Default: 64MiB. The
        /// app may have to hold all of it.
        max_in_flight_size: Size = Size(64 << 20),
        /// What a request looks like: one message, a JSON batch, or a CloudEvent. Default: raw. The app must expect the
        /// same.
        format: Format = Format::Raw,
        /// The content type of a record that names none. Default: application/json, which a server may refuse for other
        /// bytes.
        content_type: String = "application/json".into(),
        /// Fixed request headers. Default: none. They go to the URL of every route, secrets included.
        headers: BTreeMap<String, Secret>,
        batch: Batch,
        /// The first route that matches decides. Default: none, so every record goes to app.url.
        routes: Vec<Route>,
    }

    /// For the json format.
    Batch {
        /// The most messages in a batch. Default: 100. A batch that fails as a whole repeats them all.
        #[schemars(range(min = 1, max = 10_000))]
        max_records: usize = 100,
        /// The most bytes of a request; a larger message goes alone. Default: 1MiB. Past the server's body limit, each
        /// batch is split at the cost of more requests.
        max_size: Size = Size(1 << 20),
        /// How long a batch may wait to fill. Default: 0ms. It adds that much latency on a quiet topic.
        linger: Span = seconds(0),
    }

    /// A message must meet all of a route's conditions. One that is present but empty is refused.
    Route {
        /// A topic, or a pattern that starts with ^. Default: any topic.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(extend("x-condition" = true))]
        topic: Option<TopicPattern>,
        /// Record headers that must all have these values. Default: any headers.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        #[schemars(schema_with = "scalars", extend("x-condition" = true))]
        headers: BTreeMap<String, String>,
        /// Whether the record's value must be null, or must not be. Default: either.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(extend("x-condition" = true))]
        tombstone: Option<bool>,
        /// The full name of the value's Avro record or Protobuf message, or its JSON Schema's title. Default: any, or
        /// none. A tombstone has none.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(extend("x-condition" = true))]
        schema: Option<String>,
        schemas: RouteSchemas,
        /// Where these messages go. Default: app.url. While it is down, they hold up later records of their keys on
        /// other routes.
        url: Option<Url>,
        /// For those that name no content type. Default: app.content_type.
        content_type: Option<String>,
        /// The topic for these messages' replies, or none. Default: reply.topic. With none, their answers' bodies are ignored.
        reply: Option<String>,
        /// Settle these messages without a request. Default: false. Only a replay brings them back.
        drop: bool,
    }

    /// For a route whose values are bare, with no registry's framing.
    RouteSchemas {
        /// As schemas.file. Default: that, or the registry. Every value of the route is decoded by it.
        file: Option<PathBuf>,
        /// As schemas.message. Default: the file's only message.
        message: Option<String>,
    }

    Workers {
        /// The most requests in flight; the working limit starts at 8 and adapts. Default: 64. Each takes a connection
        /// to the app.
        #[schemars(range(min = 1, max = 65_536))]
        concurrency: usize = 64,
        /// The working limit neither starts nor falls below this; equal to concurrency, it is fixed. Default: 1. An app
        /// that cannot take this many is overloaded for good.
        #[schemars(range(min = 1, max = 65_536))]
        min_concurrency: usize = 1,
        /// Threads that make requests and decode. Default: 1, which is enough for most. More cost more CPU a record.
        #[schemars(range(min = 1, max = 256))]
        threads: usize = 1,
        /// What keeps its order. Default: key. With partition, one slow message holds up its whole partition; with
        /// none, a key's messages may overtake each other.
        ordering: Ordering,
        /// The most messages a second, retries included. Default: no limit. Below the topic's own rate, the lag grows
        /// without end.
        #[schemars(range(min = 0.001))]
        rate_limit: Option<f64>,
        /// The same for the whole group: each sidecar takes the share of the partitions that it holds. Default: no limit.
        /// The share of a partition with nothing to send goes unused.
        #[schemars(range(min = 0.001))]
        group_rate_limit: Option<f64>,
        /// No message is sent before its timestamp plus this. Default: 0s. The topic must keep records for longer, and its
        /// lag is never 0.
        delay: Span = seconds(0),
        /// Start paused, so that a pause outlives the pod. Default: false. Retention goes on removing records
        /// meanwhile.
        paused: bool,
    }

    Retry {
        /// Failed tries before a message is given up. Default: 10. With few, a passing fault makes a dead letter; with
        /// many, a bad message holds its key for longer.
        #[schemars(range(min = 1, max = 1_000_000_000))]
        attempts: u32 = 10,
        /// The first wait after a failure; it doubles each time. Default: 500ms. A long one also delays noticing that
        /// an outage is over.
        backoff: Span = Span(Duration::from_millis(500)),
        /// The longest wait. Default: 30s or retry.backoff, whichever is longer. A key may wait this long after the app
        /// is mended.
        max_backoff: Option<Span>,
        /// First failures with no success between them that begin an outage. Default: 10. A bad deploy can make one
        /// dead letter fewer than this; a longer run of bad records in one lane waits for an operator.
        #[schemars(range(min = 1, max = 1_000_000))]
        outage_after: usize = 10,
    }

    DeadLetter {
        /// Where messages that are given up go. Default: none, so nothing is given up, and a record that keeps failing
        /// holds its key and the commit.
        topic: Option<String>,
    }

    /// The body of the app's success is written to a topic.
    Reply {
        /// Where replies go. Default: none, so the body of a success is ignored. Any body is written, a mere OK too.
        topic: Option<String>,
        /// The other topics that an answer may name. Default: none. An answer that names any other fails its message.
        #[schemars(schema_with = "list::<String>")]
        topics: Vec<String>,
        /// Write replies, dead letters and commits in one transaction. Default: false, so a crash repeats replies. Only
        /// readers with isolation.level read_committed see each once.
        exactly_once: bool,
    }

    Payload {
        /// The codec of records whose content-encoding header names none. Default: none. The wrong one makes the topic
        /// wait in an outage.
        encoding: Encoding = Encoding::None,
        /// The limit on one message, joined or decompressed; a larger one is given up. Default: 1GiB. The spill must
        /// have room for it.
        max_size: Size = Size(1 << 30),
        chunks: Chunks,
    }

    Chunks {
        /// A producer's format by name, or a header mapping. Default: outrigger. Chunks of any other format reach the
        /// app one by one.
        format: ChunkSetting = ChunkSetting::Preset(Preset::Outrigger),
        /// The silence after which a partial message is incomplete. Default: 10m. It holds the commit that long; with
        /// less, a slow producer's message is given up.
        timeout: Span = seconds(600),
    }

    /// Avro, Protobuf and JSON Schema values reach the app as JSON.
    Schemas {
        /// The schema registry; several, for failover. Default: none, so values pass as they are. A value that begins with
        /// a zero byte is then taken to be framed.
        #[schemars(schema_with = "list::<Url>")]
        url: Vec<Url>,
        /// Whose API and framing. Default: confluent. For apicurio the URL ends in v2 or v3, as the producers' does. With the
        /// wrong one, ids are misread.
        framing: Vendor = Vendor::Confluent,
        /// The registry's user. Default: no login. Without https, the password crosses the network as it is.
        username: Option<String>,
        /// Its password. Default: none. Changing it takes a restart; password_file does not.
        password: Option<Secret>,
        /// A file that holds the password, read at each lookup. Default: none.
        password_file: Option<PathBuf>,
        /// A file that holds a bearer token, read at each lookup. Default: none. Something else must renew it.
        token_file: Option<PathBuf>,
        /// Fixed request headers. Default: none. They go to every URL, secrets included.
        headers: BTreeMap<String, Secret>,
        /// PEM certificates to trust, beside the system's. Default: none.
        ca_file: Option<PathBuf>,
        /// The client's PEM certificate, for mutual TLS, read at each lookup. Default: none.
        cert_file: Option<PathBuf>,
        /// The client's PEM key. Default: none. It must be replaced together with cert_file.
        key_file: Option<PathBuf>,
        /// Decode framed keys too. Default: false. A binary key that begins with a zero byte is then taken to be framed.
        keys: bool,
        /// With no registry: an .avsc, a .proto or a descriptor set. Default: none. Every value is decoded by it, so it must
        /// be the one that the producer wrote with.
        file: Option<PathBuf>,
        /// The Protobuf message of schemas.file. Default: the file's only message.
        message: Option<String>,
        /// How Avro's longs are written. Default: number, of which JavaScript keeps only 53 bits.
        longs: Longs = Longs::Number,
    }

    Buffer {
        /// Bytes of records held in memory. Default: 16MiB. More lets more records pass a stuck key; the process may
        /// take 3.5 times as much.
        size: Size = Size(16 << 20),
        /// Where larger messages wait. Default: the temp folder. A tmpfs counts as memory.
        spill_dir: Option<PathBuf>,
        /// The most bytes in spill_dir. Default: 4GiB. A pod is evicted if its volume has less room; a message that
        /// does not fit waits.
        spill_size: Size = Size(4 << 30),
    }

    Commit {
        /// How often progress is committed. Default: 1s. A crash repeats what settled since the last commit.
        interval: Span = seconds(1),
    }

    Drain {
        /// How long a stop or a revoke waits for open requests and dead letters. Default: app.timeout plus 5s. What is
        /// still open then is repeated; the pod's grace period must be longer.
        timeout: Option<Span>,
    }

    Admin {
        /// The read-only endpoints. Default: [::]:9464, which is every address of IPv6 and IPv4. They have no
        /// authentication.
        listen: Listen = Listen::Tcp(SocketAddr::from((Ipv6Addr::UNSPECIFIED, 9464))),
        /// The control commands' Unix socket, for the sidecar's user and root. Default: an abstract one named after
        /// admin.listen.
        socket: Option<PathBuf>,
    }

    /// For publish.listen, replies and the produce command.
    Publish {
        /// Where POST /topics/NAME is served. Default: off. It has no authentication, so it must be a loopback address
        /// or unix:/path.
        listen: Option<Listen>,
        /// The codec of what is sent. Default: auto, which compresses only what does not fit one record. Other
        /// consumers must decode what is compressed.
        encoding: PublishEncoding = PublishEncoding::Auto,
        /// The codec's effort. Default: 5. Higher levels cost much more CPU for few bytes.
        #[schemars(range(max = 19))]
        level: u32 = 5,
        /// A named codec leaves smaller messages as they are. Default: 4096. Compressing less than that saves little.
        min_size: Size = Size(4096),
        /// Encode the JSON that is sent with the latest schema of TOPIC-value, or with schemas.file. Default: false. A
        /// topic with no schema is then refused.
        schema: bool,
    }

    Log {
        /// The least that is logged. Default: info. debug names every dropped record, which costs CPU.
        level: LogLevel = LogLevel::Info,
        /// The form of log lines. Default: text on a terminal, else json.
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

    /// Every topic that a reply may go to, with the setting that names it.
    pub fn reply_topics(&self) -> Vec<(String, &str)> {
        let main = self.reply.topic.iter().map(|topic| ("reply.topic".into(), &**topic));
        let others = self.reply.topics.iter().map(|topic| ("reply.topics".into(), &**topic));
        let of_routes = self.app.routes.iter().enumerate().filter(|(_, route)| route.has_replies());
        let of_routes = of_routes
            .filter_map(|(index, route)| Some((format!("app.routes[{index}].reply"), route.reply.as_deref()?)));
        main.chain(others).chain(of_routes).collect()
    }

    pub fn spill_dir(&self) -> PathBuf {
        self.buffer.spill_dir.clone().unwrap_or_else(std::env::temp_dir)
    }
}

impl Kafka {
    /// An entry of the list may itself name several.
    pub fn each_broker(&self) -> impl Iterator<Item = &str> {
        self.brokers.iter().flat_map(|brokers| brokers.split(',')).map(str::trim)
    }
}

impl Tls {
    pub fn is_on(&self) -> bool {
        self.enabled == Some(true)
    }
}

impl Mechanism {
    pub fn is_of_a_cloud(self) -> bool {
        matches!(self, Self::AwsMskIam | Self::AzureWorkloadIdentity | Self::GoogleWorkloadIdentity)
    }

    pub fn takes_tokens(self) -> bool {
        self == Self::Oauthbearer || self.is_of_a_cloud()
    }

    /// The name by which the broker knows it.
    pub fn on_the_wire(self) -> String {
        spelling(if self.takes_tokens() { Self::Oauthbearer } else { self })
    }
}

impl Route {
    /// False for `reply: none`. Whoever writes `false` means that too, and no topic of that name.
    pub fn has_replies(&self) -> bool {
        !self.reply.as_ref().is_some_and(|topic| ["none", "false"].iter().any(|word| topic.eq_ignore_ascii_case(word)))
    }
}

impl Schemas {
    /// Apicurio's serializers frame by the version of the API that they use.
    pub fn framing(&self) -> Framing {
        match self.framing {
            Vendor::Confluent => Framing::Confluent,
            Vendor::Apicurio if self.url.iter().all(|url| url.ends_with("/v2")) => Framing::Apicurio2,
            Vendor::Apicurio => Framing::Apicurio3,
        }
    }

    pub fn are_set(&self) -> bool {
        !self.url.is_empty() || self.file.is_some()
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

fn extensions(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [scalars(generator), {"type": ["string", "null"]}]})
}

/// The JSON Schema of the settings file.
pub fn schema() -> serde_json::Value {
    let draft = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    draft.into_generator().into_root_schema_for::<Settings>().into()
}
