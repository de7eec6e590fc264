//! A token endpoint's request and answer, as RFC 6749 has them.

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use serde_json::Value;

use super::token::Token;
use crate::kafka::secrets::in_form;
use crate::net::{Received, Target};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Asks by the client credentials grant.
pub(super) async fn ask(target: &Target, mut headers: HeaderMap, fields: &[(&str, &str)]) -> anyhow::Result<Answer> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
    headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    let mut form = String::from("grant_type=client_credentials");
    for (name, value) in fields {
        form += &format!("&{name}={}", in_form(value));
    }
    Ok(target.fetch(Method::POST, headers, Bytes::from(form).into(), TIMEOUT).await?.into())
}

pub(super) struct Answer {
    pub status: StatusCode,
    json: Value,
}

impl From<Received> for Answer {
    fn from(received: Received) -> Self {
        Self { status: received.status, json: serde_json::from_slice(&received.body).unwrap_or_default() }
    }
}

impl Answer {
    pub fn error_code(&self) -> &str {
        self.json["error"].as_str().unwrap_or_default()
    }

    /// A refusal is an error, in the endpoint's own words.
    pub fn token(&self) -> anyhow::Result<Token> {
        if !self.status.is_success() {
            let words = ["error", "error_description"].into_iter().filter_map(|field| self.json[field].as_str());
            anyhow::bail!("answers {}{}", self.status, words.map(|words| format!(": {words}")).collect::<String>());
        }
        let value = self.json["access_token"].as_str().filter(|value| !value.is_empty());
        // Some providers write the lifetime as a string.
        let expires_in = &self.json["expires_in"];
        let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
        let lifetime =
            seconds.filter(|&seconds| seconds >= 1.0).map(|seconds| Duration::from_secs((seconds as u32).into()));
        Ok(Token::bearer(value.context("the answer has no access_token")?.into(), lifetime))
    }
}
