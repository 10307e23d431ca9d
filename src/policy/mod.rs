//! Deciding what becomes of a request.

use std::sync::Arc;

use crate::client::Client;
use crate::clock::Moment;
use crate::command::Command;
use crate::resp::Request;

/// What is known of a request when it is judged.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub now: Moment,
    pub command: Command,
    /// May be seen in part: see [`Command::sees_all_keys`].
    pub request: Request<'a>,
    pub client: &'a Arc<Client>,
    pub db: u32,
    pub doubt: Doubt,
    /// The request's [`Command::measure`], if it is known well enough to compare with every limit.
    pub elements: Option<u64>,
    /// False until Redis has accepted the client: nobody else's rate may be spent before then.
    pub logged_in: bool,
    pub stage: Stage,
}

/// What may be other than [`Facts`] says. A condition on it is taken to hold for a rule that
/// restricts, and not to hold for `allow`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Doubt {
    pub db: bool,
    /// The user and the client's name.
    pub client: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The whole request is at hand.
    Whole,
    /// The start of a request too large to hold. Keys not seen yet match nothing.
    Start,
    /// The outline of such a request, at its end. It was judged at its start, so this spends no
    /// rate, and only an enforced `block` is counted and returned. Keys that the outline had no
    /// room for are in doubt.
    End,
}

/// What a verdict depends on. Only enforced rules that the request could reach count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// A rule asks for the database, the user or the client's name.
    pub identity: bool,
    /// A rule with a shared rate would be reached, so it matters whether the client is logged in.
    pub login: bool,
    /// A rule with `elements_over`, or a `scan`, would be reached.
    pub elements: bool,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Forward,
    /// The error's text, starting with `ERR keyweir: `.
    Block(String),
    Scan(Arc<Rule>),
    Unlink,
}

/// Why a `scan` could not keep its promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    /// Inside MULTI.
    Transaction,
    /// The client has a WATCH that a scan would cancel.
    Watch,
    /// Subscribed, monitoring, replies off, after ASKING or CLIENT CACHING, or not logged in.
    ConnectionState,
    /// The user may not run a command that the scan needs.
    Acl,
    /// Redis answered a step with another error.
    UpstreamError,
    /// Too many scans are running.
    Busy,
    /// The reply outgrew the memory that scans share.
    Budget,
    Deadline,
    /// The key changed meanwhile.
    Changed,
    /// The client sent too much, and read too little, for the request to wait.
    Backlog,
}

/// A connection's own rate buckets. Takes no heap memory until a rule needs one.
#[derive(Debug, Default)]
pub struct ConnectionRates {}

#[derive(Debug)]
pub struct Rule {}

impl Rule {
    pub fn allows_changes(&self) -> bool {
        false
    }

    /// Counts a scan's fallback, and gives the verdict that replaces it: `Forward` or `Block`.
    pub fn fall_back(&self, _facts: &Facts, _reason: Fallback) -> Verdict {
        Verdict::Forward
    }

    /// Finishes a dry run that [`Policy::judge`] put off until the reply showed the size.
    pub fn judge_late(&self, _call: &LateFacts) {}
}

/// What is left of a request when its reply has come.
#[derive(Clone, Copy, Debug)]
pub struct LateFacts<'a> {
    pub now: Moment,
    pub command: Command,
    /// The first key, shortened.
    pub key: Option<&'a [u8]>,
    pub client: &'a Arc<Client>,
    pub db: u32,
    pub elements: Option<u64>,
}

/// One whole policy. It never changes: a reload makes another.
#[derive(Debug, Default)]
pub struct Policy {}

impl Policy {
    /// Whether any rule could match the command. Constant time.
    pub fn watches(&self, _command: Command) -> bool {
        false
    }

    /// Whether any rule that is enforced could refuse or change the command. Constant time.
    pub fn enforces(&self, _command: Command) -> bool {
        false
    }

    /// Every `elements_over` of the policy, dry runs included, sorted.
    pub fn element_limits(&self) -> &[u64] {
        &[]
    }

    /// Whether any rule, dry runs included, has `elements_over` or is a `scan`.
    pub fn uses_sizes(&self) -> bool {
        false
    }

    /// Has no side effects, and ignores `facts.elements` and `facts.logged_in`.
    pub fn needs(&self, _facts: &Facts) -> Needs {
        Needs::default()
    }

    /// Decides, spends rates, and counts and logs matches. `put_off` gets each dry-run rule of which
    /// all holds but an `elements_over` that `facts` cannot decide.
    pub fn judge(
        &self,
        _facts: &Facts,
        _rates: &mut ConnectionRates,
        _put_off: &mut dyn FnMut(&Arc<Rule>),
    ) -> Verdict {
        Verdict::Forward
    }
}

/// The policy in force, and the state that outlives a reload.
#[derive(Debug, Default)]
pub struct LivePolicy {
    current: arc_swap::ArcSwap<Policy>,
}

impl LivePolicy {
    /// Takes no lock. Sessions call it once for each batch of requests.
    pub fn current(&self) -> arc_swap::Guard<Arc<Policy>> {
        self.current.load()
    }
}
