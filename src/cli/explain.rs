//! `keyweir explain`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use crate::client::Client;
use crate::command::Command;
use crate::policy::{Action, Case, Definition, Explanation, PolicyFile, StepResult};
use crate::resp::{OwnedRequest, split_inline};
use crate::units::{Period, Size};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The policy file
    #[arg(long, env = "KEYWEIR_POLICY", value_name = "FILE")]
    policy: PathBuf,

    /// The database that the client has selected
    #[arg(long, default_value_t = 0)]
    db: u32,

    /// The client's ACL user
    #[arg(long, default_value = "default")]
    user: String,

    /// The client's name, as set by CLIENT SETNAME
    #[arg(long, value_name = "NAME")]
    client_name: Option<String>,

    /// The client's IP address
    #[arg(long, value_name = "IP")]
    client_address: Option<IpAddr>,

    /// How many elements each key has; for KEYS, how many keys the database has
    #[arg(long, value_name = "COUNT")]
    elements: Option<u64>,

    /// Assume that the command has an argument of this size, such as 2mb
    #[arg(long, value_name = "SIZE")]
    value_size: Option<Size>,

    /// Assume that every rate_over is exceeded
    #[arg(long)]
    over_rate: bool,

    /// The command, word by word or as one quoted line. Quote it if it has a word such as -inf or *
    #[arg(required = true, allow_negative_numbers = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = PolicyFile::read_without_testing(&args.policy)?;
    let words = match &args.command[..] {
        [line] => split_inline(line.as_encoded_bytes())?,
        words => words.iter().map(|word| word.as_encoded_bytes().to_vec()).collect(),
    };
    anyhow::ensure!(!words.is_empty(), "the command is empty");
    let case = Case {
        request: OwnedRequest::new(&words),
        client: Arc::new(Client {
            user: args.user.into_bytes(),
            name: args.client_name.unwrap_or_default().into_bytes(),
            ..Client::new(args.client_address)
        }),
        db: args.db,
        elements: args.elements,
        value_size: args.value_size.map(|Size(bytes)| bytes),
        over_rate: args.over_rate,
    };
    let command = Command::of(&case.request.view());
    if !command.is_known() {
        eprintln!(
            "note: this is not a command of Redis or Valkey; it is treated as a module's command"
        );
    } else if !command.accepts(words.len()) {
        eprintln!("note: {command} does not take this many arguments; did the shell expand a `*`?");
    }
    write(&mut io::stdout().lock(), &case, &case.explain(file.rules()))?;
    Ok(ExitCode::SUCCESS)
}

/// What happens to a request that the rule matches.
fn effect(rule: &Definition, case: &Case) -> String {
    let (max_age, max_wait) = (Period(rule.max_age), Period(rule.max_wait));
    match rule.action {
        Action::Allow => "the command is forwarded".into(),
        Action::Block => "the client gets an error, and Redis never runs the command".into(),
        Action::Scan => "keyweir reads the data in pages, unless it fits in one page".into(),
        Action::Unlink => "Redis frees the memory in the background".into(),
        Action::Coalesce => "identical reads that wait together share one request to Redis".into(),
        Action::Cache => {
            format!("keyweir answers from memory until the key changes, for at most {max_age}")
        }
        Action::Delay => format!(
            "the command waits until the rate allows it, and is refused if that takes over {max_wait}"
        ),
        Action::Lease => {
            format!("after a miss, other clients wait up to {max_wait} for the key to be written")
        }
        Action::Ttl => format!("Redis gets {}", case.edited_by(rule).unwrap_or_default()),
    }
}

fn write(out: &mut impl Write, case: &Case, explanation: &Explanation) -> io::Result<()> {
    let added = explanation.added_rules.iter().map(|&rule| (rule, "applies"));
    let rules: Vec<_> =
        added.chain(explanation.deciding_rule.map(|rule| (rule, "decides"))).collect();
    if rules.is_empty() {
        writeln!(out, "forward: no enforced rule matches")?;
    }
    for (rule, verb) in rules {
        writeln!(
            out,
            "{}: rule '{}' {verb}; {}",
            rule.action.as_str(),
            rule.name,
            effect(rule, case)
        )?;
    }
    let widths = explanation.steps.iter().map(|step| step.rule.name.chars().count());
    let Some(width) = widths.max() else { return Ok(()) };
    writeln!(out)?;
    for step in &explanation.steps {
        let (result, hint) = match step.result {
            StepResult::NoMatch => ("no match".to_owned(), ""),
            StepResult::UnknownSize => ("no match yet".to_owned(), " (try --elements)"),
            StepResult::WithinRate => ("no match yet".to_owned(), " (try --over-rate)"),
            StepResult::Match if step.rule.dry_run => {
                (format!("dry run, would {}", step.rule.action.as_str()), "")
            }
            StepResult::Match => ("matches".to_owned(), ""),
        };
        writeln!(out, "  {:width$}  {result}: {}{hint}", step.rule.name, step.reason)?;
    }
    Ok(())
}
