//! Summaries of fixed size for streams of any length.

mod frequent;
mod heavy_hitters;
mod weight;

pub use frequent::FrequentItems;
pub use heavy_hitters::Sketch;
pub use weight::Weight;

#[cfg(test)]
mod tests;
