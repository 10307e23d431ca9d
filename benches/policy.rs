//! What a policy that matches nothing costs for each GET: 100 rules of each shape, beside none.

use std::hint::black_box;
use std::sync::Arc;

use criterion::Criterion;
use keyweir::client::Client;
use keyweir::clock::Moment;
use keyweir::command::Command;
use keyweir::policy::{
    ConnectionRates, LivePolicy, Rejected, RequestContext, Stage, UnknownIdentity,
};
use keyweir::resp::OwnedRequest;

/// The conditions of rule number `N`.
const SHAPES: [(&str, &str); 9] = [
    ("other-commands", "commands = 'HGETALL'\nkeys = 'user:N:*'\nelements_over = 5000"),
    ("key-prefixes", "commands = 'GET'\nkeys = 'tenantN:*'"),
    ("near-key-prefixes", "commands = 'GET'\nkeys = 'user:1234N:*'"),
    ("key-suffixes", "commands = 'GET'\nkeys = 'user:*:fieldN'"),
    ("key-infixes", "commands = 'GET'\nkeys = '*:fieldN:*'"),
    ("key-rates", "commands = 'GET'\nkeys = 'tenantN:*'\nrate_over = '9/s'\nrate_per = 'key'"),
    ("users", "commands = 'GET'\nusers = 'app-N'"),
    ("addresses", "commands = 'GET'\nclient_addresses = '10.0.N.0/24'"),
    ("values", "value_over = '1N kb'"),
];

fn main() -> Result<(), Rejected> {
    let mut criterion = Criterion::default().configure_from_args();
    measure(&mut criterion, "no-rules", &LivePolicy::default());
    for (name, conditions) in SHAPES {
        let rule = format!("[[rule]]\nname = 'N'\naction = 'block'\n{conditions}\n");
        let text: String = (0..100).map(|n| rule.replace('N', &n.to_string())).collect();
        measure(&mut criterion, name, &LivePolicy::from_text(&text)?);
    }
    criterion.final_summary();
    Ok(())
}

fn measure(criterion: &mut Criterion, name: &str, policy: &LivePolicy) {
    let (policy, mut rates) = (policy.current(), ConnectionRates::default());
    let request = OwnedRequest::new(&["GET", "user:1234:profile"]);
    let context = RequestContext {
        now: Moment::now(),
        command: Command::of(&request.view()),
        request: request.view(),
        client: &Arc::new(Client::new(Some([10, 0, 200, 1].into()))),
        db: 0,
        unknown: UnknownIdentity::default(),
        elements: None,
        logged_in: true,
        stage: Stage::Whole,
    };
    criterion.bench_function(&format!("policy/{name}"), |bencher| {
        bencher.iter(|| {
            let context = black_box(&context);
            let decide =
                || (policy.needs(context), policy.evaluate(context, &mut rates, &mut |_| {}));
            policy.watches(context.command).then(decide)
        });
    });
}
