//! The invariants that are tested over the bus.

mod aliasing;
mod consent;
mod control;
mod integrity;
mod lock;
mod privilege;
mod registers;
mod secrets;
mod shadow;

use leak_check::Outcome;

pub(crate) use self::consent::{codes, encodings_of, with_code};
pub(crate) use self::control::control;
use crate::{Invariant, Lab, Result, Test, faults};

pub(crate) fn run(lab: &mut Lab, test: &Test) -> Result<Outcome> {
    let subject = test.subject.as_deref().unwrap_or_default();
    match test.invariant {
        Invariant::ResetValues => registers::reset_values(lab, subject),
        Invariant::AccessPolicy => registers::access_policy(lab, subject),
        Invariant::Aliasing => aliasing::check(lab),
        Invariant::Lock => lock::check(lab, subject),
        Invariant::Privilege => privilege::check(lab, subject),
        Invariant::Clear => secrets::clear(lab),
        Invariant::SecretReadback => secrets::readback(lab, subject),
        Invariant::Consent => consent::check(lab, subject),
        Invariant::Timing => secrets::timing(lab),
        Invariant::Shadow => shadow::check(lab, subject),
        Invariant::BusIntegrity => integrity::check(lab),
        Invariant::Guard => faults::guard(lab, subject),
        Invariant::FaultDetection => faults::detection(lab, subject),
        Invariant::Encoding => faults::encoding(lab, subject),
        Invariant::Gating | Invariant::DeadWrite => {
            crate::error::bail!("an audit needs no simulation")
        }
    }
}

/// Returns from a check with the finding, if there is one.
macro_rules! fail_on {
    ($finding:expr) => {
        if let Some(finding) = $finding {
            return $crate::Lab::conclude([finding]);
        }
    };
}
pub(crate) use fail_on;
