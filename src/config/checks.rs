//! What the settings must satisfy beyond the type of each.

use std::collections::BTreeMap;

use hyper::header::{HeaderName, HeaderValue};

use super::problems::Problems;
use super::security;
use super::settings::{App, ChunkSetting, Settings, Vendor};
use super::values::{Listen, Secret, Span, TopicPattern};

/// Which of the four required settings a command uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Needs {
    Nothing,
    Brokers,
    /// This and all below need the brokers and the group.
    Group,
    Topics,
    App,
    Everything,
}

/// Fills in what follows from other settings.
pub(super) fn complete(settings: &mut Settings, problems: &mut Problems) {
    settings.drain.timeout = Some(Span(settings.drain_timeout()));
    settings.retry.max_backoff = Some(Span(settings.max_backoff()));
    settings.buffer.spill_dir = Some(settings.spill_dir());
    // A variable's name sorts after the file's dotted or capitalised one, so the variable wins.
    for headers in [&mut settings.app.headers, &mut settings.schemas.headers] {
        *headers =
            std::mem::take(headers).into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
    }
    let kafka = &mut settings.kafka;
    let properties = std::mem::take(&mut kafka.properties);
    kafka.properties.extend(properties.into_iter().map(|(name, value)| (name.replace('_', "."), value)));
    kafka.properties.retain(|_, value| !value.is_empty());
    security::complete(kafka, problems);
}

pub(super) fn check(settings: &Settings, needs: Needs, problems: &mut Problems) {
    let Settings { kafka, app, retry, payload, buffer, publish, .. } = settings;
    let required = [
        ("kafka.brokers", needs >= Needs::Brokers, !kafka.brokers.is_empty()),
        ("kafka.group", needs >= Needs::Group, !kafka.group.is_empty()),
        ("kafka.topics", matches!(needs, Needs::Topics | Needs::Everything), !kafka.topics.is_empty()),
        ("app.url", needs >= Needs::App, app.url.is_some()),
    ];
    for (key, needed, given) in required {
        problems.require(given || !needed, key, "is required");
    }
    let plain_text = |text: &String| !text.contains(char::is_control);
    problems.require(kafka.brokers.iter().all(plain_text), "kafka.brokers", "holds a control character");
    problems.require(plain_text(&kafka.group), "kafka.group", "holds a control character");
    security::check(kafka, problems);
    check_app(app, problems);
    check_schemas(settings, problems);
    let spans = [
        ("app.timeout", app.timeout),
        ("retry.backoff", retry.backoff),
        ("payload.chunks.timeout", payload.chunks.timeout),
        ("commit.interval", settings.commit.interval),
    ];
    for (key, span) in spans {
        problems.require(span.0.as_millis() > 0, key, "must be at least 1ms");
    }
    problems.require(settings.max_backoff() >= retry.backoff.0, "retry.max_backoff", "must be at least retry.backoff");
    problems.require(settings.drain_timeout().as_secs() <= 23 * 3600, "drain.timeout", "must be at most 23h");
    let workers = &settings.workers;
    problems.require(
        workers.min_concurrency <= workers.concurrency,
        "workers.min_concurrency",
        "must be at most workers.concurrency",
    );
    problems.require(buffer.size.0 >= 64 << 10, "buffer.size", "must be at least 64KiB");
    let sizes = [
        ("app.max_in_flight_size", app.max_in_flight_size),
        ("app.batch.max_size", app.batch.max_size),
        ("payload.max_size", payload.max_size),
    ];
    for (key, size) in sizes {
        problems.require(size.0 > 0, key, "must be more than 0");
    }
    check_written_topics(settings, problems);
    if let ChunkSetting::Mapping(mapping) = &payload.chunks.format {
        let mut require = |holds, name, what| problems.require(holds, &format!("payload.chunks.format.{name}"), what);
        require(mapping.id_header.is_some() || mapping.id_from_key, "id_header", "is required, or id_from_key");
        require(!mapping.index_header.is_empty(), "index_header", "is required");
        require(
            mapping.count_header.is_some() || mapping.last_header.is_some(),
            "count_header",
            "is required, or last_header",
        );
    }
    let exposed = matches!(publish.listen, Some(Listen::Tcp(address)) if !address.ip().is_loopback());
    problems.require(
        !exposed,
        "publish.listen",
        "has no authentication, so it must be a loopback address or a Unix socket",
    );
    let codec = publish.encoding.codec();
    if let Some(most) = codec.max_level().filter(|&most| publish.level > most) {
        problems.add("publish.level", format!("must be at most {most} for {}", codec.name()));
    }
}

fn check_written_topics(settings: &Settings, problems: &mut Problems) {
    let (dead_letter_topic, reply_topics) = (settings.dead_letter.topic.as_deref(), settings.reply_topics());
    let mut check = |key: &str, topic: &str, what| {
        problems.require(TopicPattern::is_name(topic), key, "is no valid name for a topic");
        if settings.kafka.topics.iter().any(|pattern| pattern.matches(topic)) {
            problems.add(key, format!("is matched by kafka.topics, so {what} would go round forever"));
        }
    };
    dead_letter_topic.into_iter().for_each(|topic| check("dead_letter.topic", topic, "dead letters"));
    reply_topics.iter().for_each(|(key, topic)| check(key, topic, "replies"));
    for (key, topic) in &reply_topics {
        problems.require(dead_letter_topic != Some(topic), key, "must not be dead_letter.topic");
    }
    let has_replies = !settings.reply.exactly_once || !reply_topics.is_empty();
    problems.require(has_replies, "reply.topic", "is required with reply.exactly_once");
}

fn check_schemas(Settings { schemas, app, publish, .. }: &Settings, problems: &mut Problems) {
    let mut require = |holds, name: &str, what| problems.require(holds, &format!("schemas.{name}"), what);
    let passwords = usize::from(schemas.password.is_some()) + usize::from(schemas.password_file.is_some());
    require(passwords == 0 || schemas.username.is_some(), "username", "is required with a password");
    require(passwords == 1 || schemas.username.is_none(), "password", "give either this or schemas.password_file");
    require(schemas.username.is_none() || schemas.token_file.is_none(), "token_file", "give this or a user, not both");
    require(
        schemas.cert_file.is_some() == schemas.key_file.is_some(),
        "key_file",
        "goes together with schemas.cert_file",
    );
    require(
        schemas.url.is_empty() || schemas.file.is_none(),
        "file",
        "is for use with no registry; a route may have its own",
    );
    require(schemas.message.is_none() || schemas.file.is_some(), "message", "is for schemas.file");
    require(!schemas.keys || !schemas.url.is_empty(), "keys", "needs schemas.url");
    require(schemas.url.iter().all(|url| url.0.query().is_none()), "url", "can have no query");
    let has_version = ["/v2", "/v3"].iter().any(|version| schemas.url.iter().all(|url| url.ends_with(version)));
    require(
        schemas.framing != Vendor::Apicurio || has_version,
        "url",
        "must end in /apis/registry/v2 or /apis/registry/v3 for apicurio, as the producers' does",
    );
    check_headers("schemas", &schemas.headers, problems);
    let needs_schemas = "needs schemas.url or schemas.file";
    problems.require(!publish.schema || schemas.are_set(), "publish.schema", needs_schemas);
    for (index, route) in app.routes.iter().enumerate() {
        let mut require = |holds, name, what| problems.require(holds, &format!("app.routes[{index}].{name}"), what);
        require(route.schema.is_none() || schemas.are_set(), "schema", needs_schemas);
        require(
            route.schema.is_none() || route.schemas.file.is_none(),
            "schema",
            "a route with its own file has no other",
        );
        require(
            route.schemas.message.is_none() || route.schemas.file.is_some(),
            "schemas.message",
            "is for schemas.file",
        );
    }
}

const NOT_A_VALUE: &str = "is no valid value for an HTTP header";

fn is_value(text: &str) -> bool {
    HeaderValue::from_str(text).is_ok()
}

fn check_headers(section: &str, headers: &BTreeMap<String, Secret>, problems: &mut Problems) {
    let ours =
        ["content-length", "content-type", "transfer-encoding", "connection", "expect", "upgrade", "idempotency-key"];
    for (name, value) in headers {
        let key = format!("{section}.headers.{name}");
        problems.require(HeaderName::try_from(name).is_ok(), &key, "is no valid name for an HTTP header");
        problems.require(
            !ours.contains(&&**name) && !name.starts_with("kafka-"),
            &key,
            "is a header that Outrigger controls",
        );
        problems.require(is_value(value.expose()), &key, NOT_A_VALUE);
    }
}

fn check_app(app: &App, problems: &mut Problems) {
    problems.require(is_value(&app.content_type), "app.content_type", NOT_A_VALUE);
    check_headers("app", &app.headers, problems);
    for (index, route) in app.routes.iter().enumerate() {
        let key = |name| format!("app.routes[{index}].{name}");
        problems.require(!(route.drop && route.url.is_some()), &key("drop"), "a route has a url or drops, not both");
        let has_own = route.content_type.is_some() || route.schemas.file.is_some() || route.reply.is_some();
        let acts = route.drop || route.url.is_some() || has_own;
        problems.require(acts, &key("url"), "is required, or drop: true");
        problems.require(route.content_type.as_deref().is_none_or(is_value), &key("content_type"), NOT_A_VALUE);
    }
}
