//! The items of a rule's `scripts`.
//!
//! An item names a script by the start of its SHA-1, or a function by a glob. Redis compares both
//! without regard to letter case, so the item and the request's name are put in lower case.

use super::diagnostic::Problem;
use crate::command::Command;
use crate::glob::Glob;
use crate::resp::Request;

/// [`Command::script`] keeps only this much of a function's name.
const MAX_NAME: usize = 64;

/// One script in 16 million starts with a given prefix of this length.
const SAFE_PREFIX: usize = 6;

#[derive(Clone, Debug)]
pub(super) struct ScriptPattern {
    glob: Glob,
}

impl ScriptPattern {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_*?[]^-".contains(&byte);
        if text.is_empty() || text.len() > MAX_NAME || !text.bytes().all(is_allowed) {
            return Err(Problem::new("this is neither a script's SHA-1 nor a function's name").help(
                "write the SHA-1 or its start, as `keyweir report` shows it, or the first 64 bytes \
                 of the name that FCALL is given",
            ));
        }
        Ok(Self { glob: Glob::new(&text.to_ascii_lowercase()) })
    }

    pub fn as_str(&self) -> &str {
        self.glob.as_str()
    }

    /// Whether this is the start of a SHA-1, but so short that other scripts may share it.
    pub fn is_short_prefix(&self) -> bool {
        let text = self.as_str();
        text.len() < SAFE_PREFIX && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// The first of `patterns` that matches the script or function that the request runs.
    pub fn find<'a>(patterns: &'a [Self], command: Command, request: &Request) -> Option<&'a Self> {
        let script = command.script(request)?;
        let mut buffer = [0; MAX_NAME];
        let name = buffer.get_mut(..script.as_bytes().len())?;
        name.copy_from_slice(script.as_bytes());
        name.make_ascii_lowercase();
        let is_sha = command.name().starts_with("eval");
        patterns.iter().find(|pattern| {
            pattern.glob.matches(name) || (is_sha && name.starts_with(pattern.as_str().as_bytes()))
        })
    }
}
