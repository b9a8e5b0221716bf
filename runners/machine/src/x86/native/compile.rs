//! Turns a [`Recording`] into host code: the guest's own instructions, between checks and writes of colours.

use std::mem::offset_of;

use iced_x86::{Code as Opcode, Instruction as Host, MemoryOperand, Register};

use super::assemble::{Assembler, Link};
use super::jit::{Exit, Stubs};
use super::record::{Patch, Planes, Recording, Step};
use super::{Context, Mode};
use crate::ir::{Cell, STATE, signed};
use crate::memory::{Memory, Plane};
use crate::x86::code::Code;
use crate::x86::state::STATUS;
use crate::x86::{Flow, Instruction, Transfer};

/// Where generated code keeps `rax`, `rcx` and the flags while it borrows them.
pub(super) const SPILLED_RAX: usize = offset_of!(Context, spills);
pub(super) const SPILLED_RCX: usize = SPILLED_RAX + 8;
const SPILLED_FLAGS: usize = SPILLED_RAX + 16;
const FUEL: usize = offset_of!(Context, fuel);
const CALLS_TOP: usize = offset_of!(Context, calls_top);

/// A way out of a block that is laid out after it: its jumps, whether the flags must be restored, and what it is.
type Cold = (Vec<Link>, bool, Exit);

pub(super) struct Compiler<'a> {
    pub code: Assembler,
    mode: Mode,
    stubs: &'a Stubs,
    exits: &'a mut Vec<(Exit, Link)>,
    cold: Vec<Cold>,
    /// Whether the guest's flags are in `rflags`, and whether they are in their spill slot.
    flags_held: bool,
    flags_spilled: bool,
}

/// The pieces in which colours of `size` bytes are compared or written: their offset, size and value.
fn pieces(size: u8, bits: u64) -> impl Iterator<Item = (i64, u8, i32)> {
    let halves = size == 8 && i32::try_from(bits as i64).is_err();
    let size = if halves { 4 } else { size };
    let first = (0, size, signed(bits, size * 8) as i32);
    [first].into_iter().chain(halves.then_some((4, 4, (bits >> 32) as i32)))
}

/// The colours that `steps` leave in registers, where the entry guards do not already promise them.
pub(super) fn net_writes(guards: &[(Cell, Planes)], steps: &[Step]) -> Vec<(Cell, usize, u64)> {
    let mut last = [None; STATE];
    steps
        .iter()
        .flat_map(|step| &step.writes)
        .for_each(|(cell, colours)| last[usize::from(*cell)] = Some(*colours));
    let mut before = [None; STATE];
    guards.iter().for_each(|(cell, colours)| before[usize::from(*cell)] = Some(*colours));
    let mut writes = Vec::new();
    for (cell, (last, before)) in (0..).zip(last.into_iter().zip(before)) {
        let Some(last) = last else { continue };
        let changed =
            (0..2).filter(|plane| before.is_none_or(|before| before[*plane] != last[*plane]));
        writes.extend(changed.map(|plane| (cell, plane, last[plane])));
    }
    writes
}

impl<'a> Compiler<'a> {
    pub fn new(
        code: Assembler,
        mode: Mode,
        stubs: &'a Stubs,
        exits: &'a mut Vec<(Exit, Link)>,
    ) -> Self {
        Self { code, mode, stubs, exits, cold: Vec::new(), flags_held: true, flags_spilled: false }
    }

    fn colours_of(&self, cell: Cell, plane: usize) -> MemoryOperand {
        let planes = [offset_of!(Context, registers.secret), offset_of!(Context, registers.public)];
        self.code.field(planes[plane] + usize::from(cell) * 8)
    }

    fn with_immediate(
        &mut self,
        opcodes: [Opcode; 4],
        mut at: MemoryOperand,
        (offset, size, value): (i64, u8, i32),
    ) {
        at.displacement += offset;
        self.code.emit(Host::with2(opcodes[size.ilog2() as usize], at, value));
    }

    fn write(&mut self, at: MemoryOperand, size: u8, bits: u64) {
        let opcodes = [
            Opcode::Mov_rm8_imm8,
            Opcode::Mov_rm16_imm16,
            Opcode::Mov_rm32_imm32,
            Opcode::Mov_rm64_imm32,
        ];
        pieces(size, bits).for_each(|piece| self.with_immediate(opcodes, at, piece));
    }

    fn check(&mut self, at: MemoryOperand, size: u8, bits: u64, failures: &mut Vec<Link>) {
        for piece in pieces(size, bits) {
            let opcodes = match i8::try_from(piece.2) {
                Ok(_) => [
                    Opcode::Cmp_rm8_imm8,
                    Opcode::Cmp_rm16_imm8,
                    Opcode::Cmp_rm32_imm8,
                    Opcode::Cmp_rm64_imm8,
                ],
                Err(_) => [
                    Opcode::Cmp_rm8_imm8,
                    Opcode::Cmp_rm16_imm16,
                    Opcode::Cmp_rm32_imm32,
                    Opcode::Cmp_rm64_imm32,
                ],
            };
            self.with_immediate(opcodes, at, piece);
            failures.push(self.code.jump(Opcode::Jne_rel32_64));
        }
    }

    fn check_memory(&mut self, patches: &[Patch], failures: &mut Vec<Link>) {
        for patch in patches {
            (0..self.mode.planes()).for_each(|plane| {
                self.check(patch.at[plane], patch.size, patch.colours[plane], failures)
            });
        }
    }

    /// Makes it safe to change the flags. Gives whether the guest still needs them.
    fn borrow_flags(&mut self, live: u32) -> bool {
        if live != 0 && !self.flags_spilled {
            self.code.store(SPILLED_RAX, Register::RAX);
            self.code.bare(Opcode::Lahf);
            self.code.one(Opcode::Seto_rm8, Register::AL);
            self.code.store(SPILLED_FLAGS, Register::RAX);
            self.code.load(Register::RAX, SPILLED_RAX);
            self.flags_spilled = true;
        }
        self.flags_held = false;
        live != 0
    }

    fn restore_flags(&mut self) {
        self.code.store(SPILLED_RAX, Register::RAX);
        self.code.load(Register::RAX, SPILLED_FLAGS);
        // Overflows exactly when `seto` gave 1.
        self.code.emit(Host::with2(Opcode::Add_AL_imm8, Register::AL, 0x7f));
        self.code.bare(Opcode::Sahf);
        self.code.load(Register::RAX, SPILLED_RAX);
    }

    fn return_flags(&mut self, live: u32) {
        if live != 0 && !self.flags_held {
            self.restore_flags();
        }
        self.flags_held = true;
    }

    pub fn write_registers(&mut self, writes: &[(Cell, usize, u64)]) {
        for (cell, plane, bits) in writes.iter().copied() {
            if plane < self.mode.planes() {
                self.write(self.colours_of(cell, plane), 8, bits);
            }
        }
    }

    /// Adds to a field of the context, and leaves the flags alone.
    fn offset_field(&mut self, field: usize, by: i64) {
        self.code.store(SPILLED_RAX, Register::RAX);
        self.code.load(Register::RAX, field);
        self.code.offset(Register::RAX, by);
        self.code.store(field, Register::RAX);
        self.code.load(Register::RAX, SPILLED_RAX);
    }

    pub fn refund(&mut self, instructions: usize) {
        self.offset_field(FUEL, instructions as i64);
    }

    /// Jumps to the guest's `target`: through Rust, until that has been compiled.
    pub fn chain(&mut self, opcode: Opcode, target: u64) {
        let link = self.code.jump(opcode);
        self.cold.push((vec![link], false, Exit::Chain { target }));
    }

    /// Lays out the ways out, and gives the code. An exit's link is the jump that can be pointed elsewhere.
    pub fn finish(mut self) -> Assembler {
        for (links, restore, exit) in std::mem::take(&mut self.cold) {
            let mut link = links[0];
            links.iter().for_each(|link| self.code.land(*link));
            if restore {
                self.restore_flags();
            }
            if restore || links.len() > 1 {
                link = self.code.jump(Opcode::Jmp_rel32_64);
                self.code.land(link);
            }
            self.write(self.code.field(offset_of!(Context, exit)), 4, self.exits.len() as u64);
            self.code.jump_to(self.stubs.exit);
            self.exits.push((exit, link));
        }
        self.code
    }

    /// Compiles block number `block`. Gives the host address at which each step starts.
    pub fn block(
        &mut self,
        block: usize,
        recording: &Recording,
        guest: &Code,
        memory: &Memory,
    ) -> Option<Vec<u64>> {
        let steps = &recording.steps;
        let mut starts = Vec::with_capacity(steps.len());
        for (number, step) in steps.iter().enumerate() {
            let instruction = guest.get(step.index);
            starts.push(self.code.here());
            if number == 0 {
                self.entry(block, recording, instruction);
            } else if !step.loads.is_empty() {
                let (restore, mut failures) =
                    (self.borrow_flags(instruction.live_before), Vec::new());
                self.check_memory(&step.loads, &mut failures);
                self.cold.push((failures, restore, Exit::Side { block, step: number, taken: 0 }));
            }
            for patch in &step.stores {
                (0..self.mode.planes()).for_each(|plane| {
                    self.write(patch.at[plane], patch.size, patch.colours[plane])
                });
            }
            if instruction.flow == Flow::Next {
                self.copy(instruction, step, memory)?;
            }
        }
        let (step, last) = steps.last().map(|step| (step, guest.get(step.index)))?;
        self.return_flags(if last.flow == Flow::Next { last.live_after } else { last.live_before });
        self.write_registers(&net_writes(&recording.guards, steps));
        self.leave(last, step)?;
        Some(starts)
    }

    fn entry(&mut self, block: usize, recording: &Recording, first: &Instruction) {
        let (restore, mut failures) = (self.borrow_flags(first.live_before), Vec::new());
        for (cell, colours) in &recording.guards {
            (0..self.mode.planes()).for_each(|plane| {
                self.check(self.colours_of(*cell, plane), 8, colours[plane], &mut failures)
            });
        }
        self.check_memory(&recording.steps[0].loads, &mut failures);
        if !failures.is_empty() {
            self.cold.push((failures, restore, Exit::Mismatch { block }));
        }
        self.code.emit(Host::with2(
            Opcode::Sub_rm64_imm32,
            self.code.field(FUEL),
            recording.steps.len() as i32,
        ));
        let empty = self.code.jump(Opcode::Js_rel32_64);
        self.cold.push((vec![empty], restore, Exit::NoFuel { block }));
        if recording.reads_secret {
            self.write(self.code.field(offset_of!(Context, read_secret)), 1, 1);
        }
    }

    fn copy(&mut self, instruction: &Instruction, step: &Step, memory: &Memory) -> Option<()> {
        let decoded = &instruction.decoded;
        if (decoded.rflags_read() | decoded.rflags_modified()) & STATUS != 0 {
            self.return_flags(instruction.live_before);
            self.flags_spilled &= decoded.rflags_modified() & STATUS == 0;
        }
        match &step.relocated {
            Some(relocated) => self.code.try_emit(relocated)?,
            None => {
                self.code.bytes(memory.bytes(Plane::Data, decoded.ip(), decoded.len() as u64)?)
            }
        }
        Some(())
    }

    /// Does what the block's last instruction does to control.
    fn leave(&mut self, last: &Instruction, step: &Step) -> Option<()> {
        match last.flow {
            Flow::Branch { target, .. } => {
                self.chain(last.decoded.code().as_near_branch(), target);
                self.chain(Opcode::Jmp_rel32_64, last.end());
            }
            Flow::Direct { transfer, target } => {
                if transfer == Transfer::Call {
                    self.code.store(SPILLED_RCX, Register::RCX);
                    self.call(last.end());
                    self.code.load(Register::RCX, SPILLED_RCX);
                }
                self.chain(Opcode::Jmp_rel32_64, target);
            }
            Flow::Indirect { transfer, .. } => {
                self.indirect(transfer, step.relocated.unwrap_or(last.decoded))?
            }
            _ => self.chain(Opcode::Jmp_rel32_64, last.end()),
        }
        Some(())
    }

    /// Pushes a return address, on the guest's stack and on the list of calls. It uses `rcx`.
    fn call(&mut self, return_address: u64) {
        self.code.emit(Host::with1(Opcode::Pushq_imm32, return_address as i32));
        self.code.load(Register::RCX, CALLS_TOP);
        self.write(MemoryOperand::with_base(Register::RCX), 4, return_address);
        self.code.emit(Host::with2(
            Opcode::Mov_rm32_r32,
            MemoryOperand::with_base_displ(Register::RCX, 4),
            Register::ESP,
        ));
        self.code.offset(Register::RCX, 8);
        self.code.store(CALLS_TOP, Register::RCX);
    }

    fn indirect(&mut self, transfer: Transfer, decoded: Host) -> Option<()> {
        use Register::{AX, ECX, RAX, RCX, RSP};
        if transfer == Transfer::Return {
            self.offset_field(CALLS_TOP, -8);
        }
        self.code.store(SPILLED_RAX, RAX);
        self.code.store(SPILLED_RCX, RCX);
        if transfer == Transfer::Return {
            self.code.one(Opcode::Pop_r64, RAX);
            if decoded.op_count() == 1 {
                self.code.offset(RSP, decoded.immediate16().into());
            }
        } else {
            let mut load = decoded;
            load.set_code(Opcode::Mov_r64_rm64);
            load.set_op1_kind(decoded.op0_kind());
            load.set_op1_register(decoded.op0_register());
            load.set_op0_kind(iced_x86::OpKind::Register);
            load.set_op0_register(RAX);
            load.set_has_repne_prefix(false);
            self.code.try_emit(&load)?;
        }
        if transfer == Transfer::Call {
            self.call(decoded.next_ip());
        }
        let table =
            offset_of!(Context, indirect) + self.mode as usize * size_of::<[u32; 1 << 16]>();
        self.code.store(offset_of!(Context, destination), RAX);
        self.code.emit(Host::with2(Opcode::Movzx_r32_rm16, ECX, AX));
        self.code.emit(Host::with2(Opcode::Lea_r64_m, RAX, self.code.field(table)));
        self.code.emit(Host::with2(
            Opcode::Mov_r32_rm32,
            ECX,
            MemoryOperand::with_base_index_scale(RAX, RCX, 4),
        ));
        self.code.emit(Host::with2(
            Opcode::Lea_r64_m,
            RAX,
            Assembler::at(self.stubs.unknown_destination),
        ));
        self.code.emit(Host::with2(
            Opcode::Lea_r64_m,
            RAX,
            MemoryOperand::with_base_index(RAX, RCX),
        ));
        self.code.one(Opcode::Jmp_rm64, RAX);
        Some(())
    }

    /// Where an indirect jump lands: it goes on to `entry` if the destination is really `address`.
    pub fn landing(&mut self, address: u64, entry: u64) {
        self.code.load(Register::RCX, offset_of!(Context, destination));
        self.code.offset(Register::RCX, -(address as i64));
        // Past itself and the `jmp`.
        self.code.emit(Host::with_branch(Opcode::Jrcxz_rel8_64, self.code.here() + 2 + 5));
        self.code.jump_to(self.stubs.unknown_destination);
        self.code.load(Register::RAX, SPILLED_RAX);
        self.code.load(Register::RCX, SPILLED_RCX);
        self.code.jump_to(entry);
    }
}
