//! Which requests may go over a connection that other clients use too.
//!
//! This is an allow-list, because Redis's command flags do not say which commands leave state on the
//! connection.

use std::sync::LazyLock;

use crate::command::{Command, CommandMap};
use crate::protocol::CommandEffect;
use crate::resp::Request;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// Leaves no trace on the connection, and gets one reply without blocking.
    Stateless,
    /// Its effect can be repeated on another connection.
    Handshake,
    Stateful,
}

static CLASSES: LazyLock<CommandMap<Class>> =
    LazyLock::new(|| {
        const DATA: [&str; 10] = [
            "bitmap",
            "geo",
            "hash",
            "hyperloglog",
            "keyspace",
            "list",
            "set",
            "sortedset",
            "stream",
            "string",
        ];
        CommandMap::new(|command| match command.name() {
            "auth" | "hello" | "select" | "client|setname" | "client|setinfo"
            | "client|getname" => Class::Handshake,
            // Not scripts: some servers leave CRLF in their errors, which splits one reply into two.
            "ping" | "echo" | "time" | "info" | "role" | "publish" | "spublish"
            | "memory|usage" | "command" | "cluster|slots" | "cluster|shards" | "cluster|nodes"
            | "cluster|info" => Class::Stateless,
            "migrate" | "restore-asking" => Class::Stateful,
            _ if DATA.iter().any(|category| command.is_in(category)) => Class::Stateless,
            _ => Class::Stateful,
        })
    });

#[inline]
pub(super) fn class_of(command: Command, effect: CommandEffect, request: &Request) -> Class {
    match CLASSES[command] {
        Class::Stateless
            if effect.blocks() || effect.changes_state() || effect == CommandEffect::OneShot =>
        {
            Class::Stateful
        }
        Class::Stateless if may_get_two_replies(command, request) => Class::Stateful,
        _ if command.has_subcommands() && request.is(1, "maint_notifications") => Class::Handshake,
        class => class,
    }
}

/// Redis 8.8.0 answers a SET with GET and a malformed digest with both the value and an error.
#[inline]
fn may_get_two_replies(command: Command, request: &Request) -> bool {
    let compares = |index| request.is(index, "ifdeq") || request.is(index, "ifdne");
    request.count() > 5 && command.name() == "set" && (3..request.seen()).any(compares)
}
