//! One kept-alive connection. Redirects are not followed and proxy variables are not read.

use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::Context as _;
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper::header::{HOST, HeaderMap, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_native_tls::TlsConnector;

use super::Outbound;
use crate::config::{Listen, Url};

/// Bounds what hyper queues of a streamed body, and the size of an answer's head.
const MAX_BUFFER: usize = 256 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A URL and the way to reach it.
#[derive(Clone)]
pub struct Target {
    pub url: Url,
    /// The path and query, as a request line has them.
    pub path: Uri,
    pub host: HeaderValue,
    socket: Option<PathBuf>,
    tls: Option<TlsConnector>,
}

impl Target {
    pub fn new(url: &Url, socket: Option<&Path>, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let query = url.0.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self {
            url: url.clone(),
            path: format!("{}{query}", url.0.path()).parse()?,
            host: url.0.authority().map_or("", |authority| authority.as_str()).parse()?,
            socket: socket.map(Into::into),
            tls: (url.0.scheme_str() == Some("https")).then(|| tls_connector(ca_file)).transpose()?,
        })
    }

    /// A path of a server that listens on this machine.
    pub fn local(listen: &Listen, path: &str) -> anyhow::Result<Self> {
        let (authority, socket) = match listen {
            Listen::Unix(socket) => ("localhost".into(), Some(socket.as_path())),
            Listen::Tcp(address) if !address.ip().is_unspecified() => (address.to_string(), None),
            Listen::Tcp(address) => {
                (format!("{}:{}", if address.is_ipv4() { "127.0.0.1" } else { "[::1]" }, address.port()), None)
            }
        };
        Self::new(&Url(format!("http://{authority}{path}").parse()?), socket, None)
    }

    pub async fn connect(&self) -> io::Result<Connection> {
        let host = self.url.0.host().unwrap_or_default().trim_matches(['[', ']']);
        let mut stream: Box<dyn Stream> = match &self.socket {
            Some(path) => Box::new(UnixStream::connect(path).await?),
            None => {
                let port = self.url.0.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
                let stream = TcpStream::connect((host, port)).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
        };
        if let Some(tls) = &self.tls {
            stream = Box::new(tls.connect(host, stream).await.map_err(io::Error::other)?);
        }
        let handshake = http1::Builder::new().max_buf_size(MAX_BUFFER).handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        Ok(Connection { sender, driver: Some(Box::new(driver)) })
    }

    pub fn request(&self, method: Method, mut headers: HeaderMap, body: Outbound) -> Request<Outbound> {
        headers.entry(HOST).or_insert_with(|| self.host.clone());
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, self.path.clone(), headers);
        request
    }

    /// One request on a connection of its own.
    pub async fn fetch(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Outbound,
        timeout: Duration,
    ) -> anyhow::Result<Reply> {
        let request = self.request(method, headers, body);
        let exchange = async { anyhow::Ok(self.connect().await?.exchange(request, |_| 64 << 20).await?) };
        tokio::time::timeout(timeout, exchange).await.context("no answer in time")?
    }
}

fn tls_connector(ca_file: Option<&Path>) -> anyhow::Result<TlsConnector> {
    let mut builder = native_tls::TlsConnector::builder();
    if let Some(path) = ca_file {
        let certificates = native_tls::Certificate::stack_from_pem(&std::fs::read(path)?)?;
        anyhow::ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
        for certificate in certificates {
            builder.add_root_certificate(certificate);
        }
    }
    Ok(builder.build()?.into())
}

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// As much of the body as was asked for.
    pub body: Vec<u8>,
    pub truncated: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    #[error("the connection ended before any answer")]
    NoAnswer(#[source] hyper::Error),
    #[error("the answer is broken")]
    BrokenAnswer(#[source] hyper::Error),
    #[error("cannot read the message back from its spill file")]
    OwnBody(#[source] hyper::Error),
}

pub struct Connection {
    sender: http1::SendRequest<Outbound>,
    /// Does the I/O, in the task that makes the requests; `None` once the connection has ended.
    driver: Option<Box<Driver>>,
}

type Driver = http1::Connection<TokioIo<Box<dyn Stream>>, Outbound>;

fn drive(driver: &mut Option<Box<Driver>>, context: &mut Context<'_>) {
    if driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(context).is_ready()) {
        *driver = None;
    }
}

impl Connection {
    /// Notices an idle connection's end, and says whether it can take a request.
    pub fn poll_open(&mut self, context: &mut Context<'_>) -> bool {
        drive(&mut self.driver, context);
        self.is_open()
    }

    pub fn is_open(&self) -> bool {
        self.driver.is_some() && self.sender.is_ready()
    }

    /// Sends a request and reads the whole answer. `keep` says how much of the body matters, by status.
    pub async fn exchange(
        &mut self,
        request: Request<Outbound>,
        keep: impl Fn(StatusCode) -> usize,
    ) -> Result<Reply, ExchangeError> {
        let Self { sender, driver } = self;
        let response = sender.send_request(request);
        let mut exchange = pin!(tokio::task::unconstrained(async {
            let response = response.await.map_err(|error| match () {
                () if error.is_user() => ExchangeError::OwnBody(error),
                () if error.is_parse() => ExchangeError::BrokenAnswer(error),
                () => ExchangeError::NoAnswer(error),
            })?;
            let (head, mut body) = response.into_parts();
            let mut reply = Reply { status: head.status, headers: head.headers, body: Vec::new(), truncated: false };
            while let Some(frame) = body.frame().await {
                let data = frame.map_err(ExchangeError::BrokenAnswer)?.into_data().unwrap_or_default();
                let room = keep(reply.status) - reply.body.len();
                reply.body.extend_from_slice(&data[..data.len().min(room)]);
                reply.truncated |= data.len() > room;
            }
            // A server may answer first and read the body after; hanging up would cut the message short.
            if reply.status.is_success() {
                let _closed = sender.ready().await;
            }
            Ok(reply)
        }));
        poll_fn(|context| -> Poll<_> {
            drive(driver, context);
            // Only the driver moves the exchange on, so a wake-up of its own would be a wasted turn of the task.
            exchange.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        })
        .await
    }
}
