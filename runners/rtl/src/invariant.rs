//! The invariants, each with its name and its claim.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A kind of RTL test. `docs/rtl-invariants.md` defines each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Invariant {
    ResetValues,
    AccessPolicy,
    Aliasing,
    Lock,
    Privilege,
    Clear,
    SecretReadback,
    Consent,
    Timing,
    Shadow,
    BusIntegrity,
    Guard,
    FaultDetection,
    Encoding,
    Gating,
    DeadWrite,
}

impl fmt::Display for Invariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One of a block's tests.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Test {
    pub invariant: Invariant,
    /// A register, field or signal, spelt as declared.
    pub subject: Option<String>,
}

impl Test {
    pub(crate) fn new(invariant: Invariant, subject: &str) -> Self {
        Self { invariant, subject: Some(subject.to_owned()) }
    }

    pub(crate) fn whole(invariant: Invariant) -> Self {
        Self { invariant, subject: None }
    }

    /// Whether it reads the design, and so needs no model.
    pub fn is_audit(&self) -> bool {
        self.subject.is_none()
            && matches!(
                self.invariant,
                Invariant::Encoding | Invariant::Gating | Invariant::DeadWrite
            )
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Some(subject) => write!(f, "{}::{subject}", self.invariant),
            None => self.invariant.fmt(f),
        }
    }
}
