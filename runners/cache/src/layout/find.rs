//! Finds the objects that secrets index, and how each must be aligned.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use leak_machine::linux::STACK;
use leak_machine::program::{Input, Program};
use rustc_hash::FxHashSet;

use super::map::Map;
use super::probe::{Container, Move, NATURAL, Probe, probe};
use super::{Object, Objects};
use crate::Cache;
use crate::model::Reach;

/// An access that reaches more objects than this moves them as one.
const APART: usize = 256;
/// Addresses that are further apart than this, in unknown memory, are in different objects.
const GAP: u64 = 4096;
/// How many inputs are run to see an object in use, and how many objects are really moved.
const INPUTS: usize = 4;
const MOVED: usize = 16;

/// An instruction whose address depends on a secret.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Use {
    pub pc: u64,
    pub size: u8,
    pub reach: Arc<Reach>,
}

struct Candidate {
    object: Object,
    /// What can be moved to move it, with the input whose run showed that.
    container: Option<Container>,
    pcs: FxHashSet<u64>,
}

/// Knows where a binary's objects lie.
pub struct Finder<'a> {
    binary: &'a Path,
    map: Option<Map>,
}

impl<'a> Finder<'a> {
    pub fn new(binary: &'a Path) -> Self {
        Self { binary, map: None }
    }

    /// The objects that can lie at more than one offset within a line. `inputs` must run to their end.
    pub fn objects(
        &mut self,
        program: &mut Program,
        uses: &[Use],
        inputs: &[Input],
        cache: Cache,
    ) -> Objects {
        if uses.is_empty() {
            return Objects::linked(cache);
        }
        let map = &*self.map.get_or_insert_with(|| Map::read(self.binary, program.bias()));
        let watched = FxHashSet::from_iter(uses.iter().map(|one| one.pc));
        let is_static = |one: &Use| {
            map.section_at(one.reach.hull().low).is_some_and(|section| {
                section.alignment >= cache.line && section.range.contains(&one.reach.hull().high)
            })
        };
        if uses.iter().all(is_static) {
            return Objects::linked(cache);
        }
        let run = |input| Some((input, probe(program, input, &watched, None)?));
        let runs = Vec::from_iter(inputs.iter().take(INPUTS).filter_map(run));

        let mut candidates = Vec::new();
        for one in uses {
            candidates.extend(reached(program, map, runs.first().map(|(_, run)| run), one));
        }
        let mut candidates = merged(candidates);
        candidates.retain(|candidate| candidate.object.alignment < cache.line);
        for candidate in candidates.iter_mut().take(MOVED) {
            while candidate.object.alignment < cache.line && is_realigned(program, candidate, &runs)
            {
                candidate.object.alignment *= 2;
            }
        }
        let objects = candidates.into_iter().map(|candidate| candidate.object);
        Objects::new(objects.filter(|object| object.alignment < cache.line).collect(), cache)
    }
}

/// The objects that one instruction can reach.
fn reached(program: &Program, map: &Map, run: Option<&Probe>, one: &Use) -> Vec<Candidate> {
    let (size, hull) = (u64::from(one.size), one.reach.hull());
    let (addresses, stride) = match &*one.reach {
        Reach::Listed(addresses) => (&addresses[..], 0),
        Reach::Span { stride, .. } => (&[hull.low, hull.high][..], *stride),
    };
    let width = 1 << addresses.iter().fold(size | stride, |bits, at| bits | at).trailing_zeros();
    let mut found = Vec::<Candidate>::new();
    for &address in addresses {
        if found.last().is_some_and(|last| last.object.range.contains(&address)) {
            continue;
        }
        let mut blocks = run.iter().flat_map(|run| run.blocks.iter().enumerate().rev());
        let mut leaves = program
            .leaves()
            .iter()
            .map(|leaf| (leaf, leaf.address..leaf.address + leaf.bytes().len() as u64));
        let (range, alignment, name, container) = if STACK.contains(&address) {
            (STACK, NATURAL, "the stack".into(), Some(Container::Stack))
        } else if let Some(section) = map.section_at(address) {
            let name =
                section.name.as_ref().map_or("a constant table".into(), |name| format!("`{name}`"));
            (
                section.range.clone(),
                section.alignment,
                name,
                Some(Container::Static(section.range.clone())),
            )
        } else if let Some((leaf, range)) = leaves.find(|(_, range)| range.contains(&address)) {
            (range, leaf.size as u64, format!("the argument `{}`", leaf.name), None)
        } else if let Some((number, block)) =
            blocks.find(|(_, block)| block.range.contains(&address))
        {
            (
                block.range.clone(),
                block.alignment,
                "a heap block".into(),
                Some(Container::Block(number)),
            )
        } else if let Some(last) = found
            .last_mut()
            .filter(|last| last.container.is_none() && address - last.object.range.end < GAP)
        {
            last.object.range.end = address.saturating_add(size);
            continue;
        } else {
            (address..address.saturating_add(size), width, "a table".into(), None)
        };
        let pcs = FxHashSet::from_iter([one.pc]);
        found.push(Candidate { object: Object { range, alignment, name }, container, pcs });
    }
    if found.len() > APART || stride != 0 {
        return Vec::from_iter(found.into_iter().reduce(union));
    }
    found
}

fn union(mut a: Candidate, b: Candidate) -> Candidate {
    let (first, second): (&Range<u64>, _) = (&a.object.range, &b.object.range);
    a.object.range = first.start.min(second.start)..first.end.max(second.end);
    a.object.alignment = a.object.alignment.min(b.object.alignment);
    a.container = a.container.filter(|container| Some(container) == b.container.as_ref());
    a.pcs.extend(b.pcs);
    a
}

/// In ascending order, with those that overlap as one.
fn merged(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    candidates.sort_by_key(|candidate| candidate.object.range.start);
    let mut merged = Vec::<Candidate>::new();
    for candidate in candidates {
        let last = merged.pop_if(|last| candidate.object.range.start < last.object.range.end);
        merged.push(if let Some(last) = last { union(last, candidate) } else { candidate });
    }
    merged
}

/// Whether moving an object by its alignment is shown to move all of its accesses by a multiple of twice that.
fn is_realigned(program: &mut Program, candidate: &Candidate, runs: &[(&Input, Probe)]) -> bool {
    let (Candidate { object, container: Some(container), pcs }, step) =
        (candidate, candidate.object.alignment)
    else {
        return false;
    };
    let mut unseen = pcs.clone();
    for (input, still) in runs {
        let before = Vec::from_iter(still.accesses.iter().filter(|(pc, _)| pcs.contains(pc)));
        let change = Move { container, step, blocks: &still.blocks };
        let moved = probe(program, input, pcs, Some(change));
        let Some(moved) =
            moved.filter(|moved| moved.moved != 0 && moved.accesses.len() == before.len())
        else {
            return false;
        };
        for (&(pc, old), &(other, new)) in before.into_iter().zip(&moved.accesses) {
            // An access that stayed where it was has found its way past the move, and shows nothing.
            let is_aligned = new != old && new.wrapping_sub(old).is_multiple_of(2 * step);
            if pc != other || (object.range.contains(&old) && !is_aligned) {
                return false;
            } else if object.range.contains(&old) {
                unseen.remove(&pc);
            }
        }
        if unseen.is_empty() {
            return true;
        }
    }
    false
}
