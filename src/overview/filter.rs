//! Searches rows for text, so that a view can find a key or a client however low it ranks.

use serde::Serialize;
use serde_json::Value;

/// Matches a row if each of its words is in one of the row's names or pids, in any letter case.
/// The default has no words, and matches every row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filter(Vec<String>);

impl Filter {
    pub const NONE: &Self = &Self(Vec::new());

    pub fn new(text: &str) -> Self {
        Self(text.split_whitespace().map(str::to_lowercase).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It reads the row as JSON, so every kind of row is searched in the same way.
    pub fn matches(&self, row: &impl Serialize) -> bool {
        self.is_empty()
            || serde_json::to_value(row)
                .is_ok_and(|row| self.0.iter().all(|word| contains(&row, word)))
    }
}

fn contains(value: &Value, word: &str) -> bool {
    match value {
        Value::String(text) => text.to_lowercase().contains(word),
        Value::Array(items) => items.iter().any(|item| contains(item, word)),
        Value::Object(fields) => fields.iter().any(|(name, field)| match field {
            Value::Number(pid) if name == "pid" => pid.to_string().contains(word),
            _ => contains(field, word),
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_pids_are_searched_and_other_figures_are_not() {
        let row = serde_json::json!({
            "key": "Cart:7", "requests": 99, "clients": [{"name": "shop", "pid": 4321}],
        });
        for (text, matches) in [
            ("", true),
            ("cART:", true),
            (" shop  4321 ", true),
            ("shop other", false),
            ("99", false),
            ("requests", false),
        ] {
            assert_eq!(Filter::new(text).matches(&row), matches, "{text}");
        }
    }
}
