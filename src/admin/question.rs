//! What a request to the API asks for, or why it cannot be answered.

use std::time::Duration;

use axum::extract::Query;
use axum::http::{StatusCode, Uri};

use crate::stats::{DEFAULT_WINDOW, LOOK_BACK, Snapshot, check_window};
use crate::units::Period;

const DEFAULT_LIMIT: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    HotKeysByRequests,
    HotKeysByBytes,
    BigKeysByBytes,
    BigKeysByElements,
    Groups,
    Findings,
    Rules,
    Commands,
    Clients,
    Heavy,
    Overview,
    Snapshot,
}

/// The path under `/api/v1/`, and the value of `by` if it takes one. A path's default is first.
const TOPICS: [(&str, Option<&str>, Topic); 12] = [
    ("hot-keys", Some("requests"), Topic::HotKeysByRequests),
    ("hot-keys", Some("bytes"), Topic::HotKeysByBytes),
    ("big-keys", Some("bytes"), Topic::BigKeysByBytes),
    ("big-keys", Some("elements"), Topic::BigKeysByElements),
    ("groups", None, Topic::Groups),
    ("findings", None, Topic::Findings),
    ("rules", None, Topic::Rules),
    ("commands", None, Topic::Commands),
    ("clients", None, Topic::Clients),
    ("heavy", None, Topic::Heavy),
    ("overview", None, Topic::Overview),
    ("snapshot", None, Topic::Snapshot),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Question {
    pub topic: Topic,
    pub window: Duration,
    pub limit: usize,
    pub audience: Audience,
}

/// Which names an answer shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Audience {
    Local,
    Network,
    /// Masked even where the settings would let the network see plain names.
    Masked,
}

/// A status, and a sentence that says what to change.
pub(super) type Refusal = (StatusCode, String);

impl Question {
    /// `name` is the path under `/api/v1/`, and `audience` the most that the asker may see.
    pub fn parse(name: &str, uri: &Uri, audience: Audience) -> Result<Self, Refusal> {
        let Some(&(.., topic)) = TOPICS.iter().find(|(path, ..)| *path == name) else {
            let mut paths = Vec::from(TOPICS.map(|(path, ..)| path));
            paths.dedup();
            let message = format!("no such path; /api/v1/ has {}", paths.join(", "));
            return Err((StatusCode::NOT_FOUND, message));
        };
        // Heavy operations are rare events, and whoever asks comes minutes later.
        let window = if topic == Topic::Heavy { LOOK_BACK } else { DEFAULT_WINDOW };
        let is_whole =
            matches!(topic, Topic::Snapshot | Topic::Findings | Topic::Rules | Topic::Commands);
        let limit = if is_whole { Snapshot::MAX_ROWS } else { DEFAULT_LIMIT };
        let mut question = Self { topic, window, limit, audience };

        let bad = |message| (StatusCode::BAD_REQUEST, message);
        let Query(parameters) = Query::<Vec<(String, String)>>::try_from_uri(uri)
            .map_err(|rejection| bad(rejection.body_text()))?;
        for (parameter, value) in parameters {
            question.set(name, &parameter, value.trim()).map_err(bad)?;
        }
        Ok(question)
    }

    fn set(&mut self, path: &str, parameter: &str, value: &str) -> Result<(), String> {
        match parameter {
            "by" => self.topic = ranking(path, value)?,
            "window" => self.window = window(value)?,
            "limit" => match value.parse::<usize>() {
                Ok(limit @ 1..) => self.limit = limit.min(Snapshot::MAX_ROWS),
                _ => return Err(format!("limit: {value:?} is not a whole number of 1 or more")),
            },
            "names" if value.eq_ignore_ascii_case("masked") => self.audience = Audience::Masked,
            "names" => return Err(format!("names: {value:?} is not \"masked\"")),
            _ => return Err(format!("{parameter:?} is not one of by, window, limit and names")),
        }
        Ok(())
    }
}

fn ranking(path: &str, wanted: &str) -> Result<Topic, String> {
    let of_path = TOPICS.iter().filter(|(own, ..)| *own == path);
    let choices = Vec::from_iter(of_path.filter_map(|&(_, by, topic)| Some((by?, topic))));
    match (choices.iter().find(|(by, _)| by.eq_ignore_ascii_case(wanted)), &choices[..]) {
        (Some(&(_, topic)), _) => Ok(topic),
        (None, [(one, _), (other, _)]) => {
            Err(format!("by: {path} are ranked by {one} or {other}, not by {wanted:?}"))
        }
        (None, _) => Err(format!("by: {path} has only one order")),
    }
}

fn window(text: &str) -> Result<Duration, String> {
    let window = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => text.parse::<Period>().map_err(|cause| format!("window: {cause}"))?.0,
    };
    check_window(window).map_err(|cause| format!("window: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(request: &str) -> Result<Question, Refusal> {
        let uri: Uri = format!("/{request}").parse().unwrap();
        Question::parse(&uri.path()[1..], &uri, Audience::Network)
    }

    #[test]
    fn each_way_to_write_a_question_means_the_same() {
        let clean = parse("hot-keys?by=bytes&window=5m&limit=1000").unwrap();
        assert_eq!((clean.topic, clean.window.as_secs()), (Topic::HotKeysByBytes, 300));
        for request in [
            "hot-keys?limit=5000&window=300&by=BYTES",
            "hot-keys?by=bytes&window=5M&limit=1000&",
            "hot-keys?by=bytes&window=4m%2060s&limit=+1000",
        ] {
            assert_eq!(parse(request), Ok(clean), "{request}");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (request, status, words) in [
            ("hotkeys", 404, "has hot-keys, big-keys, groups"),
            ("hot-keys?by=elements", 400, "by requests or bytes"),
            ("groups?by=bytes", 400, "only one order"),
            ("groups?window=soon", 400, "not a duration"),
            ("groups?window=-5", 400, "not a duration"),
            ("groups?window=0", 400, "more than 0s"),
            ("groups?window=1h", 400, "at most 15m"),
            ("groups?window=18446744073709551615", 400, "at most 15m"),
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
