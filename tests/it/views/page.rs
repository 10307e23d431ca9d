//! The page in Chromium. This sets the scene; `tests/page/page.test.js` drives the browser.

use std::process::Command;

use super::{ESCAPE_KEY_SHOWN, MARKUP_CLIENT, MARKUP_KEY, awkward_scene};
use crate::support::{Finished, Keyweir, Port, Redis};

#[test]
fn the_page_works_in_chromium() {
    let (redis, no_redis) = (Redis::start(), Port::reserve());
    let (busy, _traffic) = awkward_scene(&redis);
    let idle = Keyweir::before(&no_redis.address()).start();
    let scene = serde_json::json!({
        "busy": format!("http://{}/", busy.admin.address()),
        "idle": format!("http://{}/", idle.admin.address()),
        "markupKey": MARKUP_KEY,
        "escapeKey": ESCAPE_KEY_SHOWN,
        "client": MARKUP_CLIENT,
    });
    let mut node = Command::new("node");
    node.args(["--test-reporter=tap", "tests/page/page.test.js"]).env("SCENE", scene.to_string());
    let results = Finished::of(node.current_dir(env!("CARGO_MANIFEST_DIR")));
    assert!(results.success().contains("\nok 1 "), "{}", results.stdout);
}
