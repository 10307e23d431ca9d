//! Tells random text, such as a session id, from a name that a programmer chose.
//!
//! Both use letters and digits, so the evidence is how these alternate. In `getUserById` the case
//! changes a few times, and no letter follows a digit. In `Zk3Qp9xWaL` both happen all the time.

/// From this length, text is a token if it is clearly jumbled.
const SHORT_TOKEN: usize = 12;
/// From this length, one letter after a digit is enough.
pub(super) const TOKEN: usize = 20;
/// From this length, a word in one case needs no digit. ASP.NET's session ids are this long, and
/// about one in a hundred of them has no letter after a digit.
const LONG_TOKEN: usize = 24;

/// Counts of how the letters and digits of some text alternate.
#[derive(Default)]
pub(super) struct Mix {
    length: usize,
    upper: usize,
    lower: usize,
    digit_then_letter: usize,
    lower_then_upper: usize,
}

impl Mix {
    pub fn of(text: &[u8]) -> Self {
        let mut mix = Self { length: text.len(), ..Self::default() };
        let (mut after_digit, mut after_lower) = (false, false);
        for &byte in text {
            let (upper, lower) = (byte.is_ascii_uppercase(), byte.is_ascii_lowercase());
            mix.upper += usize::from(upper);
            mix.lower += usize::from(lower);
            mix.digit_then_letter += usize::from(after_digit & (upper | lower));
            mix.lower_then_upper += usize::from(after_lower & upper);
            (after_digit, after_lower) = (byte.is_ascii_digit(), lower);
        }
        mix
    }

    pub fn letters(&self) -> usize {
        self.upper + self.lower
    }

    pub fn has_one_case(&self) -> bool {
        self.upper == 0 || self.lower == 0
    }

    /// True for words such as `Order`, `USER` and `getUser`.
    pub fn reads_as_name(&self) -> bool {
        self.digit_then_letter == 0 && (self.lower == 0 || self.upper * 3 <= self.length)
    }

    /// Whether a single word is a token, whatever the case of its letters.
    pub fn is_jumbled_word(&self) -> bool {
        self.length >= SHORT_TOKEN && self.digit_then_letter >= 2
            || self.length >= TOKEN && self.digit_then_letter >= 1
            || self.length >= LONG_TOKEN && self.letters() > 0 && self.has_one_case()
    }

    /// camelCase has few capitals, while random text has about as many as small letters.
    fn has_many_capitals(&self) -> bool {
        self.upper * 4 > self.length && self.lower > 0
    }

    fn changes(&self) -> usize {
        self.lower_then_upper + self.digit_then_letter
    }
}

/// Whether `text`, which may be several words, mixes the two cases as camelCase names do not.
pub(super) fn is_mixed_token(text: &[u8]) -> bool {
    // In Magento's `a1f_GLOBAL_PLUGIN_LIST` both cases occur, but never within one word.
    let mixes_cases = |word: &[u8]| {
        word.iter().any(u8::is_ascii_uppercase) && word.iter().any(u8::is_ascii_lowercase)
    };
    if text.len() < SHORT_TOKEN {
        return false;
    }
    let mix = Mix::of(text);
    let needed = if text.len() >= TOKEN { 1 } else { 2 };
    (mix.digit_then_letter >= needed || mix.has_many_capitals() && mix.changes() > needed)
        && (mix.lower_then_upper > 0 || text.split(|&byte| byte == b'_').any(mixes_cases))
}

/// A stricter test than [`is_mixed_token`], for text that could well be a path.
pub(super) fn is_random(text: &[u8]) -> bool {
    // Capitals are quick to count, and few paths have enough of them.
    let capitals = text.iter().map(|byte| u32::from(byte.is_ascii_uppercase())).sum::<u32>();
    if text.len() < TOKEN || capitals as usize * 5 <= text.len() {
        return false;
    }
    let mix = Mix::of(text);
    mix.lower > 0 && mix.changes() * 6 > text.len()
}
