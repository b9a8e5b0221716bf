//! Findings that the user accepts.

use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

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

/// The function that a closure is in, or any other function itself.
fn without_closures(function: &str) -> &str {
    function.split("::{closure").next().unwrap_or(function)
}

impl Allowance {
    /// The narrowest one for a finding in this function.
    pub fn suggested(kind: LeakKind, function: &str) -> Self {
        Self {
            kind,
            scope: Scope::Within,
            pattern: without_closures(function).into(),
            reason: "...".into(),
        }
    }

    /// Whether its pattern matches a function. A closure also goes by the name of the function that it is in.
    pub fn matches(&self, function: &str) -> bool {
        let pattern = WildMatch::new(&self.pattern);
        pattern.matches(function) || pattern.matches(without_closures(function))
    }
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
