//! Guesses an input that passes a comparison which the solver cannot undo, such as that of a tag.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashSet;

use super::{Kind, Model, Term, Terms};
use crate::ir::{Function, Shape};

/// How many nodes are searched for comparisons.
const NODES: usize = 50_000;

impl Terms {
    /// The variable, and the byte of it, that a byte of a term is a copy of.
    fn origin(&self, term: Term, byte: u8) -> Option<(Term, u8)> {
        let node = self.node(term);
        let [a, b, _] = node.operands;
        let Kind::Apply(Shape { function, width, position }) = node.kind else {
            let Kind::Variable(number) = node.kind else { return None };
            return (byte < self.variable_of(number).size).then_some((term, byte));
        };
        let (count, first) = (width / 8, position / 8);
        match function {
            _ if position % 8 != 0 => None,
            Function::Deposit if (first..first + count).contains(&byte) => {
                self.origin(b, byte - first)
            }
            Function::Deposit => self.origin(a, byte),
            Function::Move | Function::Extract if byte < count => self.origin(a, byte + first),
            Function::SwapBytes if byte < count => self.origin(a, count - 1 - byte),
            _ => None,
        }
    }

    /// The input in which each variable that is compared on the way to `term` has the value that it is
    /// compared with. It is only a guess, since that value may itself depend on the variable.
    pub fn matching(&self, term: Term) -> Option<Model> {
        let (mut queue, mut seen) = (VecDeque::from([term]), FxHashSet::default());
        let mut bytes = BTreeMap::new();
        while let Some(term) = queue.pop_front().filter(|_| seen.len() < NODES) {
            let node = self.node(term);
            let compares = |function| {
                matches!(
                    function,
                    Function::Xor | Function::Equal | Function::Sub | Function::Below
                )
            };
            let [a, b, _] = node.operands;
            let mut sides = [(a, b), (b, a)];
            // It is the public side that an attacker would change.
            sides.sort_by_key(|(copy, _)| self.node(*copy).secret != 0);
            let matched = match node.kind {
                Kind::Apply(shape) if compares(shape.function) => {
                    sides.into_iter().find_map(|(copy, other)| {
                        let coloured = (0..shape.width / 8).filter(|byte| {
                            (self.node(copy).known().unknown >> (8 * byte)) as u8 != 0
                        });
                        let wanted = |byte| {
                            Some((
                                self.origin(copy, byte)?,
                                (self.node(other).value >> (8 * byte)) as u8,
                            ))
                        };
                        coloured
                            .map(wanted)
                            .collect::<Option<Vec<_>>>()
                            .filter(|wanted| !wanted.is_empty())
                    })
                }
                _ => None,
            };
            match matched {
                Some(wanted) => wanted
                    .into_iter()
                    .for_each(|(origin, value)| _ = bytes.entry(origin).or_insert(value)),
                None => queue.extend(self.parts(term).filter(|part| seen.insert(*part))),
            }
        }
        let mut values = BTreeMap::new();
        for ((term, byte), value) in bytes {
            let whole = values.entry(term).or_insert(self.node(term).value);
            *whole = *whole & !(0xff << (8 * byte)) | u64::from(value) << (8 * byte);
        }
        let assignment = |(term, value)| match self.node(term) {
            node @ &super::Node { kind: Kind::Variable(number), .. }
                if node.value != value && self.range(term).contains(value) =>
            {
                Some((self.variable_of(number), value))
            }
            _ => None,
        };
        let first = Vec::from_iter(values.into_iter().filter_map(assignment));
        (!first.is_empty()).then(|| Model { first, second: Vec::new() })
    }
}
