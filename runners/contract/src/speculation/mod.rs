//! Runs a machine under a contract's execution clauses: checkpoint, wrong path, rollback.

mod unknown;

use leak_machine::ir::Fault;
use leak_machine::x86::{Flow, Instruction};
use leak_machine::{Checkpoint, Event, Leniency, Machine, Mark, Stop};

use self::unknown::Unknowns;
use crate::Contract;
use crate::clauses::{Detour, Guesser, OnFault, Step, Transient};

/// A guess whose wrong path is being run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guess {
    /// The name of the clause that made it.
    pub clause: &'static str,
    pub kind: GuessKind,
    /// The address of the jump, the store, or the instruction that faulted.
    pub pc: u64,
}

/// What a [`Guess`] got wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GuessKind {
    /// That control goes to this address.
    Jump(u64),
    /// That no load needs the store.
    Bypass,
    /// That the instruction does not fault.
    Fault,
}

/// Why a path goes no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt<E> {
    /// The innermost path is over. If that is the real one, so is the run.
    Path,
    /// The run is given up, and every wrong path is rolled back.
    Run(E),
}

/// A machine, the world outside it, and whoever watches it.
///
/// `guesses` are the open ones, outermost first. On the real path there are none.
pub trait World {
    type Error;

    /// Whether [`Self::fetch`] must see every instruction, even where nothing is guessed.
    const SEES_EVERY_INSTRUCTION: bool = false;

    fn machine(&mut self) -> &mut Machine;

    /// Whether the real path is observed here. Nothing is guessed where it is not.
    fn is_observed(&self) -> bool;

    /// Whether to take a guess's wrong path. A run that only looks at known sites can leave the rest out.
    #[inline(always)]
    fn takes(&mut self, _guess: Guess, _guesses: &[Guess]) -> bool {
        true
    }

    /// The instruction at `pc` is next. It does not run if a fence or the window ends the path.
    #[inline(always)]
    fn fetch(&mut self, _guesses: &[Guess]) -> Result<(), Halt<Self::Error>> {
        Ok(())
    }

    /// An instruction left [`Machine::events`]. If it also stopped the machine, that comes next.
    fn observe(&mut self, guesses: &[Guess]) -> Result<(), Halt<Self::Error>>;

    /// An unknown value would be observed. The event holds a digest of what decides it.
    fn observe_unknown(
        &mut self,
        event: Event,
        guesses: &[Guess],
    ) -> Result<(), Halt<Self::Error>> {
        self.machine().set_events(&[event]);
        self.observe(guesses)
    }

    /// The machine stopped; `Ok` goes on from its `pc`.
    ///
    /// On a wrong path, only registers and [`Machine::write`] are rolled back, so nothing else may
    /// take effect. A fault there ends the path without coming here.
    fn stop(&mut self, stop: Stop, guesses: &[Guess]) -> Result<(), Halt<Self::Error>>;

    /// A digest of the whole input, which the `vspec-*` clauses may expose.
    fn input_digest(&mut self) -> u64 {
        0
    }
}

type Progress<W> = Result<(), Halt<<W as World>::Error>>;

/// Takes the wrong paths that a contract allows. Reusing one saves its allocations.
pub struct Speculator {
    guessers: Vec<(&'static str, Box<dyn Guesser>)>,
    fault_rules: Vec<(&'static str, OnFault)>,
    watches_stores: bool,
    window: u32,
    nesting: usize,
    guesses: Vec<Guess>,
    /// One for each depth that has been reached.
    checkpoints: Vec<Checkpoint>,
    /// The wrong paths still to take, for all the open guesses.
    detours: Vec<Detour>,
    /// What the faults on this path have left unknown.
    unknowns: Option<Box<Unknowns>>,
}

/// Where a wrong path stands.
#[derive(Clone, Copy, Default)]
struct Place {
    /// The instructions since the first wrong guess.
    count: u32,
    /// How the next instruction gets past its fault.
    leniency: Option<Leniency>,
}

impl Speculator {
    pub fn new(contract: &Contract) -> Self {
        let clauses = || contract.execution_clauses().iter();
        let guessers: Vec<_> =
            clauses().filter_map(|row| Some((row.name, row.meaning.guesser?()))).collect();
        Self {
            watches_stores: guessers.iter().any(|(_, guesser)| guesser.watches_stores()),
            guessers,
            fault_rules: clauses()
                .filter_map(|row| Some((row.name, row.meaning.on_fault?)))
                .collect(),
            window: contract.window(),
            nesting: contract.nesting() as usize,
            guesses: Vec::new(),
            checkpoints: Vec::new(),
            detours: Vec::new(),
            unknowns: None,
        }
    }

    /// Runs from the machine's present state until the world ends the real path.
    ///
    /// First give [`Machine::compute_all_flags`] what [`Contract::needs_all_flags`] says.
    pub fn run<W: World>(&mut self, world: &mut W) -> Result<(), W::Error> {
        self.guessers.iter_mut().for_each(|(_, guesser)| guesser.reset());
        self.detours.clear();
        let halt = loop {
            let guessing = !self.guessers.is_empty() && world.is_observed();
            let progress = if guessing || W::SEES_EVERY_INSTRUCTION {
                world.fetch(&[]).and_then(|()| self.step(world, Place::default(), guessing))
            } else {
                let result = world.machine().run();
                self.conclude(world, result, Place::default())
            };
            if let Err(halt) = progress {
                break halt;
            }
        };
        world.machine().keep_journal(false);
        match halt {
            Halt::Path => Ok(()),
            Halt::Run(error) => Err(error),
        }
    }

    /// Runs one instruction, and then the wrong paths that open at it.
    #[inline(always)]
    fn step<W: World>(&mut self, world: &mut W, place: Place, guessing: bool) -> Progress<W> {
        let transient = !self.guesses.is_empty();
        let machine = world.machine();
        let logs = guessing && self.watches_stores;
        if logs && !transient {
            machine.keep_journal(true);
        }
        let (pc, mark) = (machine.pc(), machine.mark());
        let caller = guessing.then(|| machine.calls().last()).flatten();
        let caller = caller.map(|call| call.return_address.into());
        let result = loop {
            let result = match (&mut self.unknowns, place.leniency) {
                (None, None) => world.machine().step(),
                (None, Some(leniency)) => world.machine().step_leniently(leniency),
                (Some(unknowns), leniency) => unknowns.step(world, leniency, &self.guesses)?,
            };
            match result {
                // A breakpoint is no instruction, and takes no room in the window.
                Err(Stop::Breakpoint) if transient => {
                    world.stop(Stop::Breakpoint, &self.guesses)?
                }
                _ => break result,
            }
        };
        self.conclude(world, result, place)?;
        if result.is_err() || !guessing {
            return Ok(());
        }

        let machine = world.machine();
        let (next, stored) = (machine.pc(), logs && machine.mark() != mark);
        let last = machine.last_instruction();
        let step = Step { flow: last.flow, end: last.end(), next, stored, caller, transient };
        if step.flow != Flow::Next || stored {
            self.guess(world, &step, (pc, mark), place.count)?;
        }
        Ok(())
    }

    /// Hands the world an instruction's events, and deals with a stop.
    #[inline(always)]
    fn conclude<W: World>(
        &mut self,
        world: &mut W,
        result: Result<(), Stop>,
        place: Place,
    ) -> Progress<W> {
        if !world.machine().events().is_empty() {
            world.observe(&self.guesses)?;
        }
        result.or_else(|stop| self.stopped(world, stop, place))
    }

    #[inline(never)]
    fn stopped<W: World>(&mut self, world: &mut W, stop: Stop, place: Place) -> Progress<W> {
        let is_assist = match stop {
            Stop::Fault(fault) if place.leniency.is_none() => {
                self.pass_fault(world, fault, place.count)?
            }
            _ => false,
        };
        if self.guesses.is_empty() {
            world.machine().keep_journal(false);
        }
        match stop {
            Stop::Fault(_) if !self.guesses.is_empty() => Err(Halt::Path),
            Stop::Fault(fault) if is_assist && world.machine().assist(fault) => Ok(()),
            _ => world.stop(stop, &self.guesses),
        }
    }

    fn has_room(&self) -> bool {
        self.guesses.len() < self.nesting
    }

    #[inline(never)]
    fn guess<W: World>(
        &mut self,
        world: &mut W,
        step: &Step,
        (pc, mark): (u64, Mark),
        count: u32,
    ) -> Progress<W> {
        let first = self.detours.len();
        for index in 0..self.guessers.len() {
            let (clause, guesser) = &mut self.guessers[index];
            let clause = *clause;
            guesser.guess(step, &mut self.detours);
            for index in first..self.detours.len() {
                let detour = self.detours[index];
                let kind = match detour {
                    Detour::To(target) => GuessKind::Jump(target),
                    Detour::Bypass => GuessKind::Bypass,
                };
                self.explore(world, Guess { clause, kind, pc }, |world, _| {
                    match detour {
                        Detour::To(target) => world.machine().set_pc(target),
                        Detour::Bypass => world.machine().bypass_stores(mark),
                    }
                    Place { count, leniency: None }
                })?;
            }
            self.detours.truncate(first);
        }
        if !step.transient {
            world.machine().keep_journal(false);
        }
        Ok(())
    }

    /// Takes the wrong paths past a fault. Says whether a clause takes it for an assist.
    fn pass_fault<W: World>(
        &mut self,
        world: &mut W,
        fault: Fault,
        count: u32,
    ) -> Result<bool, Halt<W::Error>> {
        let (mut is_assist, pc) = (false, world.machine().pc());
        for index in 0..self.fault_rules.len() {
            let (clause, rule) = self.fault_rules[index];
            if !fault.exception().is_some_and(|raised| rule.exceptions.contains(&raised)) {
                continue;
            }
            is_assist |= rule.is_assist;
            let Some(transient) = rule.transient else { continue };
            if !self.has_room() || !world.is_observed() {
                continue;
            }
            let guess = Guess { clause, kind: GuessKind::Fault, pc };
            self.explore(world, guess, |world, unknowns| match transient {
                Transient::Again(leniency) => Place { count, leniency: Some(leniency) },
                Transient::Unknown(source) => {
                    unknowns.get_or_insert_default().leave_out(world, source);
                    Place { count, leniency: None }
                }
            })?;
        }
        Ok(is_assist)
    }

    /// Saves the state, runs the wrong path that `enter` starts, and goes back.
    fn explore<W: World>(
        &mut self,
        world: &mut W,
        guess: Guess,
        enter: impl FnOnce(&mut W, &mut Option<Box<Unknowns>>) -> Place,
    ) -> Progress<W> {
        if !world.takes(guess, &self.guesses) {
            return Ok(());
        }
        let depth = self.guesses.len();
        if self.checkpoints.len() == depth {
            self.checkpoints.push(Checkpoint::default());
        }
        let machine = world.machine();
        if !machine.keeps_journal() {
            machine.keep_journal(true);
        }
        machine.save(&mut self.checkpoints[depth]);
        let (unknowns, detours) = (self.unknowns.clone(), self.detours.len());
        self.guesses.push(guess);
        let place = enter(world, &mut self.unknowns);
        let halt = self.wrong_path(world, place);
        self.guesses.pop();
        self.detours.truncate(detours);
        self.unknowns = unknowns;
        world.machine().roll_back(&self.checkpoints[depth]);
        match halt {
            Halt::Path => Ok(()),
            Halt::Run(_) => Err(halt),
        }
    }

    #[inline(never)]
    fn wrong_path<W: World>(&mut self, world: &mut W, mut place: Place) -> Halt<W::Error> {
        let guessing = self.has_room() && !self.guessers.is_empty();
        loop {
            if let Err(halt) = world.fetch(&self.guesses) {
                return halt;
            }
            place.count += 1;
            let machine = world.machine();
            let next = machine.instruction(machine.pc());
            if place.count > self.window || next.is_ok_and(Instruction::is_fence) {
                return Halt::Path;
            }
            if let Err(halt) = self.step(world, place, guessing) {
                return halt;
            }
            place.leniency = None;
        }
    }
}
