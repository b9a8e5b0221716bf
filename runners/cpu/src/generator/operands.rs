//! Random operands for a form.

use fastrand::Rng;
use iced_x86::{Encoder, Instruction, Mnemonic, OpKind, Register};

use super::BadSettings;
use super::forms::{Bank, Form, Slot};

/// The general registers that inputs set.
const GENERAL: [Register; 6] =
    [Register::RAX, Register::RBX, Register::RCX, Register::RDX, Register::RSI, Register::RDI];

pub fn name(register: Register) -> String {
    format!("{register:?}").to_lowercase()
}

fn bank_of(register: Register) -> Option<Bank> {
    match register {
        _ if GENERAL.contains(&register.full_register()) => Some(Bank::General(register.size())),
        _ if register.number() >= 8 => None,
        _ if register.is_mm() => Some(Bank::Mmx),
        _ if register.is_xmm() => Some(Bank::Xmm),
        _ if register.is_ymm() => Some(Bank::Ymm),
        _ => None,
    }
}

/// The registers that programs may name.
pub struct Registers(Vec<(Bank, Register)>);

impl Registers {
    pub fn without(blocked: &[String]) -> Result<Self, BadSettings> {
        let free = Register::values().filter(|&register| !blocked.contains(&name(register)));
        let this = Self(free.filter_map(|register| Some((bank_of(register)?, register))).collect());
        // A division needs a register that is no part of its dividend.
        let spare = [Register::RBX, Register::RSI, Register::RDI];
        let has_spare = this.of(Bank::General(8)).any(|register| spare.contains(&register));
        if has_spare { Ok(this) } else { Err(BadSettings::NoRegisters) }
    }

    fn of(&self, bank: Bank) -> impl Iterator<Item = Register> {
        self.0.iter().filter(move |(it, _)| *it == bank).map(|&(_, register)| register)
    }

    pub fn pick(&self, bank: Bank, rng: &mut Rng) -> Register {
        let index = rng.usize(..self.of(bank).count());
        self.of(bank).nth(index).expect("the index is below the count")
    }

    /// Whether a form can be given operands.
    pub fn suit(&self, form: &Form) -> bool {
        let has = |slot: &Slot| match *slot {
            Slot::Any(bank) => self.of(bank).next().is_some(),
            Slot::Fixed(register) => self.0.iter().any(|&(_, it)| it == register),
            _ => true,
        };
        let mut rng = Rng::with_seed(0);
        form.slots.iter().all(has) && (0..64).any(|_| self.try_fill(form, &mut rng).is_some())
    }

    /// An instruction of a form that [`Self::suit`] accepts. Memory is `[r14 + REGISTER]`.
    pub fn fill(&self, form: &Form, rng: &mut Rng) -> Instruction {
        loop {
            if let Some(instruction) = self.try_fill(form, rng) {
                return instruction;
            }
        }
    }

    fn try_fill(&self, form: &Form, rng: &mut Rng) -> Option<Instruction> {
        let mut it = Instruction::default();
        it.set_code(form.code);
        for (operand, &slot) in (0..).zip(&form.slots) {
            match slot {
                Slot::Any(bank) => it.set_op_register(operand, self.pick(bank, rng)),
                Slot::Fixed(register) => it.set_op_register(operand, register),
                Slot::Memory => {
                    it.set_op_kind(operand, OpKind::Memory);
                    it.set_memory_base(Register::R14);
                    it.set_memory_index(self.pick(Bank::General(8), rng));
                    if it.mnemonic() == Mnemonic::Lea {
                        it.set_memory_base(self.pick(Bank::General(8), rng));
                        it.set_memory_index_scale(1 << rng.u32(..4));
                        it.set_memory_displ_size(1);
                        it.set_memory_displacement64(rng.u64(..128));
                    }
                }
                Slot::Immediate(kind) => {
                    it.set_op_kind(operand, kind);
                    it.set_immediate_u64(operand, rng.u64(..) >> rng.u32(..64));
                }
                Slot::One => {
                    it.set_op_kind(operand, OpKind::Immediate8);
                    it.set_immediate8(1);
                }
                Slot::String(kind) => it.set_op_kind(operand, kind),
                Slot::Label => it.set_op_kind(operand, OpKind::NearBranch64),
            }
        }
        let in_dividend =
            |it: Register| matches!(it.full_register(), Register::RAX | Register::RDX);
        let divides_itself = matches!(it.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
            && (in_dividend(it.op0_register()) || in_dividend(it.memory_index()));
        // `ah` and its kin cannot be encoded beside `r14` or `sil`.
        (!divides_itself && Encoder::new(64).encode(&it, 0).is_ok()).then_some(it)
    }
}
