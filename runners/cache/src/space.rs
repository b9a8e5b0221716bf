//! The inputs of one run as a row of bytes, and the digits by which they are counted through.

use std::collections::BTreeMap;

use fastrand::Rng;
use leak_machine::program::{Fill, Input, Leaf};
use leak_machine::symbolic::Variable;

use crate::count::Count;

/// The values that a [`Digit`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// Any pattern in these bits of one byte.
    Bits(u8),
    /// The integers of `size` bytes from `low` to `span` above it, wrapping.
    Range { size: usize, low: u128, span: u128 },
}

/// A part of the input that can be changed by itself, and always to a valid value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digit {
    pub offset: usize,
    pub secret: bool,
    pub values: Values,
}

/// The little-endian integer in some bytes.
pub fn integer(bytes: &[u8]) -> u128 {
    bytes.iter().rfold(0, |high, byte| high << 8 | u128::from(*byte))
}

impl Digit {
    /// The number of its last value.
    pub fn last(self) -> u128 {
        match self.values {
            Values::Bits(mask) => (1 << mask.count_ones()) - 1,
            Values::Range { span, .. } => span,
        }
    }

    /// Its bytes, each with the bits that it takes of them.
    pub fn masks(self) -> impl Iterator<Item = (usize, u8)> {
        let (size, mask) = match self.values {
            Values::Bits(mask) => (1, mask),
            Values::Range { size, .. } => (size, 0xff),
        };
        (self.offset..self.offset + size).map(move |offset| (offset, mask))
    }

    /// Gives it the value of this number, which must be at most [`Self::last`].
    #[inline]
    pub fn set(self, bytes: &mut [u8], number: u128) {
        match self.values {
            Values::Bits(0xff) => bytes[self.offset] = number as u8,
            Values::Bits(mask) => {
                let places = (0..8).filter(|bit| mask >> bit & 1 == 1).enumerate();
                let spread = places.fold(0, |all, (n, bit)| all | (number as u8 >> n & 1) << bit);
                bytes[self.offset] = bytes[self.offset] & !mask | spread;
            }
            Values::Range { size, low, .. } => {
                let value = low.wrapping_add(number).to_le_bytes();
                bytes[self.offset..][..size].copy_from_slice(&value[..size]);
            }
        }
    }

    /// Gives it the value that it has in `from`, wrapped into its range.
    #[inline]
    pub fn copy(self, bytes: &mut [u8], from: &[u8]) {
        match self.values {
            Values::Bits(mask) => {
                bytes[self.offset] = bytes[self.offset] & !mask | from[self.offset] & mask;
            }
            Values::Range { size, low, span } => {
                let above = integer(&from[self.offset..][..size]).wrapping_sub(low);
                let above = above & u128::MAX >> (128 - 8 * size);
                self.set(bytes, span.checked_add(1).map_or(above, |values| above % values));
            }
        }
    }

    pub fn randomise(self, bytes: &mut [u8], rng: &mut Rng) {
        match self.values {
            Values::Bits(mask) => bytes[self.offset] ^= rng.u8(..) & mask,
            Values::Range { span, .. } => self.set(bytes, rng.u128(..=span)),
        }
    }
}

/// How many values some digits have together, rounded up.
pub fn combinations(digits: &[Digit]) -> Count {
    digits
        .iter()
        .fold(Count::ONE, |all, digit| all.times(Count::from(digit.last()).plus(Count::ONE)))
}

/// Gives digits the combination of this number. They must have fewer than 2^64.
#[inline]
pub fn set_combination(digits: &[Digit], bytes: &mut [u8], mut number: u64) {
    for digit in digits {
        let values = digit.last() as u64 + 1;
        digit.set(bytes, (number % values).into());
        number /= values;
    }
}

/// The secret digits, and the public ones.
pub fn by_secrecy(digits: &[Digit]) -> (Vec<Digit>, Vec<Digit>) {
    digits.iter().partition(|digit| digit.secret)
}

/// All inputs with one choice of lengths. A point in it is [`Input::bytes`], then the bytes that are drawn.
#[derive(Clone)]
pub struct Space {
    pub leaves: Vec<Leaf>,
    pub lengths: Vec<usize>,
    /// Where the drawn bytes start.
    pub arguments: usize,
    pub drawn: usize,
    fill: Fill,
}

impl Space {
    pub fn new(leaves: &[Leaf], input: &Input, drawn: usize) -> Self {
        let (lengths, arguments) = (input.lengths.clone(), input.bytes.len());
        Self { leaves: leaves.to_vec(), lengths, arguments, drawn, fill: input.fill }
    }

    pub fn size(&self) -> usize {
        self.arguments + self.drawn
    }

    pub fn offset_of(&self, variable: Variable) -> usize {
        variable.offset as usize + if variable.drawn { self.arguments } else { 0 }
    }

    pub fn point(&self, input: &Input) -> Vec<u8> {
        let drawn = (0..self.drawn as u64).map(|at| input.drawn.get(&at).copied().unwrap_or(0));
        input.bytes.iter().copied().chain(drawn).collect()
    }

    pub fn input(&self, point: &[u8]) -> Input {
        let (bytes, drawn) = point[..self.size()].split_at(self.arguments);
        let drawn = (0..).zip(drawn.iter().copied()).collect();
        Input { bytes: bytes.to_vec(), lengths: self.lengths.clone(), fill: self.fill, drawn }
    }

    /// The argument that a byte belongs to, unless it is drawn.
    pub fn leaf_at(&self, offset: usize) -> Option<&Leaf> {
        self.leaves.get(self.leaves.partition_point(|leaf| leaf.bytes().end <= offset))
    }

    /// The digit that covers some bits of a byte. An integer whose range ties its bits together is one.
    pub fn digit(&self, offset: usize, mask: u8) -> Option<Digit> {
        let Some(leaf) = self.leaf_at(offset) else {
            return (mask != 0).then_some(Digit {
                offset,
                secret: true,
                values: Values::Bits(mask),
            });
        };
        let (&Leaf { size, low, span, secret, .. }, within) =
            (leaf, (offset - leaf.offset) % leaf.size);
        if span & span.wrapping_add(1) == 0 && (low & span == 0 || leaf.is_unrestricted()) {
            let mask = mask & (span >> (8 * within)) as u8;
            return (mask != 0).then_some(Digit { offset, secret, values: Values::Bits(mask) });
        }
        let values = Values::Range { size, low, span };
        (mask != 0).then_some(Digit { offset: offset - within, secret, values })
    }

    /// The digits that cover some bits, by their bytes' offsets.
    pub fn digits(&self, masks: BTreeMap<usize, u8>) -> Vec<Digit> {
        let mut digits =
            Vec::from_iter(masks.into_iter().filter_map(|(at, mask)| self.digit(at, mask)));
        digits.dedup();
        digits
    }

    pub fn all_digits(&self) -> Vec<Digit> {
        let used = |(leaf, length): (&Leaf, &usize)| leaf.offset..leaf.offset + leaf.size * length;
        let offsets = self.leaves.iter().zip(&self.lengths).flat_map(used);
        self.digits(
            offsets.chain(self.arguments..self.size()).map(|offset| (offset, 0xff)).collect(),
        )
    }

    /// How many secrets there are, rounded up.
    pub fn secrets(&self) -> Count {
        let secret = self.leaves.iter().zip(&self.lengths).filter(|(leaf, _)| leaf.secret);
        secret.fold(Count::power_of_two(8 * self.drawn as u64), |all, (leaf, length)| {
            all.times(Count::from(leaf.span).plus(Count::ONE).power(*length as u64))
        })
    }

    /// The secret or the public part of a point, for people.
    pub fn show(&self, point: &[u8], secret: bool) -> String {
        const SHOWN: usize = 64;
        let input = self.input(point);
        let leaves =
            self.leaves.iter().zip(&self.lengths).filter(|(leaf, _)| leaf.secret == secret);
        let mut parts = Vec::from_iter(
            leaves.map(|(leaf, length)| format!("{} = {}", leaf.name, leaf.show(&input, *length))),
        );
        if secret && self.drawn > 0 {
            let hex = input.drawn.values().take(SHOWN).map(|byte| format!("{byte:02x}"));
            let more = if self.drawn > SHOWN { "..." } else { "" };
            parts
                .push(format!("random or classified bytes = hex {}{more}", String::from_iter(hex)));
        }
        parts.join(", ")
    }
}
