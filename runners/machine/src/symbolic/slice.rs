//! The part of a run's terms that a question is about.

use std::collections::{BTreeMap, VecDeque};

use super::{Kind, Node, Path, Table, TableId, Term, Terms, Variable};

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
