//! Leakage contracts: their clauses, the traces that they give, and the check of compiled code against one.
//!
//! It is empty on targets other than x86-64 Linux.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

pub mod clauses;
mod contract;
pub mod speculation;
pub mod trace;

use leak_check::{Checked, Finding, Outcome, Subject};

pub use self::contract::{BadContract, Contract, Declaration};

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
