//! How a `ttl` rule changes a write.
//!
//! [`TtlSettings::edit`] decides the change from the request alone, and a [`TtlEdit`] describes it.
//! An edit never changes the reply. So it is made only to a request whose every option is known to
//! be harmless, and which Redis would accept. Everything else is left alone: conditional writes (NX,
//! XX, IFEQ), which are how locks are taken, absolute times, KEEPTTL, and any option that a later
//! Redis may add.

use bytes::BufMut;

use crate::command::Command;
use crate::resp::{Request, write_bulk, write_header};

/// A shorter TTL may belong to a lock or a rate limiter, where its exact length matters.
pub(super) const MIN_JITTERED_MILLIS: u64 = 60_000;

/// A hundred years. Redis refuses a TTL that overflows its clock, and jitter must not hide that.
pub(super) const MAX_TTL_MILLIS: u64 = 100 * 365 * 86_400 * 1000;

/// The fields of a `ttl` rule.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct TtlSettings {
    pub default_millis: Option<u64>,
    pub keep: bool,
    /// The largest share by which a TTL is shortened, from 0 to 0.5.
    pub jitter: f64,
}

/// The change that a `ttl` rule makes to one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TtlEdit {
    /// Append `PX` and this many milliseconds to a SET.
    AppendPx(u64),
    /// Append `KEEPTTL` to a SET.
    AppendKeepTtl,
    /// Replace the argument at `index`, which is a TTL, by `ttl` in the same unit.
    Replace { index: usize, ttl: u64 },
    /// Leave an MSET as it is, and give its keys the TTLs of [`super::Rule::default_ttls`] in the
    /// same transaction.
    ExpireEachKey,
}

/// What a write says about its TTL.
enum WrittenTtl {
    None,
    /// The argument at `index` is a relative TTL, in units of this many milliseconds.
    Relative {
        index: usize,
        unit: u64,
    },
}

impl TtlSettings {
    /// Whether these settings can ever change the command.
    pub fn can_edit(&self, command: Command) -> bool {
        match command.name() {
            "set" => true,
            "mset" => self.default_millis.is_some(),
            _ => self.jitter > 0.0,
        }
    }

    /// Returns `None` if the request must stay as it is. It may be only the start of a request.
    #[inline(always)]
    pub fn edit(&self, command: Command, request: &Request) -> Option<TtlEdit> {
        // Most writes are a SET without options.
        if request.count() == 3 && command.name() == "set" {
            return self.edit_set_without_ttl();
        }
        self.edit_any(command, request)
    }

    #[inline(always)]
    fn edit_set_without_ttl(&self) -> Option<TtlEdit> {
        if self.keep {
            Some(TtlEdit::AppendKeepTtl)
        } else {
            self.default_ttl().map(TtlEdit::AppendPx)
        }
    }

    fn edit_any(&self, command: Command, request: &Request) -> Option<TtlEdit> {
        let count = request.count();
        let written = match command.name() {
            "mset" => {
                let is_valid = count % 2 == 1;
                return self.default_millis.filter(|_| is_valid).map(|_| TtlEdit::ExpireEachKey);
            }
            "set" => read_options(request, 3, true)?,
            "msetex" => {
                let keys = usize::try_from(request.integer(1)?).ok()?;
                read_options(request, keys.checked_mul(2)?.checked_add(2)?, false)?
            }
            "setex" => WrittenTtl::Relative { index: 2, unit: 1000 },
            "psetex" => WrittenTtl::Relative { index: 2, unit: 1 },
            // A fourth argument is a condition, such as NX or GT.
            "expire" if count == 3 => WrittenTtl::Relative { index: 2, unit: 1000 },
            "pexpire" if count == 3 => WrittenTtl::Relative { index: 2, unit: 1 },
            _ => return None,
        };
        match written {
            WrittenTtl::None if command.name() != "set" => None,
            WrittenTtl::None => self.edit_set_without_ttl(),
            WrittenTtl::Relative { index, unit } => {
                let ttl = self.jittered(u64::try_from(request.integer(index)?).ok()?, unit)?;
                Some(TtlEdit::Replace { index, ttl })
            }
        }
    }

    /// The TTL for one key that has none, in milliseconds and with its jitter.
    #[inline]
    pub fn default_ttl(&self) -> Option<u64> {
        self.default_millis.map(|millis| self.jittered(millis, 1).unwrap_or(millis))
    }

    /// `ttl` less a random part of it, or `None` if jitter does not apply to it.
    #[inline]
    fn jittered(&self, ttl: u64, unit: u64) -> Option<u64> {
        let is_in_range = (MIN_JITTERED_MILLIS..=MAX_TTL_MILLIS).contains(&ttl.checked_mul(unit)?);
        (is_in_range && self.jitter > 0.0)
            .then(|| ttl - fastrand::u64(..=(ttl as f64 * self.jitter) as u64))
    }
}

/// Reads the options of a SET or MSETEX, which start at the argument `first`. Returns `None` if
/// one of them forbids an edit or has not arrived yet.
fn read_options(request: &Request, first: usize, allows_get: bool) -> Option<WrittenTtl> {
    let (mut written, mut at) = (WrittenTtl::None, first);
    while at < request.count() {
        if allows_get && request.is(at, "get") {
            at += 1;
            continue;
        }
        let unit = match written {
            WrittenTtl::None if request.is(at, "ex") => 1000,
            WrittenTtl::None if request.is(at, "px") => 1,
            WrittenTtl::None | WrittenTtl::Relative { .. } => return None,
        };
        written = WrittenTtl::Relative { index: at + 1, unit };
        at += 2;
    }
    Some(written)
}

impl TtlEdit {
    /// How many arguments the edit adds at the end of the request.
    pub fn appended_count(self) -> usize {
        match self {
            Self::AppendPx(_) => 2,
            Self::AppendKeepTtl => 1,
            Self::Replace { .. } | Self::ExpireEachKey => 0,
        }
    }

    /// Writes those arguments alone. A SET that is too large to hold needs only these after its
    /// value, and a higher count in its header.
    #[inline(always)]
    pub fn write_appended(self, out: &mut impl BufMut) {
        match self {
            Self::AppendPx(millis) => {
                out.put_slice(b"$2\r\nPX\r\n");
                write_bulk(out, itoa::Buffer::new().format(millis).as_bytes());
            }
            Self::AppendKeepTtl => write_bulk(out, b"KEEPTTL"),
            Self::Replace { .. } | Self::ExpireEachKey => {}
        }
    }

    /// Writes the edited request in the multibulk form. `request` must be whole.
    pub fn write_request(self, request: &Request, out: &mut impl BufMut) {
        write_header(out, b'*', request.count() + self.appended_count());
        if let Self::Replace { index, ttl } = self {
            let mut digits = itoa::Buffer::new();
            let ttl = digits.format(ttl).as_bytes();
            for (at, arg) in request.args().enumerate() {
                write_bulk(out, if at == index { ttl } else { arg });
            }
        } else {
            let wire = request.wire();
            let header = wire.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            out.put_slice(&wire[header..]);
        }
        self.write_appended(out);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::resp::{OversizedRequest, OwnedRequest};

    const DEFAULT: TtlSettings =
        TtlSettings { default_millis: Some(90_000), keep: false, jitter: 0.0 };
    const KEEP: TtlSettings = TtlSettings { default_millis: None, keep: true, jitter: 0.0 };
    const JITTER: TtlSettings = TtlSettings { default_millis: None, keep: false, jitter: 0.2 };

    fn request(line: &str) -> OwnedRequest {
        OwnedRequest::new(&Vec::from_iter(line.split(' ')))
    }

    fn edit(settings: TtlSettings, request: &Request) -> Option<TtlEdit> {
        settings.edit(Command::of(request), request)
    }

    #[test]
    fn a_set_without_a_ttl_gets_one_or_keeps_the_old_one() {
        for (settings, line, expected) in [
            (DEFAULT, "SET k v", "SET k v PX 90000"),
            (DEFAULT, "set EX NX get", "set EX NX get PX 90000"),
            (KEEP, "SET k v", "SET k v KEEPTTL"),
            (KEEP, "SET k v GET", "SET k v GET KEEPTTL"),
        ] {
            let (original, mut out) = (request(line), Vec::new());
            edit(settings, &original.view()).unwrap().write_request(&original.view(), &mut out);
            assert_eq!(out, request(expected).encoded(), "{line}");
        }
        assert_eq!(edit(DEFAULT, &request("MSET a 1 b 2").view()), Some(TtlEdit::ExpireEachKey));
        assert_eq!(edit(DEFAULT, &request("SET k v EX 100").view()), None);
        assert_eq!(edit(JITTER, &request("SET k v").view()), None);
    }

    #[test]
    fn conditional_absolute_short_and_invalid_writes_are_never_touched() {
        let lines = "SET k v NX,SET k v xx,SET k v EX 100 NX,SET k v NX PX 100000,SET k v IFEQ a,\
            SET k v IFEQ EX 100,SET k v KEEPTTL,SET k v EXAT 9999999999,SET k v PXAT 9999999999999,\
            SET k v EX,SET k v EX ten,SET k v EX 0100,SET k v EX -100,SET k v EX 100 PX 100000,\
            SET k v EX 59,SET k v PX 59999,SET k v EX 9223372036854775,SET k v NOVEL,SETNX k v,\
            SETEX k 0 v,MSET a 1 b,MSETNX a 1,MSETEX 1 a 1,MSETEX 1 a 1 NX EX 100,MSETEX 9 a 1 EX 100,\
            MSETEX -1 a 1 EX 100,MSETEX 9223372036854775807 a 1,MSETEX 1 a 1 GET EX 100,\
            EXPIRE k 100 NX,EXPIRE k 100 GT,EXPIRE k -1,PEXPIRE k 30000,EXPIREAT k 9999999999,PERSIST k";
        for line in lines.split(',') {
            for settings in [DEFAULT, KEEP] {
                let settings = TtlSettings { jitter: 0.5, ..settings };
                assert_eq!(edit(settings, &request(line).view()), None, "{line}");
            }
        }
    }

    #[test]
    fn jitter_spreads_a_ttl_downward_over_its_whole_range() {
        fastrand::seed(1);
        for form in [
            "SET k v EX #",
            "SET k v ex # GET",
            "SETEX k # v",
            "EXPIRE k #",
            "MSETEX 2 a 1 EX 2 EX #",
        ] {
            let original = request(&form.replace('#', "100"));
            let edited = BTreeSet::from_iter((0..500).map(|_| {
                let mut out = Vec::new();
                edit(JITTER, &original.view()).unwrap().write_request(&original.view(), &mut out);
                out
            }));
            let with = |ttl: u32| request(&form.replace('#', &ttl.to_string())).encoded().to_vec();
            assert_eq!(edited, (80..=100).map(with).collect(), "{form}");
        }
        for line in ["SET k v PX 60000", "PSETEX k 60000 v", "PEXPIRE k 60000"] {
            let edit = edit(JITTER, &request(line).view());
            assert!(matches!(edit, Some(TtlEdit::Replace { ttl: 48_000..=60_000, .. })), "{line}");
        }
        let defaults = BTreeSet::from_iter(
            (0..500).flat_map(|_| TtlSettings { jitter: 0.2, ..DEFAULT }.default_ttl()),
        );
        assert!(defaults.len() > 450 && defaults.iter().all(|ttl| (72_000..=90_000).contains(ttl)));
    }

    #[test]
    fn the_start_of_a_large_set_is_edited_only_if_it_declares_no_options() {
        for (options, expected) in [("", Some(TtlEdit::AppendPx(90_000))), (" NX", None)] {
            let whole = request(&format!("SET k {}{options}", "v".repeat(500)));
            let mut large = OversizedRequest::new(100);
            large.feed(&whole.encoded()[..100], |index| index <= 1).unwrap();
            assert_eq!(edit(DEFAULT, &large.outline()), expected);
        }
    }
}
