//! The app as the settings describe it: its URLs, its format, and whether it is there.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request};

use super::cloudevents::CloudEvents;
use super::format::{Context, Format};
use super::headers::{Headers, Scratch, TRUE, Unsendable};
use super::json::Json;
use super::raw::Raw;
use super::replies::Destinations;
use super::routes::Routes;
use crate::config::{self, Settings, Url};
use crate::engine::Parcel;
use crate::net::{Outbound, Target};
use crate::replay::Replay;

const READY_TIMEOUT: Duration = Duration::from_secs(5);
const REPLAY: HeaderName = HeaderName::from_static("kafka-replay");

#[derive(Debug)]
pub(super) enum RequestError {
    Unsendable,
    Io(io::Error),
}

pub struct App {
    pub routes: Arc<Routes>,
    /// By endpoint.
    pub targets: Vec<Target>,
    pub(super) format: Box<dyn Format>,
    pub(super) destinations: Arc<Destinations>,
    pub(super) timeout: Duration,
    pub(super) takes_batches: bool,
    pub(super) group: Arc<str>,
    headers: Vec<(HeaderName, HeaderValue)>,
    is_replay: bool,
    ready: Option<Target>,
}

impl App {
    pub fn new(settings: &Settings, replay: Option<&Replay>) -> anyhow::Result<Self> {
        let app = &settings.app;
        let routes = Arc::new(Routes::new(app)?);
        let target = |url: &Url| {
            let socket = app.socket.as_deref().filter(|_| url.0.authority() == routes.urls()[0].0.authority());
            Target::new(url, socket, app.ca_file.as_deref()).context("app.ca_file")
        };
        let destinations = Arc::new(Destinations::new(settings));
        let context = Context {
            routes: routes.clone(),
            destinations: destinations.clone(),
            id_suffix: replay.and_then(Replay::id_suffix).map(Into::into),
        };
        let headers = app.headers.iter().map(|(name, value)| Ok((name.parse()?, value.expose().parse()?)));
        Ok(Self {
            targets: routes.urls().iter().map(target).collect::<anyhow::Result<_>>()?,
            format: match app.format {
                config::Format::Raw => Box::new(Raw(context)),
                config::Format::Cloudevents => {
                    Box::new(CloudEvents { raw: Raw(context), group: settings.kafka.group.clone() })
                }
                config::Format::Json => Box::new(Json(context)),
            },
            destinations,
            timeout: app.timeout.0,
            takes_batches: app.format == config::Format::Json,
            group: settings.kafka.group.as_str().into(),
            headers: headers.collect::<anyhow::Result<_>>()?,
            is_replay: replay.is_some(),
            ready: app.ready_url.as_ref().map(target).transpose()?,
            routes,
        })
    }

    /// Blocks only if the format says so.
    pub(super) fn request(
        &self,
        endpoint: usize,
        parcels: &[Parcel],
        scratch: &mut Scratch,
    ) -> Result<Request<Outbound>, RequestError> {
        let mut headers = Headers::new(scratch);
        let body = self.format.request(parcels, &mut headers).map_err(RequestError::Io)?;
        headers.number(CONTENT_LENGTH, body.size() as i64);
        if self.is_replay {
            headers.add(REPLAY, TRUE);
        }
        for (name, value) in &self.headers {
            headers.map.remove(name);
            headers.add(name.clone(), value.clone());
        }
        let headers = headers.finish().map_err(|Unsendable| RequestError::Unsendable)?;
        Ok(self.targets[endpoint].request(Method::POST, headers, body))
    }

    /// An endpoint's URL as it may be shown. URLs that differ only in what is masked are numbered.
    pub fn name(&self, endpoint: usize) -> String {
        let shown = self.targets[endpoint].url.to_string();
        match self.targets[..endpoint].iter().filter(|earlier| earlier.url.to_string() == shown).count() {
            0 => shown,
            alike => format!("{shown}#{}", alike + 1),
        }
    }

    /// Asks `app.ready_url`, or without one, tries the port of `app.url`.
    pub async fn check_ready(&self) -> anyhow::Result<()> {
        let Some(ready) = &self.ready else { return self.check_port(0).await };
        let headers = HeaderMap::from_iter(self.headers.iter().cloned());
        let received = ready.fetch(Method::GET, headers, Outbound::default(), READY_TIMEOUT).await;
        let status = received.with_context(|| format!("cannot reach the app at {}", ready.url))?.status;
        anyhow::ensure!(status.is_success(), "the app at {} answers {status}", ready.url);
        Ok(())
    }

    pub async fn check_port(&self, endpoint: usize) -> anyhow::Result<()> {
        let target = &self.targets[endpoint];
        let connected = async { anyhow::Ok(tokio::time::timeout(READY_TIMEOUT, target.connect()).await??) };
        connected.await.map(drop).with_context(|| format!("cannot reach the app at {}", target.url))
    }
}
