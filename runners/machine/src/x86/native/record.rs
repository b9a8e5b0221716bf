//! Works out what a run of instructions does to colours, for all values at once.
//!
//! The result holds wherever the run meets the same colours again, so compiled code only has to check
//! those and write the new ones. Knowing no values, it may colour more than the interpreter would.

use iced_x86::{MemoryOperand, Mnemonic, OpKind, Register};

use super::Mode;
use crate::colour::Word;
use crate::core::Core;
use crate::ir::{
    Access, Action, Anchor, CELLS, Cell, Function, IMMEDIATE, Known, Op, STATE, Shape, evaluate,
    mask, spread,
};
use crate::memory::{Plane, Rights, WINDOW};
use crate::x86::code::Index;
use crate::x86::state::FS;
use crate::x86::{Flow, Instruction};

/// The secret and the public bits of something.
pub(super) type Planes = [u64; 2];

/// Colours that an instruction finds or leaves in memory.
pub(super) struct Patch {
    /// Where they are, in each plane.
    pub at: [MemoryOperand; 2],
    pub size: u8,
    pub colours: Planes,
    address: u64,
}

/// One recorded instruction.
pub(super) struct Step {
    pub index: Index,
    /// The instruction to run in its place, if its own bytes only work at their own address.
    pub relocated: Option<iced_x86::Instruction>,
    pub loads: Vec<Patch>,
    pub stores: Vec<Patch>,
    pub writes: Vec<(Cell, Planes)>,
}

#[derive(Clone, Copy, Default)]
struct Abstract {
    /// The value in this run, and the bits that may differ in another.
    known: Known,
    colours: Planes,
}

/// The run recorded so far.
pub(super) struct Recording {
    pub steps: Vec<Step>,
    /// The colours that registers must have at the start.
    pub guards: Vec<(Cell, Planes)>,
    pub reads_secret: bool,
    cells: Vec<Abstract>,
    /// Which state cells are in `cells`.
    defined: [bool; STATE],
}

/// The instruction with an absolute address in place of one relative to `rip` or `fs`.
fn relocate(decoded: &iced_x86::Instruction, fs: u64) -> Option<Option<iced_x86::Instruction>> {
    let in_fs = decoded.segment_prefix() == Register::FS && decoded.mnemonic() != Mnemonic::Lea;
    if !decoded.op_kinds().any(|kind| kind == OpKind::Memory)
        || !(in_fs || decoded.is_ip_rel_memory_operand())
    {
        return Some(None);
    }
    let mut moved = *decoded;
    let address = decoded.memory_displacement64().wrapping_add(if in_fs { fs } else { 0 });
    i32::try_from(address as i64).ok()?;
    if decoded.is_ip_rel_memory_operand() {
        moved.set_memory_base(Register::None);
    }
    moved.set_segment_prefix(Register::None);
    moved.set_memory_displacement64(address);
    moved.set_memory_displ_size(8);
    Some(Some(moved))
}

/// Whether the CPU, running a copy, does what the interpreter does.
fn can_copy(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let decoded = &instruction.decoded;
    let flow = match instruction.flow {
        Flow::Branch { .. } => decoded.is_jcc_short_or_near(),
        Flow::Next | Flow::Direct { .. } | Flow::Indirect { .. } => true,
        _ => false,
    };
    flow && !(instruction.watched || instruction.breakpoint)
        && i32::try_from(instruction.end()).is_ok()
        && !instruction.opaque.as_ref().is_some_and(|opaque| opaque.uses_x87)
        && !matches!(decoded.mnemonic(), Pushfq | Popfq | Stmxcsr | Vstmxcsr | Rdpid)
        && ![decoded.memory_base(), decoded.memory_index()]
            .iter()
            .any(|r| r.is_gpr32() || r.is_gpr8())
            | (decoded.mnemonic() == Lea)
}

/// Where the colours of an access are. `gs` points midway between the two planes.
fn in_planes(decoded: &iced_x86::Instruction, access: Access) -> Option<[MemoryOperand; 2]> {
    let (base, index, scale, displacement) = match access.anchor {
        Anchor::Operand => (
            decoded.memory_base(),
            decoded.memory_index(),
            decoded.memory_index_scale(),
            decoded.memory_displacement64() as i64,
        ),
        Anchor::Stack => (Register::RSP, Register::None, 1, 0),
        Anchor::Other => return None,
    };
    let operand = |plane: i64| {
        let displacement = displacement.checked_add(i64::from(access.offset) + plane)?;
        // Four bytes on, for an access that is made in halves.
        i32::try_from(displacement).ok()?.checked_add(4)?;
        Some(MemoryOperand::new(base, index, scale, displacement, 8, false, Register::GS))
    };
    let half = WINDOW as i64 / 2;
    Some([operand(-half)?, operand(half)?])
}

impl Default for Recording {
    fn default() -> Self {
        let cells = vec![Abstract::default(); CELLS];
        Self {
            steps: Vec::new(),
            guards: Vec::new(),
            reads_secret: false,
            cells,
            defined: [false; STATE],
        }
    }
}

impl Recording {
    pub fn clear(&mut self) {
        self.steps.clear();
        self.guards.clear();
        self.reads_secret = false;
        self.defined.fill(false);
    }

    fn read(&mut self, core: &Core, cell: Cell) -> Abstract {
        let at = usize::from(cell);
        if self.defined.get(at) == Some(&false) {
            let word = core.cpu.registers.get(cell);
            let colours = [word.secret, word.public];
            self.defined[at] = true;
            self.guards.push((cell, colours));
            self.cells[at] =
                Abstract { known: Known { value: word.value, unknown: u64::MAX }, colours };
        }
        self.cells[at]
    }

    /// What the instruction, about to run, does to colours; or `None` if only the interpreter may run it.
    pub fn plan(
        &mut self,
        core: &Core,
        mode: Mode,
        index: Index,
        instruction: &Instruction,
    ) -> Option<Step> {
        can_copy(instruction).then_some(())?;
        let relocated = relocate(&instruction.decoded, core.cpu.registers.value[usize::from(FS)])?;
        let mut step =
            Step { index, relocated, loads: Vec::new(), stores: Vec::new(), writes: Vec::new() };
        if mode == Mode::Colourless {
            return Some(step);
        }
        let guards = self.guards.len();
        let planned = self.plan_colours(core, mode, instruction, &mut step);
        if planned.is_none() {
            self.guards.truncate(guards);
        }
        planned.map(|()| step)
    }

    fn plan_colours(
        &mut self,
        core: &Core,
        mode: Mode,
        instruction: &Instruction,
        step: &mut Step,
    ) -> Option<()> {
        let decoded = step.relocated.unwrap_or(instruction.decoded);
        let mut read = [0; 2];
        for op in &instruction.ops {
            self.cells[usize::from(IMMEDIATE)].known.value = op.immediate;
            let operands = op.operands.map(|cell| self.read(core, cell));
            let [a, b, _] = operands;
            let address = a.known.value.wrapping_add(op.immediate);
            let plain =
                |width| (a.colours.iter().all(|bits| bits & mask(width) == 0)).then_some(());
            let size = op.width / 8;
            let result = match op.action {
                Action::Compute(function) => compute(op, function, operands),
                Action::Load(access) => {
                    plain(64)?;
                    let value = core.memory.read(Plane::Data, address, size)?;
                    // Only the one address can be relied on to be read-only every time.
                    if a.known.unknown == 0 && core.memory.is_constant(address, size.into()) {
                        Abstract { known: Known { value, unknown: 0 }, colours: [0; 2] }
                    } else {
                        let colours = [Plane::Secret, Plane::Public]
                            .map(|plane| core.memory.read(plane, address, size).unwrap_or(0));
                        (!core.sights.values || colours == [0; 2]).then_some(())?;
                        step.loads.push(Patch {
                            at: in_planes(&decoded, access)?,
                            size,
                            colours,
                            address,
                        });
                        Abstract { known: Known { value, unknown: mask(op.width) }, colours }
                    }
                }
                Action::Store(access) => {
                    plain(64)?;
                    core.memory.permits(address, size.into(), Rights::WRITE).then_some(())?;
                    let colours = b.colours.map(|bits| bits & mask(op.width));
                    step.stores.push(Patch {
                        at: in_planes(&decoded, access)?,
                        size,
                        colours,
                        address,
                    });
                    b
                }
                Action::Feed(unit) if !core.sights.sees(unit) => continue,
                Action::Prefetch | Action::Feed(_) | Action::Trap => {
                    plain(op.width)?;
                    continue;
                }
                Action::Native => continue,
                Action::Pin | Action::SkipUnless => return None,
            };
            read = [0, 1].map(|plane| read[plane] | result.colours[plane]);
            self.cells[usize::from(op.result)] = result;
            if let Some(defined) = self.defined.get_mut(usize::from(op.result)) {
                *defined = true;
                step.writes.push((op.result, result.colours));
            }
        }
        if let Flow::Branch { condition: cell, .. } | Flow::Indirect { target: cell, .. } =
            instruction.flow
        {
            (self.read(core, cell).colours == [0; 2]).then_some(())?;
        }
        (mode != Mode::CleanOnly || read == [0; 2]).then_some(())?;
        self.reads_secret |= read[0] != 0 && !instruction.is_spill;
        Some(())
    }

    /// Gives the machine the colours of a step whose values the interpreter has just computed.
    pub fn commit(&mut self, core: &mut Core, step: Step) {
        for (cell, [secret, public]) in step.writes.iter().copied() {
            let value = core.cpu.registers.get(cell).value;
            core.cpu.registers.set(cell, Word { secret, public, ..Word::plain(value) });
            self.cells[usize::from(cell)].known.value = value;
        }
        for patch in &step.stores {
            for (plane, bits) in [Plane::Secret, Plane::Public].into_iter().zip(patch.colours) {
                let bytes = core
                    .memory
                    .bytes_mut(plane, patch.address, patch.size.into())
                    .expect("the store was made");
                bytes.copy_from_slice(&bits.to_le_bytes()[..bytes.len()]);
            }
        }
        core.cpu.read_secret |= self.reads_secret;
        self.steps.push(step);
    }
}

fn compute(op: &Op, function: Function, operands: [Abstract; 3]) -> Abstract {
    let shape = Shape { function, width: op.width, position: op.position };
    let known = operands.map(|operand| operand.known);
    let planes =
        [known.map(|k| k.unknown), operands.map(|o| o.colours[0]), operands.map(|o| o.colours[1])];
    let [mut unknown, secret, public] = spread(shape, known, planes);
    if function == Function::Opaque {
        unknown = mask(op.width);
    }
    let value = evaluate(shape, known.map(|k| k.value));
    Abstract { known: Known { value, unknown }, colours: [secret & unknown, public & unknown] }
}
