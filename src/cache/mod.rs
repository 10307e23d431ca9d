//! Answers one client's read with the reply to another's: the actions `coalesce` and `cache`.
//!
//! Each worker has a [`ReadCache`] of its own, so a hit takes no lock. It does no I/O.
//!
//! **Single-flight.** A read that misses goes to Redis on its client's own connection, so Redis checks
//! the client's rights. That request is a [`Flight`]. Identical reads wait for it, and may take its
//! reply only if they arrived before it was sent. Otherwise they share the next flight. That is all of
//! `coalesce`, and it is never stale.
//!
//! **Storing.** `cache` also keeps a flight's reply, if Redis was tracking all of its keys when the
//! flight was sent. For that, each [`Scope`] (a server, a user and a database) has a connection with
//! CLIENT TRACKING on. It sends PTTL for a key, which makes Redis track it and says when it expires.
//!
//! **Invalidating.** Redis's invalidation arrives a moment after the write, which is too late for a
//! client that reads its own write. So each write through this keyweir is noted in the [`WriteLog`],
//! which all workers share, before its reply is relayed. A script may write any key. After one, a
//! stored reply is served only once a PING has come back on the tracking connection, because Redis
//! sends the invalidations first.

mod flight;
mod impact;
mod read_cache;
mod store;
mod tracked_keys;
mod tracking;
mod write_log;

pub use flight::{Flight, SharedReply};
pub use impact::Impact;
pub use read_cache::{CacheLimits, Found, Lead, Read, ReadCache, Scope, ScopeKey, SharedCache};
pub use tracking::TrackingFailure;
pub use write_log::{WriteLog, key_id};
