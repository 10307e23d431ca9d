//! Asks the CPU to load memory that will be read soon.
//!
//! The kernel's work for each request pushes keyweir's tables out of the CPU's cache, and waiting for
//! them to come back is most of the cost of counting. A prefetch starts that load and does not wait.

const CACHE_LINE: usize = 64;
const NEAREST_CACHE: i32 = 0;

#[inline(always)]
pub fn prefetch<T>(value: &T) {
    prefetch_at(value);
}

/// The same for a place that may hold no value yet. A prefetch never faults, so any address will do.
#[inline(always)]
pub fn prefetch_at<T>(address: *const T) {
    // A value that starts inside a line can end in one more line than its size alone would take.
    let last = size_of::<T>().saturating_sub(align_of::<T>());
    let load = |offset| {
        branches::prefetch_read_data::<u8, NEAREST_CACHE>(address.cast::<u8>().wrapping_add(offset))
    };
    (0..last).step_by(CACHE_LINE).for_each(load);
    load(last);
}
