//! Summaries of fixed size for streams of any length.

mod few;
mod heavy_hitters;
mod weight;

pub use few::Few;
pub use heavy_hitters::Sketch;
pub use weight::Weight;

#[cfg(test)]
mod tests;
