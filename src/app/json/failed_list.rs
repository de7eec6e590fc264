//! What a 2xx says of a batch.
//!
//! Taking a failure for a success loses a record, while the reverse only repeats some. So an answer settles records
//! only if nothing in it but a readable `failed` list looks like a report of failures.

use std::borrow::Cow;
use std::collections::HashMap;

use hyper::StatusCode;
use hyper::header::{CONTENT_ENCODING, HeaderMap};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::app::answer::{failure, is_reject};
use crate::engine::{Answer, Class, Failure};
use crate::net::Received;
use crate::payload::{Encoding, without_byte_order_mark};

/// A field whose name holds one of these may be a list of failures under another name.
const FAILURE_WORDS: [&str; 6] = ["fail", "error", "reject", "retry", "unprocessed", "nack"];
/// What a record's `status` may say, beside a 2xx, without being a failure.
const SUCCESS_WORDS: [&str; 7] = ["ok", "success", "succeeded", "done", "processed", "accepted", "created"];
/// Fields of a request that hold users' data, which an app that echoes sends back.
const DATA_FIELDS: [&str; 2] = ["value", "headers"];
const MAX_DECODED: usize = 16 << 20;

const UNREADABLE: &str = "the answer's failed list cannot be read";
const LOOKALIKE: &str = r#"the answer seems to report failures, but not as {"failed": [{"id": ...}]}"#;

/// Go and C# write a struct's fields with capitals, unless they are told otherwise.
#[derive(Deserialize)]
struct Listed {
    #[serde(alias = "ID", alias = "Id")]
    id: String,
    #[serde(alias = "Status")]
    status: Option<u16>,
    #[serde(alias = "Verdict")]
    verdict: Option<Value>,
    /// Whatever else the app says of it goes into its dead letter.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Report {
    failed: Option<Vec<Listed>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The places of a batch's records, by id. Dead letters that are replayed may share one.
pub(super) struct Batch(HashMap<String, Vec<usize>>);

/// `ids` gives those of the batch's records, in order.
pub(super) fn outcome(received: &Received, ids: impl FnOnce() -> Vec<String>) -> Answer {
    if !received.truncated && matches!(received.body.trim_ascii(), b"" | b"OK" | b"ok" | b"{}" | br#"{"failed":[]}"#) {
        return Answer::Done;
    }
    let body = (!received.truncated).then(|| decoded_body(&received.body, &received.headers)).flatten();
    let failures = body.ok_or(UNREADABLE).and_then(|body| Batch::of(ids()).failures(&body, &received.headers));
    failures.map_or_else(|why| Answer::Failed(Failure::new(Class::Failed, why)), Answer::of_failures)
}

/// The answer's text, which a server may have compressed unasked.
pub(super) fn decoded_body<'a>(body: &'a [u8], headers: &HeaderMap) -> Option<Cow<'a, [u8]>> {
    let encoding = match headers.get(CONTENT_ENCODING).map(|name| name.as_bytes()) {
        None | Some(b"identity") => Encoding::None,
        Some(name) => Encoding::named(name)?,
    };
    match encoding {
        Encoding::None => Some(body.into()),
        _ => encoding.decode_small(body, MAX_DECODED).map(Into::into),
    }
}

impl Batch {
    pub fn of(ids: Vec<String>) -> Self {
        let mut places: HashMap<String, Vec<usize>> = HashMap::new();
        for (place, id) in ids.into_iter().enumerate() {
            places.entry(id).or_default().push(place);
        }
        Self(places)
    }

    pub fn place_of(&self, id: &str) -> Option<usize> {
        self.0.get(id)?.first().copied()
    }

    /// By rising place.
    pub fn failures(&self, body: &[u8], headers: &HeaderMap) -> Result<Vec<(usize, Failure)>, &'static str> {
        let body = without_byte_order_mark(body).trim_ascii();
        if !body.starts_with(b"{") {
            // UTF-16 is ASCII with NULs in between.
            let text = String::from_utf8_lossy(body).replace('\0', "");
            let is_report = serde_json::from_str(&text)
                .map_or_else(|_| self.text_is_report(&text), |json| self.is_bare_report(&json));
            return if is_report { Err(LOOKALIKE) } else { Ok(Vec::new()) };
        }
        let Report { failed, mut rest } = serde_json::from_slice(body).map_err(|_| UNREADABLE)?;
        let mut listed = failed.unwrap_or_default();
        for (_, list) in rest.iter_mut().filter(|(name, list)| name.eq_ignore_ascii_case("failed") && list.is_array()) {
            listed.extend(Vec::<Listed>::deserialize(list.take()).map_err(|_| UNREADABLE)?);
        }
        if self.object_is_report(&rest) {
            return Err(LOOKALIKE);
        }
        let mut failures = Vec::new();
        for Listed { id, status, verdict, rest } in listed {
            let is_sure = verdict.as_ref().and_then(Value::as_str).is_some_and(|word| is_reject(word.as_bytes()));
            // Go writes 0 for a status that was not set.
            let status = status.filter(|&status| status != 0).unwrap_or(if is_sure { 422 } else { 500 });
            let (status, places) = StatusCode::from_u16(status).ok().zip(self.0.get(&id)).ok_or(UNREADABLE)?;
            if is_sure || !status.is_success() {
                let excerpt = if rest.is_empty() { String::new() } else { Value::Object(rest).to_string() };
                let failure = failure(status, is_sure, headers, excerpt.as_bytes());
                failures.extend(places.iter().map(|&place| (place, failure.clone())));
            }
        }
        failures.sort_by_key(|(place, _)| *place);
        failures.dedup_by_key(|(place, _)| *place);
        Ok(failures)
    }

    fn is_id(&self, value: &Value) -> bool {
        value.as_str().is_some_and(|text| self.0.contains_key(text))
    }

    fn text_is_report(&self, text: &str) -> bool {
        text.to_ascii_lowercase().contains("fail") || self.0.keys().any(|id| text.contains(id))
    }

    /// A whole answer that is no object. A list of ids, or of entries with no status, is the list without its wrapper.
    fn is_bare_report(&self, answer: &Value) -> bool {
        let is_entry = |item: &Value| match item.as_object() {
            Some(entry) => entry.values().any(|field| self.is_id(field)) && !entry.keys().any(|name| is_status(name)),
            None => self.is_id(item),
        };
        match answer {
            Value::Array(items) if items.iter().any(is_entry) => true,
            Value::String(text) if !holds_json(text) => self.text_is_report(text),
            _ => self.holds_report(answer),
        }
    }

    fn holds_report(&self, value: &Value) -> bool {
        match value {
            Value::Object(fields) => self.object_is_report(fields),
            Value::Array(items) => items.iter().any(|item| self.holds_report(item)),
            // Each level of JSON in a string doubles its backslashes, so this cannot go deep.
            Value::String(text) if holds_json(text) => {
                serde_json::from_str(text).map_or_else(|_| self.text_is_report(text), |inner| self.holds_report(&inner))
            }
            _ => false,
        }
    }

    fn object_is_report(&self, fields: &Map<String, Value>) -> bool {
        let names_record = fields.values().any(|field| self.is_id(field));
        fields.iter().any(|(name, value)| {
            let is_named_by_id = self.0.contains_key(name);
            let name = name.to_ascii_lowercase();
            let has_failure_word = FAILURE_WORDS.iter().any(|word| name.contains(word));
            let is_list = value.is_array() || value.is_object() || self.is_id(value);
            match () {
                () if names_record && DATA_FIELDS.contains(&&*name) => false,
                () if is_named_by_id => !is_success(value) || self.holds_report(value),
                () if has_failure_word && !is_nothing(value) && (is_list || names_record || name.contains("fail")) => {
                    true
                }
                () if names_record && is_status(&name) && !is_success(value) => true,
                () => self.holds_report(value),
            }
        })
    }
}

fn holds_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

fn is_status(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with("status") || ["ok", "success", "result"].contains(&&*name)
}

fn is_nothing(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_set) => !is_set,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

/// Whether the status that an answer gives one record is no failure.
fn is_success(status: &Value) -> bool {
    let is_2xx = |code: u64| (200..300).contains(&code);
    match status {
        Value::Bool(is_good) => *is_good,
        Value::Number(code) => code.as_u64().is_some_and(is_2xx),
        Value::String(text) => text.parse().is_ok_and(is_2xx) || SUCCESS_WORDS.contains(&&*text.to_ascii_lowercase()),
        Value::Null | Value::Array(_) | Value::Object(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What an answer makes of a batch of two: the places that failed, or `None` if all of it did.
    fn failed_places(body: &str) -> Option<Vec<usize>> {
        let received = Received {
            status: StatusCode::OK,
            headers: Default::default(),
            body: body.into(),
            truncated: false,
            collected: None,
        };
        match outcome(&received, || vec!["T/0/1/9".into(), "T/0/2/9".into()]) {
            Answer::Done => Some(Vec::new()),
            Answer::Partly(failures) => Some(failures.into_iter().map(|(place, _)| place).collect()),
            Answer::Failed(_) => None,
        }
    }

    #[test]
    fn a_failed_list_is_read_in_any_letter_case() {
        for body in [r#"{"failed":[{"id":"T/0/2/9"}]}"#, r#"{"Failed":[{"ID":"T/0/2/9","Status":0}]}"#] {
            assert_eq!(failed_places(body), Some(vec![1]), "{body}");
        }
    }

    #[test]
    fn what_resembles_a_failed_list_fails_the_batch() {
        for body in [
            r#"{"batchItemFailures":[{"itemIdentifier":"T/0/2/9"}]}"#,
            r#"{"data":{"errors":[1]}}"#,
            r#"{"failed_count":1}"#,
            r#"{"statuses":[{"entryId":"T/0/2/9","status":"RETRY"}]}"#,
            r#"{"T/0/1/9":200,"T/0/2/9":500}"#,
            r#"{"body":"{\"failed\":[{\"id\":\"T/0/2/9\"}]}"}"#,
            r#"{"failed":[{"id":"T/0/2/9"}],"failed":[]}"#,
            r#"["T/0/2/9"]"#,
            r#"[{"id":"T/0/2/9"}]"#,
            "{'failed': ['T/0/2/9']}",
            "1 record FAILED",
        ] {
            assert_eq!(failed_places(body), None, "{body}");
        }
    }

    #[test]
    fn other_answers_settle_the_batch() {
        for body in [
            "Accepted",
            "null",
            r#"{"Processed":2,"Failed":0,"errors":[],"error":null}"#,
            r#"{"processed":["T/0/1/9"]}"#,
            r#"[{"id":"T/0/1/9","status":200}]"#,
            r#"{"records":[{"id":"T/0/1/9","value":{"errors":["the user's own"]}}]}"#,
        ] {
            assert_eq!(failed_places(body), Some(Vec::new()), "{body}");
        }
    }
}
