//! `keyweir top`: what running proxies see, live.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::report::{Source, row_limit, window};
use crate::stats::Snapshot;
use crate::top;
use crate::units::Period;

/// Each refresh costs every proxy a snapshot.
const SHORTEST_INTERVAL: Period = Period(Duration::from_millis(100));

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,

    /// How far to look back, up to 15m
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = window)]
    window: Period,

    /// Show at most this many rows in each ranking
    #[arg(long, value_name = "N", default_value = "100", value_parser = row_limit())]
    limit: usize,

    /// The pause between refreshes
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Period,
}

fn interval(text: &str) -> Result<Period> {
    let interval = text.parse()?;
    ensure!(SHORTEST_INTERVAL <= interval, "must be {SHORTEST_INTERVAL} or more");
    Ok(interval)
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(io::stdout().is_terminal(), "top needs a terminal; keyweir report prints plain text");
    let fleet = args.source.fleet();
    let fetch = async |top::Query { window, all_rows }| {
        let limit = if all_rows { Snapshot::MAX_ROWS } else { args.limit };
        fleet.overview(window, limit).await.map_err(|error| format!("{error:#}"))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(top::run(fetch, args.window.0, args.interval.0))?;
    Ok(ExitCode::SUCCESS)
}
