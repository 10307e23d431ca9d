//! Merges and trims lists of rows.
//!
//! Rows with the same id add up. A list that has been trimmed keeps a *floor*: the most that a row
//! which was dropped can have had. When two lists are merged, a row that only one of them has gets
//! the other's floor added to its *error*, so its true count stays within known bounds.

use std::cmp::Reverse;
use std::hash::Hash;

use ahash::HashMap;

/// A row of a list in which rows with the same id add up.
pub(crate) trait Row: Clone {
    fn id(&self) -> impl Eq + Hash + use<Self>;

    fn absorb(&mut self, other: &Self);
}

/// Adds each of `more` to the row with its id, or appends it.
pub(crate) fn merge_rows<R: Row>(rows: &mut Vec<R>, more: &[R]) {
    let mut places: HashMap<_, _> = rows.iter().map(R::id).zip(0..).collect();
    for row in more {
        let place = *places.entry(row.id()).or_insert(rows.len());
        match rows.get_mut(place) {
            Some(same) => same.absorb(row),
            None => rows.push(row.clone()),
        }
    }
}

/// As [`merge_rows`], for two lists with floors. `add_error` adds a floor to a row's error.
pub(super) fn merge_with_floors<R: Row, F: Copy>(
    (rows, our_floor): (&mut Vec<R>, F),
    (more, their_floor): (&[R], F),
    add_error: fn(&mut R, F),
) {
    let mut theirs: HashMap<_, _> = more.iter().map(|row| (row.id(), row)).collect();
    for row in rows.iter_mut() {
        match theirs.remove(&row.id()) {
            Some(same) => row.absorb(same),
            None => add_error(row, their_floor),
        }
    }
    for mut row in more.iter().filter(|row| theirs.contains_key(&row.id())).cloned() {
        add_error(&mut row, our_floor);
        rows.push(row);
    }
}

/// As [`merge_rows`], for the short lists inside a row. It keeps the largest few.
pub(super) fn merge_short<R: Row>(rows: &mut Vec<R>, more: &[R], by: fn(&R) -> u64) {
    const KEPT: usize = 8;
    for row in more {
        match rows.iter_mut().find(|same| same.id() == row.id()) {
            Some(same) => same.absorb(row),
            None => rows.push(row.clone()),
        }
    }
    keep_top(rows, KEPT, by);
}

/// Keeps the `count` largest rows, in falling order, and returns the others.
pub(super) fn keep_top<R, M: Ord>(rows: &mut Vec<R>, count: usize, by: fn(&R) -> M) -> Vec<R> {
    rows.sort_by_cached_key(|row| Reverse(by(row)));
    let rest = rows.split_off(count.min(rows.len()));
    rows.shrink_to_fit();
    rest
}

/// How many rows to keep by a measure, and the measure.
pub(super) type Ranking<R> = (usize, fn(&R) -> u64);

/// Keeps the rows that lead any of the rankings, in falling order of the first ranking, and returns
/// the others.
pub(super) fn keep_leaders<R>(rows: &mut Vec<R>, rankings: &[Ranking<R>]) -> Vec<R> {
    let Some(&(_, first)) = rankings.first() else { return std::mem::take(rows) };
    rows.sort_by_cached_key(|row| Reverse(first(row)));
    let mut leads = vec![false; rows.len()];
    for &(count, by) in rankings {
        // Ties go to the earlier row, so that rankings which cannot tell rows apart agree.
        let mut order: Vec<_> = rows.iter().map(|row| Reverse(by(row))).zip(0..).collect();
        order.sort_unstable();
        order.into_iter().take(count).for_each(|(_, place): (_, usize)| leads[place] = true);
    }
    let mut leads = leads.into_iter();
    let others = rows.extract_if(.., |_| leads.next() == Some(false)).collect();
    rows.shrink_to_fit();
    others
}
