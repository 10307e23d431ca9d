//! What a command that has run means for the stored replies.

use std::sync::LazyLock;

use crate::command::{Command, CommandMap};
use crate::protocol::{CommandEffect, CommandFlags};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Impact {
    #[default]
    None,
    /// It showed its client the value of its keys, which may be newer than a stored reply.
    Reads,
    /// It changed the keys that it names.
    WritesKeys,
    /// It may have changed any key, but Redis announces each change.
    WritesUnknownKeys,
    /// It changed data or rights in a way that Redis may not announce.
    Everything,
}

impl Impact {
    #[inline]
    pub fn of(command: Command) -> Self {
        static IMPACTS: LazyLock<CommandMap<Impact>> = LazyLock::new(|| CommandMap::new(impact));
        IMPACTS[command]
    }
}

fn impact(command: Command) -> Impact {
    let flags = CommandFlags::of(command);
    match command.name() {
        _ if flags.usual_effect() == CommandEffect::Flush => Impact::Everything,
        "acl|setuser" | "acl|deluser" | "acl|load" | "debug" | "replicaof" | "slaveof"
        | "failover" | "cluster|failover" | "cluster|setslot" => Impact::Everything,
        // SORT names its STORE key in an option, where the command table cannot always find it.
        "sort" => Impact::WritesUnknownKeys,
        _ if flags.scripted || (flags.writes && !command.has_keys()) => Impact::WritesUnknownKeys,
        _ if flags.writes => Impact::WritesKeys,
        // Apps often ask for a hot key's TTL, and that shows nothing of its value.
        "ttl" | "pttl" | "expiretime" | "pexpiretime" | "touch" => Impact::None,
        _ if command.has_keys() && command.is_in("read") => Impact::Reads,
        _ => Impact::None,
    }
}
