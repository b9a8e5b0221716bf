//! The few values that a term can have, and which terms are the same.

use std::collections::BTreeSet;
use std::rc::Rc;

use leak_machine::ir::{Known, Range, Shape, evaluate};
use leak_machine::symbolic::{Kind, Term, Terms};
use rustc_hash::FxHashMap;

use super::{Plan, is_leaf};
use crate::model::Reach;
use crate::setting::Work;

/// The most values that are listed for a term, and for an address.
const LISTED: u64 = 4096;
const ADDRESSES: u64 = 1 << 16;
/// How far operands are followed.
const DEPTH: u8 = 48;
/// How many terms are searched for an operand that two share, and the most work for trying its values.
const EXPANSIONS: usize = 16;
const RELATING: u64 = 20_000_000;

/// The values in a range that have some known bits, if there are few enough to try.
fn admitted(range: Range, known: Known, most: u64) -> Option<Vec<u64>> {
    let fits = |value: &u64| range.contains(*value) && (value ^ known.value) & !known.unknown == 0;
    if known.unknown.count_ones() <= most.ilog2() {
        let next = |bits: &u64| {
            Some(bits.wrapping_sub(known.unknown) & known.unknown).filter(|bits| *bits != 0)
        };
        let values = std::iter::successors(Some(0), next).map(|bits| known.min() | bits);
        return Some(values.filter(fits).collect());
    }
    let Reach::Span { range, stride } = span(range, known) else { return None };
    let values = || (range.low..=range.high).step_by(stride as usize).filter(fits).collect();
    ((range.high - range.low) / stride < most).then(values)
}

fn span(range: Range, known: Known) -> Reach {
    let stride = 1u64 << known.unknown.trailing_zeros().min(32);
    let low =
        range.low.saturating_add(known.value.wrapping_sub(range.low) % stride).min(range.high);
    Reach::Span { range: Range::new(low, low + (range.high - low) / stride * stride), stride }
}

/// For each term, a set that holds all of its values. Operands mostly count as unrelated.
pub struct ValueSets<'t> {
    terms: &'t Terms,
    known: FxHashMap<Term, Option<Rc<[u64]>>>,
    relating: Work,
}

impl<'t> ValueSets<'t> {
    pub fn new(terms: &'t Terms) -> Self {
        Self { terms, known: FxHashMap::default(), relating: Work(RELATING) }
    }

    /// The addresses of an access, of which the path says `range` and `known`.
    pub fn reach(&mut self, term: Term, range: Range, known: Known, work: &mut Work) -> Reach {
        let fits =
            |value: &u64| range.contains(*value) && (value ^ known.value) & !known.unknown == 0;
        let listed = match (work.0 > 0)
            .then(|| self.related(term))
            .flatten()
            .or_else(|| self.of(term, DEPTH, work))
        {
            Some(values) => Some(values.iter().copied().filter(fits).collect()),
            None => admitted(range, known, ADDRESSES),
        };
        listed
            .filter(|listed: &Vec<u64>| !listed.is_empty())
            .map_or(span(range, known), Reach::Listed)
    }

    /// The values of a term whose operands share a narrow one, as a remainder's do, by trying each of that.
    fn related(&mut self, term: Term) -> Option<Rc<[u64]>> {
        let terms = self.terms;
        let size = |term: &Term| {
            (terms.node(*term).range.high - terms.node(*term).range.low).saturating_add(1)
        };
        let (mut frontier, mut has_met, mut narrow) = (BTreeSet::from([term]), false, None);
        for _ in 0..EXPANSIONS {
            let is_computed = |term: &&Term| {
                matches!(terms.node(**term).kind, Kind::Apply(_)) && !is_leaf(terms.node(**term))
            };
            let Some(&last) = frontier.iter().rfind(is_computed) else { break };
            frontier.remove(&last);
            for part in terms.parts(last).filter(|part| terms.node(*part).kind != Kind::Constant) {
                has_met |= !frontier.insert(part);
            }
            let inputs = frontier.iter().map(size).fold(1, u64::saturating_mul);
            if inputs <= ADDRESSES && std::mem::take(&mut has_met) {
                narrow = Some((frontier.clone(), inputs));
            }
        }
        let (frontier, inputs) = narrow?;
        let plan = Plan::new(terms, &[term], |term| frontier.contains(&term));
        self.relating.afford(inputs * (plan.cost() + 16)).then_some(())?;
        let mut slots = plan.slots.clone();
        let value = |mut rest: u64| {
            for (input, slot) in &plan.inputs {
                slots[*slot] = terms.node(*input).range.low + rest % size(input);
                rest /= size(input);
            }
            plan.run(&mut slots);
            slots[plan.outputs[0]]
        };
        Some(BTreeSet::from_iter((0..inputs).map(value)).into_iter().collect())
    }

    fn of(&mut self, term: Term, depth: u8, work: &mut Work) -> Option<Rc<[u64]>> {
        if let Some(known) = self.known.get(&term) {
            return known.clone();
        }
        (work.0 > 0).then_some(())?;
        let node = self.terms.node(term);
        let computed =
            if depth == 0 || is_leaf(node) { None } else { self.compute(term, depth - 1, work) };
        let values = computed.or_else(|| admitted(node.range, node.known(), LISTED));
        let values = values.map(|mut values| {
            work.spend(8 * values.len() as u64);
            values.retain(|value| node.admits(*value));
            values.sort_unstable();
            values.dedup();
            Rc::from(values)
        });
        self.known.insert(term, values.clone());
        values
    }

    fn compute(&mut self, term: Term, depth: u8, work: &mut Work) -> Option<Vec<u64>> {
        let (terms, node) = (self.terms, self.terms.node(term));
        match node.kind {
            Kind::Apply(shape) => {
                let [a, b, c] = node.operands;
                let (a, b) = (self.of(a, depth, work)?, self.of(b, depth, work)?);
                if shape.function == leak_machine::ir::Function::Select {
                    let values = a.iter().map(|a| [*a, 0, 1]).chain(b.iter().map(|b| [0, *b, 0]));
                    let values = values.map(|operands| evaluate(shape, operands));
                    return (a.len() + b.len() <= 2 * LISTED as usize).then(|| values.collect());
                }
                let c = self.of(c, depth, work)?;
                (a.len() * b.len() * c.len() <= LISTED as usize).then_some(())?;
                let pairs = a.iter().flat_map(|a| b.iter().map(move |b| (*a, *b)));
                Some(
                    pairs
                        .flat_map(|(a, b)| c.iter().map(move |c| evaluate(shape, [a, b, *c])))
                        .collect(),
                )
            }
            Kind::Lookup(table) => {
                let table = terms.table_of(table);
                let constant = |entry: &Term| {
                    Some(terms.node(*entry))
                        .filter(|node| node.kind == Kind::Constant)
                        .map(|node| node.value)
                };
                match self.of(node.operands[0], depth, work) {
                    Some(addresses) => addresses
                        .iter()
                        .filter_map(|at| table.at(*at))
                        .map(|entry| constant(&entry))
                        .collect(),
                    None => table.entries.iter().map(constant).collect(),
                }
            }
            _ => None,
        }
    }
}

/// Finds, for a term, the first that is computed in the same way.
pub struct Numbering<'t> {
    terms: &'t Terms,
    first: FxHashMap<Term, Term>,
    by_recipe: FxHashMap<(Shape, [Term; 3]), Term>,
}

impl<'t> Numbering<'t> {
    pub fn new(terms: &'t Terms) -> Self {
        Self { terms, first: FxHashMap::default(), by_recipe: FxHashMap::default() }
    }

    pub fn first(&mut self, term: Term) -> Term {
        self.first_within(term, 6)
    }

    fn first_within(&mut self, term: Term, depth: u8) -> Term {
        let node = self.terms.node(term);
        let (Kind::Apply(shape), false) = (node.kind, is_leaf(node)) else { return term };
        if let Some(first) = self.first.get(&term) {
            return *first;
        }
        let operands = node.operands.map(|operand| match depth {
            0 => operand,
            _ => self.first_within(operand, depth - 1),
        });
        let first = *self.by_recipe.entry((shape, operands)).or_insert(term);
        self.first.insert(term, first);
        first
    }
}
