//! Checks compiled code against a leakage contract.

use leak_check::{Checked, Finding, Outcome, Subject};
use serde::{Deserialize, Serialize};

/// What an attacker sees, and what the CPU may guess.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contract {
    observe: Vec<String>,
}

/// A `[contract.NAME]` table of `leak.toml`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    pub observe: Vec<String>,
    #[serde(default)]
    pub speculate: Vec<String>,
    pub window: Option<u32>,
    pub nesting: Option<u32>,
}

/// A contract that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("unknown contract `{0}`")]
pub struct BadContract(String);

impl Contract {
    /// The contract of a bare `#[contract]`.
    pub const DEFAULT: &str = "constant-time";

    /// A built-in contract.
    pub fn named(name: &str) -> Result<Self, BadContract> {
        if name == Self::DEFAULT {
            Ok(Self { observe: Vec::new() })
        } else {
            Err(BadContract(name.into()))
        }
    }

    /// A contract from `leak.toml`.
    pub fn declared(declaration: &Declaration) -> Result<Self, BadContract> {
        Ok(Self { observe: declaration.observe.clone() })
    }
}

/// Checks a function. Call it in a worker process, always from the same thread.
pub fn check(subject: &Subject, _contract: &Contract) -> Checked {
    Checked {
        outcome: Outcome::error("the engine is not built yet"),
        asked_cpu: false,
        allowances_used: vec![false; subject.allow.len()],
    }
}

/// Reruns a [`Finding::witness`]. `Violated`, with where the runs part, if it still leaks.
pub fn replay(subject: &Subject, contract: &Contract, _witness: &serde_json::Value) -> Outcome {
    let _: Option<Finding> = None;
    check(subject, contract).outcome
}
