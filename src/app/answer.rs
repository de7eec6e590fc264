//! Answer classes.

use std::time::{Duration, SystemTime};

use hyper::StatusCode;
use hyper::header::{HeaderMap, RETRY_AFTER};

use crate::engine::{Class, Failure};
use crate::payload::dead_letter::MAX_DETAIL;

/// What a status other than 2xx means.
pub(super) fn failure(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Failure {
    let class = match status.as_u16() {
        400 | 410 | 413 | 415 | 422 | 431 => Class::Rejected,
        429 | 503 => Class::Later(retry_after(headers)),
        _ => Class::Failed,
    };
    let excerpt = String::from_utf8_lossy(&body[..body.len().min(MAX_DETAIL)]).trim().into();
    Failure { excerpt, ..Failure::new(class, format!("status {}", status.as_u16())) }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds.min(1e9)).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
