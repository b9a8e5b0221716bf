//! The execution clauses that guess after an instruction completes.

use std::collections::VecDeque;

use leak_machine::x86::{Flow, Transfer};

/// How many different earlier targets a predictor remembers.
const HISTORY: usize = 8;

/// A jump, call, return or store that has just completed.
pub(crate) struct Step {
    pub flow: Flow,
    /// The address just past it.
    pub end: u64,
    /// Where control really goes next.
    pub next: u64,
    /// Whether it wrote memory. Only known if some clause [`Guesser::watches_stores`].
    pub stored: bool,
    /// Before it, the address just past the innermost call that had not returned.
    pub caller: Option<u64>,
    /// Whether it is on a wrong path.
    pub transient: bool,
}

/// How a wrong path starts, from the state after a [`Step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detour {
    /// At another address.
    To(u64),
    /// With the bytes that the step overwrote back in memory.
    Bypass,
}

/// A part of the CPU that guesses. One is made for each run.
pub(crate) trait Guesser: Send {
    /// Adds the wrong paths to take before going on.
    fn guess(&mut self, step: &Step, detours: &mut Vec<Detour>);

    fn watches_stores(&self) -> bool {
        false
    }

    /// Whether its paths start only where the instruction could really have gone. Flags that the
    /// code as written never reads can then be left out.
    fn follows_the_code(&self) -> bool {
        false
    }

    /// Forgets what the last run taught it.
    fn reset(&mut self) {}
}

#[derive(Default)]
pub(super) struct Conditional;

impl Guesser for Conditional {
    fn guess(&mut self, step: &Step, detours: &mut Vec<Detour>) {
        if let Flow::Branch { target, .. } = step.flow {
            detours.push(Detour::To(if step.next == target { step.end } else { target }));
        }
    }

    fn follows_the_code(&self) -> bool {
        true
    }
}

#[derive(Default)]
pub(super) struct Bypass;

impl Guesser for Bypass {
    fn guess(&mut self, step: &Step, detours: &mut Vec<Detour>) {
        if step.stored {
            detours.push(Detour::Bypass);
        }
    }

    fn watches_stores(&self) -> bool {
        true
    }

    fn follows_the_code(&self) -> bool {
        true
    }
}

#[derive(Default)]
pub(super) struct StraightLine;

impl Guesser for StraightLine {
    fn guess(&mut self, step: &Step, detours: &mut Vec<Detour>) {
        if matches!(step.flow, Flow::Direct { .. } | Flow::Indirect { .. }) {
            detours.push(Detour::To(step.end));
        }
    }
}

/// The latest different targets on the real path, newest first.
#[derive(Default)]
struct History(VecDeque<u64>);

impl History {
    /// Guesses `first` and each target that it remembers, unless that is right. Then it learns.
    fn guess(&mut self, first: Option<u64>, step: &Step, detours: &mut Vec<Detour>) {
        let earlier = self.0.iter().copied().filter(|target| Some(*target) != first);
        let wrong = first.into_iter().chain(earlier).filter(|target| *target != step.next);
        detours.extend(wrong.map(Detour::To));
        if !step.transient {
            self.0.retain(|target| *target != step.next);
            self.0.push_front(step.next);
            self.0.truncate(HISTORY);
        }
    }
}

#[derive(Default)]
pub(super) struct Indirect(History);

impl Guesser for Indirect {
    fn guess(&mut self, step: &Step, detours: &mut Vec<Detour>) {
        if let Flow::Indirect { transfer: Transfer::Jump | Transfer::Call, .. } = step.flow {
            self.0.guess(None, step, detours);
        }
    }

    fn reset(&mut self) {
        self.0.0.clear();
    }
}

#[derive(Default)]
pub(super) struct Return(History);

impl Guesser for Return {
    fn guess(&mut self, step: &Step, detours: &mut Vec<Detour>) {
        if let Flow::Indirect { transfer: Transfer::Return, .. } = step.flow {
            self.0.guess(step.caller, step, detours);
        }
    }

    fn reset(&mut self) {
        self.0.0.clear();
    }
}
