//! The two runs of a finding as they are stored, and running them again.

use leak_check::{Evidence, LeakKind, Outcome};
use leak_machine::Tracking;
use leak_machine::program::Input;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Checker;
use super::pair::Pair;
use super::run::{Case, Manner};
use super::sites::Role;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Witness {
    version: u64,
    kind: LeakKind,
    subject: String,
    runs: [Input; 2],
    /// The run whose declassified values both are handed, if that is not the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    source: Option<Input>,
}

impl Witness {
    pub fn new(kind: LeakKind, subject: &str, Pair { cases, .. }: &Pair) -> Self {
        let source = cases[0]
            .source
            .as_ref()
            .map(|source| &source.input)
            .filter(|input| **input != cases[0].input);
        let runs = cases.each_ref().map(|case| (*case.input).clone());
        Self {
            version: VERSION,
            kind,
            subject: subject.into(),
            runs,
            source: source.map(|input| (**input).clone()),
        }
    }

    pub fn to_json(&self) -> Value {
        serde_json::to_value(self).expect("a witness is plain data")
    }

    pub fn from_json(json: &Value) -> Result<Self, String> {
        match json["version"].as_u64() {
            Some(version) if version > VERSION => Err(format!(
                "the witness has format {version}, and this cargo-leak reads up to {VERSION}; update it"
            )),
            _ => {
                Self::deserialize(json).map_err(|error| format!("the witness is damaged: {error}"))
            }
        }
    }
}

impl Checker<'_> {
    pub(super) fn replay(
        &mut self,
        Witness { kind, subject, runs, source, .. }: Witness,
    ) -> Outcome {
        let leaves = self.runner.program.leaves();
        let public_part = |input: &Input| {
            let bytes = leaves
                .iter()
                .filter(|leaf| !leaf.secret)
                .map(|leaf| input.bytes[leaf.bytes()].to_vec());
            (Vec::from_iter(bytes), input.lengths.clone())
        };
        if !runs.iter().chain(&source).all(|input| input.fits(leaves))
            || public_part(&runs[0]) != public_part(&runs[1])
        {
            return Outcome::error(
                "the witness does not fit the function's arguments, which may have changed; run `cargo leak test` for a new one",
            );
        }
        let [first, second] = runs;
        let source = source.and_then(|input| self.runner.run_blind(&Case::new(input)).source);
        let first = Case { source, ..Case::new(first) };
        let ran = self.runner.run_blind(&first);
        self.longest = ran.length;
        let other = Case { source: ran.source, ..Case::new(second.clone()) };
        let manner = Manner::new(Tracking::Coloured).like(ran.length);
        let flagged =
            [&first, &other].map(|case| self.survey(case, manner, u64::MAX, None).flagged).concat();
        if let Some(reference) = self.reference(&first, &flagged, ran.length) {
            self.compare(&reference, second.clone());
        }
        if !self.sites.is_violated() {
            let trace = self.trace(&first, ran.length);
            self.compare_trace(&trace, second);
        }

        let shown = self.shown_findings();
        let is_wanted = |role: &Role| matches!(role, Role::Leak { kind: k, subject: s, .. } if *k == kind && *s == subject);
        let wanted = shown.iter().position(|(role, _)| is_wanted(role));
        let parting = shown.iter().position(|(_, difference)| difference.is_first);
        let mut findings = Vec::new();
        for index in (0..shown.len())
            .filter(|index| [wanted, parting].contains(&Some(*index)) || wanted.is_none())
        {
            findings.extend(self.finding(&shown[index].0, &shown[index].1, true).map(
                |mut finding| {
                    finding.notes.extend(
                        (parting == Some(index)).then(|| "this is where the two runs part".into()),
                    );
                    finding
                },
            ));
        }
        match ran.ending {
            _ if !findings.is_empty() => Outcome::violated(findings),
            Some(ending) if ending != leak_machine::program::Ending::Returned => {
                self.runner.program.explain(&ending)
            }
            _ => Outcome {
                notes: vec!["an observer cannot tell the witness's two runs apart".into()],
                ..Outcome::holds(Evidence::Sampled)
            },
        }
    }
}
