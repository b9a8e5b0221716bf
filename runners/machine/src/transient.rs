//! What a model of speculation needs of a machine, besides checkpoints.

use crate::colour::Word;
use crate::core::Leniency;
use crate::event::{Event, Sight};
use crate::ir::Fault;
use crate::machine::{Machine, Stop};

impl Machine {
    /// Interprets one instruction, whose accesses get past their faults.
    pub fn step_leniently(&mut self, leniency: Leniency) -> Result<(), Stop> {
        self.core.leniency = Some(leniency);
        let result = self.step();
        self.core.leniency = None;
        result
    }

    /// If the restricted page caused this fault, lifts the restriction and says so.
    pub fn assist(&mut self, fault: Fault) -> bool {
        let (Fault::Read(address) | Fault::Write(address)) = fault else { return false };
        // An access may start on the page before.
        let memory = &mut self.core.memory;
        memory.is_restricted(address, 64) && memory.restrict(None).is_some()
    }

    #[inline]
    pub fn keeps_journal(&self) -> bool {
        self.core.journal.is_open()
    }

    pub fn reports_all(&self) -> bool {
        self.core.reports_all
    }

    /// An event of a whole word, on the present path.
    pub fn event(&self, sight: Sight, pc: u64, word: Word) -> Event {
        Event { sight, pc, word, size: 8, path: self.core.terms.path() }
    }

    /// Replaces what [`Self::events`] gives.
    pub fn set_events(&mut self, events: &[Event]) {
        self.core.events.clear();
        self.core.events.extend_from_slice(events);
    }
}
