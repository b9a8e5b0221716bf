//! Really moves a table, the stack or a heap block, to see whether the accesses move along.
//!
//! Code that aligns a table by hand makes them stay put within their lines.

use std::ops::Range;

use leak_machine::linux::STACK;
use leak_machine::memory::{PAGE, Plane, Rights, pages_of};
use leak_machine::program::{Ending, Input, Program};
use leak_machine::x86::state::{RAX, RDI, RDX, RSI, RSP};
use leak_machine::{Colours, Machine, Sight, Tracking, Word};
use rustc_hash::FxHashSet;

/// The most instructions of one run.
const LONGEST: u64 = 2_000_000;
/// A multiple of every line size.
const FAR: u64 = 1 << 16;
/// Where a moved static goes: apart from all that the program maps.
const SPARE: u64 = 0xb000_0000;
/// What `malloc` aligns to, and the stack.
pub const NATURAL: u64 = 16;

/// What holds an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Container {
    Stack,
    /// The block that a run's allocation of this number gives.
    Block(usize),
    Static(Range<u64>),
}

#[derive(Clone, Debug)]
pub struct Block {
    pub range: Range<u64>,
    pub alignment: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Allocator {
    Malloc,
    Calloc,
    Realloc,
    Memalign,
    Free,
}

/// An allocator's call that has not returned.
struct Pending {
    function: Allocator,
    arguments: [u64; 3],
    depth: usize,
}

/// What a run did.
#[derive(Default)]
pub struct Probe {
    /// The instruction and address of each watched access.
    pub accesses: Vec<(u64, u64)>,
    pub blocks: Vec<Block>,
    /// How far the container was moved, wrapping.
    pub moved: u64,
}

/// Moves a container `step` bytes further into its lines, which needs the blocks of a run without a move.
pub struct Move<'a> {
    pub container: &'a Container,
    pub step: u64,
    pub blocks: &'a [Block],
}

fn copy(machine: &mut Machine, from: Range<u64>, to: u64) -> Option<()> {
    let bytes = machine.memory().bytes(Plane::Data, from.start, from.end - from.start)?.to_vec();
    machine.write_bytes(to, &bytes, Colours::NONE).ok()
}

/// Runs to the end, and notes the accesses of the `watched` instructions. Nothing if the run goes wrong.
pub fn probe(
    program: &mut Program,
    input: &Input,
    watched: &FxHashSet<u64>,
    change: Option<Move>,
) -> Option<Probe> {
    use Allocator::*;
    let names = [
        ("malloc", Malloc),
        ("calloc", Calloc),
        ("realloc", Realloc),
        ("posix_memalign", Memalign),
        ("free", Free),
    ];
    let functions = Vec::from_iter(
        names.iter().filter_map(|(name, kind)| Some((program.import(name)?, *kind))),
    );
    program.begin(input, Tracking::Concrete).ok()?;
    program.limit_run(LONGEST);
    let machine = program.machine_mut();
    machine.report_all(true);
    let mut probe = Probe::default();
    match change {
        Some(Move { container: Container::Stack, step, .. }) => {
            let top = machine.get(RSP).value;
            probe.moved = step.wrapping_sub((STACK.end - top).next_multiple_of(FAR) + FAR);
            copy(machine, top..STACK.end, top.wrapping_add(probe.moved))?;
            machine.set(RSP, Word::plain(top.wrapping_add(probe.moved)));
        }
        Some(Move { container: Container::Static(range), step, .. }) => {
            let to = SPARE + range.start % FAR + step;
            machine
                .memory_mut()
                .map(
                    pages_of(to - PAGE, range.end - range.start + 2 * PAGE),
                    Rights::READ_WRITE,
                    None,
                )
                .ok()?;
            copy(machine, range.clone(), to)?;
            probe.moved = to - range.start;
        }
        _ => {}
    }
    // The moved block: where the code is told that it is, and where the allocator put it.
    let (mut pending, mut moved_block) = (None::<Pending>, None::<[u64; 2]>);
    loop {
        let machine = program.machine_mut();
        let target = change
            .as_ref()
            .filter(|change| *change.container == Container::Block(probe.blocks.len()));
        if let Some(&(_, function)) =
            functions.iter().find(|(at, _)| *at == machine.pc() && pending.is_none())
        {
            let arguments @ [first, second, _] =
                [RDI, RSI, RDX].map(|cell| machine.get(cell).value);
            match (
                function,
                moved_block
                    .take_if(|[shown, _]| matches!(function, Free | Realloc) && *shown == first),
            ) {
                (Free, Some([_, real])) => machine.set(RDI, Word::plain(real)),
                (_, Some(_)) => return None,
                (Malloc | Calloc, _) if target.is_some() => {
                    let size = if function == Calloc { first.checked_mul(second)? } else { first };
                    machine.set(RDI, Word::plain(size + 2 * FAR));
                    machine.set(RSI, Word::plain(1));
                }
                _ => {}
            }
            pending = Some(Pending { function, arguments, depth: machine.calls().len() });
        }
        let before: [u64; 16] = std::array::from_fn(|cell| machine.get(cell as u16).value);
        match program.step() {
            Ok(()) => {}
            Err(Ending::Returned) => return Some(probe),
            Err(_) => return None,
        }
        let machine = program.machine_mut();
        let accesses = machine
            .events()
            .iter()
            .filter(|event| matches!(event.sight, Sight::Load | Sight::Store));
        let accesses = accesses.filter(|event| watched.contains(&event.pc));
        probe.accesses.extend(accesses.map(|event| (event.pc, event.word.value)));
        if let Some(Move { container: Container::Static(range), .. }) = change
            && machine.last_instruction().decoded.is_ip_rel_memory_operand()
        {
            // Code finds a static by its own address, directly or through the table of offsets.
            for (cell, old) in (0..).zip(before) {
                let new = machine.get(cell).value;
                if new != old && range.contains(&new) {
                    machine.set(cell, Word::plain(new + probe.moved));
                }
            }
        }
        if let Some(call) = pending.take_if(|call| machine.calls().len() < call.depth) {
            let ([first, second, third], result) = (call.arguments, machine.get(RAX).value);
            let (start, size, alignment) = match call.function {
                Malloc => (result, first, NATURAL),
                Calloc => (result, first.wrapping_mul(second), NATURAL),
                Realloc => (result, second, NATURAL),
                Memalign => {
                    (machine.memory().read(Plane::Data, first, 8)?, third, second.max(NATURAL))
                }
                Free => continue,
            };
            if let (Some(Move { step, blocks, .. }), Malloc | Calloc) = (target, call.function) {
                let old = blocks.get(probe.blocks.len())?.range.start;
                let shown = result.next_multiple_of(FAR) + (old + step) % FAR;
                machine.set(RAX, Word::plain(shown));
                (moved_block, probe.moved) = (Some([shown, result]), shown.wrapping_sub(old));
            }
            probe.blocks.push(Block { range: start..start.saturating_add(size), alignment });
        }
    }
}
