//! Reads an answer, parcel by parcel.

use crate::engine::events::{Answer, Failure, Parcel};

#[derive(Clone, Copy, Debug)]
pub(super) enum ParcelAnswer<'a> {
    Done,
    /// It failed by itself.
    Failed(&'a Failure),
    /// Its batch failed as a whole.
    BatchFailed(&'a Failure),
    /// The app leaves alone what follows a failed record of the same key, under any ordering.
    LeftAlone,
}

impl<'a> ParcelAnswer<'a> {
    pub fn own_failure(self) -> Option<&'a Failure> {
        if let Self::Failed(failure) = self { Some(failure) } else { None }
    }
}

pub(super) fn by_parcel<'a>(parcels: &'a [Parcel], answer: &'a Answer) -> impl Iterator<Item = ParcelAnswer<'a>> {
    let named: &[_] = if let Answer::Partly(failures) = answer { failures } else { &[] };
    let mut named = named.iter().peekable();
    let mut failed_keys = std::collections::HashSet::with_hasher(foldhash::fast::FixedState::default());
    parcels.iter().enumerate().map(move |(position, parcel)| match answer {
        Answer::Done => ParcelAnswer::Done,
        Answer::Failed(failure) if parcels.len() == 1 => ParcelAnswer::Failed(failure),
        Answer::Failed(failure) => ParcelAnswer::BatchFailed(failure),
        Answer::Partly(_) => {
            let own = named.next_if(|(index, _)| *index == position);
            if parcel.key.is_some_and(|key| failed_keys.contains(&key)) {
                return ParcelAnswer::LeftAlone;
            }
            let Some((_, failure)) = own else { return ParcelAnswer::Done };
            failed_keys.extend(parcel.key);
            ParcelAnswer::Failed(failure)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::events::Class;
    use crate::engine::handoff::Message;
    use crate::payload::Record;

    #[test]
    fn what_follows_a_failed_record_of_its_key_is_left_alone_even_if_it_is_named() {
        let parcels = ["a", "b", "a", "a", "b"].map(|key| {
            let Message { topic_partition, key, .. } = Message::sample(Default::default(), key, 0);
            Parcel {
                ticket: Default::default(),
                topic_partition,
                message: Record::default().into(),
                key,
                attempt: 1,
                rule: 0,
                replies: None,
            }
        });
        let answer = Answer::Partly([0, 3].map(|index| (index, Failure::new(Class::Failed, "failed"))).into());
        let by_parcel: Vec<_> = by_parcel(&parcels, &answer).collect();
        assert!(matches!(
            by_parcel[..],
            [
                ParcelAnswer::Failed(_),
                ParcelAnswer::Done,
                ParcelAnswer::LeftAlone,
                ParcelAnswer::LeftAlone,
                ParcelAnswer::Done
            ]
        ));
    }
}
