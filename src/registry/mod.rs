//! The schema registry. Each schema is looked up once, however many records wait for it, and nothing waits for a lookup.

mod api;
mod cache;
mod client;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, Semaphore};

use crate::config::{Schemas, Url};
use crate::lock;
use crate::schema::{Schema, SchemaId, Side, Source};
use crate::telemetry::{Lookups, may_log};
use api::Api;
use cache::{Cache, Life};
use client::{Client, Failure};

/// In bytes of schemas' text.
const CACHE_SIZE: usize = 8 << 20;
/// How long it is believed that a schema is unknown, or that one is its subject's latest.
const FRESH_FOR: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 4;
const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const TROUBLE_LAPSES: Duration = Duration::from_secs(60);
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(300);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Wanted {
    pub topic: Arc<str>,
    pub side: Side,
    /// `None` for the subject's latest.
    pub id: Option<SchemaId>,
}

/// A schema, or why there is none.
type Outcome = Result<Arc<Schema>, Arc<str>>;

pub enum Found {
    Settled(Outcome),
    /// The number of the lookup that is under way. When it ends, ask again.
    Pending(u64),
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("{0}")]
    NoSchema(Arc<str>),
    #[error("the schema registry cannot be used: {0}")]
    Unavailable(Arc<str>),
}

/// Lookups have failed since the last one that was answered.
struct Trouble {
    latest: Arc<str>,
    since: Instant,
    wait: Duration,
    /// When the latest failure's wait ends.
    until: Instant,
}

struct State {
    cache: Cache<Wanted, Outcome>,
    pending: HashMap<Wanted, u64>,
    /// The numbers in `pending`, each with whether it has failed and only waits before it ends.
    open: HashMap<u64, bool>,
    begun: u64,
    trouble: Option<Trouble>,
    counts: Lookups,
}

pub struct Registry {
    settings: Arc<Schemas>,
    state: Mutex<State>,
    turns: Semaphore,
    /// The URL that answered last, and is asked first.
    preferred: AtomicUsize,
    changed: Notify,
    on_end: Box<dyn Fn(u64) + Send + Sync>,
}

impl State {
    /// A failure says nothing of the registry once nobody has asked it for a while.
    fn forget_lapsed_trouble(&mut self, now: Instant) {
        self.trouble.take_if(|trouble| now >= trouble.until + TROUBLE_LAPSES);
    }
}

impl Wanted {
    fn latest(topic: &str) -> Self {
        Self { topic: topic.into(), side: Side::Value, id: None }
    }

    fn subject(&self) -> String {
        format!("{}-{}", self.topic, self.side.name())
    }

    fn name(&self) -> String {
        self.id.map_or_else(|| format!("for {}", self.subject()), |id| id.to_string())
    }
}

impl Registry {
    /// `None` without `schemas.url`. `on_end` hears the number of each lookup that has ended, well or not.
    pub fn new(settings: &Schemas, on_end: impl Fn(u64) + Send + Sync + 'static) -> Option<Arc<Self>> {
        settings.url.first()?;
        let (cache, pending, open) = (Cache::new(CACHE_SIZE), HashMap::new(), HashMap::new());
        Some(Arc::new(Self {
            settings: Arc::new(settings.clone()),
            state: Mutex::new(State { cache, pending, open, begun: 0, trouble: None, counts: Lookups::default() }),
            turns: Semaphore::new(AT_ONCE),
            preferred: AtomicUsize::new(0),
            changed: Notify::new(),
            on_end: Box::new(on_end),
        }))
    }

    /// Begins a lookup if that is needed.
    pub fn get(self: &Arc<Self>, wanted: &Wanted) -> Found {
        let mut state = lock(&self.state);
        if let Some((outcome, true)) = state.cache.get(wanted) {
            return Found::Settled(outcome.clone());
        }
        state.forget_lapsed_trouble(Instant::now());
        let State { pending, open, begun, .. } = &mut *state;
        Found::Pending(*pending.entry(wanted.clone()).or_insert_with(|| {
            *begun += 1;
            open.insert(*begun, false);
            tokio::spawn(self.clone().look_up(wanted.clone(), *begun));
            *begun
        }))
    }

    pub fn is_pending(&self, lookup: u64) -> bool {
        lock(&self.state).open.contains_key(&lookup)
    }

    /// The latest schema of a topic's values. While the registry is away, the one that was last known serves.
    pub async fn latest(self: &Arc<Self>, topic: &str) -> Result<Arc<Schema>, LookupError> {
        let wanted = Wanted::latest(topic);
        loop {
            let changed = self.changed.notified();
            let lookup = match self.get(&wanted) {
                Found::Settled(outcome) => return outcome.map_err(LookupError::NoSchema),
                Found::Pending(lookup) => lookup,
            };
            {
                let State { cache, trouble, open, .. } = &mut *lock(&self.state);
                let is_hopeless = open.get(&lookup) == Some(&true) || self.turns.available_permits() == 0;
                match (trouble, cache.get(&wanted)) {
                    (Some(_), Some((Ok(schema), _))) => return Ok(schema.clone()),
                    (Some(trouble), _) if is_hopeless => return Err(LookupError::Unavailable(trouble.latest.clone())),
                    _ => {}
                }
            }
            changed.await;
        }
    }

    /// The latest failure, and for how long lookups have failed. It is `None` once nothing asks any more.
    pub fn trouble(&self) -> Option<(Arc<str>, Duration)> {
        let mut state = lock(&self.state);
        state.forget_lapsed_trouble(Instant::now());
        state.trouble.as_ref().map(|trouble| (trouble.latest.clone(), trouble.since.elapsed()))
    }

    pub fn counts(&self) -> Lookups {
        lock(&self.state).counts
    }

    async fn look_up(self: Arc<Self>, wanted: Wanted, number: u64) {
        let turn = self.turns.acquire().await;
        match self.ask_each(&wanted).await {
            Ok((schema, size)) => self.settle(&wanted, Ok(Arc::new(schema)), size),
            Err(Failure::Unknown) => {
                self.settle(&wanted, Err(format!("the registry has no schema {}", wanted.name())), 0)
            }
            Err(Failure::Unusable(why)) => {
                let why = crate::excerpt(&why, 300);
                self.settle(&wanted, Err(format!("the schema {} cannot be used: {why}", wanted.name())), 0)
            }
            Err(Failure::Unavailable(error, asked)) => {
                // Keeping its turn for a while spares the registry, however many schemas are wanted.
                let with_turn = asked.unwrap_or_default().clamp(FIRST_WAIT, LONGEST_ASKED_WAIT);
                let until = self.note_trouble(number, format!("{error:#}").into(), with_turn);
                self.changed.notify_waiters();
                tokio::time::sleep(with_turn).await;
                drop(turn);
                tokio::time::sleep_until(until.into()).await;
            }
        }
        {
            let mut state = lock(&self.state);
            state.pending.remove(&wanted);
            state.open.remove(&number);
        }
        self.changed.notify_waiters();
        (self.on_end)(number);
    }

    fn settle(&self, wanted: &Wanted, outcome: Result<Arc<Schema>, String>, size: usize) {
        let mut state = lock(&self.state);
        if state.trouble.take().is_some() && may_log("registry answers") {
            tracing::info!("the schema registry answers again");
        }
        *(if outcome.is_ok() { &mut state.counts.found } else { &mut state.counts.unusable }) += 1;
        let life = match (wanted.id, &outcome) {
            (None, _) => Life::Until(Instant::now() + FRESH_FOR),
            (Some(_), Ok(_)) => Life::Endless,
            (Some(_), Err(_)) => Life::Brief(FRESH_FOR),
        };
        state.cache.insert(wanted.clone(), outcome.map_err(Into::into), size, life);
    }

    /// Gives the time at which this lookup may end, and so be made again.
    fn note_trouble(&self, lookup: u64, latest: Arc<str>, least_wait: Duration) -> Instant {
        if may_log("registry unavailable") {
            tracing::error!(error = %latest, "the schema registry cannot be used; records of new schemas wait for it");
        }
        let (mut state, now) = (lock(&self.state), Instant::now());
        let (since, wait) =
            state.trouble.as_ref().map_or((now, FIRST_WAIT), |it| (it.since, LONGEST_WAIT.min(2 * it.wait)));
        let until = now + wait.max(least_wait);
        state.counts.failed += 1;
        state.open.insert(lookup, true);
        state.trouble = Some(Trouble { latest, since, wait, until });
        until
    }

    /// Goes on to the next URL until one answers.
    async fn ask_each(&self, wanted: &Wanted) -> Result<(Schema, usize), Failure> {
        let (urls, mut result) = (&self.settings.url, Err(Failure::Unknown));
        for (index, url) in urls.iter().enumerate().cycle().skip(self.preferred.load(Relaxed)).take(urls.len()) {
            result = match self.ask(url, wanted).await {
                Err(Failure::Unavailable(error, wait)) => {
                    Err(Failure::Unavailable(error.context(url.to_string()), wait))
                }
                answered => {
                    self.preferred.store(index, Relaxed);
                    return answered;
                }
            };
        }
        result
    }

    async fn ask(&self, url: &Url, wanted: &Wanted) -> Result<(Schema, usize), Failure> {
        let api = Api { client: Client::open(&self.settings, url).await?, framing: self.settings.framing() };
        let (id, source): (_, Source) = match wanted.id {
            Some(id) => (id, api.by_id(id, &wanted.subject()).await?),
            None => api.latest(&wanted.subject()).await?,
        };
        let size = source.size();
        let compiled = tokio::task::spawn_blocking(move || Schema::compile(&source, Some(id))).await;
        let schema = compiled.map_err(anyhow::Error::from)?.map_err(|error| Failure::Unusable(format!("{error:#}")))?;
        Ok((schema, size))
    }

    /// Asks one URL for a topic's latest schema. Gives a doubt if it works, but has none that can be used.
    pub async fn examine(&self, url: &Url, topic: &str) -> anyhow::Result<Option<String>> {
        let wanted = Wanted::latest(topic);
        match self.ask(url, &wanted).await {
            Ok(_) => Ok(None),
            Err(Failure::Unknown) => Ok(Some(format!(
                "it has no subject {}, which is fine if producers name their subjects otherwise",
                wanted.subject()
            ))),
            Err(Failure::Unusable(why)) => Ok(Some(format!("{} cannot be used: {why}", wanted.subject()))),
            Err(Failure::Unavailable(error, _)) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_forgotten_when_nothing_has_asked_for_a_while() -> anyhow::Result<()> {
        let url = "http://127.0.0.1:1".parse().map_err(anyhow::Error::msg)?;
        let registry = Registry::new(&Schemas { url: vec![url], ..Schemas::default() }, |_| ());
        let registry = registry.expect("it has a URL");
        let until = registry.note_trouble(1, "down".into(), FIRST_WAIT);

        lock(&registry.state).forget_lapsed_trouble(until + TROUBLE_LAPSES / 2);
        assert!(registry.trouble().is_some());
        lock(&registry.state).forget_lapsed_trouble(until + TROUBLE_LAPSES);
        assert!(registry.trouble().is_none());
        Ok(())
    }
}
