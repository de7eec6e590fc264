//! `/metrics`, `/livez`, `/status` and `/drained`, on a thread of their own so that a busy loop does not delay them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, StatusCode};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use super::control;
use super::handle::{Command, Drain, Handle};
use super::status::Status;
use crate::config::{Admin, Span};
use crate::lock;
use crate::net::{Crowd, Listener, Response, json, text};
use crate::telemetry::Snapshot;

/// Both preStop hooks start together, but ours has a process to start before its drain begins.
const DRAIN_MAY_BEGIN: Duration = Duration::from_secs(2);
/// A loop that has not turned for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// How long a scrape waits for the loop before it takes the last snapshot.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(1);
/// Requests for `/drained` that may wait at once, so that they cannot take every connection.
const MAX_WAITING: usize = 32;

struct Endpoints {
    handle: Handle,
    last_snapshot: Mutex<Snapshot>,
    waiting: Semaphore,
}

/// The connections of the admin port and of the control socket.
pub struct Serving([Arc<Crowd>; 2]);

impl Serving {
    /// Lets the answers to `/drained` and `drain` go out before the process ends.
    pub async fn finish(&self) {
        let deadline = Instant::now() + Duration::from_millis(200);
        for crowd in &self.0 {
            crowd.finish(deadline).await;
        }
    }
}

pub fn serve(settings: &Admin, handle: Handle, first_snapshot: Snapshot) -> anyhow::Result<Serving> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (sender, started) = std::sync::mpsc::channel();
    let endpoints =
        Endpoints { handle, last_snapshot: Mutex::new(first_snapshot), waiting: Semaphore::new(MAX_WAITING) };
    let settings = settings.clone();
    std::thread::Builder::new().name("admin".into()).spawn(move || {
        runtime.block_on(async {
            let _unheard = sender.send(listen(&settings, Arc::new(endpoints)));
            std::future::pending::<()>().await;
        });
    })?;
    started.recv()?
}

fn listen(settings: &Admin, endpoints: Arc<Endpoints>) -> anyhow::Result<Serving> {
    let listener = Listener::bind(&settings.listen)
        .with_context(|| format!("cannot listen on admin.listen ({})", settings.listen))?;
    if let Some(address) = listener.address() {
        tracing::info!(%address, "the admin port is open");
    }
    let orders = control::serve(settings, listener.address(), endpoints.handle.clone())?;
    // A probe sends its request with its first packet, so it gets past any number of idle connections quickly.
    let crowd = Crowd::new(256, 8, Duration::from_millis(50));
    listener.serve(crowd.clone(), move |request| endpoints.clone().answer(request));
    Ok(Serving([crowd, orders]))
}

impl Endpoints {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
        match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                text(StatusCode::METHOD_NOT_ALLOWED, "this port only reads")
            }
            "/livez" => match self.handle.pulse.silence() {
                silence if silence < STUCK_AFTER => text(StatusCode::OK, "ok"),
                silence => text(
                    StatusCode::SERVICE_UNAVAILABLE,
                    format_args!("the loop is stuck, for {} s", silence.as_secs()),
                ),
            },
            "/status" => self.show(|snapshot| json(&Status::from(snapshot))).await,
            "/metrics" => self.show(|snapshot| metrics(snapshot.render())).await,
            "/drained" => match self.waiting.try_acquire() {
                Ok(_waiting) => drained(request.uri().query().unwrap_or_default(), &self.handle).await,
                Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, "too many wait for the drain"),
            },
            _ => text(StatusCode::NOT_FOUND, "here are /metrics, /livez, /status and /drained"),
        }
    }

    async fn show(&self, page: impl FnOnce(&Snapshot) -> Response) -> Response {
        // Questions to a loop that is stuck would only pile up.
        if self.handle.pulse.silence() < STUCK_AFTER
            && let Ok(Some(snapshot)) = timeout(SNAPSHOT_PATIENCE, self.handle.ask(Command::Snapshot)).await
        {
            *lock(&self.last_snapshot) = snapshot;
        }
        page(&lock(&self.last_snapshot))
    }
}

fn metrics(page: prometheus::Result<String>) -> Response {
    match page {
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error),
        Ok(page) => {
            let mut response = text(StatusCode::OK, page.trim_end());
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
            response
        }
    }
}

/// It never begins a drain: the app's hook also runs when only the app restarts.
async fn drained(query: &str, handle: &Handle) -> Response {
    let min = query.split('&').find_map(|pair| pair.strip_prefix("min=")).map_or(Ok(Span(Duration::ZERO)), str::parse);
    let min = match min {
        Ok(Span(min)) => min,
        Err(what) => return text(StatusCode::BAD_REQUEST, format_args!("min: {what}")),
    };
    let earliest = Instant::now() + min;
    let begun = timeout(min.max(DRAIN_MAY_BEGIN), handle.wait_for(|drain| drain != Drain::None)).await.is_ok();
    handle.wait_for(|drain| drain != Drain::Begun).await;
    sleep_until(earliest).await;
    text(StatusCode::OK, if begun { "drained" } else { "no drain has begun" })
}
