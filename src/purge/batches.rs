//! Makes big collections small, for a user who may run DEL but not UNLINK.
//!
//! DEL frees a collection while all other clients wait, and for millions of elements that is a
//! long wait. So the elements are first removed in batches, at the pace of the walk, until
//! only a few are left for DEL.

use anyhow::Result;

use super::{Outcome, Stop};
use crate::command::Collection;
use crate::redis_client::Frame;
use crate::redis_client::reply::{error_code, page, text, unsigned};
use crate::survey::Scanner;

/// The elements that one command removes.
const BATCH: u64 = 100;
/// A collection of up to this many elements is left for DEL.
const SMALL: u64 = 4 * BATCH;
/// For the pace, a batch counts as this many keys.
const KEYS_PER_BATCH: usize = 10;

/// Returns the keys that are now quick to delete. The others are counted in `outcome` as left.
pub(super) async fn make_small(
    scanner: &mut Scanner,
    names: Vec<Vec<u8>>,
    stop: &Stop,
    outcome: &mut Outcome,
) -> Result<Vec<Vec<u8>>> {
    for name in &names {
        scanner.queue(&[b"TYPE", name]);
    }
    let types = scanner.exchange(names.len()).await?;
    let (mut small, mut collections) = (Vec::new(), Vec::new());
    for (name, reply) in names.into_iter().zip(&types) {
        let collection = text(reply).and_then(|kind| Collection::from_type(kind.as_bytes()));
        match (error_code(reply), collection) {
            (Some(code), _) => outcome.refuse(code),
            (None, Some(kind)) => {
                scanner.queue(&[kind.length_command().as_bytes(), &name]);
                collections.push((name, kind));
            }
            (None, None) => small.push(name),
        }
    }
    let lengths = scanner.exchange(collections.len()).await?;
    for ((name, kind), length) in collections.into_iter().zip(&lengths) {
        let obstacle = match unsigned(length) {
            Some(length) => shrink(scanner, &name, kind, length, stop).await?,
            None => refusal(kind.length_command(), length),
        };
        match obstacle {
            Some(reason) => outcome.leave(reason),
            None => small.push(name),
        }
    }
    Ok(small)
}

/// Removes all but a few of the key's `length` elements. Returns the reason if it could not.
async fn shrink(
    scanner: &mut Scanner,
    name: &[u8],
    kind: Collection,
    mut length: u64,
    stop: &Stop,
) -> Result<Option<String>> {
    let mut cursor = "0".to_owned();
    // Counting down from the first length ends the loop even if the app keeps adding elements.
    while length > SMALL {
        scanner.wait().await;
        if stop.is_requested() {
            return Ok(Some("big, and not yet emptied when purge stopped".to_owned()));
        }
        let mut removed = BATCH;
        let (command, args) = match kind {
            Collection::List => ("LTRIM", vec![decimal(BATCH), b"-1".to_vec()]),
            Collection::SortedSet => ("ZREMRANGEBYRANK", vec![decimal(0), decimal(BATCH - 1)]),
            Collection::Stream => ("XTRIM", vec![b"MAXLEN".to_vec(), decimal(length - BATCH)]),
            Collection::Hash | Collection::Set => {
                // HSCAN returns a value after each field.
                let (scan, remove, step) = match kind {
                    Collection::Hash => ("HSCAN", "HDEL", 2),
                    _ => ("SSCAN", "SREM", 1),
                };
                let count = decimal(BATCH);
                let args = [scan.as_bytes(), name, cursor.as_bytes(), b"COUNT", &count];
                let reply = scanner.ask(&args).await?;
                let Some((next, items)) = page(&reply) else { return Ok(refusal(scan, &reply)) };
                // The last page is left for DEL. Otherwise the key would vanish uncounted.
                if next == "0" {
                    break;
                }
                next.clone_into(&mut cursor);
                let members = Vec::from_iter(items.step_by(step).map(<[u8]>::to_vec));
                removed = members.len() as u64;
                (remove, members)
            }
            Collection::Array | Collection::VectorSet => {
                return Ok(Some("a big array or vector set, which needs UNLINK".to_owned()));
            }
        };
        if removed > 0 {
            let args = args.iter().map(Vec::as_slice);
            scanner.queue(&Vec::from_iter([command.as_bytes(), name].into_iter().chain(args)));
        }
        let replies = scanner.exchange(KEYS_PER_BATCH).await?;
        if let Some(reason) = replies.first().and_then(|reply| refusal(command, reply)) {
            return Ok(Some(reason));
        }
        length = length.saturating_sub(removed);
    }
    Ok(None)
}

fn decimal(number: u64) -> Vec<u8> {
    number.to_string().into_bytes()
}

fn refusal(command: &str, reply: &Frame) -> Option<String> {
    error_code(reply).map(|code| format!("a collection that needs UNLINK or {command} ({code})"))
}
