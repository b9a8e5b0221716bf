//! Answers easy questions by evaluating a slice, which takes microseconds where Z3 takes milliseconds.

use fastrand::Rng;

use super::slice::Slice;
use super::solver::{Answer, Goal, Model};
use super::{Kind, Node, Term};
use crate::ir::{Function, evaluate};

/// About how many nodes are evaluated for one question.
const WORK: usize = 60_000;
const MOST_TRIES: usize = 200;

/// A slice whose nodes are numbered from 0.
struct Circuit<'a> {
    slice: &'a Slice,
    terms: Vec<Term>,
    nodes: Vec<(&'a Node, [usize; 3])>,
    /// The nodes that are not computed.
    free: Vec<usize>,
    conditions: Vec<(usize, u64)>,
    goal: usize,
}

/// A value for every node.
type Values = Vec<u64>;

/// `value` with the bits in `mask` counted up by one, or `None` if they wrap round.
fn count_up(value: u64, mask: u64) -> Option<u64> {
    let next = (value | !mask).wrapping_add(1) & mask;
    (next != 0).then_some(value & !mask | next)
}

impl<'a> Circuit<'a> {
    fn new(slice: &'a Slice, goal: Term) -> Self {
        let terms = Vec::from_iter(slice.nodes.keys().copied());
        let number = |term| terms.binary_search(&term).unwrap_or(0);
        let nodes =
            Vec::from_iter(slice.nodes.values().map(|node| (node, node.operands.map(number))));
        let is_free =
            |index: &usize| matches!(nodes[*index].0.kind, Kind::Variable(_) | Kind::Unknown);
        let free = (0..nodes.len()).filter(is_free).collect();
        let conditions =
            slice.conditions.iter().map(|(term, value)| (number(*term), *value)).collect();
        Self { slice, goal: number(goal), terms, nodes, free, conditions }
    }

    /// Computes the nodes that are not free. A second run takes all that is not secret from the `first`.
    /// Says whether the run is possible.
    fn run(&self, values: &mut Values, first: Option<&Values>) -> bool {
        for (index, (node, operands)) in self.nodes.iter().enumerate() {
            values[index] = match (node.kind, first) {
                (_, Some(first)) if node.secret == 0 => first[index],
                (Kind::Constant, _) => node.value,
                (Kind::Variable(_) | Kind::Unknown, _) if node.range.contains(values[index]) => {
                    continue;
                }
                (Kind::Variable(_) | Kind::Unknown, _) => return false,
                (Kind::Released, _) => values[operands[0]],
                (Kind::Apply(shape), _) => evaluate(shape, operands.map(|operand| values[operand])),
                (Kind::Lookup(id), _) => {
                    let table = self.slice.table(id);
                    let entry = table.entries.get(
                        (values[operands[0]].wrapping_sub(table.first) / table.stride) as usize,
                    );
                    let Some(Ok(entry)) = entry.map(|entry| self.terms.binary_search(entry)) else {
                        return false;
                    };
                    values[entry]
                }
            };
        }
        self.conditions.iter().all(|(index, value)| values[*index] == *value)
    }

    /// Moves the free nodes on to their next combination of the bits that `mask` picks.
    fn advance(&self, values: &mut Values, mask: fn(&Node) -> u64) -> bool {
        self.free.iter().any(|index| {
            let bits = mask(self.nodes[*index].0);
            let next = count_up(values[*index], bits);
            values[*index] = next.unwrap_or(values[*index] & !bits);
            next.is_some()
        })
    }

    fn mutate(&self, values: &mut Values, mask: fn(&Node) -> u64, rng: &mut Rng) {
        let (style, share) = (rng.u8(..8), [1, 2, self.free.len()][rng.usize(..3)].max(1));
        for index in &self.free {
            let (node, old) = (self.nodes[*index].0, values[*index]);
            let other = self.nodes[rng.usize(..self.nodes.len())].0.value;
            let new = match style {
                _ if rng.usize(..share) != 0 => continue,
                0 => node.range.low,
                1 => node.range.high,
                2 => old ^ 1 << rng.u32(..64 - node.range.high.leading_zeros().min(63)),
                3 | 4 => other.wrapping_add(rng.u64(..3)).wrapping_sub(1),
                _ => rng.u64(node.range.low..=node.range.high),
            };
            values[*index] = old & !mask(node) | new & mask(node);
        }
    }

    fn meets(&self, goal: &Goal, first: &Values, second: &Values) -> bool {
        let (one, two) = (first[self.goal], second[self.goal]);
        match goal {
            Goal::Differs => one != two,
            Goal::DiffersIn { mask, reach } => {
                (one ^ two | one.wrapping_add(*reach) ^ two.wrapping_add(*reach)) & mask != 0
            }
            Goal::Avoids(values) => !values.contains(&one),
            Goal::Within(ranges) => ranges.iter().any(|range| range.contains(one)),
        }
    }

    fn model(&self, runs: [&Values; 2]) -> Answer {
        let [first, second] = runs.map(|values| {
            let value = |term| Some(values[self.terms.binary_search(term).ok()?]);
            self.slice
                .variables
                .iter()
                .filter_map(|(term, variable)| Some((*variable, value(term)?)))
                .collect()
        });
        Answer::Found(Model { first, second })
    }

    /// Every input in turn. With two runs, that is every second secret for each first run.
    fn enumerate(&self, goal: &Goal) -> Answer {
        let mut first = Values::from_iter(self.nodes.iter().map(|(node, _)| node.known().min()));
        loop {
            if self.run(&mut first, None) {
                let mut second = first.clone();
                self.free.iter().for_each(|index| second[*index] &= !self.nodes[*index].0.secret);
                loop {
                    if (!goal.has_two_runs() || self.run(&mut second, Some(&first)))
                        && self.meets(goal, &first, &second)
                    {
                        return self
                            .model([&first, if goal.has_two_runs() { &second } else { &first }]);
                    }
                    if !goal.has_two_runs() || !self.advance(&mut second, |node| node.secret) {
                        break;
                    }
                }
            }
            if !self.advance(&mut first, |node| node.known().unknown) {
                return Answer::Impossible;
            }
        }
    }

    fn sample(&self, goal: &Goal, tries: usize) -> Answer {
        let (mut rng, base) =
            (Rng::with_seed(0), Values::from_iter(self.nodes.iter().map(|(node, _)| node.value)));
        let (mut first, mut second) = (base.clone(), base.clone());
        for attempt in 0..tries {
            first.clone_from(&base);
            if !goal.has_two_runs() || attempt % 2 == 1 {
                self.mutate(&mut first, |node| node.known().unknown, &mut rng);
            }
            if !self.run(&mut first, None) {
                continue;
            }
            second.clone_from(&first);
            if goal.has_two_runs() {
                self.mutate(&mut second, |node| node.secret, &mut rng);
            }
            if (!goal.has_two_runs() || self.run(&mut second, Some(&first)))
                && self.meets(goal, &first, &second)
            {
                return self.model([&first, &second]);
            }
        }
        Answer::Unknown
    }
}

/// What some inputs show, or all of them if they are few.
pub(super) fn probe(slice: &Slice, term: Term, goal: &Goal) -> Answer {
    if slice
        .nodes
        .values()
        .any(|node| matches!(node.kind, Kind::Apply(shape) if shape.function == Function::Opaque))
    {
        return Answer::Unknown;
    }
    let circuit = Circuit::new(slice, term);
    let bits = |node: &Node| {
        node.known().unknown.count_ones()
            + if goal.has_two_runs() { node.secret.count_ones() } else { 0 }
    };
    let bits: u32 = circuit.free.iter().map(|index| bits(circuit.nodes[*index].0)).sum();
    let tries = WORK / circuit.nodes.len();
    match circuit.sample(goal, tries.clamp(4, MOST_TRIES)) {
        Answer::Unknown if bits < 32 && 1 << bits <= tries => circuit.enumerate(goal),
        answer => answer,
    }
}
