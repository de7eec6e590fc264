//! Any bytes as a schema, as a value, and as JSON to encode.

use std::sync::LazyLock;

use base64::Engine as _;
use outrigger::payload::Record;
use outrigger::schema::{Framing, Language, Schema, SchemaId, Side, Source, written};

/// `scripts/fuzz` also gives these to the fuzzer, to begin from.
const AVRO: &[u8] = include_bytes!("seeds/avro/all.avsc");
const PROTOBUF: &[u8] = include_bytes!("seeds/protobuf/all.proto");

fn compile(language: Language, text: &[u8]) -> Option<Schema> {
    Schema::compile(&Source { language, text: text.into(), references: Vec::new() }, Some(SchemaId::Number(1))).ok()
}

fn decode(schema: &Schema, framing: Framing, value: &[u8]) -> Option<Vec<u8>> {
    let record = Record::default();
    let frame = framing.parse(&record, Side::Value, value).ok()??;
    let selection = schema.select(Some(&frame), value).ok()?;
    written(|out| schema.decode(selection, value, false, out)).ok()
}

/// What is decoded is JSON, and what is encoded from that decodes.
fn try_all(schema: &Schema, input: &[u8]) {
    for framing in [Framing::Confluent, Framing::Apicurio3] {
        let Some(json) = decode(schema, framing, &[&[0, 0, 0, 0, 1], input].concat()) else { continue };
        assert!(str::from_utf8(&json).is_ok() && serde_json::from_slice::<serde::de::IgnoredAny>(&json).is_ok());
        if let Ok(value) = schema.encode(&json, None, framing) {
            decode(schema, framing, &value);
        }
    }
    if let Ok(value) = schema.encode(input, None, Framing::Confluent) {
        decode(schema, Framing::Confluent, &value);
    }
}

/// The last bytes of a schema are a value for it.
fn with_own_schema(language: Language, input: &[u8], as_text: fn(&[u8]) -> Vec<u8>) {
    let (text, value) = input.split_at(input.iter().rposition(|&byte| byte == b'\n').unwrap_or(input.len()));
    if let Some(schema) = compile(language, &as_text(text)) {
        try_all(&schema, value.get(1..).unwrap_or_default());
    }
}

pub fn avro(input: &[u8]) {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| compile(Language::Avro, AVRO).expect("a schema"));
    try_all(&SCHEMA, input);
    with_own_schema(Language::Avro, input, <[u8]>::to_vec);
}

pub fn protobuf(input: &[u8]) {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| compile(Language::Protobuf, PROTOBUF).expect("a schema"));
    try_all(&SCHEMA, input);
    match input.first() {
        Some(b's') => with_own_schema(Language::Protobuf, input, <[u8]>::to_vec),
        Some(b'\n') => {
            with_own_schema(Language::Protobuf, input, |bytes| base64::prelude::BASE64_STANDARD.encode(bytes).into())
        }
        _ => {}
    }
}
