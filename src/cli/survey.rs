//! `keyweir survey`: walks a keyspace, and prints a report, metrics or the keys' names.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::NonZeroU32;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::keyspace::{Progress, WalkArgs};
use super::offline::{INTERRUPTED, ReportArgs};
use crate::advice::Context;
use crate::config::Settings;
use crate::key::{Naming, escape};
use crate::report;
use crate::survey::{self, Page, Plan, Tally, counted};

/// A name alone costs Redis about a fifth of what a measured key does.
const LIST_RATE: NonZeroU32 = NonZeroU32::new(25_000).unwrap();

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only keys that match this glob, such as 'session:*'. Write any byte as \xNN
    #[arg(long = "match", value_name = "GLOB")]
    pattern: Option<OsString>,

    /// Print the keys' names instead of a report. The default rate is then 25000
    #[arg(long, conflicts_with_all = ["json", "prometheus", "mask"])]
    list: bool,

    /// With --list: print the names unescaped, each followed by a NUL byte, for `xargs -0`
    #[arg(short = '0', long, requires = "list")]
    null: bool,

    /// With --list: print the database's number and a tab before each name
    #[arg(long, requires = "list")]
    show_db: bool,

    /// Print metrics instead of a report, for node_exporter's textfile collector. Names are masked
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,

    /// Scan a replica of each shard instead of its primary, if one is in sync
    #[arg(long)]
    replicas: bool,

    #[command(flatten)]
    walk: WalkArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let settings = args.walk.over(args.report.settings()?);
    let seed = args.walk.seed(&settings)?;
    let mut plan =
        Plan { replicas: args.replicas, ..args.walk.plan(args.pattern.as_deref(), &settings)? };
    if args.list {
        (plan.measure, plan.rate) = (false, args.walk.rate.unwrap_or(LIST_RATE));
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let events = survey::walk_shards(survey::discover(seed, &plan).await?, plan);
        // In a terminal, a bar would be drawn among the names.
        let mut walk = Progress::new(events, !args.list || !io::stdout().is_terminal())?;
        let code = if args.list {
            list(&mut walk, args).await
        } else {
            tally(&mut walk, args, &settings).await
        };
        if walk.report_failures() { code.and(Ok(ExitCode::FAILURE)) } else { code }
    })
}

async fn list(walk: &mut Progress<Page>, args: &Args) -> Result<ExitCode> {
    let (mut printed, mut with_nul) = (HashSet::new(), 0);
    let mut out = BufWriter::new(io::stdout());
    while let Some(page) = walk.next_page().await {
        let db = if args.show_db { format!("{}\t", page.db) } else { String::new() };
        for sample in page.samples {
            // xargs would take such a name for two, and each could be that of another key.
            if args.null && sample.name.contains(&0) {
                with_nul += 1;
                continue;
            }
            let (name, end) =
                if args.null { (sample.name, b"\0") } else { (escape(&sample.name).into(), b"\n") };
            let line = [db.as_bytes(), &name, end].concat();
            if !printed.contains(line.as_slice()) {
                out.write_all(&line)?;
                printed.insert(line.into_boxed_slice());
            }
        }
        out.flush()?;
    }
    walk.bar.finish_and_clear();
    for note in &walk.notes {
        eprintln!("{note}");
    }
    ensure!(
        with_nul == 0,
        "left out {} with a NUL byte, which -0 cannot print. `keyweir purge` handles any name",
        counted(with_nul, "name")
    );
    Ok(ExitCode::SUCCESS)
}

async fn tally(walk: &mut Progress<Page>, args: &Args, settings: &Settings) -> Result<ExitCode> {
    let naming = if args.prometheus {
        Naming::new(&settings.naming()).masked()
    } else {
        args.report.naming(settings)
    };
    let context = Context::offline(&settings.mute, &naming);
    let mut tally = Tally::new(settings.findings, naming, args.report.limit);
    let interrupted = walk.until_interrupted(|page| tally.add(&page)).await?;

    let mut overview = tally.overview(walk.why_partial(interrupted).as_deref());
    overview.findings = survey::findings(&tally, &context);
    overview.notes.extend(walk.notes.iter().cloned());
    if args.prometheus {
        io::stdout().write_all(survey::to_prometheus(&overview)?.as_bytes())?;
    } else {
        if !args.report.json {
            overview.groups.truncate(args.report.limit);
        }
        report::print(&overview, args.report.json)?;
    }
    Ok(if interrupted { INTERRUPTED.into() } else { ExitCode::SUCCESS })
}
