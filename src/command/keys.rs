//! Finds a request's keys, also where their place depends on its other arguments.

use crate::resp::Request;

/// One key of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub name: &'a [u8],
    /// Whether the command may change it.
    pub write: bool,
    /// Its place among the arguments.
    pub index: usize,
    /// How many arguments go with it, itself included: 2 in MSET, otherwise 1.
    pub width: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct KeySpec {
    write: bool,
    place: Place,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    /// A negative `last` counts from the end.
    Range {
        first: usize,
        last: isize,
        step: usize,
    },
    /// The argument at `at` says how many keys follow it.
    Counted {
        at: usize,
        step: usize,
    },
    /// After the last STORE or STOREDIST among the options that start at `from`.
    Store {
        from: usize,
    },
    /// The first half of what follows STREAMS.
    Streams,
    Migrate,
    Stralgo,
}

/// Argument indexes, from `next` up to `end`.
#[derive(Clone, Copy, Debug, Default)]
struct Run {
    next: usize,
    end: usize,
    step: usize,
}

impl KeySpec {
    pub fn parse(text: &str) -> Option<Self> {
        let place = match text.split(':').skip(1).collect::<Vec<_>>()[..] {
            ["range", first, last, step] => Place::Range {
                first: first.parse().ok()?,
                last: last.parse().ok()?,
                step: step.parse().ok()?,
            },
            ["counted", at, step] => {
                Place::Counted { at: at.parse().ok()?, step: step.parse().ok()? }
            }
            ["store", from] => Place::Store { from: from.parse().ok()? },
            ["streams"] => Place::Streams,
            ["migrate"] => Place::Migrate,
            ["stralgo"] => Place::Stralgo,
            _ => return None,
        };
        Some(Self { write: text.starts_with('w'), place })
    }

    /// Whether the key is written, if the spec names the first argument alone.
    pub fn as_first_argument(self) -> Option<bool> {
        matches!(self.place, Place::Range { first: 1, last: 1, .. }).then_some(self.write)
    }

    pub fn may_cover(&self, index: usize) -> bool {
        match self.place {
            Place::Range { first, last, step } => {
                let within = usize::try_from(last).ok().is_none_or(|last| index <= last);
                index >= first && within && (index - first).is_multiple_of(step)
            }
            Place::Counted { at, .. } => index > at,
            _ => true,
        }
    }

    pub fn is_all_seen(&self, request: &Request) -> bool {
        let run = match self.place {
            Place::Counted { at, .. } if at < request.count() && request.arg_len(at).is_none() => {
                return false;
            }
            Place::Range { .. } | Place::Counted { .. } => self.locate(request),
            _ => Some(Run { next: 0, end: request.count(), step: 1 }),
        };
        run.is_none_or(|run| {
            (run.next..run.end).step_by(run.step).all(|index| request.arg(index).is_some())
        })
    }

    #[inline]
    fn locate(&self, request: &Request) -> Option<Run> {
        let count = request.count();
        let (next, end, step) = match self.place {
            Place::Range { first, last, step } => match usize::try_from(last) {
                Ok(last) => (first, last + 1, step),
                Err(_) => (first, (count + 1).saturating_sub(last.unsigned_abs()), step),
            },
            Place::Counted { at, step } => {
                let keys = usize::try_from(request.integer(at)?).ok()?;
                (at + 1, keys.saturating_mul(step).saturating_add(at + 1), step)
            }
            _ => self.locate_by_option(request).map(|(next, end)| (next, end, 1))?,
        };
        Some(Run { next, end: end.min(count), step })
    }

    fn locate_by_option(&self, request: &Request) -> Option<(usize, usize)> {
        let count = request.count();
        let after = |from, word| options(request, from).find(|&at| request.is(at, word));
        match self.place {
            Place::Store { from } => options(request, from)
                .filter(|&at| request.is(at, "store") || request.is(at, "storedist"))
                .last()
                .map(|at| (at + 1, at + 2)),
            Place::Streams => after(1, "streams").map(|at| (at + 1, at + 1 + (count - at - 1) / 2)),
            Place::Migrate => Some(after(6, "keys").map_or((3, 4), |at| (at + 1, count))),
            Place::Stralgo => after(2, "keys").map(|at| (at + 1, at + 3)),
            Place::Range { .. } | Place::Counted { .. } => None,
        }
    }
}

/// The indexes of options, stepping over their values: a consumer may well be named STREAMS.
fn options<'a>(request: &'a Request, from: usize) -> impl Iterator<Item = usize> + 'a {
    let any = move |at, words: &[&str]| words.iter().any(|word| request.is(at, word));
    let next = move |&at: &usize| {
        Some(if any(at, &["group", "limit", "auth2", "strings"]) {
            at + 3
        } else if any(at, &["count", "block", "claim", "by", "get", "auth", "store", "storedist"]) {
            at + 2
        } else {
            at + 1
        })
    };
    std::iter::successors(Some(from), next).take_while(|&at| at < request.seen())
}

/// The keys of a request, less any that a partial view of it lacks.
#[derive(Clone, Debug)]
pub struct Keys<'a> {
    specs: &'static [KeySpec],
    request: Request<'a>,
    run: Run,
    write: bool,
}

impl<'a> Keys<'a> {
    #[inline]
    pub(super) fn new(specs: &'static [KeySpec], request: Request<'a>) -> Self {
        Self { specs, request, run: Run::default(), write: false }
    }
}

impl<'a> Iterator for Keys<'a> {
    type Item = Key<'a>;

    #[inline]
    fn next(&mut self) -> Option<Key<'a>> {
        loop {
            while self.run.next < self.run.end.min(self.request.seen()) {
                let index = self.run.next;
                self.run.next += self.run.step;
                if let Some(name) = self.request.arg(index) {
                    return Some(Key { name, write: self.write, index, width: self.run.step });
                }
            }
            let (spec, rest) = self.specs.split_first()?;
            self.specs = rest;
            self.run = spec.locate(&self.request).unwrap_or_default();
            self.write = spec.write;
        }
    }
}
