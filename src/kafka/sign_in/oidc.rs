//! Tokens from `kafka.sasl.token_url`, for a client's id and secret.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderMap};

use super::endpoint::{self, Answer};
use super::login::Login;
use super::token::Token;
use crate::config::{Secret, Url};
use crate::kafka::secrets::in_form;
use crate::net::Target;

/// How a client gives its id and secret. Providers differ, and none says which way it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// Basic authentication with both form-encoded, as RFC 6749 has it.
    Encoded,
    Unencoded,
    InForm,
}

const WAYS: [Way; 3] = [Way::Encoded, Way::Unencoded, Way::InForm];

#[derive(Default)]
pub(super) struct Provider {
    /// The one of `WAYS` that worked last, and is tried first.
    way: AtomicUsize,
}

impl Provider {
    pub async fn token(&self, login: &Login) -> anyhow::Result<Token> {
        let url = login.kafka.sasl.token_url.as_ref().context("kafka.sasl.token_file is required")?;
        self.try_each_way(login, url).await.with_context(|| format!("kafka.sasl.token_url ({url})"))
    }

    async fn try_each_way(&self, login: &Login, url: &Url) -> anyhow::Result<Token> {
        let target = Target::remote(url, login.ca_file.as_deref())?;
        let id = login.kafka.sasl.username.as_deref().unwrap_or_default();
        let secret = login.secrets.password(&login.kafka.sasl)?;
        let needs_encoding = in_form(id) != id || in_form(secret.expose()) != secret.expose();
        let mut first_refusal = None;
        for (index, way) in WAYS.into_iter().enumerate().cycle().skip(self.way.load(Relaxed)).take(WAYS.len()) {
            if way == Way::Unencoded && !needs_encoding {
                continue;
            }
            let answer = ask(login, &target, way, id, &secret).await?;
            if answer.status.is_success() {
                self.way.store(index, Relaxed);
            }
            if !may_refuse_the_way(&answer) {
                return answer.token();
            }
            first_refusal.get_or_insert(answer);
        }
        first_refusal.context("no way to give the secret was tried")?.token()
    }
}

fn may_refuse_the_way(answer: &Answer) -> bool {
    // These are about the request, so the id and secret were taken.
    let is_past_login = ["invalid_scope", "invalid_target", "unsupported_grant_type"].contains(&answer.error_code());
    [StatusCode::BAD_REQUEST, StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&answer.status)
        && !is_past_login
}

async fn ask(login: &Login, target: &Target, way: Way, id: &str, secret: &Secret) -> anyhow::Result<Answer> {
    let sasl = &login.kafka.sasl;
    let optional = [("scope", &sasl.scope), ("audience", &sasl.audience)];
    let mut fields: Vec<_> = optional.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect();
    let basic = match way {
        Way::Encoded => Some(format!("{}:{}", in_form(id), in_form(secret.expose()))),
        Way::Unencoded => Some(format!("{id}:{}", secret.expose())),
        Way::InForm => {
            fields.extend([("client_id", id), ("client_secret", secret.expose())]);
            None
        }
    };
    let mut headers = HeaderMap::new();
    if let Some(basic) = basic {
        let basic = login.secrets.remember(BASE64_STANDARD.encode(basic).as_str().into());
        headers.insert(AUTHORIZATION, format!("Basic {}", basic.expose()).parse()?);
    }
    endpoint::ask(target, headers, &fields).await
}
