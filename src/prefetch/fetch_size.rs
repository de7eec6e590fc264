//! How many bytes to ask of a broker at once.
//!
//! Small fetches are safe: a fetch counts compressed bytes, and may expand a hundredfold, and each stopped partition keeps
//! its last one. Large ones are quick: each fetch costs some CPU, and a whole round trip. So they start small, grow when
//! that would help and what has come shows that it would fit, and start again when the shelves overflow.

use std::collections::BTreeSet;
use std::time::Duration;

use super::shelf::Item;
use crate::engine::Time;

/// The client fetches until its queue has the bytes of one fetch, or this many records.
pub const QUEUE_RECORDS: u64 = 10_000;

const SMALL: u64 = 128 << 10;
/// With a broker nearby, larger fetches save no more.
const USUAL: u64 = 1280 << 10;
/// More fetches a second than this cost CPU that larger ones would save.
const BUSY_FETCHES: f64 = 25.0;
/// An answer that takes this long comes from afar.
const LONG_WAIT: Duration = Duration::from_millis(10);
/// The least that is watched before a decision.
const WINDOW: Duration = Duration::from_millis(100);
const WINDOW_REFILLS: u32 = 3;
/// How long fetches stay small after an overflow.
const CAUTION: Duration = Duration::from_secs(60);
/// What the client takes for each record, beside what it takes on a shelf.
const CLIENT_OVERHEAD: u64 = 128;

/// What one refill has brought.
#[derive(Default)]
pub(super) struct Refill {
    records: u64,
    value_bytes: u64,
    memory: u64,
    brokers: BTreeSet<i32>,
}

impl Refill {
    pub fn add(&mut self, item: &Item, broker: i32) {
        let Some(record) = item.record() else { return };
        self.records += 1;
        self.value_bytes += record.value_len() as u64;
        self.memory += item.size() + CLIENT_OVERHEAD;
        self.brokers.insert(broker);
    }

    /// Whether it is large enough for the size of a fetch to have limited it. A log may reach past its last record for other
    /// reasons too, such as a transaction.
    pub fn is_ample(&self, fetch_size: u64) -> bool {
        self.memory >= fetch_size / 4
    }

    pub fn has_filled_queue(&self, fetch_size: u64) -> bool {
        self.value_bytes >= fetch_size || self.records >= QUEUE_RECORDS
    }
}

#[derive(Default)]
struct Window {
    began: Time,
    refills: u32,
    memory: u64,
    /// The memory of the largest refill, for each of its brokers.
    largest: u64,
    /// The long waits for records that lay in Kafka all along.
    waited: Duration,
    waits: u32,
}

pub(super) struct FetchSize {
    room: u64,
    is_fixed: bool,
    /// That of the present client.
    present: u64,
    wanted: u64,
    brokers: BTreeSet<i32>,
    window: Window,
    /// Since when refills have found nothing.
    empty_since: Option<Time>,
    cautious_until: Time,
}

impl FetchSize {
    pub fn new(room: u64, fixed: Option<u64>) -> Self {
        let size = fixed.unwrap_or(SMALL);
        Self {
            room,
            is_fixed: fixed.is_some(),
            present: size,
            wanted: size,
            brokers: BTreeSet::new(),
            window: Window::default(),
            empty_since: None,
            cautious_until: Time::ZERO,
        }
    }

    pub fn present(&self) -> u64 {
        self.present
    }

    pub fn wanted(&self) -> u64 {
        self.wanted
    }

    /// A client with this size has taken over.
    pub fn start(&mut self, size: u64, now: Time) {
        self.present = size;
        self.window = Window { began: now, ..Window::default() };
        self.empty_since = None;
    }

    pub fn note_overflow(&mut self, now: Time) {
        if !self.is_fixed {
            self.wanted = SMALL;
            self.cautious_until = now + CAUTION;
        }
    }

    /// `has_left_more` says that the broker has more of a partition that it brought. `stopped` counts the partitions that
    /// the engine takes nothing of.
    pub fn note_refill(&mut self, refill: &Refill, has_left_more: bool, stopped: u64, now: Time) {
        if refill.records == 0 {
            self.empty_since.get_or_insert(now);
            return;
        }
        let (wait, window) = (now - self.empty_since.take().unwrap_or(now), &mut self.window);
        window.refills += 1;
        window.memory += refill.memory;
        window.largest = window.largest.max(refill.memory / refill.brokers.len() as u64);
        if has_left_more && wait >= LONG_WAIT {
            window.waited += wait;
            window.waits += 1;
        }
        self.brokers.extend(&refill.brokers);
        let has_seen_enough = window.refills >= WINDOW_REFILLS && now >= window.began + WINDOW;
        // One or two long waits may be chance, so it watches on until there is a third or they weigh little.
        let is_unsure = window.waits < WINDOW_REFILLS && window.waited > (now - window.began) / 2;
        if has_seen_enough && !is_unsure {
            let size = self.useful_size(now).min(self.safe_size(stopped));
            // A change takes new connections, so a small gain is not worth it.
            if !self.is_fixed && now >= self.cautious_until && size >= self.present + self.present / 2 {
                self.wanted = size;
            }
            self.window = Window { began: now, ..Window::default() };
        }
    }

    fn useful_size(&self, now: Time) -> u64 {
        let elapsed = now - self.window.began;
        if self.window.waited > elapsed / 2 {
            self.room / 3 / self.brokers.len() as u64
        } else if self.window.memory as f64 > BUSY_FETCHES * elapsed.as_secs_f64() * self.present as f64 {
            USUAL
        } else {
            self.present
        }
    }

    /// Half the room must take one refill from every broker, expanded as the recent ones were, and also one fetch for
    /// each stopped partition.
    fn safe_size(&self, stopped: u64) -> u64 {
        let expansion = self.window.largest as f64 / self.present as f64;
        let fetches = (expansion * self.brokers.len() as f64).max(expansion.min(1.0) * stopped as f64);
        (self.room as f64 / 2.0 / fetches) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// A broker that answers each fetch in full after this time, with bytes that expand so many times.
    struct Broker {
        millis: u64,
        expansion: u64,
        /// The time goes by in the app, and not on the way.
        app_is_slow: bool,
    }

    const NEAR: Broker = Broker { millis: 2, expansion: 1, app_is_slow: false };

    fn size_after(sizes: &mut FetchSize, fetches: u32, broker: &Broker, stopped: u64) -> u64 {
        let mut now = sizes.window.began;
        for _ in 0..fetches {
            if !broker.app_is_slow {
                sizes.note_refill(&Refill::default(), false, stopped, now);
            }
            now += Duration::from_millis(broker.millis);
            let memory = sizes.present() * broker.expansion;
            let refill = Refill { records: 1, value_bytes: memory, memory, brokers: [1].into() };
            sizes.note_refill(&refill, true, stopped, now);
            if sizes.wanted() != sizes.present() {
                sizes.start(sizes.wanted(), now);
            }
        }
        sizes.present()
    }

    #[test]
    fn it_fits_the_rate_the_round_trip_the_compression_and_the_stopped_partitions() {
        let size = |broker, stopped| size_after(&mut FetchSize::new(24 * MIB, None), 200, &broker, stopped);
        assert_eq!(size(Broker { millis: 100, app_is_slow: true, ..NEAR }, 0), SMALL);
        assert_eq!(size(NEAR, 0), USUAL);
        assert_eq!(size(Broker { millis: 50, ..NEAR }, 0), 8 * MIB);
        assert_eq!(size(Broker { millis: 50, expansion: 6, ..NEAR }, 0), 2 * MIB);
        assert_eq!(size(Broker { expansion: 100, ..NEAR }, 0), SMALL);
        assert_eq!(size(NEAR, 48), MIB / 4);
    }

    #[test]
    fn an_overflow_keeps_it_small_for_a_while_unless_the_user_has_fixed_it() {
        for (fixed, sizes_then) in [(None, [SMALL, USUAL]), (Some(MIB), [MIB, MIB])] {
            let mut sizes = FetchSize::new(24 * MIB, fixed);
            size_after(&mut sizes, 200, &NEAR, 0);
            sizes.note_overflow(sizes.window.began);
            assert_eq!([20_000, 20_000].map(|fetches| size_after(&mut sizes, fetches, &NEAR, 0)), sizes_then);
        }
    }
}
