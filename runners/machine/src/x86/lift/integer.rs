//! Moves and arithmetic on general registers.

use iced_x86::{Mnemonic, Register};

use super::Lifter;
use crate::ir::{Action, Function, Shape, Unit, Value, mask};
use crate::x86::state::{CF, DF, OF, RAX, RDX, cell_of};

const ZERO: Value = Value::Constant(0);

impl Lifter<'_> {
    pub(super) fn integer(&mut self) -> Option<()> {
        use Mnemonic::*;
        let mnemonic = self.instruction.mnemonic();
        let width = self.width(0);
        let [rax, cf] = [RAX, CF].map(Value::Cell);
        let result = match mnemonic {
            Mov | Movnti => self.read(1),
            Movzx | Movsx | Movsxd => {
                let (from, value) = (self.width(1), self.read(1));
                if mnemonic == Movzx {
                    self.ir.zext(from, value)
                } else {
                    self.ir.sext(from, width, value)
                }
            }
            Movbe | Bswap if width > 16 || mnemonic == Movbe => {
                let value = self.read(self.instruction.op_count() - 1);
                self.ir.unary(Function::SwapBytes, width, value)
            }
            Lea => {
                let (base, displacement) = self.offset_in_segment();
                self.ir.add(width, base, displacement)
            }
            Add | Adc | Sub | Sbb | Cmp => {
                let operands = [
                    self.read(0),
                    self.read(1),
                    if matches!(mnemonic, Adc | Sbb) { cf } else { ZERO },
                ];
                match mnemonic {
                    Add | Adc => self.add(width, operands),
                    _ => self.subtract(width, operands),
                }
            }
            Inc | Dec => {
                let operands = [self.read(0), 1.into(), ZERO];
                if mnemonic == Inc {
                    self.sum(width, operands)
                } else {
                    self.difference(width, operands)
                }
            }
            Neg => {
                let value = self.read(0);
                self.subtract(width, [ZERO, value, ZERO])
            }
            Adcx | Adox => {
                let flag = if mnemonic == Adcx { CF } else { OF };
                let operands = [self.read(0), self.read(1), Value::Cell(flag)];
                self.flag(flag, |ir| ir.compute(Shape::new(Function::Carry, width), operands));
                self.ir.compute(Shape::new(Function::Add, width), operands)
            }
            And | Or | Xor | Test => {
                let (a, b) = (self.read(0), self.read(1));
                let result = match mnemonic {
                    Or => self.ir.or(width, a, b),
                    Xor => self.ir.xor(width, a, b),
                    _ => self.ir.and(width, a, b),
                };
                self.logic_flags(width, result);
                result
            }
            Not => {
                let value = self.read(0);
                self.ir.not(width, value)
            }
            Xchg | Xadd => {
                let (a, b) = (self.read(0), self.read(1));
                let result = if mnemonic == Xadd { self.add(width, [a, b, ZERO]) } else { b };
                self.write(1, a);
                result
            }
            Cmpxchg => return self.compare_exchange(width),
            Imul if self.instruction.op_count() > 1 => {
                let last = self.instruction.op_count() - 1;
                let (a, b) = (self.read(last - 1), self.read(last));
                self.product(width, true, a, b)
            }
            Mul | Imul | Mulx => return self.wide_product(width),
            Div | Idiv => return self.divide(width, mnemonic == Idiv),
            Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns
            | Cmovp | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg => {
                let (old, new) = (self.read(0), self.read(1));
                let (bit, when) = self.condition()?;
                if when {
                    self.ir.select(width, bit, new, old)
                } else {
                    self.ir.select(width, bit, old, new)
                }
            }
            Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setp
            | Setnp | Setl | Setge | Setle | Setg => {
                let (bit, when) = self.condition()?;
                self.ir.xor(1, bit, u64::from(!when))
            }
            Cbw | Cwde | Cdqe => {
                let width = if mnemonic == Cbw {
                    16
                } else if mnemonic == Cwde {
                    32
                } else {
                    64
                };
                let value = self.ir.sext(width / 2, width, rax);
                self.set_gpr(RAX, width, value);
                return Some(());
            }
            Cwd | Cdq | Cqo => {
                let width = if mnemonic == Cwd {
                    16
                } else if mnemonic == Cdq {
                    32
                } else {
                    64
                };
                let sign = self.ir.sar(width, rax, u64::from(width - 1));
                self.set_gpr(RDX, width, sign);
                return Some(());
            }
            Xlatb => {
                let value = self.read(0);
                self.set_gpr(RAX, 8, value);
                return Some(());
            }
            Clc | Stc | Cmc | Cld | Std | Lahf | Sahf => return self.move_flags(),
            _ => return None,
        };
        if !matches!(mnemonic, Cmp | Test) {
            self.write(0, result);
        }
        Some(())
    }

    fn move_flags(&mut self) -> Option<()> {
        use Mnemonic::*;
        match self.instruction.mnemonic() {
            mnemonic @ (Clc | Stc) => self.flag(CF, |_| u64::from(mnemonic == Stc).into()),
            mnemonic @ (Cld | Std) => self.ir.set(DF, 1, u64::from(mnemonic == Std).into()),
            Cmc => self.flag(CF, |ir| ir.not(1, Value::Cell(CF))),
            Lahf => {
                let flags = self.packed_flags(8);
                let merged = self.ir.deposit(Value::Cell(RAX), 8, 8, flags);
                self.ir.set(RAX, 64, merged);
            }
            Sahf => {
                let flags = self.register(Register::AH);
                self.unpack_flags(8, flags);
            }
            _ => return None,
        }
        Some(())
    }

    fn compare_exchange(&mut self, width: u8) -> Option<()> {
        let (old, new, rax) = (self.read(0), self.read(1), Value::Cell(RAX));
        self.subtract(width, [rax, old, ZERO]);
        let equal = self.ir.equal(width, rax, old);
        // A register that is not written keeps its upper half, but memory is always stored to.
        self.set_gpr(RAX, width, old);
        let loaded = self.ir.pending(RAX);
        let accumulator = self.ir.select(64, equal, rax, loaded);
        self.ir.set(RAX, 64, rax);
        if self.is_memory(0) {
            let value = self.ir.select(width, equal, new, old);
            self.write(0, value);
            self.ir.set(RAX, 64, accumulator);
        } else {
            let cell = cell_of(self.instruction.op0_register())?;
            self.write(0, new);
            let written = self.ir.pending(cell);
            self.ir.set(RAX, 64, accumulator);
            let unwritten = if cell == RAX { accumulator } else { Value::Cell(cell) };
            let value = self.ir.select(64, equal, written, unwritten);
            self.ir.set(cell, 64, value);
        }
        Some(())
    }

    fn high_product(&mut self, width: u8, signed: bool, a: Value, b: Value) -> Value {
        let function = if signed { Function::MulHighSigned } else { Function::MulHigh };
        self.ir.compute(Shape::new(function, width), [a, b, ZERO])
    }

    /// The low half of a product, with the flags that say whether that is all of it.
    fn product(&mut self, width: u8, signed: bool, a: Value, b: Value) -> Value {
        self.ir.feed(Unit::Multiplier, width, a);
        self.ir.feed(Unit::Multiplier, width, b);
        let low = self.ir.mul(width, a, b);
        if self.instruction.rflags_written() & self.live != 0 {
            let high = self.high_product(width, signed, a, b);
            let fitting = if signed { self.ir.sar(width, low, u64::from(width - 1)) } else { ZERO };
            let fits = self.ir.equal(width, high, fitting);
            let overflows = self.ir.not(1, fits);
            self.flag(CF, |_| overflows);
            self.flag(OF, |_| overflows);
        }
        low
    }

    /// Writes the two halves that `mul` and `div` give.
    fn set_pair(&mut self, width: u8, low: Value, high: Value) {
        if width == 8 {
            let pair = self.ir.deposit(low, 8, 8, high);
            self.set_gpr(RAX, 16, pair);
        } else {
            self.set_gpr(RAX, width, low);
            self.set_gpr(RDX, width, high);
        }
    }

    fn wide_product(&mut self, width: u8) -> Option<()> {
        let mnemonic = self.instruction.mnemonic();
        let signed = mnemonic == Mnemonic::Imul;
        let a = Value::Cell(if mnemonic == Mnemonic::Mulx { RDX } else { RAX });
        let b = self.read(self.instruction.op_count() - 1);
        let low = self.product(width, signed, a, b);
        let high = self.high_product(width, signed, a, b);
        if mnemonic == Mnemonic::Mulx {
            self.write(1, low);
            self.write(0, high);
        } else {
            self.set_pair(width, low, high);
        }
        Some(())
    }

    /// `value`, negated if `negative`.
    fn with_sign(&mut self, width: u8, negative: Value, value: Value) -> Value {
        let negated = self.ir.sub(width, 0, value);
        self.ir.select(width, negative, negated, value)
    }

    fn divide(&mut self, width: u8, signed: bool) -> Option<()> {
        let mut divisor = self.read(0);
        let mut low = Value::Cell(RAX);
        let mut high = if width == 8 { self.register(Register::AH) } else { Value::Cell(RDX) };
        for operand in [low, high, divisor] {
            self.ir.feed(Unit::Divider, width, operand);
        }
        let [negative, negative_divisor] =
            [high, divisor].map(|x| if signed { self.ir.bit(x, width - 1) } else { ZERO });
        if signed {
            let borrow = self.ir.below(width, 0, low);
            let negated = self.ir.compute(Shape::new(Function::Sub, width), [ZERO, high, borrow]);
            high = self.ir.select(width, negative, negated, high);
            low = self.with_sign(width, negative, low);
            divisor = self.with_sign(width, negative_divisor, divisor);
        }
        let [mut quotient, mut remainder] = [Function::Quotient, Function::Remainder]
            .map(|function| self.ir.compute(Shape::new(function, width), [low, divisor, high]));
        let mut fits = self.ir.below(width, high, divisor);
        if signed {
            let signs_differ = self.ir.xor(1, negative, negative_divisor);
            let limit = (mask(width) / 2 + 1).into();
            let in_range = self
                .ir
                .compute(Shape::new(Function::Below, width), [quotient, limit, signs_differ]);
            fits = self.ir.and(1, fits, in_range);
            quotient = self.with_sign(width, signs_differ, quotient);
            remainder = self.with_sign(width, negative, remainder);
        }
        let faults = self.ir.not(1, fits);
        self.ir.effect(Action::Trap, 1, faults);
        self.set_pair(width, quotient, remainder);
        Some(())
    }
}
