//! The data and strobes that are written.

use std::collections::HashSet;

use super::Lab;
use crate::map::{Address, Word};
use crate::spec::ones;

/// How many random values every word gets.
const RANDOM: usize = 8;

fn distinct(values: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut seen = HashSet::new();
    values.into_iter().filter(|value| seen.insert(*value)).collect()
}

impl Lab {
    /// Values for no word in particular, the most telling first.
    pub(crate) fn general_values(&mut self, bits: u32) -> Vec<u64> {
        let random = Vec::from_iter((0..RANDOM).map(|_| self.rng.u64(..)));
        let declared = self
            .map
            .words
            .iter()
            .flat_map(|word| &word.pieces)
            .flat_map(|piece| piece.field.codes.iter().map(|code| code << piece.field.lsb));
        let declared = distinct(declared).into_iter().take(64);
        let values = [u64::MAX, 0, random[0], !random[0]]
            .into_iter()
            .chain(self.setup.design.constants.iter().copied());
        let values = values.chain((0..bits).map(|bit| 1 << bit)).chain(declared).chain(random);
        distinct(values.map(|value| value & ones(bits)))
    }

    /// Zeros, ones, walking ones, declared codes, the design's own constants and random values.
    pub(crate) fn values(&mut self, word: &Word) -> Vec<u64> {
        let all = self.map.all_bits(word.at);
        let mut values = vec![all, 0, 0x5555_5555_5555_5555, 0xaaaa_aaaa_aaaa_aaaa];
        values.extend((0..all.count_ones()).map(|bit| 1 << bit));
        values.extend(&self.setup.design.constants);
        for field in word.pieces.iter().map(|piece| &piece.field) {
            let fitting = self
                .setup
                .design
                .constants
                .iter()
                .filter(|constant| field.width >= 6 && **constant <= ones(field.width));
            values.extend(field.codes.iter().chain(fitting).map(|code| code << field.lsb));
        }
        values.extend((0..RANDOM).map(|_| self.rng.u64(..)));
        distinct(values.into_iter().map(|value| value & all))
    }

    /// The strobes of every write that is narrower than a word.
    pub(crate) fn narrow_strobes(&self, at: Address) -> Vec<u8> {
        if self.setup.entry.strobes == Some(false) {
            return Vec::new();
        }
        let bus = &self.bench.buses[at.bus];
        bus.partial_strobes().into_iter().chain(bus.has_strobes().then_some(0)).collect()
    }

    /// Every value and every strobe pattern, then as many more pairs as `cycles` for each allow.
    pub(crate) fn writes(&mut self, word: &Word, cycles: usize) -> Vec<(u64, u8)> {
        let (values, narrow) = (self.values(word), self.narrow_strobes(word.at));
        let (all, whole) = (self.map.all_bits(word.at), self.map.all_strobes(word.at));
        let mut writes = Vec::from_iter(values.iter().map(|value| (*value, whole)));
        for &strobes in &narrow {
            // Each follows its opposite, so that every lane has something to lose.
            let random = self.rng.u64(..) & all;
            writes.extend([
                (0, whole),
                (all, strobes),
                (all, whole),
                (0, strobes),
                (!random & all, whole),
                (random, strobes),
            ]);
        }
        let mut more = Vec::from_iter((0..all.count_ones()).map(|bit| (all ^ 1 << bit, whole)));
        more.extend((0..=255).map(|byte| ((byte * 0x0101_0101_0101_0101) & all, whole)));
        for field in word
            .pieces
            .iter()
            .map(|piece| &piece.field)
            .filter(|field| (2..=8).contains(&field.width))
        {
            more.extend(
                (0..=ones(field.width)).map(|value| {
                    (self.rng.u64(..) & all & !field.mask() | value << field.lsb, whole)
                }),
            );
        }
        let mut crossed = Vec::from_iter(
            values.iter().flat_map(|value| narrow.iter().map(|strobes| (*value, *strobes))),
        );
        self.rng.shuffle(&mut more);
        self.rng.shuffle(&mut crossed);
        writes.extend(more.into_iter().chain(crossed).take(self.afford(1, cycles)));
        writes
    }
}
