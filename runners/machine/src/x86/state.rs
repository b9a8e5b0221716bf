//! Which IR cell holds which register.

use iced_x86::{Register, RflagsBits};

use crate::ir::{Cell, STATE};

pub const RAX: Cell = 0;
pub const RCX: Cell = 1;
pub const RDX: Cell = 2;
pub const RBX: Cell = 3;
pub const RSP: Cell = 4;
pub const RBP: Cell = 5;
pub const RSI: Cell = 6;
pub const RDI: Cell = 7;
pub const R8: Cell = 8;
pub const R9: Cell = 9;
pub const R10: Cell = 10;
pub const R11: Cell = 11;
pub const R14: Cell = 14;

pub const CF: Cell = 16;
pub const PF: Cell = 17;
pub const AF: Cell = 18;
pub const ZF: Cell = 19;
pub const SF: Cell = 20;
pub const OF: Cell = 21;
pub const DF: Cell = 22;
/// The base of the `fs` segment.
pub const FS: Cell = 23;
/// `k0` to `k7`.
pub const MASKS: Cell = 24;
/// `zmm0` to `zmm31`, in [`LANES`] cells each.
pub const VECTORS: Cell = 32;
pub const LANES: Cell = 8;
/// The x87 and MMX registers, as `fnsave` lays them out.
pub const X87: Cell = VECTORS + 32 * LANES;
pub const X87_CELLS: Cell = 14;
/// In the mirror only: the memory operand of an instruction that is not lifted.
pub const STAGE: Cell = (X87 + X87_CELLS).next_multiple_of(LANES);

const _: () = assert!(STAGE as usize + 16 <= STATE);

/// A flag, and where `rflags` and `iced-x86` keep it.
#[derive(Clone, Copy)]
pub struct Flag {
    pub cell: Cell,
    pub position: u8,
    pub bit: u32,
}

pub const FLAGS: [Flag; 7] = [
    Flag { cell: CF, position: 0, bit: RflagsBits::CF },
    Flag { cell: PF, position: 2, bit: RflagsBits::PF },
    Flag { cell: AF, position: 4, bit: RflagsBits::AF },
    Flag { cell: ZF, position: 6, bit: RflagsBits::ZF },
    Flag { cell: SF, position: 7, bit: RflagsBits::SF },
    Flag { cell: OF, position: 11, bit: RflagsBits::OF },
    Flag { cell: DF, position: 10, bit: RflagsBits::DF },
];

/// The six flags that arithmetic sets, as `iced-x86` bits.
pub const STATUS: u32 = RflagsBits::CF
    | RflagsBits::PF
    | RflagsBits::AF
    | RflagsBits::ZF
    | RflagsBits::SF
    | RflagsBits::OF;

/// The flags in `cells` as a value of `rflags`.
pub fn pack_flags(cells: &[u64]) -> u64 {
    FLAGS.iter().fold(2, |all, flag| all | (cells[usize::from(flag.cell)] & 1) << flag.position)
}

/// Spreads a value of `rflags` over `cells`.
pub fn unpack_flags(rflags: u64, cells: &mut [u64]) {
    for flag in FLAGS {
        cells[usize::from(flag.cell)] = rflags >> flag.position & 1;
    }
}

/// The first cell of a general, mask or vector register.
pub fn cell_of(register: Register) -> Option<Cell> {
    let number = register.full_register().number() as Cell;
    match register {
        _ if register.is_gpr() && number < 16 => Some(number),
        _ if register.is_k() => Some(MASKS + number),
        _ if register.is_xmm() || register.is_ymm() || register.is_zmm() => {
            Some(VECTORS + number * LANES)
        }
        _ => None,
    }
}

/// Whether this is `ah`, `ch`, `dh` or `bh`.
pub fn is_high_byte(register: Register) -> bool {
    (Register::AH..=Register::BH).contains(&register)
}

/// The x87 state after `fninit`: the control word, and every register tagged empty.
pub const X87_INITIAL: [(Cell, u64); 2] = [(X87, 0x37f), (X87 + 1, 0xffff)];
