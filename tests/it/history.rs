//! Incidents in the log and on disk, and going back to them after a restart.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use keyweir::clock::Moment;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    Finished, Keyweir, KeyweirBuilder, Redis, Signal, eventually, keyweir, keyweir_command,
    wait_for,
};

const ADDRESS: &str = "ann.smith@example.com";
const TOKEN: &str = "9f86d081884c7d659a2feaa0c55ad015";
/// Too short to look like a secret. It is used once, so it is withheld.
const SHORT_TOKEN: &str = "a8Kx9Qp2";

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn recording(redis: &Redis, directory: &TempDir) -> KeyweirBuilder {
    let args = ["--data-dir", text(directory.path()), "--grace-period", "0"];
    Keyweir::before(&redis.address()).args(&args)
}

/// Stops the proxy in the orderly way, which stores its last seconds, and starts it again.
fn stop_and_start(proxy: &mut Keyweir) {
    proxy.process.signal(Signal::TERM);
    assert!(proxy.process.wait().success());
    proxy.restart();
}

fn send(proxy: &Keyweir, client: &str, requests: impl IntoIterator<Item = String>) {
    proxy.client().pipeline([format!("CLIENT SETNAME {client}")].into_iter().chain(requests));
}

fn burst(proxy: &Keyweir, client: &str, key: &str) {
    send(proxy, client, vec![format!("GET {key}"); 3_000]);
}

fn of_kind<'a>(rows: &'a Value, kind: &str) -> Option<&'a Value> {
    rows.as_array()?.iter().find(|row| row["kind"] == kind)
}

/// All that is stored, with the compressed rows unpacked.
fn stored_text(directory: &Path) -> String {
    let mut bytes = Vec::new();
    for file in directory.read_dir().unwrap() {
        bytes.extend(fs::read(file.unwrap().path()).unwrap());
    }
    let database = rusqlite::Connection::open(directory.join("history.db")).unwrap();
    let mut rankings = database.prepare("SELECT body FROM rankings").unwrap();
    for body in rankings.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap() {
        flate2::read::ZlibDecoder::new(&body.unwrap()[..]).read_to_end(&mut bytes).unwrap();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn incidents_outlive_a_kill_with_their_clients_and_their_start_and_without_secrets() {
    let (redis, directory) = (Redis::start(), TempDir::new().unwrap());
    let cart = format!("cart:{ADDRESS}");
    redis.client().pipeline(["DEBUG POPULATE 20000".to_owned(), format!("SET {cart} 3-items")]);
    redis.run("DEBUG POPULATE 600 user");
    let secret = ("KEYWEIR_MASK_SECRET", "only-we-know");
    let mut proxy = recording(&redis, &directory).env(secret.0, secret.1).start();
    let masked = Finished::of(keyweir_command().args(["mask", &cart]).env(secret.0, secret.1));
    let masked = masked.success().trim();

    let began = Moment::now();
    burst(&proxy, "flash-sale", &cart);
    send(&proxy, "crawler", (0..3_000).map(|n| format!("GET user:{n}")));
    let secrets = [format!("SET reset:{SHORT_TOKEN} 1"), format!("KEYS session:{TOKEN}*")];
    send(&proxy, "export-cron", secrets.into_iter().chain(["KEYS key:*".to_owned()]));
    send(&proxy, ADDRESS, vec![format!("SET session:{TOKEN} 1"); 20]);
    let ended = Moment::now();
    let expected = [
        ("hot-key-reads", masked, "flash-sale"),
        ("miss-flood", "user:*", "crawler"),
        ("keys-command", "KEYS", "export-cron"),
    ];

    let from_files = ["report", "--json", "--data-dir", text(directory.path())];
    eventually("the incidents to be stored", || {
        let report = keyweir(&from_files).stdout;
        expected.iter().all(|(kind, ..)| report.contains(kind)) && report.contains("session:#")
    });
    assert_eq!(
        of_kind(&proxy.api("incidents")["incidents"], "hot-key-reads").unwrap()["subject"],
        *cart
    );
    for (kind, subject, client) in expected {
        let line = proxy.process.wait_for_log(kind);
        let parts = ["incident opened", subject, client, "evidence="];
        assert!(parts.iter().all(|part| line.contains(part)), "{line}");
    }
    let log = proxy.process.log();

    proxy.restart();
    let (admin, at) = (proxy.admin.address(), ended.to_string());
    let from_proxy = ["report", "--json", "--admin", &admin, "--at", &at];
    for report in [keyweir(&from_proxy).json(), keyweir(&from_files).json()] {
        for (kind, subject, client) in expected {
            let finding = of_kind(&report["findings"], kind).unwrap();
            assert_eq!(
                (&finding["subject"], &finding["clients"][0]["name"]),
                (&subject.into(), &client.into())
            );
            let since = Moment(finding["since"].as_u64().unwrap());
            assert!((began - Duration::from_secs(1)..ended).contains(&since), "{finding}");
        }
        assert_eq!(report["hot_keys"][0]["key"], masked);
        assert_eq!(report["heavy"][0]["client"]["name"], "export-cron");
    }
    let live = keyweir(&["report", "--admin", &admin]);
    assert!(live.success().split_once("INCIDENTS").unwrap().1.contains("flash-sale"));

    proxy.process.kill();
    let everything = stored_text(directory.path()) + &log;
    for secret in [ADDRESS, TOKEN, SHORT_TOKEN, secret.1, "3-items"] {
        assert!(!everything.contains(secret), "{secret} was stored or logged");
    }
}

#[test]
fn a_fleet_adds_up_its_past_and_a_time_outside_it_gets_the_range() {
    let (redis, directories) = (Redis::start(), [(); 2].map(|()| TempDir::new().unwrap()));
    redis.run("SET offer:42 half-price");
    let proxies = [0, 1].map(|n| {
        let mut proxy = recording(&redis, &directories[n]).start();
        burst(&proxy, &format!("shop-{n}"), "offer:42");
        stop_and_start(&mut proxy);
        proxy
    });
    let admins = proxies.each_ref().map(|proxy| proxy.admin.address()).join(",");
    let report =
        keyweir(&["report", "--json", "--admin", &admins, "--at", "now", "--window", "2h"]).json();
    let key = &report["hot_keys"][0];
    let (counted, bound) =
        (key["requests"].as_u64().unwrap(), key["error_bound"].as_u64().unwrap());
    assert!((counted..=counted + bound).contains(&6_000) && counted > 5_900, "{key}");
    let [incident] = &report["incidents"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(incident["clients"].as_array().unwrap().len(), 2, "{incident}");

    let outside = proxies[0].get("/api/v1/hot-keys?at=2020-01-01T00:00:00Z");
    assert!(outside.status == 404 && outside.body.contains("which runs from 20"), "{outside:?}");
    for source in [["--admin", &admins], ["--data-dir", text(directories[0].path())]] {
        let report = keyweir(&["report", "--at", "2h ago", source[0], source[1]]);
        assert!(
            report.code == Some(1) && report.stderr.contains("which runs from 20"),
            "{report:?}"
        );
    }
}

#[test]
fn without_a_directory_the_past_has_incidents_and_policy_changes() {
    let redis = Redis::start();
    let proxy = Keyweir::with_policy(&redis, "");
    burst(&proxy, "flash-sale", "offer:42");
    let rule = "[[rule]]\nname = 'no-keys'\ncommands = ['KEYS']\naction = 'block'";
    fs::write(proxy.path("policy.toml"), rule).unwrap();
    let report = wait_for("the incident and the change", || {
        let report = keyweir(&["report", "--admin", &proxy.admin.address(), "--at", "now"]);
        let words = Vec::from_iter(report.success().split_whitespace()).join(" ");
        (words.contains("Added: no-keys (block)") && words.contains("offer:42")).then_some(words)
    });
    assert!(report.contains("without --data-dir") && report.contains("flash-sale"), "{report}");
}

#[test]
fn a_directory_that_cannot_be_ours_stops_the_start() {
    let (redis, directory) = (Redis::start(), TempDir::new().unwrap());
    let first = recording(&redis, &directory).start();
    recording(&redis, &directory).expect_refusal("another keyweir is using it");
    drop(first);

    let file = directory.path().join("history.db");
    let in_file = Keyweir::before(&redis.address()).args(&["--data-dir", text(&file)]);
    in_file.expect_refusal("it is not a directory");
    rusqlite::Connection::open(&file).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    recording(&redis, &directory).expect_refusal("format version 99");
}

#[test]
fn a_disk_that_cannot_be_written_pauses_the_history_until_it_can() {
    let (redis, directory) = (Redis::start(), TempDir::new().unwrap());
    // File modes do not stop root, but a directory in the file's place does.
    let obstacle = directory.path().join("history.db");
    fs::create_dir(&obstacle).unwrap();
    let proxy = recording(&redis, &directory).start();
    proxy.expect_metric("keyweir_history_paused", &[], 1.0);
    burst(&proxy, "flash-sale", "offer:42");
    proxy.process.wait_for_log("incident opened");

    fs::remove_dir(obstacle).unwrap();
    proxy.process.wait_for_log("has resumed");
    proxy.expect_metric("keyweir_history_paused", &[], 0.0);
    assert_eq!(proxy.process.log().matches("is paused").count(), 1);
    let report = keyweir(&["report", "--json", "--data-dir", text(directory.path())]).json();
    assert_eq!(report["incidents"][0]["subject"], "offer:42");
}

/// A proxy writes when it starts, every five seconds, and when it is told to stop. The kills are
/// aimed at the first and the last of these, because few would hit a write otherwise.
#[test]
fn a_hundred_kills_leave_a_history_that_can_be_opened() {
    let (redis, directory) = (Redis::start(), TempDir::new().unwrap());
    let mut random = fastrand::Rng::with_seed(17);
    for round in 0..100 {
        let mut proxy = if round < 10 {
            recording(&redis, &directory).spawn()
        } else {
            let proxy = recording(&redis, &directory).start();
            send(&proxy, "app", (0..200).map(|n| format!("GET item:{}", n % 20)));
            proxy.process.signal(Signal::TERM);
            proxy
        };
        sleep(Duration::from_micros(random.u64(..25_000)));
        proxy.process.kill();
        let log = proxy.process.log();
        assert!(!log.contains("damaged") && !log.contains("error"), "round {round}: {log}");
    }
    let mut proxy = recording(&redis, &directory).start();
    burst(&proxy, "app", "item:1");
    stop_and_start(&mut proxy);
    assert_eq!(proxy.api("hot-keys?at=now&window=1h")["keys"][0]["key"], "item:1");
    proxy.process.kill();
    let database = rusqlite::Connection::open(directory.path().join("history.db")).unwrap();
    let verdict: String =
        database.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
    assert_eq!(verdict, "ok");
}
