//! Traffic staged on a virtual clock, so that no test depends on the speed of the machine.
//! `tests/it/scenarios` stages the same kinds of traffic on real servers.

mod cures;
mod drafts;
mod healthy;
mod incidents;
mod kinds;
mod rules;

use super::*;
use crate::key::Naming;
use crate::policy::LivePolicy;
use crate::stats::Health;
use crate::stats::stage::*;

const SCRIPT: &str = "0123456789abcdef0123456789abcdef01234567";

/// The findings. Their rules must load, all in one file.
fn found(stage: &Stage) -> Vec<Finding> {
    found_in(&stage.snapshot(), &Context::default())
}

fn found_in(snapshot: &Snapshot, context: &Context) -> Vec<Finding> {
    let findings = findings_in(snapshot, &Thresholds::default(), context);
    let rules: Vec<_> = findings.iter().filter_map(|found| found.rule.as_deref()).collect();
    if let Err(error) = LivePolicy::from_text(&rules.concat()) {
        panic!("{error}");
    }
    findings
}

fn context(policy: &str, mutes: &[Mute], naming: &Naming) -> Context {
    let policy = LivePolicy::from_text(policy).unwrap().report();
    Context::of_proxy(&Health::default(), "redis:6379", &policy, mutes, naming)
}

fn often(line: &str, reply: crate::resp::Shape) -> Stage {
    staged(6, 1200, |stage, _| _ = stage.run(line, reply))
}

fn kinds(stage: &Stage) -> Vec<Kind> {
    found(stage).iter().map(|finding| finding.kind).collect()
}

#[track_caller]
fn first(stage: &Stage, kind: Kind, subject: &str, client: &str) -> Finding {
    let finding = found(stage).into_iter().next().expect("a finding");
    let named = (finding.kind, finding.subject.as_str(), finding.clients[0].who.name.as_deref());
    assert_eq!(named, (kind, subject, Some(client)), "{finding:#?}");
    finding
}

fn staged(seconds: u64, steps: u64, step: impl FnMut(&mut Stage, u64)) -> Stage {
    let mut stage = Stage::default();
    stage.over(seconds, steps, step);
    stage
}

/// One step of a healthy cache whose keys follow Zipf's law, filled after each miss.
fn cache_step(stage: &mut Stage, step: u64) {
    let id = 2000_f64.powf(fastrand::Rng::with_seed(step).f64()) as u64;
    stage.client("web").run(
        &format!("GET user:{id}:profile"),
        if step.is_multiple_of(10) { NULL } else { bulk(300) },
    );
    if step.is_multiple_of(10) {
        stage.run(&format!("SET user:{id}:profile v EX 300"), OK);
    }
}
