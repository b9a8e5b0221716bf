//! The compiled function that a code check is about.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Allowance, Baseline, CpuLevel, Outcome};

/// What executes the instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    #[default]
    Native,
    Unicorn,
}

impl Backend {
    /// The level that this back end runs for the one that is asked for: Unicorn's own is `x86-64-v2`.
    pub fn level(self, asked: &CpuLevel) -> CpuLevel {
        let mut level = asked.clone();
        if self == Self::Unicorn && level.baseline == Baseline::Native {
            level.baseline = Baseline::V2;
        }
        level
    }

    /// A feature of a level that this back end cannot run.
    pub fn lacks(self, level: &CpuLevel) -> Option<&'static str> {
        let beyond = level.required().filter(|it| self == Self::Unicorn && it.since > Baseline::V2);
        let emulated = ["xsave", "aes", "pclmulqdq", "lzcnt", "rdrand", "rdseed"];
        beyond.map(|feature| feature.name).find(|name| !emulated.contains(name))
    }
}

/// One annotated function in one build, at one CPU level.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    /// The test binary.
    pub binary: PathBuf,
    /// The link-time address of the function's harness, an `extern "C" fn()`.
    pub entry: u64,
    /// Where the loader looks for shared libraries first, as Cargo sets `LD_LIBRARY_PATH`.
    pub library_path: Vec<PathBuf>,
    /// The root that reported paths are relative to.
    pub workspace: PathBuf,
    pub cpu: CpuLevel,
    pub backend: Backend,
    pub allow: Vec<Allowance>,
    pub seed: u64,
    /// The most instructions that one run may take.
    pub max_instructions: u64,
}

impl Subject {
    /// The default for `max_instructions`.
    pub const MAX_INSTRUCTIONS: u64 = 10_000_000_000;
}

/// What a runner learnt about a [`Subject`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    pub outcome: Outcome,
    /// Whether the code asked the CPU for its features, so that another level may run other code.
    pub asked_cpu: bool,
    /// For each of the subject's allowances, whether it accepted a finding.
    pub allowances_used: Vec<bool>,
}
