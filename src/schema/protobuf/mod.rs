//! Protobuf to and from its standard JSON, with the fields' own names and their zero values.
//!
//! The libraries parse and link a schema. Values are walked here, since a tree of one takes dozens of times its size.

mod built_in;
mod decode;
mod encode;
mod link;
mod scalar;
mod types;
mod well_known;

pub(super) use link::Files;
pub(super) use types::Protobuf;
