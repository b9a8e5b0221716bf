//! Checkpoints, and the log of stores that lets the machine go back to one.

use std::collections::BTreeSet;

use super::{Core, Tracking};
use crate::colour::Word;
use crate::ir::STATE;
use crate::symbolic::{Path, Term};
use crate::x86::native::Call;

/// What a store overwrote.
#[derive(Clone, Copy)]
struct Overwritten {
    address: u64,
    size: u8,
    old: Word,
}

/// A position in the log of stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(usize);

#[derive(Default)]
pub(crate) struct Journal {
    log: Vec<Overwritten>,
    open: bool,
}

impl Journal {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// Empties the log, and says whether stores go into it from now on.
    pub fn restart(&mut self, open: bool) {
        self.log.clear();
        self.open = open;
    }

    pub fn mark(&self) -> Mark {
        Mark(self.log.len())
    }
}

type SavedColours = ([u64; STATE], [u64; STATE], [Term; STATE]);

/// A state of the machine. Reusing one saves its allocations.
#[derive(Clone)]
pub struct Checkpoint {
    value: [u64; STATE],
    /// The secret and public bits and the terms, unless the run has no colours.
    colours: Option<Box<SavedColours>>,
    calls: Vec<Call>,
    pc: u64,
    executed: u64,
    path: Path,
    mark: Mark,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self {
            value: [0; STATE],
            colours: None,
            calls: Vec::new(),
            pc: 0,
            executed: 0,
            path: Path::default(),
            mark: Mark(0),
        }
    }
}

impl Checkpoint {
    pub(super) fn path(&self) -> Path {
        self.path
    }
}

impl Core {
    /// The addresses and sizes of the stores since a checkpoint, each once.
    pub(super) fn stores_since(&self, checkpoint: &Checkpoint) -> BTreeSet<(u64, u8)> {
        self.journal.log[checkpoint.mark.0..].iter().map(|old| (old.address, old.size)).collect()
    }

    #[inline(never)]
    pub(super) fn remember(&mut self, address: u64, size: u8) {
        let old = match self.tracking {
            Tracking::Concrete => self.read::<false>(address, size),
            _ => self.read::<true>(address, size),
        };
        self.journal.log.extend(old.map(|old| Overwritten { address, size, old }));
    }

    fn put_back(&mut self, Overwritten { address, size, old }: Overwritten) {
        let written = match self.tracking {
            Tracking::Concrete => self.write::<false>(address, size, old),
            _ => self.write::<true>(address, size, old),
        };
        written.expect("rights do not change while stores are logged");
    }

    pub fn save(&self, checkpoint: &mut Checkpoint) {
        let registers = &self.cpu.registers;
        checkpoint.value.copy_from_slice(&registers.value[..STATE]);
        if self.tracking == Tracking::Concrete {
            checkpoint.colours = None;
        } else {
            let empty = || Box::new(([0; STATE], [0; STATE], [Term::UNKNOWN; STATE]));
            let (secret, public, term) = &mut **checkpoint.colours.get_or_insert_with(empty);
            secret.copy_from_slice(&registers.secret[..STATE]);
            public.copy_from_slice(&registers.public[..STATE]);
            term.copy_from_slice(&registers.term[..STATE]);
        }
        checkpoint.calls.clear();
        checkpoint.calls.extend_from_slice(self.cpu.calls());
        (checkpoint.pc, checkpoint.executed) = (self.pc, self.executed);
        (checkpoint.path, checkpoint.mark) = (self.terms.path(), self.journal.mark());
    }

    pub fn roll_back(&mut self, checkpoint: &Checkpoint) {
        let open = std::mem::replace(&mut self.journal.open, false);
        while self.journal.log.len() > checkpoint.mark.0 {
            let newest = self.journal.log.pop().expect("the log is longer than the mark");
            self.put_back(newest);
        }
        self.journal.open = open;
        let registers = &mut self.cpu.registers;
        registers.value[..STATE].copy_from_slice(&checkpoint.value);
        match checkpoint.colours.as_deref() {
            Some((secret, public, term)) => {
                registers.secret[..STATE].copy_from_slice(secret);
                registers.public[..STATE].copy_from_slice(public);
                registers.term[..STATE].copy_from_slice(term);
            }
            None if self.tracking == Tracking::Concrete => {}
            None => self.clear_register_colours(),
        }
        if self.cpu.calls() != checkpoint.calls {
            self.cpu.set_calls(&checkpoint.calls);
            self.calls_changed += 1;
        }
        (self.pc, self.executed) = (checkpoint.pc, checkpoint.executed);
        self.terms.return_to(checkpoint.path);
    }

    pub fn clear_register_colours(&mut self) {
        self.cpu.registers.secret[..STATE].fill(0);
        self.cpu.registers.public[..STATE].fill(0);
    }

    /// Puts back what the stores since `mark` overwrote, by further stores that a rollback undoes.
    pub fn bypass_stores(&mut self, mark: Mark) {
        for index in (mark.0..self.journal.log.len()).rev() {
            self.put_back(self.journal.log[index]);
        }
    }
}
