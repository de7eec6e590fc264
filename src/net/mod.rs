//! HTTP/1.1 over TCP, TLS and Unix sockets, for every adapter that speaks it.

mod body;
mod client;
mod server;

pub use body::{Frame, Outbound};
pub use client::{Connection, ExchangeError, Reply, Target};
pub use server::{Listener, Response, json, text};
