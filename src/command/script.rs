//! Which script or function a request runs.

use sha1::{Digest, Sha1};

use super::Command;
use crate::resp::Request;

/// Redis sets no limit on a function's name. Longer ones are cut, which bounds what is stored.
const MAX_NAME: usize = 64;
const SHA1_DIGITS: usize = 40;

/// A script's SHA-1 in lower-case hex, or a function's name. It never holds a script's source.
#[derive(Clone, Copy, Debug)]
pub struct ScriptName {
    bytes: [u8; MAX_NAME],
    len: usize,
}

impl ScriptName {
    fn of_source(source: &[u8]) -> Self {
        let mut bytes = [0; MAX_NAME];
        for (pair, byte) in bytes.chunks_exact_mut(2).zip(Sha1::digest(source)) {
            pair.copy_from_slice(&[byte >> 4, byte & 15].map(|n| b"0123456789abcdef"[n as usize]));
        }
        Self { bytes, len: SHA1_DIGITS }
    }

    fn of_name(name: &[u8]) -> Self {
        let (mut bytes, len) = ([0; MAX_NAME], name.len().min(MAX_NAME));
        bytes[..len].copy_from_slice(&name[..len]);
        Self { bytes, len }
    }

    /// An app that passes a script's source to EVALSHA by mistake must not get it shown.
    fn of_digest(digest: &[u8]) -> Option<Self> {
        let mut name = Self::of_name(digest);
        name.bytes.make_ascii_lowercase();
        (digest.len() == SHA1_DIGITS && digest.iter().all(u8::is_ascii_hexdigit)).then_some(name)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl Command {
    /// Whether the command is EVAL, EVALSHA, FCALL or one of their read-only forms.
    pub fn runs_script(self) -> bool {
        self.name().starts_with("eval") || self.name().starts_with("fcall")
    }

    /// The script or function that the request runs, if it names one.
    pub fn script(self, request: &Request) -> Option<ScriptName> {
        let argument = request.arg(1)?;
        match self.name() {
            "eval" | "eval_ro" => Some(ScriptName::of_source(argument)),
            "evalsha" | "evalsha_ro" => ScriptName::of_digest(argument),
            "fcall" | "fcall_ro" => Some(ScriptName::of_name(argument)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::OwnedRequest;

    fn script(args: &[&str]) -> Option<String> {
        let request = OwnedRequest::new(args);
        let name = Command::of(&request.view()).script(&request.view())?;
        Some(String::from_utf8_lossy(name.as_bytes()).into())
    }

    #[test]
    fn eval_and_evalsha_name_a_script_alike_and_never_by_its_source() {
        let digest = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
        assert_eq!(script(&["EVAL", "return 1", "0"]).unwrap(), digest);
        assert_eq!(script(&["EVALSHA", &digest.to_uppercase(), "0"]).unwrap(), digest);
        assert_eq!(script(&["EVALSHA", "return 1", "0"]), None);
        assert_eq!(script(&["FCALL_RO", "Top10", "0"]).unwrap(), "Top10");
        assert_eq!(script(&["GET", "k"]), None);
    }
}
