//! One kept-alive connection. Redirects are not followed.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{CONTENT_LENGTH, HeaderMap, TRANSFER_ENCODING};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::time::{Sleep, sleep};

use super::body::Outbound;
use super::driver::Driver;
use super::inbound::{Collector, Inbound};
use super::streams::Stream;
use crate::payload::{AssemblyError, Body};

/// Bounds what hyper queues of a streamed body, and the size of an answer's head.
const MAX_BUFFER: usize = 256 << 10;
const MAX_HEADERS: usize = 8192;
/// After its success, how long a server may leave the rest of the request unread.
const UNREAD_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Received {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// As much of the body as was asked for.
    pub body: Vec<u8>,
    pub truncated: bool,
    /// In place of those two: all of a longer body, if there was a collector for it.
    pub collected: Option<Body>,
}

/// The wait that an answer asks for.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(hyper::header::RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds.min(1e9)).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    #[error("the connection ended before any answer")]
    NoAnswer(#[source] hyper::Error),
    #[error("the answer is broken")]
    BrokenAnswer(#[source] hyper::Error),
    #[error("cannot read the message back from its spill file")]
    OwnBody(#[source] hyper::Error),
    #[error("no whole answer in time")]
    TimedOut,
    #[error("the answer cannot be kept")]
    NotKept(#[source] AssemblyError),
}

/// How far an exchange has got.
#[derive(Default)]
struct Progress {
    /// It now waits for the disk too, and not only for the connection.
    is_collecting: AtomicBool,
    is_whole: AtomicBool,
}

pub struct Connection {
    sender: http1::SendRequest<Outbound>,
    driver: Driver<http1::Connection<TokioIo<Box<dyn Stream>>, Outbound>>,
}

impl Connection {
    pub(super) async fn over(stream: Box<dyn Stream>) -> io::Result<Self> {
        // The status counts, so a header line that breaks the rules is passed over.
        let handshake = http1::Builder::new()
            .max_buf_size(MAX_BUFFER)
            .max_headers(MAX_HEADERS)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        Ok(Self { sender, driver: Driver::new(driver) })
    }

    /// Notices an idle connection's end, and says whether it can take a request.
    pub fn poll_open(&mut self, context: &mut Context<'_>) -> bool {
        self.driver.drive(context);
        self.is_open()
    }

    pub fn is_open(&self) -> bool {
        !self.driver.has_ended() && self.sender.is_ready()
    }

    /// Sends a request and reads the answer. `keep` says how much of the body matters, by status. A `collector`
    /// takes all of a success's body that is longer.
    ///
    /// A refusal counts as soon as its status has come. A success counts only when its body is whole, because a server
    /// that streams sends 200 first and breaks off if its handler fails.
    pub async fn exchange(
        &mut self,
        request: Request<Outbound>,
        keep: impl Fn(StatusCode) -> usize,
        collector: Option<&Collector>,
        mut deadline: Pin<&mut Sleep>,
    ) -> Result<Received, ExchangeError> {
        let Self { sender, driver } = self;
        let (mut received, progress) = (None, Progress::default());
        let Progress { is_collecting, is_whole } = &progress;
        let ended = {
            driver.expect_work();
            let response = sender.send_request(request);
            let exchange = read_answer(sender, response, keep, collector, &mut received, &progress);
            let mut exchange = pin!(tokio::task::unconstrained(exchange));
            let mut unread_deadline: Option<Pin<Box<Sleep>>> = None;
            poll_fn(|context| {
                driver.drive(context);
                // Only the driver moves the exchange on, so a wake-up of its own would be a wasted turn of the task.
                if let Poll::Ready(ended) = exchange.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                    return Poll::Ready(ended);
                }
                if is_collecting.load(Relaxed)
                    && let Poll::Ready(ended) = exchange.as_mut().poll(context)
                {
                    return Poll::Ready(ended);
                }
                // Unless its own timer has woken the task, the server has read some more.
                if is_whole.load(Relaxed) {
                    unread_deadline.take_if(|timer| !timer.is_elapsed());
                    let timer = unread_deadline.get_or_insert_with(|| Box::pin(sleep(UNREAD_PATIENCE)));
                    if timer.as_mut().poll(context).is_ready() {
                        return Poll::Ready(Err(ExchangeError::TimedOut));
                    }
                }
                deadline.as_mut().poll(context).map(|()| Err(ExchangeError::TimedOut))
            })
            .await
        };
        if ended.is_err() {
            driver.hang_up();
        }
        match received {
            Some(received) if is_whole.load(Relaxed) || !received.status.is_success() => Ok(received),
            _ => Err(ended.err().unwrap_or(ExchangeError::TimedOut)),
        }
    }
}

/// Fills in the answer as it comes, so that what has come outlasts a failure or the deadline.
async fn read_answer(
    sender: &mut http1::SendRequest<Outbound>,
    response: impl Future<Output = hyper::Result<Response<Incoming>>>,
    keep: impl Fn(StatusCode) -> usize,
    collector: Option<&Collector>,
    received: &mut Option<Received>,
    progress: &Progress,
) -> Result<(), ExchangeError> {
    let response = response.await.map_err(|error| match () {
        () if error.is_user() => ExchangeError::OwnBody(error),
        () if error.is_parse() => ExchangeError::BrokenAnswer(error),
        () => ExchangeError::NoAnswer(error),
    })?;
    let (head, mut body) = response.into_parts();
    let received = received.insert(Received {
        status: head.status,
        headers: head.headers,
        body: Vec::new(),
        truncated: false,
        collected: None,
    });
    let mut inbound: Option<Box<Inbound>> = None;
    while let Some(frame) = body.frame().await {
        let data = match frame {
            Ok(frame) => frame.into_data().unwrap_or_default(),
            // Few servers close such a body cleanly under TLS. After a reset, though, a reply may lack its end.
            Err(error) if ends_at_close(&received.headers) && !(collector.is_some() && is_reset(&error)) => break,
            Err(error) => return Err(ExchangeError::BrokenAnswer(error)),
        };
        let room = keep(received.status) - received.body.len();
        if let Some(collector) =
            collector.filter(|_| received.status.is_success() && (inbound.is_some() || data.len() > room))
        {
            progress.is_collecting.store(true, Relaxed);
            let (inbound, start) =
                (inbound.get_or_insert_with(|| Box::new(collector.begin())), std::mem::take(&mut received.body));
            // Boxed, so that the usual exchange stays small.
            Box::pin(async {
                inbound.push(start).await?;
                inbound.push(data).await
            })
            .await
            .map_err(ExchangeError::NotKept)?;
            continue;
        }
        received.body.extend_from_slice(&data[..data.len().min(room)]);
        received.truncated |= data.len() > room;
    }
    if let Some(inbound) = inbound {
        received.collected = Some(Box::pin(inbound.finish()).await.map_err(ExchangeError::NotKept)?);
    }
    progress.is_whole.store(true, Relaxed);
    // A server may answer first and read the body after; hanging up would cut the message short.
    if received.status.is_success() {
        let _closed = sender.ready().await;
    }
    Ok(())
}

fn ends_at_close(headers: &HeaderMap) -> bool {
    !headers.contains_key(CONTENT_LENGTH) && !headers.contains_key(TRANSFER_ENCODING)
}

fn is_reset(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::ConnectionReset)
}
