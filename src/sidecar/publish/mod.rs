//! The sending side, for `produce` and for `publish.listen`.

mod encoder;
mod listener;
mod publisher;

pub use encoder::Encoder;
pub use publisher::{PublishError, Publisher};
