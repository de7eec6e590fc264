//! HTTP/1.1 over TCP, TLS and Unix sockets, for every adapter that speaks it.

mod body;
mod connection;
mod crowd;
mod driver;
mod inbound;
mod server;
mod streams;
mod target;

pub use body::{Frame, Outbound};
pub use connection::{Connection, ExchangeError, Received, retry_after};
pub use crowd::Crowd;
pub use inbound::Collector;
pub use server::{Listener, Response, json, text};
pub use target::Target;
