//! Summaries of fixed size for streams of any length.

mod weight;

pub use weight::Weight;
