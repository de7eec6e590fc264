//! The `replies` of a 2xx to a batch.
//!
//! Taking an answer for one with no replies loses them, and a misspelt `value` would make a tombstone. So JSON of
//! any other shape is a failure.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::failed_list::{Batch, decoded_body};
use crate::app::draft::Draft;
use crate::app::format::Context;
use crate::app::replies::{Success, complete, unwritable};
use crate::engine::{Answer, Class, Failure, Parcel};
use crate::payload::{BLOCK, Body, PATIENCE, Reply, Store, without_byte_order_mark};

/// Each takes memory beside its bytes.
const MAX_REPLIES: usize = 100_000;

const UNREADABLE: &str = r#"the answer cannot be read as {"replies": [{"id": ..., "value": ...}]}"#;
const UNKNOWN_ID: &str = "a reply has no id, or that of no record in the batch";
const TOO_MANY: &str = "the answer has over 100,000 replies";

/// Go and C# write a struct's fields with capitals, unless they are told otherwise.
#[derive(Deserialize)]
struct Listed<'a> {
    #[serde(borrow, alias = "ID", alias = "Id")]
    id: Cow<'a, str>,
    #[serde(borrow, alias = "Value")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    #[serde(borrow, alias = "Key")]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(alias = "Headers")]
    headers: Option<Vec<ListedHeader>>,
    #[serde(alias = "Topic")]
    topic: Option<String>,
    schema_name: Option<String>,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListedHeader {
    #[serde(alias = "Name")]
    name: Option<String>,
    name_base64: Option<String>,
    #[serde(alias = "Value")]
    value: Option<String>,
    value_base64: Option<String>,
}

#[derive(Deserialize)]
struct OnlyId {
    #[serde(alias = "ID", alias = "Id")]
    id: String,
}

#[derive(Deserialize)]
struct WithList<'a> {
    #[serde(borrow, alias = "Replies")]
    replies: Option<&'a RawValue>,
}

/// The replies of one answer as they are read.
#[derive(Default)]
struct Gathered {
    /// Each with its parcel's place, and with where in `values` its body lies.
    replies: Vec<(usize, Reply, Range<u64>)>,
    values: Vec<u8>,
    failures: BTreeMap<usize, Failure>,
}

pub(super) fn read(context: &Context, parcels: &mut [Parcel], headers: &HeaderMap, success: Success) -> Answer {
    let own_fault = |error: io::Error| Answer::Failed(Failure::new(Class::NotSent, error.to_string()));
    let Gathered { replies, values, failures } = match success.body.to_bytes() {
        Ok(text) => match gather(context, parcels, headers, &text, &success) {
            Ok(gathered) => gathered,
            Err(why) => return Answer::Failed(Failure::new(Class::Failed, why)),
        },
        Err(error) => return own_fault(error),
    };
    // The answer's room in the store is needed for its values.
    drop(success.body);
    let stored = match success.store.map(|store| keep(&values, &store)).transpose() {
        Ok(stored) => stored,
        Err(error) => return own_fault(error),
    };
    let mut by_place = vec![Vec::new(); parcels.len()];
    for (place, reply, range) in replies {
        // Outside the store, a reply that waits must not keep the others' bytes in memory.
        let copy = || Body::Memory(values[range.start as usize..range.end as usize].to_vec().into());
        let body = stored.as_ref().map_or_else(copy, |stored| stored.slice(range.clone()));
        by_place[place].push(Reply { body, ..reply });
    }
    for (parcel, own) in parcels.iter_mut().zip(by_place) {
        parcel.replies = (!own.is_empty()).then(|| own.into());
    }
    Answer::of_failures(failures)
}

fn keep(values: &[u8], store: &Store) -> io::Result<Body> {
    let mut spool = store.spool(PATIENCE);
    values.chunks(BLOCK).try_for_each(|block| spool.push(block))?;
    Ok(spool.finish())
}

fn gather(
    context: &Context,
    parcels: &[Parcel],
    headers: &HeaderMap,
    text: &[u8],
    success: &Success,
) -> Result<Gathered, &'static str> {
    let ids = context.ids(parcels);
    let text = decoded_body(text, headers).ok_or(UNREADABLE)?;
    let (entries, rest) = take_out_list(without_byte_order_mark(&text).trim_ascii())?;
    let batch = Batch::of(ids.clone());
    let mut gathered =
        Gathered { failures: batch.failures(&rest, headers)?.into_iter().collect(), ..Gathered::default() };
    for entry in entries {
        let listed = serde_json::from_str::<Listed>(entry.get());
        let place = match &listed {
            Ok(listed) => batch.place_of(&listed.id),
            Err(_) => serde_json::from_str(entry.get()).ok().and_then(|OnlyId { id }| batch.place_of(&id)),
        };
        let place = place.ok_or(UNKNOWN_ID)?;
        let (parcel, start) = (&parcels[place], gathered.values.len() as u64);
        if !context.destinations.takes_replies_to(parcel) {
            continue;
        }
        // The parser's own words would quote the entry.
        let reply = listed
            .map_err(|_| {
                unwritable(
                    "a field is repeated, or is not as in a request's record: headers is a list, and topic is text",
                )
            })
            .and_then(|listed| {
                let topic = context.destinations.topic(parcel, listed.topic.as_deref().map(str::as_bytes))?;
                let draft = draft_of(listed, &mut gathered.values).map_err(unwritable)?;
                let no_body_yet = Body::Memory(Default::default());
                complete(draft, (topic, no_body_yet), (parcel, ids[place].as_bytes()), success.traceparent.as_ref())
            });
        match reply {
            Ok(reply) => gathered.replies.push((place, reply, start..gathered.values.len() as u64)),
            Err(failure) => drop(gathered.failures.entry(place).or_insert(failure)),
        }
    }
    Ok(gathered)
}

/// The entries of `replies`, and the answer without them. Their values are the user's, and may well speak of errors.
fn take_out_list(text: &[u8]) -> Result<(Vec<&RawValue>, Cow<'_, [u8]>), &'static str> {
    match text.first() {
        Some(b'{') => {}
        Some(b'[' | b'"') if !matches!(text, b"[]" | b"\"\"") => return Err(UNREADABLE),
        _ => return Ok((Vec::new(), text.into())),
    }
    let WithList { replies } = serde_json::from_slice(text).map_err(|_| UNREADABLE)?;
    let Some(list) = replies.map(RawValue::get) else {
        let fields: BTreeMap<String, IgnoredAny> = serde_json::from_slice(text).map_err(|_| UNREADABLE)?;
        let is_ours = |name: &String| ["failed", "replies"].iter().any(|own| name.eq_ignore_ascii_case(own));
        return if fields.keys().all(is_ours) { Ok((Vec::new(), text.into())) } else { Err(UNREADABLE) };
    };
    // Counting takes no memory, as a list of that many would.
    let count = || serde_json::from_str::<Vec<IgnoredAny>>(list).map_or(0, |entries| entries.len());
    if memchr::memchr_iter(b',', list.as_bytes()).count() >= MAX_REPLIES && count() > MAX_REPLIES {
        return Err(TOO_MANY);
    }
    let entries = serde_json::from_str(list).map_err(|_| UNREADABLE)?;
    let start = list.as_ptr().addr() - text.as_ptr().addr();
    Ok((entries, [&text[..start], b"[]", &text[start + list.len()..]].concat().into()))
}

/// A field in either of its two forms.
fn bytes_of(text: Option<String>, base64: Option<String>) -> Result<Option<Vec<u8>>, &'static str> {
    match (text, base64) {
        (Some(_), Some(_)) => Err("a field is given both as it is and in base64"),
        (_, Some(base64)) => BASE64_STANDARD.decode(base64).map(Some).map_err(|_| "a field is not valid base64"),
        (text, None) => Ok(text.map(String::into_bytes)),
    }
}

/// Adds its value to `values`.
fn draft_of<'a>(listed: Listed, values: &mut Vec<u8>) -> Result<Draft<'a>, &'static str> {
    // A number, say, stands for its JSON.
    let key = listed.key.map(|key| serde_json::from_str(key.get()).unwrap_or_else(|_| key.get().into()));
    let key = bytes_of(key, listed.key_base64)?.map(Into::into);
    let mut draft = Draft { key, schema_name: listed.schema_name, ..Draft::default() };
    for ListedHeader { name, name_base64, value, value_base64 } in listed.headers.into_iter().flatten() {
        let name = bytes_of(name, name_base64)?.ok_or("a header has no name")?;
        draft.headers.push((name.into(), bytes_of(value, value_base64)?.map(Into::into)));
    }
    match (listed.value, bytes_of(None, listed.value_base64)?) {
        (Some(_), Some(_)) => return Err("it has both value and value_base64"),
        (Some(json), None) => {
            values.extend_from_slice(json.get().as_bytes());
            if !draft.has("content-type") {
                draft.add(&b"content-type"[..], &b"application/json"[..]);
            }
        }
        (None, Some(bytes)) => values.extend(bytes),
        (None, None) if listed.unknown.keys().all(|name| is_of_request(name)) => draft.is_tombstone = true,
        (None, None) => return Err("it has no value, but an unknown field, which may be a misspelt one"),
    }
    Ok(draft)
}

/// An app may answer with the record that it got, changed.
fn is_of_request(field: &str) -> bool {
    ["partition", "offset", "timestamp", "attempt", "schema_id"].contains(&field)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> Option<(usize, String)> {
        let (entries, rest) = take_out_list(text.as_bytes()).ok()?;
        Some((entries.len(), String::from_utf8(rest.into()).unwrap()))
    }

    #[test]
    fn the_list_is_taken_out_and_the_rest_is_left_as_it_is() {
        let answer = r#"{"replies": [{"value": {"errors": [1]}}, {}], "failed": []}"#;
        assert_eq!(split(answer), Some((2, r#"{"replies": [], "failed": []}"#.into())));
        for answer in ["", "OK", "{}", r#"{"replies":null}"#, r#"{"failed":[{"id":"a"}]}"#] {
            assert_eq!(split(answer), Some((0, answer.into())));
        }
    }

    #[test]
    fn what_resembles_a_list_of_replies_is_not_taken_for_none() {
        for answer in [
            r#"[{"id":"a","value":1}]"#,
            r#"{"records":[{"id":"a","value":1}]}"#,
            r#"{"cents":500}"#,
            "[1,2]",
            r#"{"replies":{"a":1}}"#,
            r#""{\"replies\":[]}""#,
            r#"{"replies":[],"replies":[]}"#,
        ] {
            assert_eq!(split(answer), None, "{answer}");
        }
    }
}
