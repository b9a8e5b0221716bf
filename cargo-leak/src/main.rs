fn main() -> std::process::ExitCode {
    cargo_leak::main()
}
