//! Finds what there is to walk: one server for each shard, and its databases that hold keys.

use anyhow::{Context, Result, bail};

use super::Plan;
use crate::net::{Address, Connector};
use crate::redis_client::reply::{denies_database, error_code, items, text, unsigned};
use crate::redis_client::{Frame, RedisClient};

/// How far to try SELECT where INFO is forbidden.
const MAX_DATABASES: u32 = 1024;

pub struct Shard {
    pub primary: Connector,
    /// Empty unless the plan asks for replicas.
    replicas: Vec<Connector>,
    pub in_cluster: bool,
    /// The user named a replica outside a cluster, so `primary` is in fact that replica.
    pub is_replica: bool,
}

/// A connection to the server that is to be walked.
pub struct OpenShard {
    pub client: RedisClient,
    pub address: Address,
    pub databases: Vec<Database>,
    /// Sentences on what the walk will lack.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Database {
    pub db: u32,
    /// 0 if the server would not say.
    pub keys: u64,
}

/// Asks the seed for the shards. A server that is no cluster is one shard.
pub async fn discover(seed: Connector, plan: &Plan) -> Result<Vec<Shard>> {
    let address = seed.address().to_string();
    ask_for_shards(seed, plan).await.context(address)
}

async fn ask_for_shards(seed: Connector, plan: &Plan) -> Result<Vec<Shard>> {
    let mut client = connect(&seed, plan).await?;
    let slots = client.ask(&["CLUSTER", "SLOTS"]).await?;
    let Some(refusal) = error_code(&slots) else { return cluster(&seed, &slots, plan) };

    // No ACL can forbid HELLO.
    let hello = client.ask(&["HELLO", "2"]).await?;
    let field = |name| {
        let pair = items(&hello).chunks_exact(2).find(|pair| text(&pair[0]) == Some(name))?;
        text(&pair[1])
    };
    match field("mode") {
        Some("cluster") => bail!("the cluster's shards are unknown: CLUSTER SLOTS gave {refusal}"),
        Some("sentinel") => bail!("this is a Sentinel, which holds no keys: name a data server"),
        _ => {}
    }
    let role = if plan.replicas { client.ask(&["ROLE"]).await? } else { Frame::Null };
    let listed = items(&role).get(2).map(items).unwrap_or_default();
    let replicas = listed.iter().filter_map(|replica| sibling(&seed, replica)).collect();
    let is_replica = field("role") == Some("replica");
    Ok(vec![Shard { primary: seed, replicas, in_cluster: false, is_replica }])
}

async fn connect(connector: &Connector, plan: &Plan) -> Result<RedisClient> {
    let mut client = RedisClient::connect(connector, &plan.login).await?;
    // An older or stricter server may refuse these, and the walk works without them.
    client.queue(&["CLIENT", "SETNAME", plan.client_name]);
    client.queue(&["CLIENT", "NO-TOUCH", "ON"]);
    client.exchange().await?;
    Ok(client)
}

fn cluster(seed: &Connector, slots: &Frame, plan: &Plan) -> Result<Vec<Shard>> {
    let mut shards: Vec<Shard> = Vec::new();
    for range in items(slots) {
        let [_, _, primary, replicas @ ..] = items(range) else { continue };
        let primary = sibling(seed, primary).context("CLUSTER SLOTS gave no node's address")?;
        if shards.iter().all(|shard| shard.primary.address() != primary.address()) {
            let wanted = replicas.iter().filter(|_| plan.replicas);
            let replicas = wanted.filter_map(|replica| sibling(seed, replica)).collect();
            shards.push(Shard { primary, replicas, in_cluster: true, is_replica: false });
        }
    }
    if shards.is_empty() {
        bail!("the cluster has no slots assigned");
    }
    Ok(shards)
}

/// The node that `[host, port, …]` describes. If it gives no host, it is on the seed's.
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
    /// Connects to a server of the shard, and finds the databases that the plan covers.
    pub async fn open(&self, plan: &Plan) -> Result<OpenShard> {
        let mut notes = Vec::new();
        let (mut client, address) = self.choose_server(plan, &mut notes).await?;
        let mut databases = list_databases(&mut client, &mut notes).await?;
        if let Some(db) = plan.db.or(databases.is_empty().then_some(0)) {
            // A database that is not listed is walked too. SELECT then fails if it does not exist,
            // and an empty shard still counts in the report.
            let listed = databases.iter().copied().find(|listed| listed.db == db);
            databases = vec![listed.unwrap_or(Database { db, keys: 0 })];
        }
        if plan.db.is_none() {
            databases = accessible(&mut client, databases, &mut notes).await?;
        }
        Ok(OpenShard { client, address: address.clone(), databases, notes })
    }

    /// Connects to the first replica that is in sync, or else to the primary.
    async fn choose_server(
        &self,
        plan: &Plan,
        notes: &mut Vec<String>,
    ) -> Result<(RedisClient, &Address)> {
        for replica in &self.replicas {
            let address = replica.address();
            match self.open_replica(replica, plan).await {
                Ok(client) => return Ok((client, address)),
                Err(error) => notes.push(format!("Replica {address} was not used: {error:#}.")),
            }
        }
        let address = self.primary.address();
        let mut client = connect(&self.primary, plan).await?;
        if plan.replicas && replica_state(&mut client).await?.is_none() {
            notes.push(format!(
                "No replica of {address} could be used, so the primary was scanned."
            ));
        }
        Ok((client, address))
    }

    async fn open_replica(&self, replica: &Connector, plan: &Plan) -> Result<RedisClient> {
        let mut client = connect(replica, plan).await?;
        if replica_state(&mut client).await? == Some(false) {
            bail!("it is not in sync");
        }
        if self.in_cluster
            && let Some(code) = error_code(&client.ask(&["READONLY"]).await?)
        {
            bail!("READONLY gave {code}");
        }
        Ok(client)
    }
}

/// Whether a replica is in sync. `None` for a primary, or where ROLE is forbidden.
async fn replica_state(client: &mut RedisClient) -> Result<Option<bool>> {
    let role = client.ask(&["ROLE"]).await?;
    Ok(items(&role).get(3).map(|state| text(state) == Some("connected")))
}

/// The databases that hold keys.
async fn list_databases(
    client: &mut RedisClient,
    notes: &mut Vec<String>,
) -> Result<Vec<Database>> {
    if let Some(info) = text(&client.ask(&["INFO", "keyspace"]).await?) {
        let database = |line: &str| {
            let (db, figures) = line.strip_prefix("db")?.split_once(":keys=")?;
            Some(Database { db: db.parse().ok()?, keys: figures.split(',').next()?.parse().ok()? })
        };
        return Ok(info.lines().filter_map(database).collect());
    }
    let mut found = Vec::new();
    for db in 0..MAX_DATABASES {
        let selected = client.select(db).await?;
        let keys = match error_code(&selected) {
            None => unsigned(&client.ask(&["DBSIZE"]).await?),
            Some(_) if denies_database(&selected) => None,
            Some("NOPERM") => {
                notes.push(format!(
                    "INFO and SELECT are forbidden: databases from {db} on are missing."
                ));
                break;
            }
            Some(_) => break,
        };
        // A database whose size may not be asked for can still hold keys.
        found.extend((keys != Some(0)).then_some(Database { db, keys: keys.unwrap_or(0) }));
    }
    Ok(found)
}

/// Leaves out the databases that the user's ACL excludes.
async fn accessible(
    client: &mut RedisClient,
    databases: Vec<Database>,
    notes: &mut Vec<String>,
) -> Result<Vec<Database>> {
    let (mut allowed, mut denied) = (Vec::new(), Vec::new());
    for database in databases {
        // A connection starts on database 0 even if its user may not use that one.
        if denies_database(&client.select(database.db).await?)
            || database.db == 0 && denies_database(&client.ask(&["SCAN", "0", "COUNT", "1"]).await?)
        {
            denied.push(database.db.to_string());
        } else {
            allowed.push(database);
        }
    }
    if !denied.is_empty() {
        let denied = denied.join(", ");
        notes.push(format!("Left out the databases that the user may not access: {denied}."));
    }
    Ok(allowed)
}
