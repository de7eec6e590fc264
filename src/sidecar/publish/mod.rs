//! The sending side, for `produce`, replies and `publish.listen`.

mod encoder;
mod listener;
mod publisher;

pub use encoder::Encoder;
pub use publisher::{PublishError, Publisher};
