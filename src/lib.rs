pub mod engine;
pub mod payload;
