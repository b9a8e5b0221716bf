//! The terms of coloured bytes in memory.

use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;

use super::{Term, Terms};
use crate::colour::Word;
use crate::ir::{Function, Shape, mask};

const CHUNK: u64 = 512;

/// Which byte of which term a byte is. It is only current while the byte has a colour.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Origin(u32);

impl Origin {
    fn new(term: Term, byte: u8, coloured: bool) -> Self {
        Self(term.0 << 4 | u32::from(coloured) << 3 | u32::from(byte))
    }

    fn term(self) -> Term {
        Term(self.0 >> 4)
    }

    fn byte(self) -> u8 {
        self.0 as u8 & 7
    }
}

#[derive(Default)]
pub(super) struct Shadow(FxHashMap<u64, Box<[Origin; CHUNK as usize]>>);

impl Shadow {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn get(&self, address: u64) -> Origin {
        self.0
            .get(&(address / CHUNK))
            .map_or_else(Origin::default, |chunk| chunk[(address % CHUNK) as usize])
    }

    fn set(&mut self, address: u64, origin: Origin) {
        let chunk =
            self.0.entry(address / CHUNK).or_insert_with(|| Box::new([Origin::default(); _]));
        chunk[(address % CHUNK) as usize] = origin;
    }
}

fn byte_of(bits: u64, byte: u8) -> u8 {
    (bits >> (8 * byte)) as u8
}

/// `count` bytes of a word, from byte `first` on.
fn bytes_of(word: Word, first: u8, count: u8) -> Word {
    let part = |bits: u64| bits >> (8 * first) & mask(8 * count);
    Word {
        value: part(word.value),
        secret: part(word.secret),
        public: part(word.public),
        term: Term::UNKNOWN,
    }
}

impl Terms {
    /// The blocks of memory that overlap a range and may hold a coloured byte, lowest first.
    pub(crate) fn chunks_in(&self, range: RangeInclusive<u64>) -> impl Iterator<Item = Range<u64>> {
        let wanted = range.start() / CHUNK..=range.end() / CHUNK;
        let mut chunks =
            Vec::from_iter(self.shadow.0.keys().copied().filter(|chunk| wanted.contains(chunk)));
        chunks.sort_unstable();
        chunks.into_iter().map(|chunk| chunk * CHUNK..(chunk + 1) * CHUNK)
    }

    /// Each address that was given a term, with what that term now puts there.
    pub(crate) fn stored_bytes(&self) -> impl Iterator<Item = (u64, u8)> {
        let origins = self.shadow.0.iter().flat_map(|(chunk, all)| (chunk * CHUNK..).zip(&**all));
        origins
            .filter(|(_, origin)| origin.term() != Term::UNKNOWN)
            .map(|(at, origin)| (at, byte_of(self.node(origin.term()).value, origin.byte())))
    }

    pub(crate) fn store(&mut self, address: u64, size: u8, word: Word) {
        for byte in 0..size {
            let coloured = byte_of(word.known().unknown, byte) != 0;
            self.shadow.set(address + u64::from(byte), Origin::new(word.term, byte, coloured));
        }
    }

    /// The term of a coloured word that was read from memory.
    pub(crate) fn load(&mut self, address: u64, size: u8, word: Word) -> Term {
        let is_coloured = |byte| byte_of(word.known().unknown, byte) != 0;
        let mut whole = Word::plain(word.value & !word.known().unknown);
        let mut first = 0;
        while first < size {
            if !is_coloured(first) {
                first += 1;
                continue;
            }
            let origin = self.shadow.get(address + u64::from(first));
            let term = origin.term();
            if term == Term::UNKNOWN || self.is_full() {
                return self.unknown(word).term;
            }
            // A byte without colour still belongs to the term if it was the same constant there.
            let belongs = |at: &u8| {
                let Some(byte) = (origin.byte() + at).checked_sub(first).filter(|byte| *byte < 8)
                else {
                    return false;
                };
                self.shadow.get(address + u64::from(*at))
                    == Origin::new(term, byte, is_coloured(*at))
                    && byte_of(self.node(term).value, byte) == byte_of(word.value, *at)
            };
            let start = (0..first).rev().take_while(belongs).last().unwrap_or(first);
            let count = (first + 1..size).take_while(belongs).last().unwrap_or(first) + 1 - start;
            let extract =
                Shape::new(Function::Extract, 8 * count).at(8 * (origin.byte() + start - first));
            let part =
                self.make(extract, [term, Term::ZERO, Term::ZERO], bytes_of(word, start, count));
            if count == size {
                return part.term;
            }
            let bits = mask(8 * count) << (8 * start);
            let joined = Word {
                value: whole.value & !bits | word.value & bits,
                secret: whole.secret | word.secret & bits,
                public: whole.public | word.public & bits,
                term: Term::UNKNOWN,
            };
            let deposit = Shape::new(Function::Deposit, 8 * count).at(8 * start);
            let operands = [self.operand(whole, 64), part.term, Term::ZERO];
            whole = self.make(deposit, operands, joined);
            first = start + count;
        }
        whole.term
    }
}
