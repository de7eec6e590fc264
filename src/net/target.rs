//! The way to a URL: by TCP or a Unix socket, with or without TLS, and through a proxy only where that is asked for.

use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::Context as _;
use hyper::header::{HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_native_tls::TlsConnector;

use super::body::Outbound;
use super::connection::{Connection, Received};
use super::streams::{AnswerFirst, Stream};
use crate::config::{Listen, Url};

const MAX_PROXY_ANSWER: usize = 16 << 10;
const MAX_FETCHED_BODY: usize = 64 << 20;

#[derive(Clone)]
struct Proxy {
    target: Target,
    login: Option<HeaderValue>,
}

/// A URL and the way to reach it.
#[derive(Clone)]
pub struct Target {
    pub url: Url,
    /// The path and query, as a request line has them.
    path: Uri,
    host: HeaderValue,
    socket: Option<PathBuf>,
    tls: Option<TlsConnector>,
    proxy: Option<Box<Proxy>>,
}

impl Target {
    pub fn new(url: &Url, socket: Option<&Path>, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self {
            url: url.clone(),
            path: path_of(url)?,
            host: url.0.authority().map_or("", |authority| authority.as_str()).parse()?,
            socket: socket.map(Into::into),
            tls: (url.0.scheme_str() == Some("https")).then(|| tls_connector(ca_file, None)).transpose()?,
            proxy: None,
        })
    }

    /// A URL outside the pod, reached as `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` say.
    pub fn remote(url: &Url, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let mut target = Self::new(url, None, ca_file)?;
        let Some(proxy) = Matcher::from_env().intercept(&url.0) else { return Ok(target) };
        anyhow::ensure!(matches!(proxy.uri().scheme_str(), Some("http" | "https")), "only HTTP proxies are supported");
        if target.tls.is_none() {
            target.path = url.0.clone();
        }
        let (address, login) = (Url(proxy.uri().clone()), proxy.basic_auth().cloned());
        target.proxy = Some(Box::new(Proxy { target: Self::new(&address, None, ca_file)?, login }));
        Ok(target)
    }

    /// The same, with a PEM certificate and key to show to an `https` server.
    pub fn identified_by(self, certificate: &Path, key: &Path, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        // The TLS library takes only one of the forms in which keys are saved.
        let key = openssl::pkey::PKey::private_key_from_pem_passphrase(&std::fs::read(key)?, b"")?;
        let identity =
            native_tls::Identity::from_pkcs8(&std::fs::read(certificate)?, &key.private_key_to_pem_pkcs8()?)?;
        Ok(Self { tls: self.tls.as_ref().map(|_| tls_connector(ca_file, Some(identity))).transpose()?, ..self })
    }

    /// Another URL of the same server.
    pub fn with_path_of(&self, url: Url) -> anyhow::Result<Self> {
        // A proxy without a tunnel is given the whole URL.
        let path = if self.path.scheme().is_some() { url.0.clone() } else { path_of(&url)? };
        Ok(Self { url, path, ..self.clone() })
    }

    /// A path of a server that listens on this machine.
    pub fn local(listen: &Listen, path: &str) -> anyhow::Result<Self> {
        let (authority, socket) = match listen {
            Listen::Unix(socket) => ("localhost".into(), Some(socket.as_path())),
            Listen::Tcp(address) if !address.ip().is_unspecified() => (address.to_string(), None),
            Listen::Tcp(address) => (format!("127.0.0.1:{}", address.port()), None),
        };
        Self::new(&Url(format!("http://{authority}{path}").parse()?), socket, None)
    }

    pub async fn connect(&self) -> io::Result<Connection> {
        let stream = match &self.proxy {
            None => self.dial().await?,
            Some(proxy) => self.dial_through(proxy).await.map_err(|error| {
                io::Error::new(error.kind(), format!("through the proxy {}: {error}", proxy.target.url))
            })?,
        };
        Connection::over(self.secure(stream).await?).await
    }

    fn host_name(&self) -> &str {
        self.url.0.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    fn port(&self) -> u16 {
        self.url.0.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 })
    }

    async fn dial(&self) -> io::Result<Box<dyn Stream>> {
        if let Some(path) = &self.socket {
            return Ok(Box::new(AnswerFirst(UnixStream::connect(path).await?)));
        }
        let stream = TcpStream::connect((self.host_name(), self.port())).await?;
        stream.set_nodelay(true)?;
        // Loopback is never congested, so the simplest rule does. A host's own, such as BBR, costs CPU for each packet.
        #[cfg(target_os = "linux")]
        if stream.peer_addr().is_ok_and(|peer| peer.ip().is_loopback()) {
            let _optional = rustix::net::sockopt::set_tcp_congestion(&stream, "reno");
        }
        Ok(Box::new(AnswerFirst(stream)))
    }

    async fn dial_through(&self, proxy: &Proxy) -> io::Result<Box<dyn Stream>> {
        let mut stream = proxy.target.secure(proxy.target.dial().await?).await?;
        if self.tls.is_some() {
            let authority = format!("{}:{}", self.url.0.host().unwrap_or_default(), self.port());
            open_tunnel(&mut *stream, &authority, proxy.login.as_ref()).await?;
        }
        Ok(stream)
    }

    async fn secure(&self, stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        match &self.tls {
            Some(tls) => Ok(Box::new(tls.connect(self.host_name(), stream).await.map_err(io::Error::other)?)),
            None => Ok(stream),
        }
    }

    pub fn request(&self, method: Method, mut headers: HeaderMap, body: Outbound) -> Request<Outbound> {
        headers.entry(HOST).or_insert_with(|| self.host.clone());
        // Under TLS the proxy has had its login with the tunnel, and the server must not see it.
        if let Some(login) = self.proxy.as_ref().filter(|_| self.tls.is_none()).and_then(|proxy| proxy.login.clone()) {
            headers.insert(PROXY_AUTHORIZATION, login);
        }
        let mut request = Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = self.path.clone();
        *request.headers_mut() = headers;
        request
    }

    /// One request on a connection of its own.
    pub async fn fetch(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Outbound,
        timeout: Duration,
    ) -> anyhow::Result<Received> {
        let request = self.request(method, headers, body);
        let deadline = Instant::now() + timeout;
        let mut connection = timeout_at(deadline, self.connect()).await.context("no connection in time")??;
        Ok(connection.exchange(request, |_| MAX_FETCHED_BODY, None, pin!(sleep_until(deadline))).await?)
    }
}

fn path_of(url: &Url) -> anyhow::Result<Uri> {
    let query = url.0.query().map(|query| format!("?{query}")).unwrap_or_default();
    Ok(format!("{}{query}", url.0.path()).parse()?)
}

fn tls_connector(ca_file: Option<&Path>, identity: Option<native_tls::Identity>) -> anyhow::Result<TlsConnector> {
    let mut builder = native_tls::TlsConnector::builder();
    if let Some(identity) = identity {
        builder.identity(identity);
    }
    if let Some(path) = ca_file {
        let certificates = native_tls::Certificate::stack_from_pem(&std::fs::read(path)?)?;
        anyhow::ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
        for certificate in certificates {
            builder.add_root_certificate(certificate);
        }
    }
    Ok(builder.build()?.into())
}

/// Asks a proxy to pass bytes to and from this authority.
async fn open_tunnel(stream: &mut dyn Stream, authority: &str, login: Option<&HeaderValue>) -> io::Result<()> {
    let login = login.and_then(|login| login.to_str().ok()).map(|login| format!("proxy-authorization: {login}\r\n"));
    let request = format!("CONNECT {authority} HTTP/1.1\r\nhost: {authority}\r\n{}\r\n", login.unwrap_or_default());
    stream.write_all(request.as_bytes()).await?;
    // A byte at a time, since what follows the head belongs to the tunnel.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_PROXY_ANSWER {
        head.push(stream.read_u8().await?);
    }
    match head.split(|&byte| byte == b' ').nth(1).and_then(|status| StatusCode::from_bytes(status.get(..3)?).ok()) {
        Some(status) if status.is_success() => Ok(()),
        Some(status) => Err(io::Error::other(format!("the proxy answers {status}"))),
        None => Err(io::Error::other("the proxy does not speak HTTP")),
    }
}
