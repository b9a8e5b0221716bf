//! Going back within a run, and starting many short runs quickly.

use super::world::World;
use super::{Ending, Frame, Input, Program, Region};
use crate::Tracking;
use crate::linux::Process;

/// What a run has come to, outside the machine.
#[derive(Clone)]
pub struct Bookmark {
    world: World,
    process: Process,
    frames: Vec<Frame>,
    expected: Option<(Region, u64)>,
}

impl Bookmark {
    /// How many bytes the run had drawn.
    pub fn drawn(&self) -> u64 {
        self.world.position
    }
}

impl Program {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            world: self.world.clone(),
            process: self.process.clone(),
            frames: self.frames.clone(),
            expected: self.expected,
        }
    }

    /// Goes with a rollback of the machine. Memory that was mapped meanwhile stays so.
    pub fn return_to(&mut self, bookmark: &Bookmark) {
        Bookmark {
            world: self.world,
            process: self.process,
            frames: self.frames,
            expected: self.expected,
        } = bookmark.clone();
    }

    /// Whether this run has read a clock.
    pub fn has_read_clock(&self) -> bool {
        self.world.ticks > 0
    }

    /// As [`Self::begin`] without tracking, but quicker after a run that was begun so. No code is compiled.
    pub fn begin_again(&mut self, input: &Input) -> Result<(), Ending> {
        if !self.can_rewind {
            self.restore(Tracking::Concrete)?;
            self.machine.keep_journal(true);
            self.can_rewind = true;
        }
        self.enter(input)
    }

    /// The address at which the test binary is loaded.
    pub fn bias(&self) -> u64 {
        self.bias
    }

    /// The address of a function that the test binary imports.
    pub fn import(&self, name: &str) -> Option<u64> {
        self.symbols.import(self.machine.memory(), name)
    }

    /// Whether the symbol table puts two addresses in different functions.
    pub fn are_apart(&self, first: u64, second: u64) -> bool {
        self.symbols.function_at(first) != self.symbols.function_at(second)
    }
}
