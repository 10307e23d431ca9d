//! Follows each section of `docs/guide.md` as a reader would, on a staged incident.
//!
//! A test stages the section's incident, and waits for the finding that the guide shows. It then
//! goes through the section from the top: it saves each policy, and runs each command. Last, it asks
//! Redis itself whether the incident is cured.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::support::*;

const GUIDE: &str = include_str!("../../docs/guide.md");

/// Lower than the default, so that a slow machine can stage a hot key too.
const CONFIG: &str = "[findings]\nhot_requests_per_second = 20";

struct Incident {
    section: &'static str,
    proxy: Keyweir,
    redis: Redis,
    data: TempDir,
}

impl Incident {
    fn of(heading: &str) -> Self {
        let section = GUIDE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        let (redis, data) = (Redis::start(), TempDir::new().unwrap());
        let proxy = Keyweir::before(&redis.address()).config(CONFIG).policy("dry_run = false");
        let proxy = proxy.args(&["--data-dir", data.path().to_str().unwrap()]).start();
        symlink(keyweir_command().get_program(), proxy.path("keyweir")).unwrap();
        Self { section, proxy, redis, data }
    }

    fn client(&self, name: &str) -> Client {
        let mut client = self.proxy.client();
        client.run(&format!("CLIENT SETNAME {name}"));
        client
    }

    /// Repeats `traffic` until the API's `list` has the first finding that the section shows.
    fn stage(&self, list: &str, mut traffic: impl FnMut()) {
        let title = self.section.lines().find_map(|line| line.strip_prefix("1. ")).unwrap();
        let (subject, rest) = title.split_once(" (").unwrap();
        // The severity depends on the machine's speed.
        let kind = rest.split_once(": ").unwrap().1.trim_end_matches(')').replace(' ', "-");
        eventually(title, || {
            traffic();
            let reply = self.proxy.api(list);
            let mut found = reply[list].as_array().unwrap().iter();
            found.any(|found| found["subject"] == subject && found["kind"] == kind.as_str())
        });
    }

    /// Saves the section's policies and runs its commands, with `traffic` after each policy.
    fn follow(&self, mut traffic: impl FnMut()) {
        for block in self.section.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("toml", policy) => {
                    self.save(policy);
                    traffic();
                }
                ("console", session) => session.split("$ ").skip(1).for_each(|one| self.run(one)),
                ("sh", commands) => commands.lines().for_each(|command| self.run(command)),
                (language, _) => panic!("nothing checks a block of {language:?}"),
            }
        }
    }

    fn save(&self, policy: &str) {
        let (path, hash) = (self.proxy.path("policy.toml"), || self.proxy.api("rules"));
        let before = hash()["policy_hash"].clone();
        fs::write(&path, policy).unwrap();
        keyweir(&["check", "--deny-warnings", path.to_str().unwrap()]).success();
        self.proxy.process.signal(Signal::HUP);
        eventually("the policy to be loaded", || hash()["policy_hash"] != before);
    }

    /// Runs the first line of `example`. The real output must have the headings of the other lines.
    fn run(&self, example: &str) {
        let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
        let command = command
            .replace("cache.internal:6379", &self.redis.address())
            .replace("/var/lib/keyweir", self.data.path().to_str().unwrap())
            .replace("'03:00 UTC'", "now");
        let directory = self.proxy.path("");
        let mut shell = Command::new("sh");
        shell.args(["-c", &command]).current_dir(&directory).env_clear();
        shell.env("PATH", format!("{}:{}", directory.display(), env::var("PATH").unwrap()));
        let finished = Finished::of(shell.env("KEYWEIR_ADMIN", self.proxy.admin.address()));
        let is_heading = |line: &&str| {
            !line.is_empty() && line.chars().all(|it| it.is_ascii_uppercase() || it == ' ')
        };
        let output = finished.success();
        for heading in shown.lines().filter(is_heading) {
            assert!(output.contains(heading), "`{command}` shows no {heading}:\n{output}");
        }
    }
}

#[test]
fn a_hot_key_is_cooled() {
    let incident = Incident::of("Redis's CPU is high");
    incident.redis.run("SET product:42 shoes");
    let mut client = incident.client("flash-sale");
    let mut sale = || {
        assert!(client.pipeline(["GET product:42"; 400]).iter().all(|reply| *reply == "shoes"));
    };
    incident.stage("findings", &mut sale);
    incident.follow(&mut sale);
    eventually("Redis to be spared the reads", || {
        let before = incident.redis.calls("get");
        sale();
        incident.redis.calls("get") == before
    });
}

#[test]
fn a_big_read_no_longer_stalls_redis() {
    let incident = Incident::of("Latency spikes");
    incident.redis.fill_hash("orders:index", 6_000);
    let mut client = incident.client("export-cron");
    let mut export = || assert_eq!(client.run("HGETALL orders:index").items().len(), 12_000);
    incident.stage("findings", &mut export);
    let before = incident.redis.calls("hscan");
    incident.follow(&mut export);
    assert!(incident.redis.calls("hscan") > before + 1);
}

#[test]
fn old_and_new_keys_get_a_ttl() {
    let incident = Incident::of("Memory keeps growing");
    incident.redis.run("SET user:1:profile ann");
    let (mut renderer, mut warmer) = (incident.client("renderer"), incident.client("cache-warmer"));
    let mut pages = 0..;
    let mut write = || {
        renderer.pipeline(pages.by_ref().take(40).map(|id| format!("SET page:{id} html EX 3600")));
        warmer.pipeline(pages.by_ref().take(5).map(|id| format!("SET page:{id} html")));
    };
    incident.stage("findings", &mut write);
    incident.follow(&mut write);
    write();
    let ttls =
        incident.redis.client().pipeline((0..pages.start).map(|id| format!("TTL page:{id}")));
    assert!(ttls.iter().all(|ttl| ttl.integer() != -1));
    assert_eq!(incident.redis.run("TTL user:1:profile").integer(), -1);
}

#[test]
fn a_value_is_rebuilt_once() {
    const GET: &str = "GET home:bestsellers";
    const SET: &str = "SET home:bestsellers list EX 60";
    let incident = Incident::of("The database is flooded");
    let mut clients = [(); 12].map(|()| incident.client("homepage"));
    incident.stage("findings", || {
        incident.redis.run("DEL home:bestsellers");
        for line in [GET, SET] {
            clients.iter_mut().for_each(|client| _ = client.run(line));
        }
    });
    incident.follow(|| {});

    // On a busy machine, a rebuild can outlast the lease.
    eventually("a single rebuild", || {
        incident.redis.run("DEL home:bestsellers");
        let held = || incident.proxy.metrics().sum("keyweir_rule_held_requests_total", &[]);
        let ([first, others @ ..], before) = (&mut clients, held());
        first.run(GET);
        thread::scope(|scope| {
            let readers = others.each_mut().map(|client| scope.spawn(|| client.run(GET)));
            eventually("the others to wait", || {
                held() >= before + 11.0 || readers.iter().all(|reader| reader.is_finished())
            });
            first.run(SET);
            readers.into_iter().all(|reader| reader.join().unwrap() == "list")
        })
    });
}

#[test]
fn a_past_incident_is_found_and_guarded_against() {
    let incident = Incident::of("What happened last night");
    incident.redis.fill_keys("invoice:", 6_000);
    let mut client = incident.client("billing-cron");
    let mut billing = || assert_eq!(client.run("KEYS invoice:*").items().len(), 6_000);
    incident.stage("incidents", &mut billing);
    let data = incident.data.path().to_str().unwrap();
    eventually("the incident to be on disk", || {
        keyweir(&["report", "--data-dir", data]).stdout.contains("HEAVY OPERATIONS")
    });
    let before = incident.redis.calls("scan");
    incident.follow(&mut billing);
    assert!(incident.redis.calls("scan") > before + 1);
}

#[test]
fn the_sections_without_an_incident_work_too() {
    for heading in ["Before you start", "Afterwards"] {
        Incident::of(heading).follow(|| {});
    }
}
