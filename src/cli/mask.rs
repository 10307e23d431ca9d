//! `keyweir mask`: the name under which a known key appears in logs, metrics and the history.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::config::Settings;
use crate::key::Naming;

#[derive(Debug, clap::Args)]
#[command(after_help = "If the proxy has the variable KEYWEIR_MASK_SECRET, set it here too.")]
pub struct Args {
    /// A key, as the app writes it
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<OsString>,

    /// The proxy's config file, for mask_secret, key_names and secret_keys
    #[arg(long, env = "KEYWEIR_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let settings = Settings::load(args.config.as_deref())?.naming();
    if settings.mask_secret.is_none() {
        eprintln!(
            "note: no mask_secret is set. If the proxy has one, its names differ from these."
        );
    }
    let naming = Naming::new(&settings).masked();
    for key in &args.keys {
        writeln!(io::stdout(), "{}", naming.key(key.as_bytes()))?;
    }
    Ok(ExitCode::SUCCESS)
}
