//! Reads the fields that belong to one action, and checks the fields that depend on each other.

use std::time::Duration;

use super::table::{Table, flag, parsed};
use crate::policy::action::RateUse;
use crate::policy::definition::RatePer;
use crate::policy::diagnostic::Problem;
use crate::policy::ttl::{MAX_TTL_MILLIS, MIN_JITTERED_MILLIS, TtlSettings};
use crate::policy::{Action, Definition};
use crate::units::Period;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const MAX_JITTER_PERCENT: f64 = 50.0;

pub(super) fn max_age(table: &mut Table) -> Duration {
    let help = "Redis does not announce every change, and `max_age` limits how long keyweir can \
                miss one; for \
                values that must never be stale, use `action = \"coalesce\"`";
    table.one("max_age", |text| up_to_a_minute("max_age", text, help)).unwrap_or(SECOND)
}

pub(super) fn max_wait(table: &mut Table, action: Action) -> Duration {
    let default = match action {
        Action::Delay => SECOND,
        Action::Lease => SECOND / 2,
        Action::Allow
        | Action::Block
        | Action::Scan
        | Action::Unlink
        | Action::Coalesce
        | Action::Cache
        | Action::Ttl => Duration::ZERO,
    };
    let help = "keep it below the timeout of the app's Redis client";
    table.one("max_wait", |text| up_to_a_minute("max_wait", text, help)).unwrap_or(default)
}

fn up_to_a_minute(field: &str, text: &str, help: &str) -> Result<Duration, Problem> {
    let Period(duration) = parsed(text)?;
    if duration < Duration::from_millis(1) || duration > MINUTE {
        return Err(Problem::new(format!("`{field}` must be from 1ms to 1m")).help(help));
    }
    Ok(duration)
}

pub(super) fn ttl(table: &mut Table) -> TtlSettings {
    TtlSettings {
        default_millis: table.one("default_ttl", default_ttl),
        keep: table.one("keep_ttl", flag).unwrap_or(false),
        jitter: table.one("jitter", jitter).unwrap_or(0.0),
    }
}

fn default_ttl(text: &str) -> Result<u64, Problem> {
    let Period(duration) = parsed(text)?;
    match u64::try_from(duration.as_millis()) {
        Ok(0) => Err(Problem::new("`default_ttl` must be at least 1ms")
            .help("a TTL of zero would delete each key as it is written")),
        Ok(millis @ ..=MAX_TTL_MILLIS) => Ok(millis),
        _ => Err(Problem::new("`default_ttl` must be less than 100 years")),
    }
}

/// The percent sign is required, because a bare `0.5` could mean half or half a percent.
fn jitter(text: &str) -> Result<f64, Problem> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    match number {
        Some(percent) if percent > 0.0 && percent <= MAX_JITTER_PERCENT => Ok(percent / 100.0),
        Some(_) => Err(Problem::new("`jitter` must be more than 0% and at most 50%")
            .help("it is the largest share by which a TTL is shortened")),
        None => Err(Problem::new(format!("{text:?} is not a percentage"))
            .help(r#"write one such as "20%""#)),
    }
}

pub(super) fn check(table: &mut Table, rule: &Definition) {
    let own = rule.action.own_fields();
    let mut foreign: Vec<_> = Action::ALL.iter().flat_map(|action| action.own_fields()).collect();
    foreign.retain(|field| table.has(field) && !own.contains(field));
    foreign.dedup();
    for field in foreign {
        let owners = Action::ALL.into_iter().filter(|action| action.own_fields().contains(field));
        let owners: Vec<_> =
            owners.map(|action| format!("`action = \"{}\"`", action.as_str())).collect();
        table.error(
            table.span(field),
            Problem::new(format!("`{field}` needs {}", owners.join(" or "))),
        );
    }
    let action = rule.action.as_str();
    if rule.action.needs_keys() && !table.has("keys") {
        let problem = Problem::new(format!("`{action}` needs `keys`"));
        let help = r#"name the keys that hold cached values, as in keys = ["page:*"], so that locks and counters are left alone"#;
        table.error(table.span("action"), problem.help(help));
    }
    if rule.action.is_for_frequent_requests() && table.has("elements_over") {
        let problem = Problem::new(format!("`{action}` cannot have `elements_over`"));
        let help = "keyweir would have to ask Redis for a size before each request; use `keys`";
        table.error(table.span("elements_over"), problem.help(help));
    }
    check_rate(table, rule);
    if rule.action.edits_ttl() {
        check_ttl(table, rule.ttl);
    }
}

fn check_rate(table: &mut Table, rule: &Definition) {
    let (action, span) = (rule.action.as_str(), table.span("rate_over"));
    match (rule.action.rate_use(), rule.rate_per()) {
        (RateUse::Queue, None) => {
            let problem = Problem::new(format!("`{action}` needs `rate_over`"));
            let help = r#"give the rate to slow the requests down to, as in rate_over = "1000/s""#;
            table.error(table.span("action"), problem.help(help));
        }
        (RateUse::Excess | RateUse::Heat | RateUse::Rejected, None) if table.has("rate_per") => {
            table.error(table.span("rate_per"), Problem::new("`rate_per` needs `rate_over`"));
        }
        (RateUse::Rejected, Some(_)) => {
            let problem = Problem::new(format!("`{action}` cannot have `rate_over`"));
            table.error(
                span,
                problem
                    .help("this action must see every request for its keys, so remove `rate_over`"),
            );
        }
        (RateUse::Heat, Some(RatePer::Rule | RatePer::Connection)) => {
            let problem = Problem::new("the requests within this rate still all go to Redis");
            let help = "to match every read of a key while it is hot, add `rate_per = \"key\"`";
            table.found.warning(span, problem.help(help));
        }
        (RateUse::Excess, Some(_)) if rule.action.exempts() => {
            let problem = Problem::new("this allows only the requests beyond the rate");
            let help = "to limit a rate, use `action = \"delay\"` or `action = \"block\"`";
            table.found.warning(span, problem.help(help));
        }
        (RateUse::Excess | RateUse::Queue | RateUse::Heat | RateUse::Rejected, _) => {}
    }
}

fn check_ttl(table: &mut Table, ttl: TtlSettings) {
    if ttl == TtlSettings::default() {
        let problem = Problem::new("`ttl` needs `default_ttl`, `keep_ttl` or `jitter`");
        table.error(table.span("action"), problem.help(r#"add a line such as default_ttl = "1h""#));
    } else if ttl.keep && ttl.default_millis.is_some() {
        let problem =
            Problem::new("`keep_ttl` and `default_ttl` both say what a SET without a TTL does");
        let help =
            "choose one: Redis has no SET that keeps a TTL if there is one and sets one if not";
        table.error(table.span("keep_ttl"), problem.help(help));
    } else if ttl.jitter > 0.0 && ttl.default_millis.is_some_and(|ttl| ttl < MIN_JITTERED_MILLIS) {
        let problem = Problem::new("`jitter` does not apply to this `default_ttl`");
        table.found.warning(
            table.span("default_ttl"),
            problem.help("it shortens only TTLs of a minute or more"),
        );
    }
}
