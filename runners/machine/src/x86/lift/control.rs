//! Jumps, the stack, string instructions, hints, and what is left to the system.

use iced_x86::{Code, Mnemonic, OpKind, Register};

use super::Lifter;
use super::operands::whole;
use crate::ir::{Action, Anchor, Cell, Value};
use crate::x86::state::{DF, RAX, RBP, RCX, RDI, RSI, RSP, ZF, cell_of};
use crate::x86::{Flow, System, Transfer};

/// The displacement of the `nop` that is request 0 of the harness protocol.
const REQUESTS: u64 = 0x4c4b_0000;
/// The SSE control register: round to nearest, all exceptions masked.
const MXCSR: u64 = 0x1f80;

impl Lifter<'_> {
    pub(super) fn control(&mut self) -> Option<()> {
        use Mnemonic::*;
        let instruction = self.instruction;
        let mnemonic = instruction.mnemonic();
        let stack_width = (instruction.stack_pointer_increment().unsigned_abs() * 8) as u8;
        match mnemonic {
            _ if instruction.is_jcc_short_or_near() => {
                let (bit, when) = self.condition()?;
                self.branch(bit, when);
            }
            _ if instruction.is_string_instruction() => self.string()?,
            Jmp | Call if !matches!(instruction.op0_kind(), OpKind::NearBranch64) => {
                (self.bytes(0) == 8 && instruction.memory_size() != iced_x86::MemorySize::SegPtr32)
                    .then_some(())?;
                let target = self.read(0);
                let target = self.ir.cell(target);
                self.flow = Flow::Indirect { transfer: self.transfer(), target };
            }
            Jmp | Call => {
                self.flow =
                    Flow::Direct { transfer: self.transfer(), target: instruction.near_branch64() }
            }
            Ret => {
                let target = self.pop(64, self.immediate().unwrap_or(0));
                self.flow =
                    Flow::Indirect { transfer: Transfer::Return, target: self.ir.cell(target) };
            }
            Jrcxz | Jecxz => {
                let zero =
                    self.ir.equal(if mnemonic == Jrcxz { 64 } else { 32 }, Value::Cell(RCX), 0);
                self.branch(zero, true);
            }
            Loop | Loope | Loopne => {
                matches!(
                    instruction.code(),
                    Code::Loop_rel8_64_RCX | Code::Loope_rel8_64_RCX | Code::Loopne_rel8_64_RCX
                )
                .then_some(())?;
                let mut go = self.count_down(Value::Cell(RCX));
                if mnemonic != Loop {
                    let wanted = self.ir.xor(1, Value::Cell(ZF), u64::from(mnemonic == Loopne));
                    go = self.ir.and(1, go, wanted);
                }
                self.branch(go, true);
            }
            Push => {
                let value = self.read(0);
                self.push(stack_width, value);
            }
            Pop => {
                let value = self.pop(stack_width, 0);
                if instruction.memory_base() == Register::RSP {
                    let (base, displacement) = self.address();
                    let after = (base, displacement.wrapping_add((stack_width / 8).into()));
                    self.ir.store(stack_width, after, value, whole(stack_width, Anchor::Other, 0));
                } else {
                    self.write(0, value);
                }
            }
            Pushfq => {
                let flags = self.packed_flags(64);
                self.push(64, flags);
            }
            Popfq => {
                let flags = self.pop(64, 0);
                self.unpack_flags(64, flags);
            }
            Leave if instruction.code() == Code::Leaveq => {
                let frame = Value::Cell(RBP);
                let saved = self.ir.load(64, (frame, 0), whole(64, Anchor::Other, 0));
                let above = self.ir.add(64, frame, 8);
                self.ir.set(RSP, 64, above);
                self.ir.set(RBP, 64, saved);
            }
            Nop if instruction.memory_base() == Register::RAX
                && instruction.memory_displacement64() & !0xff == REQUESTS =>
            {
                self.flow =
                    Flow::System(System::Request(instruction.memory_displacement64() as u8));
            }
            // Shadow stacks are off, so reading their pointer does nothing.
            Nop | Reservednop | Pause | Endbr64 | Endbr32 | Lfence | Mfence | Sfence
            | Serialize | Rdsspd | Rdsspq => {}
            Prefetch | Prefetchw | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Clflush
            | Clflushopt | Clwb => {
                let address = self.address();
                self.ir.prefetch(address);
            }
            Stmxcsr | Vstmxcsr => self.write(0, MXCSR.into()),
            Syscall => self.flow = Flow::System(System::Call),
            Cpuid => self.flow = Flow::System(System::Cpuid),
            Xgetbv => self.flow = Flow::System(System::Xgetbv),
            Rdtsc | Rdtscp => {
                self.flow = Flow::System(System::Time { processor: mnemonic == Rdtscp })
            }
            Rdpid => self.write(0, 0.into()),
            Rdrand | Rdseed => {
                let cell = cell_of(instruction.op0_register())?;
                self.flow = Flow::System(System::Random { cell, width: self.width(0) });
            }
            Ud0 | Ud1 | Ud2 | Int3 | Int1 | Hlt => self.flow = Flow::Illegal,
            _ => return None,
        }
        Some(())
    }

    fn branch(&mut self, bit: Value, when: bool) {
        let condition = match bit {
            Value::Cell(cell) => cell,
            Value::Constant(_) => self.ir.cell(bit),
        };
        self.flow = Flow::Branch { condition, when, target: self.instruction.near_branch64() };
    }

    /// Pushes the return address, if this is a call.
    fn transfer(&mut self) -> Transfer {
        if self.instruction.mnemonic() != Mnemonic::Call {
            return Transfer::Jump;
        }
        self.push(64, self.instruction.next_ip().into());
        Transfer::Call
    }

    /// Sets `rcx` to one less than `count`, and says whether any is left.
    fn count_down(&mut self, count: Value) -> Value {
        let left = self.ir.sub(64, count, 1);
        self.ir.set(RCX, 64, left);
        self.ir.below(64, 0, left)
    }

    /// One round of `movs`, `stos`, `lods`, `cmps` or `scas`.
    fn string(&mut self) -> Option<()> {
        let instruction = self.instruction;
        let width = (instruction.memory_size().size() * 8) as u8;
        let place = |operand| match instruction.op_kind(operand) {
            OpKind::MemorySegRSI if instruction.segment_prefix() != Register::FS => Some(Some(RSI)),
            OpKind::MemoryESRDI => Some(Some(RDI)),
            OpKind::Register if instruction.op_register(operand) != Register::DX => Some(None),
            _ => None,
        };
        let places: [Option<Cell>; 2] = [place(0)?, place(1)?];
        let access = whole(width, Anchor::Other, 0);
        let mut read = |place: Option<Cell>| match place {
            Some(pointer) => self.ir.load(width, (Value::Cell(pointer), 0), access),
            None => Value::Cell(RAX),
        };
        let compares = instruction.rflags_written() != 0;
        let first = compares.then(|| read(places[0]));
        let second = read(places[1]);
        let mut equal = None;
        match (first, places[0]) {
            (Some(first), _) => {
                self.subtract(width, [first, second, 0.into()]);
                equal = Some(self.ir.equal(width, first, second));
            }
            (None, Some(pointer)) => {
                self.ir.store(width, (Value::Cell(pointer), 0), second, access)
            }
            (None, None) => self.set_gpr(RAX, width, second),
        }
        let size = u64::from(width / 8);
        let step = self.ir.select(64, Value::Cell(DF), size.wrapping_neg(), size);
        for pointer in places.into_iter().flatten() {
            let moved = self.ir.add(64, Value::Cell(pointer), step);
            self.ir.set(pointer, 64, moved);
        }
        if instruction.has_rep_prefix() || instruction.has_repne_prefix() {
            let mut again = self.count_down(Value::Cell(RCX));
            if let Some(equal) = equal {
                let equal = self.ir.effect(Action::Pin, 1, equal);
                let wanted = self.ir.xor(1, equal, u64::from(instruction.has_repne_prefix()));
                again = self.ir.and(1, again, wanted);
            }
            self.flow = Flow::Repeat { again: self.ir.cell(again) };
        }
        Some(())
    }
}
