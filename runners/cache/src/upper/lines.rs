//! The lines that each access of a model may touch.

use std::collections::BTreeSet;
use std::sync::Arc;

use leak_machine::ir::Range;
use rustc_hash::FxHashMap;

use crate::Cache;
use crate::cache::Side;
use crate::groups::Groups;
use crate::layout::Objects;
use crate::model::{Access, Model, Reach, Step};
use crate::setting::Work;

/// The most lines that one access is followed over.
const WIDEST: u64 = 1 << 19;

/// One of the lines that an access touches, lowest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Touch<L> {
    pub lines: Vec<L>,
    /// Whether it is only made at some addresses, where the access straddles lines.
    pub optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Footprint<L = u32> {
    /// How many different lists of lines it can touch in one placement.
    pub choices: u64,
    pub touches: Vec<Touch<L>>,
}

/// Accesses that are equal in this have the same footprint.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// The address, or that of the shared reach.
    place: u64,
    varies: bool,
    size: u8,
    side: Side,
}

impl Key {
    pub fn new(model: &Model, access: &Access) -> Self {
        let reach = access.source.and_then(|source| model.source(source).reach.as_ref());
        let place = reach.map_or(access.made.address, |reach| Arc::as_ptr(reach).addr() as u64);
        Self { place, varies: reach.is_some(), size: access.made.size, side: access.made.side }
    }
}

/// Each object's offset, or nothing for all of its offsets at once.
pub type Offsets = [Option<u64>];

/// The addresses of an access.
pub fn hull(model: &Model, access: &Access) -> Range {
    let reach = access.source.and_then(|source| model.source(source).reach.as_ref());
    reach.map_or(Range::exactly(access.made.address), |reach| reach.hull())
}

/// The first line and the number of lines of each way in which an access can lie.
fn spans(
    reach: &Reach,
    part: Range,
    shift: u64,
    size: u8,
    cache: Cache,
) -> Option<Vec<(u64, u64)>> {
    let lines = |address: u64| {
        let start = address.wrapping_add(shift);
        let (first, last) =
            (cache.line_of(start), cache.line_of(start.saturating_add(u64::from(size) - 1)));
        (first, last - first + 1)
    };
    match reach {
        Reach::Listed(addresses) => {
            let from = &addresses[addresses.partition_point(|at| *at < part.low)..];
            let mut spans =
                Vec::from_iter(from.iter().take_while(|at| **at <= part.high).map(|at| lines(*at)));
            spans.dedup();
            Some(spans)
        }
        Reach::Span { range, stride } => {
            let (first, last) = (lines(part.low).0, lines(part.high).0);
            (last.checked_sub(first)? < WIDEST).then_some(())?;
            let least = u64::from(size).div_ceil(cache.line);
            let aligned = (range.low.wrapping_add(shift) | stride)
                .is_multiple_of(u64::from(size).next_power_of_two());
            let counts = least..=least + u64::from(!aligned);
            Some(
                (first..=last)
                    .flat_map(|line| counts.clone().map(move |count| (line, count)))
                    .collect(),
            )
        }
    }
}

/// The footprint of an access, in the lines' own numbers.
pub fn footprint(
    model: &Model,
    access: &Access,
    objects: &Objects,
    offsets: &Offsets,
    cache: Cache,
    work: &mut Work,
) -> Option<Footprint<u64>> {
    let (fixed, whole) = (Reach::Listed(vec![access.made.address]), hull(model, access));
    let reach =
        access.source.and_then(|source| model.source(source).reach.as_deref()).unwrap_or(&fixed);
    // The parts of its range that lie in one object, or between two.
    let (mut parts, mut next) = (Vec::new(), Some(whole.low));
    for object in objects.within(whole.low, whole.high).filter(|_| access.made.side == Side::Data) {
        let range = &objects.list[object].range;
        parts.extend(
            next.filter(|next| *next < range.start)
                .map(|next| (Range::new(next, range.start - 1), vec![0])),
        );
        let shifts = objects
            .offsets(object)
            .filter(|offset| offsets[object].is_none_or(|only| only == *offset));
        let shifts = shifts.map(|offset| objects.shift(object, offset)).collect();
        parts.push((whole.meet(Range::new(range.start, range.end - 1)), shifts));
        next = Some(range.end).filter(|next| *next <= whole.high);
    }
    parts.extend(next.map(|next| (Range::new(next, whole.high), vec![0])));

    let (mut all, mut choices) = (BTreeSet::new(), 0);
    for (part, shifts) in parts {
        let mut most = 0;
        for shift in shifts {
            let spans = spans(reach, part, shift, access.made.size, cache)?;
            let listed = if let Reach::Listed(addresses) = reach { addresses.len() } else { 0 };
            work.spend((listed + 8 * spans.len()) as u64).then_some(())?;
            most = most.max(spans.len() as u64);
            all.extend(spans);
        }
        choices += most;
    }
    let touches = (0..all.iter().map(|(_, count)| *count).max()?).map(|index| {
        let mut lines = Vec::from_iter(
            all.iter().filter(|(_, count)| index < *count).map(|(first, _)| first + index),
        );
        lines.dedup();
        Touch { lines, optional: all.iter().any(|(_, count)| index >= *count) }
    });
    Some(Footprint { choices, touches: touches.collect() })
}

/// Each line that a model may touch has a number here, and so has each set.
pub struct Lines {
    footprints: Vec<Footprint>,
    by_key: FxHashMap<Key, u32>,
    pub set_of: Vec<u32>,
    /// Each set's lines.
    pub sets: Vec<Vec<u32>>,
    capacity: usize,
}

impl Lines {
    pub fn new(
        model: &Model,
        objects: &Objects,
        offsets: &Offsets,
        cache: Cache,
        work: &mut Work,
    ) -> Option<Self> {
        let mut all = Self {
            footprints: Vec::new(),
            by_key: FxHashMap::default(),
            set_of: Vec::new(),
            sets: Vec::new(),
            capacity: cache.policy.capacity(cache.ways),
        };
        let (mut lines, mut sets) = (FxHashMap::default(), FxHashMap::default());
        let mut complete = true;
        model.visit(|step, _| {
            let Step::Access(access) = step else { return };
            let (key, side) = (Key::new(model, access), access.made.side);
            complete &= work.spend(4);
            if !complete || all.by_key.contains_key(&key) {
                return;
            }
            let Some(Footprint { choices, touches }) =
                footprint(model, access, objects, offsets, cache, work)
            else {
                complete = false;
                return;
            };
            let mut number = |line: u64| {
                *lines.entry((side, line)).or_insert_with(|| {
                    let fresh = all.sets.len();
                    let set = *sets.entry((side, cache.set_of(line))).or_insert(fresh);
                    all.sets.resize(fresh.max(set + 1), Vec::new());
                    all.sets[set].push(all.set_of.len() as u32);
                    all.set_of.push(set as u32);
                    all.set_of.len() as u32 - 1
                })
            };
            let number = |Touch { lines, optional }: Touch<u64>| Touch {
                lines: lines.into_iter().map(&mut number).collect(),
                optional,
            };
            let touches = touches.into_iter().map(number).collect();
            all.by_key.insert(key, all.footprints.len() as u32);
            all.footprints.push(Footprint { choices, touches });
        });
        complete.then_some(all)
    }

    pub fn of(&self, model: &Model, access: &Access) -> &Footprint {
        &self.footprints[self.by_key[&Key::new(model, access)] as usize]
    }

    /// Whether a set may be asked for more lines than it is sure to keep.
    pub fn is_contended(&self, set: u32) -> bool {
        self.sets[set as usize].len() > self.capacity
    }

    /// Lines in different groups never affect each other: no touch chooses between them, and none evicts another.
    pub fn groups(&self) -> Groups {
        let mut groups = Groups::new(self.set_of.len());
        let touches = self.footprints.iter().flat_map(|footprint| &footprint.touches);
        let contended = self.sets.iter().filter(|lines| lines.len() > self.capacity);
        for lines in touches.map(|touch| &touch.lines).chain(contended) {
            groups.join_all(lines.iter().map(|line| *line as usize));
        }
        groups
    }
}
