//! Which bits of which inputs a term depends on.

use std::collections::BTreeMap;

use leak_machine::ir::{Function, spread};
use leak_machine::symbolic::{Kind, Node, Term, Terms};
use rustc_hash::FxHashMap;

use crate::groups::Groups;
use crate::setting::Work;

/// Whether a term's value cannot be computed from other terms.
pub fn is_leaf(node: &Node) -> bool {
    match node.kind {
        Kind::Variable(_) | Kind::Unknown => true,
        Kind::Apply(shape) => shape.function == Function::Opaque,
        Kind::Constant | Kind::Lookup(_) | Kind::Released => false,
    }
}

/// Gives each term that `term` is made of, with those of its bits that can change `bits`. Returns the work.
fn needed(terms: &Terms, term: Term, bits: u64, mut give: impl FnMut(Term, u64)) -> u64 {
    let node = terms.node(term);
    match node.kind {
        Kind::Apply(shape) => {
            let known = node.operands.map(|operand| terms.node(operand).known());
            let mut work = 40;
            for (index, operand) in node.operands.into_iter().enumerate() {
                let reaches = |operand_bits: u64| {
                    let colour = std::array::from_fn(|n| if n == index { operand_bits } else { 0 });
                    spread(shape, known, [colour])[0] & bits != 0
                };
                // Halving finds the few bits that matter, or that all do, in few steps.
                let (mut found, mut pending) = (0, vec![(0, 64)]);
                while let Some((low, width)) = pending.pop() {
                    let part = known[index].unknown & u64::MAX >> (64 - width) << low;
                    work += u64::from(part != 0);
                    match part != 0 && reaches(part) {
                        true if part.is_power_of_two() => found |= part,
                        true => pending.extend([(low, width / 2), (low + width / 2, width / 2)]),
                        false => {}
                    }
                }
                give(operand, found);
            }
            work
        }
        Kind::Lookup(table) => {
            give(node.operands[0], u64::MAX);
            let entries = &terms.table_of(table).entries;
            let varying = entries.iter().filter(|entry| terms.node(**entry).kind != Kind::Constant);
            varying.for_each(|entry| give(*entry, bits));
            entries.len() as u64 * 4
        }
        Kind::Constant | Kind::Variable(_) | Kind::Unknown | Kind::Released => 1,
    }
}

/// The bits of the leaves, the declassified values and the `stop` terms that can change some bits of `roots`.
pub fn support(
    terms: &Terms,
    roots: impl IntoIterator<Item = (Term, u64)>,
    stop: impl Fn(Term) -> bool,
    work: &mut Work,
) -> Option<Vec<(Term, u64)>> {
    let (mut pending, mut found) = (BTreeMap::new(), Vec::new());
    let want = |pending: &mut BTreeMap<Term, u64>, term, bits: u64| {
        if let bits @ 1.. = bits & terms.node(term).known().unknown {
            *pending.entry(term).or_default() |= bits;
        }
    };
    roots.into_iter().for_each(|(term, bits)| want(&mut pending, term, bits));
    // Every user of a term comes after it, so each is visited once.
    while let Some((term, bits)) = pending.pop_last() {
        let node = terms.node(term);
        if stop(term) || is_leaf(node) || node.kind == Kind::Released {
            found.push((term, bits));
        } else {
            let cost = needed(terms, term, bits, |part, bits| want(&mut pending, part, bits));
            work.spend(cost).then_some(())?;
        }
    }
    Some(found)
}

/// Joins the owners of terms that depend on the same input bits, in time linear in the terms.
pub struct Claims<'t> {
    terms: &'t Terms,
    /// Whether a shared public bit joins them too.
    public: bool,
    claimed: FxHashMap<Term, Vec<(u64, usize)>>,
}

impl<'t> Claims<'t> {
    pub fn new(terms: &'t Terms, public: bool) -> Self {
        Self { terms, public, claimed: FxHashMap::default() }
    }

    /// Gives the leaves' bits that `root` needs and that had no owner yet.
    pub fn claim(
        &mut self,
        owner: usize,
        root: (Term, u64),
        groups: &mut Groups,
        work: &mut Work,
    ) -> Option<Vec<(Term, u64)>> {
        let (mut pending, mut leaves) = (BTreeMap::from([root]), Vec::new());
        while let Some((term, bits)) = pending.pop_last() {
            let node = self.terms.node(term);
            let mut bits = bits & if self.public { node.known().unknown } else { node.secret };
            if bits == 0 {
                continue;
            }
            let claims = self.claimed.entry(term).or_default();
            for (claimed, other) in claims.iter() {
                if bits & claimed != 0 {
                    groups.join(owner, *other);
                    bits &= !claimed;
                }
            }
            if bits == 0 {
                continue;
            }
            claims.push((bits, owner));
            if is_leaf(node) {
                leaves.push((term, bits));
            } else {
                let cost = needed(self.terms, term, bits, |part, bits| {
                    *pending.entry(part).or_default() |= bits
                });
                work.spend(cost).then_some(())?;
            }
        }
        Some(leaves)
    }
}
