//! `publish.schema` for replies. It comes before the engine hears of their answer, so that a mismatch is a failure like any other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::app::unwritable;
use crate::engine::{Answer, Request};
use crate::payload::Reply;
use crate::sidecar::publish::Publisher;

const PAUSE: Duration = Duration::from_millis(500);

/// Encodes the request's replies, and gives its answer with the failures of those that do not fit. What is no fault of a
/// reply, such as a topic with no schema yet, is given after a pause, with the request unchanged.
pub async fn encode(publisher: &Arc<Publisher>, request: &mut Request, answer: &Answer) -> Result<Answer, Arc<str>> {
    let mut failures: BTreeMap<_, _> = match answer {
        Answer::Done => BTreeMap::new(),
        Answer::Partly(failures) => failures.iter().cloned().collect(),
        Answer::Failed(_) => return Ok(answer.clone()),
    };
    let mut encoded = vec![Vec::new(); request.parcels.len()];
    for (place, parcel) in request.parcels.iter().enumerate() {
        let replies = parcel.replies.as_deref().filter(|_| !failures.contains_key(&place)).unwrap_or_default();
        for Reply { topic, head, body, schema_name } in replies.iter().cloned() {
            match publisher.encode_for(&topic, schema_name, head, body).await {
                Ok((head, body)) => encoded[place].push(Reply { topic, head, body, schema_name: None }),
                Err(error) if error.is_passing() => {
                    tokio::time::sleep(PAUSE).await;
                    return Err(error.to_string().into());
                }
                Err(error) => drop(failures.entry(place).or_insert(unwritable(error))),
            }
        }
    }
    for (parcel, own) in request.parcels.iter_mut().zip(encoded) {
        parcel.replies = (!own.is_empty()).then(|| own.into());
    }
    Ok(match failures.first_key_value() {
        Some((_, failure)) if request.parcels.len() == 1 => Answer::Failed(failure.clone()),
        _ => Answer::of_failures(failures),
    })
}
