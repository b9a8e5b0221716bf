//! What the machine reports of a run.

use crate::colour::Word;
use crate::ir::Unit;
use crate::symbolic::Path;
use crate::x86::Transfer;

/// What an event shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sight {
    /// Whether a conditional jump is taken: 1 if it is.
    Branch,
    /// Where an indirect jump, call or return goes.
    Target(Transfer),
    /// The address of a load or prefetch.
    Load,
    /// The address of a store.
    Store,
    /// A mask or count that decides which accesses are made, or an argument of a system call.
    Shape,
    /// An operand of a unit that [`Sights`] asks for.
    Operand(Unit),
    /// Up to 64 bits that were loaded, if [`Sights`] asks. It follows its `Load`.
    Value,
    /// Whether a division faults. Only reported if that has a colour, or is watched.
    Trap,
    /// A coloured address that may reach too far to follow. Only its value in this run was followed.
    Unbounded,
    /// The condition of an `assume`.
    Assumption,
    /// The address or length that is classified or declassified.
    Marker,
}

impl Sight {
    /// Whether the rest of the run is only known for this value.
    pub fn steers(self) -> bool {
        matches!(
            self,
            Self::Branch
                | Self::Target(_)
                | Self::Shape
                | Self::Trap
                | Self::Unbounded
                | Self::Assumption
                | Self::Marker
        )
    }
}

/// The events that are only reported on request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sights {
    pub divider: bool,
    pub multiplier: bool,
    pub values: bool,
}

impl Sights {
    pub fn sees(self, unit: Unit) -> bool {
        match unit {
            Unit::Divider => self.divider,
            Unit::Multiplier => self.multiplier,
        }
    }
}

/// Something that an instruction did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub sight: Sight,
    /// The instruction's address.
    pub pc: u64,
    pub word: Word,
    /// For an address, the bytes that are accessed; otherwise the bytes of the word.
    pub size: u8,
    /// In a symbolic run, the conditions under which it happened.
    pub path: Path,
}
