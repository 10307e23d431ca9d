//! Asks Redis how large keys are, and keeps the answers while requests wait for them.
//!
//! A size is a pair of bounds, which each write that is forwarded widens. Redis is asked again
//! only when a limit falls between them, so a pipeline takes a few round trips, not one each.

use std::collections::VecDeque;

use ahash::HashMap;
use bytes::BufMut;

use super::sizes::Scope;
use crate::command::{Ask, Bounds, Collection, Question, SizeChange};
use crate::resp::{Shape, error_code, write_request};

/// No more questions than this are in flight. The keys of a request beyond them stay unknown.
const MAX_QUESTIONS: usize = 10_000;

struct Answer {
    ask: u64,
    /// Unknown until the reply has come, and if Redis would not say.
    bounds: Bounds,
    /// No write has followed it, so asking again would tell nothing new.
    current: bool,
    awaited: bool,
}

#[derive(Default)]
struct KeyAnswers {
    /// From TYPE.
    of: Option<Collection>,
    answers: Vec<Answer>,
}

enum Awaited {
    Login,
    Type {
        id: u64,
        ask: u64,
    },
    Length {
        id: u64,
        ask: u64,
        of: Option<Collection>,
    },
    /// Of the members or entries in a range. A reply of `enough` entries may have been cut short.
    Range {
        id: u64,
        ask: u64,
        enough: u64,
    },
}

#[derive(Default)]
pub(super) struct Prober {
    keys: HashMap<u64, KeyAnswers>,
    awaited: VecDeque<Awaited>,
    /// How many questions `keys` has had.
    asked: usize,
}

impl Prober {
    pub fn awaited(&self) -> usize {
        self.awaited.len()
    }

    /// Drops the answers, also those that have yet to come.
    #[inline]
    pub fn forget(&mut self) {
        if !self.keys.is_empty() {
            (self.keys, self.asked) = (HashMap::default(), 0);
        }
        if self.awaited.is_empty() {
            self.awaited.shrink_to(4);
        }
    }

    pub fn has_asked_about(&self, question: Question, scope: &Scope) -> bool {
        let id = id_of(question, scope);
        match question.ask {
            Ask::Length(_) | Ask::KeyCount => self.keys.contains_key(&id),
            range => self.answer(id, range, scope).is_some(),
        }
    }

    pub fn asked(&self) -> usize {
        self.asked
    }

    /// With `may_ask`, only what is as good as asking.
    pub fn bounds(&self, question: Question, scope: &Scope, may_ask: bool) -> Bounds {
        let id = id_of(question, scope);
        let own = self.answer(id, self.resolve(id, question.ask), scope).map(|own| own.bounds);
        if let Some(bounds) = own.filter(|&bounds| bounds != Bounds::UNKNOWN) {
            return bounds;
        }
        let length =
            |of| self.bounds(Question { ask: Ask::Length(Some(of)), ..question }, scope, may_ask);
        match question.ask {
            // No write widens the number of keys, so it is never trusted.
            Ask::KeyCount if may_ask => Bounds::UNKNOWN,
            Ask::KeyCount => scope.recall(id, None, false).unwrap_or(Bounds::UNKNOWN),
            Ask::Length(of) => scope.recall(id, of, may_ask).unwrap_or(Bounds::UNKNOWN),
            Ask::Members { min: b"-inf" | b"-", max: b"+inf" | b"inf" | b"+", .. } => {
                length(Collection::SortedSet)
            }
            Ask::Members { .. } => Bounds { low: 0, ..length(Collection::SortedSet) },
            Ask::Entries { .. } => Bounds { low: 0, ..length(Collection::Stream) },
        }
    }

    /// Asks, unless that would tell nothing new. Of a stream's entries, it reads `enough` at most.
    pub fn ask(&mut self, question: Question, enough: u64, scope: &Scope, out: &mut impl BufMut) {
        let (id, key) = (id_of(question, scope), question.key);
        let current = |ask| self.answer(id, ask, scope).filter(|answer| answer.current);
        // The whole length often settles it, and serves every range of the key.
        let first = match question.ask {
            Ask::Members { .. } => Ask::Length(Some(Collection::SortedSet)),
            Ask::Entries { .. } => Ask::Length(Some(Collection::Stream)),
            ask => self.resolve(id, ask),
        };
        let wanted = match current(first) {
            None => first,
            Some(answer) if answer.awaited => return,
            Some(_) => self.resolve(id, question.ask),
        };
        if current(wanted).is_some() || self.awaited.len() >= MAX_QUESTIONS {
            return;
        }
        self.asked += 1;
        let ask = scope.hash(wanted);
        self.awaited.push_back(match wanted {
            Ask::KeyCount => {
                write_request(out, &["DBSIZE"]);
                Awaited::Length { id, ask, of: None }
            }
            Ask::Length(None) => {
                write_request(out, &[b"TYPE", key]);
                Awaited::Type { id, ask }
            }
            Ask::Length(Some(of)) => {
                write_request(out, &[of.length_command().as_bytes(), key]);
                Awaited::Length { id, ask, of: Some(of) }
            }
            Ask::Members { counter, min, max } => {
                write_request(out, &[counter.as_bytes(), key, min, max]);
                Awaited::Range { id, ask, enough: u64::MAX }
            }
            Ask::Entries { start, end } => {
                let count = enough.to_string();
                write_request(out, &[b"XRANGE", key, start, end, b"COUNT", count.as_bytes()]);
                Awaited::Range { id, ask, enough }
            }
        });
        let answers = &mut self.keys.entry(id).or_default().answers;
        answers.retain(|answer| answer.current);
        answers.push(Answer { ask, bounds: Bounds::UNKNOWN, current: true, awaited: true });
    }

    pub fn ask_for_login(&mut self, out: &mut impl BufMut) {
        write_request(out, &["PING"]);
        self.awaited.push_back(Awaited::Login);
    }

    /// Takes the next reply, which starts with `head`.
    pub fn on_reply(&mut self, head: &[u8], shape: Shape, scope: &Scope) {
        // The request itself will get the same error, and return nothing.
        let harmless =
            matches!(error_code(head), Some(b"WRONGTYPE" | b"MOVED" | b"ASK" | b"REDIRECT"));
        let count = shape.integer().and_then(|count| u64::try_from(count).ok()).or(shape.items());
        let (id, ask, bounds) = match (self.awaited.pop_front(), count) {
            (None | Some(Awaited::Login), _) => return,
            (Some(Awaited::Type { id, ask }), _) if shape.kind == b'+' => {
                let of = Collection::from_type(head[1..].trim_ascii_end());
                if let Some(key) = self.keys.get_mut(&id) {
                    key.of = of;
                }
                (id, ask, if of.is_some() { Bounds::UNKNOWN } else { Bounds::exactly(0) })
            }
            (Some(Awaited::Length { id, ask, of }), Some(count)) => {
                scope.learn(id, of.filter(|_| count > 0), Bounds::exactly(count));
                (id, ask, Bounds::exactly(count))
            }
            (Some(Awaited::Range { id, ask, enough }), Some(count)) => (
                id,
                ask,
                Bounds { low: count, high: if count < enough { count } else { u64::MAX } },
            ),
            (
                Some(
                    Awaited::Type { id, ask }
                    | Awaited::Length { id, ask, .. }
                    | Awaited::Range { id, ask, .. },
                ),
                _,
            ) => (id, ask, if harmless { Bounds::exactly(0) } else { Bounds::UNKNOWN }),
        };
        let mut answers = self.keys.get_mut(&id).into_iter().flat_map(|key| &mut key.answers);
        if let Some(answer) = answers.find(|answer| answer.ask == ask && answer.current) {
            (answer.bounds, answer.awaited) = (bounds, false);
        }
    }

    /// Notes a write to a key that names `elements` elements at most.
    pub fn note_write(&mut self, name: &[u8], change: SizeChange, elements: u64, scope: &Scope) {
        let id = scope.key(name);
        scope.note_write(id, change, elements);
        let Some(key) = self.keys.get_mut(&id) else { return };
        key.of = key.of.filter(|_| change == SizeChange::Grows);
        for answer in &mut key.answers {
            (answer.bounds, answer.current) = (answer.bounds.after(change, elements), false);
        }
    }

    fn resolve<'a>(&self, id: u64, ask: Ask<'a>) -> Ask<'a> {
        match ask {
            Ask::Length(None) => Ask::Length(self.keys.get(&id).and_then(|key| key.of)),
            ask => ask,
        }
    }

    fn answer(&self, id: u64, ask: Ask, scope: &Scope) -> Option<&Answer> {
        let answers = &self.keys.get(&id)?.answers;
        let ask = scope.hash(ask);
        answers.iter().find(|answer| answer.ask == ask)
    }
}

fn id_of(question: Question, scope: &Scope) -> u64 {
    if question.ask == Ask::KeyCount { scope.database() } else { scope.key(question.key) }
}
