//! Instructions that are not lifted: the CPU runs them, and each output depends on every input.

use std::hash::BuildHasher;
use std::sync::OnceLock;

use iced_x86::{
    CpuidFeature, FlowControl, Instruction, InstructionInfoFactory, MemorySize, Mnemonic, OpAccess,
    OpKind, Register, RflagsBits,
};
use rustc_hash::FxBuildHasher;

use super::Lifter;
use super::lanes::Elements;
use crate::ir::{Action, Cell, MIRROR, Unit, Value};
use crate::x86::state::{FLAGS, STAGE, X87, X87_CELLS, cell_of};

/// What the CPU needs to run an instruction on its own.
#[derive(Clone, Debug)]
pub(crate) struct Opaque {
    /// The instruction, with any memory operand relative to `rip`, to be pointed at the stage.
    pub instruction: Instruction,
    pub reads: Vec<Register>,
    pub writes: Vec<Register>,
    pub uses_flags: bool,
    pub uses_x87: bool,
    /// The host address of its compiled form, if it has one, once it has run.
    pub entry: OnceLock<Option<u64>>,
}

fn is_read(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Write | OpAccess::None | OpAccess::NoMemAccess)
}

fn is_written(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

/// Whether it reads or changes state that has no cells, or reaches memory in ways that are not listed.
fn is_out_of_reach(instruction: &Instruction) -> bool {
    use CpuidFeature::*;
    use Mnemonic::*;
    let features = [
        FSGSBASE, PKU, RDPMC, RDPRU, MONITOR, MONITORX, WAITPKG, CET_SS, RTM, HLE_or_RTM, CLZERO,
        MOVDIR64B, AMX_TILE,
    ];
    instruction.flow_control() != FlowControl::Next
        || instruction.is_privileged()
        || instruction.is_stack_instruction()
        || instruction.is_save_restore_instruction()
        || instruction.is_string_instruction()
        || instruction.is_vsib()
        || instruction.cpuid_features().iter().any(|feature| features.contains(feature))
        || matches!(
            instruction.mnemonic(),
            Ldmxcsr | Vldmxcsr | Sgdt | Sidt | Sldt | Smsw | Str | Lar | Lsl | Verr | Verw
        )
}

fn unit(mnemonic: Mnemonic) -> Option<Unit> {
    use Mnemonic::*;
    match mnemonic {
        Divss | Divsd | Divps | Divpd | Vdivss | Vdivsd | Vdivsh | Vdivps | Vdivpd | Vdivph
        | Fdiv | Fdivp | Fdivr | Fdivrp | Fidiv | Fidivr | Fprem | Fprem1 => Some(Unit::Divider),
        Mulss | Mulsd | Mulps | Mulpd | Vmulss | Vmulsd | Vmulps | Vmulpd | Fmul | Fmulp
        | Fimul | Pmulhrsw | Vpmulhrsw | Pmaddubsw | Vpmaddubsw | Vpmadd52luq | Vpmadd52huq
        | Pmuludq | Pmullw | Pmulhw | Pmulhuw | Pmaddwd => Some(Unit::Multiplier),
        _ => None,
    }
}

/// A scalar floating-point instruction, which passes its first source's other elements through.
#[derive(Clone, Copy)]
struct Scalar {
    /// The widths of the element that it reads and of the one that it writes.
    from: u8,
    to: u8,
    /// Whether the first source's low element is an input too.
    binary: bool,
}

fn scalar(instruction: &Instruction) -> Option<Scalar> {
    use Mnemonic::*;
    let (from, to, binary) = match instruction.mnemonic() {
        _ if instruction.has_op_mask() => return None,
        Addss | Subss | Mulss | Divss | Minss | Maxss | Cmpss | Comiss | Ucomiss | Vaddss
        | Vsubss | Vmulss | Vdivss | Vminss | Vmaxss | Vcmpss | Vcomiss | Vucomiss | Cvtss2si
        | Cvttss2si | Vcvtss2si | Vcvttss2si | Vcvttss2usi => (32, 32, true),
        Addsd | Subsd | Mulsd | Divsd | Minsd | Maxsd | Cmpsd | Comisd | Ucomisd | Vaddsd
        | Vsubsd | Vmulsd | Vdivsd | Vminsd | Vmaxsd | Vcmpsd | Vcomisd | Vucomisd | Cvtsd2si
        | Cvttsd2si | Vcvtsd2si | Vcvttsd2si | Vcvttsd2usi => (64, 64, true),
        Sqrtss | Roundss | Vsqrtss | Vroundss | Cvtsi2ss | Vcvtsi2ss | Vcvtusi2ss => {
            (32, 32, false)
        }
        Sqrtsd | Roundsd | Vsqrtsd | Vroundsd | Cvtsi2sd | Vcvtsi2sd | Vcvtusi2sd => {
            (64, 64, false)
        }
        Cvtss2sd | Vcvtss2sd => (32, 64, false),
        Cvtsd2ss | Vcvtsd2ss => (64, 32, false),
        _ => return None,
    };
    Some(Scalar { from, to, binary })
}

/// The instruction with its memory operand at `rip`, so that its address registers are not inputs.
fn staged(instruction: &Instruction) -> Instruction {
    let mut staged = *instruction;
    if instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
        staged.set_segment_prefix(Register::None);
        staged.set_memory_base(Register::RIP);
        staged.set_memory_index(Register::None);
        staged.set_memory_index_scale(1);
        staged.set_memory_displ_size(8);
        staged.set_memory_displacement64(0);
    }
    staged
}

impl Lifter<'_> {
    /// A number for one output of this instruction, equal wherever the same instruction appears.
    pub(super) fn identity(&self, output: u64) -> u64 {
        FxBuildHasher.hash_one((staged(self.instruction), output))
    }

    /// The register as wide as the instruction names it. `iced-x86` lists a write that clears the upper
    /// part as one to the whole.
    fn as_named(&self, listed: Register) -> Register {
        let named = self.instruction.op_kinds().next() == Some(OpKind::Register);
        let destination = named.then_some(self.instruction.op0_register());
        destination
            .filter(|named| named.full_register() == listed.full_register())
            .unwrap_or(listed)
    }

    fn register_inputs(&mut self, register: Register) -> Elements {
        if register.is_gpr() {
            let value = self.register(register);
            vec![self.ir.zext(register.size() as u8 * 8, value)]
        } else {
            Self::register_lanes(register)
        }
    }

    /// The inputs of a scalar instruction, without its memory operand.
    fn scalar_inputs(&mut self, scalar: Scalar, access: &[OpAccess]) -> Elements {
        let first = self.first_source();
        let operands = (0..self.instruction.op_count()).filter(|n| {
            self.instruction.op_kind(*n) == OpKind::Register
                && is_read(access[*n as usize])
                && (scalar.binary || *n != first)
        });
        let registers: Vec<_> = operands.map(|n| self.instruction.op_register(n)).collect();
        let low = |register: Register| {
            let value = self.register(register);
            self.ir.zext(
                if register.is_gpr() { register.size() as u8 * 8 } else { scalar.from },
                value,
            )
        };
        registers.into_iter().map(low).collect()
    }

    /// Copies the memory operand to the stage, and gives its lanes.
    fn stage_memory(&mut self) -> Option<Elements> {
        let lanes = match self.write_mask() {
            // The CPU touches nothing where the mask is clear, if elements and mask bits go together.
            Some(_) if self.instruction.memory_size().element_count() > 1 && self.is_lanewise() => {
                let width = u8::try_from(self.instruction.memory_size().element_size() * 8)
                    .ok()
                    .filter(|w| *w <= 64)?;
                let operand = (0..self.instruction.op_count()).find(|n| self.is_memory(*n))?;
                let elements = self.masked_elements(operand, width);
                self.join(&elements, width)
            }
            _ => self.load_lanes(),
        };
        (0..).zip(&lanes).for_each(|(n, lane)| self.ir.stage(MIRROR + STAGE + n, *lane));
        Some(lanes)
    }

    fn is_lanewise(&self) -> bool {
        use Mnemonic::*;
        matches!(
            self.instruction.mnemonic(),
            Vaddps
                | Vaddpd
                | Vsubps
                | Vsubpd
                | Vmulps
                | Vmulpd
                | Vdivps
                | Vdivpd
                | Vpmadd52luq
                | Vpmadd52huq
        )
    }

    fn output(&mut self, cell: Cell, width: u8, digest: Value) -> Value {
        let id = self.identity(cell.into());
        self.ir.opaque(width, MIRROR + cell, digest, id)
    }

    fn write_output(
        &mut self,
        register: Register,
        scalar: Option<Scalar>,
        digest: Value,
    ) -> Option<()> {
        let cell = cell_of(register)?;
        if register.is_gpr() || register.is_k() {
            let width = if register.size() == 4 { 32 } else { 64 };
            let value = self.output(cell, width, digest);
            self.ir.set(cell, width, value);
            return Some(());
        }
        let lanes = match scalar {
            Some(Scalar { to, .. }) => {
                let (mut lanes, low) =
                    (self.elements(self.first_source(), 64), self.output(cell, to, digest));
                lanes[0] = self.ir.deposit(lanes[0], 0, to, low);
                lanes
            }
            None => (cell..)
                .take(register.size() / 8)
                .map(|lane| self.output(lane, 64, digest))
                .collect(),
        };
        self.set_lanes(register, &lanes);
        Some(())
    }

    pub(super) fn opaque(&mut self) -> Option<Opaque> {
        let instruction = staged(self.instruction);
        if is_out_of_reach(self.instruction) || !self.has_plain_address() {
            return None;
        }
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(&instruction);
        let access: Vec<_> = (0..instruction.op_count()).map(|n| info.op_access(n)).collect();
        let memory = match info.used_memory() {
            [] => None,
            [one] if self.has_memory() && (1..=112).contains(&one.memory_size().size()) => {
                Some(one.access())
            }
            _ => return None,
        };
        let is_x87 = |feature: &CpuidFeature| {
            matches!(
                feature,
                CpuidFeature::FPU | CpuidFeature::FPU287 | CpuidFeature::FPU387 | CpuidFeature::MMX
            )
        };
        let mut uses_x87 = instruction.cpuid_features().iter().any(is_x87);
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for used in info.used_registers() {
            let register = used.register();
            if register.is_st() || register.is_mm() {
                uses_x87 = true;
                continue;
            }
            cell_of(register)?;
            let written = self.as_named(register);
            // What a conditional or partial write leaves is an input, upper part and all.
            let partial = is_written(used.access()) && written.is_gpr() && written.size() < 4;
            let conditional =
                matches!(used.access(), OpAccess::CondWrite | OpAccess::ReadCondWrite);
            let keeps = partial || (conditional && written.is_gpr());
            if keeps || is_read(used.access()) {
                reads.push(if keeps {
                    register.full_register()
                } else if is_written(used.access()) {
                    written
                } else {
                    register
                });
            }
            if is_written(used.access()) {
                writes.push(if keeps { register.full_register() } else { written });
            }
        }

        let scalar = scalar(&instruction);
        let mut inputs = match scalar {
            Some(scalar) => self.scalar_inputs(scalar, &access),
            None => reads.iter().flat_map(|register| self.register_inputs(*register)).collect(),
        };
        let stores = memory.is_some_and(is_written);
        if stores && (instruction.has_op_mask() || instruction.memory_size() == MemorySize::Unknown)
        {
            return None;
        }
        if memory.is_some_and(is_read) {
            inputs.extend(self.stage_memory()?);
        }
        let x87 = (X87..X87 + X87_CELLS).filter(|_| uses_x87);
        inputs.extend(x87.clone().map(Value::Cell));
        let flags_read = instruction.rflags_read();
        inputs.extend(
            FLAGS
                .iter()
                .filter(|flag| flag.bit & flags_read != 0)
                .map(|flag| Value::Cell(flag.cell)),
        );
        if let Some(unit) = unit(instruction.mnemonic()) {
            inputs.iter().for_each(|input| self.ir.feed(unit, 64, *input));
        }
        let digest = self.ir.digest(inputs);
        self.ir.effect(Action::Native, 64, 0.into());

        if stores {
            let count = instruction.memory_size().size().div_ceil(8);
            let lanes: Elements =
                (STAGE..).take(count).map(|cell| self.output(cell, 64, digest)).collect();
            self.store_lanes(&lanes);
        }
        for register in &writes {
            self.write_output(*register, scalar, digest)?;
        }
        for cell in x87 {
            let value = self.output(cell, 64, digest);
            self.ir.set(cell, 64, value);
        }
        self.opaque_flags(digest);
        let uses_flags = flags_read | instruction.rflags_modified() != 0;
        Some(Opaque { instruction, reads, writes, uses_flags, uses_x87, entry: OnceLock::new() })
    }

    fn opaque_flags(&mut self, digest: Value) {
        let instruction = self.instruction;
        let by_count = matches!(
            instruction.mnemonic(),
            Mnemonic::Rcl | Mnemonic::Rcr | Mnemonic::Shld | Mnemonic::Shrd
        );
        let fixed = instruction.rflags_cleared() | instruction.rflags_set();
        let kept =
            if by_count { instruction.rflags_modified() } else { instruction.rflags_undefined() };
        let wanted = instruction.rflags_modified() & (self.live | RflagsBits::DF);
        for flag in FLAGS.iter().filter(|flag| flag.bit & wanted != 0) {
            let value = if flag.bit & kept != 0 {
                let digest = self.ir.digest([digest, Value::Cell(flag.cell)]);
                self.output(flag.cell, 1, digest)
            } else if flag.bit & fixed != 0 {
                u64::from(flag.bit & instruction.rflags_set() != 0).into()
            } else {
                self.output(flag.cell, 1, digest)
            };
            self.ir.set(flag.cell, 1, value);
        }
    }
}
