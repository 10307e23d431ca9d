//! `keyweir report`: what running proxies have seen, once, or what their history holds.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use jiff::tz::TimeZone;

use crate::clock::Moment;
use crate::fleet::Fleet;
use crate::history::{self, OutOfRange, Reader};
use crate::net::{Address, DiscreetParser};
use crate::overview::Overview;
use crate::report;
use crate::stats::{Snapshot, check_window};
use crate::units::Period;

/// Whom to ask. `top` takes the same.
#[derive(Debug, clap::Args)]
pub struct Source {
    /// A proxy's admin address. To add up several proxies, repeat it or give a DNS name that
    /// resolves to all of them
    #[arg(long, env = "KEYWEIR_ADMIN", hide_env_values = true, value_name = "HOST:PORT")]
    #[arg(value_delimiter = ',', default_value = "127.0.0.1:9380")]
    #[arg(value_parser = DiscreetParser(Address::admin))]
    admin: Vec<Address>,
}

/// The window of a view of the present.
pub fn window(text: &str) -> Result<Period> {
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

    /// Report on a past time, such as 03:00, "2027-01-15 03:00 UTC" or "2h ago"
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<Moment>,

    /// How far to look back: up to 15m, or up to 24h with --at or --data-dir
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = past_window)]
    window: Period,

    /// Read the history from this directory instead of asking a proxy. Without --at, report on
    /// the last minute that was recorded
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Show at most this many rows in each ranking
    #[arg(long, value_name = "N", default_value = "10", value_parser = row_limit())]
    limit: usize,

    /// Print the rows as JSON
    #[arg(long)]
    json: bool,
}

fn time(text: &str) -> Result<Moment> {
    Ok(history::parse_time(text, Moment::now(), &TimeZone::system())?)
}

fn past_window(text: &str) -> Result<Period> {
    history::check_window(text.parse::<Period>()?.0).map(Period)
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> Result<ExitCode> {
    let Args { at, window: Period(window), limit, .. } = *args;
    let overview = match &args.data_dir {
        Some(directory) => {
            let reader = Reader::open(directory)?;
            let end = reader.range()?.context(OutOfRange::Empty)?.last;
            let at = at.unwrap_or(end);
            Overview::of_past(reader.past(at, window, None)?, at, limit)
        }
        None => {
            if let (None, Err(cause)) = (at, check_window(window)) {
                eprintln!("error: --window {cause}; for a longer one, add --at now");
                return Ok(ExitCode::from(2));
            }
            args.source.fleet().overview_at(at, window, limit).await?
        }
    };
    report::print(&overview, args.json)?;
    Ok(ExitCode::SUCCESS)
}
