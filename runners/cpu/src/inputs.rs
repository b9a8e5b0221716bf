//! Random inputs.

use fastrand::Rng;
use leak_machine::assembly::Input;
use leak_machine::assembly::layout::{FLAGS, INPUT_BYTES, REGISTERS, USED};
use serde::{Deserialize, Serialize};

/// How the inputs for one program are drawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Recipe {
    pub count: usize,
    /// How many inputs are made to share each contract trace.
    pub per_class: usize,
    /// Mixed into each program's seed.
    pub seed: u64,
    /// If set, both halves of a word are one number of this many bits, as in Revizor.
    pub entropy: Option<u32>,
    /// The chance that a register is all zeros or all ones.
    pub special: f64,
}

impl Default for Recipe {
    fn default() -> Self {
        Self { count: 200, per_class: 2, seed: 0, entropy: None, special: 0.05 }
    }
}

impl Recipe {
    fn word(&self, rng: &mut Rng) -> u64 {
        match self.entropy {
            Some(bits) => (rng.u64(..) >> (64 - bits)) * (1 << 32 | 1),
            None => rng.u64(..),
        }
    }

    /// An input in which all words are unrelated.
    pub(crate) fn plain(&self, rng: &mut Rng) -> Input {
        let mut input = [0; INPUT_BYTES];
        input[..USED].as_chunks_mut().0.fill_with(|| self.word(rng).to_le_bytes());
        input
    }

    /// An input to start a class from. Unrelated words are never small or equal, so they never pass a
    /// bounds check or make two accesses meet: some inputs have words that do.
    pub(crate) fn draw(&self, seed: u64) -> Input {
        let rng = &mut Rng::with_seed(seed);
        let mut input = self.plain(rng);
        let words = input[..USED].as_chunks_mut().0;
        // With all its bytes alike, a word keeps its value through most moves, masks and unaligned loads.
        let few = [[rng.u8(..); 8], [rng.u8(..); 8], [rng.u8(..); 8]];
        match rng.u8(..8) {
            0 => words.fill_with(|| (self.word(rng) >> rng.u32(..64)).to_le_bytes()),
            1 => words.fill_with(|| few[rng.usize(..2)]),
            2 => {
                words.chunks_mut(8).for_each(|line| line.fill(few[rng.usize(..3)]));
                words[REGISTERS / 8..FLAGS / 8].fill_with(|| few[rng.usize(..3)]);
            }
            _ => {}
        }
        for register in &mut words[REGISTERS / 8..FLAGS / 8] {
            if rng.f64() < self.special {
                register.fill(if rng.bool() { 0 } else { 0xff });
            }
        }
        input
    }
}
