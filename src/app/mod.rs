//! The app's side: request formats and answer classes, which are pure, and the workers that hold the connections.

mod answer;
mod batch;
mod cloudevents;
mod failed_list;
pub mod headers;
mod json_check;
mod request;
mod routes;
mod worker;

pub use request::Replaying;
pub use routes::App;
pub use worker::{Answered, Workers};
