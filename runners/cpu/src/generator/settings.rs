//! What programs the generator makes.

use std::ops::RangeInclusive;

use iced_x86::Mnemonic;
use serde::{Deserialize, Serialize};

use super::Category;
use super::forms::{self, Form};

/// A fault that generated programs may raise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    DivByZero,
    DivOverflow,
    OpcodeUndefined,
    Breakpoint,
    DebugRegister,
    NonCanonicalAccess,
}

/// The generator's settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub categories: Vec<Category>,
    /// Mnemonics to use whatever their category, blocked or not.
    pub allowed: Vec<String>,
    /// Mnemonics to leave out. `lock add` or `rep movsb` leaves out only that prefix.
    pub blocked: Vec<String>,
    pub blocked_registers: Vec<String>,
    /// The instructions in a program, besides its branches and instrumentation.
    pub size: usize,
    /// How many of those have an operand in memory, on average.
    pub accesses: usize,
    /// The basic blocks in a program.
    pub blocks: RangeInclusive<usize>,
    /// Whether each block but the last ends in a branch, if the categories have one.
    pub branches: bool,
    pub faults: Vec<Fault>,
    /// Whether 64-bit divisions are made.
    pub wide_divisions: bool,
}

/// Settings that no program can be made from.
#[derive(Debug, thiserror::Error)]
pub enum BadSettings {
    #[error("a program may have 1 to {} instructions, not {size}", Settings::MAX_SIZE)]
    Size { size: usize },
    #[error(
        "a program may have 1 to {} basic blocks, not {fewest} to {most}",
        Settings::MAX_BLOCKS
    )]
    Blocks { fewest: usize, most: usize },
    #[error("programs cannot be made with the instruction `{name}`; did you mean `{nearest}`?")]
    Instruction { name: String, nearest: String },
    #[error("the blocked registers leave none of rbx, rsi and rdi to compute addresses in")]
    NoRegisters,
    #[error(
        "the categories give nothing on this CPU to fill a program with; add one such as `BASE-BINARY`"
    )]
    NoInstructions,
}

/// Floating-point arithmetic takes microcode assists that no contract describes, and its estimates differ
/// between CPUs. Fences and flushes hide what is being looked for.
const BLOCKED: &str = "addps addss addpd addsd subps subss subpd subsd mulps mulss mulpd mulsd \
    divps divss divpd divsd sqrtps sqrtss sqrtpd sqrtsd rsqrtps rsqrtss rcpps rcpss addsubps addsubpd \
    haddps haddpd hsubps hsubpd dpps dppd lfence mfence sfence clflush clflushopt";

/// The Unicorn back end refuses these, for all operands or some.
const WRONG_IN_UNICORN: &str =
    "phaddw phaddsw phaddd phsubw phsubsw phsubd pcmpestri pcmpestrm pcmpistri pcmpistrm";

impl Default for Settings {
    fn default() -> Self {
        Self {
            categories: Category::usual(),
            allowed: Vec::new(),
            blocked: BLOCKED.split(' ').map(String::from).collect(),
            blocked_registers: Vec::new(),
            size: 24,
            accesses: 12,
            blocks: 2..=3,
            branches: true,
            faults: Vec::new(),
            wide_divisions: true,
        }
    }
}

impl Settings {
    /// With more, pushes could leave the sandbox.
    pub const MAX_SIZE: usize = 500;
    pub const MAX_BLOCKS: usize = 64;

    /// Settings that keep to what both back ends run: `x86-64-v2`, without MMX.
    pub fn portable() -> Self {
        let blocked_registers = (0..8).map(|number| format!("mm{number}")).collect();
        let blocked =
            BLOCKED.split(' ').chain(WRONG_IN_UNICORN.split(' ')).map(String::from).collect();
        Self { categories: Category::portable(), blocked, blocked_registers, ..Self::default() }
    }

    pub(super) fn validate(&self) -> Result<(), BadSettings> {
        let (&fewest, &most) = (self.blocks.start(), self.blocks.end());
        if !(1..=Self::MAX_SIZE).contains(&self.size) {
            return Err(BadSettings::Size { size: self.size });
        }
        if fewest == 0 || fewest > most || most > Self::MAX_BLOCKS {
            return Err(BadSettings::Blocks { fewest, most });
        }
        let known = || forms::all().iter().map(|form| form.name.as_str());
        let is_known = |name: &str| known().any(|known| name.rsplit(' ').next() == Some(known));
        match self.allowed.iter().find(|name| !is_known(name)) {
            Some(name) => Err(BadSettings::Instruction {
                name: name.clone(),
                nearest: leak_check::nearest(name, known()).unwrap_or_default().into(),
            }),
            None => Ok(()),
        }
    }

    pub(super) fn blocks_name(&self, name: &str) -> bool {
        let has = |names: &[String]| names.iter().any(|it| it == name);
        has(&self.blocked) && !has(&self.allowed)
    }

    pub(super) fn admits(&self, form: &Form) -> bool {
        let allowed = self.allowed.iter().any(|name| name.rsplit(' ').next() == Some(&form.name));
        // A block on an SSE instruction covers its AVX twin.
        let blocked = self.blocks_name(&form.name)
            || form.name.strip_prefix('v').is_some_and(|name| self.blocks_name(name));
        match form.code.mnemonic() {
            Mnemonic::Ud2 => self.faults.contains(&Fault::OpcodeUndefined),
            Mnemonic::Int3 => self.faults.contains(&Fault::Breakpoint),
            Mnemonic::Int1 => self.faults.contains(&Fault::DebugRegister),
            Mnemonic::Div | Mnemonic::Idiv
                if !self.wide_divisions && form.code.op_code().operand_size() == 64 =>
            {
                false
            }
            _ if form.category.branches() && !self.branches => false,
            _ => allowed || !blocked && self.categories.contains(&form.category),
        }
    }
}
