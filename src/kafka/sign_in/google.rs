//! Google: the access token of the pod's service account, wrapped as Managed Service for Apache Kafka takes it.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use hyper::Method;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::json;

use super::endpoint::{Answer, TIMEOUT};
use super::login::{Login, variable};
use super::token::Token;
use crate::config::Url;
use crate::net::{Received, Target};

pub(super) async fn token(login: &Login) -> anyhow::Result<Token> {
    let host = variable("GCE_METADATA_HOST").unwrap_or("metadata.google.internal".into());
    let step = |what| format!("asking the metadata server ({host}) for the service account's {what}");
    let access = async { Answer::from(ask(&host, "token").await?).token() }.await.with_context(|| step("token"))?;
    login.secrets.remember(access.value.clone());
    let principal = match variable("GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL") {
        Some(principal) => principal,
        None => String::from_utf8_lossy(&ask(&host, "email").await.with_context(|| step("email"))?.body).trim().into(),
    };
    anyhow::ensure!(
        !principal.ends_with(".svc.id.goog"),
        "the metadata server names the pool {principal}, and no principal; give the pod's service account the \
         annotation iam.gke.io/gcp-service-account, or iam.gke.io/return-principal-id-as-email: \"true\""
    );

    let seconds = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let header = json!({"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"});
    let claims =
        json!({"exp": seconds(access.expires), "iat": seconds(SystemTime::now()), "scope": "kafka", "sub": principal});
    let parts = [header.to_string(), claims.to_string(), access.value.expose().into()];
    let value = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    Ok(Token::bearer(value.as_str().into(), None))
}

/// The server belongs to the node, so no proxy can reach it.
async fn ask(host: &str, what: &str) -> anyhow::Result<Received> {
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/{what}");
    let url: Url = url.parse().map_err(|what| anyhow::anyhow!("GCE_METADATA_HOST: {what}"))?;
    let flavor = (HeaderName::from_static("metadata-flavor"), HeaderValue::from_static("Google"));
    let headers = HeaderMap::from_iter([flavor]);
    let received = Target::new(&url, None, None)?.fetch(Method::GET, headers, Bytes::new().into(), TIMEOUT).await?;
    // A refusal is plain text, which says what right is missing.
    anyhow::ensure!(
        received.status.is_success(),
        "answers {}: {}",
        received.status,
        String::from_utf8_lossy(&received.body).trim()
    );
    Ok(received)
}
