//! The flags that are handed on to Cargo, and opt-levels.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What to build. A witness stores those flags that name no path.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "What to build, as in Cargo")]
#[group(id = "cargo")]
pub struct Flags {
    /// Check this package
    #[arg(short, long, value_name = "SPEC")]
    pub package: Vec<String>,
    /// Check every package in the workspace
    #[arg(long, alias = "all")]
    pub workspace: bool,
    /// Leave this package out of --workspace
    #[arg(long, value_name = "SPEC")]
    pub exclude: Vec<String>,
    #[command(flatten)]
    pub targets: Targets,
    /// Activate these features
    #[arg(short = 'F', long)]
    pub features: Vec<String>,
    /// Activate all features
    #[arg(long)]
    pub all_features: bool,
    /// Do not activate the `default` feature
    #[arg(long)]
    pub no_default_features: bool,
    /// Build with this profile [default: release]
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    #[arg(short, long, hide = true, conflicts_with = "profile")]
    pub release: bool,
    /// Build for this x86-64 Linux target [default: the host]
    #[arg(long, value_name = "TUPLE")]
    pub target: Option<String>,
    /// Build under DIR/leak
    #[arg(long, value_name = "DIR")]
    #[serde(skip)]
    pub target_dir: Option<PathBuf>,
    /// The Cargo.toml, or a leak.toml that stands alone
    #[arg(short, long, value_name = "PATH")]
    #[serde(skip)]
    pub manifest_path: Option<PathBuf>,
    /// Override a value of Cargo's configuration
    #[arg(long, value_name = "KEY=VALUE|PATH")]
    #[serde(skip)]
    pub config: Vec<String>,
    /// Run this many compilers at once
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    #[serde(skip)]
    pub jobs: Option<String>,
    /// Fail if Cargo.lock would change
    #[arg(long)]
    pub locked: bool,
    /// Do not use the network
    #[arg(long)]
    pub offline: bool,
    /// Both --locked and --offline
    #[arg(long)]
    pub frozen: bool,
    #[arg(long, hide = true)]
    pub ignore_rust_version: bool,
    /// Show the commands that Cargo runs
    #[arg(short, long, action = clap::ArgAction::Count)]
    #[serde(skip)]
    pub verbose: u8,
}

/// Which of a package's targets to build. With none named, all that have tests.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Targets {
    /// Only the library's unit tests
    #[arg(long)]
    pub lib: bool,
    /// Only this binary's unit tests
    #[arg(long, value_name = "NAME")]
    pub bin: Vec<String>,
    /// Only this integration test
    #[arg(long, value_name = "NAME")]
    pub test: Vec<String>,
    #[arg(long, hide = true)]
    pub example: Vec<String>,
    #[arg(long, hide = true)]
    pub bench: Vec<String>,
    #[arg(long, hide = true)]
    pub bins: bool,
    #[arg(long, hide = true)]
    pub tests: bool,
    #[arg(long, hide = true)]
    pub examples: bool,
    #[arg(long, hide = true)]
    pub benches: bool,
    /// Examples and benchmarks too
    #[arg(long)]
    pub all_targets: bool,
}

/// A command line under construction.
#[derive(Default)]
pub struct Arguments(pub Vec<OsString>);

impl Arguments {
    pub fn switches<const N: usize>(&mut self, switches: [(&str, bool); N]) {
        self.0.extend(switches.into_iter().filter(|(_, on)| *on).map(|(name, _)| name.into()));
    }

    pub fn each(&mut self, name: &str, values: impl IntoIterator<Item = impl Into<OsString>>) {
        for value in values {
            let mut argument = OsString::from(format!("{name}="));
            argument.push(value.into());
            self.0.push(argument);
        }
    }
}

impl Flags {
    /// Those that every Cargo command takes.
    pub fn common(&self) -> Arguments {
        let mut arguments = Arguments::default();
        let manifest = self.manifest_path.as_ref().map(|path| match path.ends_with("leak.toml") {
            true => path.with_file_name("Cargo.toml"),
            false => path.clone(),
        });
        arguments.each("--manifest-path", manifest);
        arguments.each("--config", &self.config);
        arguments.switches([
            ("--locked", self.locked),
            ("--offline", self.offline),
            ("--frozen", self.frozen),
        ]);
        arguments
    }

    /// Those that build these targets of the selected packages.
    pub fn build(&self, targets: &Targets) -> Arguments {
        let mut arguments = self.common();
        arguments.each("--package", &self.package);
        arguments.each("--exclude", &self.exclude);
        arguments.each("--features", &self.features);
        arguments.each("--jobs", &self.jobs);
        arguments.each("--bin", &targets.bin);
        arguments.each("--test", &targets.test);
        arguments.each("--example", &targets.example);
        arguments.each("--bench", &targets.bench);
        arguments.switches([
            ("--workspace", self.workspace),
            ("--all-features", self.all_features),
            ("--no-default-features", self.no_default_features),
            ("--ignore-rust-version", self.ignore_rust_version),
            ("--verbose", self.verbose > 0),
            ("--verbose", self.verbose > 1),
            ("--lib", targets.lib),
            ("--bins", targets.bins),
            ("--tests", targets.tests || *targets == Targets::default()),
            ("--examples", targets.examples),
            ("--benches", targets.benches),
            ("--all-targets", targets.all_targets),
        ]);
        arguments
    }
}

/// One of rustc's optimisation levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "String")]
pub struct OptLevel(char);

impl FromStr for OptLevel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(level @ ('0'..='3' | 's' | 'z')) => Ok(Self(level)),
            _ => Err(format!("unknown opt-level `{text}`; expected 0, 1, 2, 3, \"s\" or \"z\"")),
        }
    }
}

impl TryFrom<toml::Value> for OptLevel {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl From<OptLevel> for String {
    fn from(level: OptLevel) -> Self {
        level.to_string()
    }
}

impl fmt::Display for OptLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl OptLevel {
    /// As a profile spells it.
    pub fn toml(self) -> String {
        if self.0.is_ascii_digit() { self.to_string() } else { format!("'{self}'") }
    }
}
