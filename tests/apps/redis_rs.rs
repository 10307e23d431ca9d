//! redis-rs, in RESP2 and RESP3.

use std::collections::{BTreeMap, BTreeSet};

use redis::{Client, Commands, RedisResult, Script};

pub fn app(port: u16) -> String {
    let results = ["resp2", "resp3"].map(|protocol| {
        work(&Client::open(format!("redis://127.0.0.1:{port}/?protocol={protocol}"))?, protocol)
    });
    format!("{:?}", results.map(Result::unwrap))
}

fn work(client: &Client, prefix: &str) -> RedisResult<String> {
    let key = |name: &str| format!("{prefix}:{name}");
    let mut redis = client.get_connection()?;

    let blob = Vec::from_iter((0..=255).cycle().take(300_000));
    let () = redis.set(key("blob"), &blob)?;
    assert_eq!(redis.get::<_, Vec<u8>>(key("blob"))?, blob);

    let mut pipeline = redis::pipe();
    for number in 0..12_000 {
        pipeline.hset(key("hash"), number, number * 2).ignore();
    }
    pipeline.exec(&mut redis)?;
    let hash: BTreeMap<u32, u32> = redis.hgetall(key("hash"))?;
    assert_eq!(hash, BTreeMap::from_iter((0..12_000).map(|number| (number, number * 2))));

    let (doubled,): (i64,) = redis::transaction(&mut redis, &[key("n")], |redis, pipeline| {
        let seen: Option<i64> = redis.get(key("n"))?;
        pipeline.incr(key("n"), seen.unwrap_or(21) * 2).query(redis)
    })?;
    let script = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
    let scripted: i64 = script.key(key("n")).arg(8).invoke(&mut redis)?;

    let mut listener = client.get_connection()?;
    let mut subscription = listener.as_pubsub();
    subscription.subscribe(key("news"))?;
    let heard_by: u32 = redis.publish(key("news"), "hello")?;
    let message: String = subscription.get_message()?.get_payload()?;

    let () = redis.rpush(key("queue"), "job")?;
    let popped: (String, String) = redis.blpop(key("queue"), 30.0)?;
    let keys: BTreeSet<String> = redis.keys(key("*"))?;
    let wrong_type = redis.get::<_, String>(key("hash")).unwrap_err();
    Ok(format!("{:?}", (doubled, scripted, heard_by, message, popped, keys, wrong_type)))
}
