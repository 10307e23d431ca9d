//! Finds out how the user may change keys, without changing any.
//!
//! Each command is tried on a key with a random name, which does not exist. Redis checks the ACL
//! before it looks for the key, so the reply shows whether the command would be allowed. This needs
//! no right to ACL DRYRUN, and it also notices a renamed command or a server that takes no writes.

use std::time::Duration;

use anyhow::{Result, bail};

use super::Change;
use crate::redis_client::reply::{denies_database, denies_key, error_code};
use crate::survey::Scanner;

/// The commands with which keys are changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Unlink,
    /// DEL, after a big collection has been emptied in batches.
    Delete,
    /// PEXPIRE with a TTL of up to `limit`. From Redis 7 on, `option` is NX or LT, so that a TTL
    /// that the app has just set is not replaced with a longer one.
    Expire {
        limit: Duration,
        option: Option<&'static str>,
    },
}

/// The best method that the user may use in the scanner's present database.
pub(super) async fn choose(
    scanner: &mut Scanner,
    pattern: &[u8],
    change: Change,
) -> Result<Method> {
    if let Some(code) = error_code(&scanner.ask(&[b"SCAN", b"0", b"COUNT", b"1"]).await?) {
        bail!("the server refuses SCAN ({code})");
    }
    let mut probe = Probe::new(scanner, pattern);
    if change.depends_on_ttl() {
        probe.require("PTTL", &[]).await?;
    }
    if let Some(limit) = change.expire {
        probe.require("PEXPIRE", &["1"]).await?;
        let option = if change.without_ttl { "NX" } else { "LT" };
        let option = probe.allows("PEXPIRE", &["1", option]).await?.then_some(option);
        return Ok(Method::Expire { limit, option });
    }
    if probe.allows("UNLINK", &[]).await? {
        return Ok(Method::Unlink);
    }
    if !probe.allows("DEL", &[]).await? {
        bail!("the user may run neither UNLINK nor DEL");
    }
    probe.require("TYPE", &[]).await?;
    Ok(Method::Delete)
}

struct Probe<'a> {
    scanner: &'a mut Scanner,
    key: Vec<u8>,
    /// If so, a user who may not touch `key` may not touch all that the pattern matches.
    matches_pattern: bool,
}

impl<'a> Probe<'a> {
    fn new(scanner: &'a mut Scanner, pattern: &[u8]) -> Self {
        let random = format!("keyweir-purge-{:032x}", fastrand::u128(..));
        let matching = fill_stars(pattern, random.as_bytes());
        Self {
            scanner,
            matches_pattern: matching.is_some(),
            key: matching.unwrap_or(random.into()),
        }
    }

    async fn allows(&mut self, command: &str, options: &[&str]) -> Result<bool> {
        let options = options.iter().map(|option| option.as_bytes());
        let args = Vec::from_iter([command.as_bytes(), &self.key].into_iter().chain(options));
        let reply = self.scanner.ask(&args).await?;
        match error_code(&reply) {
            // A node of a cluster checks the ACL before it redirects.
            None | Some("MOVED" | "ASK") => Ok(true),
            Some(_) if denies_database(&reply) => bail!("the user may not change this database"),
            Some(_) if denies_key(&reply) && self.matches_pattern => {
                bail!("the user may not run {command} on every key that the pattern can match")
            }
            Some(_) if denies_key(&reply) => Ok(true),
            Some("NOPERM" | "ERR") => Ok(false),
            Some("READONLY") => bail!("this is a replica, which takes no writes (READONLY)"),
            Some(code) => bail!("the server refuses {command} ({code})"),
        }
    }

    async fn require(&mut self, command: &str, options: &[&str]) -> Result<()> {
        if !self.allows(command, options).await? {
            bail!("the user may not run {command}");
        }
        Ok(())
    }
}

/// The name that results from putting `filler` for each `*`. `None` if the pattern has no `*`,
/// because the name could then be that of a real key, or if it has other wildcards.
fn fill_stars(pattern: &[u8], filler: &[u8]) -> Option<Vec<u8>> {
    let (mut name, mut has_star) = (Vec::new(), false);
    let mut bytes = pattern.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'?' | b'[' => return None,
            b'\\' => name.push(bytes.next().unwrap_or(byte)),
            b'*' => {
                name.extend(filler);
                has_star = true;
            }
            _ => name.push(byte),
        }
    }
    has_star.then_some(name)
}

#[cfg(test)]
mod tests {
    use super::fill_stars;

    #[test]
    fn a_probes_key_always_holds_the_random_text() {
        assert_eq!(fill_stars(br"a:*:\**", b"R").unwrap(), b"a:R:*R");
        for pattern in ["user:1", r"user:\*", "user:?*", "user:[*]"] {
            assert_eq!(fill_stars(pattern.as_bytes(), b"R"), None);
        }
    }
}
