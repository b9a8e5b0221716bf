//! Shifts, rotations and bit manipulation on general registers.

use iced_x86::Mnemonic;

use super::Lifter;
use super::operands::whole;
use crate::ir::{Anchor, Function, Value, mask};
use crate::x86::state::{AF, CF, FLAGS, OF, PF, SF, ZF};

impl Lifter<'_> {
    pub(super) fn bits(&mut self) -> Option<()> {
        use Mnemonic::*;
        let mnemonic = self.instruction.mnemonic();
        let width = self.width(0);
        let result = match mnemonic {
            Shl | Sal | Shr | Sar | Rol | Ror => self.shift(width),
            Shld | Shrd if width > 16 => self.shift(width),
            Shlx | Shrx | Sarx | Rorx => {
                let (value, count) = (self.read(1), self.read(2));
                let count = self.ir.and(8, count, u64::from(width - 1));
                self.shifted(width, value, count)
            }
            Bt | Bts | Btr | Btc => return self.bit_test(width),
            Bsf | Bsr => {
                let (old, value) = (self.read(0), self.read(1));
                let mut position = self.ir.unary(
                    if mnemonic == Bsf { Function::TrailingZeros } else { Function::LeadingZeros },
                    width,
                    value,
                );
                if mnemonic == Bsr {
                    position = self.ir.sub(width, u64::from(width - 1), position);
                }
                let zero = self.ir.equal(width, value, 0);
                self.flag(ZF, |_| zero);
                // For a zero source, CPUs leave the whole register as it was.
                let Value::Cell(cell) = old else { return None };
                self.write(0, position);
                let written = self.ir.pending(cell);
                let result = self.ir.select(64, zero, old, written);
                self.ir.set(cell, 64, result);
                return Some(());
            }
            Tzcnt | Lzcnt => {
                let value = self.read(1);
                let function = if mnemonic == Tzcnt {
                    Function::TrailingZeros
                } else {
                    Function::LeadingZeros
                };
                let count = self.ir.unary(function, width, value);
                self.flag(CF, |ir| ir.equal(width, value, 0));
                self.flag(ZF, |ir| ir.equal(width, count, 0));
                count
            }
            Popcnt => {
                let value = self.read(1);
                self.clear_flags([CF, PF, AF, SF, OF]);
                self.flag(ZF, |ir| ir.equal(width, value, 0));
                self.ir.unary(Function::CountOnes, width, value)
            }
            Andn => {
                let (a, b) = (self.read(1), self.read(2));
                let inverted = self.ir.not(width, a);
                let result = self.ir.and(width, inverted, b);
                self.logic_flags(width, result);
                result
            }
            Blsr | Blsmsk | Blsi => {
                let value = self.read(1);
                let other = if mnemonic == Blsi {
                    self.ir.sub(width, 0, value)
                } else {
                    self.ir.sub(width, value, 1)
                };
                let result = if mnemonic == Blsmsk {
                    self.ir.xor(width, value, other)
                } else {
                    self.ir.and(width, value, other)
                };
                self.logic_flags(width, result);
                self.flag(CF, |ir| {
                    if mnemonic == Blsi {
                        ir.below(width, 0, value)
                    } else {
                        ir.equal(width, value, 0)
                    }
                });
                result
            }
            Bzhi | Bextr => {
                let (mut value, control) = (self.read(1), self.read(2));
                let mut length = self.ir.zext(8, control);
                if mnemonic == Bextr {
                    value = self.ir.shr(width, value, length);
                    length = self.ir.extract(control, 8, 8);
                }
                let dropped = self.ir.shl(width, mask(width), length);
                let kept = self.ir.not(width, dropped);
                let result = self.ir.and(width, value, kept);
                self.logic_flags(width, result);
                if mnemonic == Bzhi {
                    self.flag(CF, |ir| ir.below(8, u64::from(width - 1), length));
                }
                result
            }
            _ => return None,
        };
        self.write(0, result);
        Some(())
    }

    /// `value` moved by `count` in this instruction's direction.
    fn shifted(&mut self, width: u8, value: Value, count: Value) -> Value {
        use Mnemonic::*;
        match self.instruction.mnemonic() {
            Shl | Sal | Shlx | Shld => self.ir.shl(width, value, count),
            Shr | Shrx | Shrd => self.ir.shr(width, value, count),
            Sar | Sarx => self.ir.sar(width, value, count),
            Rol => self.ir.rol(width, value, count),
            _ => {
                let back = self.ir.sub(8, 0, count);
                self.ir.rol(width, value, back)
            }
        }
    }

    fn shift(&mut self, width: u8) -> Value {
        use Mnemonic::*;
        let mnemonic = self.instruction.mnemonic();
        let (value, count) = (self.read(0), self.read(self.instruction.op_count() - 1));
        let count = self.ir.and(8, count, if width == 64 { 63 } else { 31 });
        let mut result = self.shifted(width, value, count);
        if matches!(mnemonic, Shld | Shrd) {
            let (filler, rest) = (self.read(1), self.ir.sub(8, u64::from(width), count));
            let filler = if mnemonic == Shld {
                self.ir.shr(width, filler, rest)
            } else {
                self.ir.shl(width, filler, rest)
            };
            result = self.ir.or(width, result, filler);
        }
        if self.instruction.rflags_modified() & self.live == 0 {
            return result;
        }
        let carry = match mnemonic {
            Rol => self.ir.bit(result, 0),
            Ror => self.ir.bit(result, width - 1),
            _ => {
                let one_less = self.ir.sub(8, count, 1);
                let before_last = self.shifted(width, value, one_less);
                self.ir.bit(
                    before_last,
                    if matches!(mnemonic, Shl | Sal | Shld) { width - 1 } else { 0 },
                )
            }
        };
        self.flag(CF, |_| carry);
        self.flag(OF, |ir| {
            let changed = ir.xor(width, value, result);
            ir.bit(changed, width - 1)
        });
        if !matches!(mnemonic, Rol | Ror) {
            self.result_flags(width, result);
        }
        let idle = self.ir.equal(8, count, 0);
        for flag in &FLAGS[..6] {
            let (old, new) = (Value::Cell(flag.cell), self.ir.pending(flag.cell));
            if new != old {
                self.flag(flag.cell, |ir| ir.select(1, idle, old, new));
            }
        }
        result
    }

    fn bit_test(&mut self, width: u8) -> Option<()> {
        let index = self.read(1);
        // A register's index reaches past a memory operand, in both directions.
        let far = (self.is_memory(0) && self.immediate().is_none()).then(|| {
            let (base, displacement) = self.address();
            let index = self.ir.sext(width, 64, index);
            let words = self.ir.sar(64, index, u64::from(width.ilog2()));
            let bytes = self.ir.shl(64, words, u64::from(width.ilog2() - 3));
            ((self.ir.add(64, base, bytes), displacement), whole(width, Anchor::Other, 0))
        });
        let value = match far {
            Some((address, access)) => self.ir.load(width, address, access),
            None => self.read(0),
        };
        let position = self.ir.and(8, index, u64::from(width - 1));
        self.flag(CF, |ir| ir.shr(width, value, position));
        let bit = self.ir.shl(width, 1, position);
        let result = match self.instruction.mnemonic() {
            Mnemonic::Bts => self.ir.or(width, value, bit),
            Mnemonic::Btc => self.ir.xor(width, value, bit),
            Mnemonic::Btr => {
                let others = self.ir.not(width, bit);
                self.ir.and(width, value, others)
            }
            _ => return Some(()),
        };
        match far {
            Some((address, access)) => self.ir.store(width, address, result, access),
            None => self.write(0, result),
        }
        Some(())
    }
}
