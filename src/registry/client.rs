//! One request to one of the registry's URLs, with its login. Files are read each time, so new ones count at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderName};
use hyper::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::config::{Schemas, Secret, Url};
use crate::net::{Outbound, Received, Target, retry_after};
use crate::schema::MAX_SCHEMA;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Apicurio adds a stack trace.
const MAX_REFUSAL: usize = 256 << 10;
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Debug)]
pub(super) enum Failure {
    /// The registry works, and says that it has no such thing.
    Unknown,
    /// The registry has it, but it cannot be used.
    Unusable(String),
    /// Nothing is known of the schema. With the wait that the registry asked for.
    Unavailable(anyhow::Error, Option<Duration>),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(error, None)
    }
}

/// Users' text as one segment of a path, or one value of a query.
pub(super) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, IN_PATH).to_string()
}

pub(super) struct Client {
    base: String,
    target: Target,
    headers: HeaderMap,
}

impl Client {
    pub async fn open(settings: &Arc<Schemas>, url: &Url) -> anyhow::Result<Self> {
        let (settings, url) = (settings.clone(), url.clone());
        tokio::task::spawn_blocking(move || Self::read_files(&settings, &url)).await?
    }

    fn read_files(settings: &Schemas, url: &Url) -> anyhow::Result<Self> {
        let mut target = Target::remote(url, settings.ca_file.as_deref()).context("schemas.ca_file")?;
        if let Some((certificate, key)) = settings.cert_file.as_ref().zip(settings.key_file.as_ref()) {
            let identified = target.identified_by(certificate, key, settings.ca_file.as_deref());
            target = identified.context("schemas.cert_file and schemas.key_file")?;
        }
        let password = settings.password_file.as_deref().map(Secret::read).transpose();
        let password = password.context("schemas.password_file")?.or(settings.password.clone());
        let token = settings.token_file.as_deref().map(Secret::read).transpose().context("schemas.token_file")?;
        let basic = settings.username.as_ref().zip(password).map(|(user, password)| {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", password.expose())))
        });
        let mut headers = HeaderMap::from_iter([(ACCEPT, "*/*".parse()?)]);
        if let Some(login) = token.map(|token| format!("Bearer {}", token.expose().trim())).or(basic) {
            headers.insert(AUTHORIZATION, login.parse().context("schemas.token_file")?);
        }
        for (name, value) in &settings.headers {
            headers.insert(name.parse::<HeaderName>()?, value.expose().parse()?);
        }
        Ok(Self { base: url.0.to_string().trim_end_matches('/').into(), target, headers })
    }

    /// Any server answers 404 to a wrong URL, so only a registry's own form of it means that something is unknown.
    pub async fn get(&self, path: &str) -> Result<Received, Failure> {
        let url = format!("{}{path}", self.base).parse().map_err(|_| Failure::Unusable("a name is too long".into()))?;
        let target = self.target.with_path_of(Url(url))?;
        let received = target.fetch(Method::GET, self.headers.clone(), Outbound::default(), TIMEOUT).await?;
        if received.status == StatusCode::OK {
            // In JSON, a schema's text takes up to twice its size.
            let is_small = received.body.len() <= 2 * MAX_SCHEMA;
            return if is_small { Ok(received) } else { Err(Failure::Unusable("it has over 4 MiB".into())) };
        }
        let answer: Value =
            serde_json::from_slice(&received.body[..received.body.len().min(MAX_REFUSAL)]).unwrap_or_default();
        let is_confluents = matches!(answer["error_code"].as_u64(), Some(40401..=40403));
        let is_apicurios = ["Artifact", "Content", "Version", "Group"]
            .iter()
            .any(|what| answer["name"] == format!("{what}NotFoundException"));
        let hint = match received.status {
            StatusCode::NOT_FOUND if is_confluents || is_apicurios => return Err(Failure::Unknown),
            StatusCode::NOT_FOUND => "; check the path of schemas.url, and schemas.framing",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "; check the login and its rights",
            _ => "",
        };
        // Its own words may repeat the login.
        Err(Failure::Unavailable(
            anyhow::anyhow!("it answers {}{hint}", received.status),
            retry_after(&received.headers),
        ))
    }

    pub async fn get_json<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        let parsed = serde_json::from_slice(&self.get(path).await?.body).ok();
        Ok(parsed.context("its answer is not a registry's; check the path of schemas.url")?)
    }
}
