//! The `keyweir` binary.

/// glibc keeps freed pages that lie below a live one, so a burst would stay resident for ever.
/// jemalloc's background thread gives them back within about ten seconds, even when all is idle.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    // Huge pages would round each arena up to 2 MiB. A sandbox that refuses this costs only that.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    keyweir::cli::main()
}
