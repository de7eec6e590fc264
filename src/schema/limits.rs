//! How large things may be.

/// The most bytes that a schema decodes or encodes at once. They are in memory whole.
pub const MAX_VALUE: u64 = 64 << 20;
/// The most text of a schema with all of its references.
pub const MAX_SCHEMA: usize = 4 << 20;
/// Of a type's full name. A namespace is repeated in every name within it.
pub(super) const MAX_NAME: usize = 512;
/// How deep values may nest. It bounds the stack.
pub(super) const MAX_DEPTH: usize = 256;
