//! `outrigger demo`: the real pipeline between an embedded broker and a built-in app that sometimes fails.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::output::say;
use crate::admin::{Command, Handle};
use crate::config::{Listen, Settings, Span, TopicPattern, Url};
use crate::kafka::EmbeddedBroker;
use crate::lock;
use crate::net::{Crowd, Listener, Response, json, text};
use crate::payload::{Body, Encoding, PublishEncoding, Record};
use crate::sidecar::{Member, Publisher};
use crate::telemetry::Snapshot;

const TOPIC: &str = "demo";
const PARTITIONS: i32 = 4;
const MESSAGES: usize = 1000;
const KEYS: usize = 40;
const SCHEMA: &str = r#"{"type": "record", "name": "demo.Order",
    "fields": [{"name": "order", "type": "long"}, {"name": "item", "type": "string"}]}"#;
/// How long the demo waits with no message delivered.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Deliver to your app, in place of the built-in one
    #[arg(long, value_name = "URL")]
    pub app_url: Option<Url>,
}

struct Message {
    key: String,
    /// As the app is to get it.
    body: Bytes,
    is_avro: bool,
}

/// Mostly small. One in twenty is large enough to be compressed, two have to be split, and ten are in Avro.
fn messages() -> Vec<Message> {
    let mut random = fastrand::Rng::with_seed(1);
    let message = |number: usize| {
        let item = match number {
            300 | 701 => std::iter::repeat_with(|| random.alphanumeric()).take(5 << 19).collect(),
            _ if number.is_multiple_of(20) => "all work and no play ".repeat(2000),
            _ => "tea".into(),
        };
        Message {
            key: format!("customer-{}", number % KEYS),
            body: format!(r#"{{"order":{number},"item":"{item}"}}"#).into(),
            is_avro: number % 100 == 7,
        }
    };
    (0..MESSAGES).map(message).collect()
}

/// What the built-in app has seen.
#[derive(Default)]
struct Seen {
    bodies: HashMap<String, Vec<Bytes>>,
    requests: u64,
    failed: u64,
}

async fn built_in_app(request: Request<Incoming>, seen: Arc<Mutex<Seen>>) -> Response {
    let key = request.headers().get("kafka-key").and_then(|key| key.to_str().ok()).unwrap_or_default().to_owned();
    let Ok(body) = request.into_body().collect().await else { return text(StatusCode::BAD_REQUEST, "cut short") };
    tokio::time::sleep(Duration::from_millis(fastrand::u64(5..40))).await;
    let mut seen = lock(&seen);
    seen.requests += 1;
    if seen.requests.is_multiple_of(25) {
        seen.failed += 1;
        return text(StatusCode::INTERNAL_SERVER_ERROR, "failing on purpose");
    }
    seen.bodies.entry(key).or_default().push(body.to_bytes());
    text(StatusCode::OK, "ok")
}

/// Serves on a free port of this machine.
fn serve<F: Future<Output = Response> + Send + 'static>(
    path: &str,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) -> anyhow::Result<Url> {
    let listener = Listener::bind(&Listen::Tcp(([127, 0, 0, 1], 0).into()))?;
    let url = Url(format!("http://{}{path}", listener.address().context("no port")?).parse()?);
    listener.serve(Crowd::new(1024, 4, Duration::from_secs(1)), answer);
    Ok(url)
}

pub(super) async fn run(own: Settings, arguments: Arguments) -> anyhow::Result<()> {
    let broker = EmbeddedBroker::start(TOPIC, PARTITIONS)?;
    let mut settings = Settings::default();
    settings.kafka.brokers = vec![broker.address()];
    settings.kafka.group = "demo".into();
    settings.kafka.topics = vec![TopicPattern::Name(TOPIC.into())];
    settings.retry.backoff = Span(Duration::from_millis(50));
    settings.commit.interval = Span(Duration::from_millis(100));
    settings.publish.encoding = PublishEncoding::Named(Encoding::Zlib);
    // A registry that has one schema.
    settings.schemas.url = vec![serve("", |_| async { json(&serde_json::json!({"id": 1, "schema": SCHEMA})) })?];
    settings.publish.schema = true;
    let seen = arguments.app_url.is_none().then(Arc::<Mutex<Seen>>::default);
    match seen.clone() {
        Some(seen) => settings.app.url = Some(serve("/events", move |request| built_in_app(request, seen.clone()))?),
        None => {
            settings.app = crate::config::App { url: arguments.app_url, routes: Vec::new(), ..own.app };
            settings.workers = own.workers;
        }
    }
    let messages = messages();
    let records = produce(&settings, &messages).await?;
    let (member, handle) = Member::new(Arc::new(settings))?;
    let last = tokio::select! {
        ended = member.run(std::future::pending()) => return ended,
        last = watch(&handle, records) => last?,
    };
    say(format_args!("delivered {} messages; {records} records committed, lag 0", last.counts.messages.delivered))?;
    ensure!(last.counts.messages.delivered == MESSAGES as u64, "{MESSAGES} messages were sent");
    seen.map_or(Ok(()), |seen| verify(&messages, &lock(&seen)))
}

async fn produce(settings: &Settings, messages: &[Message]) -> anyhow::Result<u64> {
    let publisher = Publisher::new(settings)?;
    let encoder = publisher.encoder(TOPIC, None).await?;
    let mut sending = publisher.to(TOPIC)?;
    let (mut records, mut chunked) = (0, 0);
    for Message { key, body, is_avro } in messages {
        let head = Record::new(Some(key.as_bytes()), Some(&[]), std::iter::empty());
        let (head, body) = Publisher::encode(encoder.as_ref().filter(|_| *is_avro), head, Body::Memory(body.clone()))?;
        let own = publisher.send(&mut sending, head, body, drop)?;
        records += own;
        chunked += usize::from(own > 1);
    }
    sending.acknowledged().await?;
    let sizes = || messages.iter().map(|message| message.body.len() as u64);
    let compressed = sizes().filter(|&size| size >= settings.publish.min_size.0).count();
    say(format_args!(
        "sent {MESSAGES} messages ({}) with {KEYS} keys to an embedded broker: {} small ({} of them in Avro), {compressed} compressed, {chunked} of those chunked",
        HumanBytes(sizes().sum()),
        MESSAGES - compressed,
        messages.iter().filter(|message| message.is_avro).count(),
    ))?;
    Ok(records)
}

/// Shows progress until every record is committed.
async fn watch(handle: &Handle, records: u64) -> anyhow::Result<Snapshot> {
    let bar =
        ProgressBar::new(MESSAGES as u64).with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} delivered")?);
    let mut moved = Instant::now();
    loop {
        let snapshot = handle.ask(Command::Snapshot).await.context("the sidecar has stopped")?;
        let delivered = snapshot.counts.messages.delivered;
        if delivered > bar.position() {
            if bar.is_hidden() && delivered / 250 > bar.position() / 250 {
                say(format_args!("{delivered}/{MESSAGES} delivered"))?;
            }
            moved = Instant::now();
            bar.set_position(delivered);
        }
        let committed: i64 = snapshot.partitions.iter().filter_map(|partition| partition.committed).sum();
        if committed as u64 == records && snapshot.partitions.iter().all(|partition| partition.lag == Some(0)) {
            bar.finish_and_clear();
            return Ok(snapshot);
        }
        if moved.elapsed() > PATIENCE {
            let error = snapshot.partitions.iter().find_map(|partition| partition.oldest.as_ref()?.last_error.clone());
            anyhow::bail!(
                "the app took {delivered} of {MESSAGES} messages: {}",
                error.as_deref().unwrap_or("it cannot be reached")
            );
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn verify(messages: &[Message], seen: &Seen) -> anyhow::Result<()> {
    let mut sent: HashMap<String, Vec<Bytes>> = HashMap::new();
    for message in messages {
        sent.entry(message.key.clone()).or_default().push(message.body.clone());
    }
    ensure!(sent == seen.bodies, "what the app took is not what was sent, key by key");
    say(format_args!("the app failed {} requests on purpose, and each was tried again", seen.failed))?;
    say("checked: every body intact, order kept for each key, nothing lost or repeated, lag 0")
}
