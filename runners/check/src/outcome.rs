//! The result of one check.

use serde::{Deserialize, Serialize};

use crate::Finding;

/// What a check concluded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The property was shown, with some [`Evidence`].
    Holds,
    /// A witness against the property was found and replayed.
    Violated,
    /// Neither was shown.
    Inconclusive,
    /// The subject could not be checked.
    Error,
    /// The check is ignored, or this machine cannot run it.
    Skipped,
}

impl Verdict {
    /// The name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Holds => "holds",
            Self::Violated => "violated",
            Self::Inconclusive => "inconclusive",
            Self::Error => "error",
            Self::Skipped => "skipped",
        }
    }
}

/// How much a [`Verdict::Holds`] covers. Ordered from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// The runs that were made.
    Sampled,
    /// Every secret, for the public inputs that were tried.
    AllSecrets,
    /// Every secret and every public input.
    AllInputs,
}

impl Evidence {
    /// The name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sampled => "sampled",
            Self::AllSecrets => "all-secrets",
            Self::AllInputs => "all-inputs",
        }
    }
}

/// Bounds on a leak, in bits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bits {
    pub lower: f64,
    pub upper: f64,
}

/// A verdict, with all that supports it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub verdict: Verdict,
    /// Present exactly when the verdict is `Holds`.
    pub evidence: Option<Evidence>,
    /// For `Inconclusive`, `Error` and `Skipped`: the cause, and the next step.
    pub reason: Option<String>,
    /// The source lines that `reason` is about, most relevant first.
    pub labels: Vec<crate::Label>,
    pub findings: Vec<Finding>,
    /// How many findings an allowance accepted. They are not in `findings`.
    pub allowed: usize,
    pub bits: Option<Bits>,
    /// What was covered and what was not, a sentence each.
    pub notes: Vec<String>,
    pub exhibits: Vec<crate::Exhibit>,
}

impl Outcome {
    fn new(verdict: Verdict, reason: Option<String>) -> Self {
        Self {
            verdict,
            evidence: None,
            reason,
            labels: Vec::new(),
            findings: Vec::new(),
            allowed: 0,
            bits: None,
            notes: Vec::new(),
            exhibits: Vec::new(),
        }
    }

    pub fn holds(evidence: Evidence) -> Self {
        Self { evidence: Some(evidence), ..Self::new(Verdict::Holds, None) }
    }

    pub fn violated(findings: Vec<Finding>) -> Self {
        Self { findings, ..Self::new(Verdict::Violated, None) }
    }

    pub fn inconclusive(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Inconclusive, Some(reason.into()))
    }

    pub fn error(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Error, Some(reason.into()))
    }

    pub fn skipped(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Skipped, Some(reason.into()))
    }
}
