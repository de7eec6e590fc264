//! The admin port, which only reads, and the control socket, which changes state.

mod control;
mod endpoints;
mod handle;
mod status;

pub use control::send_order;
pub use endpoints::{Serving, serve};
pub use handle::{Command, Drain, Handle, Order, Pulse};
pub use status::{Status, fetch_status};
