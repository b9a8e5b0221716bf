//! Cuts a violation down to the instructions and input bytes that matter.

use std::ops::Range;
use std::path::PathBuf;

use fastrand::Rng;
use leak_machine::assembly::layout::USED;
use serde::{Deserialize, Serialize};

use crate::analyser;
use crate::model::DEEPEST;
use crate::sandbox::DATA_LINES;
use crate::tester::{Case, Program, Rigour, Tester};
use crate::violation::place_name;
use crate::{Trouble, Violation};

/// A step is kept only if the two inputs' rates still differ by this much, or by half of what they did.
/// Otherwise the cuts would drift towards a leak too faint to replay.
const CLEAR: f64 = 0.15;
/// How often the whole is done before giving up on a result that passes every stage.
const ATTEMPTS: u64 = 3;
/// The most trials to spend on the inputs. If the leak has faded, every byte would seem to matter.
const INPUT_TRIALS: u64 = 200;
const FENCE_MARK: &str = "# an lfence here stops the leak";

/// A violation with nothing left to cut.
#[derive(Serialize, Deserialize)]
pub struct Minimised {
    /// Its program has a comment wherever a fence stops it.
    pub violation: Violation,
    /// How many instructions there were, and are.
    pub instructions: [usize; 2],
    pub fences: usize,
    /// The other words that must not be zero, with their values.
    pub needed: Vec<(String, u64)>,
}

/// What the minimiser is working on, and how many of them are left.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    Instructions(usize),
    InputBytes,
    Fences,
}

fn code_of(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

fn is_instruction(line: &str) -> bool {
    let statement = code_of(line).rsplit_once(": ").map_or(code_of(line), |(_, rest)| rest);
    statement.trim().starts_with(char::is_alphabetic) && !statement.ends_with(':')
}

fn instructions(text: &str) -> usize {
    text.lines().filter(|line| is_instruction(line)).count()
}

fn join<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    lines.into_iter().flat_map(|line| [line, "\n"]).collect()
}

/// A trial that cannot be run or judged has merely failed.
fn tolerate<T>(result: Result<Option<T>, Trouble>) -> Result<Option<T>, Trouble> {
    match result {
        Err(Trouble::Program { .. } | Trouble::Undecided { .. }) => Ok(None),
        result => result,
    }
}

struct Minimiser<'a> {
    original: &'a Violation,
    folder: Option<&'a PathBuf>,
    tester: Tester,
    program: Program,
    case: Case,
    floor: f64,
    /// The number of the trial after which the inputs are left as they are.
    last_trial: u64,
    progress: &'a mut dyn FnMut(Progress),
}

impl Minimiser<'_> {
    /// The case, if it is clear in each of two trials. A single one may have been a lucky moment.
    fn clear(&mut self, program: &Program, mut case: Case) -> Result<Option<Case>, Trouble> {
        for _ in 0..2 {
            match tolerate(self.tester.judge(program, case, Rigour::Quick))? {
                Some(again) if again.counts.lead() >= self.floor => case = again,
                _ => return Ok(None),
            }
        }
        Ok(Some(case))
    }

    /// A cut changes what the inputs do, so where the old pair fails, new ones are tried.
    fn case_for(&mut self, program: &Program) -> Result<Option<Case>, Trouble> {
        if program.assembly.code == self.program.assembly.code {
            return Ok(Some(self.case.clone()));
        }
        let model = &mut self.tester.model;
        model.load(&program.assembly)?;
        if self.case.inputs.iter().all(|input| model.trace(input).is_ok())
            && let Some(case) = self.clear(program, self.case.clone())?
        {
            return Ok(Some(case));
        }
        let inputs = (&self.original.report.terms.recipe, self.tester.rng.u64(..));
        let Some(case) = self.tester.search(program, inputs, Rigour::Quick)? else {
            return Ok(None);
        };
        self.clear(program, case)
    }

    /// Removes the lines with these numbers, from 0, if the leak stays.
    fn cut(&mut self, numbers: &[usize]) -> Result<bool, Trouble> {
        let lines = self.program.text.lines().enumerate();
        let text = join(lines.filter(|(number, _)| !numbers.contains(number)).map(|(_, it)| it));
        let Some(program) = tolerate(Program::new(text, self.folder).map(Some))? else {
            return Ok(false);
        };
        let program = Program { is_brief: DATA_LINES.contains(&self.case.line.into()), ..program };
        let Some(case) = tolerate(self.case_for(&program))? else { return Ok(false) };
        let [before, after] = [&self.program, &program].map(|it| instructions(&it.text));
        if after < before {
            (self.progress)(Progress::Instructions(after));
        }
        (self.program, self.case) = (program, case);
        Ok(true)
    }

    fn numbers(&self, wanted: impl Fn(&str) -> bool) -> Vec<usize> {
        let lines = self.program.text.lines().enumerate();
        lines.filter(|(_, line)| wanted(line)).map(|(number, _)| number).collect()
    }

    /// Tries each run of `length` instructions, from the end. Says whether any went.
    fn cut_runs(&mut self, length: usize, stride: usize) -> Result<bool, Trouble> {
        let (mut end, mut shrank) = (instructions(&self.program.text), false);
        while end > 0 {
            let start = end.saturating_sub(length);
            let was_cut = self.cut(&self.numbers(is_instruction)[start..end])?;
            end = if was_cut { start } else { end.saturating_sub(stride) };
            shrank |= was_cut;
        }
        Ok(shrank)
    }

    fn cut_instructions(&mut self) -> Result<(), Trouble> {
        let mut length = instructions(&self.program.text).next_power_of_two() / 4;
        while length > 2 {
            self.cut_runs(length, length)?;
            length /= 2;
        }
        // An access often goes only together with its mask.
        while self.cut_runs(2, 1)? | self.cut_runs(1, 1)? {}
        let is_label = |line: &str| code_of(line).ends_with(':') && !line.contains(".macro.");
        for number in self.numbers(is_label).into_iter().rev() {
            self.cut(&[number])?;
        }
        Ok(())
    }

    /// Applies a change to as much of the two inputs as the leak can spare, by halves.
    fn simplify(
        &mut self,
        bytes: Range<usize>,
        change: fn(&mut Case, usize),
    ) -> Result<(), Trouble> {
        let mut case = self.case.clone();
        bytes.clone().for_each(|at| change(&mut case, at));
        if case.pair() == self.case.pair() || self.tester.tally.suspects >= self.last_trial {
            return Ok(());
        }
        if self.tester.model.tells_apart(case.pair(), DEEPEST) == Ok(false)
            && let Some(case) = tolerate(self.tester.judge(&self.program, case, Rigour::Quick))?
            // Otherwise the second input drifts to the next line, which a prefetcher ties to this one.
            && case.counts.rates()[1] < self.case.counts.rates()[1] + CLEAR
        {
            self.case = case;
        } else if bytes.len() > 1 {
            let middle = bytes.start + bytes.len().next_power_of_two() / 2;
            self.simplify(middle..bytes.end, change)?;
            self.simplify(bytes.start..middle, change)?;
        }
        Ok(())
    }

    fn cut_inputs(&mut self) -> Result<(), Trouble> {
        (self.progress)(Progress::InputBytes);
        self.last_trial = self.tester.tally.suspects + INPUT_TRIALS;
        self.simplify(0..USED, |case, at| case.inputs[1][at] = case.inputs[0][at])?;
        self.simplify(0..USED, |case, at| {
            if case.inputs[0][at] == case.inputs[1][at] {
                (case.inputs[0][at], case.inputs[1][at]) = (0, 0);
            }
        })
    }

    /// The program's text, with a mark before each instruction where a fence closes the gap.
    fn mark_fences(&mut self) -> Result<String, Trouble> {
        (self.progress)(Progress::Fences);
        let (lines, mut marked) = (Vec::from_iter(self.program.text.lines()), Vec::new());
        for (number, &line) in lines.iter().enumerate() {
            if is_instruction(line) {
                let (before, after) = lines.split_at(number);
                let fenced = join([before, &["lfence"], after].concat());
                if let Some(fenced) = tolerate(Program::new(fenced, self.folder).map(Some))? {
                    let Tester { rig, rng, .. } = &mut self.tester;
                    rig.load(&fenced.assembly, &self.case.inputs);
                    if analyser::trial(rig, self.case.line, true, rng)?.is_none() {
                        marked.push(FENCE_MARK);
                    }
                }
            }
            marked.push(line);
        }
        Ok(join(marked))
    }

    fn run(&mut self) -> Result<Option<Minimised>, Trouble> {
        self.cut_instructions()?;
        self.tester.model.load(&self.program.assembly)?;
        if self.tester.judge(&self.program, self.case.clone(), Rigour::Quick)?.is_none() {
            return Ok(None);
        }
        self.cut_inputs()?;
        let program = Program::new(self.mark_fences()?, self.folder)?;
        self.tester.model.load(&program.assembly)?;
        let Some(case) = self.tester.judge(&program, self.case.clone(), Rigour::Full)? else {
            return Ok(None);
        };
        let words = case.pair().map(|input| input[..USED].as_chunks().0);
        let words = (0..).step_by(8).zip(words[0].iter().zip(words[1]));
        let needed = words.filter(|(_, (a, b))| a == b && **a != [0; 8]);
        let needed =
            needed.map(|(at, (word, _))| (place_name(at), u64::from_le_bytes(*word))).collect();
        let report = &self.original.report;
        let origin = (report.terms.clone(), self.tester.rig.platform()?, report.seed);
        Ok(Some(Minimised {
            instructions: [&self.original.program, &program.text].map(|text| instructions(text)),
            fences: program.text.matches(FENCE_MARK).count(),
            needed,
            violation: Violation::new(&mut self.tester.model, &program, case, origin),
        }))
    }
}

/// `None` if the violation does not show on this CPU.
pub fn minimise(
    violation: &Violation,
    progress: &mut dyn FnMut(Progress),
) -> Result<Option<Minimised>, Trouble> {
    let folder = violation.report.includes.as_ref();
    for attempt in 0..ATTEMPTS {
        let Some(original) = &violation.replay()? else { return Ok(None) };
        let (terms, case) = (&original.report.terms, original.case()?);
        // Comments would describe instructions that are gone.
        let code = original.program.lines().map(code_of).filter(|line| !line.is_empty());
        let program = Program::new(join(code), folder)?;
        let mut tester = Tester::new(&terms.contract, &terms.conditions)?;
        // The cuts must not turn one kind of leak into another.
        let explanation = original.report.explanation.clone().filter(|it| it.line.is_some());
        tester.focus = explanation.map(|it| it.contract);
        tester.rng = Rng::with_seed(attempt);
        let floor = CLEAR.min(case.counts.lead() / 2.0);
        let mut minimiser =
            Minimiser { original, folder, tester, program, case, floor, last_trial: 0, progress };
        if let Some(minimised) = minimiser.run()? {
            return Ok(Some(minimised));
        }
    }
    Err(Trouble::undecided("the leak is too faint to follow: no smaller program kept it"))
}
