//! Learns what each kind of request costs from rounds that held several kinds.
//!
//! A saturated Redis answers several requests at once, which shows only the sum of their times. But
//! the mix changes from round to round. If A and B take 25 ms together, and A and C take 21 ms, and
//! B and C take 6 ms, then C costs 1 ms. So the costs are fitted to the latest rounds: each step
//! scales a cost by how much longer than predicted its rounds were. This is the multiplicative
//! update of non-negative least squares, on logarithms because noise grows with a round's length.
//!
//! Kinds that only ever run together get the same steps, so the fit cannot tell them apart. Times
//! are in microseconds.

use std::collections::VecDeque;

use ahash::HashMap;

/// The rounds that are kept have at most this many members in all.
const MAX_MEMBERS: usize = 512;
/// The fit takes one step for each so many microseconds that Redis was busy, which bounds its work.
const MICROS_PER_STEP: u64 = 4_000;
const MAX_STEPS: u64 = 8;
/// A round counts as at most this much longer or shorter than predicted, as natural logarithms.
/// Noise mostly makes a round longer, so a short one is believed more.
const MAX_LONGER: f32 = 0.3;
const MAX_SHORTER: f32 = 1.0;
/// A usual run takes up to this many times as long as the quickest.
const SPREAD: f32 = 2.0;
/// The most by which one round raises a ceiling, as a fraction.
const CEILING_RISE: f32 = 0.2;
const LEAST_COST: f32 = 5.0;

/// The requests of one kind in one round.
#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    pub kind: u64,
    pub count: u32,
    /// What one of them is taken to cost if the kind is in none of the kept rounds.
    pub guess: u64,
}

/// What one request of a kind costs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub likely: u64,
    /// Unlike `likely`, this rests on the lengths of whole rounds, and not on their division.
    pub at_most: u64,
}

#[derive(Debug)]
struct Round {
    length: f32,
    /// Places in [`Mix::kinds`], with counts.
    members: Vec<(usize, f32)>,
}

#[derive(Debug)]
struct Kind {
    id: u64,
    cost: f32,
    /// A kind costs no more than a round that held it. This is its second shortest round, because
    /// the shortest may have been measured wrongly. Both rise slowly, to forget old rounds.
    ceiling: f32,
    shortest: f32,
    /// In how many of the kept rounds it is. At 0 its place is free.
    rounds: usize,
}

/// The latest rounds of one server, and the costs that explain them best.
#[derive(Debug, Default)]
pub(super) struct Mix {
    rounds: VecDeque<Round>,
    members: usize,
    kinds: Vec<Kind>,
    places: HashMap<u64, usize>,
    free: Vec<usize>,
    /// Redis's time in mixed rounds that has not paid for a step yet.
    credit: u64,
}

impl Mix {
    pub fn estimate(&self, kind: u64) -> Option<Estimate> {
        let Kind { cost, ceiling, .. } = self.kinds[*self.places.get(&kind)?];
        let at_most = ceiling * SPREAD;
        Some(Estimate { likely: cost.min(at_most) as u64, at_most: at_most as u64 })
    }

    /// `members` are of different kinds.
    pub fn record(&mut self, length: u64, members: &[Member]) {
        if members.is_empty() || members.len() > MAX_MEMBERS {
            return;
        }
        let placed = members.iter().map(|member| (self.place(member, length), member.count as f32));
        let round = Round { length: length.max(1) as f32, members: placed.collect() };
        self.rounds.push_back(round);
        self.members += members.len();
        while self.members > MAX_MEMBERS {
            self.forget_oldest();
        }
        // Only a mixed round needs the costs, so other traffic pays for no step.
        if members.len() > 1 {
            self.credit = self.credit.saturating_add(length);
            (0..MAX_STEPS.min(self.credit / MICROS_PER_STEP)).for_each(|_| self.step());
            self.credit %= MICROS_PER_STEP;
        }
    }

    fn place(&mut self, member: &Member, length: u64) -> usize {
        let place = *self.places.entry(member.kind).or_insert_with(|| {
            let cost = LEAST_COST.max(member.guess as f32);
            let kind = Kind {
                id: member.kind,
                cost,
                ceiling: f32::INFINITY,
                shortest: f32::INFINITY,
                rounds: 0,
            };
            let place = self.free.pop().unwrap_or(self.kinds.len());
            match self.kinds.get_mut(place) {
                Some(free) => *free = kind,
                None => self.kinds.push(kind),
            }
            place
        });
        let kind = &mut self.kinds[place];
        let each = LEAST_COST.max(length as f32 / member.count as f32);
        // A round in which the kind has a small part is no sign that it has become slower.
        let rise = 1.0 + CEILING_RISE * (kind.cost / each).min(1.0);
        let (shortest, ceiling) = (kind.shortest * rise, kind.ceiling * rise);
        kind.shortest = shortest.min(each);
        kind.ceiling = if kind.rounds == 0 { each } else { ceiling.min(each.max(shortest)) };
        kind.rounds += 1;
        place
    }

    fn forget_oldest(&mut self) {
        for (place, _) in self.rounds.pop_front().into_iter().flat_map(|round| round.members) {
            let kind = &mut self.kinds[place];
            kind.rounds -= 1;
            self.members -= 1;
            if kind.rounds == 0 {
                self.places.remove(&kind.id);
                self.free.push(place);
            }
        }
    }

    /// A round says more about a kind the larger the kind's share of it is.
    fn step(&mut self) {
        let mut sums = vec![(0.0, 0.0); self.kinds.len()];
        for Round { length, members } in &self.rounds {
            let time = |&(place, count): &(usize, f32)| self.kinds[place].cost * count;
            let predicted: f32 = members.iter().map(time).sum();
            let error = (length / predicted).ln().clamp(-MAX_SHORTER, MAX_LONGER);
            for member in members {
                let (share, (errors, shares)) = (time(member) / predicted, &mut sums[member.0]);
                *errors += share * error;
                *shares += share;
            }
        }
        for (kind, (errors, shares)) in self.kinds.iter_mut().zip(sums) {
            if shares > 0.0 {
                let cost = kind.cost * f32::exp(errors / shares);
                kind.cost = cost.min(kind.ceiling * SPREAD).max(LEAST_COST);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(kinds: &[u64]) -> Vec<Member> {
        kinds.iter().map(|&kind| Member { kind, count: 1, guess: 10_000 }).collect()
    }

    #[test]
    fn costs_are_learned_from_sums_alone() {
        let (mut mix, costs) = (Mix::default(), [20_000, 5_000, 1_000]);
        for pair in [[0, 1], [0, 2], [1, 2]].repeat(40) {
            mix.record(pair.iter().map(|&kind| costs[kind as usize]).sum(), &members(&pair));
        }
        for (kind, cost) in (0..).zip(costs) {
            let estimate = mix.estimate(kind).unwrap();
            assert!(estimate.likely.abs_diff(cost) < cost / 10, "{kind}: {estimate:?}");
        }
    }

    #[test]
    fn endless_new_kinds_take_bounded_memory() {
        let mut mix = Mix::default();
        (1..5_000).for_each(|kind| mix.record(100, &members(&[0, kind])));
        assert!(mix.kinds.len() <= MAX_MEMBERS && mix.places.len() <= MAX_MEMBERS);
        assert!(mix.estimate(1).is_none() && mix.estimate(0).is_some());
    }
}
