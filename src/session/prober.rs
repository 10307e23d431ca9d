//! Writes the questions that ask Redis how large keys are, and keeps the answers while requests
//! wait for them.
//!
//! A size is a pair of bounds, which each forwarded write widens. Redis is asked again only when a
//! rule's limit falls between the two, so a pipeline takes a few round trips and not one for each
//! request.

use std::time::Duration;

use ahash::HashMap;

use super::call::{Probe, ProbeKind, Purpose};
use super::size_cache::{Age, SizeScope};
use crate::clock::Moment;
use crate::command::{Ask, Bounds, Collection, Question, SizeChange};
use crate::key::shorten;
use crate::resp::{Pipeline, Shape, error_code, parse_integer};

/// No more questions than this are in flight. The keys of a request beyond them stay unknown.
const MAX_QUESTIONS: usize = 16_384;
const MAX_ANSWER_AGE: Duration = Duration::from_secs(1);
/// Roughly what one question and its answer take on the heap.
const QUESTION_BYTES: usize = 256;
/// Returns a status such as `+hash 12`. Sending every length command instead would add a WRONGTYPE
/// error to Redis's statistics for each wrong guess.
const TYPE_AND_LENGTH: &str = "local t = redis.pcall('TYPE', KEYS[1]).ok \
    local c = ({hash='HLEN', list='LLEN', set='SCARD', zset='ZCARD', stream='XLEN'})[t or ''] \
    local n = c and redis.pcall(c, KEYS[1]) or 0 \
    return {ok = t and type(n) == 'number' and t .. ' ' .. n or 'unknown'}";

/// Requests of the proxy's own that have yet to be sent, each with its purpose.
#[derive(Default)]
pub(super) struct Questions {
    pub requests: Pipeline,
    pub purposes: Vec<Purpose>,
}

/// Which answers may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Accuracy {
    /// Bounds that are as good as asking now.
    Certain,
    /// Bounds from the last few seconds, for when Redis cannot be asked.
    Recent,
    /// The last answer, as if no write had followed it. This is good enough to choose a rewrite.
    Estimate,
}

struct Answer {
    question: u64,
    /// Redis's answer. It is unknown until the reply has come, and if Redis would not say.
    answered: Bounds,
    /// The answer, widened by the writes since.
    bounds: Bounds,
    /// No write has followed the question, so asking again would tell nothing new.
    is_current: bool,
    is_awaited: bool,
}

#[derive(Default)]
struct KeyAnswers {
    /// From TYPE.
    of: Option<Collection>,
    answers: Vec<Answer>,
}

#[derive(Default)]
pub(super) struct Prober {
    keys: HashMap<u64, KeyAnswers>,
    unsent: Option<Box<Questions>>,
    /// How many questions `keys` has had.
    asked: usize,
    /// When the first of them was asked.
    asked_since: Moment,
    /// How many questions have been written and answered since the start.
    written: u64,
    answered: u64,
}

impl Prober {
    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn answered(&self) -> u64 {
        self.answered
    }

    fn in_flight(&self) -> usize {
        (self.written - self.answered) as usize
    }

    /// Drops the answers if they are many or old. A busy client may always have requests waiting.
    pub fn make_room(&mut self, now: Moment) {
        if self.asked > MAX_QUESTIONS || now.since(self.asked_since) > MAX_ANSWER_AGE {
            self.forget();
        }
        if self.is_empty() {
            self.asked_since = now;
        }
    }

    /// Whether an answer about the question's key is on its way.
    pub fn is_awaited(&self, question: Question, scope: &SizeScope) -> bool {
        let answers =
            self.keys.get(&id_of(question, scope)).into_iter().flat_map(|key| &key.answers);
        answers.into_iter().any(|answer| answer.is_current && answer.is_awaited)
    }

    pub fn allocated(&self) -> usize {
        self.asked.max(self.in_flight()) * QUESTION_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    #[inline]
    pub fn take_questions(&mut self) -> Option<Box<Questions>> {
        self.unsent.take()
    }

    /// Drops the answers, also those that have yet to come.
    #[inline]
    pub fn forget(&mut self) {
        if !self.keys.is_empty() {
            (self.keys, self.asked) = (HashMap::default(), 0);
        }
    }

    pub fn has_asked_about(&self, question: Question, scope: &SizeScope) -> bool {
        let id = id_of(question, scope);
        match question.ask {
            Ask::Length(_) | Ask::KeyCount => self.keys.contains_key(&id),
            range => self.answer(id, range, scope).is_some(),
        }
    }

    pub fn bounds(&self, question: Question, scope: &SizeScope, accuracy: Accuracy) -> Bounds {
        let id = id_of(question, scope);
        let own = self.answer(id, self.resolve(id, question.ask), scope);
        let own =
            own.map(|own| if accuracy == Accuracy::Estimate { own.answered } else { own.bounds });
        if let Some(bounds) = own.filter(|&bounds| bounds != Bounds::UNKNOWN) {
            return bounds;
        }
        let length =
            |of| self.bounds(Question { ask: Ask::Length(Some(of)), ..question }, scope, accuracy);
        let age = if accuracy == Accuracy::Certain { Age::Fresh } else { Age::Recent };
        match question.ask {
            // Writes do not widen the cached number of keys, so it never replaces a probe.
            Ask::KeyCount if age == Age::Fresh => Bounds::UNKNOWN,
            Ask::KeyCount => scope.get(id, None, age).unwrap_or(Bounds::UNKNOWN),
            Ask::Length(of) => scope.get(id, of, age).unwrap_or(Bounds::UNKNOWN),
            Ask::Members { min: b"-inf" | b"-", max: b"+inf" | b"inf" | b"+", .. } => {
                length(Collection::SortedSet)
            }
            Ask::Members { .. } => Bounds { low: 0, ..length(Collection::SortedSet) },
            Ask::Entries { .. } => Bounds { low: 0, ..length(Collection::Stream) },
        }
    }

    /// Asks, unless that would tell nothing new. Of a stream's entries, it reads `enough` at most.
    pub fn ask(&mut self, question: Question, enough: u64, scope: &SizeScope) {
        let id = id_of(question, scope);
        let current = |ask| self.answer(id, ask, scope).filter(|answer| answer.is_current);
        // The whole length often settles it, and serves every range of the key.
        let first = match question.ask {
            Ask::Members { .. } => Ask::Length(Some(Collection::SortedSet)),
            Ask::Entries { .. } => Ask::Length(Some(Collection::Stream)),
            ask => self.resolve(id, ask),
        };
        let wanted = match current(first) {
            None => first,
            Some(answer) if answer.is_awaited => return,
            Some(_) => self.resolve(id, question.ask),
        };
        if current(wanted).is_some() || self.in_flight() >= MAX_QUESTIONS {
            return;
        }
        let (hash, bounds) = (scope.hash(wanted), Bounds::UNKNOWN);
        self.write(id, Question { ask: wanted, ..question }, enough, Some(hash));
        self.asked += 1;
        let answers = &mut self.keys.entry(id).or_default().answers;
        answers.retain(|answer| answer.is_current);
        let (is_current, is_awaited) = (true, true);
        answers.push(Answer { question: hash, answered: bounds, bounds, is_current, is_awaited });
    }

    /// Asks for a whole length that no request waits for. The answer goes to the size cache only.
    pub fn ask_without_waiting(&mut self, question: Question, scope: &SizeScope) {
        if self.in_flight() < MAX_QUESTIONS {
            self.write(id_of(question, scope), question, 0, None);
        }
    }

    pub fn check_login(&mut self) {
        let questions = self.unsent.get_or_insert_default();
        questions.requests.push(&["PING"]);
        questions.purposes.push(Purpose::Login);
    }

    fn write(
        &mut self,
        id: u64,
        Question { key, ask }: Question,
        enough: u64,
        question: Option<u64>,
    ) {
        let Questions { requests, purposes } = &mut **self.unsent.get_or_insert_default();
        let count = enough.to_string();
        let (args, kind): (&[&[u8]], _) = match ask {
            Ask::KeyCount => (&[b"DBSIZE"], ProbeKind::Length(None)),
            Ask::Length(None) if question.is_some() => (&[b"TYPE", key], ProbeKind::Type),
            // The request does not wait, so there is no time for a second question after TYPE.
            Ask::Length(None) => {
                (&[b"EVAL", TYPE_AND_LENGTH.as_bytes(), b"1", key], ProbeKind::TypeAndLength)
            }
            Ask::Length(Some(of)) => {
                (&[of.length_command().as_bytes(), key], ProbeKind::Length(Some(of)))
            }
            Ask::Members { counter, min, max } => {
                (&[counter.as_bytes(), key, min, max], ProbeKind::Range { enough: u64::MAX })
            }
            Ask::Entries { start, end } => (
                &[b"XRANGE", key, start, end, b"COUNT", count.as_bytes()],
                ProbeKind::Range { enough },
            ),
        };
        requests.push(args);
        let key = shorten(key).into_owned();
        purposes.push(Purpose::Probe(Box::new(Probe { id, key, kind, question })));
        self.written += 1;
    }

    /// Takes the reply to `probe`, which starts with `head`. Returns the key's type and length, if
    /// it gives them.
    pub fn on_reply(
        &mut self,
        probe: &Probe,
        head: &[u8],
        shape: Shape,
        scope: &SizeScope,
    ) -> Option<(Collection, u64)> {
        self.answered += 1;
        let count = shape.integer().and_then(|count| u64::try_from(count).ok()).or(shape.items());
        let mut words = head.strip_prefix(b"+").map(|text| text.split(u8::is_ascii_whitespace));
        let of = words.as_mut().and_then(|words| Collection::from_type(words.next()?));
        // The request itself will get the same error, and return nothing.
        let touches_nothing =
            matches!(error_code(head), Some(b"WRONGTYPE" | b"MOVED" | b"ASK" | b"REDIRECT"));
        let mut length = None;
        let bounds = match (probe.kind, count) {
            (ProbeKind::Type, _) if words.is_some() => {
                if let Some(key) = self.keys.get_mut(&probe.id) {
                    key.of = of;
                }
                if of.is_some() { Bounds::UNKNOWN } else { Bounds::exactly(0) }
            }
            (ProbeKind::TypeAndLength, _) => {
                let count = words.and_then(|mut words| parse_integer(words.next()?));
                length = count.and_then(|count| Some((of, u64::try_from(count).ok()?)));
                Bounds::UNKNOWN
            }
            (ProbeKind::Length(of), Some(count)) => {
                length = Some((of.filter(|_| count > 0), count));
                Bounds::exactly(count)
            }
            (ProbeKind::Range { enough }, Some(count)) => {
                Bounds { low: count, high: if count < enough { count } else { u64::MAX } }
            }
            _ if touches_nothing => Bounds::exactly(0),
            _ => Bounds::UNKNOWN,
        };
        let mut answers = self.keys.get_mut(&probe.id).into_iter().flat_map(|key| &mut key.answers);
        if let Some(answer) =
            answers.find(|one| Some(one.question) == probe.question && one.is_current)
        {
            (answer.answered, answer.bounds, answer.is_awaited) = (bounds, bounds, false);
        }
        let (of, count) = length?;
        scope.insert_probed(probe.id, of, count);
        Some((of?, count))
    }

    /// Notes a write to a key that names `elements` elements at most.
    pub fn note_write(
        &mut self,
        name: &[u8],
        change: SizeChange,
        elements: u64,
        scope: &SizeScope,
    ) {
        let id = scope.key(name);
        scope.note_write(id, change, elements);
        let Some(key) = self.keys.get_mut(&id) else { return };
        key.of = key.of.filter(|_| change == SizeChange::Grows);
        for answer in &mut key.answers {
            (answer.bounds, answer.is_current) = (answer.bounds.after(change, elements), false);
        }
    }

    /// Fills in the type that TYPE has given.
    fn resolve<'a>(&self, id: u64, ask: Ask<'a>) -> Ask<'a> {
        match ask {
            Ask::Length(None) => Ask::Length(self.keys.get(&id).and_then(|key| key.of)),
            ask => ask,
        }
    }

    fn answer(&self, id: u64, ask: Ask, scope: &SizeScope) -> Option<&Answer> {
        let answers = &self.keys.get(&id)?.answers;
        let question = scope.hash(ask);
        answers.iter().find(|answer| answer.question == question)
    }
}

fn id_of(question: Question, scope: &SizeScope) -> u64 {
    if question.ask == Ask::KeyCount { scope.database() } else { scope.key(question.key) }
}
