//! Whether Unicorn can run an instruction, and which registers go in and come out.

use iced_x86::{
    Code, CpuidFeature, InstructionInfoFactory, MemorySize, Mnemonic, OpAccess, OpKind, Register,
    RflagsBits,
};
use unicorn_engine::RegisterX86;

use super::engine::TRAP;
use crate::ir::Cell;
use crate::x86::state::{FS, cell_of};
use crate::x86::{Flow, Instruction};

/// A register, by Unicorn's number and its first cell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub id: i32,
    pub cell: Cell,
    /// How many cells it takes.
    pub lanes: usize,
}

/// How a register's value is compared, given a flaw of Unicorn's that the lifted form makes good.
#[derive(Clone, Copy, Default)]
pub enum Likeness {
    #[default]
    Equal,
    /// A 32-bit `cmpxchg` clears the upper half of the register that it should leave alone.
    LowHalf,
    /// Of two NaNs of this many bits, Unicorn passes on another than the CPU does.
    AnyNan(u8),
}

impl Likeness {
    fn of(decoded: &iced_x86::Instruction) -> Self {
        match decoded.memory_size().element_type() {
            _ if decoded.code() == Code::Cmpxchg_rm32_r32 => Self::LowHalf,
            MemorySize::Float32 => Self::AnyNan(32),
            MemorySize::Float64 => Self::AnyNan(64),
            _ => Self::Equal,
        }
    }

    pub fn holds(self, a: u64, b: u64) -> bool {
        let singles = |shift: u32| [a, b].map(|word| (word >> shift) as u32);
        let is_alike =
            |[a, b]: [u32; 2]| a == b || [a, b].map(f32::from_bits).iter().all(|x| x.is_nan());
        match self {
            _ if a == b => true,
            Self::Equal => false,
            Self::LowHalf => a as u32 == b as u32,
            Self::AnyNan(32) => [0, 32].map(singles).into_iter().all(is_alike),
            Self::AnyNan(_) => [a, b].map(f64::from_bits).iter().all(|x| x.is_nan()),
        }
    }
}

#[derive(Default)]
pub struct Plan {
    /// False for hints, fences, traps and what is left to the system.
    pub computes: bool,
    pub address: u64,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub likeness: Likeness,
    /// The flags that it leaves with a defined value that may be read, as `iced-x86` bits.
    pub flags: u32,
    /// The bits of a stored word that are the guest's.
    pub stored_bits: u64,
}

/// Whether Unicorn has a feature, and runs it right.
fn has(feature: CpuidFeature) -> bool {
    use CpuidFeature::*;
    matches!(
        feature,
        INTEL8086
            | INTEL186
            | INTEL286
            | INTEL386
            | INTEL486
            | X64
            | CMOV
            | CX8
            | CMPXCHG16B
            | POPCNT
            | LZCNT
            | SSE
            | SSE2
            | SSE3
            | SSSE3
            | SSE4_1
            | SSE4_2
            | AES
            | PCLMULQDQ
    )
}

fn slot(register: Register) -> Option<Slot> {
    use RegisterX86::*;
    const GENERAL: [RegisterX86; 16] =
        [RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15];
    if register == Register::FS {
        return Some(Slot { id: FS_BASE.into(), cell: self::FS, lanes: 1 });
    }
    let cell = cell_of(register)?;
    Some(match register.is_gpr() {
        true => Slot { id: GENERAL[usize::from(cell)].into(), cell, lanes: 1 },
        false => Slot { id: i32::from(XMM0) + register.number() as i32, cell, lanes: 2 },
    })
}

/// An encoding with the same meaning and length, where Unicorn gets the usual one wrong.
pub fn respell(decoded: &iced_x86::Instruction, mut bytes: Vec<u8>) -> Vec<u8> {
    use Mnemonic::*;
    const LOCK: u8 = 0xf0;
    const IGNORED_PREFIX: u8 = 0xf3;
    match decoded.mnemonic() {
        // CPUs ignore the upper bits of a comparison's kind, and Unicorn rejects them.
        Cmpps | Cmppd | Cmpss | Cmpsd if !decoded.is_string_instruction() => {
            bytes[decoded.len() - 1] &= 7;
        }
        // With `lock`, it takes the flags from the wrong value.
        Neg if decoded.has_lock_prefix() => {
            bytes
                .iter_mut()
                .filter(|byte| **byte == LOCK)
                .take(1)
                .for_each(|it| *it = IGNORED_PREFIX);
        }
        _ => {}
    }
    bytes
}

/// The flags whose values the manuals define.
fn defined_flags(decoded: &iced_x86::Instruction) -> u32 {
    use Mnemonic::*;
    let size = match decoded.op0_kind() {
        OpKind::Register => decoded.op0_register().size(),
        _ => decoded.memory_size().size(),
    };
    // A narrow shift's count can pass its width.
    let may_overshoot = matches!(decoded.mnemonic(), Shl | Sal | Shr) && size < 4;
    let open = decoded.rflags_undefined() | if may_overshoot { RflagsBits::CF } else { 0 };
    decoded.rflags_modified() & !open
}

impl Plan {
    /// The error goes on from "which ...".
    pub fn new(instruction: &Instruction) -> Result<Self, String> {
        use Mnemonic::*;
        let decoded = &instruction.decoded;
        let is_hint = (instruction.flow == Flow::Next && instruction.ops.is_empty())
            && !decoded.cpuid_features().contains(&CpuidFeature::AVX);
        if is_hint
            || instruction.is_prefetch()
            || matches!(instruction.flow, Flow::System(_) | Flow::Illegal)
        {
            return Ok(Self::default());
        }
        // Compilers emit `tzcnt` for any CPU, since those without it run it as `bsf`.
        let lacking = decoded.cpuid_features().iter().find(|feature| !has(**feature));
        if let Some(feature) = lacking.filter(|_| decoded.mnemonic() != Tzcnt) {
            return Err(format!("needs {feature:?}; the Unicorn back end stops at x86-64-v2"));
        }
        if matches!(decoded.mnemonic(), Rcpps | Rcpss | Rsqrtps | Rsqrtss) {
            return Err("Unicorn does not run right: each CPU has its own approximation".into());
        }
        if matches!(decoded.mnemonic(), Pcmpestri | Pcmpestri64 | Pcmpestrm | Pcmpestrm64) {
            return Err("Unicorn does not run right: some lengths crash it".into());
        }

        let mut plan = Self {
            computes: true,
            likeness: Likeness::of(decoded),
            address: instruction.address(),
            flags: defined_flags(decoded) & (instruction.live_after | RflagsBits::DF),
            stored_bits: if matches!(decoded.mnemonic(), Pushf | Pushfq) { !TRAP } else { !0 },
            ..Self::default()
        };
        for used in InstructionInfoFactory::new().info(decoded).used_registers() {
            if used.register().is_segment_register() && used.register() != Register::FS {
                continue;
            }
            let slot = slot(used.register())
                .ok_or("uses the MMX registers; the Unicorn back end does not have them")?;
            let is_written = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
            for (slots, wanted) in [(&mut plan.inputs, true), (&mut plan.outputs, is_written)] {
                slots.extend((wanted && !slots.contains(&slot)).then_some(slot));
            }
        }
        Ok(plan)
    }
}
