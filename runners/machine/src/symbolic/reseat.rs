//! Gives every term the value that it has under another input.

use super::{Kind, Node, Table, Term, Terms, Variable};
use crate::colour::Word;
use crate::ir::{Function, evaluate};

impl Table {
    /// The entry at an address, if there is one.
    #[inline]
    pub fn at(&self, address: u64) -> Option<Term> {
        let index = address.wrapping_sub(self.first) >> self.stride.trailing_zeros();
        self.entries.get(index as usize).copied()
    }
}

impl Node {
    /// Whether its range and its known bits permit a value.
    pub fn admits(&self, value: u64) -> bool {
        self.range.contains(value) && (value ^ self.value) & !self.known().unknown == 0
    }
}

impl Terms {
    /// How many terms there are.
    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    /// The terms that were made since there were `count`.
    pub fn since(&self, count: usize) -> impl Iterator<Item = Term> + use<> {
        (count as u32..self.nodes.len() as u32).map(Term)
    }

    /// A word with the value that its term has now.
    pub(crate) fn refreshed(&self, word: Word) -> Word {
        let unknown = word.known().unknown;
        if unknown == 0 || word.term == Term::UNKNOWN {
            return word;
        }
        Word { value: word.value & !unknown | self.node(word.term).value & unknown, ..word }
    }

    /// Recomputes the terms from new values of the variables. False if those leave the current path.
    ///
    /// A term keeps its value where it cannot be computed, or belongs to a path that is not taken.
    pub(crate) fn reseat(&mut self, value_of: impl Fn(Variable) -> Option<u64>) -> bool {
        let mut changed = false;
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            let operand = |n: usize| self.node(node.operands[n]).value;
            let value = match node.kind {
                Kind::Variable(number) => {
                    let value = value_of(self.variable_of(number));
                    changed |= value.is_some_and(|value| value != node.value);
                    value
                }
                _ if !changed => None,
                Kind::Apply(shape) if shape.function != Function::Opaque => {
                    Some(evaluate(shape, [0, 1, 2].map(operand)))
                }
                Kind::Lookup(table) => {
                    self.table_of(table).at(operand(0)).map(|entry| self.node(entry).value)
                }
                Kind::Released => Some(operand(0)),
                Kind::Apply(_) | Kind::Constant | Kind::Unknown => None,
            };
            if let Some(value) = value.filter(|value| node.admits(*value)) {
                self.nodes[index].value = value;
            }
        }
        self.refinements().all(|(term, range)| range.contains(self.node(term).value))
    }
}
