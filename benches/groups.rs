//! What it costs to find a key's group, which the proxy does for every key of every request.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use keyweir::key::{Grouper, Naming};

type MakeKey = fn(u32) -> String;

fn groups(criterion: &mut Criterion) {
    let kinds: [(&str, MakeKey); 6] = [
        ("padded", |n| format!("key:{n:012}")),
        ("number", |n| format!("user:{n}:profile")),
        ("underscores", |n| format!("shop_order_{n}_items")),
        ("uuid", |n| format!("job:{n:08x}-77aa-4d0c-9f3b-2c5d8e41a6f0")),
        ("digest", |n| format!("page:{n:08x}372bb6826bd81d3542a419d6")),
        ("learnt", |n| format!("login:name{n}:cart")),
    ];
    for (kind, key) in kinds {
        let mut random = fastrand::Rng::with_seed(1);
        let keys = Vec::from_iter((0..1_024).map(|_| key(random.u32(..1_000_000))));
        let mut grouper = Grouper::new(&Naming::default());
        let mut keys = keys.iter().cycle();
        criterion.bench_function(&format!("group/{kind}"), |bencher| {
            bencher.iter(|| keys.next().map(|key| grouper.group(black_box(key.as_bytes()))));
        });
    }
}

criterion_group!(benches, groups);
criterion_main!(benches);
