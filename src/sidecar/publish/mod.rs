//! The sending side, for `produce` and for `publish.listen`.

mod listener;
mod publisher;

pub use publisher::{PublishError, Publisher};
