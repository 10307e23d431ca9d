//! The cells and facts that say who and what is behind a row.
//!
//! keyweir counts only a few clients and commands for each row. Requests that it cannot assign to
//! one of them form a remainder, so the parts always add up. With a remainder, each named part is a
//! lower bound, and is shown as "at least".

use super::figure::{self, count};
use super::table::{Cell, Fact};
use crate::overview::{ClientShare, CommandShare, Remainder};

/// The first client and how many more there are, or only their number if none stands out.
pub(super) fn busiest(clients: &[ClientShare], remainder: Option<Remainder>) -> Cell {
    let unnamed = remainder.and_then(|remainder| remainder.count).unwrap_or(0);
    let text = match clients.split_first() {
        None if unnamed > 0 => Some(format!("~{unnamed} clients")),
        None => remainder.map(|_| "several".to_owned()),
        Some((first, others)) => {
            let name = figure::client_briefly(&first.who);
            Some(match (unnamed, unnamed.saturating_add(others.len() as u64)) {
                (_, 0) => name,
                (0, more) => format!("{name} +{more}"),
                (_, more) => format!("{name} +~{more}"),
            })
        }
    };
    let all: Vec<String> = clients.iter().map(|client| figure::client(&client.who)).collect();
    let nameless = clients.first().filter(|first| first.who.name.is_none());
    let process = nameless.and_then(|first| first.who.process.as_deref());
    Cell::text_if_any(text.as_deref()).led_by_process(process).standing_for(&all.join("\n"))
}

pub(super) fn clients_fact(clients: &[ClientShare], remainder: Option<Remainder>) -> Fact {
    let named = clients.iter().map(|client| (figure::client(&client.who), client.requests));
    Fact::new("Client", lines(named.collect(), remainder))
}

pub(super) fn commands_fact(commands: &[CommandShare], remainder: Option<Remainder>) -> Fact {
    let named = commands.iter().map(|it| (figure::command(&it.command), Some(it.requests)));
    Fact::new("Commands", lines(named.collect(), remainder))
}

fn lines(named: Vec<(String, Option<u64>)>, remainder: Option<Remainder>) -> Vec<String> {
    let requests = |number| match number {
        1 => "1 request".to_owned(),
        _ => format!("{} requests", count(number as f64)),
    };
    let rest = remainder.map(|remainder| {
        let label = match remainder.count {
            None | Some(0) => "not attributed".to_owned(),
            Some(all) if named.is_empty() => format!("about {all} clients, none standing out"),
            Some(others) => format!("about {others} others"),
        };
        format!("{label} ({})", requests(remainder.requests))
    });
    let bound = if remainder.is_some() { "at least " } else { "" };
    let line = |(name, number)| match number {
        None => name,
        Some(number) => format!("{name} ({bound}{})", requests(number)),
    };
    named.into_iter().map(line).chain(rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::overview::Who;

    #[test]
    fn the_parts_add_up_and_an_estimate_looks_like_one() {
        let who = Who {
            process: Some("python3 worker.py".to_owned()),
            pid: Some(7),
            host: Some("shop-1".to_owned()),
            ..Who::default()
        };
        let named = [ClientShare { who, requests: Some(900) }];
        let rest = Some(Remainder { requests: 1_100, count: Some(26) });
        assert_eq!(busiest(&named, None).text, "python3 worker.py");
        assert_eq!(busiest(&named, rest).text, "python3 worker.py +~26");
        assert_eq!(busiest(&[], rest).text, "~26 clients");
        assert_eq!(
            clients_fact(&named, rest).values,
            [
                "python3 worker.py, shop-1, pid 7 (at least 900 requests)",
                "about 26 others (1,100 requests)"
            ]
        );
    }
}
