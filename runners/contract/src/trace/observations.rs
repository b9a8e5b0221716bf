//! A contract trace: typed observations, in order.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64_with_seed;
use zerocopy::IntoBytes;

/// What an observation is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoBytes, zerocopy::Immutable)]
#[repr(u8)]
pub enum Kind {
    /// An instruction, by its offset in the code.
    Pc,
    /// An access, by its offset in the sandbox.
    Load,
    Store,
    /// A register at the start.
    Register,
    /// The data of a load, or its lowest 64 bits.
    Data,
    /// The next higher 64 bits of the data before it.
    MoreData,
    /// An operand of a division or multiplication.
    Operand,
    /// An indirect jump, call or return, and where it goes.
    Source,
    Target,
    /// A digest of all that decides a value which a fault left unknown.
    Digest,
}

impl Kind {
    /// The word that its line starts with.
    pub fn word(self) -> &'static str {
        match self {
            Self::Pc | Self::Source | Self::Target => "pc",
            Self::Load => "load",
            Self::Store => "store",
            Self::Register | Self::Data | Self::MoreData | Self::Operand | Self::Digest => "value",
        }
    }
}

/// What an attacker sees of one run. It displays as `cargo leak trace` prints it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    kinds: Vec<Kind>,
    values: Vec<u64>,
}

impl Trace {
    pub(super) fn clear(&mut self) {
        self.kinds.clear();
        self.values.clear();
    }

    #[inline(always)]
    pub(super) fn push(&mut self, kind: Kind, value: u64) {
        self.kinds.push(kind);
        self.values.push(value);
    }

    pub fn observations(&self) -> impl ExactSizeIterator<Item = (Kind, u64)> {
        self.kinds.iter().copied().zip(self.values.iter().copied())
    }

    /// Equal for equal traces, on any machine.
    pub fn hash(&self) -> u64 {
        xxh3_64_with_seed(self.values.as_bytes(), xxh3_64_with_seed(self.kinds.as_bytes(), 0))
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = &self.values[..];
        for kinds in self.kinds.chunk_by(|_, next| *next == Kind::MoreData) {
            let words = rest.split_off(..kinds.len()).unwrap_or_default();
            let top = words.iter().rposition(|word| *word != 0).unwrap_or(0);
            write!(f, "{} {:#x}", kinds[0].word(), words[top])?;
            words[..top].iter().rev().try_for_each(|word| write!(f, "{word:016x}"))?;
            f.write_str("\n")?;
        }
        Ok(())
    }
}
