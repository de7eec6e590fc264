//! Tokens for OAUTHBEARER: from a file, or from an OIDC endpoint by the client credentials grant.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use hyper::Method;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::connector::{password, read_secret};
use super::properties::{Properties, TOKEN_CA_FILE};
use crate::config::{Sasl, Secret, Url};
use crate::net::Target;

/// A file is read again this often, since it may be replaced long before its token expires.
const FILE_LIFETIME: Duration = Duration::from_secs(60);
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct TokenSource {
    sasl: Sasl,
    ca_file: Option<PathBuf>,
    /// Names and values in turn.
    pub extensions: Vec<String>,
}

pub(super) struct Token {
    pub value: Secret,
    pub principal: String,
    pub expires: SystemTime,
}

impl TokenSource {
    pub fn new(sasl: &Sasl, properties: &Properties) -> Self {
        let extensions = properties.get("sasl.oauthbearer.extensions").map_or("", String::as_str);
        let extensions = extensions.split(',').filter_map(|pair| pair.split_once('=')).flat_map(<[&str; 2]>::from);
        let ca_file = properties.get(TOKEN_CA_FILE).map(Into::into);
        Self { sasl: sasl.clone(), ca_file, extensions: extensions.map(|text| text.trim().into()).collect() }
    }

    /// Blocks; librdkafka calls it on a thread of its own.
    pub fn token(&self) -> anyhow::Result<Token> {
        let (value, lifetime) = match (&self.sasl.token_file, &self.sasl.token_url) {
            (Some(path), _) => {
                (read_secret(path, "kafka.sasl.token_file")?.expose().trim().into(), Some(FILE_LIFETIME))
            }
            (None, Some(url)) => self.ask(url).with_context(|| format!("kafka.sasl.token_url ({url})"))?,
            (None, None) => anyhow::bail!("kafka.sasl.token_file is required"),
        };
        let claims = claims(&value).unwrap_or_default();
        let declared = claims["exp"]
            .as_f64()
            .and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?));
        let expires = declared.into_iter().chain(lifetime.map(|lifetime| SystemTime::now() + lifetime)).min();
        let principal = claims["sub"].as_str().unwrap_or("outrigger").into();
        Ok(Token { value, principal, expires: expires.unwrap_or_else(|| SystemTime::now() + FILE_LIFETIME) })
    }

    fn ask(&self, url: &Url) -> anyhow::Result<(Secret, Option<Duration>)> {
        let login = format!("{}:{}", self.sasl.username.as_deref().unwrap_or_default(), password(&self.sasl)?.expose());
        let headers = HeaderMap::from_iter([
            (AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login)).parse()?),
            (CONTENT_TYPE, "application/x-www-form-urlencoded".parse()?),
            (ACCEPT, "application/json".parse()?),
        ]);
        let scope =
            self.sasl.scope.as_ref().map(|scope| format!("&scope={}", utf8_percent_encode(scope, NON_ALPHANUMERIC)));
        let form = Bytes::from(format!("grant_type=client_credentials{}", scope.unwrap_or_default()));
        let target = Target::new(url, None, self.ca_file.as_deref())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let reply = runtime.block_on(target.fetch(Method::POST, headers, form.into(), ENDPOINT_TIMEOUT))?;
        anyhow::ensure!(reply.status.is_success(), "answers {}", reply.status);
        let answer: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let lifetime = answer["expires_in"].as_u64().map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into())));
        Ok((answer["access_token"].as_str().context("the answer has no access_token")?.into(), lifetime))
    }
}

/// The claims of a JWT. They only time the refresh: checking them is the broker's job.
fn claims(token: &Secret) -> Option<Value> {
    serde_json::from_slice(
        &BASE64_URL_SAFE_NO_PAD.decode(token.expose().split('.').nth(1)?.trim_end_matches('=')).ok()?,
    )
    .ok()
}
