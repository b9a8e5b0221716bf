//! A thin layer over `iced-x86`'s encoder, for code that addresses the [`Context`].

use std::mem::offset_of;

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use super::{CALLEE_SAVED, Context};
use crate::ir::Cell;

/// The four displacement bytes of a jump, by their host address.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link(pub u64);

impl Link {
    /// The bytes that make it jump to `target`.
    pub fn to(self, target: u64) -> [u8; 4] {
        (target.wrapping_sub(self.0 + 4) as u32).to_le_bytes()
    }
}

pub(super) struct Assembler {
    encoder: Encoder,
    origin: u64,
    here: u64,
    context: u64,
    links: Vec<(Link, u64)>,
}

/// The offset in the context of a cell's value.
pub(super) fn value_of(cell: Cell) -> usize {
    offset_of!(Context, registers.value) + usize::from(cell) * 8
}

impl Assembler {
    pub fn new(origin: u64, context: u64) -> Self {
        Self { encoder: Encoder::new(64), origin, here: origin, context, links: Vec::new() }
    }

    pub fn here(&self) -> u64 {
        self.here
    }

    /// The address that it was assembled for, and the code.
    pub fn finish(mut self) -> (u64, Vec<u8>) {
        let mut bytes = self.encoder.take_buffer();
        for (link, target) in self.links {
            bytes[(link.0 - self.origin) as usize..][..4].copy_from_slice(&link.to(target));
        }
        (self.origin, bytes)
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.encoder.write_u8(*byte));
        self.here += bytes.len() as u64;
    }

    /// Encodes an instruction of the guest's, which may have no encoding once changed.
    pub fn try_emit(&mut self, instruction: &Instruction) -> Option<()> {
        self.here += self.encoder.encode(instruction, self.here).ok()? as u64;
        Some(())
    }

    /// Encodes an instruction of our own.
    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        instruction
            .ok()
            .and_then(|instruction| self.try_emit(&instruction))
            .expect("our own code can be encoded");
    }

    pub fn bare(&mut self, code: Code) {
        self.emit(Ok(Instruction::with(code)));
    }

    pub fn one(&mut self, code: Code, register: Register) {
        self.emit(Instruction::with1(code, register));
    }

    pub fn at(address: u64) -> MemoryOperand {
        MemoryOperand::with_base_displ(Register::RIP, address as i64)
    }

    /// The field of the context at this offset.
    pub fn field(&self, offset: usize) -> MemoryOperand {
        Self::at(self.context + offset as u64)
    }

    /// The instructions that load and store a whole register.
    fn moves(register: Register) -> (Code, Code) {
        match register {
            _ if register.is_gpr() => (Code::Mov_r64_rm64, Code::Mov_rm64_r64),
            _ if register.is_k() => (Code::VEX_Kmovq_kr_km64, Code::VEX_Kmovq_m64_kr),
            _ if register.is_zmm() => {
                (Code::EVEX_Vmovups_zmm_k1z_zmmm512, Code::EVEX_Vmovups_zmmm512_k1z_zmm)
            }
            _ if register.is_ymm() => {
                (Code::VEX_Vmovups_ymm_ymmm256, Code::VEX_Vmovups_ymmm256_ymm)
            }
            _ => (Code::Movups_xmm_xmmm128, Code::Movups_xmmm128_xmm),
        }
    }

    pub fn load(&mut self, register: Register, offset: usize) {
        self.emit(Instruction::with2(Self::moves(register).0, register, self.field(offset)));
    }

    pub fn store(&mut self, offset: usize, register: Register) {
        self.emit(Instruction::with2(Self::moves(register).1, self.field(offset), register));
    }

    /// Adds to a register, and leaves the flags alone.
    pub fn offset(&mut self, register: Register, by: i64) {
        self.emit(Instruction::with2(
            Code::Lea_r64_m,
            register,
            MemoryOperand::with_base_displ(register, by),
        ));
    }

    /// A jump, `jmp` or `jcc` in its 32-bit form, whose target is set later.
    pub fn jump(&mut self, code: Code) -> Link {
        self.emit(Instruction::with_branch(code, self.here));
        Link(self.here - 4)
    }

    pub fn jump_to(&mut self, target: u64) {
        self.emit(Instruction::with_branch(Code::Jmp_rel32_64, target));
    }

    /// Makes a jump in this code land here.
    pub fn land(&mut self, link: Link) {
        self.links.push((link, self.here));
    }

    /// Saves what Rust expects to find unchanged.
    pub fn prologue(&mut self) {
        CALLEE_SAVED.into_iter().for_each(|register| self.one(Code::Push_r64, register));
        self.store(offset_of!(Context, host_stack), Register::RSP);
    }

    /// Loads the guest's flags. It needs the host's stack.
    pub fn load_flags(&mut self) {
        self.emit(Instruction::with1(Code::Push_rm64, self.field(offset_of!(Context, rflags))));
        self.bare(Code::Popfq);
    }

    pub fn store_flags(&mut self) {
        self.load(Register::RSP, offset_of!(Context, host_stack));
        self.bare(Code::Pushfq);
        self.emit(Instruction::with1(Code::Pop_rm64, self.field(offset_of!(Context, rflags))));
    }

    /// Returns to Rust, whose SSE code is slow while the upper halves are in use.
    pub fn epilogue(&mut self, leave: u64) {
        if is_x86_feature_detected!("avx") {
            self.bare(Code::VEX_Vzeroupper);
        }
        self.jump_to(leave);
    }
}
