//! A rule with any values is either rejected, or treated alike by the proxy and by `explain`.
#![no_main]

use std::sync::Arc;

use keyweir::client::Client;
use keyweir::clock::Moment;
use keyweir::policy::{Case, PolicyFile, PolicySimulator, StepResult};
use keyweir::resp::OwnedRequest;

const FIELDS: [&str; 7] =
    ["commands", "keys", "scripts", "databases", "value_over", "message", "expires"];
const ACTIONS: [&str; 5] = [
    "action = 'block'",
    "action = 'cache'",
    "action = 'coalesce'",
    "action = 'lease'",
    "action = 'ttl'\ndefault_ttl = '1h'\njitter = '10%'",
];
const COMMANDS: [&str; 9] =
    ["GET", "MGET", "SET", "EXPIRE", "MSET", "KEYS", "EVAL", "FCALL", "JSON.GET"];

libfuzzer_sys::fuzz_target!(|data: (u8, u8, &str, u8, Vec<&[u8]>)| {
    let (action, field, value, command, mut args) = data;
    let field = FIELDS[usize::from(field) % FIELDS.len()];
    let action = ACTIONS[usize::from(action) % ACTIONS.len()];
    let value = value.replace('\'', "");
    let text = format!("[[rule]]\nname = 'r'\n{action}\n{field} = '{value}'");
    let Ok(file) = PolicyFile::parse("fuzz", &text) else { return };
    args.insert(0, COMMANDS[usize::from(command) % COMMANDS.len()].as_bytes());
    let case = Case {
        request: OwnedRequest::new(&args),
        client: Arc::new(Client::new(None)),
        db: 0,
        elements: None,
        value_size: None,
        over_rate: false,
    };
    let mut simulator = PolicySimulator::new(&file);
    simulator.evaluate(0, Moment::now(), &case.request.view(), &case.client, case.db);
    let is_match = case.explain(file.rules()).steps[0].result == StepResult::Match;
    assert_eq!(simulator.report().rules[0].matches, u64::from(is_match));
});
