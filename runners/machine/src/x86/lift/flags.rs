//! The status flags: setting them, and testing conditions on them.

use iced_x86::ConditionCode;

use super::Lifter;
use crate::ir::{Builder, Cell, Function, Shape, Value};
use crate::x86::state::{AF, CF, FLAGS, OF, PF, SF, ZF};

impl Lifter<'_> {
    /// Sets a flag, if anything reads it.
    pub(super) fn flag(&mut self, cell: Cell, compute: impl FnOnce(&mut Builder) -> Value) {
        if FLAGS[usize::from(cell - CF)].bit & self.live != 0 {
            let value = compute(self.ir);
            self.ir.set(cell, 1, value);
        }
    }

    pub(super) fn clear_flags<const N: usize>(&mut self, cells: [Cell; N]) {
        for cell in cells {
            self.flag(cell, |_| Value::Constant(0));
        }
    }

    fn parity(&mut self, result: Value) {
        self.flag(PF, |ir| {
            let ones = ir.unary(Function::CountOnes, 8, result);
            ir.not(1, ones)
        });
    }

    /// The zero, sign and parity flags of a result.
    pub(super) fn result_flags(&mut self, width: u8, result: Value) {
        self.flag(ZF, |ir| ir.equal(width, result, 0));
        self.flag(SF, |ir| ir.bit(result, width - 1));
        self.parity(result);
    }

    pub(super) fn logic_flags(&mut self, width: u8, result: Value) {
        self.result_flags(width, result);
        self.clear_flags([CF, OF]);
    }

    /// `a + b + carry`, setting every flag but the carry.
    pub(super) fn sum(&mut self, width: u8, operands @ [a, b, _]: [Value; 3]) -> Value {
        self.flag(AF, |ir| ir.compute(Shape::new(Function::Carry, 4), operands));
        let result = self.ir.compute(Shape::new(Function::Add, width), operands);
        self.flag(OF, |ir| {
            let (left, right) = (ir.xor(width, a, result), ir.xor(width, b, result));
            let both = ir.and(width, left, right);
            ir.bit(both, width - 1)
        });
        self.result_flags(width, result);
        result
    }

    pub(super) fn add(&mut self, width: u8, operands: [Value; 3]) -> Value {
        self.flag(CF, |ir| ir.compute(Shape::new(Function::Carry, width), operands));
        self.sum(width, operands)
    }

    /// `a - b - borrow`, setting every flag but the carry.
    pub(super) fn difference(&mut self, width: u8, operands @ [a, b, borrow]: [Value; 3]) -> Value {
        let plain = borrow == Value::Constant(0);
        self.flag(AF, |ir| ir.compute(Shape::new(Function::Below, 4), operands));
        let result = self.ir.compute(Shape::new(Function::Sub, width), operands);
        self.flag(ZF, |ir| if plain { ir.equal(width, a, b) } else { ir.equal(width, result, 0) });
        self.flag(SF, |ir| ir.bit(result, width - 1));
        self.flag(OF, |ir| {
            // The sign is wrong exactly when it disagrees with the comparison.
            let mut less = ir.less(width, a, b);
            if !plain {
                let equal = ir.equal(width, a, b);
                less = ir.select(1, equal, borrow, less);
            }
            let sign = ir.bit(result, width - 1);
            ir.xor(1, less, sign)
        });
        self.parity(result);
        result
    }

    pub(super) fn subtract(&mut self, width: u8, operands: [Value; 3]) -> Value {
        self.flag(CF, |ir| ir.compute(Shape::new(Function::Below, width), operands));
        self.difference(width, operands)
    }

    /// A bit, and the value that it has when the instruction's condition is met.
    pub(super) fn condition(&mut self) -> Option<(Value, bool)> {
        use ConditionCode as C;
        let [cf, pf, zf, sf, of] = [CF, PF, ZF, SF, OF].map(Value::Cell);
        let code = self.instruction.condition_code();
        let bit = match code {
            C::o | C::no => of,
            C::b | C::ae => cf,
            C::e | C::ne => zf,
            C::s | C::ns => sf,
            C::p | C::np => pf,
            C::be | C::a => self.ir.or(1, cf, zf),
            C::l | C::ge => self.ir.xor(1, of, sf),
            C::le | C::g => {
                let less = self.ir.xor(1, of, sf);
                self.ir.or(1, less, zf)
            }
            _ => return None,
        };
        Some((bit, matches!(code, C::o | C::b | C::e | C::s | C::p | C::be | C::l | C::le)))
    }

    /// The flags whose position is below `width`, as `rflags` has them.
    pub(super) fn packed_flags(&mut self, width: u8) -> Value {
        let flags = FLAGS.iter().filter(|flag| flag.position < width);
        flags.fold(Value::Constant(0x202), |all, flag| {
            self.ir.deposit(all, flag.position, 1, Value::Cell(flag.cell))
        })
    }

    pub(super) fn unpack_flags(&mut self, width: u8, rflags: Value) {
        for flag in FLAGS.iter().filter(|flag| flag.position < width) {
            let value = self.ir.bit(rflags, flag.position);
            self.ir.set(flag.cell, 1, value);
        }
    }
}
