//! What every method is given: one choice of lengths, and one set of objects to move.

use std::collections::{BTreeMap, BTreeSet};

use leak_machine::symbolic::{Kind, Term, Terms};

use crate::cache::Side;
use crate::layout::Objects;
use crate::model::{Access, Model, Reach, Step};
use crate::setting::{Setting, Work};
use crate::space::{Digit, Space};
use crate::terms::support;
use crate::upper::{Lines, hull};

/// The methods that may be used. Tests try each by itself.
#[derive(Clone, Copy, Debug)]
pub struct Methods {
    /// One abstract run, with each access's candidate lines.
    pub counting: bool,
    /// The narrowest point between the secrets and the accesses, and the enumeration of its values.
    pub cuts: bool,
    pub slices: bool,
    pub enumeration: bool,
    pub solver: bool,
    /// Otherwise only a few random secrets are tried for witnesses.
    pub search: bool,
}

impl Methods {
    pub const ALL: Self = Self {
        counting: true,
        cuts: true,
        slices: true,
        enumeration: true,
        solver: true,
        search: true,
    };
}

#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub setting: &'a Setting,
    pub methods: Methods,
    pub terms: &'a Terms,
    pub space: &'a Space,
    pub objects: &'a Objects,
    /// Points that between them take many paths. The first is known to run to its end.
    pub seeds: &'a [Vec<u8>],
    pub seed: u64,
}

impl Problem<'_> {
    /// The lines that a model may touch, in any placement.
    pub fn lines(&self, model: &Model, work: &mut Work) -> Option<Lines> {
        Lines::new(
            model,
            self.objects,
            &vec![None; self.objects.list.len()],
            self.setting.cache,
            work,
        )
    }

    /// The objects that a model touches.
    pub fn objects_of(&self, model: &Model) -> Vec<usize> {
        let mut objects = BTreeSet::new();
        model.visit(|step, _| match step {
            Step::Access(access) if access.made.side == Side::Data => {
                let range = hull(model, access);
                objects.extend(self.objects.within(range.low, range.high));
            }
            _ => {}
        });
        objects.into_iter().collect()
    }

    /// A step's term, with the bits of it that the caches see.
    pub fn root(&self, model: &Model, step: &Step) -> Option<(Term, u64)> {
        let (source, line) = (model.source(step.source()?), self.setting.cache.line);
        let (Step::Access(Access { made, .. }), Some(reach)) = (step, &source.reach) else {
            return Some((source.term, u64::MAX));
        };
        let (size, range) = (u64::from(made.size), reach.hull());
        let is_within_lines = match &**reach {
            _ if size > line
                || !self.objects.within(range.low & !(line - 1), range.high).is_empty() =>
            {
                false
            }
            Reach::Listed(addresses) => {
                size == 1 || addresses.iter().all(|at| at % line + size <= line)
            }
            Reach::Span { stride, .. } => {
                (range.low | stride).is_multiple_of(size.next_power_of_two())
            }
        };
        Some((source.term, if is_within_lines { !(line - 1) } else { u64::MAX }))
    }

    /// Likewise for each source of a model.
    pub fn roots(&self, model: &Model) -> Vec<(Term, u64)> {
        let mut roots = vec![(Term::UNKNOWN, 0); model.sources.len()];
        model.visit(|step, _| {
            if let Some((source, root)) = step.source().zip(self.root(model, step)) {
                roots[source as usize] = root;
            }
        });
        roots
    }

    /// The digits that cover some bits of variables. Other terms are passed over.
    pub fn digits_of(&self, bits: impl IntoIterator<Item = (Term, u64)>) -> Vec<Digit> {
        let mut masks = BTreeMap::<usize, u8>::new();
        for (term, bits) in bits {
            let Kind::Variable(number) = self.terms.node(term).kind else { continue };
            let variable = self.terms.variable_of(number);
            let bytes = (self.space.offset_of(variable)..)
                .zip(bits.to_le_bytes())
                .take(variable.size.into());
            bytes.for_each(|(offset, mask)| *masks.entry(offset).or_default() |= mask);
        }
        self.space.digits(masks)
    }

    /// The digits that can change what a model does, if it needs no values but those of variables.
    pub fn digits(&self, model: &Model, work: &mut Work) -> Option<Vec<Digit>> {
        Some(self.digits_of(support(self.terms, self.roots(model), |_| false, work)?))
    }
}
