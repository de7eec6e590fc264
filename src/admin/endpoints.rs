//! `/metrics`, `/livez`, `/status` and `/drained`.

use std::time::Duration;

use anyhow::Context;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, StatusCode};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Command, Drain, Handle, Status, control};
use crate::config::{Admin, Span};
use crate::net::{Listener, Response, json, text};

/// Both preStop hooks start together, but ours has a process to start before its drain begins.
const DRAIN_MAY_BEGIN: Duration = Duration::from_secs(2);

pub async fn serve(settings: &Admin, handle: Handle) -> anyhow::Result<()> {
    let listener = Listener::bind(&settings.listen)
        .await
        .with_context(|| format!("cannot listen on admin.listen ({})", settings.listen))?;
    if let Some(address) = listener.address() {
        tracing::info!(%address, "the admin port is open");
    }
    control::serve(settings, listener.address(), handle.clone()).await?;
    listener.serve(move |request| answer(request, handle.clone()));
    Ok(())
}

async fn answer(request: Request<Incoming>, handle: Handle) -> Response {
    let response = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            Some(text(StatusCode::METHOD_NOT_ALLOWED, "this port only reads"))
        }
        "/livez" => handle.ask(Command::Ping).await.map(|()| text(StatusCode::OK, "ok")),
        "/status" => handle.ask(Command::Snapshot).await.map(|snapshot| json(&Status::from(snapshot))),
        "/metrics" => handle.ask(Command::Snapshot).await.map(|snapshot| metrics(snapshot.render())),
        "/drained" => Some(drained(request.uri().query().unwrap_or_default(), &handle).await),
        _ => Some(text(StatusCode::NOT_FOUND, "here are /metrics, /livez, /status and /drained")),
    };
    response.unwrap_or_else(|| text(StatusCode::SERVICE_UNAVAILABLE, "stopping"))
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
