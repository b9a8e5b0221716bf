//! What a test does to a block. A witness is a list of these.

use serde::{Deserialize, Serialize};

use crate::map::{Address, Map};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Write {
    pub at: Address,
    pub data: u64,
    pub strobes: u8,
    /// The bits that are taken from the last read, and not from `data`.
    pub keep: u64,
    /// As a shadowed register needs.
    pub twice: bool,
    /// The integrity bit to invert.
    pub corrupt: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Op {
    Write(Write),
    /// `mask` is the bits that the claim is about.
    Read {
        at: Address,
        mask: u64,
    },
    /// Reads until the bits have the value.
    Poll {
        at: Address,
        mask: u64,
        value: u64,
    },
    /// Reads, and ends the run as void unless the bits have the value or, with `equal` false, another.
    Require {
        at: Address,
        mask: u64,
        value: u64,
        equal: bool,
    },
    Wait(u64),
    Reset,
    /// The run is cut off this many cycles from here.
    Deadline(u64),
    /// The claim applies from here on.
    Mark,
    /// Inverts one bit of a flop once, or of a net for a cycle.
    Flip {
        signal: String,
        bit: u64,
    },
    /// Holds up to 64 bits of a flop or net for the rest of the run.
    Hold {
        signal: String,
        bit: u64,
        width: u32,
        value: u64,
    },
    /// Starts another operation that takes no time, this many cycles after reset.
    At(u64, Box<Op>),
}

impl Op {
    /// Writes a whole word, as its register needs.
    pub fn write(map: &Map, at: Address, data: u64) -> Self {
        let twice = map.word_at(at).is_some_and(|word| word.shadowed);
        Self::Write(Write {
            at,
            data: data & map.all_bits(at),
            strobes: map.all_strobes(at),
            keep: 0,
            twice,
            corrupt: None,
        })
    }

    pub fn address(&self) -> Option<Address> {
        match *self {
            Self::Write(Write { at, .. })
            | Self::Read { at, .. }
            | Self::Poll { at, .. }
            | Self::Require { at, .. } => Some(at),
            _ => None,
        }
    }

    /// Amends a write.
    pub fn changed(mut self, change: impl FnOnce(&mut Write)) -> Self {
        if let Self::Write(write) = &mut self {
            change(write);
        }
        self
    }

    pub fn with_strobes(self, strobes: u8) -> Self {
        self.changed(|write| write.strobes = strobes)
    }

    pub fn once(self) -> Self {
        self.changed(|write| write.twice = false)
    }
}
