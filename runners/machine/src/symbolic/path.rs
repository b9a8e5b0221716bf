//! The conditions of a path, and the ranges that follow from them.

use rustc_hash::FxHashMap;

use super::{Kind, Term, Terms};
use crate::event::Event;
use crate::ir::{Function, Range, Shape, evaluate, mask};

/// How far a condition is followed into its operands, and a range into the conditions on them.
const DEPTH: u8 = 5;

/// A list of conditions, by its last. It stays valid after the run has left it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(u32);

struct Condition {
    term: Term,
    value: u64,
    earlier: Path,
    fingerprint: u64,
    /// The length of [`Paths::undo`] once it was in force.
    refinements: usize,
}

#[derive(Default)]
pub(super) struct Paths {
    conditions: Vec<Condition>,
    current: Path,
    /// Ranges that hold on the current path.
    refined: FxHashMap<Term, Range>,
    undo: Vec<(Term, Option<Range>)>,
}

impl Paths {
    fn last(&self, path: Path) -> Option<&Condition> {
        self.conditions.get((path.0 as usize).checked_sub(1)?)
    }
}

impl Terms {
    #[inline(always)]
    pub fn path(&self) -> Path {
        self.paths.current
    }

    /// The terms that a path fixes, with their values, newest first.
    pub fn conditions(&self, path: Path) -> impl Iterator<Item = (Term, u64)> {
        std::iter::successors(self.paths.last(path), |condition| self.paths.last(condition.earlier))
            .map(|condition| (condition.term, condition.value))
    }

    /// A digest of the values that a path fixes, which is equal in all runs that take it.
    pub fn fingerprint(&self, path: Path) -> u64 {
        self.paths.last(path).map_or(0, |condition| condition.fingerprint)
    }

    /// The path just after an event that steers.
    pub fn path_after(&self, event: &Event) -> Path {
        let later = &self.paths.conditions[event.path.0 as usize..];
        let own = later
            .iter()
            .position(|next| next.earlier == event.path && next.term == event.word.term);
        own.map_or(event.path, |index| Path(event.path.0 + index as u32 + 1))
    }

    /// The conditions that `path` adds to `start`, newest first.
    pub(crate) fn conditions_between(&self, start: Path, path: Path) -> Vec<(Term, u64)> {
        let earlier = |path: &Path| self.paths.last(*path).map(|condition| condition.earlier);
        let added = std::iter::successors(Some(path), earlier).take_while(|path| *path != start);
        added.filter_map(|path| self.conditions(path).next()).collect()
    }

    /// The ranges that the current path requires.
    pub(super) fn refinements(&self) -> impl Iterator<Item = (Term, Range)> {
        self.paths.refined.iter().map(|(term, range)| (*term, *range))
    }

    /// Adds to the path that a term has the value that it has in this run.
    pub fn require(&mut self, term: Term, value: u64) {
        if term == Term::UNKNOWN || self.is_full() {
            return;
        }
        self.refine(term, Range::exactly(value), DEPTH);
        let fingerprint =
            evaluate(Shape::new(Function::Digest, 64), [self.fingerprint(self.path()), value, 0]);
        let paths = &mut self.paths;
        paths.conditions.push(Condition {
            term,
            value,
            earlier: paths.current,
            fingerprint,
            refinements: paths.undo.len(),
        });
        paths.current = Path(paths.conditions.len() as u32);
    }

    /// Goes back to a path that the current one extends.
    #[inline]
    pub(crate) fn return_to(&mut self, path: Path) {
        let paths = &mut self.paths;
        let kept = paths.last(path).map_or(0, |condition| condition.refinements);
        for (term, old) in paths.undo.drain(kept..).rev() {
            match old {
                Some(range) => paths.refined.insert(term, range),
                None => paths.refined.remove(&term),
            };
        }
        paths.current = path;
    }

    /// A range that is known for a term on the current path.
    #[inline]
    pub(super) fn bounds(&self, term: Term) -> Range {
        self.paths.refined.get(&term).copied().unwrap_or(self.node(term).range)
    }

    /// The range of a term on the current path, with what was learnt of its operands since it was made.
    pub fn range(&self, term: Term) -> Range {
        self.range_within(term, if self.paths.refined.is_empty() { 0 } else { DEPTH })
    }

    fn range_within(&self, term: Term, depth: u8) -> Range {
        let (node, bounds) = (self.node(term), self.bounds(term));
        match node.kind {
            Kind::Apply(shape) if depth > 0 && bounds.low != bounds.high => bounds.meet(Range::of(
                shape,
                node.operands.map(|operand| self.range_within(operand, depth - 1)),
            )),
            _ => bounds,
        }
    }

    /// Notes a range that follows from the current path.
    pub(crate) fn confine(&mut self, term: Term, range: Range) {
        if term != Term::UNKNOWN {
            self.refine(term, range, 0);
        }
    }

    fn refine(&mut self, term: Term, range: Range, depth: u8) {
        let (node, old) = (*self.node(term), self.bounds(term));
        let range = old.meet(range);
        if range == old {
            return;
        }
        debug_assert!(range.contains(node.value), "{node:x?} is not in {range:x?}");
        let replaced = self.paths.refined.insert(term, range);
        self.paths.undo.push((term, replaced));
        let (Kind::Apply(shape), 1..) = (node.kind, depth) else { return };
        let (widths, ranges) =
            (shape.operand_widths(), node.operands.map(|operand| self.range(operand)));
        if (0..3).any(|n| ranges[n].high > mask(widths[n])) {
            return;
        }
        for (operand, range) in node.operands.into_iter().zip(operand_ranges(shape, ranges, range))
        {
            self.refine(operand, range, depth - 1);
        }
    }
}

/// The ranges of the first two operands, given that the result lies in `result`. They must fit their widths.
fn operand_ranges(shape: Shape, [a, b, c]: [Range; 3], result: Range) -> [Range; 2] {
    use Function::*;
    let exact = |range: Range| (range.low == range.high).then_some(range.low);
    let undo = |function, by| Range::of(Shape::new(function, shape.width), [result, by, c]);
    let apart = |range: Range, other| match exact(other) {
        Some(value) if value == range.low && range.low < range.high => {
            Range::new(value + 1, range.high)
        }
        Some(value) if value == range.high && range.low < range.high => {
            Range::new(range.low, value - 1)
        }
        _ => range,
    };
    let unsigned = shape.function == Below || (a.high | b.high) >> (shape.width - 1) == 0;
    match (shape.function, exact(result), exact(c)) {
        (Move, ..) => [result, b],
        (Add, ..) => [undo(Sub, b), undo(Sub, a)],
        (Sub, ..) => [undo(Add, b), b],
        (Xor, Some(_), _) => [undo(Xor, b), undo(Xor, a)],
        (Or, ..) => [Range::new(0, result.high); 2],
        (And, ..) => [Range::new(result.low, u64::MAX); 2],
        (Equal, Some(1), _) => [b, a],
        (Equal, Some(0), _) => [apart(a, b), apart(b, a)],
        (Below | Less, Some(1), Some(c)) if unsigned => {
            [Range::new(0, b.high - (1 - c)), Range::new(a.low + (1 - c), u64::MAX)]
        }
        (Below | Less, Some(0), Some(c)) if unsigned => {
            [Range::new(b.low + c, u64::MAX), Range::new(0, a.high - c)]
        }
        _ => [a, b],
    }
}
