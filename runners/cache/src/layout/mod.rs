//! Placements: where within their lines the objects lie that secrets index.
//!
//! A moved object gets lines of its own, in the sets that it had. Everything else stays as linked.

mod find;
mod map;
mod probe;

use std::ops::Range;

pub use self::find::{Finder, Use};
use crate::Cache;
use crate::cache::Side;

#[derive(Clone, Debug)]
pub struct Object {
    pub range: Range<u64>,
    /// A power of two below the line size.
    pub alignment: u64,
    pub name: String,
}

/// The objects that are moved, in ascending order. A placement gives each an offset.
#[derive(Clone, Debug)]
pub struct Objects {
    pub list: Vec<Object>,
    cache: Cache,
}

impl Objects {
    fn new(list: Vec<Object>, cache: Cache) -> Self {
        Self { list, cache }
    }

    pub fn linked(cache: Cache) -> Self {
        Self::new(Vec::new(), cache)
    }

    /// The numbers of the objects that hold any address from `low` to `high`.
    pub fn within(&self, low: u64, high: u64) -> Range<usize> {
        let first = self.list.partition_point(|object| object.range.end <= low);
        first..self.list.partition_point(|object| object.range.start <= high).max(first)
    }

    /// How far an object can be moved.
    pub fn offsets(&self, object: usize) -> impl Iterator<Item = u64> + Clone + use<> {
        (0..self.cache.line).step_by(self.list[object].alignment as usize)
    }

    /// What is added to an object's addresses.
    pub fn shift(&self, object: usize, offset: u64) -> u64 {
        let apart = (1u64 << 33).next_multiple_of(self.cache.sets * self.cache.line);
        (object as u64 + 1) * apart + offset
    }

    pub fn shifts(&self, offsets: &[u64]) -> Shifts {
        let objects = self.list.iter().zip(offsets).enumerate();
        Shifts(
            objects
                .map(|(n, (object, offset))| (object.range.clone(), self.shift(n, *offset)))
                .collect(),
        )
    }

    /// How many placements some objects have.
    pub fn placements(&self, objects: &[usize]) -> u64 {
        objects.iter().fold(1, |all, object| {
            all.saturating_mul(self.cache.line / self.list[*object].alignment)
        })
    }

    /// Gives some objects their placement of this number.
    pub fn place(&self, objects: &[usize], mut number: u64, offsets: &mut [u64]) {
        for &object in objects {
            let (alignment, choices) = (self.list[object].alignment, self.placements(&[object]));
            offsets[object] = number % choices * alignment;
            number /= choices;
        }
    }

    /// A placement, for people. Nothing if all is as linked.
    pub fn show(&self, offsets: &[u64]) -> Option<String> {
        const SHOWN: usize = 8;
        let placed = self.list.iter().zip(offsets).take(SHOWN).map(|(object, offset)| {
            format!(
                "{} at byte {} of a line",
                object.name,
                (object.range.start + offset) % self.cache.line
            )
        });
        let more =
            (self.list.len() > SHOWN).then(|| format!("and {} more", self.list.len() - SHOWN));
        (!self.list.is_empty()).then(|| Vec::from_iter(placed.chain(more)).join(", "))
    }
}

/// What one placement adds to the addresses in each moved object.
#[derive(Clone, Debug, Default)]
pub struct Shifts(Vec<(Range<u64>, u64)>);

impl Shifts {
    #[inline(always)]
    pub fn apply(&self, address: u64, side: Side) -> u64 {
        if self.0.is_empty() || side == Side::Code {
            return address;
        }
        match self.0.get(self.0.partition_point(|(range, _)| range.end <= address)) {
            Some((range, shift)) if range.start <= address => address.wrapping_add(*shift),
            _ => address,
        }
    }
}
