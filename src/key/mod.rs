//! Key names: shortening, escaping, masking and grouping.

use std::borrow::Cow;
use std::io::Write;

/// No name that is counted or shown is longer.
pub const MAX_NAME: usize = 256;

/// A name of at most [`MAX_NAME`] bytes. A longer one ends in a digest of the whole, which is the
/// same on every proxy, so that distinct keys stay distinct.
#[inline]
pub fn shorten(name: &[u8]) -> Cow<'_, [u8]> {
    if name.len() <= MAX_NAME {
        return Cow::Borrowed(name);
    }
    let mut short = name[..MAX_NAME - 19].to_vec();
    let _ = write!(short, "...{:016x}", siphasher::sip::SipHasher13::new().hash(name));
    Cow::Owned(short)
}
