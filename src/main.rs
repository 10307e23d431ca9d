//! The `keyweir` binary.

fn main() -> std::process::ExitCode {
    keyweir::cli::main()
}
