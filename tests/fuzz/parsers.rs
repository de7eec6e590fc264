//! Coverage-guided fuzzing of the parsers; `scripts/fuzz` builds and runs it.
#![no_main]

mod schemas;

use std::sync::{Arc, LazyLock};

use outrigger::engine::ledger::{self, Identity};
use outrigger::engine::offsets::Offsets;
use outrigger::payload::dead_letter::Label;
use outrigger::payload::{Assembler, ChunkFormat, Encoding, Part, Parts, Preset, Record, Store, TopicPartition};

static PARSER: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("ledger") => ledger,
    Ok("headers") => headers,
    Ok("prefix") => prefix,
    Ok("codecs") => codecs,
    Ok("avro") => schemas::avro,
    Ok("protobuf") => schemas::protobuf,
    _ => panic!("PARSER must be ledger, headers, prefix, codecs, avro or protobuf"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| PARSER(input));

/// As it is, and under a right checksum, which the fuzzer would never guess.
fn ledger(input: &[u8]) {
    let identity = Identity::new("", &TopicPartition { topic: "t".into(), partition: 0 }, 1);
    let sealed = |version: &[u8]| {
        let text = [version, b":0:7:", input, b":"].concat();
        [&text[..], format!("{:08x}", crc32fast::hash(&[b"/t/0/", &text[..]].concat())).as_bytes()].concat()
    };
    for metadata in [input, &sealed(b"or1"), &sealed(b"or2")] {
        let Some(read) = ledger::decode(identity, 7, metadata) else { continue };
        let offsets = Offsets::<()>::new(Some(7), read.settled.clone());
        let written = ledger::encode_with_retries(identity, 7, offsets.settled(), 0, read.retries.into_iter());
        assert!(
            ledger::decode(identity, 7, written.as_bytes())
                .is_some_and(|again| read.settled.starts_with(&again.settled))
        );
    }
}

/// Each line is a header: a byte that picks its name, then its value.
fn headers(input: &[u8]) {
    const NAMES: &str = "chunk-message-id chunk-index chunk-count chunk-total-size chunk-crc32 x-message-id x-chunk-index \
        x-chunk-count x-chunk-last correlationId sequenceNumber sequenceSize fragment.identifier fragment.index \
        fragment.count dead-letter-reason dead-letter-topic dead-letter-partition dead-letter-offset dead-letter-group";
    static FORMATS: LazyLock<Vec<ChunkFormat>> = LazyLock::new(|| {
        let binary = ["big_endian", "little_endian"].map(|numbers| {
            let mapping = serde_json::json!({"id_from_key": true, "index_header": "chunk-index", "last_header": "x-chunk-last", "numbers": numbers});
            ChunkFormat::Headers(serde_json::from_value(mapping).expect("a mapping"))
        });
        [Preset::Outrigger, Preset::Silverback, Preset::Spring, Preset::Nifi]
            .map(Into::into)
            .into_iter()
            .chain(binary)
            .collect()
    });
    let lines = input.split(|&byte| byte == b'\n').filter_map(<[u8]>::split_first);
    let headers =
        lines.map(|(&name, value)| (NAMES.split(' ').nth(name.into()).map_or(value, str::as_bytes), Some(value)));
    let record = Record::new(Some(b"key"), Some(b"value"), headers);
    for chunk in FORMATS.iter().filter_map(|format| format.parse(&record).ok()?) {
        assert!(chunk.count.is_none_or(|count| chunk.index < count));
    }
    if let Some((label, original)) = Label::detach(&record) {
        let ours = label.headers();
        assert!(Label::detach(&Record::new(None, None, original.headers().chain(ours.headers()))).is_some());
    }
}

fn prefix(input: &[u8]) {
    let Some((&len, input)) = input.split_first() else { return };
    let (header, value) = input.split_at(input.len().min(len.into()));
    let record = Record::new(None, Some(value), [(&b"_lm"[..], Some(header))].into_iter().filter(|_| len > 0));
    if let Ok(Some(chunk)) = ChunkFormat::Linkedin.parse(&record) {
        assert_eq!(Part::new(0, record, chunk.prefix).len as usize, value.len() - chunk.prefix);
    }
}

fn codecs(input: &[u8]) {
    const MAX_SIZE: u64 = 1 << 20;
    let [codec, declared, value @ ..] = input else { return };
    let (encoding, declared) = (Encoding::CODECS[usize::from(*codec) % Encoding::CODECS.len()], declared.to_string());
    let headers = [(&b"uncompressed-size"[..], Some(declared.as_bytes()))].into_iter().filter(|_| declared != "0");
    let store = Store::new(4 * MAX_SIZE, std::env::temp_dir(), 0, MAX_SIZE);
    let assembler = Assembler { format: ChunkFormat::Linkedin, encoding, max_size: MAX_SIZE, store };
    let content =
        Parts { parts: vec![Part::new(0, Record::new(None, Some(value), headers), 0)], chunked: false, defect: None };
    if let Ok(whole) = assembler.assemble(&Arc::new(content), &mut |_| Ok(None)) {
        assert!(whole.body.size() <= MAX_SIZE);
    }
}
