//! Asks the CPU to load memory that will be read soon.
//!
//! The kernel's work for each request pushes keyweir's tables out of the CPU's cache, and waiting for
//! them to come back is most of the cost of counting. A prefetch starts that load and does not wait.

const CACHE_LINE: usize = 64;
const NEAREST_CACHE: i32 = 0;

#[inline(always)]
pub fn prefetch<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    for offset in (0..size_of::<T>()).step_by(CACHE_LINE) {
        branches::prefetch_read_data::<_, NEAREST_CACHE>(start.wrapping_add(offset));
    }
}
