//! What the simulated tests share: a bench, cases and their claims, stimuli, and witnesses.

mod case;
mod claim;
mod gates;
mod mirror;
mod stimuli;
mod storage;
mod witness;

use std::collections::HashMap;
use std::rc::Rc;

use fastrand::Rng;
use leak_check::{Evidence, Finding, Outcome};

pub(crate) use self::case::Case;
pub(crate) use self::claim::{Breach, Claim, Judgement};
pub(crate) use self::witness::Blame;
use crate::map::{Address, Map};
use crate::sim::{Bench, Op, Run};
use crate::workload::{Bits, Compiler, Draw, Step};
use crate::{Error, Invariant, Result, Setup, Test};

/// The work that one register's test may spend on optional stimuli: cycles, times the design's weight.
const WORK: u64 = 200_000_000;

/// One block, ready to be tested. It belongs to one thread.
pub struct Lab {
    pub(crate) setup: Rc<Setup>,
    pub(crate) map: Rc<Map>,
    pub(crate) bench: Bench,
    pub(crate) seed: u64,
    /// The running test, its own random numbers, and what it has to say about its coverage.
    pub(crate) test: Test,
    pub(crate) rng: Rng,
    notes: Vec<String>,
    /// The run that was last judged.
    pub(crate) last: Run,
    /// How to open, or close, each lock.
    moves: HashMap<(usize, bool), Option<Vec<Op>>>,
    control: Option<Result<Rc<Control>>>,
}

/// The workload with no fault.
pub(crate) struct Control {
    pub steps: Vec<Step>,
    pub ops: Vec<Op>,
    pub cycles: u64,
}

impl Control {
    /// What cuts off any other run of the workload.
    pub fn deadline(&self) -> Op {
        Op::Deadline(4 * self.cycles.max(16))
    }
}

impl Lab {
    /// Loads the block's model, and resets it.
    pub fn new(setup: Setup, seed: u64) -> Result<Self> {
        let map = Map::new(&setup.surface, &setup.wiring)?;
        Ok(Self {
            bench: Bench::new(&setup, &map, seed)?,
            setup: setup.into(),
            map: map.into(),
            seed,
            test: Test::whole(Invariant::Aliasing),
            rng: Rng::with_seed(seed),
            notes: Vec::new(),
            last: Run::default(),
            moves: HashMap::new(),
            control: None,
        })
    }

    /// Runs one test. Its result does not depend on the tests before it.
    pub fn run(&mut self, test: &Test) -> Outcome {
        self.test = test.clone();
        self.rng = Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(
            test.to_string().as_bytes(),
            self.seed,
        ));
        self.notes.clear();
        let mut outcome = crate::checks::run(self, test).unwrap_or_else(Outcome::from);
        outcome.notes.append(&mut self.notes);
        outcome
    }

    pub(crate) fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// The verdict of a test whose guards were met.
    pub(crate) fn conclude(findings: impl IntoIterator<Item = Finding>) -> Result<Outcome> {
        let findings = Vec::from_iter(findings);
        Ok(if findings.is_empty() {
            Outcome::holds(Evidence::Sampled)
        } else {
            Outcome::violated(findings)
        })
    }

    /// The verdict where only the block's surroundings could reach the state that a test needs.
    pub(crate) fn out_of_reach(&self, what: String) -> Outcome {
        // A `tree` says nothing of any block's surroundings, so there it is a gap and no failure.
        match self.setup.entry.is_whole_tree() {
            true => Outcome::skipped(format!(
                "{what}; an entry of its own can reach that with `tie` or `workload`"
            )),
            false => Outcome::inconclusive(format!(
                "{what}; reach that with `tie` or `workload`, or `allow` this test"
            )),
        }
    }

    /// How many optional stimuli of `cycles` each fit into `shares` of a register's budget.
    pub(crate) fn afford(&self, shares: u64, cycles: usize) -> usize {
        (shares * (WORK / self.setup.design.weight.max(2000)) / cycles.max(1) as u64) as usize
    }

    pub(crate) fn window(&self) -> u64 {
        self.setup.entry.alert_window()
    }

    pub(crate) fn register(&self, name: &str) -> Result<usize> {
        let registers = &self.setup.surface.registers;
        let known = registers.iter().map(|register| register.name.as_str());
        known
            .clone()
            .position(|known| known == name)
            .ok_or_else(|| Error::unknown("test", "register", name, known))
    }

    /// Writes that replace what `busy`'s data left in the bus's own flops, and a pause for the rest to land.
    pub(crate) fn flush(&self, busy: Address) -> Vec<Op> {
        let write = self.map.elsewhere(busy).map(|(at, data)| Op::write(&self.map, at, data));
        write.into_iter().cycle().take(4).chain([Op::Wait(16)]).collect()
    }

    /// The operations of each step, with the `varied` secrets drawn so.
    pub(crate) fn compile(
        &self,
        steps: &[Step],
        varied: &[Bits],
        draw: Draw,
    ) -> Result<Vec<Vec<Op>>> {
        Compiler::new(&self.setup.surface, &self.map, self.seed, varied, draw).steps(steps)
    }

    /// The workload, once it is seen to end, to repeat and to raise no alert.
    pub(crate) fn control(&mut self) -> Result<Rc<Control>> {
        if self.control.is_none() {
            self.control = Some(crate::checks::control(self).map(Rc::new));
        }
        self.control.clone().expect("it was just made")
    }
}
