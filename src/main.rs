//! The `collab` command.

fn main() -> std::process::ExitCode {
    harness_collab::cli::main()
}
