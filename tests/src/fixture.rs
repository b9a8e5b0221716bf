//! A project to run commands in.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

use crate::{Report, Run, repository, runner};

/// What the surroundings of a test run must not change.
const CLEARED: [&str; 7] = [
    "CARGO_TERM_COLOR",
    "CLICOLOR_FORCE",
    "GITHUB_STEP_SUMMARY",
    "NEXTEST_RUN_ID",
    "NO_COLOR",
    "RUST_BACKTRACE",
    "RUST_TEST_THREADS",
];

pub struct Fixture {
    pub root: PathBuf,
    variables: Vec<(OsString, OsString)>,
    _scratch: Option<TempDir>,
}

impl Fixture {
    /// `fixtures/NAME`, in place. Tests share it, so write nothing there.
    pub fn new(name: &str) -> Self {
        Self::at(repository("fixtures").join(name), None)
    }

    /// An empty folder, outside this repository, that lasts as long as the value.
    pub fn scratch() -> Self {
        let scratch = TempDir::with_prefix("leak-").unwrap();
        let root = scratch.path().canonicalize().unwrap().join("a prójèct");
        fs::create_dir(&root).unwrap();
        Self::at(root, Some(scratch))
    }

    /// A scratch library that depends on `leak-test`. Builds are shared, so give each its own name.
    pub fn package(name: &str, source: &str) -> Self {
        let fixture = Self::scratch();
        fixture.add_package(".", name, source);
        // So that resolving needs no network.
        fs::copy(repository("Cargo.lock"), fixture.path("Cargo.lock")).unwrap();
        fixture
    }

    /// Writes such a library into a folder. `[dev-dependencies]` is its manifest's last table.
    pub fn add_package(&self, folder: &str, name: &str, source: &str) {
        let leak_test = serde_json::json!(repository("leak-test"));
        let manifest = format!(
            "[package]\nname = \"{name}\"\nversion = \"0.0.0\"\nedition = \"2024\"\n\n\
             [dev-dependencies]\nleak-test = {{ path = {leak_test} }}\n"
        );
        self.write(&format!("{folder}/Cargo.toml"), manifest);
        self.write(&format!("{folder}/src/lib.rs"), source);
    }

    /// A scratch workspace of packages that each have this many short checks, all different.
    pub fn with_many_checks(name: &str, packages: usize, checks: usize) -> Self {
        let fixture = Self::scratch();
        fixture.write("Cargo.toml", "[workspace]\nresolver = \"3\"\nmembers = [\"crates/*\"]\n");
        fs::copy(repository("Cargo.lock"), fixture.path("Cargo.lock")).unwrap();
        let functions = (0..checks).map(|index| {
            format!(
                "#[leak_test::contract]\nfn f{index}(#[secret] key: [u32; 8], start: u32) -> u32 {{\n    \
                 key.iter().fold(start, |sum, word| (sum ^ word).rotate_left(5).wrapping_add({index}))\n}}\n"
            )
        });
        let source = format!("#![cfg(test)]\n{}", String::from_iter(functions));
        for index in 0..packages {
            fixture.add_package(&format!("crates/{index}"), &format!("{name}{index}"), &source);
        }
        fixture
    }

    fn at(root: PathBuf, scratch: Option<TempDir>) -> Self {
        let path = env::var_os("PATH").unwrap_or_default();
        let tools =
            ["rtl", "actionlint", "node"].map(|tool| repository(".tools").join(tool).join("bin"));
        let path = env::join_paths(tools.into_iter().chain(env::split_paths(&path))).unwrap();
        Self { root, variables: Vec::new(), _scratch: scratch }
            .with("PATH", path)
            .with("CARGO_LEAK", runner())
            .with("CARGO_TARGET_DIR", repository("target/fixtures"))
    }

    /// Sets a variable for every command.
    pub fn with(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn append(&self, path: &str, text: &str) {
        self.write(path, self.read(path) + text);
    }

    /// Replaces text that a file must have.
    #[track_caller]
    pub fn edit(&self, path: &str, from: &str, to: &str) {
        let text = self.read(path);
        assert!(text.contains(from), "{path} has no {from:?}:\n{text}");
        self.write(path, text.replace(from, to));
    }

    /// A program in this project, with arguments that are split as a shell splits them.
    pub fn command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(shlex::split(arguments).expect("a quote is not closed"));
        for name in CLEARED {
            command.env_remove(name);
        }
        command.current_dir(&self.root).envs(self.variables.clone()).stdin(Stdio::null());
        command
    }

    /// Runs `cargo leak ARGUMENTS`.
    pub fn leak(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(runner(), &format!("leak {arguments}")))
    }

    /// Runs `cargo ARGUMENTS`.
    pub fn cargo(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(env!("CARGO"), arguments))
    }

    /// Runs `cargo leak test ARGUMENTS`, and reads its report.
    #[track_caller]
    pub fn test(&self, arguments: &str) -> (Run, Report) {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("report.json");
        let quoted = shlex::try_quote(path.to_str().unwrap()).unwrap();
        let run = self.leak(&format!("test --report {quoted} {arguments}"));
        let json = fs::read_to_string(path).unwrap_or_else(|_| panic!("no report from {run}"));
        (run, Report::parse(&json))
    }
}
