//! Where each record goes, and whether the app is there.

use std::time::Duration;

use anyhow::Context;
use hyper::Method;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use super::request::Replaying;
use crate::config::{self, Format, Settings, Url};
use crate::engine::Route;
use crate::net::{Outbound, Target};
use crate::payload::Record;

const READY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Rule {
    matcher: config::Route,
    endpoint: usize,
    pub content_type: HeaderValue,
}

pub struct App {
    /// One for each URL; the first is `app.url`.
    pub targets: Vec<Target>,
    /// The routes, then one that matches everything.
    pub(super) rules: Vec<Rule>,
    pub(super) format: Format,
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    pub(super) timeout: Duration,
    pub(super) group: String,
    pub(super) replaying: Replaying,
    ready: Option<Target>,
}

impl App {
    pub fn new(settings: &Settings, replaying: Replaying) -> anyhow::Result<Self> {
        let app = &settings.app;
        let main = app.url.as_ref().context("app.url is required")?;
        let target = |url: &Url| {
            let socket = app.socket.as_deref().filter(|_| url.0.authority() == main.0.authority());
            Target::new(url, socket, app.ca_file.as_deref()).context("app.ca_file")
        };
        let mut targets = vec![target(main)?];
        let mut rules = Vec::new();
        for matcher in app.routes.iter().cloned().chain([config::Route::default()]) {
            let url = matcher.url.as_ref().unwrap_or(main);
            let endpoint = targets.iter().position(|target| target.url == *url).unwrap_or(targets.len());
            if endpoint == targets.len() {
                targets.push(target(url)?);
            }
            let content_type = matcher.content_type.as_ref().unwrap_or(&app.content_type).parse()?;
            rules.push(Rule { matcher, endpoint, content_type });
        }
        let headers = app.headers.iter().map(|(name, value)| Ok((name.parse()?, value.expose().parse()?)));
        Ok(Self {
            targets,
            rules,
            format: app.format,
            headers: headers.collect::<anyhow::Result<_>>()?,
            timeout: app.timeout.0,
            group: settings.kafka.group.clone(),
            replaying,
            ready: app.ready_url.as_ref().map(target).transpose()?,
        })
    }

    /// An endpoint's URL as it may be shown. URLs that differ only in what is masked are numbered.
    pub fn name(&self, endpoint: usize) -> String {
        let shown = self.targets[endpoint].url.to_string();
        match self.targets[..endpoint].iter().filter(|earlier| earlier.url.to_string() == shown).count() {
            0 => shown,
            alike => format!("{shown}#{}", alike + 1),
        }
    }

    /// `None` if the record is dropped.
    pub fn route(&self, topic: &str, record: &Record) -> Option<Route> {
        let matches = |matcher: &config::Route| {
            matcher.topic.as_ref().is_none_or(|pattern| pattern.matches(topic))
                && matcher.tombstone.is_none_or(|tombstone| tombstone == record.value().is_none())
                && matcher.headers.iter().all(|(name, value)| record.header(name) == Some(value.as_bytes()))
        };
        let (index, rule) = self.rules.iter().enumerate().find(|(_, rule)| matches(&rule.matcher))?;
        (!rule.matcher.drop).then_some(Route { endpoint: rule.endpoint, rule: index })
    }

    /// Asks `app.ready_url`, or without one, tries the port of `app.url`.
    pub async fn check_ready(&self) -> anyhow::Result<()> {
        let Some(ready) = &self.ready else { return self.check_port(0).await };
        let headers = HeaderMap::from_iter(self.headers.iter().cloned());
        let reply = ready.fetch(Method::GET, headers, Outbound::default(), READY_TIMEOUT).await;
        let status = reply.with_context(|| format!("cannot reach the app at {}", ready.url))?.status;
        anyhow::ensure!(status.is_success(), "the app at {} answers {status}", ready.url);
        Ok(())
    }

    pub async fn check_port(&self, endpoint: usize) -> anyhow::Result<()> {
        let target = &self.targets[endpoint];
        let connected = async { anyhow::Ok(tokio::time::timeout(READY_TIMEOUT, target.connect()).await??) };
        connected.await.map(drop).with_context(|| format!("cannot reach the app at {}", target.url))
    }
}
