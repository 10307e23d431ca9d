//! Finds what there is to walk: one server for each shard, and its databases that hold keys.

use anyhow::{Context, Result, bail};
use redis_protocol::resp2::types::OwnedFrame as Frame;

use super::Plan;
use super::link::{Link, error_code, items, text, unsigned};
use crate::net::{Address, Connector};

/// How far to try SELECT where INFO is forbidden.
const MAX_DATABASES: u32 = 1024;

pub(super) struct Shard {
    pub primary: Connector,
    /// Empty unless the plan asks for replicas.
    replicas: Vec<Connector>,
    pub in_cluster: bool,
}

/// Asks the seed for the shards. A server that is no cluster is one shard.
pub(super) async fn discover(seed: Connector, plan: &Plan) -> Result<Vec<Shard>> {
    let mut link = Link::open(&seed, &plan.login).await?;
    let slots = link.ask(&["CLUSTER", "SLOTS"]).await?;
    let Some(refusal) = error_code(&slots) else { return cluster(&seed, &slots, plan) };

    // No ACL can forbid HELLO.
    let hello = link.ask(&["HELLO", "2"]).await?;
    let mode = items(&hello).chunks_exact(2).find(|field| text(&field[0]) == Some("mode"));
    match mode.and_then(|field| text(&field[1])) {
        Some("cluster") => bail!("the cluster's shards are unknown: CLUSTER SLOTS gave {refusal}"),
        Some("sentinel") => bail!("this is a Sentinel, which holds no keys: name a data server"),
        _ => {}
    }
    let role = if plan.replicas { link.ask(&["ROLE"]).await? } else { Frame::Null };
    let listed = items(&role).get(2).map(items).unwrap_or_default();
    let replicas = listed.iter().filter_map(|replica| sibling(&seed, replica)).collect();
    Ok(vec![Shard { primary: seed, replicas, in_cluster: false }])
}

fn cluster(seed: &Connector, slots: &Frame, plan: &Plan) -> Result<Vec<Shard>> {
    let mut shards: Vec<Shard> = Vec::new();
    for range in items(slots) {
        let [_, _, primary, replicas @ ..] = items(range) else { continue };
        let primary = sibling(seed, primary).context("CLUSTER SLOTS gave no node's address")?;
        if shards.iter().all(|shard| shard.primary.address() != primary.address()) {
            let wanted = replicas.iter().filter(|_| plan.replicas);
            let replicas = wanted.filter_map(|replica| sibling(seed, replica)).collect();
            shards.push(Shard { primary, replicas, in_cluster: true });
        }
    }
    if shards.is_empty() {
        bail!("the cluster has no slots assigned");
    }
    Ok(shards)
}

/// From `[host, port, …]`. A node that does not know its host means the seed's.
fn sibling(seed: &Connector, node: &Frame) -> Option<Connector> {
    let [host, port, ..] = items(node) else { return None };
    let port = unsigned(port).or_else(|| text(port)?.parse().ok())?.try_into().ok()?;
    let host = match (text(host), seed.address()) {
        (None | Some("" | "?"), Address::Tcp { host, .. }) => host,
        (None | Some("" | "?"), Address::Unix(_)) => "localhost",
        (Some(host), _) => host,
    };
    Some(seed.sibling(host, port))
}

impl Shard {
    /// Connects to the first replica that is in sync, or else to the primary.
    pub async fn open(&self, plan: &Plan, notes: &mut Vec<String>) -> Result<(Link, &Address)> {
        for replica in &self.replicas {
            match self.open_replica(replica, plan).await {
                Ok(link) => return Ok((link, replica.address())),
                Err(error) => {
                    notes
                        .push(format!("Replica {} was passed over: {error:#}.", replica.address()));
                }
            }
        }
        let address = self.primary.address();
        let mut link = Link::open(&self.primary, &plan.login).await?;
        if plan.replicas && replica_state(&mut link).await?.is_none() {
            notes.push(format!("No replica of {address} could be used, so it was walked itself."));
        }
        Ok((link, address))
    }

    async fn open_replica(&self, replica: &Connector, plan: &Plan) -> Result<Link> {
        let mut link = Link::open(replica, &plan.login).await?;
        if replica_state(&mut link).await? == Some(false) {
            bail!("it is not in sync");
        }
        if self.in_cluster
            && let Some(code) = error_code(&link.ask(&["READONLY"]).await?)
        {
            bail!("READONLY gave {code}");
        }
        Ok(link)
    }
}

/// Whether a replica is in sync. `None` for a primary, or where ROLE is forbidden.
async fn replica_state(link: &mut Link) -> Result<Option<bool>> {
    let role = link.ask(&["ROLE"]).await?;
    Ok(items(&role).get(3).map(|state| text(state) == Some("connected")))
}

/// Each database that holds keys, and how many.
pub(super) async fn databases(link: &mut Link, notes: &mut Vec<String>) -> Result<Vec<(u32, u64)>> {
    if let Some(info) = text(&link.ask(&["INFO", "keyspace"]).await?) {
        let database = |line: &str| {
            let (db, figures) = line.strip_prefix("db")?.split_once(":keys=")?;
            Some((db.parse().ok()?, figures.split(',').next()?.parse().ok()?))
        };
        return Ok(info.lines().filter_map(database).collect());
    }
    let mut found = Vec::new();
    for db in 0..MAX_DATABASES {
        // A size that may not be asked for is no sign of an empty database.
        let keys = unsigned(&link.ask(&["DBSIZE"]).await?);
        found.extend((keys != Some(0)).then_some((db, keys.unwrap_or(0))));
        let refusal = link.ask(&["SELECT", &(db + 1).to_string()]).await?;
        if error_code(&refusal) == Some("NOPERM") {
            notes.push(format!("INFO and SELECT are forbidden: databases after {db} are missing."));
        }
        if error_code(&refusal).is_some() {
            break;
        }
    }
    link.ask(&["SELECT", "0"]).await?;
    Ok(found)
}
