//! What a command printed, and what it reported.

use std::fmt;
use std::process::{Command, Output};

use serde::Deserialize;
use serde_json::Value;

/// A command that has ended. Each assertion that fails shows all of its output.
pub struct Run {
    command: String,
    /// Nothing, if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let shown = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
        let output = command.output().unwrap_or_else(|error| panic!("`{shown}`: {error}"));
        Self { command: shown, ..output.into() }
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts that either stream has this text.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.has(text), "no {text:?} in {self}");
        self
    }

    #[track_caller]
    pub fn omits(&self, text: &str) -> &Self {
        assert!(!self.has(text), "{text:?} is in {self}");
        self
    }

    pub fn has(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// The names that `--list` printed.
    #[track_caller]
    pub fn listed(&self) -> Vec<&str> {
        self.exits(0).stdout.lines().filter_map(|line| line.strip_suffix(": test")).collect()
    }

    /// What libtest printed under `---- NAME ----`, which is nothing for a quiet pass.
    pub fn section(&self, name: &str) -> &str {
        let Some((_, rest)) = self.stdout.split_once(&format!("---- {name} ----\n")) else {
            return "";
        };
        let ends = ["\n---- ", "\nfailures:\n", "\nevidence: "].map(|end| rest.find(end));
        rest[..ends.into_iter().flatten().min().unwrap_or(rest.len())].trim_end()
    }
}

impl From<Output> for Run {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(String::from_utf8_lossy_owned);
        Self { command: String::new(), code: status.code(), stdout, stderr }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, code, stdout, stderr } = self;
        write!(f, "`{command}`, exit {code:?}\n--- stdout\n{stdout}\n--- stderr\n{stderr}")
    }
}

/// `--report`, read as an outside program would.
#[derive(Debug, Deserialize)]
pub struct Report {
    pub checks: Vec<Check>,
    /// All of it.
    #[serde(skip)]
    pub json: Value,
}

#[derive(Debug, Deserialize)]
pub struct Check {
    pub name: String,
    pub kind: String,
    pub verdict: String,
    pub ok: bool,
    pub evidence: Option<String>,
    pub seconds: f64,
    pub findings: Vec<Finding>,
    /// The other fields.
    #[serde(flatten)]
    pub json: Value,
}

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub subject: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub speculative: bool,
    /// The other fields.
    #[serde(flatten)]
    pub json: Value,
}

impl Report {
    pub fn parse(json: &str) -> Self {
        let json: Value = serde_json::from_str(json).unwrap();
        assert_eq!(json["schema"], 1);
        Self { checks: Self::deserialize(&json).unwrap().checks, json }
    }

    /// The one check whose name contains this.
    #[track_caller]
    pub fn check(&self, part: &str) -> &Check {
        let found = Vec::from_iter(self.checks.iter().filter(|check| check.name.contains(part)));
        let names = Vec::from_iter(self.checks.iter().map(|check| &check.name));
        assert_eq!(found.len(), 1, "{part:?} is not in exactly one of {names:#?}");
        found[0]
    }
}

impl Check {
    /// Its evidence if it holds, and otherwise its verdict.
    pub fn result(&self) -> &str {
        self.evidence.as_deref().unwrap_or(&self.verdict)
    }

    /// Each finding as `KIND FILE:LINE`.
    pub fn sites(&self) -> Vec<String> {
        let site = |Finding { kind, file, line, .. }: &Finding| {
            format!("{kind} {}:{}", file.as_deref().unwrap_or("?"), line.unwrap_or(0))
        };
        self.findings.iter().map(site).collect()
    }
}
