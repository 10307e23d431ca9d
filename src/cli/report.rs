//! `keyweir report`: what running proxies have seen, once.

use std::process::ExitCode;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use crate::fleet::Fleet;
use crate::net::{Address, DiscreetParser};
use crate::report;
use crate::stats::{Snapshot, check_window};
use crate::units::Period;

/// Whom to ask, and about what time. `top` takes the same.
#[derive(Debug, clap::Args)]
pub struct Source {
    /// A proxy's admin address. Repeat it, or give a DNS name with many addresses, to merge a fleet
    #[arg(long, env = "KEYWEIR_ADMIN", hide_env_values = true, value_name = "HOST:PORT")]
    #[arg(value_delimiter = ',', default_value = "127.0.0.1:9380")]
    #[arg(value_parser = DiscreetParser(Address::admin))]
    admin: Vec<Address>,

    /// How far to look back, up to 15m
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = window)]
    pub window: Period,
}

fn window(text: &str) -> Result<Period> {
    Ok(Period(check_window(text.parse::<Period>()?.0)?))
}

/// Up to as many rows as a snapshot holds.
pub fn row_limit() -> RangedU64ValueParser<usize> {
    (1..=Snapshot::MAX_ROWS as u64).into()
}

impl Source {
    pub fn fleet(&self) -> Fleet {
        Fleet::new(self.admin.clone())
    }
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,

    /// The most rows of each ranking
    #[arg(long, value_name = "N", default_value = "10", value_parser = row_limit())]
    limit: usize,

    /// Print the rows as JSON
    #[arg(long)]
    json: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> Result<ExitCode> {
    let overview = args.source.fleet().overview(args.source.window.0, args.limit).await?;
    report::print(&overview, args.json)?;
    Ok(ExitCode::SUCCESS)
}
