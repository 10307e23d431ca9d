//! A survey's report as gauges, for node_exporter's textfile collector.

use std::collections::HashSet;

use prometheus::TextEncoder;
use prometheus::proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType};

use crate::clock::Moment;
use crate::overview::{BigKey, Group, Overview};

/// Label names and values, and the gauge's value if it is known.
type Series = (Vec<(&'static str, String)>, Option<f64>);

pub fn to_prometheus(overview: &Overview) -> prometheus::Result<String> {
    let keyspace = overview.keyspace.unwrap_or_default();
    let number = |value: Option<u64>| value.map(|value| value as f64);
    let single = |value: Option<f64>| vec![(Vec::new(), value)];
    let groups = |value: fn(&Group) -> Option<u64>| {
        let series = |group: &Group| (vec![("group", group.group.clone())], number(value(group)));
        overview.groups.iter().map(series).collect()
    };
    let keys = |keys: &[BigKey], value: fn(&BigKey) -> Option<u64>| {
        let labels = |key: &BigKey| vec![("db", key.db.to_string()), ("key", key.key.clone())];
        keys.iter().map(|key| (labels(key), number(value(key)))).collect()
    };
    let families = [
        ("complete", "0 if the survey ended early.", single(Some(f64::from(!keyspace.partial)))),
        ("timestamp_seconds", "When it ended.", single(number(Some(Moment::now().0 / 1_000_000)))),
        ("duration_seconds", "How long it took.", single(Some(keyspace.seconds))),
        ("keys", "Keys found.", single(number(Some(keyspace.keys)))),
        ("memory_bytes", "Their memory.", single(number(keyspace.memory_bytes))),
        ("group_keys", "A group's keys.", groups(|group| group.keys)),
        ("group_memory_bytes", "A group's memory.", groups(|group| group.memory_bytes)),
        ("group_keys_without_ttl", "A group's lasting keys.", groups(|it| it.keys_without_ttl)),
        ("big_key_bytes", "A key's memory.", keys(&overview.big_keys, |key| key.bytes)),
        (
            "big_key_elements",
            "A collection's elements.",
            keys(&overview.big_keys_by_elements, |key| key.elements),
        ),
    ];
    let families =
        families.into_iter().filter_map(|(name, help, series)| family(name, help, series));
    TextEncoder::new().encode_to_string(&Vec::from_iter(families))
}

/// `None` if no value is known. Of keys that share a masked name, the first and largest is kept.
fn family(name: &str, help: &str, series: Vec<Series>) -> Option<MetricFamily> {
    let mut family = MetricFamily::default();
    family.set_name(format!("keyweir_survey_{name}"));
    family.set_help(help.to_owned());
    family.set_field_type(MetricType::GAUGE);
    let mut seen = HashSet::new();
    for (labels, value) in series {
        let Some(value) = value.filter(|_| seen.insert(labels.clone())) else { continue };
        let pairs = labels.into_iter().map(|(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value);
            pair
        });
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        let mut metric = Metric::from_gauge(gauge);
        metric.set_label(pairs.collect());
        family.mut_metric().push(metric);
    }
    (!seen.is_empty()).then_some(family)
}
