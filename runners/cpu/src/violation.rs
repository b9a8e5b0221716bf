//! A confirmed violation: what is stored of it, what is reported, and its replay.

use std::path::PathBuf;

use leak_check::{Exhibit, Finding, LeakKind, Location};
use leak_machine::assembly::Input;
use leak_machine::assembly::layout::{FLAGS, INPUT_BYTES, REGISTERS, USED, VECTORS};
use serde::{Deserialize, Serialize};

use crate::analyser::Counts;
use crate::campaign::Terms;
use crate::classes::Batch;
use crate::executor::MAX_INPUTS;
use crate::model::{Explanation, Model};
use crate::sandbox::{DATA, LINE};
use crate::tester::{Case, Program, Rigour, Tester};
use crate::{Platform, Trouble};

/// How often a replay measures before it says that the inputs no longer differ.
const REPLAYS: usize = 8;
/// The most differing places of two inputs that a finding lists.
const LISTED: usize = 8;

/// All that is known of a violation, but for its program and inputs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Report {
    pub version: i64,
    #[serde(flatten)]
    pub terms: Terms,
    pub platform: Platform,
    /// What the program's inputs were drawn from.
    pub seed: u64,
    /// The cache line, counted from the start of the sandbox.
    pub line: u8,
    /// How often the first two inputs left it cached.
    pub counts: Counts,
    pub explanation: Option<Explanation>,
    /// Where `.include` looks, if the program has one.
    pub includes: Option<PathBuf>,
}

/// Two inputs with equal contract traces that leave different lines cached.
#[derive(Clone, Serialize, Deserialize)]
pub struct Violation {
    pub program: String,
    /// Inputs of 12 KiB, end to end: the two, and then others to run between them.
    #[serde(with = "hex::serde")]
    pub inputs: Vec<u8>,
    pub report: Report,
}

/// What the word at an offset of an input is.
pub(crate) fn place_name(offset: usize) -> String {
    const NAMES: [&str; 8] = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "flags", "[r14 + 0x2038]"];
    match offset {
        REGISTERS..VECTORS => NAMES[(offset - REGISTERS) / 8].into(),
        VECTORS.. if (offset - VECTORS) % 32 < 16 => {
            format!("xmm{}[{}]", (offset - VECTORS) / 32, offset / 8 % 2)
        }
        _ => format!("[r14 + {offset:#x}]"),
    }
}

impl Report {
    pub const VERSION: i64 = 1;
}

impl Violation {
    /// The model must have the program loaded.
    pub(crate) fn new(
        model: &mut Model,
        program: &Program,
        case: Case,
        (terms, platform, seed): (Terms, Platform, u64),
    ) -> Self {
        let explanation = model.explain(&program.assembly, case.pair(), case.line);
        let (version, Case { inputs, line, counts }) = (Report::VERSION, case);
        let includes = program.includes.clone();
        let report = Report { version, terms, platform, seed, line, counts, explanation, includes };
        Self { program: program.text.clone(), inputs: inputs.into_flattened(), report }
    }

    pub(crate) fn case(&self) -> Result<Case, Trouble> {
        match self.inputs.as_chunks::<INPUT_BYTES>() {
            (inputs, []) if (2..=MAX_INPUTS).contains(&inputs.len()) => Ok(Case {
                inputs: inputs.to_vec(),
                line: self.report.line,
                counts: self.report.counts,
            }),
            _ => Err(Trouble::Broken(format!(
                "the inputs have {} bytes, and must be 2 to {MAX_INPUTS} inputs of 12 KiB each",
                self.inputs.len()
            ))),
        }
    }

    /// Measures the two inputs again, on this CPU. The program may have been changed, so the
    /// difference may have moved to another line.
    pub fn replay(&self) -> Result<Option<Self>, Trouble> {
        let (terms, case) = (&self.report.terms, self.case()?);
        let program = Program::new(self.program.clone(), self.report.includes.as_ref())?;
        let mut tester = Tester::new(&terms.contract, &terms.conditions)?;
        tester.model.load(&program.assembly)?;
        let traces = case.inputs.iter().map(|input| tester.model.trace(input));
        let traces = traces.collect::<Result<Vec<_>, _>>()?;
        if traces[0] != traces[1] {
            return Err(Trouble::undecided(
                "the contract now tells the two inputs apart, so they show nothing; test it afresh",
            ));
        }
        let batch = Batch { inputs: case.inputs.clone(), pairs: vec![[0, 1]] };
        for _ in 0..REPLAYS {
            let found = match tester.judge(&program, case.clone(), Rigour::Full)? {
                None => tester.examine(&program, &batch, Rigour::Full)?,
                found => found,
            };
            if let Some(case) = found {
                let origin = (terms.clone(), tester.rig.platform()?, self.report.seed);
                return Ok(Some(Self::new(&mut tester.model, &program, case, origin)));
            }
        }
        Ok(None)
    }

    /// The words of the two inputs at each offset where they differ.
    pub fn differences(&self) -> Vec<(usize, [u64; 2])> {
        let words = |input: &Input| Vec::from(input[..USED].as_chunks().0);
        let [hot, cold, ..] = self.inputs.as_chunks().0 else { return Vec::new() };
        let pairs =
            words(hot).into_iter().zip(words(cold)).map(|(a, b)| [a, b].map(u64::from_le_bytes));
        (0..).step_by(8).zip(pairs).filter(|(_, [a, b])| a != b).collect()
    }

    /// `file` is where the program can be read; its line is filled in.
    pub fn finding(&self, subject: &str, file: &Location) -> Finding {
        let Report { terms, line, counts, explanation, .. } = &self.report;
        let offset = (usize::from(*line) * LINE) as isize - DATA as isize;
        let sign = if offset < 0 { '-' } else { '+' };
        let address = format!("[r14 {sign} {:#x}]", offset.abs());
        let [hot, cold] = counts.rates().map(|rate| rate * 100.0);
        let runs = counts.runs;
        let mut notes = vec![match explanation {
            Some(Explanation { contract, line: Some(_), .. }) => {
                format!("the weakest built-in contract that explains it is `{contract}`")
            }
            Some(Explanation { contract, .. }) => format!(
                "no built-in contract has only one input touch that line; the weakest that tells them apart is `{contract}`"
            ),
            None => "no built-in contract explains it".into(),
        }];
        let mut differences = self.differences();
        let few = differences.len() <= LISTED;
        differences.retain(|(offset, _)| few || (REGISTERS..=FLAGS).contains(offset));
        let mut rows =
            Vec::from_iter(differences.into_iter().map(|(offset, [a, b])| {
                [place_name(offset), format!("{a:#x}"), format!("{b:#x}")]
            }));
        let listed =
            Vec::from_iter(rows.iter().map(|[place, a, b]| format!("\n{place}: {a} and {b}")));
        let others = if few { "only in" } else { "in memory, and in" };
        notes.push(format!("the two inputs differ {others}{}", listed.concat()));
        rows.push([format!("{address} cached"), format!("{hot:.0}%"), format!("{cold:.0}%")]);
        let line = explanation.as_ref().and_then(|it| it.line).unwrap_or(0) as u32;
        Finding {
            kind: LeakKind::Address.name().into(),
            subject: subject.into(),
            location: Some(Location { line, column: 0, ..file.clone() }),
            speculative: explanation.as_ref().is_some_and(|it| it.speculative),
            message: format!(
                "this CPU tells apart two inputs that `{}` calls equal",
                terms.contract_name
            ),
            detail: format!(
                "the line at {address} was cached after {hot:.0}% of {runs} runs with one, and {cold:.0}% with the other"
            ),
            notes,
            exhibits: vec![Exhibit::Runs { rows }],
            ..Finding::default()
        }
    }
}
