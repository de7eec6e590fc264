//! Prometheus metrics. All but the requests' are made at each scrape from a snapshot, so that they cost nothing in
//! between and a revoked partition's series go with it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use prometheus::core::Collector;
use prometheus::local::LocalHistogram;
use prometheus::{GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, TextEncoder};
use serde::{Deserialize, Serialize};

use crate::engine::{Answer, Class, Counts, Dependency, EndpointStatus, OutageStatus, PartitionStatus, Request, Time};
use crate::payload::Reason;

const DURATION_BUCKETS: [f64; 15] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];
/// Those of these that lie below `app.timeout` follow, and then the timeout itself.
const LONG_DURATION_BUCKETS: [f64; 8] = [120.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0, 7200.0, 21_600.0];
const AGE_BUCKETS: [f64; 17] = [
    0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 21_600.0, 86_400.0, 604_800.0,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    WaitingForApp,
    Joining,
    Running,
    Paused,
    Draining,
    Drained,
}

#[derive(Clone, Copy, Debug)]
pub enum Rebalanced {
    Assigned,
    Revoked,
    Lost,
}

#[derive(Clone, Copy, Debug, Default)]
struct Rebalances {
    assigned: u64,
    revoked: u64,
    lost: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Requests {
    done: u64,
    rejected: u64,
    later: u64,
    failed: u64,
}

/// A histogram that takes no lock until it is scraped.
#[derive(Clone, Debug)]
struct Timings {
    flushed: Histogram,
    unflushed: LocalHistogram,
}

impl Timings {
    fn new(name: &str, help: &str, buckets: Vec<f64>) -> prometheus::Result<Self> {
        let flushed = Histogram::with_opts(HistogramOpts::from(about(name, help)).buckets(buckets))?;
        Ok(Self { unflushed: flushed.local(), flushed })
    }
}

/// What the sidecar counts beside the engine.
#[derive(Clone, Debug)]
pub struct Metrics {
    durations: Timings,
    ages: Timings,
    requests: Requests,
    /// By topic and status.
    answers: BTreeMap<Arc<str>, BTreeMap<Option<StatusCode>, u64>>,
    rebalances: Rebalances,
}

fn duration_buckets(timeout: f64) -> Vec<f64> {
    let long = LONG_DURATION_BUCKETS.into_iter().filter(|&bound| bound < timeout).chain([timeout]);
    DURATION_BUCKETS.into_iter().chain(long.filter(|&bound| bound > 60.0)).collect()
}

impl Metrics {
    pub fn new(timeout: Duration) -> prometheus::Result<Self> {
        let (buckets, help) =
            (duration_buckets(timeout.as_secs_f64()), "Time from a request's start to its whole answer.");
        Ok(Self {
            durations: Timings::new("request_duration_seconds", help, buckets)?,
            ages: Timings::new(
                "record_age_seconds",
                "Time from a record's timestamp to its settling.",
                AGE_BUCKETS.into(),
            )?,
            requests: Requests::default(),
            answers: BTreeMap::new(),
            rebalances: Rebalances::default(),
        })
    }

    pub fn settled(&mut self, age_millis: i64) {
        self.ages.unflushed.observe(age_millis.max(0) as f64 / 1000.0);
    }

    pub fn forget_topics(&mut self, is_subscribed: impl Fn(&str) -> bool) {
        self.answers.retain(|topic, _| is_subscribed(topic));
    }

    pub fn answered(&mut self, request: &Request, answer: &Answer, status: Option<StatusCode>, now: Time) {
        self.durations.unflushed.observe((now - request.sent_at).as_secs_f64());
        for topic in request.topics() {
            *self.answers.entry(topic.clone()).or_default().entry(status).or_default() += 1;
        }
        let count = match answer {
            Answer::Done | Answer::Partly(_) => &mut self.requests.done,
            Answer::Failed(failure) => match failure.class {
                Class::SurelyRejected | Class::Rejected => &mut self.requests.rejected,
                Class::Later(_) | Class::Unreachable | Class::NotSent => &mut self.requests.later,
                Class::Failed | Class::TimedOut | Class::Broken => &mut self.requests.failed,
            },
        };
        *count += 1;
    }

    pub fn rebalanced(&mut self, how: Rebalanced) {
        match how {
            Rebalanced::Assigned => self.rebalances.assigned += 1,
            Rebalanced::Revoked => self.rebalances.revoked += 1,
            Rebalanced::Lost => self.rebalances.lost += 1,
        }
    }

    pub fn snapshot(&self) -> Self {
        self.durations.unflushed.flush();
        self.ages.unflushed.flush();
        self.clone()
    }
}

/// Of schemas, by how they ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lookups {
    pub found: u64,
    pub unusable: u64,
    pub failed: u64,
}

/// The sidecar at one moment.
#[derive(Debug)]
pub struct Snapshot {
    pub group: String,
    pub state: State,
    pub paused: bool,
    pub joined: bool,
    pub kafka_available: bool,
    /// Why it is not, if that is known.
    pub kafka_trouble: Option<&'static str>,
    pub apps: Vec<(String, EndpointStatus)>,
    pub partitions: Vec<PartitionStatus>,
    /// With the name of what each is of.
    pub outages: Vec<(String, OutageStatus)>,
    pub counts: Counts,
    pub lookups: Lookups,
    pub expired_records: u64,
    pub metrics: Metrics,
    pub partial_messages: usize,
    pub buffered_bytes: u64,
    pub spilled_bytes: u64,
    pub published_messages: u64,
}

struct Page(Registry);

impl Page {
    fn add<C: Collector + Clone + 'static>(&self, collector: C) -> prometheus::Result<C> {
        self.0.register(Box::new(collector.clone())).map(|()| collector)
    }

    fn counter(&self, name: &str, help: &str, value: u64) -> prometheus::Result<()> {
        self.add(IntCounter::with_opts(about(name, help))?).map(|counter| counter.inc_by(value))
    }

    fn counters<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([&'a str; N], u64)>,
    ) -> prometheus::Result<()> {
        let counters = self.add(IntCounterVec::new(about(name, help), &labels)?)?;
        values.into_iter().for_each(|(labels, value)| counters.with_label_values(&labels).inc_by(value));
        Ok(())
    }

    fn gauges<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) -> prometheus::Result<()> {
        let gauges = self.add(GaugeVec::new(about(name, help), &labels)?)?;
        values.into_iter().for_each(|(labels, value)| gauges.with_label_values(&labels).set(value));
        Ok(())
    }
}

fn about(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("outrigger")
}

impl Snapshot {
    /// In Prometheus's text format.
    pub fn render(&self) -> prometheus::Result<String> {
        let page = Page(Registry::new());
        page.add(self.metrics.durations.flushed.clone())?;
        page.add(self.metrics.ages.flushed.clone())?;
        #[cfg(target_os = "linux")]
        page.0.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        self.add_counters(&page)?;
        self.add_gauges(&page)?;
        self.add_partitions(&page)?;
        TextEncoder::new().encode_to_string(&page.0.gather())
    }

    fn add_counters(&self, page: &Page) -> prometheus::Result<()> {
        let Counts { settled, commits, messages: counts } = &self.counts;
        let settled = settled
            .iter()
            .flat_map(|(topic, settled)| settled.by_name().map(|(outcome, count)| ([&**topic, outcome], count)));
        page.counters("records_settled_total", "Records settled.", ["topic", "outcome"], settled)?;
        let Requests { done, rejected, later, failed } = self.metrics.requests;
        let requests = [(["done"], done), (["rejected"], rejected), (["later"], later), (["failed"], failed)];
        page.counters("requests_total", "Requests, by the class of their answer.", ["class"], requests)?;
        let answers = self.metrics.answers.iter().flat_map(|(topic, counts)| {
            counts
                .iter()
                .map(|(status, &count)| ([&**topic, status.as_ref().map_or("none", StatusCode::as_str)], count))
        });
        page.counters("answers_total", "Requests, by topic and status code.", ["topic", "code"], answers)?;
        let dead_letters =
            Reason::ALL.map(|reason| ([reason.name()], counts.dead_letters.get(&reason).copied().unwrap_or(0)));
        page.counters("dead_letters_total", "Messages dead-lettered.", ["reason"], dead_letters)?;
        let Lookups { found, unusable, failed } = self.lookups;
        let lookups = [(["found"], found), (["unusable"], unusable), (["failed"], failed)];
        page.counters("schema_lookups_total", "Lookups in the schema registry.", ["result"], lookups)?;
        let commits = [(["accepted"], commits.accepted), (["refused"], commits.refused)];
        page.counters("commits_total", "Commits, by the broker's answer.", ["result"], commits)?;
        let Rebalances { assigned, revoked, lost } = self.metrics.rebalances;
        let rebalances = [(["assigned"], assigned), (["revoked"], revoked), (["lost"], lost)];
        page.counters("rebalances_total", "Changes of the assignment.", ["kind"], rebalances)?;
        [
            ("outages_total", "Outages of the app, of a topic's decoding, or of replies.", counts.outages),
            ("dead_letter_failures_total", "Failed writes of a message's dead letters.", counts.dead_letter_failures),
            ("replies_total", "Replies that Kafka has taken.", counts.replies),
            ("reply_failures_total", "Failed writes of a message's replies.", counts.reply_failures),
            ("decode_failures_total", "Messages found undecodable or too large.", counts.decode_failures),
            ("late_answers_total", "Answers for messages that were no longer ours to settle.", counts.late_answers),
            ("expired_records_total", "Offsets that retention removed before they were read.", self.expired_records),
            ("published_messages_total", "Messages sent through publish.listen.", self.published_messages),
            (
                "log_lines_dropped_total",
                "Log lines dropped while standard error was full.",
                super::stderr::dropped_lines(),
            ),
        ]
        .into_iter()
        .try_for_each(|(name, help, value)| page.counter(name, help, value))
    }

    fn add_gauges(&self, page: &Page) -> prometheus::Result<()> {
        let of_apps = |value: fn(&EndpointStatus) -> f64| {
            self.apps.iter().map(move |(url, status)| ([url.as_str()], value(status)))
        };
        page.gauges(
            "app_available",
            "0 during an outage, and until the app is first up.",
            ["url"],
            of_apps(|app| app.available.into()),
        )?;
        page.gauges(
            "concurrency_limit",
            "The working limit on requests in flight.",
            ["url"],
            of_apps(|app| app.limit as f64),
        )?;
        let is_available = |dependency| f64::from(self.outages.iter().all(|(_, outage)| outage.of != dependency));
        page.gauges("build_info", "The version.", ["version"], [([env!("CARGO_PKG_VERSION")], 1.0)])?;
        [
            (
                "requests_in_flight",
                "Open requests.",
                self.apps.iter().map(|(_, app)| app.in_flight).sum::<usize>() as f64,
            ),
            ("partial_messages", "Messages that lack chunks.", self.partial_messages as f64),
            ("buffered_bytes", "Bytes of the buffer that pending messages take.", self.buffered_bytes as f64),
            ("spilled_bytes", "Bytes in spill files.", self.spilled_bytes as f64),
            ("assigned_partitions", "Partitions that this member owns.", self.partitions.len() as f64),
            ("kafka_available", "Whether the brokers answered the last question.", self.kafka_available.into()),
            ("registry_available", "0 while lookups in the schema registry fail.", is_available(Dependency::Registry)),
            (
                "replies_available",
                "0 while replies or transactions cannot be written.",
                is_available(Dependency::Replies),
            ),
            ("reply_bytes", "Bytes of replies that wait to be written.", self.counts.messages.reply_bytes as f64),
            ("group_joined", "Whether this sidecar is a member of its group.", self.joined.into()),
            ("paused", "Whether an operator or workers.paused has stopped delivery.", self.paused.into()),
            ("draining", "Whether a drain has begun.", matches!(self.state, State::Draining | State::Drained).into()),
        ]
        .into_iter()
        .try_for_each(|(name, help, value)| page.gauges(name, help, [], [([], value)]))
    }

    fn add_partitions(&self, page: &Page) -> prometheus::Result<()> {
        let numbers: Vec<_> =
            self.partitions.iter().map(|partition| partition.topic_partition.partition.to_string()).collect();
        let add = |name, help, value: fn(&PartitionStatus) -> Option<f64>| {
            let values = self.partitions.iter().zip(&numbers);
            page.gauges(
                name,
                help,
                ["topic", "partition"],
                values.filter_map(|(status, number)| Some(([&*status.topic_partition.topic, number], value(status)?))),
            )
        };
        add("committed_offset", "The offset that the broker last accepted.", |status| Some(status.committed? as f64))?;
        add("lag_records", "The log's end minus the committed offset.", |status| Some(status.lag? as f64))?;
        add("delayed", "Whether only workers.delay holds the commit.", |status| Some(status.is_delayed.into()))?;
        add("pending_records", "Records read and not settled.", |status| Some(status.pending as f64))?;
        add("oldest_pending_age_seconds", "Time since the record that holds the commit was read.", |status| {
            Some(status.oldest.as_ref().map_or(0.0, |oldest| oldest.age.as_secs_f64()))
        })
    }
}
