//! What a command means for the conversation, beyond taking one reply.

use std::sync::LazyLock;

use super::subscriptions::Channel;
use crate::command::{Command, CommandMap};
use crate::policy::UnknownIdentity;
use crate::resp::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// MGET: each item of the reply belongs to one key.
    ValuePerKey,
    /// Waits on purpose, so its time is not latency.
    Blocking,
    /// WAIT and WAITAOF: they block, and speak of this connection's writes.
    Durability,
    /// Changes the size of keys that it does not name.
    Flush,
    /// The reply may hold server addresses.
    Listing,
    /// ASKING and CLIENT CACHING: they apply to the next command, whoever sends it.
    OneShot,
    /// CLIENT REPLY.
    Reply,
    Quit,
    /// Unless refused, what follows is no longer one reply for each request.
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
    Reset,
    Select,
    Auth,
    Hello,
    SetName,
    SetInfo,
}

impl Role {
    /// Whether the connection's state is open until the reply has come.
    #[inline]
    pub fn unsettles(self) -> bool {
        use Role::*;
        !matches!(self, Plain | ValuePerKey | Blocking | Durability | Flush | Listing | OneShot)
    }

    /// Whether the user, the client's name or the database may change.
    pub fn changes_identity(self) -> bool {
        matches!(self, Self::Reset | Self::Select | Self::Auth | Self::Hello | Self::SetName)
    }

    /// Notes what the command may have changed, where its effect is not known.
    pub fn cast_doubt(self, doubt: &mut UnknownIdentity) {
        doubt.db |= matches!(self, Self::Select | Self::Reset);
        doubt.client |= self.changes_identity() && self != Self::Select;
    }

    #[inline]
    pub fn blocks(self) -> bool {
        matches!(self, Self::Blocking | Self::Durability)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Traits {
    role: Role,
    /// Scripts count as writes.
    pub writes: bool,
    /// A script or a module could make the reply say anything.
    pub scripted: bool,
    /// The table lacks the command or its subcommand, so its name is the client's own bytes.
    pub is_odd: bool,
}

impl Traits {
    #[inline]
    pub fn of(command: Command) -> Self {
        static TRAITS: LazyLock<CommandMap<Traits>> = LazyLock::new(|| {
            CommandMap::new(|command| {
                let scripted =
                    command.is_in("scripting") || !command.is_known() || command.name() == "debug";
                let writes = scripted || command.is_in("write");
                let is_odd = !command.is_known()
                    || command.has_subcommands()
                    || command.runs_script()
                    || command.name() == "keys";
                Traits { role: role(command), writes, scripted, is_odd }
            })
        });
        TRAITS[command]
    }

    /// Whether the session itself has nothing to decide or to learn about the command. Whatever
    /// needs a case of its own in `decide` or `expect` must have a role, or be odd.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.role == Role::Plain && !self.is_odd
    }

    #[inline]
    pub fn role(self, command: Command, request: &Request) -> Role {
        let blocks = || {
            !command.name().starts_with("xread")
                || (1..request.seen()).any(|index| request.is(index, "block"))
        };
        match self.role {
            Role::Blocking if !blocks() => Role::Plain,
            role => role,
        }
    }
}

fn role(command: Command) -> Role {
    match command.name() {
        "mget" => Role::ValuePerKey,
        "wait" | "waitaof" => Role::Durability,
        "flushdb" | "flushall" | "swapdb" => Role::Flush,
        "asking" | "client|caching" => Role::OneShot,
        "client|reply" => Role::Reply,
        "quit" => Role::Quit,
        "monitor" | "sync" | "psync" | "script|debug" => Role::Takeover,
        "replconf" => Role::Unpredictable,
        "subscribe" => Role::Subscribe(Channel::Named),
        "psubscribe" => Role::Subscribe(Channel::Pattern),
        "ssubscribe" => Role::Subscribe(Channel::Shard),
        "unsubscribe" => Role::Unsubscribe(Channel::Named),
        "punsubscribe" => Role::Unsubscribe(Channel::Pattern),
        "sunsubscribe" => Role::Unsubscribe(Channel::Shard),
        "multi" => Role::Multi,
        "exec" => Role::Exec,
        "discard" => Role::Discard,
        "watch" => Role::Watch,
        "unwatch" => Role::Unwatch,
        "client|tracking" => Role::Tracking,
        "reset" => Role::Reset,
        "select" => Role::Select,
        "auth" => Role::Auth,
        "hello" => Role::Hello,
        "client|setname" => Role::SetName,
        "client|setinfo" => Role::SetInfo,
        name if name.starts_with("cluster|") || name.starts_with("sentinel") => Role::Listing,
        _ if command.is_in("blocking") => Role::Blocking,
        _ => Role::Plain,
    }
}
