//! Which flags the manuals leave undefined. A model and a CPU may disagree on those.

use std::collections::HashMap;

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, RflagsBits};

/// The flags that are undefined after an instruction, given those that were before it.
pub fn undefined_after(instruction: &Instruction, before: u32) -> u32 {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    let by_cl = || instruction.op_kind(instruction.op_count() - 1) == OpKind::Register;
    let bits = || match instruction.op0_kind() {
        OpKind::Register => 8 * instruction.op0_register().size(),
        _ => 8 * instruction.memory_size().size(),
    };
    let usual = before & !instruction.rflags_modified() | instruction.rflags_undefined();
    let count = || if by_cl() { 31 } else { usize::from(instruction.immediate8() & 31) };
    match instruction.mnemonic() {
        // `iced-x86` takes a rotation by a whole turn to change no flag, and CPUs differ on that.
        Rcl | Rcr | Rol | Ror if count() > 1 => before | RflagsBits::OF,
        // A count of 0 changes no flag, and one past the operand's width leaves no last bit to carry.
        Sal | Sar | Shl | Shr | Shld | Shrd => {
            let carry = if count() >= bits() { RflagsBits::CF } else { 0 };
            carry | if by_cl() { before | RflagsBits::OF | RflagsBits::AF } else { usual }
        }
        _ => usual,
    }
}

/// The offset of an instruction that may read an undefined flag. Indirect jumps are not followed.
pub fn undefined_read(code: &[u8]) -> Option<u64> {
    let (mut seen, mut pending) = (HashMap::new(), vec![(0, 0)]);
    while let Some((place, undefined)) = pending.pop() {
        let known: Option<u32> = seen.get(&place).copied();
        let Some(bytes @ [_, ..]) = code.get(place as usize..) else { continue };
        if known.is_some_and(|known| undefined & !known == 0) {
            continue;
        }
        seen.insert(place, undefined | known.unwrap_or(0));
        let instruction = Decoder::with_ip(64, bytes, place, 0).decode();
        if instruction.rflags_read() & undefined != 0 {
            return Some(place);
        }
        let after = undefined_after(&instruction, undefined);
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let successors: &[u64] = match instruction.flow_control() {
            FlowControl::ConditionalBranch | FlowControl::Call => &[next, target],
            FlowControl::UnconditionalBranch => &[target],
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::Exception => &[],
            _ => &[next],
        };
        pending.extend(successors.iter().map(|&place| (place, after)));
    }
    None
}
