//! Revizor's names for groups of instructions: Intel XED's extension, a hyphen, and its category.

use std::fmt;
use std::str::FromStr;

use iced_x86::{Code, CpuidFeature, Mnemonic, OpCodeOperandKind};
use serde::{Deserialize, Serialize};

use super::forms::{self, name_of};

/// A group of instructions, such as `BASE-BINARY`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Category {
    extension: Extension,
    group: Group,
}

/// Declares an enum whose variants each have a name.
macro_rules! names {
    ($type:ident: $($variant:ident $text:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        enum $type { $($variant),* }

        impl $type {
            fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }
        }
    };
}

names! { Extension:
    Base "BASE" LongMode "LONGMODE" Sse "SSE" Sse2 "SSE2" Sse3 "SSE3" Ssse3 "SSSE3" Sse4 "SSE4"
    Mmx "MMX" Sse4a "SSE4a" Avx "AVX" Avx2 "AVX2" Aes "AES" AvxAes "AVXAES" Bmi1 "BMI1" Bmi2 "BMI2"
    Adx "ADOX_ADCX" Movbe "MOVBE" Lzcnt "LZCNT" Clmul "PCLMULQDQ" Prefetchw "3DNOW_PREFETCH"
    Clflush "CLFSH" Clflushopt "CLFLUSHOPT"
}

names! { Group:
    Binary "BINARY" BitByte "BITBYTE" Cmov "CMOV" CondBr "COND_BR" Convert "CONVERT"
    DataXfer "DATAXFER" FlagOp "FLAGOP" Logical "LOGICAL" LogicalFp "LOGICAL_FP" Misc "MISC" Nop "NOP"
    WideNop "WIDENOP" Pop "POP" Push "PUSH" Semaphore "SEMAPHORE" SetCc "SETCC" StringOp "STRINGOP"
    Rotate "ROTATE" Shift "SHIFT" Interrupt "INTERRUPT" Prefetch "PREFETCH" Broadcast "BROADCAST"
    Text "STTNI" Mmx "MMX" Sse "SSE" Aes "AES" Own ""
}

/// Categories of Revizor's whose instructions need the kernel, or leave the program.
const PRIVILEGED: [&str; 6] =
    ["BASE-SYSTEM", "LONGMODE-SYSCALL", "LONGMODE-SYSRET", "SMX-SYSTEM", "VTX-VTX", "XSAVE-XSAVE"];

/// Categories of Revizor's that hold only instructions whose results are partly undefined, such as `pushfq`.
const EMPTY: [(Extension, Group); 4] = [
    (Extension::LongMode, Group::Push),
    (Extension::LongMode, Group::Pop),
    (Extension::Sse3, Group::Mmx),
    (Extension::Sse4a, Group::BitByte),
];

impl Extension {
    fn of(code: Code) -> Option<Self> {
        use CpuidFeature as F;
        use Mnemonic as M;
        Some(match code.cpuid_features() {
            _ if matches!(
                code.mnemonic(),
                M::Cdqe | M::Cqo | M::Movsxd | M::Cmpsq | M::Lodsq | M::Movsq | M::Scasq | M::Stosq
            ) =>
            {
                Self::LongMode
            }
            [F::INTEL8086 | F::INTEL186 | F::INTEL286 | F::INTEL386 | F::INTEL486]
            | [F::X64 | F::CMOV | F::CX8 | F::MULTIBYTENOP] => Self::Base,
            [F::CMPXCHG16B] => Self::LongMode,
            [F::SSE] => Self::Sse,
            [F::SSE2] => Self::Sse2,
            [F::SSE3] => Self::Sse3,
            [F::SSSE3] => Self::Ssse3,
            [F::SSE4_1 | F::SSE4_2 | F::POPCNT] => Self::Sse4,
            [F::MMX] => Self::Mmx,
            [F::SSE4A] => Self::Sse4a,
            [F::AVX] => Self::Avx,
            [F::AVX2] => Self::Avx2,
            [F::AES] => Self::Aes,
            [F::AES, F::AVX] => Self::AvxAes,
            [F::BMI1] => Self::Bmi1,
            [F::BMI2] => Self::Bmi2,
            [F::ADX] => Self::Adx,
            [F::MOVBE] => Self::Movbe,
            [F::LZCNT] => Self::Lzcnt,
            [F::PCLMULQDQ] => Self::Clmul,
            [F::PREFETCHW] => Self::Prefetchw,
            [F::CLFSH] => Self::Clflush,
            [F::CLFLUSHOPT] => Self::Clflushopt,
            _ => return None,
        })
    }

    fn is_on_this_cpu(self) -> bool {
        use std::arch::is_x86_feature_detected as has;
        use std::arch::x86_64::__cpuid_count;
        match self {
            Self::Base | Self::LongMode | Self::Sse | Self::Sse2 | Self::Mmx | Self::Clflush => {
                true
            }
            Self::Sse3 => has!("sse3"),
            Self::Ssse3 => has!("ssse3"),
            Self::Sse4 => has!("sse4.2") && has!("popcnt"),
            Self::Sse4a => has!("sse4a"),
            Self::Avx => has!("avx"),
            Self::Avx2 => has!("avx2"),
            Self::Aes => has!("aes"),
            Self::AvxAes => has!("aes") && has!("avx"),
            Self::Bmi1 => has!("bmi1"),
            Self::Bmi2 => has!("bmi2"),
            Self::Adx => has!("adx"),
            Self::Movbe => has!("movbe"),
            Self::Lzcnt => has!("lzcnt"),
            Self::Clmul => has!("pclmulqdq"),
            Self::Prefetchw => __cpuid_count(0x8000_0001, 0).ecx >> 8 & 1 == 1,
            Self::Clflushopt => __cpuid_count(7, 0).ebx >> 23 & 1 == 1,
        }
    }
}

impl Group {
    fn of_integer(code: Code, name: &str) -> Option<Self> {
        Some(match name {
            "adc" | "add" | "cmp" | "dec" | "div" | "idiv" | "imul" | "inc" | "mul" | "neg"
            | "sbb" | "sub" => Self::Binary,
            "bsf" | "bsr" | "bt" | "btc" | "btr" | "bts" => Self::BitByte,
            "cbw" | "cwde" | "cdqe" | "cwd" | "cdq" | "cqo" => Self::Convert,
            "bswap" | "mov" | "movsx" | "movsxd" | "movzx" | "xchg" => Self::DataXfer,
            "clc" | "cld" | "cmc" | "lahf" | "sahf" | "stc" | "std" => Self::FlagOp,
            "and" | "not" | "or" | "test" | "xor" => Self::Logical,
            "lea" | "ud2" => Self::Misc,
            "nop" if code.op_code().op_count() == 0 => Self::Nop,
            "nop" => Self::WideNop,
            "pop" => Self::Pop,
            "push" => Self::Push,
            "cmpxchg" | "cmpxchg8b" | "cmpxchg16b" | "xadd" => Self::Semaphore,
            "rcl" | "rcr" | "rol" | "ror" => Self::Rotate,
            "sar" | "shl" | "shld" | "shr" | "shrd" => Self::Shift,
            "int1" | "int3" => Self::Interrupt,
            _ if code.is_string_instruction() && !code.op_code().is_input_output() => {
                Self::StringOp
            }
            _ if code.flow_control() == iced_x86::FlowControl::ConditionalBranch => Self::CondBr,
            _ if name.starts_with("cmov") => Self::Cmov,
            _ if name.starts_with("set") => Self::SetCc,
            _ => return None,
        })
    }

    fn of_vector(code: Code, extension: Extension, name: &str) -> Self {
        use OpCodeOperandKind::{mm_or_mem, mm_reg, mm_rm};
        let kinds = code.op_code().op_kinds();
        let is_mmx = kinds.iter().any(|kind| matches!(kind, mm_or_mem | mm_reg | mm_rm));
        let is_avx = matches!(extension, Extension::Avx | Extension::Avx2);
        match name.strip_prefix('v').unwrap_or(name) {
            "lfence" | "mfence" | "sfence" => Self::Misc,
            "pand" | "pandn" | "por" | "pxor" | "ptest" => Self::Logical,
            "andps" | "andpd" | "andnps" | "andnpd" | "orps" | "orpd" | "xorps" | "xorpd" => {
                Self::LogicalFp
            }
            name if name.starts_with("mov") => Self::DataXfer,
            name if name.starts_with("cvt") => Self::Convert,
            name if name.starts_with("prefetch") => Self::Prefetch,
            name if name.contains("broadcast") => Self::Broadcast,
            name if is_avx && name.starts_with("pcmp") && name.contains("str") => Self::Text,
            _ if is_avx => Self::Own,
            _ if is_mmx || extension == Extension::Mmx => Self::Mmx,
            _ => Self::Sse,
        }
    }
}

impl Category {
    /// The category of an instruction, if it has one that programs can be made of.
    pub(super) fn of(code: Code) -> Option<Self> {
        use Extension as E;
        let (extension, name) = (Extension::of(code)?, name_of(code));
        let group = match extension {
            E::Base | E::LongMode => Group::of_integer(code, &name)?,
            E::Aes | E::AvxAes => Group::Aes,
            E::Bmi1 | E::Bmi2 | E::Adx | E::Lzcnt | E::Clmul | E::Clflushopt => Group::Own,
            E::Clflush => Group::Misc,
            _ => Group::of_vector(code, extension, &name),
        };
        Some(Self { extension, group })
    }

    /// Every category, in order.
    pub fn all() -> Vec<Self> {
        let mut all: Vec<_> = forms::all().iter().map(|form| form.category).collect();
        all.extend(EMPTY.map(|(extension, group)| Self { extension, group }));
        all.sort();
        all.dedup();
        all
    }

    /// The categories of integer instructions that are expected to keep to `ct-cond-bpas`. String
    /// instructions, shifts and rotations are left out, because CPUs guess their counts.
    pub fn usual() -> Vec<Self> {
        let mut all = Self::all();
        all.retain(|it| {
            it.extension <= Extension::LongMode
                && !matches!(it.group, Group::StringOp | Group::Shift | Group::Rotate)
        });
        all
    }

    /// The categories of `x86-64-v2` without MMX, which both back ends run.
    pub fn portable() -> Vec<Self> {
        let mut all = Self::all();
        all.retain(|it| {
            it.extension <= Extension::Sse4 && !matches!(it.group, Group::Mmx | Group::Prefetch)
        });
        all
    }

    pub fn is_on_this_cpu(self) -> bool {
        self.extension.is_on_this_cpu()
    }

    /// Whether this is `BASE-COND_BR`.
    pub fn branches(self) -> bool {
        self.group == Group::CondBr
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extension = self.extension.name();
        let group = if self.group == Group::Own { extension } else { self.group.name() };
        write!(f, "{extension}-{group}")
    }
}

/// A name that is no category to make programs of.
#[derive(Debug, thiserror::Error)]
pub enum BadCategory {
    #[error("unknown instruction category `{name}`; did you mean `{nearest}`?")]
    Unknown { name: String, nearest: String },
    #[error("the instructions of `{0}` need the kernel, so a process cannot test them; remove it")]
    Privileged(String),
}

impl FromStr for Category {
    type Err = BadCategory;

    fn from_str(name: &str) -> Result<Self, BadCategory> {
        let all = Self::all();
        let names: Vec<_> = all.iter().map(Self::to_string).collect();
        if let Some(index) = names.iter().position(|known| known.eq_ignore_ascii_case(name.trim()))
        {
            return Ok(all[index]);
        }
        if PRIVILEGED.contains(&name) {
            return Err(BadCategory::Privileged(name.into()));
        }
        let nearest = leak_check::nearest(name, names.iter().map(String::as_str));
        Err(BadCategory::Unknown { name: name.into(), nearest: nearest.unwrap_or_default().into() })
    }
}

impl TryFrom<String> for Category {
    type Error = BadCategory;

    fn try_from(name: String) -> Result<Self, BadCategory> {
        name.parse()
    }
}

impl From<Category> for String {
    fn from(category: Category) -> Self {
        category.to_string()
    }
}
