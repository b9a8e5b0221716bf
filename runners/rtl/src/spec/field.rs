//! One field, and what a read or write does to it.

use leak_check::Location;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub lsb: u32,
    /// At most 64: a wider field is split.
    pub width: u32,
    /// The policy as the spec spells it.
    pub access: String,
    pub readable: bool,
    pub on_read: OnRead,
    pub on_write: OnWrite,
    /// Only the first write after reset counts.
    pub once: bool,
    pub reset: Option<u64>,
    /// The reset that restores it, where that is not the block's own.
    pub reset_signal: Option<String>,
    /// Hardware changes it too. Otherwise it is *plain*.
    pub volatile: bool,
    /// A hardware signal decides whether a write is taken.
    pub gated: bool,
    /// A multi-bit boolean: setting and clearing move it towards its true or false code.
    pub mubi: bool,
    /// The values that the spec names.
    pub codes: Vec<u64>,
    pub lock: Option<Lock>,
    pub untested: Untested,
    pub location: Location,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnRead {
    Keeps,
    Clears,
    Sets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnWrite {
    Ignores,
    Stores,
    OneClears,
    OneSets,
    OneToggles,
    ZeroClears,
    ZeroSets,
    ZeroToggles,
    Clears,
    Sets,
}

/// The field that decides whether another may be written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    pub register: String,
    /// Absent for a `regwen`, which is its register's first field.
    pub field: Option<String>,
    /// Whether writes are allowed while it is true, or while it is false.
    pub open_when: bool,
}

/// What the spec's own `excl:` tags, `donttest` and `dontcompare` take out of register tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Untested {
    pub reset: bool,
    pub write: bool,
    pub compare: bool,
}

/// The low `width` bits.
pub(crate) fn ones(width: u32) -> u64 {
    u64::MAX.unbounded_shr(64 - width.min(64))
}

/// The true code of a multi-bit boolean; the false one is its complement.
pub(crate) fn mubi_true(width: u32) -> u64 {
    0x9696_9696_9696_9696 & ones(width)
}

impl Field {
    pub fn writable(&self) -> bool {
        self.on_write != OnWrite::Ignores
    }

    /// Whether reads after writes can be held against the spec.
    pub(crate) fn predictable(&self) -> bool {
        self.readable && !self.volatile && !self.untested.compare
    }

    /// Whether only a write to it can change what it reads.
    pub(crate) fn steady(&self) -> bool {
        self.predictable() && self.on_read == OnRead::Keeps
    }

    /// Whether its first read is claimed to give a known value.
    pub(crate) fn has_reset_value(&self) -> bool {
        self.readable && !self.volatile && self.reset.is_some() && !self.untested.reset
    }

    /// Whether, as a lock, its spec says anything of when it stays closed.
    pub(crate) fn claims_to_lock(&self) -> bool {
        self.readable
            && self.writable()
            && (!self.volatile
                || !matches!(
                    self.on_write,
                    OnWrite::Stores | OnWrite::OneToggles | OnWrite::ZeroToggles
                ))
    }

    /// Its bits in a word.
    pub(crate) fn mask(&self) -> u64 {
        ones(self.width) << self.lsb
    }

    /// Its value in a word.
    pub(crate) fn of(&self, word: u64) -> u64 {
        (word >> self.lsb) & ones(self.width)
    }

    /// The value that reads as true.
    pub(crate) fn truth(&self) -> u64 {
        if self.mubi { mubi_true(self.width) } else { 1 }
    }

    /// Its value after `data` is written to the bits in `enabled`.
    pub(crate) fn after_write(&self, old: u64, data: u64, enabled: u64) -> u64 {
        // A multi-bit boolean is a row of bits, of which those that are 0 in the true code are inverted.
        let inverted = if self.mubi { !self.truth() } else { 0 };
        let (was, ones_written) = (old ^ inverted, data ^ inverted);
        let new = inverted
            ^ match self.on_write {
                OnWrite::Ignores => was,
                OnWrite::Stores => ones_written,
                OnWrite::OneClears => was & !ones_written,
                OnWrite::OneSets => was | ones_written,
                OnWrite::OneToggles => was ^ ones_written,
                OnWrite::ZeroClears => was & ones_written,
                OnWrite::ZeroSets => was | !ones_written,
                OnWrite::ZeroToggles => was ^ !ones_written,
                OnWrite::Clears => 0,
                OnWrite::Sets => u64::MAX,
            };
        let whole = matches!(self.on_write, OnWrite::Clears | OnWrite::Sets) && enabled != 0;
        let enabled = if whole { u64::MAX } else { enabled };
        (new & enabled | old & !enabled) & ones(self.width)
    }

    pub(crate) fn after_read(&self, old: u64) -> u64 {
        match self.on_read {
            OnRead::Keeps => old,
            OnRead::Clears => 0,
            OnRead::Sets => ones(self.width),
        }
    }

    /// The data that leaves the value `old` as it is.
    pub(crate) fn neutral(&self, old: u64) -> u64 {
        let falsehood = if self.mubi { !self.truth() } else { 0 };
        ones(self.width)
            & match self.on_write {
                OnWrite::Stores => old,
                OnWrite::ZeroClears | OnWrite::ZeroSets | OnWrite::ZeroToggles => !falsehood,
                _ => falsehood,
            }
    }

    /// The data, if any, that takes the value from `old` to `new`.
    pub(crate) fn data_for(&self, old: u64, new: u64) -> Option<u64> {
        let candidates = [new, !new, old ^ new, !(old ^ new)].map(|data| data & ones(self.width));
        candidates.into_iter().find(|&data| self.after_write(old, data, u64::MAX) == new)
    }
}
