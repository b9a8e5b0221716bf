//! The state that instructions act on, and the interpreter of the IR.

mod access;
mod interpret;
mod journal;
mod lenient;
mod merge;

use std::io;

pub use journal::{Checkpoint, Mark};
pub use lenient::Leniency;
pub use merge::Side;

use self::journal::Journal;
use crate::colour::{Colours, Word};
use crate::event::{Event, Sight, Sights};
use crate::ir::mask;
use crate::memory::Memory;
use crate::symbolic::Terms;
use crate::x86::Instruction;
use crate::x86::native::Cpu;

/// How much a run keeps track of, besides values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tracking {
    /// Nothing.
    #[default]
    Concrete,
    /// Colours: exact to the bit where code is interpreted, and perhaps more where it is compiled.
    Coloured,
    /// Colours, exactly, with a term and a range for each coloured value.
    Symbolic,
}

pub(crate) struct Core {
    pub cpu: Cpu,
    pub memory: Memory,
    pub terms: Terms,
    pub journal: Journal,
    pub events: Vec<Event>,
    pub tracking: Tracking,
    pub sights: Sights,
    /// Whether events without a colour are reported too.
    pub reports_all: bool,
    /// The ranges that coloured addresses with these values are known to lie in.
    pub confined: Vec<(u64, crate::ir::Range)>,
    /// Whether anything has been given the public colour.
    pub has_public: bool,
    /// How the accesses of this instruction get past their faults.
    pub leniency: Option<Leniency>,
    pub pc: u64,
    pub executed: u64,
    /// The value of `executed` at which the run stops.
    pub limit: u64,
    /// Goes up whenever the list of calls may have changed.
    pub calls_changed: u64,
}

impl Core {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            cpu: Cpu::new()?,
            memory: Memory::new()?,
            terms: Terms::default(),
            journal: Journal::default(),
            events: Vec::new(),
            tracking: Tracking::Concrete,
            sights: Sights::default(),
            reports_all: false,
            confined: Vec::new(),
            has_public: false,
            leniency: None,
            pc: 0,
            executed: 0,
            limit: u64::MAX,
            calls_changed: 0,
        })
    }

    pub fn is_symbolic(&self) -> bool {
        self.tracking == Tracking::Symbolic
    }

    /// Notes that something is about to get these colours.
    pub fn introduce(&mut self, colours: Colours) {
        self.has_public |= colours.public;
    }

    /// The low `width` bits of a word, without the colours that the path so far rules out.
    #[inline]
    pub fn narrow(&mut self, word: Word, width: u8) -> Word {
        let bits = mask(width);
        let cut = Word {
            value: word.value & bits,
            secret: word.secret & bits,
            public: word.public & bits,
            ..word
        };
        if self.is_symbolic() && cut.colours().any() {
            self.terms.narrow(word, cut, width)
        } else {
            cut
        }
    }

    /// Reports a word, and in a symbolic run makes its value a condition of the path if it steers.
    #[inline]
    pub fn report(&mut self, sight: Sight, pc: u64, word: Word, size: u8) {
        self.events.push(Event { sight, pc, word, size, path: self.terms.path() });
        if self.is_symbolic() && sight.steers() && word.colours().any() {
            self.terms.require(word.term, word.value);
        }
    }

    /// Reports the low bits of a word if they have a colour, or if everything is wanted. Gives their value.
    #[inline(always)]
    pub fn show(&mut self, sight: Sight, instruction: &Instruction, word: Word, width: u8) -> u64 {
        if word.colours().any() || self.reports_all || instruction.watched {
            let word = self.narrow(word, width);
            if word.colours().any()
                || instruction.watched
                || (self.reports_all && sight != Sight::Trap)
            {
                self.report(sight, instruction.address(), word, width.div_ceil(8));
            }
        }
        word.value & mask(width)
    }

    /// The value of a word that decides what is accessed.
    pub fn pin(&mut self, instruction: &Instruction, word: Word, width: u8) -> u64 {
        self.show(Sight::Shape, instruction, word, width)
    }
}
