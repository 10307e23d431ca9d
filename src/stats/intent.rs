//! What the statistics need from a request's arguments, which are gone when its reply comes.

use super::profile::{Arguments, PROFILES};
use crate::command::Command;
use crate::resp::Request;

/// One is queued for each request, so it is small.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Intent {
    pub(super) ttl: Ttl,
    /// How many elements the request carries.
    pub(super) elements: u32,
    manner: Manner,
}

/// What else sets a request apart. It is a whole word, because the fast path compares intents, and
/// comparing bytes that were just written one by one stalls the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
enum Manner {
    #[default]
    Ordinary,
    /// The request writes a whole string value.
    Replaces,
    /// The reply does not say how the length changed: HSETEX, ZADD with CH or INCR, and an XADD
    /// that trims.
    ObscuresLength,
    /// The request asks for scores with the members.
    WithScores,
}

impl Manner {
    fn only_if(self, holds: bool) -> Self {
        if holds { self } else { Self::Ordinary }
    }
}

const _: () = assert!(size_of::<Intent>() <= 16);

/// What a request does to its key's TTL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Ttl {
    #[default]
    Kept,
    Cleared,
    Seconds(u32),
    /// In seconds since the Unix epoch.
    Until(u32),
}

impl Intent {
    #[inline(always)]
    pub fn of(command: Command, request: &Request) -> Self {
        match PROFILES[command].arguments {
            Arguments::Nothing => Self::default(),
            Arguments::Set if request.count() == 3 => Self::replacing(Ttl::Cleared),
            arguments => Self::read(arguments, &{ *request }),
        }
    }

    /// The same request with a TTL of this many milliseconds, or with KEEPTTL for `None`.
    #[inline]
    pub fn with_ttl(self, millis: Option<u64>) -> Self {
        let seconds = millis.and_then(|millis| u32::try_from(millis / 1000).ok());
        Self { ttl: seconds.map_or(Ttl::Kept, Ttl::Seconds), ..self }
    }

    /// The same request with `new` in place of the relative TTL `old`, which is in the same unit.
    pub fn with_scaled_ttl(self, new: u64, old: Option<i64>) -> Self {
        let (Ttl::Seconds(seconds), Some(old)) = (self.ttl, old) else { return self };
        let scaled = f64::from(seconds) * new as f64 / old as f64;
        Self { ttl: Ttl::Seconds(scaled.round() as u32), ..self }
    }

    /// Whether the reply lists each member's score as an item of its own.
    pub fn is_paired(self, resp3: bool) -> bool {
        self.manner == Manner::WithScores && !resp3
    }

    #[inline]
    pub(super) fn replaces(self) -> bool {
        self.manner == Manner::Replaces
    }

    pub(super) fn obscures_length(self) -> bool {
        self.manner == Manner::ObscuresLength
    }

    fn replacing(ttl: Ttl) -> Self {
        Self { ttl, manner: Manner::Replaces, ..Self::default() }
    }

    #[inline(never)]
    fn read(arguments: Arguments, request: &Request) -> Self {
        let none = Self::default();
        let any = |places: std::ops::Range<usize>, words: &[&str]| {
            places.into_iter().any(|at| words.iter().any(|word| request.is(at, word)))
        };
        let elements = |each: u8| {
            u32::try_from(request.count().saturating_sub(2) / usize::from(each)).unwrap_or(u32::MAX)
        };
        // NX writes only a key that does not exist, such as a lock, so it removes no TTL.
        let set_options = |from: usize| {
            let without = if any(from..from + 2, &["nx"]) { Ttl::Kept } else { Ttl::Cleared };
            Self::replacing(option(request, from).unwrap_or(without))
        };
        match arguments {
            Arguments::Nothing => none,
            Arguments::Set => set_options(3),
            Arguments::Msetex => {
                let keys = request.integer(1).and_then(|keys| u32::try_from(keys).ok());
                keys.map_or(none, |keys| set_options(2 + 2 * keys as usize))
            }
            Arguments::Getex => Self { ttl: option(request, 2).unwrap_or_default(), ..none },
            Arguments::Ttl { per_second, absolute, with_value } => {
                let manner = Manner::Replaces.only_if(with_value);
                Self { ttl: ttl(request, 2, per_second, absolute), manner, ..none }
            }
            Arguments::ClearsTtl => Self::replacing(Ttl::Cleared),
            Arguments::Elements(each) => Self { elements: elements(each), ..none },
            Arguments::Zadd => {
                let manner = Manner::ObscuresLength.only_if(any(2..6, &["ch", "incr"]));
                Self { elements: elements(2), manner, ..none }
            }
            Arguments::Hsetex => {
                let count = (2..6).find(|&at| request.is(at, "fields")).map(|at| at + 1);
                let fields = count.and_then(|at| u32::try_from(request.integer(at)?).ok());
                Self { elements: fields.unwrap_or(0), manner: Manner::ObscuresLength, ..none }
            }
            Arguments::Vadd => Self { elements: 1, ..none },
            Arguments::Xadd => {
                Self { elements: 1, manner: Manner::ObscuresLength.only_if(trims(request)), ..none }
            }
            Arguments::Scores => Self {
                manner: Manner::WithScores.only_if(any(3..request.seen(), &["withscores"])),
                ..none
            },
        }
    }
}

/// Whether an XADD has MAXLEN or MINID among the options before its id.
fn trims(request: &Request) -> bool {
    const OTHERS: [(&str, usize); 6] = [
        ("nomkstream", 1),
        ("keepref", 1),
        ("delref", 1),
        ("acked", 1),
        ("idmpauto", 2),
        ("idmp", 3),
    ];
    let mut at = 2;
    while let Some((_, arguments)) = OTHERS.iter().find(|(word, _)| request.is(at, word)) {
        at += arguments;
    }
    request.is(at, "maxlen") || request.is(at, "minid")
}

/// The TTL that the options from `from` on ask for, if any does.
fn option(request: &Request, from: usize) -> Option<Ttl> {
    const OPTIONS: [(&str, u16, bool); 4] =
        [("ex", 1, false), ("px", 1000, false), ("exat", 1, true), ("pxat", 1000, true)];
    (from..request.count().min(from + 8)).find_map(|at| {
        // An option that was not kept could have been any.
        if request.arg(at).is_none() || request.is(at, "keepttl") {
            return Some(Ttl::Kept);
        }
        let &(_, per_second, absolute) = OPTIONS.iter().find(|(word, ..)| request.is(at, word))?;
        Some(ttl(request, at + 1, per_second, absolute))
    })
}

fn ttl(request: &Request, at: usize, per_second: u16, absolute: bool) -> Ttl {
    let seconds = request.integer(at).map(|time| time / i64::from(per_second));
    match seconds.and_then(|seconds| u32::try_from(seconds).ok()) {
        Some(seconds) if absolute => Ttl::Until(seconds),
        Some(seconds) => Ttl::Seconds(seconds),
        None => Ttl::Kept,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::OwnedRequest;

    fn intent(line: &str) -> Intent {
        let request = OwnedRequest::new(&line.split(' ').collect::<Vec<_>>());
        Intent::of(Command::of(&request.view()), &request.view())
    }

    #[test]
    fn reads_every_way_to_set_a_ttl() {
        for (line, ttl, replaces) in [
            ("SET k ex", Ttl::Cleared, true),
            ("SET k v XX GET", Ttl::Cleared, true),
            ("SET k v NX ex 60", Ttl::Seconds(60), true),
            ("SET k v PX 60000", Ttl::Seconds(60), true),
            ("SET k v PXAT 1900000000999", Ttl::Until(1_900_000_000), true),
            ("SET k v KEEPTTL", Ttl::Kept, true),
            ("SET k v EX", Ttl::Kept, true),
            ("PSETEX k 2000 v", Ttl::Seconds(2), true),
            ("MSET a 1 b 2", Ttl::Cleared, true),
            ("SET lock v NX", Ttl::Kept, true),
            ("MSETEX 2 a 1 b 2 XX PX 9000", Ttl::Seconds(9), true),
            ("MSETEX 2 ex 1 ex 2", Ttl::Cleared, true),
            ("MSETEX 1 a 1 KEEPTTL", Ttl::Kept, true),
            ("HSETEX h EX 60 FIELDS 1 f v", Ttl::Kept, false),
            ("GETEX k", Ttl::Kept, false),
            ("GETEX k EX 5", Ttl::Seconds(5), false),
            ("EXPIREAT k 1900000000", Ttl::Until(1_900_000_000), false),
            ("EXPIRE k -1", Ttl::Kept, false),
        ] {
            assert_eq!((intent(line).ttl, intent(line).replaces()), (ttl, replaces), "{line}");
        }
    }

    #[test]
    fn finds_the_cap_of_a_stream_behind_any_option() {
        for (line, is_capped) in [
            ("XADD s MAXLEN ~ 100 * f v", true),
            ("XADD s IDMPAUTO p MAXLEN 100 * f v", true),
            ("XADD s NOMKSTREAM ACKED IDMP p i MINID 5 * f v", true),
            ("XADD s IDMPAUTO maxlen * f v", false),
            ("XADD s * maxlen 100", false),
        ] {
            assert_eq!(intent(line).obscures_length(), is_capped, "{line}");
        }
    }

    #[test]
    fn counts_the_fields_of_hsetex() {
        assert_eq!(intent("HSETEX h FNX EX 60 FIELDS 2 a 1 b 2").elements, 2);
        assert_eq!(intent("HSETEX h FIELDS 1 a 1").elements, 1);
    }

    #[test]
    fn scores_are_items_only_in_resp2() {
        for line in ["ZUNION 1 z WITHSCORES", "ZRANGE z 0 -1 REV withscores"] {
            assert!(intent(line).is_paired(false) && !intent(line).is_paired(true), "{line}");
        }
        assert!(!intent("ZRANGE withscores 0 -1").is_paired(false));
    }
}
