//! The producer that writes in transactions. All of its calls block.
//!
//! rdkafka's safe producer takes a group's membership only from its own consumer, and its lists have no leader epochs. So this
//! too goes through the bindings.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rdkafka::bindings as rd;

use super::connector::Connector;
use super::consumer::Membership;
use super::link::{Acks, Link};
use super::native::{Code, Error, List, millis};
use super::producer::{GATHERING, Sending, batch_size_within};
use super::properties::{Kind, client_id, transaction_timeout};
use super::topics::TopicConfig;
use crate::engine::Commit;
use crate::telemetry::may_log;

/// One of librdkafka's calls that take a timeout.
type Call = unsafe extern "C" fn(*mut rd::rd_kafka_t, i32) -> *mut rd::rd_kafka_error_t;

/// Lets a call that does keep to its timeout give its own error.
const GRACE: Duration = Duration::from_secs(1);

pub struct Transactor {
    connector: Arc<Connector>,
    id: String,
    timeout: Duration,
    /// It suits every topic that has been written to.
    batch_size: u64,
    link: Option<Arc<Link>>,
    /// A call that has timed out goes on in the background, and must be made again before any other.
    unfinished: Option<Call>,
    began_at: Option<Instant>,
}

/// The same after a restart in the same pod, which then ends the transaction that the crash has left open.
fn usual_id(connector: &Connector) -> String {
    format!("{}.{}", connector.group(), client_id(connector.kafka()))
}

impl Transactor {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self {
            id: usual_id(&connector),
            timeout: transaction_timeout(connector.kafka()),
            batch_size: batch_size_within(TopicConfig::ASSUMED),
            link: None,
            unfinished: None,
            began_at: None,
            connector,
        }
    }

    /// Whether the cluster lets this user write in transactions. It disturbs no sidecar that is running.
    pub fn check(connector: Arc<Connector>) -> Result<(), Error> {
        Self { id: format!("{}.check", usual_id(&connector)), ..Self::new(connector) }.start()
    }

    /// Ends any transaction that is open under its id.
    pub fn start(&mut self) -> Result<(), Error> {
        self.connect().map(drop)
    }

    fn connect(&mut self) -> Result<Arc<Link>, Error> {
        let generation = self.connector.generation();
        if self.link.as_ref().is_some_and(|link| link.generation != generation || link.client.fatal_error().is_some()) {
            self.disconnect();
        }
        let link = match &self.link {
            Some(link) => link.clone(),
            None => {
                let batch_size = self.batch_size.to_string();
                let fixed = [("transactional.id", &*self.id), ("batch.size", &batch_size)];
                let link = Link::start(
                    self.connector.client(Kind::Transactor, &[GATHERING], &fixed)?,
                    generation,
                    Acks::Gathered,
                )?;
                self.unfinished = Some(rd::rd_kafka_init_transactions);
                self.link.insert(link).clone()
            }
        };
        self.unfinished.take().map_or(Ok(()), |call| self.call(call))?;
        Ok(link)
    }

    /// The next link ends whatever this one has left open.
    pub fn disconnect(&mut self) {
        let Some(link) = self.link.take() else { return };
        link.purge();
        self.unfinished = None;
        let is_fenced = link.client.fatal_error().is_some_and(|error| error.code == Code::RD_KAFKA_RESP_ERR__FENCED);
        // The coordinator itself fences only a transaction that has timed out.
        if is_fenced && self.began_at.take().is_some_and(|began_at| began_at.elapsed() < self.timeout) {
            self.id = format!("{}.{:08x}", usual_id(&self.connector), fastrand::u32(..));
            tracing::warn!(
                transactional_id = self.id,
                "another sidecar of this group has the same client.id, so this one takes another transactional id"
            );
        }
    }

    /// After an error that cannot be waited out, the link is given up.
    fn call(&mut self, call: Call) -> Result<(), Error> {
        let link = self.link()?;
        // SAFETY: the handle is valid, and the error is ours.
        let (result, may_go_on) = unsafe {
            let error = call(link.client.ptr(), millis(self.timeout));
            let may_go_on = rd::rd_kafka_error_is_retriable(error) != 0;
            (Error::check_owned(error), may_go_on)
        };
        match result {
            Err(_) if may_go_on => self.unfinished = Some(call),
            Err(_) => self.disconnect(),
            Ok(()) => {}
        }
        result.map_err(|error| self.explain(&link, error))
    }

    fn link(&self) -> Result<Arc<Link>, Error> {
        self.link.clone().ok_or_else(|| Error::new("no transaction is open"))
    }

    fn explain(&self, link: &Link, error: Error) -> Error {
        let error = link.client.explain(link.client.mask(error));
        let text = match error.code {
            Code::RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
                format!("not authorized: the right to write the transactional id {} is missing", self.id)
            }
            _ if error.is_silence() => format!(
                "a transaction has had no answer in time (do the brokers meet transaction.state.log.replication.factor?): {error}"
            ),
            _ => format!("a transaction has failed: {error}"),
        };
        Error { text, ..error }
    }

    /// What these send from now on is part of it. `commit` or `abort` follows.
    pub fn begin(&mut self, sendings: &mut [&mut Sending]) -> Result<(), Error> {
        let smallest = sendings.iter().map(|sending| batch_size_within(sending.config)).min();
        if let Some(smallest) = smallest.filter(|&smallest| smallest < self.batch_size) {
            self.batch_size = smallest;
            self.disconnect();
        }
        let link = self.connect()?;
        self.began_at = Some(Instant::now());
        // SAFETY: the handle is valid, and the error is ours.
        let begun = unsafe { Error::check_owned(rd::rd_kafka_begin_transaction(link.client.ptr())) };
        begun.inspect_err(|_| self.disconnect()).map_err(|error| self.explain(&link, error))?;
        sendings.iter_mut().for_each(|sending| sending.join_transaction(link.clone()));
        Ok(())
    }

    /// librdkafka ignores this call's timeout while it waits for the group's coordinator, and may wait for ever for one that has
    /// left the cluster. So the call is made on a thread that can be left behind, with its link.
    pub fn add_commits(&mut self, commits: &[&Commit], membership: &Membership) -> Result<(), Error> {
        let (link, timeout, (report, answer)) = (self.link()?, self.timeout, mpsc::channel());
        let commits: Vec<Commit> = commits.iter().copied().cloned().collect();
        let (own_link, membership) = (link.clone(), membership.clone());
        let call = move || drop(report.send(send_offsets(&own_link, &commits, &membership, timeout)));
        std::thread::Builder::new().spawn(call).map_err(|error| Error::new(error.to_string()))?;
        let Ok(added) = answer.recv_timeout(timeout + GRACE) else {
            self.disconnect();
            return Err(Error::new("a transaction is given up, as the group's coordinator does not take its offsets"));
        };
        added.map_err(|error| self.explain(&link, error))
    }

    /// Waits for as long as the coordinator is away. After an error it may or may not be committed: the group's commits tell.
    pub fn commit(&mut self) -> Result<(), Error> {
        loop {
            let result = self.call(rd::rd_kafka_commit_transaction);
            let has_credentials = self.link.as_ref().is_some_and(|link| link.generation == self.connector.generation());
            match (result, self.unfinished.take()) {
                (Err(error), Some(_)) if has_credentials && may_log("commit waits") => tracing::warn!("{error}"),
                (Err(_), Some(_)) if has_credentials => {}
                (result, _) => return result,
            }
        }
    }

    /// If it fails, the next `begin` makes up for it.
    pub fn abort(&mut self) {
        if self.call(rd::rd_kafka_abort_transaction).is_err()
            && let Some(link) = &self.link
        {
            link.purge();
        }
    }
}

fn send_offsets(link: &Link, commits: &[Commit], membership: &Membership, timeout: Duration) -> Result<(), Error> {
    let list = List::of(commits.iter().map(|commit| (&*commit.topic_partition, commit.bookmark, &*commit.metadata)))?;
    // SAFETY: the list and the membership are copied, and the error is ours.
    unsafe {
        let (client, timeout) = (link.client.ptr(), millis(timeout));
        Error::check_owned(rd::rd_kafka_send_offsets_to_transaction(client, list.ptr(), membership.0.ptr(), timeout))
    }
}
