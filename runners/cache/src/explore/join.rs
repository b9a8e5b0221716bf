//! Where the sides of a branch meet again.

use std::collections::hash_map::Entry;

use leak_machine::Machine;
use leak_machine::program::Program;
use leak_machine::x86::{Flow, Transfer};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most instructions that are read for one branch.
const INSTRUCTIONS: usize = 1 << 17;
/// Stands for the instruction after the function.
const EXIT: u64 = 0;

/// A place in a run. A wrong one only costs work: sides that pass it are never merged.
#[derive(Clone, Copy)]
pub struct Join {
    /// Without one, wherever the function returns to.
    pub pc: Option<u64>,
    /// How many calls are open at the branch.
    pub depth: usize,
}

impl Join {
    pub fn is_reached(self, machine: &Machine) -> bool {
        let depth = machine.calls().len();
        depth < self.depth || (depth == self.depth && self.pc == Some(machine.pc()))
    }
}

/// The control-flow graph, as far as it has been read.
#[derive(Default)]
pub struct Graph {
    successors: FxHashMap<u64, Vec<u64>>,
    joins: FxHashMap<u64, Option<u64>>,
}

impl Graph {
    /// Notes where the instruction at `pc` can go, if it is an indirect jump.
    pub fn add_targets(&mut self, program: &mut Program, pc: u64, targets: &[u64]) {
        let flow = program.machine_mut().instruction(pc).map(|instruction| instruction.flow);
        if let Ok(Flow::Indirect { transfer: Transfer::Jump, .. }) = flow {
            let known = self.successors.entry(pc).or_default();
            let before = known.clone();
            known.retain(|target| *target != EXIT);
            known.extend(targets.iter().filter(|target| !before.contains(target)));
            if *known != before {
                self.joins.clear();
            }
        }
    }

    fn successors(&mut self, program: &mut Program, pc: u64) -> &[u64] {
        self.successors.entry(pc).or_insert_with(|| {
            let Ok(instruction) = program.machine_mut().instruction(pc) else { return Vec::new() };
            let next = instruction.end();
            match instruction.flow {
                // A call that ends its function never returns.
                Flow::Direct { transfer: Transfer::Call, .. }
                | Flow::Indirect { transfer: Transfer::Call, .. } => {
                    Vec::from_iter((!program.are_apart(pc, next)).then_some(next))
                }
                Flow::Next | Flow::Repeat { .. } | Flow::System(_) => vec![next],
                Flow::Branch { target, .. } => vec![next, target],
                Flow::Direct { target, .. } => vec![target],
                Flow::Indirect { .. } => vec![EXIT],
                Flow::Illegal | Flow::Unsupported => Vec::new(),
            }
        })
    }

    /// The first instruction that every way from `pc` out of its function leads through.
    pub fn join(&mut self, program: &mut Program, pc: u64) -> Option<u64> {
        if let Some(join) = self.joins.get(&pc) {
            return *join;
        }
        let join = self.find_join(program, pc);
        self.joins.insert(pc, join);
        join
    }

    fn find_join(&mut self, program: &mut Program, pc: u64) -> Option<u64> {
        let way = self.way_out(program, pc)?;
        let position = FxHashMap::from_iter(way.iter().copied().zip(0..));
        // The answer is on this way: the first instruction that no detour from an earlier one gets past.
        let (mut furthest, mut seen) = (0, FxHashSet::default());
        for (index, &at) in way.iter().enumerate() {
            if index > 0 && furthest == index {
                return Some(at).filter(|at| *at != EXIT);
            }
            let mut pending = vec![at];
            while let Some(from) = pending.pop() {
                for &next in self.successors(program, from) {
                    match position.get(&next) {
                        Some(position) => furthest = furthest.max(*position),
                        None => pending.extend(seen.insert(next).then_some(next)),
                    }
                }
                (seen.len() < INSTRUCTIONS).then_some(())?;
            }
        }
        None
    }

    /// Some list of instructions from `pc` to [`EXIT`].
    fn way_out(&mut self, program: &mut Program, pc: u64) -> Option<Vec<u64>> {
        let (mut came_from, mut pending) = (FxHashMap::from_iter([(pc, pc)]), vec![pc]);
        while !came_from.contains_key(&EXIT) {
            let from = pending.pop().filter(|_| came_from.len() < INSTRUCTIONS)?;
            for &next in self.successors(program, from) {
                if let Entry::Vacant(entry) = came_from.entry(next) {
                    entry.insert(from);
                    pending.push(next);
                }
            }
        }
        let back = |at: &u64| (*at != pc).then(|| came_from[at]);
        let mut way = Vec::from_iter(std::iter::successors(Some(EXIT), back));
        way.reverse();
        Some(way)
    }
}
