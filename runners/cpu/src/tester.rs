//! Tests one program: makes its inputs, measures them, and clears or confirms each suspect.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use fastrand::Rng;
use iced_x86::{Decoder, FlowControl};
use leak_contract::Contract;
use leak_machine::assembly::{Assembly, FaultyPage, Input};
use leak_machine::ir::Exception;
use serde::{Deserialize, Serialize};

use crate::analyser::{self, Counts, Stage};
use crate::classes::{self, Batch, Effort};
use crate::inputs::Recipe;
use crate::model::{DEEPEST, Model};
use crate::rig::Rig;
use crate::sandbox::{ALL_LINES, Conditions, DATA_LINES};
use crate::{Trouble, flags};

/// How many inputs a case keeps, with its pair.
const CASE_INPUTS: usize = 48;
/// How often a program is measured again because the self-check after it failed.
const ATTEMPTS: usize = 4;

/// A program's text and code.
#[derive(Clone)]
pub struct Program {
    pub text: String,
    pub assembly: Assembly,
    /// Where `.include` looks, if the program has one.
    pub includes: Option<PathBuf>,
    /// Whether it is one of many, so that only the data pages are measured, and fewer inputs are drawn.
    pub is_brief: bool,
}

impl Program {
    /// `.include` looks in `folder`.
    pub fn new(text: String, folder: Option<&PathBuf>) -> Result<Self, Trouble> {
        let assembly = Assembly::new(&text, folder.map(PathBuf::as_path))?;
        // The executor puts a jump there.
        if assembly.code.len() as u64 > assembly.exit + Assembly::MACRO_BYTES {
            let message = "code follows `.test_case_exit:`; move it above, and jump over it".into();
            return Err(Trouble::Program { message, line: assembly.line(assembly.exit) });
        }
        let includes = folder.filter(|_| text.contains(".inc")).cloned();
        Ok(Self { text, assembly, includes, is_brief: false })
    }

    fn lines(&self) -> Range<usize> {
        if self.is_brief { DATA_LINES } else { ALL_LINES }
    }

    fn effort(&self) -> Effort {
        let mut instructions = Decoder::new(64, &self.assembly.code, 0).into_iter();
        let branches = instructions.any(|it| it.flow_control() != FlowControl::Next);
        let (draws, tries) = if self.is_brief { (4, 1) } else { (20, 4) };
        Effort { draws: if branches { draws } else { draws / 2 }, tries }
    }
}

/// Two inputs that the contract calls equal and the cache tells apart.
#[derive(Clone)]
pub struct Case {
    /// The one that leaves `line` cached more often, the other, and then some to run between them.
    pub inputs: Vec<Input>,
    pub line: u8,
    pub counts: Counts,
}

impl Case {
    pub fn pair(&self) -> [&Input; 2] {
        [&self.inputs[0], &self.inputs[1]]
    }
}

/// What has been tried, and what became of each suspect.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub programs: u64,
    pub inputs: u64,
    /// Pairs of inputs with equal contract traces.
    pub pairs: u64,
    /// Lines on which a pair seemed to differ.
    pub suspects: u64,
    /// How many of those each [`Stage`] cleared.
    pub cleared: [u64; Stage::ALL.len()],
    pub violations: u64,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "suspect lines: {}; cleared by", self.suspects)?;
        for (stage, count) in Stage::ALL.iter().zip(self.cleared) {
            write!(f, " {}: {count},", stage.name())?;
        }
        write!(f, " confirmed: {}", self.violations)
    }
}

/// How sure to be of a case.
#[derive(Clone, Copy, PartialEq)]
pub enum Rigour {
    /// Enough to steer a search by.
    Quick,
    Full,
}

pub struct Tester {
    pub model: Model,
    pub rig: Rig,
    pub rng: Rng,
    pub tally: Tally,
    /// If set, only the suspects that this built-in contract explains are followed.
    pub focus: Option<String>,
    may_fault: bool,
}

impl Tester {
    pub fn new(contract: &Contract, conditions: &Conditions) -> Result<Self, Trouble> {
        use Exception::{Divide, Opcode, Protection};
        let may_fault = !conditions.faults.is_empty()
            || conditions.faulty_page != FaultyPage::ReadWrite
            || [Divide, Opcode, Protection].into_iter().any(|it| contract.expects(it));
        let (rig, model) = (Rig::new(conditions)?, Model::new(contract, conditions)?);
        Ok(Self {
            model,
            rig,
            rng: Rng::with_seed(0),
            tally: Tally::default(),
            focus: None,
            may_fault,
        })
    }

    /// Looks for a case among new inputs.
    pub fn search(
        &mut self,
        program: &Program,
        (recipe, seed): (&Recipe, u64),
        rigour: Rigour,
    ) -> Result<Option<Case>, Trouble> {
        self.model.load(&program.assembly)?;
        let batch = classes::batch(&mut self.model, recipe, program.effort(), seed)?;
        self.tally.programs += 1;
        self.tally.inputs += batch.inputs.len() as u64;
        self.tally.pairs += batch.pairs.len() as u64;
        self.examine(program, &batch, rigour)
    }

    /// Looks for a case among inputs that have run in the model. `None` is earned: the self-check
    /// has passed both before and after.
    pub fn examine(
        &mut self,
        program: &Program,
        batch: &Batch,
        rigour: Rigour,
    ) -> Result<Option<Case>, Trouble> {
        for _ in 0..ATTEMPTS {
            self.rig.load(&program.assembly, &batch.inputs);
            let suspects =
                analyser::screen(&mut self.rig, &batch.pairs, program.lines(), &mut self.rng)?;
            if self.rig.has_faulted() && !self.may_fault && program.assembly.fault_handler.is_none()
            {
                return Err(Trouble::undecided("it faults on this CPU, and not in the model"));
            }
            for suspect in suspects {
                let others = (0..batch.inputs.len()).filter(|it| !suspect.inputs.contains(it));
                let chosen = suspect.inputs.into_iter().chain(others).take(CASE_INPUTS);
                let inputs = chosen.map(|index| batch.inputs[index]).collect();
                let case = Case { inputs, line: suspect.line, counts: suspect.counts };
                if let Some(case) = self.judge(program, case, rigour)? {
                    return Ok(Some(case));
                }
            }
            if self.rig.self_check()? {
                return Ok(None);
            }
            self.rig.settle()?;
        }
        Err(Trouble::Unable("this machine is too noisy: the self-check keeps failing".into()))
    }

    /// Takes a suspect through the stages, with the model's program loaded.
    pub fn judge(
        &mut self,
        program: &Program,
        mut case: Case,
        rigour: Rigour,
    ) -> Result<Option<Case>, Trouble> {
        if let Some(name) = &self.focus
            && self.model.touch_under(name, case.pair(), case.line).is_none()
        {
            return Ok(None);
        }
        self.tally.suspects += 1;
        match self.stage_that_clears(program, &mut case, rigour)? {
            Some(stage) => {
                self.tally.cleared[stage as usize] += 1;
                Ok(None)
            }
            None => {
                self.tally.violations += 1;
                Ok(Some(case))
            }
        }
    }

    fn stage_that_clears(
        &mut self,
        program: &Program,
        case: &mut Case,
        rigour: Rigour,
    ) -> Result<Option<Stage>, Trouble> {
        // One more guess explains most of what more can, and the deepest nesting may cost seconds.
        let deeper = self.model.contract().nesting() + 1;
        if self.model.tells_apart(case.pair(), deeper) == Ok(true) {
            return Ok(Some(Stage::Nesting));
        }
        self.rig.load(&program.assembly, &case.inputs);
        let stages = match rigour {
            Rigour::Quick => &analyser::STAGES[..1],
            Rigour::Full => &analyser::STAGES,
        };
        case.counts = match analyser::confirm(
            &mut self.rig,
            (case.line, case.counts),
            stages,
            &mut self.rng,
        )? {
            Ok(counts) => counts,
            Err(stage) => return Ok(Some(stage)),
        };
        match self.model.tells_apart(case.pair(), DEEPEST) {
            Ok(true) => return Ok(Some(Stage::Nesting)),
            Ok(false) => {}
            Err(error) => {
                let cause = format!("it has no trace at nesting {DEEPEST}: {error}");
                return Err(Trouble::undecided(&format!(
                    "two inputs differ in the cache, but {cause}"
                )));
            }
        }
        self.check_model(program, case).map(|()| None)
    }

    /// Equal traces mean nothing if the CPU and the model compute different things.
    fn check_model(&mut self, program: &Program, case: &Case) -> Result<(), Trouble> {
        if let Some(place) = flags::undefined_read(&program.assembly.code) {
            let message = "it reads a flag that is undefined there, so it has no one trace".into();
            return Err(Trouble::Undecided { message, line: program.assembly.line(place) });
        }
        for (index, input) in case.pair().into_iter().enumerate() {
            if self.model.registers_after(input)? != self.rig.registers_after(index)? {
                return Err(Trouble::undecided(
                    "it ends with other registers on this CPU than in the model; \
                     does it read the time, `cpuid` or random numbers?",
                ));
            }
        }
        Ok(())
    }
}
