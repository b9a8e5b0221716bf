//! Findings that the user accepts.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::LeakKind;

/// Which frames of a finding an allowance's pattern is tried on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// The innermost function outside the standard library.
    Within,
    /// Any function in the call chain.
    Under,
}

/// `allow(KIND, within = GLOB, reason = TEXT)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub kind: LeakKind,
    pub scope: Scope,
    pub pattern: String,
    pub reason: String,
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scope = match self.scope {
            Scope::Within => "within",
            Scope::Under => "under",
        };
        write!(f, "allow({}, {scope} = {:?}, reason = {:?})", self.kind, self.pattern, self.reason)
    }
}
