//! Reading and writing scalar operands, and forming addresses.

use iced_x86::{OpKind, Register};

use super::Lifter;
use crate::ir::{Access, Anchor, Cell, Value};
use crate::x86::state::{FS, RSP, cell_of, is_high_byte};

/// A whole access of `width` bits.
pub(super) fn whole(width: u8, anchor: Anchor, offset: i8) -> Access {
    Access { span: width / 8, aligned: false, anchor, offset }
}

impl Lifter<'_> {
    pub(super) fn is_memory(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Memory
    }

    pub(super) fn has_memory(&self) -> bool {
        self.instruction.op_kinds().any(|kind| kind == OpKind::Memory)
    }

    /// Whether any address is one that [`Self::address`] can form. Linux programs leave `gs` alone.
    pub(super) fn has_plain_address(&self) -> bool {
        let registers = [self.instruction.memory_base(), self.instruction.memory_index()];
        let plain = |r: Register| r == Register::None || r == Register::RIP || cell_of(r).is_some();
        self.instruction.segment_prefix() != Register::GS && registers.into_iter().all(plain)
    }

    pub(super) fn bytes(&self, operand: u32) -> usize {
        match self.instruction.op_kind(operand) {
            OpKind::Register => self.instruction.op_register(operand).size(),
            _ => self.instruction.memory_size().size(),
        }
    }

    /// The width in bits of a scalar register or memory operand.
    pub(super) fn width(&self, operand: u32) -> u8 {
        (self.bytes(operand).min(8) * 8) as u8
    }

    /// The last operand, if it is an immediate.
    pub(super) fn immediate(&self) -> Option<u64> {
        self.instruction.try_immediate(self.instruction.op_count().checked_sub(1)?).ok()
    }

    pub(super) fn register(&mut self, register: Register) -> Value {
        let cell = Value::Cell(cell_of(register).expect("operands were checked"));
        if is_high_byte(register) { self.ir.extract(cell, 8, 8) } else { cell }
    }

    /// Writes the low `width` bits of a general register, clearing the rest only for 32.
    pub(super) fn set_gpr(&mut self, cell: Cell, width: u8, value: Value) {
        if width >= 32 {
            self.ir.set(cell, width, value)
        } else {
            self.merge(cell, 0, width, value)
        }
    }

    fn merge(&mut self, cell: Cell, position: u8, width: u8, value: Value) {
        let old = self.ir.pending(cell);
        let merged = self.ir.deposit(old, position, width, value);
        self.ir.set(cell, 64, merged);
    }

    /// The base plus a scaled index, and the displacement, with no segment.
    pub(super) fn indexed(&mut self, index: Value) -> (Value, u64) {
        let instruction = self.instruction;
        let displacement = instruction.memory_displacement64();
        let base = cell_of(instruction.memory_base()).map_or(Value::Constant(0), Value::Cell);
        let scaled = self.ir.shl(64, index, u64::from(instruction.memory_index_scale().ilog2()));
        let sum = self.ir.add(64, base, scaled);
        if instruction.memory_base().is_gpr32() || instruction.memory_index().is_gpr32() {
            (self.ir.add(32, sum, displacement), 0)
        } else {
            (sum, displacement)
        }
    }

    pub(super) fn offset_in_segment(&mut self) -> (Value, u64) {
        let index = self.instruction.memory_index();
        let value = cell_of(index).map_or(Value::Constant(0), Value::Cell);
        let value = if index == Register::AL { self.ir.zext(8, value) } else { value };
        self.indexed(value)
    }

    /// The memory operand's address, as a value and a constant to add to it.
    pub(super) fn address(&mut self) -> (Value, u64) {
        if let Some(address) = self.address {
            return address;
        }
        let (mut base, displacement) = self.offset_in_segment();
        if self.instruction.segment_prefix() == Register::FS {
            base = self.ir.add(64, base, Value::Cell(FS));
        }
        *self.address.insert((base, displacement))
    }

    /// A scalar operand. Bits above its width may be set.
    pub(super) fn read(&mut self, operand: u32) -> Value {
        match self.instruction.op_kind(operand) {
            OpKind::Register => self.register(self.instruction.op_register(operand)),
            OpKind::Memory => {
                let (width, address) = (self.width(operand), self.address());
                self.ir.load(width, address, whole(width, Anchor::Operand, 0))
            }
            _ => Value::Constant(self.instruction.immediate(operand)),
        }
    }

    pub(super) fn write(&mut self, operand: u32, value: Value) {
        let width = self.width(operand);
        if self.is_memory(operand) {
            let address = self.address();
            return self.ir.store(width, address, value, whole(width, Anchor::Operand, 0));
        }
        let register = self.instruction.op_register(operand);
        let cell = cell_of(register).expect("operands were checked");
        if is_high_byte(register) {
            self.merge(cell, 8, 8, value)
        } else {
            self.set_gpr(cell, width, value)
        }
    }

    pub(super) fn push(&mut self, width: u8, value: Value) {
        let offset = -(width as i8) / 8;
        let below = i64::from(offset) as u64;
        self.ir.store(width, (Value::Cell(RSP), below), value, whole(width, Anchor::Stack, offset));
        self.move_stack(below);
    }

    /// Pops, and frees `extra` bytes more.
    pub(super) fn pop(&mut self, width: u8, extra: u64) -> Value {
        let value = self.ir.load(width, (Value::Cell(RSP), 0), whole(width, Anchor::Stack, 0));
        self.move_stack(u64::from(width / 8) + extra);
        value
    }

    fn move_stack(&mut self, by: u64) {
        let moved = self.ir.add(64, Value::Cell(RSP), by);
        self.ir.set(RSP, 64, moved);
    }
}
