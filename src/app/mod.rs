//! The app's side: routes, one module for each format, and the workers that hold the connections.

mod answer;
mod client;
mod cloudevents;
mod draft;
mod format;
pub mod headers;
mod json;
mod raw;
mod replies;
mod routes;
mod spans;
mod worker;

pub use client::App;
pub use draft::Draft;
pub use json::is_json_body;
pub use replies::unwritable;
pub use routes::{KnownSchema, Routes};
pub use spans::Span;
pub use worker::{Answered, Workers};
