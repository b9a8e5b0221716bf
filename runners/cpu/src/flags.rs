//! Which flags the manuals leave undefined. A model and a CPU may disagree on those.

use iced_x86::{Instruction, Mnemonic, OpKind, RflagsBits};

/// The flags that are undefined after an instruction, given those that were before it.
pub fn undefined_after(instruction: &Instruction, before: u32) -> u32 {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    let by_cl = || instruction.op_kind(instruction.op_count() - 1) == OpKind::Register;
    let narrow = || match instruction.op0_kind() {
        OpKind::Register => instruction.op0_register().size() < 4,
        _ => instruction.memory_size().size() < 4,
    };
    let usual = before & !instruction.rflags_modified() | instruction.rflags_undefined();
    match instruction.mnemonic() {
        Rcl | Rcr | Rol | Ror if by_cl() => before | RflagsBits::OF,
        // A count of 0 changes no flag, and one past the operand's width leaves no last bit to carry.
        Sal | Sar | Shl | Shr | Shld | Shrd => {
            let carry = if narrow() { RflagsBits::CF } else { 0 };
            carry | if by_cl() { before | RflagsBits::OF | RflagsBits::AF } else { usual }
        }
        _ => usual,
    }
}
