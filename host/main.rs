//! The `tidecell` command.

/// The system's takes a sixth of a quick call's time, and musl's far more.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tidecell::init();
    tidecell_cli::main()
}
