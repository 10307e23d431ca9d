//! The command line: arguments, wiring and exit codes.
//!
//! Results go to stdout, and all else to stderr. The exit code is 0 for success, 1 for a failure
//! and 2 for a command line that cannot be understood.

mod analyze;
mod check;
mod completions;
mod explain;
mod keyspace;
mod logging;
mod mask;
mod offline;
mod purge;
mod report;
mod run;
mod suggest;
mod survey;
mod top;

use std::io;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};

#[derive(Debug, Parser)]
#[command(name = "keyweir", version, about, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the proxy
    Run(Box<crate::config::Flags>),

    /// Print the findings and rankings of running proxies, now or at a past time
    Report(report::Args),

    /// Watch running proxies live in the terminal
    Top(top::Args),

    /// Print a policy that is drafted from the findings of running proxies
    Suggest(suggest::Args),

    /// Check a policy file and run its tests
    Check(check::Args),

    /// Show which rule of a policy decides a command, and why
    Explain(explain::Args),

    /// Scan all keys of a server at a limited rate, and report the big ones, their groups and their TTLs
    Survey(Box<survey::Args>),

    /// Delete or expire the keys that match a pattern, at a limited rate. Without --yes it only previews
    Purge(Box<purge::Args>),

    /// Report on recorded MONITOR logs, and show what a policy would have done
    Analyze(analyze::Args),

    /// Print the masked name of a key, to search for it in logs, metrics and the history
    Mask(mask::Args),

    /// Print a shell's completion script
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    let outcome: anyhow::Result<ExitCode> = match parse().command {
        Command::Run(args) => run::run(*args),
        Command::Report(args) => report::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Suggest(args) => suggest::run(&args),
        Command::Check(args) => Ok(check::run(&args)),
        Command::Explain(args) => explain::run(args),
        Command::Survey(args) => survey::run(&args),
        Command::Purge(args) => purge::run(&args),
        Command::Analyze(args) => analyze::run(&args),
        Command::Mask(args) => mask::run(&args),
        Command::Completions(args) => completions::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        // Whoever reads through `head` has seen enough. A server's broken pipe comes with its name.
        let bare = error.chain().next().and_then(|outermost| outermost.downcast_ref::<io::Error>());
        if bare.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn parse() -> Cli {
    Cli::try_parse().unwrap_or_else(|mut error| {
        let variable = variable_behind(&error);
        hide_passwords(&mut error);
        if let Some(variable) = variable {
            let tip = format!("the variable {variable} holds this value");
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        }
        error.exit()
    })
}

/// clap blames the flag for a bad value, even one that came from the flag's variable.
fn variable_behind(error: &clap::Error) -> Option<String> {
    let flag = error.get(ContextKind::InvalidArg)?.to_string();
    let name = flag.strip_prefix("--")?.split(' ').next()?;
    let variable = format!("KEYWEIR_{}", name.to_ascii_uppercase().replace('-', "_"));
    let value = error.get(ContextKind::InvalidValue)?.to_string();
    (std::env::var(&variable).ok()? == value).then_some(variable)
}

/// clap quotes an argument that it cannot place, and that may be a URL or a connection string.
fn hide_passwords(error: &mut clap::Error) {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue, Suggested};
    for kind in [InvalidArg, InvalidSubcommand, InvalidValue] {
        let quoted = error.get(kind).map(|it| it.to_string().to_lowercase()).unwrap_or_default();
        if quoted.contains('@') || quoted.contains("password=") {
            error.insert(kind, ContextValue::String("<hidden: it may hold a password>".into()));
            error.remove(Suggested);
        }
    }
}
