//! A function's arguments, and the values that one run gives them.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::ir::{Function, Range, Shape};
use crate::memory::{Memory, Plane};
use crate::symbolic::Variable;
use crate::{Colours, Machine, Tracking, Word};

/// Up to this many bytes in a row are a variable each. More go eight to a variable.
pub(super) const BYTEWISE: usize = 4096;
/// How many elements of an array are shown.
const SHOWN: usize = 64;

/// A run of like integers in an argument, as `docs/harness.md` defines it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    pub name: String,
    pub address: u64,
    /// Where it starts in [`Input::bytes`].
    pub offset: usize,
    /// Of one element, in bytes.
    pub size: usize,
    /// The least and the greatest number of elements. They differ only for a slice.
    pub least: usize,
    pub count: usize,
    pub secret: bool,
    /// An element's least value, and how far above that its greatest lies, both wrapping.
    pub low: u128,
    pub span: u128,
    signed: bool,
    boolean: bool,
    array: bool,
    length_address: u64,
}

/// What the bytes are that a run draws: its randomness, and what it classifies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fill {
    /// Classified bytes keep their values, and randomness has this seed.
    Kept(u64),
    /// Likewise, but this bit of each draw, modulo its length, is flipped.
    Flipped(u64, u64),
    Random(u64),
    Byte(u8),
}

/// All that decides a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Input {
    /// Every leaf's elements, at its greatest length.
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
    /// Every leaf's number of elements.
    pub lengths: Vec<usize>,
    pub fill: Fill,
    /// Drawn bytes that have a value of their own, by their number.
    pub drawn: BTreeMap<u64, u8>,
}

impl Input {
    /// Random values, at the greatest lengths.
    pub fn random(leaves: &[Leaf], rng: &mut Rng) -> Self {
        let mut input = Self {
            bytes: vec![0; leaves.last().map_or(0, |last| last.bytes().end)],
            lengths: leaves.iter().map(|leaf| leaf.count).collect(),
            fill: Fill::Kept(rng.u64(..)),
            drawn: BTreeMap::new(),
        };
        leaves.iter().for_each(|leaf| leaf.randomise(&mut input, rng));
        input
    }

    /// Takes the values that the solver found.
    pub fn assign(&mut self, values: &[(Variable, u64)]) {
        for (Variable { drawn, offset, size }, value) in values.iter().copied() {
            let bytes = &value.to_le_bytes()[..size.into()];
            if drawn {
                self.drawn.extend((offset..).zip(bytes.iter().copied()));
            } else {
                self.bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            }
        }
    }

    /// Whether its randomness is one byte over and over, as real randomness never is.
    pub fn has_constant_draws(&self) -> bool {
        matches!(self.fill, Fill::Byte(_))
    }

    /// Whether it gives these leaves values that they can have.
    pub fn fits(&self, leaves: &[Leaf]) -> bool {
        let fits = |(leaf, length): (&Leaf, &usize)| {
            let in_range =
                |index| leaf.get(self, index).wrapping_sub(leaf.low) & leaf.all() <= leaf.span;
            (leaf.least..=leaf.count).contains(length)
                && (leaf.is_unrestricted() || (0..leaf.count).all(in_range))
        };
        self.bytes.len() == leaves.last().map_or(0, |last| last.bytes().end)
            && self.lengths.len() == leaves.len()
            && leaves.iter().zip(&self.lengths).all(fits)
    }
}

impl Leaf {
    /// Reads the description at `address`, which follows `earlier`.
    pub(super) fn read(memory: &Memory, address: u64, earlier: &[Leaf]) -> Option<Self> {
        let (words, _) = memory.bytes(Plane::Data, address, 96)?.as_chunks();
        let word = |index: usize| u64::from_le_bytes(words[index]);
        let [low, high] =
            [8, 10].map(|index| u128::from(word(index)) | u128::from(word(index + 1)) << 64);
        let (size, count, flags) = (word(3) as usize, word(4) as usize, word(5));
        let all = u128::MAX.checked_shr(128u32.checked_sub(8 * size as u32)?)?;
        Some(Self {
            name: String::from_utf8_lossy(memory.bytes(Plane::Data, word(0), word(1))?).into(),
            address: word(2),
            offset: earlier.last().map_or(0, |last| last.bytes().end),
            size,
            least: if word(6) == 0 { count } else { word(7) as usize },
            count,
            secret: flags & 1 != 0,
            low: low & all,
            span: high.wrapping_sub(low) & all,
            signed: flags & 2 != 0,
            boolean: flags & 4 != 0,
            array: flags & 8 != 0,
            length_address: word(6),
        })
    }

    /// Its part of [`Input::bytes`].
    pub fn bytes(&self) -> std::ops::Range<usize> {
        self.offset..self.offset + self.size * self.count
    }

    /// All the bits of an element.
    pub fn all(&self) -> u128 {
        u128::MAX >> (128 - 8 * self.size)
    }

    pub fn is_unrestricted(&self) -> bool {
        self.span == self.all()
    }

    pub fn get(&self, input: &Input, index: usize) -> u128 {
        let mut bytes = [0; 16];
        bytes[..self.size]
            .copy_from_slice(&input.bytes[self.offset + index * self.size..][..self.size]);
        u128::from_le_bytes(bytes)
    }

    /// Sets an element to a value, wrapped into its range.
    pub fn set(&self, input: &mut Input, index: usize, value: u128) {
        let above = value.wrapping_sub(self.low) & self.all();
        let value =
            self.low.wrapping_add(self.span.checked_add(1).map_or(above, |values| above % values));
        input.bytes[self.offset + index * self.size..][..self.size]
            .copy_from_slice(&value.to_le_bytes()[..self.size]);
    }

    /// Sets every element to one value.
    pub fn fill(&self, input: &mut Input, value: u128) {
        (0..self.count).for_each(|index| self.set(input, index, value));
    }

    pub fn randomise(&self, input: &mut Input, rng: &mut Rng) {
        if self.is_unrestricted() {
            return rng.fill(&mut input.bytes[self.bytes()]);
        }
        (0..self.count).for_each(|index| {
            self.set(input, index, self.low.wrapping_add(rng.u128(..=self.span)))
        });
    }

    /// Its value with this many elements, for people.
    pub fn show(&self, input: &Input, length: usize) -> String {
        let element = |index| match self.get(input, index) {
            value if self.boolean => (value != 0).to_string(),
            value if self.signed => {
                ((value << (128 - 8 * self.size)) as i128 >> (128 - 8 * self.size)).to_string()
            }
            value @ ..256 => value.to_string(),
            value => format!("{value:#x}"),
        };
        match (self.array, self.size, self.boolean || self.signed) {
            (false, ..) => element(0),
            (true, 1, false) => show_bytes(&input.bytes[self.offset..][..length], length),
            _ => {
                let shown = length.min(SHOWN / self.size);
                let more =
                    if shown < length { format!(", ... ({length} in all)") } else { String::new() };
                format!("[{}{more}]", Vec::from_iter((0..shown).map(element)).join(", "))
            }
        }
    }

    /// The ranges of an element's lower and upper 64 bits.
    fn halves(&self) -> [Range; 2] {
        match self.low.checked_add(self.span).filter(|high| *high <= self.all()) {
            Some(high) if high >> 64 == self.low >> 64 => {
                [Range::new(self.low as u64, high as u64), Range::exactly((high >> 64) as u64)]
            }
            Some(high) => {
                [Range::full(64), Range::new((self.low >> 64) as u64, (high >> 64) as u64)]
            }
            None => [Range::new(0, self.all() as u64), Range::new(0, (self.all() >> 64) as u64)],
        }
    }

    /// Writes its first `length` elements into the machine, with their colours and terms.
    pub(super) fn write(
        &self,
        machine: &mut Machine,
        input: &Input,
        length: usize,
    ) -> Result<(), crate::ir::Fault> {
        if self.length_address != 0 {
            machine.write(self.length_address, 8, Word::plain(length as u64))?;
        }
        let colours = if self.secret { Colours::SECRET } else { Colours::PUBLIC };
        let bytes = &input.bytes[self.offset..][..length * self.size];
        let symbolic = machine.tracking() == Tracking::Symbolic;
        if machine.tracking() == Tracking::Concrete
            || (self.is_unrestricted() && (!symbolic || bytes.len() > BYTEWISE))
        {
            return super::world::write_variables(
                machine,
                self.address,
                bytes,
                colours,
                (false, self.offset as u64),
            );
        }
        let (ranges, size) = (self.halves(), self.size.min(8));
        for index in 0..length {
            let mut halves = [Word::plain(0); 2];
            for half in 0..self.size / size {
                let at = index * self.size + 8 * half;
                let value = (self.get(input, index) >> (64 * half)) as u64;
                let mut word = Word::painted(value, ranges[half].varying_bits(), colours);
                if symbolic && word.colours().any() {
                    let variable = Variable {
                        drawn: false,
                        offset: (self.offset + at) as u64,
                        size: size as u8,
                    };
                    word = machine.terms_mut().variable(variable, word, ranges[half]);
                }
                machine.write(self.address + at as u64, size as u8, word)?;
                halves[half] = word;
            }
            if symbolic && !self.is_unrestricted() && (self.size == 16 || self.signed) {
                self.require_range(machine, halves);
            }
        }
        Ok(())
    }

    /// Makes `value - low <= span` a condition of the path, where one interval cannot say it.
    fn require_range(&self, machine: &mut Machine, value: [Word; 2]) {
        let width = 8 * self.size.min(8) as u8;
        let halves = |number: u128| [number as u64, (number >> 64) as u64].map(Word::plain);
        let (low, span) = (halves(self.low), halves(self.span));
        let (mut borrow, mut beyond) = (Word::plain(0), Word::plain(0));
        for half in 0..self.size.div_ceil(8) {
            let operands = [value[half], low[half], borrow];
            let above = machine.apply(Shape::new(Function::Sub, width), operands);
            borrow = machine.apply(Shape::new(Function::Below, width), operands);
            beyond = machine.apply(Shape::new(Function::Below, width), [span[half], above, beyond]);
        }
        if beyond.colours().any() {
            machine.terms_mut().require(beyond.term, 0);
        }
    }
}

/// The first of `length` bytes, in hexadecimal.
pub(super) fn show_bytes(bytes: &[u8], length: usize) -> String {
    match length {
        0 => "[]".into(),
        1..=SHOWN => format!("hex {}", hex::encode(bytes)),
        _ => format!("hex {}... ({length} bytes)", hex::encode(&bytes[..SHOWN.min(bytes.len())])),
    }
}
