use std::collections::HashMap;

use super::heavy_hitters::Entry;
use super::*;

/// A sketch beside the truth.
#[derive(Default)]
struct Checked {
    sketch: Sketch<()>,
    truth: HashMap<Vec<u8>, Weight>,
}

impl Checked {
    fn add(&mut self, key: u64, bytes: u64) {
        let name = key.to_string().into_bytes();
        let weight = Weight { requests: 1, bytes };
        self.sketch.add(siphasher::sip::SipHasher13::new().hash(&name), &name, weight);
        let truth = self.truth.entry(name).or_default();
        *truth = truth.plus(weight);
    }

    fn entry(&self, key: u64) -> &Entry<()> {
        self.sketch.entries().find(|entry| entry.name == key.to_string().as_bytes()).unwrap()
    }

    /// Checks every bound, and starts the next round.
    fn end_round(&mut self) {
        let within = |low: Weight, high: Weight| low.max(high) == high;
        for entry in self.sketch.entries() {
            let truth = self.truth.remove(&entry.name).unwrap();
            assert!(within(entry.weight, truth) && within(truth, entry.at_most()), "{entry:?}");
        }
        let floor = self.sketch.floor();
        assert!(self.truth.drain().all(|(_, truth)| within(truth, floor)));
        self.sketch.next_round(|_| {});
    }
}

#[test]
fn is_exact_while_every_key_fits() {
    let mut checked = Checked::default();
    (0..12_000).for_each(|request| checked.add(request % 4000, 10));
    assert_eq!(checked.sketch.floor(), Weight::default());
    assert_eq!(checked.sketch.entries().count(), 4000);
    let exact = Weight { requests: 3, bytes: 30 };
    assert!(checked.sketch.entries().all(|e| e.weight == exact && e.at_most() == exact));
}

#[test]
fn bounds_hold_in_every_round() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut checked = Checked::default();
    for keys in [1e3, 1e4, 1e6, 1e4, 1e9_f64] {
        for _ in 0..40_000 {
            checked.add(keys.powf(random.f64()) as u64, 1 << random.u32(0..20));
        }
        checked.end_round();
    }
}

#[test]
fn finds_latecomers_by_either_measure() {
    let mut checked = Checked::default();
    for request in 0..100_000 {
        checked.add(1000 + request, 100);
        if request >= 50_000 && request % 100 == 0 {
            checked.add(1, 20);
        }
        if request >= 50_000 && request % 10_000 == 0 {
            checked.add(2, 500_000);
        }
    }
    assert!(checked.entry(1).weight.requests >= 490);
    assert_eq!(checked.entry(2).weight, Weight { requests: 5, bytes: 2_500_000 });
    assert!(checked.sketch.floor().requests < 50);
    assert!(checked.sketch.entries().filter(|entry| entry.stands_out()).count() < 10);
    checked.end_round();
}

#[test]
fn keys_of_a_busier_past_do_not_hide_a_new_one() {
    let mut checked = Checked::default();
    (0..150_000).for_each(|request| checked.add(10 + request % 3000, 100));
    checked.end_round();
    for request in 0..10_000 {
        checked.add(if request % 500 == 0 { 1 } else { 10_000 + request }, 100);
    }
    assert_eq!(checked.entry(1).weight.requests, 20);
    checked.end_round();
}

#[test]
fn few_keeps_the_leaders_exact_and_lets_a_new_one_in() {
    let mut few = FrequentItems::default();
    (0..100).for_each(|_| few.add(0));
    (1..50).for_each(|item| few.add(item));
    (0..60).for_each(|_| few.add(77));
    let ranked: Vec<_> = few.ranked().collect();
    assert!(matches!(ranked[..], [(0, 100), (77, 59 | 60), ..]), "{ranked:?}");
}

#[test]
fn keys_that_pick_the_same_cell_are_counted_apart_in_every_round() {
    let (mut sketch, weight) = (Sketch::<()>::default(), Weight { requests: 1, bytes: 1 });
    for _ in 0..2 {
        // Such small hashes share one cell and the same bits of its filter.
        for hash in 2..6 {
            (0..hash).for_each(|_| _ = sketch.add(hash, b"key", weight));
        }
        let counts = sketch.entries().map(|entry| (entry.hash, entry.weight.requests));
        assert_eq!(Vec::from_iter(counts), [(5, 5), (4, 4), (3, 3), (2, 2)]);
        assert!(sketch.get_mut(6).is_none());
        sketch.next_round(|_| {});
    }
}
