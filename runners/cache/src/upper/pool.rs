//! What is known of a group of lines that no other line affects.
//!
//! In a calm set nothing is ever evicted, so a miss there is a first touch, and the misses are counted by how
//! many lines have been touched. In a contended set, the states are followed with the policy itself.

use std::collections::BTreeMap;

use super::set::States;
use crate::Cache;
use crate::count::Count;
use crate::setting::Work;

/// The least and the greatest value of a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub low: u64,
    pub high: u64,
}

impl Span {
    /// Adds 1 if that `must` happen, and otherwise perhaps, if it `may`.
    pub fn add(&mut self, must: bool, may: bool) {
        self.low += u64::from(must);
        self.high += u64::from(may);
    }

    pub fn join(&mut self, other: Self) {
        (self.low, self.high) = (self.low.min(other.low), self.high.max(other.high));
    }

    pub fn width(self) -> u64 {
        self.high.saturating_sub(self.low)
    }
}

/// Whether a calm line has been touched.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Touched {
    No,
    Perhaps,
    Yes,
}

/// Where a pool keeps a line.
#[derive(Clone, Copy)]
pub enum Home {
    /// At this index among its calm lines.
    Calm(u32),
    /// In its contended set of this index.
    Contended(u32),
}

/// One touch, as a pool is told of it.
pub struct Request<'a> {
    pub lines: &'a [u32],
    pub homes: &'a [Home],
    pub optional: bool,
    pub observed: bool,
    /// Whether a secret chooses among the lines.
    pub secret: bool,
}

/// Whether a touch is sure to miss, and whether it can.
pub struct Effect {
    pub must_miss: bool,
    pub may_miss: bool,
}

#[derive(Clone)]
pub struct Pool {
    calm: Vec<Touched>,
    /// How many of them are `Yes`, and how many are not `No`.
    marked: Span,
    sets: Vec<States>,
    /// How many calm lines have been touched, and how many of those first by the set-up.
    touched: Span,
    warmed: Span,
    /// The observed misses in contended sets, and in all.
    evictions: Span,
    misses: Span,
    /// Whether a secret address has touched it. Until then, the path and the public input decide all.
    tainted: bool,
    /// For one path and one public input, a bound on the lists of hits and misses so far.
    patterns: Count,
    /// Likewise for each number of touched calm lines, if that is kept.
    by_touched: Option<Vec<Count>>,
}

impl Pool {
    pub fn new(calm: usize, sets: usize, cache: Cache, counts_patterns: bool) -> Self {
        Self {
            calm: vec![Touched::No; calm],
            marked: Span::default(),
            sets: vec![States::empty(cache); sets],
            touched: Span::default(),
            warmed: Span::default(),
            evictions: Span::default(),
            misses: Span::default(),
            tainted: false,
            patterns: Count::ONE,
            by_touched: counts_patterns.then(|| vec![Count::ONE]),
        }
    }

    /// The work of copying it.
    pub fn size(&self) -> u64 {
        let states =
            |set: &States| if let States::Listed(states) = set { 16 * states.len() } else { 1 };
        let patterns = self.by_touched.as_ref().map_or(0, Vec::len);
        (32 + self.calm.len() / 4 + patterns + self.sets.iter().map(states).sum::<usize>()) as u64
    }

    pub fn can_evict(&self) -> bool {
        !self.sets.is_empty()
    }

    pub fn touch(&mut self, request: &Request, cache: Cache, work: &mut Work) -> Effect {
        let Request { lines, optional, observed, .. } = *request;
        let (mut hit, mut first_touch, mut evicting_miss) = (false, false, false);
        let mut by_set = BTreeMap::<u32, Vec<u32>>::new();
        for &line in lines {
            match request.homes[line as usize] {
                Home::Contended(set) => by_set.entry(set).or_default().push(line),
                Home::Calm(index) => {
                    let touched = &mut self.calm[index as usize];
                    hit |= *touched != Touched::No;
                    first_touch |= *touched != Touched::Yes;
                    let certain = lines.len() == 1 && !optional;
                    self.marked.add(certain && *touched != Touched::Yes, *touched == Touched::No);
                    if certain || *touched == Touched::No {
                        *touched = if certain { Touched::Yes } else { Touched::Perhaps };
                    }
                }
            }
        }
        for (set, own) in by_set {
            let outcomes = self.sets[set as usize].touch(
                &own,
                own.len() == lines.len() && !optional,
                cache,
                work,
            );
            hit |= outcomes.hit;
            evicting_miss |= outcomes.miss;
        }

        let (must_miss, may_miss) = (!hit && !optional, first_touch || evicting_miss);
        self.touched.add(must_miss && !evicting_miss, first_touch);
        self.touched = Span {
            low: self.touched.low.max(self.marked.low),
            high: self.touched.high.min(self.marked.high),
        };
        if observed {
            self.evictions.add(must_miss && !first_touch, evicting_miss);
            self.misses.add(must_miss, may_miss);
        } else {
            self.warmed.add(must_miss && !evicting_miss, first_touch);
        }

        self.tainted |= request.secret;
        let mut staying = u64::from(optional) + u64::from(hit) + u64::from(evicting_miss);
        if self.tainted && observed {
            self.patterns =
                self.patterns.times(u64::from(optional) + u64::from(hit) + u64::from(may_miss));
        } else {
            staying = staying.min(1);
        }
        if let Some(counts) = &mut self.by_touched {
            let Span { low, high } = self.touched;
            counts.resize(high as usize + 1, Count::ZERO);
            let mut before = Count::ZERO;
            let start = (low as usize).saturating_sub(1).min(counts.len());
            for (touched, count) in counts.iter_mut().enumerate().skip(start) {
                let (stay, arrive) =
                    (count.times(staying), if first_touch { before } else { Count::ZERO });
                let both = if self.tainted { stay.plus(arrive) } else { stay.max(arrive) };
                before = std::mem::replace(
                    count,
                    if touched < low as usize { Count::ZERO } else { both },
                );
            }
            counts[..start].fill(Count::ZERO);
            if !work.spend(4 * counts.len() as u64) {
                self.by_touched = None;
            }
        }
        Effect { must_miss, may_miss }
    }

    /// Makes it hold for another path too.
    pub fn join(&mut self, other: &Self) {
        for (own, _) in
            self.calm.iter_mut().zip(&other.calm).filter(|(own, other)| **own != **other)
        {
            *own = Touched::Perhaps;
        }
        let count = |wanted| self.calm.iter().filter(|touched| **touched == wanted).count() as u64;
        self.marked =
            Span { low: count(Touched::Yes), high: self.calm.len() as u64 - count(Touched::No) };
        self.sets.iter_mut().zip(&other.sets).for_each(|(own, other)| own.join(other));
        self.touched.join(other.touched);
        self.warmed.join(other.warmed);
        self.evictions.join(other.evictions);
        self.misses.join(other.misses);
        self.tainted |= other.tainted;
        self.patterns = self.patterns.max(other.patterns);
        self.by_touched =
            self.by_touched.take().zip(other.by_touched.as_ref()).map(|(mut own, other)| {
                own.resize(own.len().max(other.len()), Count::ZERO);
                own.iter_mut().zip(other).for_each(|(own, other)| *own = (*own).max(*other));
                own
            });
    }

    /// The observed misses, on any path.
    pub fn misses(&self) -> Span {
        let Self { touched, warmed, evictions, misses, .. } = self;
        Span {
            low: misses.low.max(touched.low.saturating_sub(warmed.high) + evictions.low),
            high: misses.high.min(touched.high.saturating_sub(warmed.low) + evictions.high),
        }
    }

    /// How many lists of hits and misses one path can give.
    pub fn patterns(&self) -> Count {
        let summed = self
            .by_touched
            .iter()
            .map(|counts| counts.iter().fold(Count::ZERO, |sum, count| sum.plus(*count)));
        summed.fold(self.patterns, Count::min).max(Count::ONE)
    }

    /// How many contents it can end with, and how many occupancies, given each calm line's set and each
    /// contended set's number of lines.
    pub fn ends(&self, calm_sets: &[u32], contended: &[usize], cache: Cache) -> [Count; 2] {
        let extra = |touched: u64| touched.saturating_sub(self.marked.low);
        let contents =
            Count::subsets(self.marked.width(), extra(self.touched.low)..=extra(self.touched.high))
                .max(Count::ONE);
        let mut open = BTreeMap::<u32, u64>::new();
        for (set, _) in
            calm_sets.iter().zip(&self.calm).filter(|(_, touched)| **touched == Touched::Perhaps)
        {
            *open.entry(*set).or_default() += 1;
        }
        let numbers = open.values().fold(Count::ONE, |all, open| all.times(open + 1)).min(contents);
        self.sets.iter().zip(contended).fold(
            [contents, numbers],
            |[contents, numbers], (set, lines)| {
                let [own_contents, own_numbers] = set.ends(*lines, cache);
                [contents.times(own_contents), numbers.times(own_numbers)]
            },
        )
    }
}
