//! Finds inputs that give a term its other values.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use leak_machine::ir::{Function, Range, mask};
use leak_machine::program::{Input, Leaf};
use leak_machine::symbolic::{Answer, Goal, Kind, Solver, Term, Terms, Variable};
use leak_machine::{Event, Sight};

use crate::setting::Work;
use crate::terms::Plan;

/// The most values that one address, count or target is followed through.
pub const VALUES: usize = 1024;
/// Up to this many inputs are all tried. Of more, a sample is.
const EXHAUSTIVE: u64 = 4096;
const SAMPLES: u64 = 96;

/// The values that a term has on a path, besides its present one.
#[derive(Default)]
pub struct Others {
    /// Each with an input that gives it.
    pub found: BTreeMap<u64, Input>,
    /// Whether there are no more.
    pub complete: bool,
}

pub struct Steering {
    pub solver: Solver,
    pub rng: Rng,
    pub work: Work,
}

/// A term and its path's conditions, to be tried on other values of the variables.
struct Trial {
    plan: Plan,
    required: Vec<u64>,
    variables: BTreeMap<Term, (Variable, usize)>,
}

impl Trial {
    /// The term's value, and whether the run stays on its path.
    fn run(&self, changes: &[(usize, u64)]) -> (u64, bool) {
        let mut slots = self.plan.slots.clone();
        changes.iter().for_each(|(slot, value)| slots[*slot] = *value);
        self.plan.run(&mut slots);
        let conditions = self.plan.outputs[1..].iter().map(|slot| slots[*slot]);
        (slots[self.plan.outputs[0]], conditions.eq(self.required.iter().copied()))
    }
}

/// A term's range, given that neither of two values is below the other where the newest conditions before it
/// make them equal. The index that a binary search finds is in bounds for that reason alone.
///
/// [`Terms::range`] is no use here: the current path has already fixed the term's own value.
fn range_given_equalities(terms: &Terms, event: &Event) -> Range {
    fn range(terms: &Terms, term: Term, equal: &[(u8, [Term; 2])], depth: u8) -> Range {
        let node = terms.node(term);
        let (Kind::Apply(shape), [a, b, c], 1..) = (node.kind, node.operands, depth) else {
            return node.range;
        };
        let is_strict = matches!(shape.function, Function::Below | Function::Less)
            && terms.node(c).range.high == 0;
        if is_strict && [[a, b], [b, a]].iter().any(|pair| equal.contains(&(shape.width, *pair))) {
            return Range::exactly(0);
        }
        node.range.meet(Range::of(
            shape,
            node.operands.map(|operand| range(terms, operand, equal, depth - 1)),
        ))
    }
    let applied = |term: Term, function| match terms.node(term).kind {
        Kind::Apply(shape) if shape.function == function => {
            Some((shape.width, terms.node(term).operands))
        }
        _ => None,
    };
    let equality = |(term, value): (Term, u64)| {
        let (flag, value) = match applied(term, Function::Xor) {
            Some((1, [flag, one, _])) if terms.node(one).range == Range::exactly(1) => {
                (flag, value ^ 1)
            }
            _ => (term, value),
        };
        applied(flag, Function::Equal)
            .filter(|_| value == 1)
            .map(|(width, [a, b, _])| (width, [a, b]))
    };
    let equal = Vec::from_iter(terms.conditions(event.path).take(4).filter_map(equality));
    range(terms, event.word.term, &equal, if equal.is_empty() { 0 } else { 5 })
}

impl Steering {
    pub fn others(
        &mut self,
        terms: &Terms,
        event: &Event,
        input: &Input,
        leaves: &[Leaf],
    ) -> Others {
        let (term, present) = (event.word.term, event.word.value);
        let mut others = Others::default();
        if term == Term::UNKNOWN || terms.is_full() || self.work.0 == 0 {
            return others;
        }
        let (conditions, required): (Vec<Term>, _) = terms.conditions(event.path).unzip();
        if range_given_equalities(terms, event) == Range::exactly(present) {
            return Others { complete: true, ..others };
        }
        let own = Plan::new(terms, &[term], |_| false);
        let plan = Plan::new(terms, &[&[term], &conditions[..]].concat(), |_| false);
        self.work.spend(own.size + plan.size);
        let variable = |&(term, slot): &(Term, usize)| match terms.node(term).kind {
            Kind::Variable(number) => Some((term, (terms.variable_of(number), slot))),
            _ => None,
        };
        let trial =
            Trial { variables: plan.inputs.iter().filter_map(variable).collect(), plan, required };
        let is_binary = matches!(event.sight, Sight::Branch | Sight::Trap | Sight::Assumption);
        let is_done = |others: &Others| others.found.len() >= if is_binary { 1 } else { VALUES };
        let offer = |others: &mut Others, value: u64, values: &[(Variable, u64)]| {
            let is_new = value != present && !others.found.contains_key(&value);
            let changed = is_new.then(|| {
                let mut changed = input.clone();
                changed.assign(values);
                changed
            });
            let changed = changed.filter(|changed| changed.fits(leaves));
            changed.map(|changed| others.found.insert(value, changed)).is_some()
        };

        let varied = Vec::from_iter(own.inputs.iter().filter_map(|(term, _)| {
            trial
                .variables
                .get(term)
                .map(|(variable, slot)| (*variable, *slot, terms.node(*term).range))
        }));
        let sizes = varied.iter().map(|(.., range)| (range.high - range.low).saturating_add(1));
        let inputs = sizes.fold(1, u64::saturating_mul);
        let cost = trial.plan.cost() + trial.plan.slots.len() as u64 / 4;
        let exhaustive = inputs <= EXHAUSTIVE && inputs * cost <= self.work.0 / 16;
        let (mut met, mut tried) = (BTreeSet::new(), 0);
        while tried < if exhaustive { inputs } else { SAMPLES }
            && !is_done(&others)
            && self.work.spend(cost)
        {
            let mut rest = tried;
            let single = self.rng.usize(..varied.len().max(1));
            // A number that the code compares with or looks up, laid over the bytes from `start` on.
            let constant = self.rng.choice(&own.constants).copied().unwrap_or(0);
            let start = varied
                .get(if tried % 2 == 0 { single } else { 0 })
                .map_or(0, |(first, ..)| first.offset);
            let mut values = Vec::new();
            for (index, &(variable, slot, range)) in varied.iter().enumerate() {
                let size = (range.high - range.low).saturating_add(1);
                let part = variable
                    .offset
                    .checked_sub(start)
                    .and_then(|byte| constant.checked_shr(8 * byte.min(8) as u32));
                let part = part
                    .map(|part| part & mask(8 * variable.size))
                    .filter(|part| range.contains(*part));
                let value = match (tried, part) {
                    _ if exhaustive => range.low + rest % size,
                    (0, _) => range.low,
                    (1, _) => range.high,
                    (_, Some(part)) if tried % 3 == 0 => part,
                    _ if (tried % 3 == 0 || tried % 2 == 0) && index != single => continue,
                    _ => self.rng.u64(range.low..=range.high),
                };
                rest /= size;
                values.push(((slot, value), (variable, value)));
            }
            let (changes, values): (Vec<_>, Vec<_>) = values.into_iter().unzip();
            let (value, on_path) = trial.run(&changes);
            met.insert(value);
            if on_path {
                offer(&mut others, value, &values);
            }
            tried += 1;
        }
        let is_covered = |value: &u64| *value == present || others.found.contains_key(value);
        let tried_all = exhaustive && tried == inputs && varied.len() == own.inputs.len();
        others.complete = tried_all && met.iter().all(is_covered);

        while !others.complete && !is_done(&others) && self.work.spend(cost) {
            let goal = Goal::Avoids(others.found.keys().copied().chain([present]).collect());
            match self.solver.solve(terms, event.path, term, &goal) {
                Answer::Impossible => others.complete = true,
                Answer::Unknown => break,
                Answer::Found(model) => {
                    let values = BTreeMap::from_iter(model.first.iter().copied());
                    let changes = trial
                        .variables
                        .values()
                        .filter_map(|(variable, slot)| Some((*slot, *values.get(variable)?)));
                    let (value, on_path) = trial.run(&Vec::from_iter(changes));
                    if !on_path || !offer(&mut others, value, &model.first) {
                        break;
                    }
                }
            }
        }
        others.complete |= is_binary && is_done(&others);
        others
    }
}
