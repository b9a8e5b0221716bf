//! Calls `cargo-leak` from an ordinary test.

use std::env;
use std::io::Write;
use std::process::{self, Command, ExitCode, Stdio};
use std::sync::LazyLock;
use std::time::SystemTime;

use crate::record::VERSION;

/// Bounds on what an observer learns, from [`measure!`](crate::measure).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leak {
    lower: f64,
    upper: f64,
}

impl Leak {
    /// At least this many bits leak: there are secrets that show it.
    pub fn lower_bits(self) -> f64 {
        self.lower
    }

    /// At most this many bits leak, for any public input.
    pub fn upper_bits(self) -> f64 {
        self.upper
    }
}

/// The test target that is running, so that the runner can build it as it ships.
pub struct Origin {
    pub manifest: Option<&'static str>,
    pub krate: &'static str,
    /// Whether it is a binary's unit tests, or an integration test.
    pub target: &'static str,
    /// Separated by commas.
    pub features: &'static str,
}

/// The test of a function's attribute at `index`.
#[track_caller]
pub fn test(origin: &Origin, function: &str, index: usize) {
    ask(origin, function, &["--attribute", &index.to_string()]);
}

/// `assert_contract!` and `assert_leak!`.
#[track_caller]
pub fn assert<F>(origin: &Origin, _function: &F, check: &str, max_bits: Option<f64>) {
    let bits = max_bits.map(|bits| format!("--max-bits={bits}"));
    let arguments: Vec<_> = ["--check", check].into_iter().chain(bits.as_deref()).collect();
    ask(origin, std::any::type_name::<F>(), &arguments);
}

/// `measure!`. Returns nothing if the check was skipped.
#[track_caller]
pub fn measure<F>(origin: &Origin, _function: &F, check: &str) -> Option<Leak> {
    let answer = ask(origin, std::any::type_name::<F>(), &["--check", check, "--measure"])?;
    let bits = answer.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>();
    let Ok(&[lower, upper]) = bits.as_deref() else {
        panic!("cargo-leak gave no bounds, but {answer:?}");
    };
    Some(Leak { lower, upper })
}

/// What a test returns early when its measurement was skipped.
#[track_caller]
pub fn skip<R>() -> R {
    assert!(
        std::any::type_name::<R>() == "()",
        "the measurement was skipped, and `measure!` can end only a function that returns `()`"
    );
    // SAFETY: `R` is `()`.
    unsafe { std::mem::zeroed() }
}

/// The body of [`main!`](crate::main).
pub fn declared(manifest: &str) -> ExitCode {
    let Some(mut runner) = runner("__declared") else { return ExitCode::SUCCESS };
    match runner.args(["--manifest-path", manifest]).args(env::args_os().skip(1)).status() {
        Ok(status) if status.success() => ExitCode::SUCCESS,
        Ok(status) => ExitCode::from(status.code().map_or(101, |code| code as u8)),
        Err(error) => {
            eprintln!("error: {}", missing(&runner, &error));
            ExitCode::from(2)
        }
    }
}

/// The runner's command, unless checks are switched off.
fn runner(subcommand: &str) -> Option<Command> {
    let program = env::var_os("CARGO_LEAK").filter(|program| !program.is_empty());
    if program.as_ref().is_some_and(|program| program.eq_ignore_ascii_case("off")) {
        eprintln!("skipped: CARGO_LEAK=off");
        return None;
    }
    let mut command = Command::new(program.unwrap_or("cargo-leak".into()));
    command.arg(subcommand).arg(format!("--protocol={VERSION}")).stdin(Stdio::null());
    Some(command)
}

fn missing(runner: &Command, error: &std::io::Error) -> String {
    format!(
        "cannot run `{}`: {error}\n\
         Install it with `cargo install cargo-leak`, set CARGO_LEAK to its path, \
         or set CARGO_LEAK=off to skip these checks.",
        runner.get_program().display()
    )
}

/// Names this run of the tests. Within one, the runner asks Cargo for each build only once.
static RUN: LazyLock<String> = LazyLock::new(|| {
    env::var("NEXTEST_RUN_ID")
        .unwrap_or_else(|_| format!("{} {:?}", process::id(), SystemTime::now()))
});

/// What the runner prints first for a check that passed. Any program can exit with 0.
const PASSED: &str = "passed\n";
/// The runner's exit status for a check that this machine cannot run.
const SKIPPED: i32 = 3;

/// Runs a check, and panics unless it passes. Returns the runner's answer, unless it was skipped.
#[track_caller]
fn ask(origin: &Origin, function: &str, arguments: &[&str]) -> Option<String> {
    if !crate::request::CHECKABLE {
        eprintln!("skipped: code checks need x86-64 Linux");
        return None;
    }
    let mut runner = runner("__one")?;
    let manifest = origin.manifest.expect("cargo-leak checks only what Cargo builds");
    runner.args(["--manifest-path", manifest, "--crate", origin.krate, "--kind", origin.target]);
    runner.args(["--features", origin.features, "--run", &RUN, "--function", function]);
    if let Ok(caller) = env::current_exe() {
        runner.arg("--caller").arg(caller);
    }
    let output = match runner.args(arguments).output() {
        Ok(output) => output,
        Err(error) => panic!("{}", missing(&runner, &error)),
    };
    let said = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => {
            print!("{said}");
            let answer =
                str::from_utf8(&output.stdout).ok().and_then(|all| all.strip_prefix(PASSED));
            let program = runner.get_program().display();
            Some(answer.unwrap_or_else(|| panic!("`{program}` gave no verdict")).into())
        }
        Some(SKIPPED) => {
            // Past the test's capture: libtest cannot ignore a test once it runs.
            let _ = std::io::stderr().write_all(said.as_bytes());
            None
        }
        Some(_) => panic!("\n{said}"),
        None => panic!("cargo-leak ended with {}\n{said}", output.status),
    }
}
