//! The `tidecell` command. It reaches the library only through its public API, like any embedder.

mod front;

fn main() -> std::process::ExitCode {
    tidecell::init();
    front::main()
}
