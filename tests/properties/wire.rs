//! The parsers of chunk headers, LinkedIn's prefix and dead letters.

use outrigger::payload::dead_letter::Label;
use outrigger::payload::{Chunk, ChunkFormat, MAX_CHUNKS, Preset, Record, TopicPartition};
use proptest::prelude::*;

type Headers = Vec<(Vec<u8>, Option<Vec<u8>>)>;

fn record(key: Option<&[u8]>, value: Option<&[u8]>, headers: &Headers) -> Record {
    Record::new(key, value, headers.iter().map(|(name, value)| (&name[..], value.as_deref())))
}

fn headers<const N: usize>(pairs: [(&str, Vec<u8>); N]) -> Headers {
    pairs.into_iter().map(|(name, value)| (name.into(), Some(value))).collect()
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..40)
}

/// Headers that the parsers look for, with values that are often nearly right.
fn odd_headers() -> impl Strategy<Value = Headers> {
    let names = "chunk-(message-id|index|count|total-size|crc32)|x-(message-id|chunk-(index|count|last))|correlationId|sequence(Number|Size)|fragment\\.(identifier|index|count)|_lm|dead-letter-(reason|offset)";
    let name = prop_oneof![9 => names.prop_map(String::into_bytes), 1 => bytes()];
    let value = prop_oneof![4 => "-?[0-9]{1,2}|[0-9]{9,21}|True".prop_map(String::into_bytes), 1 => bytes()];
    prop::collection::vec((name, prop::option::weighted(0.9, value)), 0..24)
}

/// A count, and an index below it.
fn places() -> impl Strategy<Value = (u32, u32)> {
    (1..=MAX_CHUNKS).prop_flat_map(|count| (Just(count), 0..count))
}

const PRESETS: [Preset; 5] = [Preset::Outrigger, Preset::Linkedin, Preset::Silverback, Preset::Spring, Preset::Nifi];

proptest! {
    #![proptest_config(crate::config(1000))]

    #[test]
    fn a_record_keeps_every_byte(key in prop::option::of(bytes()), value in prop::option::of(bytes()), headers in odd_headers()) {
        let record = record(key.as_deref(), value.as_deref(), &headers);
        prop_assert_eq!((record.key(), record.value()), (key.as_deref(), value.as_deref()));
        prop_assert!(record.headers().eq(headers.iter().map(|(name, value)| (&name[..], value.as_deref()))));
    }

    #[test]
    fn any_record_is_plain_a_defect_or_a_chunk_within_bounds(value in prop::option::of(bytes()), headers in odd_headers()) {
        let record = record(Some(b"key"), value.as_deref(), &headers);
        for chunk in PRESETS.into_iter().filter_map(|preset| ChunkFormat::from(preset).parse(&record).ok()?) {
            prop_assert!(chunk.index < chunk.count.unwrap_or(MAX_CHUNKS) && chunk.count <= Some(MAX_CHUNKS));
            prop_assert!(chunk.prefix <= record.value_len());
        }
    }

    #[test]
    fn a_mapping_reads_numbers_as_it_is_told(id in bytes(), (count, index) in places(), first_index in 0..2_u32) {
        type Write = fn(u32) -> Vec<u8>;
        let writers: [(&str, Write); 3] = [
            ("ascii", |number| number.to_string().into()),
            ("big_endian", |number| u64::from(number).to_be_bytes().into()),
            ("little_endian", |number| number.to_le_bytes().into()),
        ];
        for (numbers, write) in writers {
            let mapping = serde_json::json!({"id_header": "id", "index_header": "i", "count_header": "n", "first_index": first_index, "numbers": numbers});
            let format = ChunkFormat::Headers(serde_json::from_value(mapping).unwrap());
            let record = record(None, None, &headers([("id", id.clone()), ("i", write(index + first_index)), ("n", write(count))]));
            prop_assert_eq!(format.parse(&record), Ok(Some(Chunk { id: id.clone(), index, count: Some(count), ..Chunk::default() })));
        }
    }

    #[test]
    fn linkedins_prefix_and_header_name_the_same_chunk(high: u64, low: u64, (count, index) in places(), size: u32, rest in bytes()) {
        let numbers = [index, count, size].map(u32::to_be_bytes).concat();
        let sum = (high.wrapping_add(low) as u32).to_be_bytes();
        let mut prefixed = [&[0][..], &sum, &high.to_be_bytes(), &low.to_be_bytes(), &numbers, &rest].concat();
        let header = [&[2][..], &low.to_be_bytes(), &high.to_be_bytes(), &numbers].concat();
        let id = [high, low].map(u64::to_be_bytes).concat();
        let chunk = Chunk { id, index, count: Some(count), total_size: Some(size.into()), ..Chunk::default() };
        let parse = |value: &[u8], headers| ChunkFormat::Linkedin.parse(&record(None, Some(value), &headers));
        prop_assert_eq!(parse(&rest, headers([("_lm", header)])), Ok(Some(chunk.clone())));
        prop_assert_eq!(parse(&prefixed, Vec::new()), Ok(Some(Chunk { prefix: 33, ..chunk })));
        prefixed[4] ^= 1;
        prop_assert_eq!(parse(&prefixed, Vec::new()), Ok(None));
    }

    #[test]
    fn a_dead_letter_gives_back_its_record(value in prop::option::of(bytes()), headers in odd_headers(), detail in ".{0,100}", timestamp in prop::option::of(0..i64::MAX)) {
        let topic_partition = TopicPartition { topic: "orders".into(), partition: 3 };
        let label = Label { reason: "rejected".into(), detail, topic_partition, offset: 42, timestamp, rest: None, group: "group".into(), attempts: 2 };
        let original = record(None, value.as_deref(), &headers).at(42, timestamp);
        let ours = label.headers();
        let letter = Record::new(None, value.as_deref(), original.headers().chain(ours.headers()));
        prop_assert_eq!(Label::detach(&letter), Some((label, original)));
    }
}
