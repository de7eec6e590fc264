//! `publish.schema` for replies. It comes before the engine hears of their answer, so that a mismatch is a failure like any other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::app::unwritable;
use crate::engine::{Answer, Failure, Request};
use crate::payload::{AssemblyError, Reply, SendError};
use crate::sidecar::publish::{PublishError, Publisher};
use crate::telemetry::may_log;

const PAUSE: Duration = Duration::from_millis(500);

/// Encodes the request's replies, and gives its answer with the failures of those that do not fit.
pub async fn encode(publisher: &Arc<Publisher>, request: &mut Request, answer: Answer) -> Answer {
    let mut failures: BTreeMap<_, _> = match answer {
        Answer::Done => BTreeMap::new(),
        Answer::Partly(failures) => failures.into_iter().collect(),
        Answer::Failed(_) => return answer,
    };
    for (place, parcel) in request.parcels.iter_mut().enumerate() {
        let Some(replies) = parcel.replies.take().filter(|_| !failures.contains_key(&place)) else { continue };
        let mut encoded = Vec::new();
        for reply in &*replies {
            match encode_one(publisher, reply).await {
                Ok(reply) => encoded.push(reply),
                Err(failure) => drop(failures.entry(place).or_insert(failure)),
            }
        }
        parcel.replies = Some(encoded.into());
    }
    match failures.first_key_value() {
        None => Answer::Done,
        Some((_, failure)) if request.parcels.len() == 1 => Answer::Failed(failure.clone()),
        Some(_) => Answer::Partly(failures.into_iter().collect()),
    }
}

/// A registry that is away, a topic that has no schema yet and a full spill are no fault of the reply, and are waited for.
async fn encode_one(publisher: &Arc<Publisher>, reply: &Reply) -> Result<Reply, Failure> {
    use PublishError::{Input, Lookup, Send};
    loop {
        let Reply { topic, head, body, schema_name } = reply.clone();
        match publisher.encode_for(&topic, schema_name, head, body).await {
            Ok((head, body)) => return Ok(Reply { topic, head, body, schema_name: None }),
            Err(error @ (Lookup(_) | Send(SendError::Io(_)) | Input(AssemblyError::Unavailable(_)))) => {
                if may_log("reply not encoded") {
                    tracing::error!(%topic, %error, "replies wait, since they cannot be encoded (publish.schema)");
                }
                tokio::time::sleep(PAUSE).await;
            }
            Err(error) => return Err(unwritable(error)),
        }
    }
}
