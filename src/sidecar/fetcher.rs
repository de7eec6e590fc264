//! The consumer that only fetches. It is made anew whenever another size of fetch is wanted or credentials are replaced,
//! which takes no rebalance.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::event::{Event, Model, waker};
use super::steering::{Change, Steering};
use crate::blocking::blocking;
use crate::engine::Time;
use crate::kafka::{self, Connector, Consumer};
use crate::prefetch::QUEUE_RECORDS;
use crate::telemetry::may_log;

const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Fetcher {
    connector: Arc<Connector>,
    events: UnboundedSender<Event>,
    is_wanted: bool,
    present: Option<(Steering, Model)>,
    is_being_made: bool,
    not_before: Time,
}

impl Fetcher {
    pub fn new(connector: Arc<Connector>, events: UnboundedSender<Event>) -> Self {
        Self { connector, events, is_wanted: false, present: None, is_being_made: false, not_before: Time::ZERO }
    }

    /// Ends the present consumer, and says whether there should be one from now on.
    pub fn reset(&mut self, is_wanted: bool) {
        self.present = None;
        self.is_wanted = is_wanted;
    }

    pub fn consumer(&self) -> Option<&Arc<Consumer>> {
        self.present.as_ref().map(|(steering, _)| steering.consumer())
    }

    /// The consumer, if its queue holds only what is wanted.
    pub fn settled(&self) -> Option<&Arc<Consumer>> {
        self.consumer().filter(|_| self.present.as_ref().is_some_and(|(steering, _)| steering.is_settled()))
    }

    /// With no consumer it is needless: a new one starts from how things stand then.
    pub fn change(&mut self, change: Change) {
        if let Some((steering, _)) = &mut self.present {
            steering.push(change);
        }
    }

    /// Has the changes so far made, and a new consumer if the present one is outdated.
    pub fn steer(&mut self, fetch_size: u64, now: Time) {
        let wanted = Model { fetch_size, credentials: self.connector.generation() };
        if let Some((steering, model)) = &mut self.present {
            steering.begin(&self.events);
            if *model == wanted {
                return;
            }
        }
        if self.is_wanted && !self.is_being_made && now >= self.not_before {
            self.is_being_made = true;
            let (connector, events) = (self.connector.clone(), self.events.clone());
            tokio::spawn(blocking(move || {
                let made = Consumer::fetcher(&connector, fetch_size, QUEUE_RECORDS, waker(&events));
                let _ended = events.send(Event::FetcherMade(wanted, made.map(Arc::new)));
            }));
        }
    }

    pub fn steered(&mut self, consumer: &Arc<Consumer>) -> bool {
        self.present.as_mut().is_some_and(|(steering, _)| steering.finish(consumer))
    }

    /// True if this consumer has taken over.
    pub fn made(&mut self, model: Model, made: Result<Arc<Consumer>, kafka::Error>, now: Time) -> bool {
        self.is_being_made = false;
        match made {
            Ok(consumer) if self.is_wanted => {
                tracing::debug!(bytes = model.fetch_size, "the size of a fetch");
                self.present = Some((Steering::new(consumer), model));
                return true;
            }
            Err(error) if may_log("no fetcher") => tracing::error!(%error, "cannot make a Kafka client to fetch with"),
            _ => {}
        }
        self.not_before = if self.is_wanted { now + RETRY_PAUSE } else { now };
        false
    }
}
