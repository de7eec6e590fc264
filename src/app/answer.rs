//! What an answer other than a success means.

use hyper::StatusCode;
use hyper::header::{HeaderMap, HeaderName, LOCATION};

use crate::engine::{Class, Failure};
use crate::net::{Received, retry_after};
use crate::payload::dead_letter::MAX_DETAIL;

const REDIRECT_HINT: &str = " (redirects are not followed; does the URL lack a trailing slash?)";
const VERDICT: HeaderName = HeaderName::from_static("outrigger-verdict");

pub(super) fn is_reject(verdict: &[u8]) -> bool {
    verdict.trim_ascii().eq_ignore_ascii_case(b"reject")
}

/// `None` for a success. An app that says `outrigger-verdict: reject` has not taken the message, whatever its status.
pub(super) fn refusal(received: &Received) -> Option<Failure> {
    let is_sure = received.headers.get(VERDICT).is_some_and(|verdict| is_reject(verdict.as_bytes()));
    (is_sure || !received.status.is_success())
        .then(|| failure(received.status, is_sure, &received.headers, &received.body))
}

pub(super) fn failure(status: StatusCode, is_sure: bool, headers: &HeaderMap, body: &[u8]) -> Failure {
    let class = match status.as_u16() {
        _ if is_sure => Class::SurelyRejected,
        400 | 410 | 413 | 415 | 422 | 431 => Class::Rejected,
        429 | 503 => Class::Later(retry_after(headers)),
        _ => Class::Failed,
    };
    let hint = if headers.contains_key(LOCATION) && status.is_redirection() { REDIRECT_HINT } else { "" };
    let excerpt = String::from_utf8_lossy(&body[..body.len().min(MAX_DETAIL)]).trim().into();
    Failure { excerpt, ..Failure::new(class, format!("status {}{hint}", status.as_u16())) }
}
