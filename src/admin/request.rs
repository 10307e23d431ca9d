//! Parses the path and the query of a request to the API. Each error says what to change.

use std::time::Duration;

use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use jiff::tz::TimeZone;

use crate::clock::Moment;
use crate::history;
use crate::incident::KEPT_FOR;
use crate::overview::Filter;
use crate::stats::{DEFAULT_WINDOW, LOOK_BACK, Snapshot, check_window};
use crate::units::Period;

const DEFAULT_LIMIT: usize = 100;
/// Each word is searched for in every row.
const MAX_FILTER_WORDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Endpoint {
    HotKeysByRequests,
    HotKeysByBytes,
    HotKeysByTime,
    BigKeysByBytes,
    BigKeysByElements,
    GroupsByRequests,
    GroupsByTime,
    Scripts,
    Findings,
    Rules,
    Commands,
    Clients,
    Heavy,
    Incidents,
    Events,
    Timeline,
    Overview,
    Snapshot,
}

/// The path under `/api/v1/`, and the value of `by` if it takes one. Of the entries for one path,
/// the first is the default.
const ENDPOINTS: [(&str, Option<&str>, Endpoint); 18] = [
    ("hot-keys", Some("requests"), Endpoint::HotKeysByRequests),
    ("hot-keys", Some("bytes"), Endpoint::HotKeysByBytes),
    ("hot-keys", Some("time"), Endpoint::HotKeysByTime),
    ("big-keys", Some("bytes"), Endpoint::BigKeysByBytes),
    ("big-keys", Some("elements"), Endpoint::BigKeysByElements),
    ("groups", Some("requests"), Endpoint::GroupsByRequests),
    ("groups", Some("time"), Endpoint::GroupsByTime),
    ("scripts", None, Endpoint::Scripts),
    ("findings", None, Endpoint::Findings),
    ("rules", None, Endpoint::Rules),
    ("commands", None, Endpoint::Commands),
    ("clients", None, Endpoint::Clients),
    ("heavy", None, Endpoint::Heavy),
    ("incidents", None, Endpoint::Incidents),
    ("events", None, Endpoint::Events),
    ("timeline", None, Endpoint::Timeline),
    ("overview", None, Endpoint::Overview),
    ("snapshot", None, Endpoint::Snapshot),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ApiRequest {
    pub endpoint: Endpoint,
    pub window: Duration,
    /// The end of the window, if that is not now.
    pub at: Option<Moment>,
    pub limit: usize,
    pub filter: Filter,
    pub audience: Audience,
}

/// Who reads the response, which decides whether key names are masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Audience {
    Local,
    Network,
    /// Masked even where the settings would let the network see plain names.
    Masked,
}

/// A status, and a sentence that says what to change.
pub(super) type ApiError = (StatusCode, String);

impl ApiRequest {
    /// `name` is the path under `/api/v1/`, and `audience` is the most that the client may see.
    pub fn parse(name: &str, uri: &Uri, audience: Audience) -> Result<Self, ApiError> {
        let Some(&(.., endpoint)) = ENDPOINTS.iter().find(|(path, ..)| *path == name) else {
            let mut paths = Vec::from(ENDPOINTS.map(|(path, ..)| path));
            paths.dedup();
            let message = format!("no such path; /api/v1/ has {}", paths.join(", "));
            return Err((StatusCode::NOT_FOUND, message));
        };
        let window = match endpoint {
            // Heavy operations are rare, and people often look for them minutes later.
            Endpoint::Heavy => LOOK_BACK,
            Endpoint::Incidents | Endpoint::Events => KEPT_FOR,
            Endpoint::Timeline => Duration::MAX,
            _ => DEFAULT_WINDOW,
        };
        let is_whole = matches!(
            endpoint,
            Endpoint::Snapshot | Endpoint::Findings | Endpoint::Rules | Endpoint::Commands
        );
        let limit = if is_whole { Snapshot::MAX_ROWS } else { DEFAULT_LIMIT };
        let mut request =
            Self { endpoint, window, at: None, limit, filter: Filter::default(), audience };

        let bad = |message| (StatusCode::BAD_REQUEST, message);
        let Query(parameters) = Query::<Vec<(String, String)>>::try_from_uri(uri)
            .map_err(|rejection| bad(rejection.body_text()))?;
        for (parameter, value) in parameters {
            request.set(name, &parameter, value.trim()).map_err(bad)?;
        }
        request.check_window().map_err(|cause| bad(format!("window: {cause}")))?;
        Ok(request)
    }

    /// Whether the answer may have to wait for the disk.
    pub fn reads_history(&self) -> bool {
        self.at.is_some() || self.endpoint == Endpoint::Timeline
    }

    fn check_window(&self) -> anyhow::Result<Duration> {
        match (self.endpoint, self.at) {
            (Endpoint::Timeline, _) if !self.window.is_zero() => Ok(self.window),
            (Endpoint::Incidents | Endpoint::Events, _) | (_, Some(_)) => {
                history::check_window(self.window)
            }
            _ => Ok(check_window(self.window)?),
        }
    }

    fn set(&mut self, path: &str, parameter: &str, value: &str) -> Result<(), String> {
        match parameter {
            "by" => self.endpoint = ranking(path, value)?,
            "window" => self.window = window(value)?,
            "at" if self.endpoint == Endpoint::Rules => {
                let cause = "at: the counts of rules are not stored; /api/v1/events lists the \
                             changes of the policy";
                return Err(cause.to_owned());
            }
            "at" => self.at = Some(moment(value)?),
            "limit" => match value.parse::<usize>() {
                Ok(limit @ 1..) => self.limit = limit.min(Snapshot::MAX_ROWS),
                _ => return Err(format!("limit: {value:?} is not a whole number of 1 or more")),
            },
            "filter" if self.endpoint == Endpoint::Snapshot => {
                return Err("filter: a snapshot always has all rows".to_owned());
            }
            "filter" if value.split_whitespace().count() > MAX_FILTER_WORDS => {
                return Err(format!("filter: it can have at most {MAX_FILTER_WORDS} words"));
            }
            "filter" => self.filter = Filter::new(value),
            "names" if value.eq_ignore_ascii_case("masked") => self.audience = Audience::Masked,
            "names" => return Err(format!("names: {value:?} is not \"masked\"")),
            _ => {
                return Err(format!(
                    "{parameter:?} is not one of by, window, at, limit, filter and names"
                ));
            }
        }
        Ok(())
    }
}

fn ranking(path: &str, wanted: &str) -> Result<Endpoint, String> {
    let of_path = ENDPOINTS.iter().filter(|(own, ..)| *own == path);
    let choices = Vec::from_iter(of_path.filter_map(|&(_, by, endpoint)| Some((by?, endpoint))));
    match (choices.iter().find(|(by, _)| by.eq_ignore_ascii_case(wanted)), &choices[..]) {
        (Some(&(_, endpoint)), _) => Ok(endpoint),
        (None, [others @ .., (last, _)]) => {
            let others = Vec::from_iter(others.iter().map(|(by, _)| *by)).join(", ");
            Err(format!("by: {path} are ranked by {others} or {last}, not by {wanted:?}"))
        }
        (None, _) => Err(format!("by: {path} has only one order")),
    }
}

fn window(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds) => Ok(Duration::from_secs(seconds)),
        Err(_) => Ok(text.parse::<Period>().map_err(|cause| format!("window: {cause}"))?.0),
    }
}

/// An RFC 3339 time, or microseconds as in the API's own answers.
fn moment(text: &str) -> Result<Moment, String> {
    let read = |text: &str| history::parse_time(text, Moment::now(), &TimeZone::UTC);
    // In a query, the `+` of an offset arrives as a space unless it was escaped.
    let time = || read(text).or_else(|cause| read(&text.replace(' ', "+")).map_err(|_| cause));
    text.parse().map(Moment).or_else(|_| time()).map_err(|cause| format!("at: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(path: &str) -> Result<ApiRequest, ApiError> {
        let uri: Uri = format!("/{path}").parse().unwrap();
        ApiRequest::parse(&uri.path()[1..], &uri, Audience::Network)
    }

    #[test]
    fn each_way_to_write_a_request_means_the_same() {
        let clean = parse("hot-keys?by=bytes&window=5m&limit=1000").unwrap();
        assert_eq!((clean.endpoint, clean.window.as_secs()), (Endpoint::HotKeysByBytes, 300));
        for request in [
            "hot-keys?limit=5000&window=300&by=BYTES",
            "hot-keys?by=bytes&window=5M&limit=1000&",
            "hot-keys?by=bytes&window=4m%2060s&limit=+1000",
        ] {
            assert_eq!(parse(request), Ok(clean.clone()), "{request}");
        }
    }

    #[test]
    fn a_moment_is_a_time_with_any_offset_or_microseconds() {
        for at in ["2027-01-15T08:00:00Z", "2027-01-15T10:00:00+02:00", "1800000000000000"] {
            let request = parse(&format!("groups?window=2h&at={at}")).unwrap();
            assert_eq!(request.at, Some(Moment(1_800_000_000_000_000)), "{at}");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (request, status, words) in [
            ("hotkeys", 404, "has hot-keys, big-keys, groups"),
            ("hot-keys?by=elements", 400, "by requests, bytes or time"),
            ("groups?by=bytes", 400, "by requests or time"),
            ("clients?by=bytes", 400, "only one order"),
            ("snapshot?filter=a", 400, "all rows"),
            ("groups?window=soon", 400, "not a duration"),
            ("groups?window=-5", 400, "not a duration"),
            ("groups?window=0", 400, "more than 0s"),
            ("groups?window=1h", 400, "at most 15m"),
            ("groups?window=18446744073709551615", 400, "at most 15m"),
            ("groups?at=soon", 400, "not a time"),
            ("groups?at=now&window=25h", 400, "at most 24h"),
            ("rules?at=now", 400, "not stored"),
            ("groups?limit=0", 400, "1 or more"),
            ("groups?limit=%ff", 400, "1 or more"),
            ("groups?names=plain", 400, "not \"masked\""),
            ("groups?windw=5m", 400, "\"windw\" is not one of"),
        ] {
            let (seen, message) = parse(request).unwrap_err();
            assert_eq!(seen.as_u16(), status, "{request}");
            assert!(message.contains(words), "{request}: {message}");
        }
    }
}
