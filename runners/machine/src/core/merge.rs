//! Follows each side of a branch in one symbolic run, and joins them again.
//!
//! The machine always follows real values. To go another way, roll back and [`Machine::reseat`] it on an
//! input that goes there.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Checkpoint;
use crate::colour::Word;
use crate::ir::{Cell, Function, Range, STATE, Shape};
use crate::machine::Machine;
use crate::memory::{Plane, Rights};
use crate::symbolic::{Term, Variable};
use crate::x86::native::Call;

/// What one side of a branch left behind.
pub struct Side {
    registers: Vec<Word>,
    /// Each store's address and size, with what is there now.
    stores: FxHashMap<(u64, u8), Word>,
    calls: Vec<Call>,
    pc: u64,
    executed: u64,
    /// What it added to the path, oldest first.
    conditions: Vec<(Term, u64)>,
}

impl Side {
    /// Whether the two are at the same place, and so can be joined.
    pub fn meets(&self, other: &Self) -> bool {
        (self.pc, &self.calls) == (other.pc, &other.calls)
    }

    /// How many words it holds.
    pub fn size(&self) -> usize {
        self.registers.len() + self.stores.len() + self.conditions.len()
    }
}

fn is_same(a: Word, b: Word) -> bool {
    (a.value, a.secret, a.public) == (b.value, b.secret, b.public)
        && (!a.colours().any() || (a.term == b.term && a.term != Term::UNKNOWN))
}

impl Machine {
    /// Makes a symbolic run what it would be with other values of its variables. False if they leave its path.
    ///
    /// Checkpoints and the journal keep the old values, so reseat again after rolling back.
    pub fn reseat(&mut self, value_of: impl Fn(Variable) -> Option<u64>) -> bool {
        let core = &mut self.core;
        let on_path = core.terms.reseat(value_of);
        for cell in 0..STATE as Cell {
            let word = core.terms.refreshed(core.cpu.registers.get(cell));
            core.cpu.registers.set(cell, word);
        }
        for (address, byte) in core.terms.stored_bytes() {
            let read = |plane| core.memory.read(plane, address, 1).unwrap_or(0);
            let unknown = read(Plane::Secret) | read(Plane::Public);
            if unknown != 0 && core.memory.permits(address, 1, Rights::WRITE) {
                let value = read(Plane::Data) & !unknown | u64::from(byte) & unknown;
                // SAFETY: the byte was just checked.
                unsafe { core.memory.write_unchecked(Plane::Data, address, 1, value) };
            }
        }
        on_path
    }

    /// After a branch that began at `fork`: goes to `pc`, whatever the values say, and assumes nothing of them.
    pub fn force(&mut self, fork: &Checkpoint, pc: u64) {
        self.core.terms.return_to(fork.path());
        self.set_pc(pc);
    }

    /// Until the next call, a coloured address that has one of these values is taken to stay in its range.
    pub fn confine(&mut self, addresses: &[(u64, Range)]) {
        addresses.clone_into(&mut self.core.confined);
    }

    /// What has changed since a checkpoint.
    pub fn side(&mut self, fork: &Checkpoint) -> Side {
        let mut stores = FxHashMap::default();
        for (address, size) in self.core.stores_since(fork) {
            stores.extend(self.read(address, size).map(|word| ((address, size), word)));
        }
        let terms = &self.core.terms;
        let mut conditions = terms.conditions_between(fork.path(), terms.path());
        conditions.reverse();
        Side {
            registers: (0..STATE as Cell).map(|cell| self.get(cell)).collect(),
            stores,
            calls: self.calls().to_vec(),
            pc: self.pc(),
            executed: self.executed(),
            conditions,
        }
    }

    /// Goes on from the end of the sides, each of which is taken when `choice` has its value.
    ///
    /// The machine must be back at their fork, and seated on the input that one of them ended with.
    /// A side that stands alone keeps its conditions.
    pub fn merge(&mut self, choice: Word, sides: &[(u64, Side)]) {
        let Some(((_, last), others)) = sides.split_last() else { return };
        let (choice, zero) = (self.core.terms.refreshed(choice), Word::plain(0));
        let equal = Shape::new(Function::Equal, 64);
        let guards = Vec::from_iter(
            others.iter().map(|(value, _)| self.apply(equal, [choice, Word::plain(*value), zero])),
        );
        let select = |machine: &mut Self, width, words: &[Word]| {
            // A side that is not taken keeps the values of its own input, which fit its ranges.
            let mut chosen = words[guards.len()];
            for (&word, guard) in words.iter().zip(&guards) {
                if !is_same(word, chosen) {
                    let shape = Shape::new(Function::Select, width);
                    chosen = machine.apply(shape, [word, chosen, *guard]);
                }
            }
            chosen
        };
        for cell in 0..STATE {
            let words = Vec::from_iter(sides.iter().map(|(_, side)| side.registers[cell]));
            let word = select(self, 64, &words);
            self.core.cpu.registers.set(cell as Cell, word);
        }
        // Stores may overlap, so each side's memory is put in place to be read.
        let places = BTreeSet::from_iter(sides.iter().flat_map(|(_, side)| side.stores.keys()));
        let mut contents = vec![Vec::new(); places.len()];
        let mut here = Checkpoint::default();
        self.save(&mut here);
        for (_, side) in sides {
            for (&(address, size), word) in &side.stores {
                self.write(address, size, *word).expect("the side wrote there");
            }
            for (&&(address, size), words) in places.iter().zip(&mut contents) {
                words.push(self.read(address, size).expect("a side wrote there"));
            }
            self.roll_back(&here);
        }
        for (&(address, size), words) in places.into_iter().zip(contents) {
            let word = select(self, 8 * size, &words);
            self.write(address, size, word).expect("a side wrote there");
        }
        for (term, value) in last.conditions.iter().filter(|_| others.is_empty()) {
            self.core.terms.require(*term, *value);
        }
        self.core.cpu.set_calls(&last.calls);
        self.core.calls_changed += 1;
        self.core.executed = sides.iter().fold(0, |most, (_, side)| most.max(side.executed));
        self.set_pc(last.pc);
    }
}
