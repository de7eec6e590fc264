//! Where each record goes.

use std::cell::LazyCell;
use std::sync::Arc;

use anyhow::Context;
use hyper::header::HeaderValue;

use crate::config::{self, Url};
use crate::engine::Route;
use crate::payload::{Record, SchemaLabel};

pub enum KnownSchema {
    /// It must be looked up, or the value joined or decompressed first.
    NotYet,
    Is(Option<Arc<SchemaLabel>>),
}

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

    /// `None` if the record is dropped. `schema` is asked only if a route depends on it.
    pub fn route(&self, topic: &str, record: &Record, schema: impl FnOnce() -> KnownSchema) -> Option<Route> {
        let matching = self.rules.iter().enumerate().filter(|(_, Rule { matcher, .. })| {
            matcher.topic.as_ref().is_none_or(|pattern| pattern.matches(topic))
                && matcher.tombstone.is_none_or(|tombstone| tombstone == record.value().is_none())
                && matcher.headers.iter().all(|(name, value)| record.header(name) == Some(value.as_bytes()))
        });
        let schema = LazyCell::new(|| {
            // The values of a route with its own file are bare, even if they look framed.
            let otherwise = matching.clone().find(|(_, rule)| rule.matcher.schema.is_none());
            if otherwise.is_some_and(|(_, rule)| rule.matcher.schemas.file.is_some()) {
                KnownSchema::Is(None)
            } else {
                schema()
            }
        });
        for (index, Rule { matcher, endpoint, .. }) in matching.clone() {
            match matcher.schema.as_ref().map(|name| (name, &*schema)) {
                Some((_, KnownSchema::NotYet)) => return Some(Route::UNDECIDED),
                Some((name, KnownSchema::Is(own))) if own.as_ref().is_none_or(|own| own.name != *name) => {}
                _ => return (!matcher.drop).then_some(Route { endpoint: *endpoint, rule: index }),
            }
        }
        None
    }
}
