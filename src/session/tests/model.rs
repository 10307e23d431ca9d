//! A stand-in for Redis, for tests that need answers to requests that they did not write out.
//!
//! It stores nothing. Keys that start with `big` have 1,000 elements, and all others have two.

use super::harness::Conversation;

#[derive(Default)]
pub struct ModelRedis {
    /// The replies of the commands queued since MULTI, and whether one of them was refused.
    transaction: Option<(Vec<String>, bool)>,
    skips_reply: bool,
    pub received: Vec<Vec<String>>,
}

impl ModelRedis {
    /// Answers until the session sends no more. Returns how many round trips that took.
    pub fn serve(&mut self, talk: &mut Conversation) -> usize {
        let mut round_trips = 0;
        while let requests @ [_, ..] = &talk.take_sent()[..] {
            let replies = String::from_iter(requests.iter().map(|request| self.answer(request)));
            self.received.extend_from_slice(requests);
            talk.redis_bytes(replies.replace('|', "\r\n").as_bytes());
            round_trips += 1;
        }
        round_trips
    }

    pub fn calls(&self, name: &str) -> usize {
        self.received
            .iter()
            .filter(|request| request.first().is_some_and(|first| first == name))
            .count()
    }

    fn answer(&mut self, request: &[String]) -> String {
        let words = Vec::from_iter(request.iter().map(String::as_str));
        let is_skipped = std::mem::take(&mut self.skips_reply);
        let reply = match (&words[..], self.transaction.take()) {
            (["CLIENT", "REPLY", "SKIP"] | [], transaction) => {
                (self.skips_reply, self.transaction) = (!words.is_empty(), transaction);
                String::new()
            }
            (["MULTI"], None) => {
                self.transaction = Some(Default::default());
                "+OK|".to_owned()
            }
            (["EXEC"], Some((replies, false))) => {
                format!("*{}|{}", replies.len(), replies.concat())
            }
            (["EXEC", ..], Some(_)) => "-EXECABORT discarded|".to_owned(),
            (["DISCARD"], Some(_)) => "+OK|".to_owned(),
            (_, Some((mut replies, has_failed))) => {
                let reply = run(&words);
                let is_refused = reply.starts_with("-ERR");
                replies.extend((!is_refused).then(|| reply.clone()));
                self.transaction = Some((replies, has_failed || is_refused));
                if is_refused { reply } else { "+QUEUED|".to_owned() }
            }
            (_, None) => run(&words),
        };
        if is_skipped { String::new() } else { reply }
    }
}

fn run(words: &[&str]) -> String {
    let get = |key: &&str| {
        if key.ends_with('0') { "$-1|".to_owned() } else { format!("${}|{key}|", key.len()) }
    };
    match words {
        ["GET", key] => get(key),
        ["MGET", keys @ ..] => {
            format!("*{}|{}", keys.len(), String::from_iter(keys.iter().map(get)))
        }
        ["SET" | "SELECT" | "WATCH" | "UNWATCH" | "ASKING" | "FLUSHDB" | "CLIENT", ..] => {
            "+OK|".to_owned()
        }
        ["HLEN" | "SCARD", key] => if key.starts_with("big") { ":1000|" } else { ":2|" }.to_owned(),
        ["INCR" | "UNLINK" | "DEL" | "HSET" | "EVAL" | "DBSIZE", ..] => ":1|".to_owned(),
        ["TYPE", _] => "+hash|".to_owned(),
        ["HGETALL", _] => "*4|$1|a|$1|1|$1|b|$1|2|".to_owned(),
        ["HSCAN", ..] => "*2|$1|0|*4|$1|a|$1|1|$1|b|$1|2|".to_owned(),
        ["KEYS", _] => "*0|".to_owned(),
        ["LPUSH", ..] => "-WRONGTYPE not a list|".to_owned(),
        ["PING"] => "+PONG|".to_owned(),
        _ => format!("-ERR unknown command '{}'|", words.join(" ")),
    }
}
