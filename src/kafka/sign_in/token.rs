//! A token, and what it says of itself.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;

use crate::config::Secret;

/// For a token in a file, which may be replaced long before it expires, and for one that tells no expiry.
pub(super) const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Token {
    pub value: Secret,
    pub principal: String,
    pub expires: SystemTime,
}

impl Token {
    /// If the value is a JWT, its claims may shorten the lifetime. Checking them is the broker's job.
    pub(super) fn bearer(value: Secret, lifetime: Option<Duration>) -> Self {
        let claims = claims(&value).unwrap_or_default();
        let claimed = claims["exp"]
            .as_f64()
            .and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?));
        let now = SystemTime::now();
        let expires = claimed.into_iter().chain(lifetime.map(|lifetime| now + lifetime)).min();
        let principal = claims["sub"].as_str().unwrap_or("outrigger").into();
        Self { value, principal, expires: expires.unwrap_or(now + ASSUMED_LIFETIME) }
    }
}

fn claims(token: &Secret) -> Option<Value> {
    let encoded = token.expose().split('.').nth(1)?.trim_end_matches('=');
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}
