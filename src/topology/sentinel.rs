//! Where Sentinel's replies and events hold addresses.

use super::endpoint::split_address;
use super::frame::Frame;
use super::{Endpoint, Translator};

impl Translator<'_> {
    /// SENTINEL GET-MASTER-ADDR-BY-NAME: `[host, port]`, or null.
    pub(super) fn primary_address(&mut self, reply: Frame) {
        self.topology.note_sentinel(self.ends.node);
        let mut items = reply.items();
        self.replace_address(items.next(), items.next());
    }

    /// The fields of a primary, a replica or a Sentinel.
    pub(super) fn instance(&mut self, fields: Frame) {
        self.topology.note_sentinel(self.ends.node);
        let port = fields.field("port");
        // A replica is named after its address.
        if let Some(local) = self.replace_address(fields.field("ip"), port)
            && let Some((name, _)) = fields.field("name").zip(fields.field("master-host"))
            && name.text().and_then(split_address).is_some()
        {
            self.edits.replace(name, &local.to_string());
        }
        self.replace_address(fields.field("master-host"), fields.field("master-port"));
    }

    fn replace_address(&mut self, host: Option<Frame>, port: Option<Frame>) -> Option<Endpoint> {
        let (host, port) = host.zip(port)?;
        let local = self.announced([host.text()?], port.port()?)?;
        self.edits.replace(host, &local.host);
        self.edits.replace(port, &local.port.to_string());
        Some(local)
    }

    /// `[message, channel, text]` or `[pmessage, pattern, channel, text]`. Only the Sentinel itself
    /// can publish these.
    pub(super) fn event(&mut self, message: Frame) -> Option<()> {
        let mut items = message.items();
        let channel = match items.next()?.text()? {
            "message" => items.next()?,
            "pmessage" => items.nth(1)?,
            _ => return None,
        };
        let payload = items.next()?;
        let words = Vec::from_iter(payload.text()?.split(' '));
        // Where each `host port` starts.
        let hosts: &[usize] = match (channel.text()?, &words[..]) {
            ("+switch-master", [_name, _, _, _, _]) => &[1, 3],
            (_, ["slave" | "sentinel", _name, _, _, "@", _primary, _, _, ..]) => &[2, 6],
            (_, ["master", _name, _, _, ..]) => &[2],
            _ => return None,
        };
        let mut translated = Vec::from_iter(words.iter().map(|word| word.to_string()));
        for &at in hosts {
            let port = words[at + 1].parse().ok();
            if let Some(local) = port.and_then(|port| self.announced([words[at]], port)) {
                if at == 2 && words[0] == "slave" {
                    translated[1] = local.to_string();
                }
                (translated[at], translated[at + 1]) = (local.host, local.port.to_string());
            }
        }
        self.edits.replace(payload, &translated.join(" "));
        Some(())
    }
}
