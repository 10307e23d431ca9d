//! Divides the time of one round among its suspects, and says whether the division is only a guess.
//!
//! Each suspect gets a part in proportion to what it likely costs. That cost comes from the
//! [`Mix`], unless the suspect's size tells it or the suspect is known to be cheap. Times are in
//! microseconds.

use super::mix::{Estimate, Member, Mix};

/// How much of a silence a suspect can account for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub usual: Option<u64>,
    /// Anything more is taken for noise, such as a wait for the processor.
    pub limit: u64,
    /// The limit for a part that is very slow, and so unlikely to be noise.
    pub very_slow_limit: u64,
    /// Requests of one kind are taken to cost the same. `None` if the cost needs no fitting.
    pub kind: Option<u64>,
    /// One finding names all the requests of a family. `None` if its size tells its cost.
    pub family: Option<u64>,
    /// Whether such requests have shown `usual` in rounds that no other could account for.
    pub is_confirmed: bool,
}

/// A suspect's part of a round, before any limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Part {
    pub micros: u64,
    /// Whether the suspects of other families cannot account for half of the round.
    pub is_alone: bool,
}

impl Claim {
    pub const UNKNOWN: Self = Self {
        usual: None,
        limit: u64::MAX,
        very_slow_limit: u64::MAX,
        kind: None,
        family: None,
        is_confirmed: false,
    };

    /// For a request whose size says what it typically costs. Its latency also holds the transfer,
    /// hence the low limit. A very large collection misses the processor's caches, and costs more.
    pub fn by_size(usual: u64) -> Self {
        let (limit, very_slow_limit) = (usual * 3 / 2, usual * 16);
        Self { usual: Some(usual), limit, very_slow_limit, ..Self::UNKNOWN }
    }

    /// For a request that the round says nothing about. It gets no more than its usual time.
    pub fn as_bystander(self) -> Self {
        Self { usual: self.usual.or(Some(0)), kind: None, ..self }
    }

    /// A request of a kind never seen before could have taken all of the time.
    fn usual_in(&self, total: u64) -> u64 {
        self.usual.unwrap_or(total).max(1)
    }
}

/// The part of each claim in a round that took `total`.
pub(super) fn divide(total: u64, claims: &[Claim], mix: &Mix) -> Vec<Part> {
    let estimate = |claim: &Claim| {
        let usual = claim.usual_in(total);
        let fitted = claim.kind.and_then(|kind| mix.estimate(kind));
        fitted.unwrap_or(Estimate { likely: usual, at_most: usual })
    };
    let estimates = Vec::from_iter(claims.iter().map(|claim| (claim.family, estimate(claim))));
    let Some(&(leader, _)) = estimates.iter().max_by_key(|(_, it)| it.likely) else {
        return Vec::new();
    };
    let all: f64 = estimates.iter().map(|(_, it)| it.likely as f64).sum();
    let others = estimates.iter().filter(|(family, _)| *family != leader).map(|(_, it)| it);
    // If the round took far longer than any of them ever has, the second test tells nothing.
    let leads = others.clone().map(|it| it.likely as f64).sum::<f64>() <= all / 3.0
        && others.map(|it| it.at_most).fold(0, u64::saturating_add) <= total / 2;
    let part = |&(family, estimate): &(_, Estimate)| Part {
        micros: (total as f64 * estimate.likely as f64 / all) as u64,
        is_alone: leads && family == leader,
    };
    estimates.iter().map(part).collect()
}

/// Teaches `mix` a round that took `total`.
pub(super) fn learn(total: u64, claims: &[Claim], mix: &mut Mix) {
    let known = claims.iter().filter(|claim| claim.kind.is_none());
    let rest = known.fold(total, |rest, claim| rest.saturating_sub(claim.usual_in(total)));
    // A small rest is mostly the error of the known costs.
    if rest < total / 2 {
        return;
    }
    let member =
        |claim: &Claim| Some(Member { kind: claim.kind?, count: 1, guess: claim.usual_in(total) });
    let mut members = Vec::from_iter(claims.iter().filter_map(member));
    members.sort_unstable_by_key(|member| member.kind);
    members.dedup_by(|next, kept| {
        kept.count += u32::from(next.kind == kept.kind);
        next.kind == kept.kind
    });
    mix.record(rest, &members);
}
