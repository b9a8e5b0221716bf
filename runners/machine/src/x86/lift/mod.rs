//! Turns x86-64 instructions into the IR. Instruction semantics are written here and nowhere else.
//!
//! Each family's `lift` gives `None` for what it does not know, and that runs as an [`Opaque`].

mod bits;
mod control;
mod flags;
mod integer;
mod lanes;
mod masks;
mod opaque;
mod operands;
mod shuffle;
mod vector;
mod vector_moves;

#[cfg(test)]
pub(crate) mod tests;

use iced_x86::{Instruction, OpKind, Register};
pub(crate) use opaque::Opaque;

use super::Flow;
use super::state::{FLAGS, cell_of};
use crate::ir::{Builder, Op, Value};

/// One instruction on its way into the IR.
struct Lifter<'a> {
    ir: &'a mut Builder,
    instruction: &'a Instruction,
    /// The flags that are worth computing, as `iced-x86` bits.
    live: u32,
    /// The memory operand's address, once computed.
    address: Option<(Value, u64)>,
    flow: Flow,
}

type Lifted = (Flow, Box<[Op]>, Option<Box<Opaque>>);

/// The ops of an instruction after which only the flags in `live` are read.
pub(crate) fn lift(ir: &mut Builder, instruction: &Instruction, live: u32) -> Lifted {
    let mut lifter = Lifter::new(ir, instruction, live);
    if instruction.is_invalid() {
        return (Flow::Illegal, Box::default(), None);
    }
    if lifter.known().is_some() {
        lifter.undefined_flags();
        return lifter.finish(None);
    }
    lift_opaque(ir, instruction, live)
}

fn lift_opaque(ir: &mut Builder, instruction: &Instruction, live: u32) -> Lifted {
    let mut lifter = Lifter::new(ir, instruction, live);
    match lifter.opaque() {
        Some(opaque) => lifter.finish(Some(Box::new(opaque))),
        None => (Flow::Unsupported, Box::default(), None),
    }
}

impl<'a> Lifter<'a> {
    fn new(ir: &'a mut Builder, instruction: &'a Instruction, live: u32) -> Self {
        ir.clear();
        Self { ir, instruction, live, address: None, flow: Flow::Next }
    }

    fn registers(&self) -> impl Iterator<Item = Register> + use<'a> {
        let instruction = self.instruction;
        let operands =
            (0..instruction.op_count()).filter(|n| instruction.op_kind(*n) == OpKind::Register);
        operands.map(|n| instruction.op_register(n))
    }

    fn known(&mut self) -> Option<()> {
        if self.registers().any(|register| cell_of(register).is_none()) || !self.has_plain_address()
        {
            None
        } else if self.registers().all(Register::is_gpr) {
            self.integer()
                .or_else(|| self.control())
                .or_else(|| self.bits())
                .or_else(|| self.zero_vectors())
        } else {
            self.vector_move()
                .or_else(|| self.elementwise())
                .or_else(|| self.shuffle())
                .or_else(|| self.mask())
        }
    }

    /// A flag that the manuals leave undefined may be anything that the inputs and its old value decide.
    fn undefined_flags(&mut self) {
        let undefined = self.instruction.rflags_undefined() & self.live;
        if undefined == 0 {
            return;
        }
        let inputs = self.ir.inputs();
        let inputs = self.ir.digest(inputs);
        for flag in FLAGS.iter().filter(|flag| flag.bit & undefined != 0) {
            // Where a family gave the flag a value, that is the one for the cases that are defined.
            let value = self.ir.pending(flag.cell);
            let digest = self.ir.digest([inputs, Value::Cell(flag.cell)]);
            let computed = self.ir.cell(value);
            let id = self.identity(flag.cell.into());
            let value = self.ir.opaque(1, computed, digest, id);
            self.ir.set(flag.cell, 1, value);
        }
    }

    fn finish(self, opaque: Option<Box<Opaque>>) -> Lifted {
        let kept = match self.flow {
            Flow::Branch { condition: cell, .. }
            | Flow::Indirect { target: cell, .. }
            | Flow::Repeat { again: cell } => Some(cell),
            _ => None,
        };
        (self.flow, self.ir.finish(kept).into(), opaque)
    }
}
