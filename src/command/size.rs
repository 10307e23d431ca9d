//! How many elements a request would return, free or add to.
//!
//! That depends on what Redis holds, and this module does no I/O. [`Command::measure`] puts a
//! [`Question`] to its caller for each length that it needs. The caller answers with [`Bounds`],
//! which are wide if it does not know the exact number.

use std::sync::LazyLock;

use super::{Command, CommandMap};
use crate::resp::{Request, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collection {
    Hash,
    List,
    Set,
    SortedSet,
    Stream,
    Array,
    VectorSet,
}

impl Collection {
    /// From the text of a reply to TYPE.
    pub fn from_type(name: &[u8]) -> Option<Self> {
        match name {
            b"hash" => Some(Self::Hash),
            b"list" => Some(Self::List),
            b"set" => Some(Self::Set),
            b"zset" => Some(Self::SortedSet),
            b"stream" => Some(Self::Stream),
            b"array" => Some(Self::Array),
            b"vectorset" => Some(Self::VectorSet),
            _ => None,
        }
    }

    /// The command that counts its elements in constant time.
    pub fn length_command(self) -> &'static str {
        match self {
            Self::Hash => "HLEN",
            Self::List => "LLEN",
            Self::Set => "SCARD",
            Self::SortedSet => "ZCARD",
            Self::Stream => "XLEN",
            // ARLEN would count the gaps of a sparse array too.
            Self::Array => "ARCOUNT",
            Self::VectorSet => "VCARD",
        }
    }
}

/// A number of elements that is known to lie in `low..=high`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub low: u64,
    pub high: u64,
}

impl Bounds {
    pub const UNKNOWN: Self = Self { low: 0, high: u64::MAX };

    pub fn exactly(elements: u64) -> Self {
        Self { low: elements, high: elements }
    }

    /// Whether the number could lie on either side of "more than `limit`".
    pub fn straddles(self, limit: u64) -> bool {
        self.low <= limit && limit < self.high
    }

    /// What is still known after a write that names `elements` elements at most.
    pub fn after(self, change: SizeChange, elements: u64) -> Self {
        let high = self.high.saturating_add(elements);
        match change {
            SizeChange::Grows => Self { low: self.low, high },
            SizeChange::Shrinks => Self { low: 0, high },
            SizeChange::Any => Self::UNKNOWN,
        }
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self { low: with(self.low, other.low), high: with(self.high, other.high) }
    }

    fn at_most(self, limit: Option<u64>) -> Self {
        self.combine(Self::exactly(limit.unwrap_or(u64::MAX)), u64::min)
    }
}

/// Something to ask Redis about one key, or about the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question<'a> {
    pub key: &'a [u8],
    pub ask: Ask<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ask<'a> {
    /// The number of keys in the database.
    KeyCount,
    /// The key's length. Without a type, TYPE must be asked first.
    Length(Option<Collection>),
    /// The members of a sorted set in a range, by ZCOUNT or ZLEXCOUNT.
    Members { counter: &'static str, min: &'a [u8], max: &'a [u8] },
    /// The entries of a stream in a range, which only reading them can tell.
    Entries { start: &'a [u8], end: &'a [u8] },
}

/// What a write may do to the length of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeChange {
    /// It removes nothing, and adds no more elements than it has arguments.
    Grows,
    /// It may remove any number, and adds no more elements than it has arguments.
    Shrinks,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Measure {
    KeyCount,
    /// Returns the whole collection.
    Whole(Collection),
    /// Adds to the collection.
    Growth(Collection),
    Freed,
    Union(Option<Collection>),
    Intersection(Option<Collection>),
    Difference(Option<Collection>),
    ListRange,
    SortedRange {
        by: Order,
        reverse: bool,
    },
    StreamRange {
        reverse: bool,
    },
}

impl Measure {
    /// Combines the lengths of the keys of DEL, SUNION and the like. A destination does not count.
    fn of_several<'a>(
        self,
        keys: impl Iterator<Item = (&'a [u8], bool)>,
        mut length: impl FnMut(&'a [u8], Option<Collection>) -> Bounds,
    ) -> Option<Bounds> {
        let (of, with): (_, fn(u64, u64) -> u64) = match self {
            Self::Freed => (None, u64::saturating_add),
            Self::Union(of) => (of, u64::saturating_add),
            Self::Intersection(of) => (of, u64::min),
            Self::Difference(of) => (of, |first, _| first),
            _ => return None,
        };
        keys.filter(|(_, is_written)| self == Self::Freed || !is_written)
            .map(|(key, _)| length(key, of))
            .reduce(|total, next| total.combine(next, with))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    Rank,
    Score,
    Lex,
}

static MEASURES: LazyLock<CommandMap<Option<Measure>>> = LazyLock::new(|| {
    use Collection::{Array, Hash, List, Set, SortedSet, Stream, VectorSet};
    let sorted = |by, reverse| Measure::SortedRange { by, reverse };
    CommandMap::new(|command| {
        Some(match command.name() {
            "keys" => Measure::KeyCount,
            "hgetall" | "hkeys" | "hvals" => Measure::Whole(Hash),
            "smembers" => Measure::Whole(Set),
            "hset" | "hmset" | "hsetnx" | "hsetex" => Measure::Growth(Hash),
            "sadd" => Measure::Growth(Set),
            "lpush" | "rpush" | "lpushx" | "rpushx" | "linsert" => Measure::Growth(List),
            "zadd" | "geoadd" => Measure::Growth(SortedSet),
            "xadd" => Measure::Growth(Stream),
            "arset" | "armset" | "arinsert" => Measure::Growth(Array),
            "vadd" => Measure::Growth(VectorSet),
            "del" | "unlink" => Measure::Freed,
            "sunion" | "sunionstore" => Measure::Union(Some(Set)),
            "sinter" | "sinterstore" | "sintercard" => Measure::Intersection(Some(Set)),
            "sdiff" | "sdiffstore" => Measure::Difference(Some(Set)),
            // These take plain sets as well as sorted ones.
            "zunion" | "zunionstore" => Measure::Union(None),
            "zinter" | "zinterstore" | "zintercard" => Measure::Intersection(None),
            "zdiff" | "zdiffstore" => Measure::Difference(None),
            "lrange" => Measure::ListRange,
            "zrange" => sorted(Order::Rank, false),
            "zrevrange" => sorted(Order::Rank, true),
            "zrangebyscore" => sorted(Order::Score, false),
            "zrevrangebyscore" => sorted(Order::Score, true),
            "zrangebylex" => sorted(Order::Lex, false),
            "zrevrangebylex" => sorted(Order::Lex, true),
            "xrange" => Measure::StreamRange { reverse: false },
            "xrevrange" => Measure::StreamRange { reverse: true },
            _ => return None,
        })
    })
});

impl Command {
    /// Whether `elements_over` can judge the command.
    pub fn is_measurable(self) -> bool {
        MEASURES[self].is_some()
    }

    /// The elements that the request would return, free or add to. `answer` is called for each
    /// length that this depends on. `None` if the request is malformed, so Redis would refuse it.
    pub fn measure<'a>(
        self,
        request: &Request<'a>,
        mut answer: impl FnMut(Question<'a>) -> Bounds,
    ) -> Option<Bounds> {
        let measure = MEASURES[self].filter(|_| self.accepts(request.count()))?;
        let key = request.arg(1)?;
        let mut ask = |ask| answer(Question { key, ask });
        match measure {
            Measure::KeyCount => Some(answer(Question { key: b"", ask: Ask::KeyCount })),
            Measure::Whole(of) | Measure::Growth(of) => Some(ask(Ask::Length(Some(of)))),
            Measure::ListRange => by_rank(request, Collection::List, ask),
            Measure::SortedRange { by, reverse } => sorted_range(request, by, reverse, ask),
            Measure::StreamRange { reverse } => stream_range(request, reverse, ask),
            Measure::Freed
            | Measure::Union(_)
            | Measure::Intersection(_)
            | Measure::Difference(_) => {
                let keys = self.keys(request).map(|key| (key.name, key.write));
                measure.of_several(keys, |key, of| answer(Question { key, ask: Ask::Length(of) }))
            }
        }
    }

    /// Whether the reply shows the measure exactly, so that a dry run need not ask Redis for it.
    pub fn is_measured_by_reply(self, request: &Request) -> bool {
        use Measure::{Growth, ListRange, SortedRange, StreamRange, Whole};
        match MEASURES[self] {
            Some(Growth(Collection::List)) => request.count() == 3 || self.name() == "linsert",
            measure => matches!(
                measure,
                Some(Whole(_) | ListRange | SortedRange { .. } | StreamRange { .. })
            ),
        }
    }

    /// The measure of any other command, when only its keys are left. Each key comes with whether
    /// it is written. `length` gives a key's length, and for `None` the number of keys.
    pub fn measure_by_lengths<'a>(
        self,
        mut keys: impl Iterator<Item = (&'a [u8], bool)>,
        length: impl Fn(Option<&[u8]>) -> Bounds,
    ) -> Option<Bounds> {
        match MEASURES[self]? {
            Measure::KeyCount => Some(length(None)),
            Measure::Growth(_) => Some(length(Some(keys.next()?.0))),
            measure => measure.of_several(keys, |key, _| length(Some(key))),
        }
    }

    /// The measure as the reply shows it. Unless [`Command::is_measured_by_reply`], it may be less
    /// than [`Command::measure`] gives.
    ///
    /// `paired` says that the request asked for scores with the members.
    pub fn measure_by_reply(self, reply: &Shape, paired: bool) -> Option<u64> {
        match MEASURES[self]? {
            Measure::Freed => None,
            Measure::Growth(Collection::List) => {
                self.length_in_reply(reply).map(|length| length.saturating_sub(1))
            }
            Measure::Growth(_) => None,
            Measure::Whole(_) => self.length_in_reply(reply),
            _ => match reply.integer() {
                Some(stored) => u64::try_from(stored).ok(),
                None => reply.items().map(|items| if paired { items / 2 } else { items }),
            },
        }
    }

    /// The length of the command's key, if the reply shows it.
    pub fn length_in_reply(self, reply: &Shape) -> Option<u64> {
        match self.name() {
            "hgetall" if reply.kind == b'*' => reply.items().map(|items| items / 2),
            "hgetall" | "hkeys" | "hvals" | "smembers" => reply.items(),
            "hlen" | "llen" | "scard" | "zcard" | "xlen" | "arcount" | "vcard" | "lpush"
            | "rpush" | "lpushx" | "rpushx" | "linsert" => u64::try_from(reply.integer()?).ok(),
            _ => None,
        }
    }

    /// Whether [`Command::length_in_reply`] can find a length in any reply to the command.
    #[inline]
    pub fn may_show_length(self) -> bool {
        static SHOWS: LazyLock<CommandMap<bool>> = LazyLock::new(|| {
            let replies = [b'*', b':'].map(|kind| Shape { kind, ..Shape::default() });
            CommandMap::new(|command| replies.iter().any(|r| command.length_in_reply(r).is_some()))
        });
        SHOWS[self]
    }

    /// What the command may do to the length of the keys that it writes.
    pub fn size_change(self) -> SizeChange {
        static CHANGES: LazyLock<CommandMap<SizeChange>> = LazyLock::new(|| {
            CommandMap::new(|command| match (MEASURES[command], command.name()) {
                // XADD can trim, and HSETEX deletes the fields whose expiry is in the past.
                (_, "xadd" | "hsetex") => SizeChange::Shrinks,
                (Some(Measure::Growth(_)), _) => SizeChange::Grows,
                (_, "rename" | "renamenx" | "copy" | "move" | "sort") => SizeChange::Any,
                (_, name) if name.contains("store") || name.starts_with("georadius") => {
                    SizeChange::Any
                }
                _ if command.is_in("scripting") => SizeChange::Any,
                _ => SizeChange::Shrinks,
            })
        });
        CHANGES[self]
    }
}

/// A range of ranks in arguments 2 and 3, where a negative one counts from the end.
fn by_rank<'a>(
    request: &Request<'a>,
    of: Collection,
    mut ask: impl FnMut(Ask<'a>) -> Bounds,
) -> Option<Bounds> {
    let (start, stop) = (i128::from(request.integer(2)?), i128::from(request.integer(3)?));
    let within = |length: u64| {
        let place = |rank: i128| if rank < 0 { rank + i128::from(length) } else { rank };
        let count = place(stop).min(i128::from(length) - 1) - place(start).max(0) + 1;
        u64::try_from(count).unwrap_or(0)
    };
    let length = ask(Ask::Length(Some(of)));
    if start < 0 && stop >= 0 && length.low != length.high {
        // Such a range grows and then shrinks with the length.
        return Some(Bounds { low: 0, high: length.high });
    }
    Some(Bounds { low: within(length.low), high: within(length.high) })
}

fn sorted_range<'a>(
    request: &Request<'a>,
    by: Order,
    reverse: bool,
    mut ask: impl FnMut(Ask<'a>) -> Bounds,
) -> Option<Bounds> {
    let option = |word| (4..request.seen()).rfind(|&at| request.is(at, word));
    let counter = match by {
        _ if option("byscore").is_some() => "ZCOUNT",
        _ if option("bylex").is_some() => "ZLEXCOUNT",
        Order::Rank => return by_rank(request, Collection::SortedSet, ask),
        Order::Score => "ZCOUNT",
        Order::Lex => "ZLEXCOUNT",
    };
    let (min, max) = ends(request, reverse || option("rev").is_some())?;
    let members = ask(Ask::Members { counter, min, max });
    let Some(at) = option("limit") else { return Some(members) };
    let offset = Bounds::exactly(u64::try_from(request.integer(at + 1)?).unwrap_or(u64::MAX));
    let limit = u64::try_from(request.integer(at + 2)?).ok();
    Some(members.combine(offset, u64::saturating_sub).at_most(limit))
}

fn stream_range<'a>(
    request: &Request<'a>,
    reverse: bool,
    mut ask: impl FnMut(Ask<'a>) -> Bounds,
) -> Option<Bounds> {
    let (start, end) = ends(request, reverse)?;
    let limit = request.integer(request.count() - 1).filter(|_| request.is(4, "count"));
    let entries = match (start, end) {
        (b"-" | b"0" | b"0-0", b"+") => ask(Ask::Length(Some(Collection::Stream))),
        _ => ask(Ask::Entries { start, end }),
    };
    Some(entries.at_most(limit.map(|limit| u64::try_from(limit).unwrap_or(0))))
}

fn ends<'a>(request: &Request<'a>, reverse: bool) -> Option<(&'a [u8], &'a [u8])> {
    let (first, second) = (request.arg(2)?, request.arg(3)?);
    Some(if reverse { (second, first) } else { (first, second) })
}
