//! The control socket. It is not on the admin port, because a service mesh makes remote callers look local.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{HeaderMap, Method, Request, StatusCode};

use super::handle::{Command, Drain, Handle, Order};
use crate::config::{Admin, Listen};
use crate::net::{Crowd, Listener, Response, Target, text};

/// A drain is bounded by the sidecar's own `drain.timeout`, which the command may not know.
const ORDER_TIMEOUT: Duration = Duration::from_hours(24);

/// An abstract socket needs no writable folder, and leaves nothing behind after a crash.
fn socket(settings: &Admin, bound: Option<SocketAddr>) -> Listen {
    let listen = match bound.map_or(settings.listen.clone(), Listen::Tcp) {
        // Whether `[::]` was bound as such depends on the system, which a command cannot know.
        Listen::Tcp(address) if address.ip().is_unspecified() => {
            Listen::Tcp((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        listen => listen,
    };
    let name = format!("outrigger-{:08x}.sock", crc32fast::hash(listen.to_string().as_bytes()));
    let default =
        || if cfg!(target_os = "linux") { format!("\0{name}").into() } else { std::env::temp_dir().join(&name) };
    Listen::Unix(settings.socket.clone().unwrap_or_else(default))
}

pub(super) fn serve(settings: &Admin, bound: Option<SocketAddr>, handle: Handle) -> anyhow::Result<Arc<Crowd>> {
    let socket = socket(settings, bound);
    let listener = Listener::bind(&socket).with_context(|| format!("cannot listen on admin.socket ({socket})"))?;
    let crowd = Crowd::new(32, 32, Duration::from_millis(100));
    listener.for_own_user().serve(crowd.clone(), move |request| obey(request, handle.clone()));
    Ok(crowd)
}

async fn obey(request: Request<Incoming>, handle: Handle) -> Response {
    let body = Limited::new(request.into_body(), 4096).collect().await.ok();
    let Some(order) = body.and_then(|body| serde_json::from_slice::<Order>(&body.to_bytes()).ok()) else {
        return text(StatusCode::BAD_REQUEST, "no such order");
    };
    let drains = order == Order::Drain;
    match handle.ask(|reply| Command::Order(order, reply)).await {
        None => text(StatusCode::SERVICE_UNAVAILABLE, "the sidecar is stopping"),
        Some(Err(why)) => text(StatusCode::CONFLICT, why),
        Some(Ok(())) => {
            handle.wait_for(|drain| !drains || drain != Drain::Begun).await;
            text(StatusCode::OK, "done")
        }
    }
}

pub async fn send_order(settings: &Admin, order: &Order) -> anyhow::Result<()> {
    let body = Bytes::from(serde_json::to_vec(order)?);
    let reply = Target::local(&socket(settings, None), "/")?
        .fetch(Method::POST, HeaderMap::new(), body.into(), ORDER_TIMEOUT)
        .await;
    let reply = reply.with_context(|| {
        format!(
            "no sidecar with admin.listen {} answers; run this beside it, as its user and with its settings",
            settings.listen
        )
    })?;
    anyhow::ensure!(reply.status.is_success(), "{}", String::from_utf8_lossy(&reply.body).trim());
    Ok(())
}
