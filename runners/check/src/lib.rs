//! What all of cargo-leak's runners share: a check's subject, its verdict, and its findings.
//!
//! Runners return these types and never print.

mod allow;
mod cpu_level;
mod exhibit;
mod finding;
mod outcome;
mod subject;

pub use allow::{Allowance, Scope};
pub use cpu_level::{Baseline, CpuLevel, Extra, UnknownCpuLevel};
pub use exhibit::{Exhibit, Register, RegisterField};
pub use finding::{Finding, Frame, Label, LeakKind, Location};
pub use outcome::{Bits, Evidence, Outcome, Verdict};
pub use subject::{Backend, Checked, Subject};

/// The known name that is closest to a misspelt one.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    known.into_iter().min_by_key(|known| strsim::damerau_levenshtein(&name, &known.to_lowercase()))
}
