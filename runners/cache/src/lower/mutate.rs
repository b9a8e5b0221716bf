//! Changes to an input that are likelier than chance to make the cache behave otherwise.

use fastrand::Rng;

use crate::space::{Digit, integer};

pub struct Mutator<'a> {
    /// What may change. There is at least one.
    pub digits: &'a [Digit],
    pub constants: &'a [u64],
    scratch: Vec<u8>,
}

impl<'a> Mutator<'a> {
    pub fn new(digits: &'a [Digit], constants: &'a [u64]) -> Self {
        Self { digits, constants, scratch: Vec::new() }
    }

    /// Gives the digits what `change` makes of the point's bytes.
    fn through(&mut self, point: &mut [u8], change: impl FnOnce(&mut [u8])) {
        self.scratch.clear();
        self.scratch.extend_from_slice(point);
        change(&mut self.scratch);
        self.digits.iter().for_each(|digit| digit.copy(point, &self.scratch));
    }

    pub fn randomise(&self, point: &mut [u8], rng: &mut Rng) {
        self.digits.iter().for_each(|digit| digit.randomise(point, rng));
    }

    /// Gives every byte one value.
    pub fn fill(&mut self, point: &mut [u8], byte: u8) {
        self.through(point, |bytes| bytes.fill(byte));
    }

    /// A fresh input with a pattern. Equal bytes and words make look-ups collide.
    pub fn pattern(&mut self, point: &mut [u8], rng: &mut Rng) {
        let (first, period) = (self.digits[0].offset, 1 << rng.u8(..4));
        let (pattern, mask) = (rng.u64(..).to_le_bytes(), [0xff, 0xff, 0x0f, 0x03][rng.usize(..4)]);
        // What it is combined with: nothing, or other bytes such as a public input.
        let other = rng.bool().then(|| rng.usize(..point.len()) & !3);
        let old = point.to_vec();
        self.through(point, |bytes| {
            for (index, byte) in bytes[first..].iter_mut().enumerate() {
                let other = other.and_then(|other| old.get(other + index));
                *byte = pattern[index % period] & mask ^ other.copied().unwrap_or(0);
            }
        });
    }

    /// A small change, for which `partner` is another input of interest.
    pub fn mutate(&mut self, point: &mut [u8], partner: &[u8], rng: &mut Rng) {
        let digit = self.digits[rng.usize(..self.digits.len())];
        let size = 1 << rng.u8(..4);
        let at = digit.offset - digit.offset.saturating_sub(self.digits[0].offset) % size;
        let word = at..point.len().min(at + size);
        let own = integer(&point[word.clone()]);
        let value = match rng.u8(..16) {
            0..5 => return digit.randomise(point, rng),
            5..7 => {
                let more = (0..rng.u8(2..=4)).map(|_| self.digits[rng.usize(..self.digits.len())]);
                return Vec::from_iter(more)
                    .into_iter()
                    .for_each(|digit| digit.randomise(point, rng));
            }
            7 => {
                let from = rng.usize(..self.digits.len());
                return self.digits[from..rng.usize(from..self.digits.len()) + 1]
                    .iter()
                    .for_each(|digit| digit.copy(point, partner));
            }
            8..11 => own ^ 1 << rng.usize(..8 * word.len()),
            11 => own.wrapping_add_signed([-1, 1][rng.usize(..2)]),
            12 => own.midpoint(integer(&partner[word.clone()])),
            13 => integer(&point[rng.usize(..=point.len() - word.len())..][..word.len()]),
            _ => {
                let constant = rng.choice(self.constants).copied().unwrap_or(0);
                u128::from(constant).wrapping_add_signed([0, 0, -1, 1][rng.usize(..4)])
            }
        };
        self.through(point, |bytes| {
            bytes[word.clone()].copy_from_slice(&value.to_le_bytes()[..word.len()])
        });
    }
}
