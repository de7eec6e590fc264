//! What the commands do with topics outside the group, each up to the end that a topic had when it began.

mod bounds;
mod inspect;
mod letters;
mod lock;
mod marks;
mod replay;
mod run;
mod scan;
mod seek;

pub use inspect::{Seen, peek, peek_one};
pub use letters::{DeadLetters, Letter, Selection};
pub use replay::{Summary, replay_letters, replay_stretch};
pub use seek::{Move, Seek, Target};
