//! The flags that `survey`, `purge` and `analyze` share.

use std::path::PathBuf;

use anyhow::Result;

use super::report::row_limit;
use crate::config::Settings;
use crate::key::Naming;

#[derive(Debug, clap::Args)]
#[group(id = "report")]
#[command(next_help_heading = "The report")]
pub struct ReportArgs {
    /// Print JSON instead of text
    #[arg(long)]
    pub json: bool,

    /// Show at most this many rows in each table
    #[arg(long, value_name = "N", default_value = "20", value_parser = row_limit())]
    pub limit: usize,

    /// Hide the parts of names that look secret, so that you can share the report
    #[arg(long)]
    mask: bool,

    /// Take groups, secret keys and thresholds from the proxy's config file
    #[arg(long, env = "KEYWEIR_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ReportArgs {
    pub fn settings(&self) -> Result<Settings> {
        Settings::load(self.config.as_deref())
    }

    /// Whoever runs the command can read the keys anyway, so names are plain unless asked otherwise.
    pub fn naming(&self, settings: &Settings) -> Naming {
        let naming = Naming::new(&settings.naming());
        if self.mask { naming.masked() } else { naming.local() }
    }
}

/// The exit code after Ctrl-C, as shells have it.
pub const INTERRUPTED: u8 = 130;
