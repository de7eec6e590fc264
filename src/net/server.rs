//! A small HTTP server on a TCP port or a Unix socket.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, UnixListener};

use super::crowd::{Crowd, Seat};
use super::streams::{ShortReads, Stream};
use crate::config::Listen;

/// Longer than a scraper's usual pause between two requests on one connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Connections that wait in the kernel to be accepted.
const BACKLOG: u32 = 4096;
/// Up to this many connections read in large steps, which is quick. More read in steps too small to make hyper's first
/// buffer of 8 KiB grow, which bounds their memory.
const FEW: usize = 16;
const LARGE_READ: usize = 128 << 10;
const SMALL_READ: usize = (8 << 10) - 1;

pub type Response = hyper::Response<Full<Bytes>>;

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn text(status: StatusCode, body: impl std::fmt::Display) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{body}\n"))
}

pub fn json(body: &impl serde::Serialize) -> Response {
    match serde_json::to_string(body) {
        Ok(body) => respond(StatusCode::OK, "application/json", body + "\n"),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}

pub enum Listener {
    Tcp(TcpListener),
    Unix { listener: UnixListener, own_user_only: bool },
}

impl Listener {
    pub fn bind(listen: &Listen) -> io::Result<Self> {
        match listen {
            Listen::Tcp(address) => bind_tcp(*address).map(Self::Tcp),
            Listen::Unix(path) => {
                // A killed process leaves its socket's file behind.
                let is_socket = std::fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
                if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
                    std::fs::remove_file(path)?;
                }
                Ok(Self::Unix { listener: UnixListener::bind(path)?, own_user_only: false })
            }
        }
    }

    /// Turns away other users than this process's own and root. An abstract socket has no file mode to do that.
    pub fn for_own_user(self) -> Self {
        match self {
            Self::Unix { listener, .. } => Self::Unix { listener, own_user_only: true },
            tcp @ Self::Tcp(_) => tcp,
        }
    }

    /// The TCP address, with the port that was chosen for port 0.
    pub fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(listener) => listener.local_addr().ok(),
            Self::Unix { .. } => None,
        }
    }

    /// Serves in the background for as long as the runtime lives.
    pub fn serve<F: Future<Output = Response> + Send + 'static>(
        self,
        crowd: Arc<Crowd>,
        handler: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    ) {
        let handler = Arc::new(handler);
        tokio::spawn(async move {
            loop {
                match self.accept().await {
                    Ok(Some(stream)) => crowd.admit(|seat| converse(stream, seat, handler.clone())).await,
                    Ok(None) => {}
                    // Out of file descriptors, most likely; trying again at once would only spin.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
    }

    /// `None` for a caller who is turned away.
    async fn accept(&self) -> io::Result<Option<Box<dyn Stream>>> {
        match self {
            Self::Tcp(listener) => Ok(Some(Box::new(listener.accept().await?.0))),
            Self::Unix { listener, own_user_only } => {
                let (stream, _) = listener.accept().await?;
                let own = rustix::process::geteuid().as_raw();
                let is_welcome = !own_user_only || stream.peer_cred().is_ok_and(|peer| [0, own].contains(&peer.uid()));
                Ok(if is_welcome { Some(Box::new(stream)) } else { None })
            }
        }
    }
}

/// `[::]` takes IPv4 too, whatever the system's default, and IPv4 alone on a system that has no IPv6.
fn bind_tcp(mut address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => match TcpSocket::new_v6() {
            Ok(socket) => {
                rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
                socket
            }
            Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
                address.set_ip(Ipv4Addr::UNSPECIFIED.into());
                TcpSocket::new_v4()?
            }
            Err(error) => return Err(error),
        },
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn converse<F: Future<Output = Response> + Send + 'static>(
    stream: Box<dyn Stream>,
    seat: Seat,
    handler: Arc<impl Fn(Request<Incoming>) -> F + Send + Sync + 'static>,
) {
    let (seat, crowd) = (&seat, seat.crowd());
    let service = hyper::service::service_fn(|request| {
        seat.set_busy(true);
        let response = handler(request);
        async move {
            let mut response = response.await;
            seat.set_busy(false);
            // A client that is told so will not send its next request just as the connection is closed for another.
            if crowd.is_full() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let (reader, writer) = tokio::io::split(stream);
    let reader = ShortReads { reader, most: || if crowd.size() <= FEW { LARGE_READ } else { SMALL_READ } };
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_headers(1024);
    let _broken = builder.serve_connection(TokioIo::new(tokio::io::join(reader, writer)), service).await;
}
