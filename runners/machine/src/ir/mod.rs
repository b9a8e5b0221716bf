//! A bit-vector IR that knows no architecture.
//!
//! An instruction is a straight list of [`Op`]s over numbered 64-bit cells. The IR has four readings:
//! values ([`evaluate`]), dependence ([`spread`]), intervals ([`Range`]) and solver terms.

mod build;
mod dataflow;
mod evaluate;
mod range;
mod spread;

pub use build::{Builder, Value};
pub use dataflow::{Dataflow, Sources};
pub use evaluate::evaluate;
pub use range::Range;
pub use spread::{Known, spread};

/// The number of a cell.
pub type Cell = u16;

/// Cells below this hold the architecture's state, which lasts from one instruction to the next.
pub const STATE: usize = 320;
/// As many cells again are where the CPU leaves the results of an instruction that is not lifted.
pub const MIRROR: Cell = STATE as Cell;
/// Always zero.
pub const ZERO: Cell = 2 * STATE as Cell;
/// Holds [`Op::immediate`] while that op runs.
pub const IMMEDIATE: Cell = ZERO + 1;
/// The first cell for an instruction's intermediate values.
pub const TEMPORARIES: Cell = IMMEDIATE + 1;
/// The number of cells.
pub const CELLS: usize = 4096;

/// A function of up to three operands `a`, `b` and `c`.
///
/// Operands are cut to the op's width first, and the result is zero-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// `a`.
    Move,
    /// The low `position` bits of `a`, sign-extended.
    SignExtend,
    /// The bits of the whole of `a` from `position` up.
    Extract,
    /// The whole of `a`, with `b` put in at `position`.
    Deposit,
    /// `a + b + c`, where `c` is 0 or 1.
    Add,
    /// `a - b - c`, where `c` is 0 or 1.
    Sub,
    /// Whether `a + b + c` overflows.
    Carry,
    /// Whether `a < b + c`: the borrow of `Sub`.
    Below,
    /// Whether `a < b`, signed.
    Less,
    Equal,
    And,
    Or,
    Xor,
    /// Shifts `a` by `b`. A count of the width or more shifts every bit out.
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    /// Rotates `a` by `b` modulo the width.
    RotateLeft,
    Mul,
    /// The upper half of the double-width product.
    MulHigh,
    MulHighSigned,
    /// The double-width `c:a` divided by `b`, as SMT-LIB defines it for a zero `b`.
    Quotient,
    Remainder,
    /// `a` if `c`, which is 0 or 1, else `b`.
    Select,
    CountOnes,
    LeadingZeros,
    TrailingZeros,
    SwapBytes,
    /// A digest of `a` and `b`, which stands for the inputs of an instruction that is not lifted.
    Digest,
    /// `a`, as computed elsewhere by the unknown function number `c` of the digest `b`.
    Opaque,
}

/// An operand whose value may show in how long an instruction takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Divider,
    Multiplier,
}

/// Why an instruction could not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("a read of the inaccessible address {0:#x}")]
    Read(u64),
    #[error("a write to the inaccessible address {0:#x}")]
    Write(u64),
    #[error("an access to the inaccessible address {0:#x}")]
    Access(u64),
    #[error("a jump to {0:#x}, where there is no code")]
    Fetch(u64),
    #[error("an access to the misaligned address {0:#x}")]
    Misaligned(u64),
    #[error("a division by zero, or one that overflows")]
    Divide,
    #[error("an instruction that traps")]
    Illegal,
}

/// The kinds of [`Fault`] that a CPU tells apart, and may run on past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    /// The page does not allow the access.
    Page,
    /// The address is not canonical, or not aligned.
    Protection,
    Divide,
    /// The instruction always traps.
    Opcode,
}

impl Fault {
    /// `None` where there is no instruction to run on past.
    pub fn exception(self) -> Option<Exception> {
        Some(match self {
            Self::Read(address) | Self::Write(address) | Self::Access(address)
                if crate::memory::canonical(address) == address =>
            {
                Exception::Page
            }
            Self::Read(_) | Self::Write(_) | Self::Access(_) | Self::Misaligned(_) => {
                Exception::Protection
            }
            Self::Divide => Exception::Divide,
            Self::Illegal => Exception::Opcode,
            Self::Fetch(_) => return None,
        })
    }
}

/// What an access's address is relative to, for a back end that copies the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// The instruction's memory operand.
    Operand,
    /// The stack pointer.
    Stack,
    Other,
}

/// One part, of at most 64 bits, of a memory access at `a + immediate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The size in bytes of the whole access if this is its first part, else 0.
    pub span: u8,
    /// Whether the whole access faults unless it is aligned to its size.
    pub aligned: bool,
    pub anchor: Anchor,
    /// The distance of this part from the anchor.
    pub offset: i8,
}

/// What an [`Op`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Compute(Function),
    Load(Access),
    /// Stores `b`.
    Store(Access),
    /// Touches the cache line of `a + immediate`, and never faults.
    Prefetch,
    /// Feeds `a` to a unit.
    Feed(Unit),
    /// Gives `a`, which decides what is accessed, as a value that depends on nothing.
    Pin,
    /// Skips the next op unless `a`, which must come from `Pin`, is 1.
    SkipUnless,
    /// Raises [`Fault::Divide`] if `a` is 1.
    Trap,
    /// Has the CPU run the instruction, and leave its results in the [`MIRROR`] cells.
    Native,
}

/// One step of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Op {
    pub action: Action,
    /// In bits, 1 to 64.
    pub width: u8,
    /// A bit position, for the functions that take one.
    pub position: u8,
    pub result: Cell,
    pub operands: [Cell; 3],
    pub immediate: u64,
}

/// A [`Function`] with its fixed parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub function: Function,
    pub width: u8,
    pub position: u8,
}

impl Shape {
    pub const fn new(function: Function, width: u8) -> Self {
        Self { function, width, position: 0 }
    }

    pub const fn at(self, position: u8) -> Self {
        Self { position, ..self }
    }

    /// How many bits of each operand are read.
    pub fn operand_widths(self) -> [u8; 3] {
        match self.function {
            Function::SignExtend => [self.position, 1, 1],
            Function::Extract => [(self.position + self.width).min(64), 1, 1],
            Function::Deposit => [64, self.width, 1],
            Function::Opaque => [self.width, 64, 64],
            Function::Quotient | Function::Remainder => [self.width; 3],
            _ => [self.width, self.width, 1],
        }
    }

    /// How many bits the result has.
    pub fn result_width(self) -> u8 {
        match self.function {
            Function::Carry | Function::Below | Function::Less | Function::Equal => 1,
            Function::Deposit | Function::Digest => 64,
            _ => self.width,
        }
    }
}

/// The low `width` bits, for a width of 1 to 64.
#[inline(always)]
pub const fn mask(width: u8) -> u64 {
    u64::MAX.wrapping_shr(64u32.wrapping_sub(width as u32))
}

/// The low `width` bits of `value` as a signed number.
#[inline(always)]
pub const fn signed(value: u64, width: u8) -> i64 {
    let unused = 64u32.wrapping_sub(width as u32);
    (value.wrapping_shl(unused) as i64).wrapping_shr(unused)
}

/// Every bit from the highest set bit of `bits` down.
#[inline(always)]
pub(crate) const fn fill_down(bits: u64) -> u64 {
    u64::MAX.unbounded_shr(bits.leading_zeros())
}

#[cfg(test)]
pub(crate) mod tests;
