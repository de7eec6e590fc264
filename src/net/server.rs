//! A small HTTP server on a TCP port or a Unix socket.

use std::convert::Infallible;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use crate::config::Listen;

/// Longer than a scraper's usual pause between two requests on one connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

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
    pub async fn bind(listen: &Listen) -> io::Result<Self> {
        match listen {
            Listen::Tcp(address) => Ok(Self::Tcp(TcpListener::bind(address).await?)),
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
    pub fn address(&self) -> Option<std::net::SocketAddr> {
        match self {
            Self::Tcp(listener) => listener.local_addr().ok(),
            Self::Unix { .. } => None,
        }
    }

    /// Serves in the background for as long as the runtime lives.
    pub fn serve<F: Future<Output = Response> + Send + 'static>(
        self,
        handler: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    ) {
        let handler = Arc::new(handler);
        tokio::spawn(async move {
            loop {
                let accepted = match &self {
                    Self::Tcp(listener) => listener.accept().await.map(|(stream, _)| spawn(stream, handler.clone())),
                    Self::Unix { listener, own_user_only } => listener.accept().await.map(|(stream, _)| {
                        let own = rustix::process::geteuid().as_raw();
                        if !own_user_only || stream.peer_cred().is_ok_and(|peer| [0, own].contains(&peer.uid())) {
                            spawn(stream, handler.clone());
                        }
                    }),
                };
                // Out of file descriptors, most likely; trying again at once would only spin.
                if accepted.is_err() {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        });
    }
}

fn spawn<F: Future<Output = Response> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    handler: Arc<impl Fn(Request<Incoming>) -> F + Send + Sync + 'static>,
) {
    let service = hyper::service::service_fn(move |request| {
        let response = handler(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_headers(1024);
    tokio::spawn(builder.serve_connection(TokioIo::new(stream), service));
}
