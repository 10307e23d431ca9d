//! The whole job in one pass. `scripts/test-install` runs this on installed binaries.

use crate::support::{Keyweir, Redis, eventually};

#[test]
fn it_forwards_counts_guards_and_serves_its_page() {
    let redis = Redis::start();
    let policy = "[[rule]]\nname = 'no-keys'\ncommands = ['KEYS']\naction = 'block'";
    let proxy = Keyweir::with_policy(&redis, policy);
    let mut client = proxy.client();

    assert_eq!(client.run("SET product:42 lamp"), "OK");
    assert!(client.pipeline(["GET product:42"; 100]).iter().all(|reply| *reply == "lamp"));
    assert!(client.run("KEYS *").error().contains("blocked by rule 'no-keys'"));
    assert_eq!(redis.calls("KEYS"), 0);
    eventually("the key to be ranked", || proxy.api("hot-keys")["keys"][0]["requests"] == 101);

    let page = proxy.get("/").body;
    let quoted = page.split('"');
    let assets =
        Vec::from_iter(quoted.filter(|text| text.ends_with(".js") || text.ends_with(".css")));
    assert!(!assets.is_empty(), "{page}");
    for asset in assets {
        assert_eq!(proxy.get(&format!("/{asset}")).status, 200, "{asset}");
    }
}
