//! Lower bounds: secrets that the observer tells apart, for one public input and one placement.

mod free;
mod mutate;
mod product;
mod search;

use leak_machine::symbolic::{Kind, Term};

pub use self::free::count_free_choices;
pub use self::product::combine;
pub use self::search::{Found, Freedom, Search};
use crate::cache::Watcher;
use crate::count::Count;
use crate::model::Model;
use crate::problem::Problem;
use crate::space::integer;
use crate::terms::Plan;

/// Says what a function does on an input.
pub trait Oracle {
    /// Makes this the run whose declassified values the others are handed. False if it does not return.
    fn lead(&mut self, point: &[u8]) -> bool;
    /// Shows a run to a watcher. False if it does not return.
    fn run(&mut self, point: &[u8], watcher: &mut Watcher) -> bool;
    /// Whether the leader's secret decides what the other runs are compared by.
    fn follows_leader(&self) -> bool;
    /// The work of one run.
    fn cost(&self) -> u64;
    /// Numbers that the function compares with, or looks up.
    fn constants(&self) -> &[u64] {
        &[]
    }
}

/// A public input, with some secret, and each object's offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Context {
    pub point: Vec<u8>,
    pub offsets: Vec<u64>,
}

/// A lower bound.
#[derive(Clone, Debug)]
pub struct Witnesses {
    pub count: Count,
    pub offsets: Vec<u64>,
    /// All of them, or a sample of many. The first leads.
    pub points: Vec<Vec<u8>>,
}

/// Computes a model's sources from a point.
pub struct Evaluator<'a> {
    pub model: &'a Model,
    pub plan: Plan,
    /// The model's size.
    pub steps: u64,
    /// The slots that are filled from the point, each with its offset and size there.
    reads: Vec<(usize, usize, usize)>,
}

/// What an [`Evaluator`] writes to.
pub struct Scratch {
    slots: Vec<u64>,
    values: Vec<u64>,
}

impl<'a> Evaluator<'a> {
    /// The `free` terms and the declassified values are not computed.
    pub fn new(problem: &Problem, model: &'a Model, free: impl Fn(Term) -> bool) -> Self {
        let terms = problem.terms;
        let roots = Vec::from_iter(model.sources.iter().map(|source| source.term));
        let plan =
            Plan::new(terms, &roots, |term| terms.node(term).kind == Kind::Released || free(term));
        let reads = plan.inputs.iter().filter_map(|(term, slot)| {
            let Kind::Variable(number) = terms.node(*term).kind else { return None };
            let variable = terms.variable_of(number);
            Some((*slot, problem.space.offset_of(variable), variable.size.into()))
        });
        Self { model, steps: model.size(), reads: reads.collect(), plan }
    }

    /// Whether a point decides every source.
    pub fn is_exact(&self) -> bool {
        self.reads.len() == self.plan.inputs.len()
    }

    /// Fills a slot from eight bytes of the point.
    pub fn read_from(&mut self, slot: usize, offset: usize) {
        self.reads.push((slot, offset, 8));
    }

    pub fn scratch(&self) -> Scratch {
        Scratch { slots: self.plan.slots.clone(), values: vec![0; self.plan.outputs.len()] }
    }

    #[inline]
    pub fn evaluate<'s>(
        &self,
        point: &[u8],
        Scratch { slots, values }: &'s mut Scratch,
    ) -> &'s mut [u64] {
        for &(slot, offset, size) in &self.reads {
            slots[slot] = if size == 1 {
                point[offset].into()
            } else {
                integer(&point[offset..][..size]) as u64
            };
        }
        self.plan.run(slots);
        values.iter_mut().zip(&self.plan.outputs).for_each(|(value, slot)| *value = slots[*slot]);
        values
    }
}

/// An exact model, in place of the machine.
pub struct Simulation<'a>(Evaluator<'a>, Scratch);

impl<'a> Simulation<'a> {
    pub fn new(problem: &Problem, model: &'a Model) -> Option<Self> {
        let evaluator = model.has_terms().then(|| Evaluator::new(problem, model, |_| false))?;
        let scratch = evaluator.scratch();
        evaluator.is_exact().then_some(Self(evaluator, scratch))
    }

    /// The sources' values at a point.
    pub fn values(&mut self, point: &[u8]) -> &[u64] {
        self.0.evaluate(point, &mut self.1)
    }
}

impl Oracle for Simulation<'_> {
    fn lead(&mut self, _: &[u8]) -> bool {
        true
    }

    fn run(&mut self, point: &[u8], watcher: &mut Watcher) -> bool {
        self.0.model.play(self.values(point), watcher)
    }

    fn follows_leader(&self) -> bool {
        self.0.model.sources.iter().any(|source| source.allowed)
    }

    fn cost(&self) -> u64 {
        self.0.plan.cost() + 2 * self.0.steps + 40
    }

    fn constants(&self) -> &[u64] {
        &self.0.plan.constants
    }
}
