//! The worker pool. A worker is a task with one connection to one endpoint, and one request at a time.

use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, Sleep};

use super::answer;
use super::client::{App, RequestError};
use super::headers::{Scratch, TRACEPARENT};
use super::replies::{Success, unwritable};
use super::spans::{Span, trace_id};
use crate::blocking::blocking;
use crate::engine::{Answer, Class, Failure, Request, Try};
use crate::net::{Collector, Connection, ExchangeError, Outbound, Received};
use crate::payload::dead_letter::MAX_DETAIL;
use crate::payload::{AssemblyError, BLOCK, Body, Store};

/// The replies to a batch are read in memory whole.
const MAX_BATCH_ANSWER: u64 = 64 << 20;

pub struct Answered {
    pub request: Request,
    pub answer: Answer,
    /// `None` if the app sent none.
    pub status: Option<StatusCode>,
    worker: usize,
}

pub struct Workers<E> {
    app: Arc<App>,
    /// For answers with large replies.
    collector: Arc<Collector>,
    answers: UnboundedSender<E>,
    mailboxes: Vec<UnboundedSender<Request>>,
    /// By endpoint. The last to finish goes first, so a quiet topic keeps few connections busy.
    idle: Vec<Vec<usize>>,
}

impl<E: From<Answered> + Send + 'static> Workers<E> {
    /// `max_size` is the limit on a message.
    pub fn new(app: Arc<App>, store: Store, max_size: u64, answers: UnboundedSender<E>) -> Self {
        let most = if app.takes_batches { max_size.min(MAX_BATCH_ANSWER) } else { max_size };
        let collector = Arc::new(Collector::new(store, most));
        Self { idle: vec![Vec::new(); app.targets.len()], app, collector, answers, mailboxes: Vec::new() }
    }

    /// The engine bounds the requests in flight, and with them the workers.
    pub fn send(&mut self, request: Request) {
        let index = self.idle[request.endpoint].pop().unwrap_or_else(|| self.hire());
        // A worker ends only with the runtime.
        let _ended = self.mailboxes[index].send(request);
    }

    pub fn release(&mut self, answered: &Answered) {
        self.idle[answered.request.endpoint].push(answered.worker);
    }

    fn hire(&mut self) -> usize {
        let (mailbox, requests) = unbounded_channel();
        let index = self.mailboxes.len();
        self.mailboxes.push(mailbox);
        let worker = Worker {
            app: self.app.clone(),
            collector: self.collector.clone(),
            connection: None,
            scratch: Scratch::default(),
        };
        tokio::spawn(worker.run(index, requests, self.answers.clone()));
        index
    }
}

struct Worker {
    app: Arc<App>,
    collector: Arc<Collector>,
    connection: Option<Connection>,
    scratch: Scratch,
}

impl Worker {
    async fn run<E: From<Answered>>(
        mut self,
        index: usize,
        mut requests: UnboundedReceiver<Request>,
        answers: UnboundedSender<E>,
    ) {
        // One timer for all requests: moving it later costs next to nothing.
        let mut deadline = Box::pin(tokio::time::sleep(self.app.timeout));
        while let Some(mut request) = self.next_request(&mut requests, deadline.as_mut()).await {
            let span = Span::process(&request, self.app.takes_batches, &self.app.group).map(Box::new);
            let began = tracing::enabled!(tracing::Level::DEBUG).then(Instant::now);
            let (answer, status) = match self.deliver(&request, span.as_deref(), deadline.as_mut()).await {
                Ok(mut received) => {
                    let answer = match answer::refusal(&received) {
                        Some(failure) => Answer::Failed(failure),
                        None if self.wants_replies(&request) => {
                            self.read_replies(&mut request, &mut received, span.as_deref()).await
                        }
                        None => self.app.format.read_success(&request.parcels, &received),
                    };
                    self.scratch.take_back(received.headers);
                    (answer, Some(received.status))
                }
                Err(failure) => (Answer::Failed(failure), None),
            };
            if let Some(began) = began {
                log_try(&request, &answer, status, began.elapsed(), span.as_deref());
            }
            if let Some(span) = span {
                span.end_try(&answer, status);
            }
            if answers.send(Answered { request, answer, status, worker: index }.into()).is_err() {
                return;
            }
        }
    }

    /// Meanwhile lets go of a connection that the app closes, or that has been idle for as long as `app.timeout`.
    async fn next_request(
        &mut self,
        requests: &mut UnboundedReceiver<Request>,
        mut deadline: Pin<&mut Sleep>,
    ) -> Option<Request> {
        poll_fn(|context| {
            let request = requests.poll_recv(context);
            if request.is_pending() {
                self.connection
                    .take_if(|connection| !connection.poll_open(context) || deadline.as_mut().poll(context).is_ready());
            }
            request
        })
        .await
    }

    async fn deliver(
        &mut self,
        request: &Request,
        span: Option<&Span>,
        mut deadline: Pin<&mut Sleep>,
    ) -> Result<Received, Failure> {
        // A kept connection that ends with no answer is tried again, which would let a suspect kill the app twice.
        if request.kind == Try::Suspect {
            self.connection = None;
        }
        let mut has_broken = false;
        loop {
            let mut outbound = match self.encode(request).await {
                Ok(outbound) => outbound,
                Err(RequestError::Unsendable) => {
                    return failed(Class::SurelyRejected, "its headers do not fit in an HTTP request");
                }
                Err(RequestError::Io(error)) => return failed(Class::NotSent, error),
            };
            if let Some(traceparent) = span.and_then(Span::traceparent) {
                outbound.headers_mut().insert(TRACEPARENT, traceparent);
            }
            let app = &*self.app;
            deadline.as_mut().reset(Instant::now() + app.timeout);
            let kept_alive = self.connection.take().filter(Connection::is_open);
            let is_new = kept_alive.is_none();
            let mut connection = match kept_alive {
                Some(connection) => connection,
                None => match until(deadline.as_mut(), Box::pin(app.targets[request.endpoint].connect())).await {
                    Some(Ok(connection)) => connection,
                    _ if has_broken => return failed(Class::Broken, "the app went away before any answer"),
                    Some(Err(error)) => return failed(Class::Unreachable, format_args!("no connection: {error}")),
                    None => return failed(Class::Unreachable, "no connection within app.timeout"),
                },
            };
            let collector = self.wants_replies(request).then_some(&*self.collector);
            let keep = |status: StatusCode| match status.is_success() {
                true if collector.is_some() => BLOCK,
                true => app.format.answer_size(&request.parcels),
                false => MAX_DETAIL,
            };
            match connection.exchange(outbound, keep, collector, deadline.as_mut()).await {
                Ok(received) => {
                    self.connection = Some(connection);
                    return Ok(received);
                }
                // The app may have closed it just as we used it.
                Err(ExchangeError::NoAnswer(_)) if !is_new => has_broken = true,
                Err(error) => return failed_exchange(error),
            }
        }
    }

    fn wants_replies(&self, request: &Request) -> bool {
        request.parcels.iter().any(|parcel| self.app.destinations.takes_replies_to(parcel))
    }

    async fn read_replies(&mut self, request: &mut Request, received: &mut Received, span: Option<&Span>) -> Answer {
        let store = received.collected.is_some().then(|| self.collector.store.clone());
        let body = received.collected.take().unwrap_or_else(|| Body::Memory(take(&mut received.body).into()));
        let success = Success { body, store, traceparent: span.and_then(Span::traceparent) };
        if success.store.is_none() {
            return self.app.format.read_replies(&mut request.parcels, &received.headers, success);
        }
        let (app, mut parcels, headers) = (self.app.clone(), take(&mut request.parcels), take(&mut received.headers));
        let read;
        (read, request.parcels) =
            Box::pin(blocking(move || (app.format.read_replies(&mut parcels, &headers, success), parcels))).await;
        read
    }

    async fn encode(&mut self, request: &Request) -> Result<hyper::Request<Outbound>, RequestError> {
        let (endpoint, parcels) = (request.endpoint, &request.parcels);
        if !self.app.format.blocks(parcels) {
            return self.app.request(endpoint, parcels, &mut self.scratch);
        }
        let (app, parcels) = (self.app.clone(), parcels.clone());
        let encoding = tokio::task::spawn_blocking(move || app.request(endpoint, &parcels, &mut Scratch::default()));
        encoding.await.map_err(|error| RequestError::Io(error.into()))?
    }
}

/// A line for each message of the request.
fn log_try(request: &Request, answer: &Answer, status: Option<StatusCode>, took: Duration, span: Option<&Span>) {
    for (place, parcel) in request.parcels.iter().enumerate() {
        let failure = match answer {
            Answer::Partly(failures) => {
                failures.binary_search_by_key(&place, |(own, _)| *own).ok().map(|at| &failures[at].1)
            }
            _ => answer.first_failure(),
        };
        let own_status = || format!("status {}", status.unwrap_or_default().as_u16());
        tracing::debug!(
            id = %parcel.topic_partition.at(parcel.message.head.offset),
            attempt = parcel.attempt,
            answer = failure.map_or_else(own_status, |failure| failure.summary.to_string()),
            seconds = took.as_micros() as f64 / 1e6,
            trace_id = trace_id(span, &parcel.message.head).map(|id| id.to_string()),
            "a try"
        );
    }
}

fn failed(class: Class, summary: impl std::fmt::Display) -> Result<Received, Failure> {
    Err(Failure::new(class, summary.to_string()))
}

fn failed_exchange(error: ExchangeError) -> Result<Received, Failure> {
    let class = match error {
        ExchangeError::TimedOut => {
            return failed(
                Class::TimedOut,
                "timeout: no whole answer within app.timeout; the app may still be working on it",
            );
        }
        ExchangeError::NotKept(AssemblyError::Defect(_)) => {
            return Err(unwritable("the answer is larger than payload.max_size, or than 64 MiB for a batch"));
        }
        ExchangeError::NoAnswer(_) => Class::Broken,
        ExchangeError::BrokenAnswer(_) => Class::Failed,
        ExchangeError::OwnBody(_) | ExchangeError::NotKept(_) => Class::NotSent,
    };
    failed(class, format_args!("{:#}", anyhow::Error::from(error)))
}

/// `None` if the deadline comes first.
async fn until<T>(mut deadline: Pin<&mut Sleep>, work: impl Future<Output = T>) -> Option<T> {
    let mut work = std::pin::pin!(work);
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => deadline.as_mut().poll(context).map(|()| None),
    })
    .await
}
