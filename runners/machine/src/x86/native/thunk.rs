//! Runs one instruction that is not lifted, from the cells and into their mirror.

use iced_x86::{Code, Instruction, Register};

use super::assemble::value_of;
use super::{BLOCKS, Cpu};
use crate::ir::{Fault, MIRROR, STATE};
use crate::x86::lift::Opaque;
use crate::x86::state::{STAGE, X87, cell_of, pack_flags, unpack_flags};

/// More than any thunk takes.
const THUNK_LIMIT: u64 = 1024;

/// The form in which a register is loaded and stored.
fn moved(register: Register) -> Register {
    if register.is_gpr() || register.number() >= 16 { register.full_register() } else { register }
}

impl Cpu {
    pub fn run_opaque(&mut self, opaque: &Opaque) -> Result<(), Fault> {
        let entry = *opaque.entry.get_or_init(|| self.compile_thunk(opaque));
        if opaque.uses_flags {
            self.rflags = pack_flags(&self.registers.value);
        }
        self.run(entry.ok_or(Fault::Illegal)?).map_err(|(fault, _)| fault)?;
        if opaque.uses_flags {
            unpack_flags(self.rflags, &mut self.registers.value[STATE..]);
        }
        Ok(())
    }

    fn compile_thunk(&mut self, opaque: &Opaque) -> Option<u64> {
        let entry = self.next_thunk;
        if entry + THUNK_LIMIT > self.address(BLOCKS) {
            return None;
        }
        let mut code = self.assembler(entry);
        code.prologue();
        if opaque.uses_flags {
            code.load_flags();
        }
        if opaque.uses_x87 {
            code.emit(Instruction::with1(Code::Frstor_m108byte, code.field(value_of(X87))));
        }
        for register in &opaque.reads {
            code.load(moved(*register), value_of(cell_of(*register)?));
        }
        let mut instruction = opaque.instruction;
        if instruction.is_ip_rel_memory_operand() {
            instruction.set_memory_displacement64(self.address(value_of(MIRROR + STAGE)));
        }
        code.try_emit(&instruction)?;
        for register in &opaque.writes {
            code.store(value_of(MIRROR + cell_of(*register)?), moved(*register));
        }
        if opaque.uses_x87 {
            code.emit(Instruction::with1(
                Code::Fnsave_m108byte,
                code.field(value_of(MIRROR + X87)),
            ));
        }
        if opaque.uses_flags {
            code.store_flags();
        }
        code.epilogue(self.leave);
        self.next_thunk = self.install(code).next_multiple_of(16);
        Some(entry)
    }
}

// Aligned instructions must find their operand aligned on the stage.
const _: () = assert!((MIRROR + STAGE).is_multiple_of(8));
