//! The part of a run's terms that a question is about.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;

use xxhash_rust::xxh3::Xxh3;

use super::{Kind, Node, Path, Table, TableId, Term, Terms, Variable};
use crate::ir::{Function, Shape};

/// How many conditions are looked at for one question.
const CONDITIONS: usize = 1 << 16;

/// What the solver is shown. Whatever is left out can only make more inputs possible.
#[derive(Default)]
pub(super) struct Slice {
    /// A node whose operands are left out has become [`Kind::Unknown`].
    pub nodes: BTreeMap<Term, Node>,
    pub tables: Vec<(TableId, Table)>,
    pub variables: Vec<(Term, Variable)>,
    pub conditions: Vec<(Term, u64)>,
    /// Whether nothing was left out that a larger slice would have.
    pub whole: bool,
}

fn is_undefined(node: &Node) -> bool {
    matches!(
        node.kind,
        Kind::Unknown | Kind::Apply(Shape { function: Function::Opaque | Function::Digest, .. })
    )
}

impl Slice {
    /// About `size` nodes nearest to `goal`, and as many of the conditions that share inputs with it.
    pub fn new(terms: &Terms, path: Path, goal: Term, size: usize) -> Self {
        let mut slice = Self { whole: true, ..Self::default() };
        slice.extend(terms, [goal], size);
        let conditions: Vec<_> = terms.conditions(path).take(CONDITIONS).collect();
        let (mut support, mut before) = (terms.node(goal).support, 0);
        while support != std::mem::replace(&mut before, support) {
            let supports = conditions.iter().map(|(term, _)| terms.node(*term).support);
            support = supports
                .fold(support, |all, other| if all & other == 0 { all } else { all | other });
        }
        let mut related =
            conditions.into_iter().filter(|(term, _)| terms.node(*term).support & support != 0);
        slice.conditions = related.by_ref().take(size / 4).collect();
        slice.whole &= related.next().is_none();
        let roots: Vec<_> = slice.conditions.iter().map(|(term, _)| *term).collect();
        slice.extend(terms, roots, size);
        slice
    }

    pub fn table(&self, id: TableId) -> &Table {
        &self.tables.iter().find(|(known, _)| *known == id).expect("a slice has its tables").1
    }

    /// About how many gates a circuit for one run has.
    pub fn gates(&self) -> u64 {
        let bits = |term: Term| match &self.nodes[&term] {
            Node { kind: Kind::Constant, value, .. } => {
                u64::from(value.count_ones().min(value.wrapping_neg().count_ones()))
            }
            node => u64::from(64 - node.range.high.leading_zeros()),
        };
        let gates = |node: &Node| {
            let width = u64::from(64 - node.range.high.leading_zeros());
            match node.kind {
                Kind::Apply(shape) => match shape.function {
                    Function::Mul => bits(node.operands[0]).min(bits(node.operands[1])) * width / 2,
                    Function::MulHigh | Function::MulHighSigned => {
                        bits(node.operands[0]).min(bits(node.operands[1])) * u64::from(shape.width)
                    }
                    Function::Quotient | Function::Remainder => 2 * u64::from(shape.width).pow(2),
                    Function::Move
                    | Function::Extract
                    | Function::Deposit
                    | Function::SignExtend => 1,
                    _ => shape.width.into(),
                },
                Kind::Lookup(id) => self.table(id).entries.len() as u64 * width / 2,
                _ => 1,
            }
        };
        self.nodes.values().map(gates).sum()
    }

    /// Whether every node is defined, so that a model is a run.
    pub fn is_exact(&self) -> bool {
        self.whole && !self.nodes.values().any(is_undefined)
    }

    /// Equal for slices that are the same question to the solver, but for the names of their variables.
    pub fn digest(&self, term: Term, goal: &impl Hash) -> u128 {
        let terms = Vec::from_iter(self.nodes.keys());
        let mut hasher = Xxh3::new();
        (terms.binary_search(&&term), goal).hash(&mut hasher);
        for node in self.nodes.values() {
            let known = node.known();
            (known.min(), node.secret, node.public, node.range).hash(&mut hasher);
            match node.kind {
                Kind::Constant => 0.hash(&mut hasher),
                Kind::Variable(_) | Kind::Unknown => 1.hash(&mut hasher),
                kind => (2, kind, node.operands.map(|operand| terms.binary_search(&&operand).ok()))
                    .hash(&mut hasher),
            }
        }
        for (_, table) in &self.tables {
            (table.first, table.stride).hash(&mut hasher);
            table.entries.iter().for_each(|entry| terms.binary_search(&entry).hash(&mut hasher));
        }
        hasher.digest128()
    }

    fn extend(&mut self, terms: &Terms, roots: impl IntoIterator<Item = Term>, mut budget: usize) {
        let mut queue = VecDeque::from_iter(roots);
        while let Some(term) = queue.pop_front() {
            if self.nodes.contains_key(&term) {
                continue;
            }
            let mut node = *terms.node(term);
            let cost = match node.kind {
                Kind::Constant | Kind::Variable(_) | Kind::Unknown => 0,
                Kind::Lookup(table) => 1 + terms.table_of(table).entries.len() / 8,
                Kind::Apply(_) | Kind::Released => 1,
            };
            if let Some(left) = budget.checked_sub(cost) {
                budget = left;
                queue.extend(terms.parts(term));
            } else {
                (node.kind, self.whole) = (Kind::Unknown, false);
            }
            match node.kind {
                Kind::Variable(number) => self.variables.push((term, terms.variable_of(number))),
                Kind::Lookup(id) if self.tables.iter().all(|(known, _)| *known != id) => {
                    self.tables.push((id, terms.table_of(id).clone()));
                }
                _ => {}
            }
            self.nodes.insert(term, node);
        }
    }
}
