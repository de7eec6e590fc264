//! Avro to and from JSON.

mod decode;
mod encode;
mod leaf;
mod parse;
mod types;

pub(super) use types::Avro;
