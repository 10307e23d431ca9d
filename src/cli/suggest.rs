//! `keyweir suggest`: a policy that is drafted from what running proxies have seen.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::report::{Source, window};
use crate::advice::{draft_policy, toml_comment};
use crate::fleet::Answers;
use crate::units::Period;

/// A queue is exempted only if it is among this many of the busiest keys, or its group is known.
const ROWS: usize = 200;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,

    /// How far to look back, up to 15m
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = window)]
    window: Period,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> Result<ExitCode> {
    let Answers { total, unanswered, .. } =
        args.source.fleet().gather(None, args.window.0, ROWS).await?;
    let mut policy = draft_policy(&total.counts, &total.thresholds, &total.context);
    let missing = unanswered.iter().map(|proxy| {
        format!("{} did not answer, so its traffic is missing: {}", proxy.address, proxy.error)
    });
    for note in missing.chain(total.notes) {
        eprintln!("warning: {note}");
        policy += &format!("\n{}", toml_comment(&note));
    }
    io::stdout().write_all(policy.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
