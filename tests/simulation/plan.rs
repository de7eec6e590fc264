//! What a seed decides before the clock starts: the settings and the log.

use std::time::Duration;

use fastrand::Rng;
use outrigger::app::Routes;
use outrigger::engine::{GiveUp, Ordering, Rules};
use outrigger::payload::{Encoding, Record};
use serde_json::json;

/// Records are produced and faults happen until this time.
pub const HEALED: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    Good,
    /// The app never takes these.
    Rejected,
    SurelyRejected,
    Failing,
    Hanging,
    /// The app dies of it, and starts again.
    Killing,
    /// The app takes it, and the topic refuses its replies.
    Unwritable,
    /// It lacks a chunk, or its checksum is wrong.
    Broken,
}

impl Nature {
    pub fn is_refused(self) -> bool {
        !matches!(self, Self::Good | Self::Broken)
    }
}

pub struct Message {
    pub partition: usize,
    pub key: Option<u8>,
    pub body: Vec<u8>,
    pub nature: Nature,
    /// The endpoint; `None` if it is dropped.
    pub route: Option<usize>,
    pub chunked: bool,
    /// How many the app answers it with.
    pub replies: u8,
    /// The message before it in its lane.
    pub after: Option<usize>,
}

pub struct Entry {
    pub record: Record,
    pub message: usize,
    /// The same chunk lies earlier in the log.
    pub repeat: bool,
    pub produced_at: Duration,
}

pub struct Log {
    pub entries: Vec<Entry>,
    /// Past the last record if a transaction marker follows it.
    pub end: i64,
}

pub struct Plan {
    pub rules: Rules,
    pub has_replies: bool,
    pub nodes: usize,
    pub metadata_limit: usize,
    pub prefetch_room: u64,
    pub fetch_size: u64,
    pub messages: Vec<Message>,
    pub logs: Vec<Log>,
}

/// What one partition's messages are like.
struct Mix {
    keys: u8,
    bad_in_100: u8,
    chunked_in_100: u8,
    /// The app rejects every message of a quarter of the keys.
    refuses_a_tenant: bool,
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn millis(random: &mut Rng, choices: &[u64]) -> Duration {
    Duration::from_millis(pick(random, choices))
}

fn rules(random: &mut Rng) -> Rules {
    let batch_records = pick(random, &[1, 1, 4, 50]);
    Rules {
        ordering: pick(random, &[Ordering::Key, Ordering::Key, Ordering::Partition, Ordering::None]),
        endpoints: pick(random, &[1, 1, 2, 3]),
        concurrency: pick(random, &[1, 2, 8, 64]),
        timeout: crate::app::TIMEOUT,
        rate_limit: pick(random, &[None, None, None, Some(200.0)]),
        min_concurrency: 1,
        group_rate_limit: None,
        delay: millis(random, &[0, 0, 0, 2500]),
        max_in_flight_size: pick(random, &[3000, 64 << 20]),
        batch_records,
        batch_size: pick(random, &[4096, 1 << 20]),
        linger: if batch_records > 1 { millis(random, &[0, 0, 20]) } else { Duration::ZERO },
        attempts: pick(random, &[1, 3, 10]),
        backoff: millis(random, &[10, 500]),
        max_backoff: millis(random, &[1000, 8000]),
        outage_after: pick(random, &[1, 3, 10]),
        give_up: pick(random, &[GiveUp::DeadLetter, GiveUp::DeadLetter, GiveUp::Never]),
        buffer_size: pick(random, &[16 << 10, 64 << 10, 16 << 20]),
        partials_size: 4 << 20,
        max_size: 1 << 20,
        chunk_timeout: Duration::from_secs(pick(random, &[45, 120])),
        chunk_ids_repeat: false,
        commits: true,
        exactly_once: false,
        commit_interval: millis(random, &[200, 1000, 5000]),
        drain_timeout: millis(random, &[500, 3000]),
    }
}

impl Plan {
    pub fn new(random: &mut Rng) -> Self {
        let mut rules = rules(random);
        // Now and then, enough scattered pending offsets to fill a ledger.
        let (count, partitions) =
            if random.u32(..400) == 0 { (15_000, 1) } else { (random.usize(10..120), random.usize(1..4)) };
        if count > 1000 {
            rules = Rules { buffer_size: 16 << 20, concurrency: 64, rate_limit: None, outage_after: 10, ..rules };
        }
        let has_replies = random.bool();
        rules.exactly_once = has_replies && random.bool();
        let metadata_limit = pick(random, &[4096, 4096, 4096, 4096, 40, 0]);
        let (prefetch_room, fetch_size) = pick(random, &[(10_000, 500), (50_000, 5000), (4 << 20, 128 << 10)]);
        let mut plan = Self {
            rules,
            has_replies,
            nodes: random.usize(1..4),
            metadata_limit,
            prefetch_room,
            fetch_size,
            messages: Vec::new(),
            logs: Vec::new(),
        };
        for partition in 0..partitions {
            plan.add_log(random, partition, count);
        }
        plan
    }

    /// Routes that send each message where its `route` header says.
    pub fn routes(&self) -> Routes {
        let url = |endpoint| format!("http://127.0.0.1/{endpoint}");
        let route = |endpoint: usize| json!({"headers": {"route": endpoint.to_string()}, "url": url(endpoint)});
        let mut routes: Vec<_> = (1..self.rules.endpoints).map(route).collect();
        routes.push(json!({"headers": {"route": "drop"}, "drop": true}));
        Routes::new(&serde_json::from_value(json!({"url": url(0), "routes": routes})).unwrap()).unwrap()
    }

    pub fn entry(&self, partition: usize, offset: i64) -> &Entry {
        let entries = &self.logs[partition].entries;
        &entries[entries.partition_point(|entry| entry.record.offset < offset)]
    }

    fn add_log(&mut self, random: &mut Rng, partition: usize, count: usize) {
        let mix = Mix {
            keys: pick(random, &[1, 5, 200]),
            bad_in_100: pick(random, &[0, 3, 20]),
            chunked_in_100: if count > 1000 { 0 } else { pick(random, &[0, 10, 50]) },
            refuses_a_tenant: count <= 1000 && random.u8(..8) == 0,
        };
        let mut placed: Vec<(usize, usize, Record)> = Vec::new();
        for place in 0..count {
            let records = self.add_message(random, partition, &mix);
            let spread = if records.len() > 1 { 60 } else { 1 };
            placed.extend(
                records
                    .into_iter()
                    .map(|record| (10 * place + random.usize(..spread), self.messages.len() - 1, record)),
            );
        }
        placed.sort_by_key(|(place, ..)| *place);
        let (mut offset, mut entries, pace) = (random.i64(0..1000), Vec::<Entry>::new(), pick(random, &[0.0, 0.9]));
        for (place, message, record) in placed {
            let chunked = self.messages[message].chunked;
            let same = |entry: &Entry| {
                entry.message == message && entry.record.header("chunk-index") == record.header("chunk-index")
            };
            let repeat = chunked && entries.iter().any(same);
            let produced_at = HEALED.mul_f64(pace * place as f64 / (10 * count + 60) as f64);
            entries.push(Entry {
                record: record.at(offset, Some(produced_at.as_millis() as i64)),
                message,
                repeat,
                produced_at,
            });
            offset += if random.u8(..10) == 0 { pick(random, &[2, 3, 30_000]) } else { 1 };
        }
        self.link_lanes(&entries);
        self.logs.push(Log { entries, end: offset });
    }

    fn add_message(&mut self, random: &mut Rng, partition: usize, mix: &Mix) -> Vec<Record> {
        let number = self.messages.len();
        let mut body = number.to_be_bytes().to_vec();
        body.resize(pick(random, &[8, 8, 100, 1000, 4000]), number as u8);
        let key = (random.u8(..10) > 0).then(|| random.u8(..mix.keys));
        let chunked = random.u8(..100) < mix.chunked_in_100;
        let natures = [
            Nature::Rejected,
            Nature::SurelyRejected,
            Nature::Failing,
            Nature::Hanging,
            Nature::Killing,
            if self.has_replies { Nature::Unwritable } else { Nature::Failing },
            if chunked { Nature::Broken } else { Nature::Rejected },
        ];
        let nature = match key {
            Some(key) if mix.refuses_a_tenant && key % 4 == 3 => Nature::Rejected,
            _ if random.u8(..100) < mix.bad_in_100 => pick(random, &natures),
            _ => Nature::Good,
        };
        let route = (random.u8(..20) > 0).then(|| random.usize(..self.rules.endpoints));
        let mut headers =
            vec![("number", number.to_string()), ("route", route.map_or("drop".into(), |to| to.to_string()))];
        let value = match random.u8(..5) {
            0 => {
                headers.push(("content-encoding", Encoding::Snappy.name().into()));
                snap::raw::Encoder::new().compress_vec(&body).unwrap()
            }
            _ => body.clone(),
        };
        let replies = if self.has_replies { random.u8((nature == Nature::Unwritable).into()..3) } else { 0 };
        self.messages.push(Message { partition, key, body, nature, route, chunked, replies, after: None });
        let record = |value: &[u8], headers: &[(&str, String)]| {
            let headers = headers.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
            Record::new(key.as_ref().map(std::slice::from_ref), Some(value), headers)
        };
        if !chunked {
            return vec![record(&value, &headers)];
        }
        let pieces: Vec<_> = value.chunks(value.len().div_ceil(random.usize(2..5))).collect();
        let lacks_chunk = nature == Nature::Broken && random.bool();
        let checksum = crc32fast::hash(&value) ^ u32::from(nature == Nature::Broken && !lacks_chunk);
        let chunk = |(index, piece): (usize, &&[u8])| {
            let own = [
                ("chunk-message-id", number.to_string()),
                ("chunk-index", index.to_string()),
                ("chunk-count", pieces.len().to_string()),
                ("chunk-crc32", format!("{checksum:08x}")),
            ];
            record(piece, &[&headers[..], &own].concat())
        };
        let mut records: Vec<_> = pieces.iter().enumerate().map(chunk).collect();
        if lacks_chunk {
            records.remove(random.usize(..records.len()));
        }
        if random.u8(..4) == 0 {
            records.push(records[random.usize(..records.len())].clone());
        }
        records
    }

    /// A chunked message takes the place of the chunk that completes it.
    fn link_lanes(&mut self, entries: &[Entry]) {
        let mut order: Vec<usize> = Vec::new();
        for entry in entries.iter().filter(|entry| !entry.repeat) {
            if self.messages[entry.message].chunked {
                order.retain(|&earlier| earlier != entry.message);
            }
            order.push(entry.message);
        }
        let mut last = std::collections::HashMap::new();
        for number in order {
            let message = &mut self.messages[number];
            let lane = match self.rules.ordering {
                Ordering::Key => message.key,
                Ordering::Partition => Some(0),
                Ordering::None => None,
            };
            if let Some(lane) = lane.filter(|_| message.route.is_some() && message.nature != Nature::Broken) {
                message.after = last.insert(lane, number);
            }
        }
    }
}

/// The message that a record or a parcel belongs to.
pub fn number_of(record: &Record) -> usize {
    str::from_utf8(record.header("number").unwrap()).unwrap().parse().unwrap()
}
