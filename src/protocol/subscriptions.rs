//! Counts a connection's subscriptions from Redis's confirmations.
//!
//! In RESP2 a pub/sub message looks like any array, so only these counts tell it from a reply.

use crate::resp::parse_integer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Named,
    Pattern,
    Shard,
}

/// A frame of the pub/sub protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PubSubFrame {
    Message,
    Confirmation { subscribed: bool, channel: Channel, count: u64 },
}

impl PubSubFrame {
    /// Reads only the frame's first item and its last line, so its middle may be missing.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let mut lines = frame.strip_suffix(b"\r\n")?.split(|&byte| byte == b'\n');
        let (subscribed, channel) = match lines.nth(2)?.strip_suffix(b"\r")? {
            b"message" | b"pmessage" | b"smessage" => return Some(Self::Message),
            b"subscribe" => (true, Channel::Named),
            b"psubscribe" => (true, Channel::Pattern),
            b"ssubscribe" => (true, Channel::Shard),
            b"unsubscribe" => (false, Channel::Named),
            b"punsubscribe" => (false, Channel::Pattern),
            b"sunsubscribe" => (false, Channel::Shard),
            _ => return None,
        };
        let count = parse_integer(lines.next_back()?.strip_prefix(b":")?)?;
        Some(Self::Confirmation { subscribed, channel, count: u64::try_from(count).ok()? })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Subscriptions {
    named: u64,
    patterns: u64,
    shards: u64,
    /// Redis drops a shard channel unasked when its slot moves, in a frame that cannot be told
    /// from the answer to SUNSUBSCRIBE. Replies may be matched wrongly from then on.
    pub ever_sharded: bool,
}

impl Subscriptions {
    #[inline]
    pub fn any(&self) -> bool {
        self.named | self.patterns | self.shards != 0
    }

    /// Takes a confirmation's count, which is of named channels and patterns together, or of shard
    /// channels. Returns how many subscriptions of that kind are left.
    pub(super) fn confirm(&mut self, channel: Channel, count: u64) -> u64 {
        let (own, others) = match channel {
            Channel::Named => (&mut self.named, self.patterns),
            Channel::Pattern => (&mut self.patterns, self.named),
            Channel::Shard => (&mut self.shards, 0),
        };
        let left = count.saturating_sub(others);
        *own = left;
        self.ever_sharded |= self.shards > 0;
        left
    }
}
