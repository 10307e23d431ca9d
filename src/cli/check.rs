//! `keyweir check`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::clock::Moment;
use crate::policy::PolicyFile;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The policy files
    #[arg(value_name = "POLICY", required = true)]
    policies: Vec<PathBuf>,

    /// Fail on warnings too
    #[arg(long)]
    deny_warnings: bool,
}

/// The exit code is the verdict, so output that nobody reads, as after `| head`, must not change it.
pub fn run(args: &Args) -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    for path in &args.policies {
        let file = match PolicyFile::read(path) {
            Ok(file) => file,
            Err(rejected) => {
                let _ = writeln!(io::stderr(), "error: {rejected}");
                code = ExitCode::FAILURE;
                continue;
            }
        };
        let _ = write!(io::stderr(), "{}", file.warnings());
        let is_denied = args.deny_warnings && file.warning_count() > 0;
        if is_denied {
            code = ExitCode::FAILURE;
        }
        let outcome = if is_denied { "denied" } else { "ok" };
        let _ = writeln!(io::stdout(), "{}: {outcome}: {}", path.display(), summary(&file));
    }
    code
}

fn summary(file: &PolicyFile) -> String {
    let some = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let dry_runs = file.rules().iter().filter(|rule| rule.dry_run).count();
    let expired = file.rules().iter().filter(|rule| rule.has_expired(Moment::now())).count();
    let parts = [
        Some(some(file.rules().len(), "rule")),
        (dry_runs > 0).then(|| format!("{dry_runs} in dry run")),
        (expired > 0).then(|| format!("{expired} expired")),
        Some(some(file.test_count(), "test") + " passed"),
        (file.warning_count() > 0).then(|| some(file.warning_count(), "warning")),
        Some(format!("hash {}", file.hash())),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
