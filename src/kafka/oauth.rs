//! Tokens for OAUTHBEARER: from a file, or from an OIDC endpoint by the client credentials grant.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use hyper::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::properties::{TOKEN_CA_FILE, TOKEN_EXTENSIONS};
use super::secrets::Secrets;
use crate::config::{Kafka, Sasl, Secret, Url};
use crate::net::{Received, Target};

/// A file is read again this often, since it may be replaced long before its token expires.
const FILE_LIFETIME: Duration = Duration::from_secs(60);
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);
const IN_FORM: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'*');
/// How much of a refusal's own words is shown.
const MAX_CAUSE: usize = 300;

/// How a client gives its id and secret. Providers differ, and none says which way it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Login {
    /// Basic authentication with both form-encoded, as RFC 6749 has it.
    Encoded,
    Unencoded,
    InForm,
}

const LOGINS: [Login; 3] = [Login::Encoded, Login::Unencoded, Login::InForm];

pub(super) struct TokenSource {
    sasl: Sasl,
    secrets: Arc<Secrets>,
    ca_file: Option<PathBuf>,
    /// The one of `LOGINS` that worked last, and is tried first.
    login: AtomicUsize,
    /// Names and values in turn.
    pub extensions: Vec<String>,
}

/// `name=value` pairs with commas between them, as names and values in turn. `\,` is a comma in a value.
pub(super) fn parse_extensions(text: &str) -> Result<Vec<String>, &'static str> {
    let mut pairs = vec![String::new()];
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match letter {
            ',' => pairs.push(String::new()),
            '\\' => pairs.last_mut().into_iter().for_each(|pair| pair.extend(letters.next())),
            _ => pairs.last_mut().into_iter().for_each(|pair| pair.push(letter)),
        }
    }
    let mut extensions = Vec::new();
    for pair in pairs.iter().filter(|pair| !pair.trim().is_empty()) {
        let (name, value) = pair.split_once('=').ok_or("expected name=value pairs, with commas between them")?;
        let name = name.trim();
        if name.is_empty() || name == "auth" || !name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err("SASL takes only letters in an extension's name, and not the name auth");
        }
        extensions.extend([name.into(), value.trim().into()]);
    }
    Ok(extensions)
}

pub(super) struct Token {
    pub value: Secret,
    pub principal: String,
    pub expires: SystemTime,
}

impl TokenSource {
    pub fn new(kafka: &Kafka, secrets: Arc<Secrets>) -> Self {
        let extensions = kafka.properties.get(TOKEN_EXTENSIONS).and_then(|text| parse_extensions(text).ok());
        Self {
            sasl: kafka.sasl.clone(),
            secrets,
            ca_file: kafka.properties.get(TOKEN_CA_FILE).filter(|path| *path != "probe").map(Into::into),
            login: AtomicUsize::new(0),
            extensions: extensions.unwrap_or_default(),
        }
    }

    /// Blocks; librdkafka calls it on a thread of its own.
    pub fn token(&self) -> anyhow::Result<Token> {
        let (value, lifetime) = match (&self.sasl.token_file, &self.sasl.token_url) {
            (Some(path), _) => {
                (self.secrets.read(path, "kafka.sasl.token_file")?.expose().trim().into(), Some(FILE_LIFETIME))
            }
            (None, Some(url)) => self.ask(url).with_context(|| format!("kafka.sasl.token_url ({url})"))?,
            (None, None) => anyhow::bail!("kafka.sasl.token_file is required"),
        };
        let value = self.secrets.remember(value);
        let claims = claims(&value).unwrap_or_default();
        let declared = claims["exp"]
            .as_f64()
            .and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?));
        let expires = declared.into_iter().chain(lifetime.map(|lifetime| SystemTime::now() + lifetime)).min();
        let principal = claims["sub"].as_str().unwrap_or("outrigger").into();
        Ok(Token { value, principal, expires: expires.unwrap_or_else(|| SystemTime::now() + FILE_LIFETIME) })
    }

    fn ask(&self, url: &Url) -> anyhow::Result<(Secret, Option<Duration>)> {
        let target = Target::remote(url, self.ca_file.as_deref())?;
        let (id, secret) = (self.sasl.username.as_deref().unwrap_or_default(), self.secrets.password(&self.sasl)?);
        let encoded_secret = self.secrets.remember(in_form(secret.expose()).as_str().into());
        let needs_encoding = in_form(id) != id || encoded_secret != secret;
        let mut first_refusal = None;
        for (index, login) in LOGINS.into_iter().enumerate().cycle().skip(self.login.load(Relaxed)).take(LOGINS.len()) {
            if login == Login::Unencoded && !needs_encoding {
                continue;
            }
            let received = self.post(&target, login, id, &secret)?;
            let answer: Value = serde_json::from_slice(&received.body).unwrap_or_default();
            if received.status.is_success() {
                self.login.store(index, Relaxed);
                return token_of(&answer);
            }
            let refusal = format!("answers {}{}", received.status, self.cause_of(&answer));
            // These are about the request, so the login was taken.
            let is_past_login = ["invalid_scope", "invalid_target", "unsupported_grant_type"]
                .iter()
                .any(|code| answer["error"] == *code);
            let may_be_login =
                [StatusCode::BAD_REQUEST, StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&received.status);
            anyhow::ensure!(may_be_login && !is_past_login, refusal);
            first_refusal.get_or_insert(refusal);
        }
        anyhow::bail!(first_refusal.unwrap_or_default())
    }

    fn post(&self, target: &Target, login: Login, id: &str, secret: &Secret) -> anyhow::Result<Received> {
        let mut headers = HeaderMap::from_iter([
            (CONTENT_TYPE, "application/x-www-form-urlencoded".parse()?),
            (ACCEPT, "application/json".parse()?),
        ]);
        let mut form = String::from("grant_type=client_credentials");
        if let Some(scope) = &self.sasl.scope {
            form += &format!("&scope={}", in_form(scope));
        }
        let basic = match login {
            Login::Encoded => Some(format!("{}:{}", in_form(id), in_form(secret.expose()))),
            Login::Unencoded => Some(format!("{id}:{}", secret.expose())),
            Login::InForm => {
                form += &format!("&client_id={}&client_secret={}", in_form(id), in_form(secret.expose()));
                None
            }
        };
        if let Some(basic) = basic {
            let basic = self.secrets.remember(BASE64_STANDARD.encode(basic).as_str().into());
            headers.insert(AUTHORIZATION, format!("Basic {}", basic.expose()).parse()?);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(target.fetch(Method::POST, headers, Bytes::from(form).into(), ENDPOINT_TIMEOUT))
    }

    /// What a refusal says of itself, by RFC 6749.
    fn cause_of(&self, answer: &Value) -> String {
        let words = ["error", "error_description"].into_iter().filter_map(|field| answer[field].as_str());
        let cause = self.secrets.mask(words.map(|words| format!(": {words}")).collect());
        cause[..cause.floor_char_boundary(MAX_CAUSE)].replace(char::is_control, " ")
    }
}

fn in_form(text: &str) -> String {
    utf8_percent_encode(text, IN_FORM).to_string()
}

/// The token and its lifetime, which some providers write as a string.
fn token_of(answer: &Value) -> anyhow::Result<(Secret, Option<Duration>)> {
    let token = answer["access_token"].as_str().context("the answer has no access_token")?;
    let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    let lifetime =
        seconds.filter(|&seconds| seconds >= 1.0).map(|seconds| Duration::from_secs((seconds as u32).into()));
    Ok((token.into(), lifetime))
}

/// The claims of a JWT. They only time the refresh: checking them is the broker's job.
fn claims(token: &Secret) -> Option<Value> {
    serde_json::from_slice(
        &BASE64_URL_SAFE_NO_PAD.decode(token.expose().split('.').nth(1)?.trim_end_matches('=')).ok()?,
    )
    .ok()
}

#[cfg(test)]
mod tests {
    use super::parse_extensions;

    #[test]
    fn an_escaped_comma_stays_in_its_value() {
        let expected = ["cluster", "lkc-1", "pools", "a,b=c"].map(String::from).to_vec();
        assert_eq!(parse_extensions(r"cluster=lkc-1, pools=a\,b=c,"), Ok(expected));
        assert!(parse_extensions("pools=a,b").is_err());
    }
}
