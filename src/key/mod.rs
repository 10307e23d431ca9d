//! Key names: shortening, escaping, masking and grouping.
//!
//! Names are bytes until they are shown. [`Naming`] is the one way from bytes to text that leaves
//! the process; [`Grouper`] sorts keys into a bounded number of families. Both find the ids in a
//! name with the same rules (`ids`), so a group's name never holds what a masked name hides.

mod escape;
mod grouper;
mod ids;
mod naming;
mod positions;
mod templates;
mod words;

use std::borrow::Cow;
use std::io::Write;

pub use escape::escape;
pub use grouper::{GroupId, Grouper};
pub use naming::{Naming, Settings, Style};

/// No name that is counted or shown is longer.
pub const MAX_NAME: usize = 256;

/// What [`shorten`] keeps of a long name: the rest is three dots and 16 hex digits.
const KEPT: usize = MAX_NAME - 19;

/// A name of at most [`MAX_NAME`] bytes. A longer one ends in a digest of the whole, which is the
/// same on every proxy, so that distinct keys stay distinct.
#[inline]
pub fn shorten(name: &[u8]) -> Cow<'_, [u8]> {
    if name.len() <= MAX_NAME {
        return Cow::Borrowed(name);
    }
    let mut short = name[..KEPT].to_vec();
    let _ = write!(short, "...{:016x}", siphasher::sip::SipHasher13::new().hash(name));
    Cow::Owned(short)
}

/// Whether `name` looks as [`shorten`] leaves a name whose end it cut off.
#[inline]
fn is_shortened(name: &[u8]) -> bool {
    name.len() == MAX_NAME && name[KEPT..].starts_with(b"...")
}

#[cfg(test)]
mod tests;
