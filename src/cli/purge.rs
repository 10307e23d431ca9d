//! `keyweir purge`: previews, deletes or expires the keys that match a pattern.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::keyspace::{Progress, WalkArgs};
use super::offline::{INTERRUPTED, ReportArgs};
use crate::config::Settings;
use crate::net::Connector;
use crate::overview::Overview;
use crate::purge::{self, Change, Outcome, Preview, PreviewBuilder, Stop};
use crate::report::{Sheet, rankings};
use crate::survey::{Plan, counted};
use crate::units::{Count, Period};

const LONGEST_EXPIRY: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The keys to purge, as a glob such as 'session:*'. Write any byte as \xNN
    #[arg(long = "match", value_name = "GLOB")]
    pattern: OsString,

    /// Only keys that have no TTL
    #[arg(long)]
    without_ttl: bool,

    /// Do not delete the keys. Give each a random TTL of up to this long, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = expiry)]
    expire: Option<Duration>,

    /// Really change the keys. Without this flag, purge only shows what it would change
    #[arg(long)]
    yes: bool,

    /// Allow a pattern that matches every key, such as '*'
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    walk: WalkArgs,

    #[command(flatten)]
    report: ReportArgs,
}

fn expiry(text: &str) -> Result<Duration> {
    let Period(duration) = text.parse()?;
    ensure!(duration >= Duration::from_millis(1), "to delete the keys now, leave --expire out");
    ensure!(duration <= LONGEST_EXPIRY, "it can be ten years at most");
    Ok(duration)
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let pattern = args.pattern.as_encoded_bytes();
    ensure!(!pattern.is_empty(), "the pattern of --match is empty");
    let has_only_wildcards = pattern.iter().all(|byte| b"*?".contains(byte));
    ensure!(
        args.all || !(has_only_wildcards && pattern.contains(&b'*')),
        "this pattern matches every key. If you mean that, add --all"
    );
    let settings = args.walk.over(args.report.settings()?);
    let seed = args.walk.seed(&settings)?;
    let plan =
        Plan { client_name: "keyweir-purge", ..args.walk.plan(Some(&args.pattern), &settings)? };
    let change = Change { expire: args.expire, without_ttl: args.without_ttl };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if args.yes {
        runtime.block_on(apply(seed, plan, change, args.report.json))
    } else {
        runtime.block_on(preview(seed, plan, change, &args.report, &settings))
    }
}

async fn preview(
    seed: Connector,
    plan: Plan,
    change: Change,
    report: &ReportArgs,
    settings: &Settings,
) -> Result<ExitCode> {
    let address = seed.address().to_string();
    let mut walk = Progress::new(purge::preview(seed, plan).await?, true)?;
    let mut builder = PreviewBuilder::new(change, report.naming(settings));
    let interrupted = walk.until_interrupted(|page| builder.add(page)).await?;
    let mut preview = builder.finish(walk.why_partial(interrupted).as_deref());
    preview.notes.extend(walk.notes.iter().cloned());

    let text = if report.json {
        serde_json::to_string_pretty(&preview)? + "\n"
    } else {
        preview.groups.truncate(report.limit);
        render(preview, change, &address).to_string()
    };
    anstream::stdout().write_all(text.as_bytes())?;
    Ok(exit_code(walk.report_failures(), interrupted))
}

fn render(preview: Preview, change: Change, address: &str) -> Sheet {
    let mut sheet = Sheet::default();
    let keys = counted(preview.keys, "key");
    let action = match change.expire {
        Some(limit) => format!("give {keys} a TTL of up to {}", Period(limit)),
        None => format!("delete {keys}"),
    };
    sheet.paragraph(&format!("Preview of {address}. Nothing was changed."));
    sheet.paragraph(&format!("With --yes, purge would {action}."));
    for note in &preview.notes {
        sheet.paragraph(note);
    }
    if preview.keys > 0 {
        sheet.heading("Groups");
        sheet.table(&rankings::groups(&Overview { groups: preview.groups, ..Overview::default() }));
    }
    if !preview.examples.is_empty() {
        sheet.heading("Examples");
        sheet.verbatim(&preview.examples.join("\n"));
    }
    sheet
}

async fn apply(seed: Connector, plan: Plan, change: Change, json: bool) -> Result<ExitCode> {
    let stop = Stop::default();
    let mut walk = Progress::new(purge::start(seed, plan, change, &stop).await?, true)?;
    // The shards' tasks start only at the next `await`, so no change precedes these handlers.
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut outcome = Outcome::default();
    loop {
        let next = tokio::select! {
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
            next = walk.next_page() => Some(next),
        };
        match next {
            Some(Some(page)) => outcome.add(page),
            None if !stop.is_requested() => stop.request(),
            // The walk is over, or a second signal says not to wait for a server that hangs.
            _ => break,
        }
        walk.bar.set_message(format!(", {} changed", Count(outcome.changed)));
    }
    let (walked, total) = (Count(walk.bar.position()), Count(walk.bar.length().unwrap_or(0)));
    walk.bar.finish_and_clear();

    let partial = walk.why_partial(stop.is_requested());
    let mut notes = Vec::from_iter(partial.iter().map(|why| {
        format!("PARTIAL: {why} after about {walked} of {total} keys. It is safe to run it again.")
    }));
    let left = outcome.left.iter();
    notes.extend(left.map(|(why, &keys)| format!("Left {}: {why}.", counted(keys, "key"))));
    notes.extend(walk.notes.iter().cloned());
    let failed = walk.report_failures() || !outcome.left.is_empty() && !stop.is_requested();

    let keys = counted(outcome.changed, "key");
    let text = match change.expire {
        _ if json => serde_json::to_string_pretty(&json!({
            "changed": outcome.changed,
            "left": outcome.left.values().sum::<u64>(),
            "partial": partial.is_some(),
            "notes": std::mem::take(&mut notes),
        }))?,
        Some(limit) => format!("Gave {keys} a TTL of up to {}.", Period(limit)),
        None => format!("Deleted {keys}."),
    };
    [text].iter().chain(&notes).try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
    Ok(exit_code(failed, stop.is_requested()))
}

fn exit_code(failed: bool, interrupted: bool) -> ExitCode {
    match (failed, interrupted) {
        (true, _) => ExitCode::FAILURE,
        (false, true) => INTERRUPTED.into(),
        (false, false) => ExitCode::SUCCESS,
    }
}
