//! The two colours of dependence.

use std::ops::{BitOr, BitOrAssign};

use crate::ir::Known;
use crate::symbolic::Term;

/// What a value depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Colours {
    pub secret: bool,
    /// A public input, a declassified value or the time.
    pub public: bool,
}

impl Colours {
    pub const NONE: Self = Self { secret: false, public: false };
    pub const SECRET: Self = Self { secret: true, public: false };
    pub const PUBLIC: Self = Self { secret: false, public: true };

    /// The colours that have any bit.
    pub fn of(secret: u64, public: u64) -> Self {
        Self { secret: secret != 0, public: public != 0 }
    }

    pub fn any(self) -> bool {
        self.secret | self.public
    }
}

impl BitOr for Colours {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { secret: self.secret | other.secret, public: self.public | other.public }
    }
}

impl BitOrAssign for Colours {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

/// Up to 64 bits, with what each depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Word {
    pub value: u64,
    pub secret: u64,
    pub public: u64,
    /// How the value was computed. It has a meaning only if a bit is coloured, in a symbolic run.
    pub term: Term,
}

impl Word {
    pub const fn plain(value: u64) -> Self {
        Self { value, secret: 0, public: 0, term: Term::UNKNOWN }
    }

    /// A value whose `bits` have these colours.
    pub fn painted(value: u64, bits: u64, colours: Colours) -> Self {
        let bits = |present| if present { bits } else { 0 };
        Self { secret: bits(colours.secret), public: bits(colours.public), ..Self::plain(value) }
    }

    pub fn colours(self) -> Colours {
        Colours::of(self.secret, self.public)
    }

    #[inline(always)]
    pub fn known(self) -> Known {
        Known { value: self.value, unknown: self.secret | self.public }
    }
}
