//! The instruction forms that programs are made of, read from `iced-x86`'s tables.

use std::sync::LazyLock;

use iced_x86::{Code, DecoderOptions, EncodingKind, Mnemonic, OpCodeOperandKind, OpKind, Register};

use super::Category;

/// A kind of register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bank {
    /// General registers of this many bytes.
    General(usize),
    Mmx,
    Xmm,
    Ymm,
}

/// What may stand as one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Any(Bank),
    Fixed(Register),
    Memory,
    Immediate(OpKind),
    /// The count of a shift by one.
    One,
    /// The memory at `rsi` or `rdi`, of a string instruction.
    String(OpKind),
    Label,
}

/// An instruction with a choice of register or memory made for each operand.
#[derive(Debug)]
pub struct Form {
    pub code: Code,
    /// The mnemonic, in lower case.
    pub name: String,
    pub category: Category,
    pub slots: Vec<Slot>,
}

impl Form {
    /// Whether an operand is read from memory or written to it.
    pub fn accesses_memory(&self) -> bool {
        !matches!(self.code.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
            && self.slots.iter().any(|slot| matches!(slot, Slot::Memory | Slot::String(_)))
    }
}

pub fn name_of(code: Code) -> String {
    format!("{:?}", code.mnemonic()).to_lowercase()
}

/// An operand's slot, and whether memory may stand in its place.
fn slot(kind: OpCodeOperandKind) -> Option<(Slot, bool)> {
    use OpCodeOperandKind as K;
    let general = |bytes| Slot::Any(Bank::General(bytes));
    let slot = match kind {
        K::r8_or_mem | K::r8_reg | K::r8_opcode => general(1),
        K::r16_or_mem | K::r16_reg | K::r16_rm | K::r16_opcode => general(2),
        K::r32_or_mem | K::r32_reg | K::r32_rm | K::r32_opcode | K::r32_vvvv => general(4),
        K::r64_or_mem | K::r64_reg | K::r64_rm | K::r64_opcode | K::r64_vvvv => general(8),
        K::mm_or_mem | K::mm_reg | K::mm_rm => Slot::Any(Bank::Mmx),
        K::xmm_or_mem | K::xmm_reg | K::xmm_rm | K::xmm_vvvv | K::xmm_is4 => Slot::Any(Bank::Xmm),
        K::ymm_or_mem | K::ymm_reg | K::ymm_rm | K::ymm_vvvv | K::ymm_is4 => Slot::Any(Bank::Ymm),
        K::mem => Slot::Memory,
        K::al => Slot::Fixed(Register::AL),
        K::cl => Slot::Fixed(Register::CL),
        K::ax => Slot::Fixed(Register::AX),
        K::eax => Slot::Fixed(Register::EAX),
        K::rax => Slot::Fixed(Register::RAX),
        K::imm8 => Slot::Immediate(OpKind::Immediate8),
        K::imm8sex16 => Slot::Immediate(OpKind::Immediate8to16),
        K::imm8sex32 => Slot::Immediate(OpKind::Immediate8to32),
        K::imm8sex64 => Slot::Immediate(OpKind::Immediate8to64),
        K::imm16 => Slot::Immediate(OpKind::Immediate16),
        K::imm32 => Slot::Immediate(OpKind::Immediate32),
        K::imm32sex64 => Slot::Immediate(OpKind::Immediate32to64),
        K::imm64 => Slot::Immediate(OpKind::Immediate64),
        K::imm8_const_1 => Slot::One,
        K::seg_rSI => Slot::String(OpKind::MemorySegRSI),
        K::es_rDI => Slot::String(OpKind::MemoryESRDI),
        K::br64_1 => Slot::Label,
        _ => return None,
    };
    let or_memory = matches!(
        kind,
        K::r8_or_mem
            | K::r16_or_mem
            | K::r32_or_mem
            | K::r64_or_mem
            | K::mm_or_mem
            | K::xmm_or_mem
            | K::ymm_or_mem
    );
    Some((slot, or_memory))
}

/// Whether the manuals define an instruction's result, and GNU `as` has a spelling for it.
fn is_usable(code: Code) -> bool {
    use Mnemonic as M;
    let info = code.op_code();
    let unusable = match code.mnemonic() {
        M::Ldmxcsr | M::Stmxcsr | M::Vldmxcsr | M::Vstmxcsr | M::Extrq | M::Insertq => true,
        M::Pcmpestri64 | M::Pcmpestrm64 | M::Vpcmpestri64 | M::Vpcmpestrm64 => true,
        M::Bswap | M::Shld | M::Shrd => info.operand_size() == 16,
        M::Movsxd => code != Code::Movsxd_r64_rm32,
        M::Movzx | M::Movsx => matches!(code, Code::Movzx_r16_rm16 | Code::Movsx_r16_rm16),
        M::Loop | M::Loope | M::Loopne => info.address_size() != 64,
        M::Push => code == Code::Push_imm16 || code == Code::Pushw_imm8,
        M::Prefetch => true,
        _ => false,
    };
    !unusable
        && info.is_instruction()
        && info.mode64()
        && info.cpl3()
        && info.decoder_option() == DecoderOptions::NONE
        && matches!(info.encoding(), EncodingKind::Legacy | EncodingKind::VEX)
}

fn forms_of(code: Code) -> Option<Vec<Form>> {
    let category = Category::of(code)?;
    let kinds = code.op_code().op_kinds().iter();
    let slots: Vec<_> = kinds.map(|&kind| slot(kind)).collect::<Option<_>>()?;
    let form = |in_memory: bool| {
        let pick = |&(slot, or_memory)| if in_memory && or_memory { Slot::Memory } else { slot };
        Form { code, name: name_of(code), category, slots: slots.iter().map(pick).collect() }
    };
    let has_choice = slots.iter().any(|&(_, or_memory)| or_memory);
    Some(if has_choice { vec![form(false), form(true)] } else { vec![form(false)] })
}

pub fn all() -> &'static [Form] {
    static ALL: LazyLock<Vec<Form>> = LazyLock::new(|| {
        Code::values().filter(|&code| is_usable(code)).filter_map(forms_of).flatten().collect()
    });
    &ALL
}
