//! Where each record goes.

use anyhow::Context;
use hyper::header::HeaderValue;

use crate::config::{self, Url};
use crate::engine::Route;
use crate::payload::Record;

struct Rule {
    matcher: config::Route,
    endpoint: usize,
    content_type: HeaderValue,
}

pub struct Routes {
    urls: Vec<Url>,
    /// `app.routes`, then one that matches everything.
    rules: Vec<Rule>,
}

impl Routes {
    pub fn new(settings: &config::App) -> anyhow::Result<Self> {
        let main = settings.url.as_ref().context("app.url is required")?;
        let mut urls = vec![main.clone()];
        let mut rules = Vec::new();
        for matcher in settings.routes.iter().cloned().chain([config::Route::default()]) {
            let url = matcher.url.as_ref().unwrap_or(main);
            let endpoint = urls.iter().position(|known| known == url).unwrap_or(urls.len());
            if endpoint == urls.len() {
                urls.push(url.clone());
            }
            let content_type = matcher.content_type.as_ref().unwrap_or(&settings.content_type).parse()?;
            rules.push(Rule { matcher, endpoint, content_type });
        }
        Ok(Self { urls, rules })
    }

    /// By endpoint; the first is `app.url`.
    pub fn urls(&self) -> &[Url] {
        &self.urls
    }

    /// For records that name none of their own.
    pub(super) fn content_type(&self, rule: usize) -> &HeaderValue {
        &self.rules[rule].content_type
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
}
