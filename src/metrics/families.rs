//! Gathers one scrape's samples in the `prometheus` crate's data model.
//!
//! Its `*Vec` types would keep a series for ever, and merge label sets whose hashes collide.

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use super::catalog::{CATALOG, Name, PREFIX};
use crate::stats::Distribution;

/// One for each entry of the catalog.
pub(super) struct Families(Vec<MetricFamily>);

impl Families {
    pub fn new() -> Self {
        let families = CATALOG.iter().map(|spec| {
            let mut family = MetricFamily::default();
            family.set_name(format!("{PREFIX}{}", spec.name));
            family.set_help(spec.help.to_owned());
            family.set_field_type(spec.kind);
            family
        });
        Self(families.collect())
    }

    pub fn into_inner(self) -> Vec<MetricFamily> {
        self.0
    }

    pub fn count(&mut self, name: Name, labels: &[&str], value: impl Into<u64>) {
        self.value(name, labels, value.into() as f64);
    }

    pub fn seconds(&mut self, name: Name, labels: &[&str], microseconds: u64) {
        self.value(name, labels, microseconds as f64 / 1e6);
    }

    /// A sample of a counter or a gauge. `labels` are the values, in the catalog's order.
    pub fn value(&mut self, name: Name, labels: &[&str], value: f64) {
        let mut metric = Metric::default();
        if CATALOG[name as usize].kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.push(name, labels, metric);
    }

    /// `bounds` and `values` are divided by `per_unit`, as from microseconds to seconds.
    pub fn histogram(
        &mut self,
        name: Name,
        labels: &[&str],
        values: &Distribution,
        bounds: &[u64],
        per_unit: f64,
    ) {
        let bucket = |&bound: &u64| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound as f64 / per_unit);
            // A bound that is a power of two is the lowest value of a recorded bucket. That bucket
            // must not count, because its other values are all above the bound.
            bucket.set_cumulative_count(values.count_up_to(bound - 1));
            bucket
        };
        let mut histogram = Histogram::default();
        histogram.set_bucket(bounds.iter().map(bucket).collect());
        histogram.set_sample_count(values.count());
        histogram.set_sample_sum(values.sum as f64 / per_unit);
        let mut metric = Metric::default();
        metric.set_histogram(histogram);
        self.push(name, labels, metric);
    }

    fn push(&mut self, name: Name, labels: &[&str], mut metric: Metric) {
        let names = CATALOG[name as usize].labels;
        debug_assert_eq!(names.len(), labels.len(), "{name:?}");
        let pairs = names.iter().zip(labels).map(|(&name, &value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        });
        metric.set_label(pairs.collect());
        self.0[name as usize].mut_metric().push(metric);
    }
}
