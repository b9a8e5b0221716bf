//! Writes a program's text, with the instrumentation that keeps each instruction safe.

use fastrand::Rng;
use iced_x86::{
    Formatter, Instruction, IntelFormatter, MemorySizeOptions, Mnemonic, OpKind, Register,
    RflagsBits,
};

use super::forms::{Bank, Form, Slot};
use super::operands::{Registers, name};
use super::{Fault, Settings};
use crate::flags::undefined_after;

/// An offset within the two data pages.
const OFFSET_MASK: usize = 0x1fff;

pub struct Writer<'a> {
    settings: &'a Settings,
    registers: &'a Registers,
    rng: Rng,
    formatter: IntelFormatter,
    text: String,
    /// The flags that may be undefined here.
    undefined: u32,
    /// Those that may be undefined after a jump to each block, and to the exit.
    at_label: Vec<u32>,
}

impl<'a> Writer<'a> {
    pub fn new(settings: &'a Settings, registers: &'a Registers, rng: Rng, blocks: usize) -> Self {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_use_pseudo_ops(false);
        options.set_space_after_operand_separator(true);
        options.set_space_between_memory_add_operators(true);
        options.set_memory_size_options(MemorySizeOptions::Always);
        let text = ".intel_syntax noprefix\n.section .data.main\n.function_0:\n".into();
        let at_label = vec![0; blocks + 1];
        Self { settings, registers, rng, formatter, text, undefined: 0, at_label }
    }

    fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    fn label(&self, block: usize) -> String {
        if block + 1 == self.at_label.len() { ".exit_0".into() } else { format!(".bb_0.{block}") }
    }

    pub fn begin(&mut self, block: usize) {
        self.line(&format!("{}:", self.label(block)));
        self.undefined |= self.at_label[block];
    }

    pub fn finish(mut self) -> String {
        self.begin(self.at_label.len() - 1);
        self.line(".test_case_exit:");
        self.text
    }

    /// Writes instrumentation that leaves the flags alone.
    fn aid(&mut self, line: &str) {
        self.line(&format!("{line} # instrumentation"));
    }

    /// Writes instrumentation that sets the flags as `and` does.
    fn guard(&mut self, line: &str) {
        self.aid(line);
        self.undefined = RflagsBits::AF;
    }

    fn allows(&self, fault: Fault) -> bool {
        self.settings.faults.contains(&fault)
    }

    fn operand(&mut self, instruction: &Instruction, operand: u32) -> String {
        let mut text = String::new();
        let written = self.formatter.format_operand(instruction, &mut text, operand);
        written.expect("the instruction has that operand");
        text
    }

    /// Defines the flags that an instruction reads, and notes those that it leaves undefined.
    fn track_flags(&mut self, instruction: &Instruction) {
        if instruction.rflags_read() & self.undefined != 0 {
            let [a, b] = [(); 2].map(|()| self.registers.pick(Bank::General(8), &mut self.rng));
            self.aid(&format!("cmp {}, {}", name(a), name(b)));
            self.undefined = 0;
        }
        self.undefined = undefined_after(instruction, self.undefined);
    }

    pub fn branch(&mut self, form: &Form, next: usize, other: usize) {
        let instruction = self.registers.fill(form, &mut self.rng);
        self.track_flags(&instruction);
        self.at_label[other] |= self.undefined;
        // `loop` and `jrcxz` reach only 127 bytes.
        if instruction.is_jcc_short() && self.rng.bool() {
            self.line(&format!("{} {}", form.name, self.label(other)));
        } else {
            self.line(&format!("{} {}", form.name, self.label(next)));
            self.line(&format!("jmp {}", self.label(other)));
        }
    }

    pub fn instruction(&mut self, form: &Form) {
        let mut instruction = self.registers.fill(form, &mut self.rng);
        if instruction.is_string_instruction() {
            return self.string(form, &instruction);
        }
        if form.accesses_memory() {
            let lockable = form.code.op_code().can_use_lock_prefix()
                && !self.settings.blocks_name(&format!("lock {}", form.name));
            instruction.set_has_lock_prefix(lockable && self.rng.u8(..16) == 0);
            self.mask_address(&instruction);
        }
        match instruction.mnemonic() {
            Mnemonic::Div | Mnemonic::Idiv => self.guard_division(&instruction),
            // With a source of zero the result is undefined.
            Mnemonic::Bsf | Mnemonic::Bsr => {
                let source = self.operand(&instruction, 1);
                self.guard(&format!("or {source}, 0x4000"));
            }
            // A bit's number in a register reaches beyond the operand.
            Mnemonic::Bt | Mnemonic::Btc | Mnemonic::Btr | Mnemonic::Bts
                if matches!(form.slots[..], [Slot::Memory, Slot::Any(_)]) =>
            {
                self.guard(&format!("and {}, 0b111", name(instruction.op1_register())));
            }
            _ => {}
        }
        if form.accesses_memory() && self.allows(Fault::NonCanonicalAccess) && self.rng.u8(..8) == 0
        {
            self.aid(&format!("bts {}, 62", name(instruction.memory_index())));
            self.undefined |= RflagsBits::OF | RflagsBits::SF | RflagsBits::AF | RflagsBits::PF;
        }
        self.track_flags(&instruction);
        let mut text = String::new();
        self.formatter.format(&instruction, &mut text);
        self.line(&text);
    }

    fn mask_address(&mut self, instruction: &Instruction) {
        let size = instruction.memory_size().size();
        // A locked access across two lines locks the bus, which stalls the whole machine.
        let locked = instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg;
        let alignment = if size >= 16 || locked { size.max(8) } else { 1 };
        let mask = OFFSET_MASK & !(alignment - 1);
        self.guard(&format!("and {}, {mask:#b}", name(instruction.memory_index())));
    }

    fn guard_division(&mut self, instruction: &Instruction) {
        let divisor = self.operand(instruction, 0);
        if !self.allows(Fault::DivByZero) {
            self.guard(&format!("or {divisor}, 1"));
        }
        if self.allows(Fault::DivOverflow) {
            return;
        }
        let (high, low) = dividend(match instruction.op0_kind() {
            OpKind::Register => instruction.op0_register().size(),
            _ => instruction.memory_size().size(),
        });
        match (high, instruction.mnemonic()) {
            (Register::AH, _) => self.guard("and ax, 0x7f"),
            // The quotient fits if the upper half is below the divisor.
            (_, Mnemonic::Div) => {
                self.guard(&format!("and {}, {divisor}", name(high)));
                self.guard(&format!("shr {}, 1", name(high)));
            }
            _ => {
                self.guard("xor edx, edx");
                self.guard(&format!("shr {}, 1", name(low)));
            }
        }
    }

    fn string(&mut self, form: &Form, instruction: &Instruction) {
        let prefixes: &[&str] = match instruction.rflags_modified() {
            0 => &["", "rep "],
            _ => &["", "repe ", "repne "],
        };
        let mut text = format!("{}{}", prefixes[self.rng.usize(..prefixes.len())], form.name);
        if self.settings.blocks_name(&text) {
            text.clone_from(&form.name);
        }
        // The middle of the data pages leaves room to run either way.
        for (kind, register) in [(OpKind::MemorySegRSI, "rsi"), (OpKind::MemoryESRDI, "rdi")] {
            if form.slots.contains(&Slot::String(kind)) {
                self.guard(&format!("and {register}, {:#b}", OFFSET_MASK >> 1));
                self.aid(&format!("lea {register}, [r14 + {register} + 0x800]"));
            }
        }
        if text != form.name {
            self.guard("and rcx, 0b11111");
            self.guard("or rcx, 1");
        }
        self.track_flags(instruction);
        self.line(&text);
    }
}

/// The upper and lower half of the dividend, for a divisor of this many bytes.
fn dividend(bytes: usize) -> (Register, Register) {
    match bytes {
        1 => (Register::AH, Register::AL),
        2 => (Register::DX, Register::AX),
        4 => (Register::EDX, Register::EAX),
        _ => (Register::RDX, Register::RAX),
    }
}
