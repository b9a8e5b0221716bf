//! Bounds what compiled code leaks through a cache, in bits. `docs/cache.md` describes the method.
//!
//! The figure is log2 of the number of observations that different secrets can give, in the worst case over
//! public inputs and placements. The crate is empty on targets that the machine does not run on.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod analysis;
mod cache;
mod case;
mod count;
mod exhaust;
mod explore;
mod groups;
mod layout;
mod lower;
mod model;
mod problem;
mod question;
mod runs;
mod setting;
mod sharpen;
mod slices;
mod space;
mod terms;
#[cfg(test)]
mod tests;
mod tighten;
mod upper;
mod verdict;
mod witness;

use leak_check::{Checked, Outcome, Subject};
use leak_machine::program::{Input, Program};
use serde::Deserialize;

use self::analysis::Request;
pub use self::cache::{BadCache, Cache, Declaration, Policy};
use self::problem::Methods;
pub use self::question::{Observation, Question, RULED_OUT, UNDECIDED};
pub use self::setting::{Accesses, Layout, Observer, Setting};
use self::witness::Witness;

/// Checks that a function leaks at most `max_bits`. Without that, it holds, with the tightest bounds that the
/// budget allows.
///
/// Call it in a worker process, always from the same thread.
pub fn check(subject: &Subject, setting: &Setting, max_bits: Option<f64>) -> Checked {
    check_from(subject, setting, max_bits, &[])
}

/// Checks a function again, starting from the secrets of a [`leak_check::Finding::witness`].
pub fn replay(
    subject: &Subject,
    setting: &Setting,
    max_bits: Option<f64>,
    witness: &serde_json::Value,
) -> Outcome {
    match Witness::deserialize(witness) {
        Ok(Witness { version: Witness::VERSION, inputs }) => {
            check_from(subject, setting, max_bits, &inputs).outcome
        }
        _ => Outcome::error("the witness is damaged, or from another version; run the check again"),
    }
}

/// Says which secrets one observation leaves possible. The outcome's bits are those that it leaks, and its
/// exhibits, [`RULED_OUT`] and [`UNDECIDED`], count the values of each secret byte.
pub fn ask(subject: &Subject, setting: &Setting, question: &Question) -> Checked {
    let observer = question.observation.as_ref().map_or(setting.observer, Observation::observer);
    let setting = &Setting { observer, layout: Layout::Linked, ..*setting };
    let request = Request { subject, setting, max_bits: None, hints: &[], methods: Methods::ALL };
    let answered = Program::with(subject, |program| {
        let answer = question::answer(program, request, question);
        answer.unwrap_or_else(|failure| verdict::failed(program, &request, failure))
    });
    // An observation was made on one CPU, so no other level is to be tried.
    Checked {
        outcome: answered.unwrap_or_else(|outcome| *outcome),
        asked_cpu: false,
        allowances_used: Vec::new(),
    }
}

fn check_from(
    subject: &Subject,
    setting: &Setting,
    max_bits: Option<f64>,
    hints: &[Input],
) -> Checked {
    let mut allowances_used = vec![false; subject.allow.len()];
    let request = Request { subject, setting, max_bits, hints, methods: Methods::ALL };
    let checked = match max_bits {
        Some(bits) if !(bits.is_finite() && bits >= 0.0) => Err(Outcome::error(format!(
            "`max_bits` is {bits}; it must be a finite number, 0 or more"
        ))
        .into()),
        _ => Program::with(subject, |program| {
            let outcome = match analysis::analyse(program, request) {
                Ok(analysis) => {
                    let used = analysis.allowed.iter().flat_map(|site| &site.allowances);
                    used.for_each(|index| allowances_used[*index] = true);
                    verdict::outcome(program, &request, &analysis)
                }
                Err(failure) => {
                    // The rest of the function was not reached, so no allowance is known to be unused.
                    allowances_used.fill(true);
                    verdict::failed(program, &request, failure)
                }
            };
            (outcome, program.asked_cpu())
        }),
    };
    let (outcome, asked_cpu) = checked.unwrap_or_else(|outcome| (*outcome, false));
    Checked { outcome, asked_cpu, allowances_used }
}
