//! The flags that `survey` and `analyze` share.

use std::path::PathBuf;

use anyhow::Result;

use super::report::row_limit;
use crate::config::Settings;
use crate::key::Naming;

#[derive(Debug, clap::Args)]
#[group(id = "report")]
#[command(next_help_heading = "The report")]
pub struct ReportArgs {
    /// Print the rows as JSON
    #[arg(long)]
    pub json: bool,

    /// The most rows of each ranking
    #[arg(long, value_name = "N", default_value = "20", value_parser = row_limit())]
    pub limit: usize,

    /// Mask the parts of names that look secret, to share the report
    #[arg(long)]
    mask: bool,

    /// The proxy's config file, for its groups, secret keys and thresholds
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
