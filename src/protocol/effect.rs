//! What a command does to the conversation, beyond getting one reply.
//!
//! Most commands are plain: they get one reply and leave the connection as it was. Each of the
//! others has a [`CommandEffect`] that tells the tracker how to follow it.

use std::sync::LazyLock;

use super::subscriptions::Channel;
use crate::command::{Command, CommandMap};
use crate::resp::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandEffect {
    Plain,
    /// MGET: each item of the reply belongs to one key.
    ValuePerKey,
    /// BLPOP and its kin wait on purpose, so their time is not latency.
    Blocking,
    /// WAIT and WAITAOF: they block until this connection's writes have been replicated.
    Durability,
    /// FLUSHDB, FLUSHALL and SWAPDB change keys that they do not name.
    Flush,
    /// The reply may hold server addresses.
    Listing,
    /// ASKING and CLIENT CACHING: they apply to the next command, whoever sends it.
    OneShot,
    /// CLIENT REPLY.
    Reply,
    Quit,
    /// MONITOR, SYNC and SCRIPT DEBUG: once Redis accepts one, it no longer sends one reply for
    /// each request.
    Takeover,
    /// REPLCONF: it may get no reply at all.
    Unpredictable,
    Subscribe(Channel),
    Unsubscribe(Channel),
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Tracking,
    /// READONLY, which lets a cluster's replica answer reads, and READWRITE, which ends that.
    ReadOnly(bool),
    Reset,
    Select,
    Auth,
    Hello,
    SetName,
    SetInfo,
}

impl CommandEffect {
    /// Whether the connection's state is uncertain until the reply has come.
    #[inline]
    pub fn changes_state(self) -> bool {
        use CommandEffect::*;
        !matches!(self, Plain | ValuePerKey | Blocking | Durability | Flush | Listing | OneShot)
    }

    /// Whether the user, the client's name or the database may change.
    pub fn changes_identity(self) -> bool {
        matches!(self, Self::Reset | Self::Select | Self::Auth | Self::Hello | Self::SetName)
    }

    #[inline]
    pub fn blocks(self) -> bool {
        matches!(self, Self::Blocking | Self::Durability)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CommandFlags {
    effect: CommandEffect,
    /// Scripts count as writes.
    pub writes: bool,
    /// A script or a module could make the reply say anything.
    pub scripted: bool,
    /// The table lacks the command or its subcommand, so its name is the client's own bytes.
    pub is_unlisted: bool,
    /// The statistics keep more of it than its keys: a script's name, or the pattern of KEYS.
    pub has_subject: bool,
}

impl CommandFlags {
    #[inline]
    pub fn of(command: Command) -> Self {
        static FLAGS: LazyLock<CommandMap<CommandFlags>> = LazyLock::new(|| {
            CommandMap::new(|command| {
                let scripted =
                    command.is_in("scripting") || !command.is_known() || command.name() == "debug";
                let writes = scripted || command.is_in("write");
                let is_unlisted = !command.is_known() || command.has_subcommands();
                let has_subject = command.runs_script() || command.name() == "keys";
                CommandFlags { effect: effect(command), writes, scripted, is_unlisted, has_subject }
            })
        });
        FLAGS[command]
    }

    /// Whether the command is in the table, gets one reply, and leaves the connection as it was.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.effect == CommandEffect::Plain && !self.is_unlisted
    }

    /// The effect of the command, whatever its arguments are.
    #[inline]
    pub fn usual_effect(self) -> CommandEffect {
        self.effect
    }

    /// The effect of this request. XREAD, for example, blocks only if it has the option BLOCK.
    #[inline]
    pub fn effect(self, command: Command, request: &Request) -> CommandEffect {
        let blocks = || {
            !command.name().starts_with("xread")
                || (1..request.seen()).any(|index| request.is(index, "block"))
        };
        match self.effect {
            CommandEffect::Blocking if !blocks() => CommandEffect::Plain,
            effect => effect,
        }
    }
}

fn effect(command: Command) -> CommandEffect {
    match command.name() {
        "mget" => CommandEffect::ValuePerKey,
        "wait" | "waitaof" => CommandEffect::Durability,
        "flushdb" | "flushall" | "swapdb" => CommandEffect::Flush,
        "asking" | "client|caching" => CommandEffect::OneShot,
        "client|reply" => CommandEffect::Reply,
        "quit" => CommandEffect::Quit,
        "monitor" | "sync" | "psync" | "script|debug" => CommandEffect::Takeover,
        "replconf" => CommandEffect::Unpredictable,
        "subscribe" => CommandEffect::Subscribe(Channel::Named),
        "psubscribe" => CommandEffect::Subscribe(Channel::Pattern),
        "ssubscribe" => CommandEffect::Subscribe(Channel::Shard),
        "unsubscribe" => CommandEffect::Unsubscribe(Channel::Named),
        "punsubscribe" => CommandEffect::Unsubscribe(Channel::Pattern),
        "sunsubscribe" => CommandEffect::Unsubscribe(Channel::Shard),
        "multi" => CommandEffect::Multi,
        "exec" => CommandEffect::Exec,
        "discard" => CommandEffect::Discard,
        "watch" => CommandEffect::Watch,
        "unwatch" => CommandEffect::Unwatch,
        "client|tracking" => CommandEffect::Tracking,
        "readonly" => CommandEffect::ReadOnly(true),
        "readwrite" => CommandEffect::ReadOnly(false),
        "reset" => CommandEffect::Reset,
        "select" => CommandEffect::Select,
        "auth" => CommandEffect::Auth,
        "hello" => CommandEffect::Hello,
        "client|setname" => CommandEffect::SetName,
        "client|setinfo" => CommandEffect::SetInfo,
        name if name.starts_with("cluster|") || name.starts_with("sentinel") => {
            CommandEffect::Listing
        }
        _ if command.is_in("blocking") => CommandEffect::Blocking,
        _ => CommandEffect::Plain,
    }
}
