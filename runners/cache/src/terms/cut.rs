//! The narrowest point between the secrets and what is seen of them.
//!
//! If every way from a secret to an observed value leads through some terms, there are no more
//! observations than those terms have values. The best such set is a minimum cut.

use std::collections::VecDeque;

use leak_machine::ir::Function;
use leak_machine::symbolic::{Kind, Node, Term, Terms};
use rustc_hash::{FxHashMap, FxHashSet};

use super::is_leaf;
use crate::count::Count;
use crate::setting::Work;

/// Capacities are in this many parts of a bit. They only choose the cut, whose count is then exact.
const PARTS: f64 = 64.0;
const UNLIMITED: u32 = u32::MAX / 2;
const SECRETS: u32 = 0;
const SEEN: u32 = 1;

/// How many values a term has for one public input.
fn values(node: &Node) -> Count {
    let by_range = Count::from(node.range.high - node.range.low).plus(Count::ONE);
    Count::power_of_two(node.secret.count_ones().into()).min(by_range)
}

/// Edge `n ^ 1` is the reverse of edge `n`.
#[derive(Default)]
struct Network {
    /// Each edge's end, and the capacity that it has left.
    edges: Vec<(u32, u32)>,
    leaving: Vec<Vec<u32>>,
}

impl Network {
    fn connect(&mut self, from: u32, to: u32, capacity: u32) {
        self.leaving.resize(self.leaving.len().max(from.max(to) as usize + 1), Vec::new());
        for (from, to, capacity) in [(from, to, capacity), (to, from, 0)] {
            self.leaving[from as usize].push(self.edges.len() as u32);
            self.edges.push((to, capacity));
        }
    }

    /// For each vertex that flow from [`SEEN`] can still get to, the edge that leads there.
    fn explore(&self) -> Vec<Option<u32>> {
        let mut arrival = vec![None; self.leaving.len()];
        arrival[SEEN as usize] = Some(0);
        let mut queue = VecDeque::from([SEEN]);
        while let Some(vertex) = queue.pop_front().filter(|_| arrival[SECRETS as usize].is_none()) {
            for edge in &self.leaving[vertex as usize] {
                let (to, left) = self.edges[*edge as usize];
                if left > 0 && arrival[to as usize].is_none() {
                    arrival[to as usize] = Some(*edge);
                    queue.push_back(to);
                }
            }
        }
        arrival
    }
}

/// The cut that is nearest to `roots`, and how many values it has for one public input.
pub fn narrowest(
    terms: &Terms,
    roots: &[Term],
    work: &mut Work,
) -> Option<(FxHashSet<Term>, Count)> {
    // A term is an edge from the vertex that its users lead to, to the next, which leads to its parts.
    let mut vertex_of = FxHashMap::<Term, u32>::default();
    let mut network = Network { edges: Vec::new(), leaving: vec![Vec::new(); 2] };
    let mut pending = Vec::from_iter(roots.iter().map(|root| (SEEN, *root)));
    while let Some((user, term)) = pending.pop() {
        let node = terms.node(term);
        if node.secret == 0 {
            continue;
        }
        work.spend(32).then_some(())?;
        let fresh = 2 + 2 * vertex_of.len() as u32;
        let vertex = *vertex_of.entry(term).or_insert(fresh);
        network.connect(user, vertex, UNLIMITED);
        if vertex != fresh {
            continue;
        }
        let is_digest =
            matches!(node.kind, Kind::Apply(shape) if shape.function == Function::Digest);
        let capacity =
            if is_digest { UNLIMITED } else { (values(node).bits_at_most() * PARTS) as u32 };
        network.connect(vertex, vertex + 1, capacity);
        if is_leaf(node) {
            network.connect(vertex + 1, SECRETS, UNLIMITED);
        } else {
            pending.extend(terms.parts(term).map(|part| (vertex + 1, part)));
        }
    }
    loop {
        work.spend(network.edges.len() as u64).then_some(())?;
        let arrival = network.explore();
        let step = |edge: &u32| {
            let (from, _) = network.edges[*edge as usize ^ 1];
            arrival[from as usize].filter(|_| from != SEEN)
        };
        let path = Vec::from_iter(std::iter::successors(arrival[SECRETS as usize], step));
        let Some(flow) = path.iter().map(|edge| network.edges[*edge as usize].1).min() else {
            let is_cut = |vertex: u32| {
                arrival[vertex as usize].is_some() && arrival[vertex as usize + 1].is_none()
            };
            let cut =
                vertex_of.into_iter().filter(|(_, vertex)| is_cut(*vertex)).map(|(term, _)| term);
            let cut = FxHashSet::from_iter(cut);
            let count =
                cut.iter().fold(Count::ONE, |all, term| all.times(values(terms.node(*term))));
            return Some((cut, count));
        };
        for edge in path {
            network.edges[edge as usize].1 -= flow;
            network.edges[edge as usize ^ 1].1 += flow;
        }
    }
}
