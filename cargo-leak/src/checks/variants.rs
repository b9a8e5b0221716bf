//! Runs one attribute's variants: joins the default CPU levels, and finds unused allowances.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use leak_check::{
    Allowance, Backend, Bits, Checked, CpuLevel, Finding, Label, Location, Outcome, Subject,
    Verdict,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::code::Property;
use super::{Job, Ran};
use crate::record::Stamp;

/// What an attribute's tests share.
pub struct Variants {
    pub property: Option<Arc<dyn Property>>,
    pub workspace: PathBuf,
    pub profile: String,
    pub backend: Backend,
    pub seed: u64,
    pub max_instructions: u64,
    pub allow: Vec<Allowance>,
    pub declared: Location,
    /// Whether every declared variant is going to run.
    pub all_run: bool,
    pub variants: Vec<Variant>,
}

pub struct Variant {
    built: Option<Built>,
    /// Without one, `native`, and the portable level too if the code asks for CPU features.
    cpu: Option<CpuLevel>,
    result: OnceLock<Joined>,
}

/// A function in one build.
pub struct Built {
    pub binary: PathBuf,
    pub entry: u64,
    pub library_path: Vec<PathBuf>,
    pub stamp: Stamp,
    pub compiler: Option<String>,
    pub opt_level: String,
}

impl Variant {
    pub fn new(built: Option<Built>, cpu: Option<CpuLevel>) -> Self {
        Self { built, cpu, result: OnceLock::new() }
    }
}

/// A variant's result over the CPU levels that it ran at.
struct Joined {
    checked: Checked,
    cpus: String,
}

/// A runner's witness, and the CPU level to replay it at.
#[derive(Serialize, Deserialize)]
struct Witness {
    cpu: CpuLevel,
    runs: Value,
}

impl Variants {
    /// Calls the runner on a variant, and makes sure that its binary stayed the same meanwhile.
    fn with_subject<T>(
        &self,
        variant: &Variant,
        cpu: &CpuLevel,
        call: impl FnOnce(&dyn Property, Subject) -> Result<T>,
    ) -> Result<T> {
        let property = self.property.as_deref().context("this kind of check has no runner")?;
        let built =
            variant.built.as_ref().context("the build at this opt-level lacks the function")?;
        let subject = Subject {
            binary: built.binary.clone(),
            entry: built.entry,
            library_path: built.library_path.clone(),
            workspace: self.workspace.clone(),
            cpu: cpu.clone(),
            backend: self.backend,
            allow: self.allow.clone(),
            seed: self.seed,
            max_instructions: self.max_instructions,
        };
        let answer = call(property, subject);
        ensure!(built.stamp.is_current(), "another command rebuilt the code meanwhile; run again");
        answer
    }

    fn check_at(&self, variant: &Variant, cpu: &CpuLevel) -> Checked {
        let checked = self.with_subject(variant, cpu, |property, subject| property.check(subject));
        let mut checked = checked.unwrap_or_else(|error| Checked {
            outcome: Outcome::error(format!("{error:#}")),
            asked_cpu: false,
            allowances_used: vec![false; self.allow.len()],
        });
        for finding in &mut checked.outcome.findings {
            let witness = finding.witness.take().map(|runs| Witness { cpu: cpu.clone(), runs });
            finding.witness = witness.and_then(|witness| serde_json::to_value(witness).ok());
        }
        checked
    }

    fn result<'a>(&self, variant: &'a Variant) -> &'a Joined {
        variant.result.get_or_init(|| {
            let cpu = self.backend.level(variant.cpu.as_ref().unwrap_or(&CpuLevel::NATIVE));
            let checked = self.check_at(variant, &cpu);
            if variant.cpu.is_some() || !checked.asked_cpu {
                return Joined { checked, cpus: cpu.to_string() };
            }
            let portable = self.check_at(variant, &CpuLevel::PORTABLE);
            Joined {
                checked: join(checked, portable),
                cpus: format!("{cpu}, {}", CpuLevel::PORTABLE),
            }
        })
    }

    /// The allowances that no variant uses. Other variants run first only if this one leaves doubt.
    fn unused_allowances(&self, own: &Variant) -> Vec<&Allowance> {
        let mut unused = Vec::from_iter(0..self.allow.len());
        for variant in [own].into_iter().chain(&self.variants) {
            if !self.all_run || unused.is_empty() {
                return Vec::new();
            }
            let Checked { outcome, allowances_used, .. } = &self.result(variant).checked;
            if outcome.reason.is_some() {
                // It did not run to its end, and might have used them.
                return Vec::new();
            }
            unused.retain(|&index| allowances_used.get(index) != Some(&true));
        }
        unused.into_iter().map(|index| &self.allow[index]).collect()
    }
}

/// The test of the variant at this index.
pub struct VariantJob(pub Arc<Variants>, pub usize);

impl Job for VariantJob {
    fn run(&self) -> Ran {
        if !cfg!(engine) {
            return Outcome::skipped("code checks need x86-64 Linux").into();
        }
        let (shared, variant) = (&*self.0, &self.0.variants[self.1]);
        let Joined { checked, cpus } = shared.result(variant);
        let mut outcome = checked.outcome.clone();
        if let unused @ [_, ..] = &shared.unused_allowances(variant)[..] {
            let each = unused.iter().map(|allowance| format!("`{allowance}` matches no finding"));
            let reason = Vec::from_iter(each).join(", and ") + "; correct it or remove it";
            outcome.labels.push(Label { location: shared.declared.clone(), text: String::new() });
            outcome = Outcome {
                verdict: Verdict::Error,
                evidence: None,
                reason: Some(reason),
                ..outcome
            };
        }
        let mut setting = shared.property.as_ref().map(|p| p.setting()).unwrap_or_default();
        setting.extend([("profile", shared.profile.clone()), ("cpu", cpus.clone())]);
        setting.extend((shared.backend == Backend::Unicorn).then(|| ("backend", "unicorn".into())));
        if let Some(built) = &variant.built {
            setting.push(("opt-level", built.opt_level.clone()));
            setting.extend(built.compiler.clone().map(|compiler| ("compiler", compiler)));
        }
        Ran {
            outcome,
            setting: BTreeMap::from_iter(setting.into_iter().map(|(k, v)| (k.into(), v))),
        }
    }

    fn replay(&self, witness: &Value) -> Outcome {
        let replay = || {
            let Witness { cpu, runs } =
                Witness::deserialize(witness).context("the witness is damaged")?;
            let variant = &self.0.variants[self.1];
            self.0.with_subject(variant, &cpu, |property, subject| property.replay(subject, &runs))
        };
        replay().unwrap_or_else(|error: anyhow::Error| Outcome::error(format!("{error:#}")))
    }
}

/// The result of one test that ran at both default CPU levels: the worse verdict, the weaker
/// evidence, the larger bounds, and every site.
fn join(native: Checked, portable: Checked) -> Checked {
    let (mut a, mut b) = (native.outcome, portable.outcome);
    let at_portable = format!("at CPU level {}", CpuLevel::PORTABLE);
    b.reason = b.reason.map(|reason| format!("{at_portable}: {reason}"));
    let site = |f: &Finding| (f.kind.clone(), f.subject.clone(), f.location.clone(), f.speculative);
    let known: HashSet<_> = a.findings.iter().map(site).collect();
    b.findings.retain(|finding| !known.contains(&site(finding)));
    for finding in &mut b.findings {
        finding
            .notes
            .push(format!("found {at_portable}, in the code for CPUs without this one's features"));
    }
    a.findings.append(&mut b.findings);
    b.notes.retain(|note| !a.notes.contains(note));
    a.notes.extend(b.notes.iter().map(|note| format!("{at_portable}: {note}")));

    use Verdict::*;
    let worst = [Violated, Error, Inconclusive, Skipped]
        .into_iter()
        .find(|v| [a.verdict, b.verdict].contains(v));
    let verdict = worst.unwrap_or(Holds);
    // A violation keeps the reason why the other level was not settled, and so cannot be accepted.
    if b.reason.is_some() && (a.reason.is_none() || a.verdict != verdict) {
        (a.reason, a.labels) = (b.reason, b.labels);
    }
    if a.exhibits.is_empty() || b.bits.zip(a.bits).is_some_and(|(b, a)| b.lower > a.lower) {
        a.exhibits = b.exhibits;
    }
    let larger =
        |a: Bits, b: Bits| Bits { lower: a.lower.max(b.lower), upper: a.upper.max(b.upper) };
    let outcome = Outcome {
        verdict,
        evidence: a.evidence.min(b.evidence),
        allowed: a.allowed.max(b.allowed),
        bits: a.bits.into_iter().chain(b.bits).reduce(larger),
        ..a
    };
    let used = native.allowances_used.iter().zip(portable.allowances_used).map(|(a, b)| a | b);
    Checked { outcome, asked_cpu: true, allowances_used: used.collect() }
}

#[cfg(test)]
mod tests {
    use leak_check::Evidence;

    use super::*;

    fn joined(native: Outcome, portable: Outcome) -> Outcome {
        let checked = |outcome| Checked { outcome, asked_cpu: true, allowances_used: Vec::new() };
        join(checked(native), checked(portable)).outcome
    }

    fn leak(subjects: &[&str]) -> Outcome {
        let finding = |&subject: &&str| Finding { subject: subject.into(), ..Finding::default() };
        Outcome::violated(subjects.iter().map(finding).collect())
    }

    #[test]
    fn it_holds_only_if_both_levels_do() {
        let proof = || Outcome::holds(Evidence::AllInputs);
        assert_eq!(
            joined(proof(), Outcome::holds(Evidence::Sampled)),
            Outcome::holds(Evidence::Sampled)
        );
        for other in
            [leak(&["f"]), Outcome::error("e"), Outcome::inconclusive("i"), Outcome::skipped("s")]
        {
            for outcome in [joined(proof(), other.clone()), joined(other.clone(), proof())] {
                assert_eq!((outcome.verdict, outcome.evidence), (other.verdict, None));
                assert_eq!(outcome.reason.is_some(), other.reason.is_some());
            }
        }
    }

    #[test]
    fn a_site_at_both_levels_is_listed_once() {
        let findings = joined(leak(&["f", "g"]), leak(&["g", "h"])).findings;
        assert_eq!(Vec::from_iter(findings.iter().map(|f| &f.subject)), ["f", "g", "h"]);
    }

    #[test]
    fn a_violation_keeps_the_other_levels_error() {
        let outcome = joined(leak(&["f"]), Outcome::error("it panicked"));
        assert_eq!(outcome.verdict, Verdict::Violated);
        assert_eq!(outcome.reason.unwrap(), "at CPU level x86-64: it panicked");
    }
}
