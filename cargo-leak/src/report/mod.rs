//! The report of a run. `--report` writes it as JSON, and every other output is made from it.

mod github;
mod html;
mod junit;
mod outputs;
mod sarif;
mod sources;
pub mod text;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use leak_check::{Bits, Evidence, Exhibit, Verdict};
use serde::{Deserialize, Serialize};

pub use self::outputs::Outputs;
pub use self::sources::Sources;
use crate::filter::Partition;
use crate::{Status, console, files};

pub const SCHEMA: i64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub schema: i64,
    /// cargo-leak's.
    pub version: String,
    pub seed: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// Where the workspace lies within its Git repository, such as `crypto/`. Empty at the top.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub workspace: String,
    /// Sorted by name.
    pub checks: Vec<Check>,
}

/// Which part of a run a report is.
#[derive(Serialize, Deserialize)]
pub struct Shard {
    #[serde(flatten)]
    pub partition: Partition,
    /// How many checks all the shards have together.
    pub total: usize,
    /// A hash of their names.
    pub plan: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub kind: String,
    pub verdict: Verdict,
    /// Whether its test passed, or was ignored.
    pub ok: bool,
    pub evidence: Option<Evidence>,
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits: Option<Bits>,
    pub findings: Vec<Finding>,
    /// Whether the baseline has exactly these findings.
    #[serde(default)]
    pub accepted: bool,
    /// How it differs from its entry in the baseline, as a diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline_diff: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expect_leak: bool,
    /// Whether `#[ignore]`, and not this machine, made it `skipped`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
    /// How many findings its allowances accepted.
    #[serde(default)]
    pub allowed: usize,
    #[serde(default)]
    pub reason: Option<String>,
    /// The lines that `reason` is about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What was checked.
    #[serde(default)]
    pub setting: BTreeMap<String, String>,
    #[serde(default)]
    pub declared: Site,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exhibits: Vec<Exhibit>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub kind: String,
    pub subject: String,
    #[serde(flatten)]
    pub site: Site,
    pub speculative: bool,
    pub message: String,
    pub detail: String,
    /// Whether the baseline has it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
    /// The call chain, innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<Frame>,
    pub notes: Vec<String>,
    pub help: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exhibits: Vec<Exhibit>,
}

/// A place in the source, if it is known.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    pub file: Option<String>,
    /// From 1; 0 where the line table gives none.
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    /// Whether the file is outside the workspace.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub external: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Excerpt>,
}

/// The lines around a site, so that a report can be shown without the sources.
#[derive(Clone, Serialize, Deserialize)]
pub struct Excerpt {
    pub first_line: u32,
    pub lines: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Label {
    #[serde(flatten)]
    pub site: Site,
    pub text: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    #[serde(flatten)]
    pub site: Site,
    pub inlined: bool,
}

impl Site {
    /// `FILE:LINE`.
    pub fn place(&self) -> Option<String> {
        let file = self.file.as_ref()?;
        Some(
            self.line
                .filter(|&line| line > 0)
                .map_or(file.clone(), |line| format!("{file}:{line}")),
        )
    }

    /// The text of its line.
    pub fn text(&self) -> Option<&str> {
        let source = self.source.as_ref()?;
        source.lines.get(self.line?.checked_sub(source.first_line)? as usize).map(String::as_str)
    }
}

impl Finding {
    /// Where to point in the user's own files: its site, or else its innermost caller there.
    pub fn own_site(&self) -> Option<&Site> {
        let mut sites = [&self.site].into_iter().chain(self.frames.iter().map(|frame| &frame.site));
        sites.find(|site| site.file.is_some() && !site.external)
    }

    /// One line that says what leaks, and where.
    pub fn headline(&self) -> String {
        let at = self.site.place().map(|place| format!(" at {place}")).unwrap_or_default();
        format!("{} in `{}`{at}: {}", self.kind, self.subject, self.message)
    }
}

impl Check {
    /// Whether this machine could not run it.
    pub fn is_unavailable(&self) -> bool {
        self.verdict == Verdict::Skipped && !self.ignored
    }

    /// A few words for its result: `holds (all-inputs)`, `violated (accepted)`.
    pub fn result(&self) -> String {
        let remarks = [
            self.evidence.map(|evidence| evidence.name().into()),
            self.bits.map(text::bits),
            (self.allowed > 0).then(|| format!("{} allowed", self.allowed)),
            self.accepted.then(|| "accepted".into()),
            self.expect_leak.then(|| "a control".into()),
        ];
        match Vec::from_iter(remarks.into_iter().flatten()).join(", ") {
            remarks if remarks.is_empty() => self.verdict.name().into(),
            remarks => format!("{} ({remarks})", self.verdict.name()),
        }
    }

    /// Why its test failed, where no finding says so.
    pub fn complaint(&self) -> Option<String> {
        let fixed = self.baseline_diff.is_some() && self.findings.iter().all(|f| f.accepted);
        match self.verdict {
            _ if self.reason.is_some() => self.reason.clone(),
            Verdict::Holds if self.expect_leak => {
                Some("a control must leak, and this does not".into())
            }
            _ if fixed => Some("its entry in the baseline is out of date".into()),
            Verdict::Violated if self.findings.is_empty() => Some(self.result()),
            _ => None,
        }
    }
}

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        files::read_json(path, "schema", SCHEMA)
    }

    /// The exit status of the run.
    pub fn status(&self) -> Status {
        let mut tried = self.checks.iter().filter(|check| !check.ignored).peekable();
        // A shard may hold only such checks; the merged report decides.
        if self.shard.is_none() && tried.peek().is_some() && tried.all(Check::is_unavailable) {
            let advice = "`cargo leak doctor` says what it lacks";
            console::error(&anyhow::anyhow!(
                "this machine can run none of the selected checks; {advice}"
            ));
            Status::CouldNotRun
        } else if self.checks.iter().all(|check| check.ok) {
            Status::Passed
        } else {
            Status::Failed
        }
    }
}
