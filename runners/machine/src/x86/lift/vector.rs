//! Vector instructions that compute each element from the elements in the same place.

use iced_x86::Mnemonic;

use super::Lifter;
use super::lanes::Elements;
use crate::ir::{Builder, Function, Shape, Unit, Value, mask};
use crate::x86::state::{AF, CF, OF, PF, SF, ZF};

/// Computes one element of a given width from two.
type Rule = fn(&mut Builder, u8, Value, Value) -> Value;

/// The element width of the member of `family`, listed from 8 bits up with the `v` form after each.
fn width_in(mnemonic: Mnemonic, family: &[Mnemonic]) -> Option<u8> {
    family.iter().position(|member| *member == mnemonic).map(|place| 8 << (place / 2))
}

fn multiply(ir: &mut Builder, function: Function, width: u8, a: Value, b: Value) -> Value {
    ir.feed(Unit::Multiplier, width, a);
    ir.feed(Unit::Multiplier, width, b);
    ir.compute(Shape::new(function, width), [a, b, 0.into()])
}

/// `a` if it is below `b` by `order`, else `b`; the other way round for the `greater`.
fn extreme(
    ir: &mut Builder,
    order: Function,
    greater: bool,
    width: u8,
    a: Value,
    b: Value,
) -> Value {
    let below = ir.compute(Shape::new(order, width), [a, b, 0.into()]);
    if greater { ir.select(width, below, b, a) } else { ir.select(width, below, a, b) }
}

fn arithmetic(mnemonic: Mnemonic) -> Option<(u8, Rule)> {
    use Mnemonic::*;
    const NO: Mnemonic = INVALID;
    const FAMILIES: &[(&[Mnemonic], Rule)] = &[
        (&[Paddb, Vpaddb, Paddw, Vpaddw, Paddd, Vpaddd, Paddq, Vpaddq], |ir, w, a, b| {
            ir.add(w, a, b)
        }),
        (&[Psubb, Vpsubb, Psubw, Vpsubw, Psubd, Vpsubd, Psubq, Vpsubq], |ir, w, a, b| {
            ir.sub(w, a, b)
        }),
        (&[Paddusb, Vpaddusb, Paddusw, Vpaddusw], |ir, w, a, b| {
            let (sum, over) =
                (ir.add(w, a, b), ir.compute(Shape::new(Function::Carry, w), [a, b, 0.into()]));
            ir.select(w, over, mask(w), sum)
        }),
        (&[Psubusb, Vpsubusb, Psubusw, Vpsubusw], |ir, w, a, b| {
            let (difference, under) = (ir.sub(w, a, b), ir.below(w, a, b));
            ir.select(w, under, 0, difference)
        }),
        (&[Pavgb, Vpavgb, Pavgw, Vpavgw], |ir, w, a, b| {
            let operands = [ir.zext(w, a), ir.zext(w, b), 1.into()];
            let sum = ir.compute(Shape::new(Function::Add, 32), operands);
            ir.shr(32, sum, 1)
        }),
        (&[NO, NO, Pmullw, Vpmullw, Pmulld, Vpmulld, NO, Vpmullq], |ir, w, a, b| {
            multiply(ir, Function::Mul, w, a, b)
        }),
        (&[NO, NO, Pmulhuw, Vpmulhuw], |ir, w, a, b| multiply(ir, Function::MulHigh, w, a, b)),
        (&[NO, NO, Pmulhw, Vpmulhw], |ir, w, a, b| multiply(ir, Function::MulHighSigned, w, a, b)),
        (&[NO, NO, NO, NO, NO, NO, Pmuludq, Vpmuludq], |ir, w, a, b| {
            let (a, b) = (ir.zext(32, a), ir.zext(32, b));
            multiply(ir, Function::Mul, w, a, b)
        }),
        (&[NO, NO, NO, NO, NO, NO, Pmuldq, Vpmuldq], |ir, w, a, b| {
            let (a, b) = (ir.sext(32, w, a), ir.sext(32, w, b));
            multiply(ir, Function::Mul, w, a, b)
        }),
        (&[NO, NO, NO, NO, Pmaddwd, Vpmaddwd], |ir, w, a, b| {
            let [low, high] = [0, 16].map(|place| {
                let [a, b] = [a, b].map(|whole| {
                    let half = ir.extract(whole, place, 16);
                    ir.sext(16, w, half)
                });
                multiply(ir, Function::Mul, w, a, b)
            });
            ir.add(w, low, high)
        }),
        (&[NO, NO, NO, NO, NO, NO, Psadbw, Vpsadbw], |ir, _, a, b| {
            (0..64).step_by(8).fold(0.into(), |sum, place| {
                let [a, b] = [a, b].map(|lane| ir.extract(lane, place, 8));
                let [high, low] =
                    [true, false].map(|greater| extreme(ir, Function::Below, greater, 8, a, b));
                let distance = ir.sub(8, high, low);
                ir.add(16, sum, distance)
            })
        }),
        (&[Pminub, Vpminub, Pminuw, Vpminuw, Pminud, Vpminud, NO, Vpminuq], |ir, w, a, b| {
            extreme(ir, Function::Below, false, w, a, b)
        }),
        (&[Pmaxub, Vpmaxub, Pmaxuw, Vpmaxuw, Pmaxud, Vpmaxud, NO, Vpmaxuq], |ir, w, a, b| {
            extreme(ir, Function::Below, true, w, a, b)
        }),
        (&[Pminsb, Vpminsb, Pminsw, Vpminsw, Pminsd, Vpminsd, NO, Vpminsq], |ir, w, a, b| {
            extreme(ir, Function::Less, false, w, a, b)
        }),
        (&[Pmaxsb, Vpmaxsb, Pmaxsw, Vpmaxsw, Pmaxsd, Vpmaxsd, NO, Vpmaxsq], |ir, w, a, b| {
            extreme(ir, Function::Less, true, w, a, b)
        }),
        (&[NO, NO, NO, Vpsllvw, NO, Vpsllvd, NO, Vpsllvq], |ir, w, a, b| ir.shl(w, a, b)),
        (&[NO, NO, NO, Vpsrlvw, NO, Vpsrlvd, NO, Vpsrlvq], |ir, w, a, b| ir.shr(w, a, b)),
        (&[NO, NO, NO, Vpsravw, NO, Vpsravd, NO, Vpsravq], |ir, w, a, b| ir.sar(w, a, b)),
        (&[NO, NO, NO, NO, NO, Vprolvd, NO, Vprolvq], |ir, w, a, b| ir.rol(w, a, b)),
        (&[NO, NO, NO, NO, NO, Vprorvd, NO, Vprorvq], rotate_right),
    ];
    FAMILIES.iter().find_map(|(family, rule)| Some((width_in(mnemonic, family)?, *rule)))
}

fn rotate_right(ir: &mut Builder, width: u8, value: Value, count: Value) -> Value {
    let back = ir.sub(8, 0, count);
    ir.rol(width, value, back)
}

/// Shifts of every element by one count.
fn shift(mnemonic: Mnemonic) -> Option<(u8, Rule)> {
    use Mnemonic::*;
    const NO: Mnemonic = INVALID;
    const FAMILIES: &[(&[Mnemonic], Rule)] = &[
        (&[NO, NO, Psllw, Vpsllw, Pslld, Vpslld, Psllq, Vpsllq], |ir, w, a, b| ir.shl(w, a, b)),
        (&[NO, NO, Psrlw, Vpsrlw, Psrld, Vpsrld, Psrlq, Vpsrlq], |ir, w, a, b| ir.shr(w, a, b)),
        (&[NO, NO, Psraw, Vpsraw, Psrad, Vpsrad, NO, Vpsraq], |ir, w, a, b| ir.sar(w, a, b)),
        (&[NO, NO, NO, NO, NO, Vprold, NO, Vprolq], |ir, w, a, b| ir.rol(w, a, b)),
        (&[NO, NO, NO, NO, NO, Vprord, NO, Vprorq], rotate_right),
    ];
    FAMILIES.iter().find_map(|(family, rule)| Some((width_in(mnemonic, family)?, *rule)))
}

/// Comparisons, each giving a bit. Those by a predicate give "less", and the immediate does the rest.
fn comparison(mnemonic: Mnemonic) -> Option<(u8, Rule)> {
    use Mnemonic::*;
    const NO: Mnemonic = INVALID;
    const FAMILIES: &[(&[Mnemonic], Rule)] = &[
        (
            &[Pcmpeqb, Vpcmpeqb, Pcmpeqw, Vpcmpeqw, Pcmpeqd, Vpcmpeqd, Pcmpeqq, Vpcmpeqq],
            |ir, w, a, b| ir.equal(w, a, b),
        ),
        (
            &[Pcmpgtb, Vpcmpgtb, Pcmpgtw, Vpcmpgtw, Pcmpgtd, Vpcmpgtd, Pcmpgtq, Vpcmpgtq],
            |ir, w, a, b| ir.less(w, b, a),
        ),
        (&[NO, Vpcmpb, NO, Vpcmpw, NO, Vpcmpd, NO, Vpcmpq], |ir, w, a, b| ir.less(w, a, b)),
        (&[NO, Vpcmpub, NO, Vpcmpuw, NO, Vpcmpud, NO, Vpcmpuq], |ir, w, a, b| ir.below(w, a, b)),
        (&[NO, Vptestmb, NO, Vptestmw, NO, Vptestmd, NO, Vptestmq], |ir, w, a, b| {
            let common = ir.and(w, a, b);
            ir.below(w, 0, common)
        }),
        (&[NO, Vptestnmb, NO, Vptestnmw, NO, Vptestnmd, NO, Vptestnmq], |ir, w, a, b| {
            let common = ir.and(w, a, b);
            ir.equal(w, common, 0)
        }),
    ];
    FAMILIES.iter().find_map(|(family, rule)| Some((width_in(mnemonic, family)?, *rule)))
}

pub(super) fn and_not(ir: &mut Builder, width: u8, a: Value, b: Value) -> Value {
    if a == b {
        return 0.into();
    }
    let inverted = ir.not(width, a);
    ir.and(width, inverted, b)
}

fn logic(mnemonic: Mnemonic) -> Option<Rule> {
    use Mnemonic::*;
    Some(match mnemonic {
        Pand | Vpand | Vpandd | Vpandq | Andps | Andpd | Vandps | Vandpd => {
            |ir, w, a, b| ir.and(w, a, b)
        }
        Pandn | Vpandn | Vpandnd | Vpandnq | Andnps | Andnpd | Vandnps | Vandnpd => and_not,
        Por | Vpor | Vpord | Vporq | Orps | Orpd | Vorps | Vorpd => |ir, w, a, b| ir.or(w, a, b),
        Pxor | Vpxor | Vpxord | Vpxorq | Xorps | Xorpd | Vxorps | Vxorpd => {
            |ir, w, a, b| ir.xor(w, a, b)
        }
        _ => return None,
    })
}

/// The function of `inputs`, the first of them most significant, whose truth table is `table`.
fn truth_table(ir: &mut Builder, table: u64, inputs: &[Value]) -> Value {
    let Some((first, rest)) = inputs.split_first() else {
        return (table & 1).wrapping_neg().into();
    };
    let half = 1u8 << rest.len();
    let (low, high) = (table & mask(half), table >> half & mask(half));
    let clear = truth_table(ir, low, rest);
    if low == high {
        return clear;
    }
    if low == !high & mask(half) {
        return ir.xor(64, *first, clear);
    }
    let set = truth_table(ir, high, rest);
    let (when_set, when_clear) = (ir.and(64, *first, set), and_not(ir, 64, *first, clear));
    ir.or(64, when_set, when_clear)
}

impl Lifter<'_> {
    fn zip(&mut self, width: u8, rule: Rule) -> Elements {
        let (a, b) = self.pair(self.first_source(), width);
        a.into_iter().zip(b).map(|(a, b)| rule(self.ir, width, a, b)).collect()
    }

    /// The width that bitwise instructions work in: only a write mask tells elements apart.
    fn bitwise_width(&self) -> u8 {
        let element = || self.instruction.code().op_code().memory_size().element_size() as u8 * 8;
        self.write_mask().map_or(64, |_| element())
    }

    pub(super) fn elementwise(&mut self) -> Option<()> {
        use Mnemonic::*;
        let mnemonic = self.instruction.mnemonic();
        let first = self.first_source();
        if let Some(rule) = logic(mnemonic) {
            let width = self.bitwise_width();
            let result = self.zip(width, rule);
            return self.finish_with(&result, width);
        }
        if let Some((width, rule)) = arithmetic(mnemonic) {
            let result = self.zip(width, rule);
            return self.finish_with(&result, width);
        }
        if let Some((width, rule)) = shift(mnemonic) {
            let source = self.masked_elements(first, width);
            let count = self.immediate().map_or_else(
                || {
                    let count = self.elements(first + 1, 64)[0];
                    extreme(self.ir, Function::Below, false, 64, count, 64.into())
                },
                Value::Constant,
            );
            let result: Elements =
                source.into_iter().map(|element| rule(self.ir, width, element, count)).collect();
            return self.finish_with(&result, width);
        }
        if let Some((width, rule)) = comparison(mnemonic) {
            return self.compare(width, rule);
        }
        if let Some(width) =
            width_in(mnemonic, &[Pabsb, Vpabsb, Pabsw, Vpabsw, Pabsd, Vpabsd, INVALID, Vpabsq])
        {
            let mut result = self.masked_elements(1, width);
            for element in &mut result {
                let (negative, negated) =
                    (self.ir.bit(*element, width - 1), self.ir.sub(width, 0, *element));
                *element = self.ir.select(width, negative, negated, *element);
            }
            return self.finish_with(&result, width);
        }
        match mnemonic {
            Vpternlogd | Vpternlogq => {
                let (table, width) = (self.immediate()?, self.bitwise_width());
                let (a, (b, c)) = (self.elements(0, width), self.pair(1, width));
                let result: Elements = (0..a.len())
                    .map(|n| truth_table(self.ir, table, &[a[n], b[n], c[n]]))
                    .collect();
                self.finish_with(&result, width)
            }
            Ptest | Vptest => self.test_bits(u64::MAX),
            Vtestps => self.test_bits(1 << 63 | 1 << 31),
            Vtestpd => self.test_bits(1 << 63),
            _ => None,
        }
    }

    fn compare(&mut self, width: u8, rule: Rule) -> Option<()> {
        let (a, b) = self.pair(self.first_source(), width);
        let predicate = self.immediate();
        let compare = |(a, b)| {
            let Some(predicate) = predicate else { return rule(self.ir, width, a, b) };
            let bit = match predicate & 3 {
                0 => self.ir.equal(width, a, b),
                1 => rule(self.ir, width, a, b),
                2 => {
                    let greater = rule(self.ir, width, b, a);
                    self.ir.not(1, greater)
                }
                _ => 0.into(),
            };
            self.ir.xor(1, bit, predicate >> 2 & 1)
        };
        let bits: Elements = a.into_iter().zip(b).map(compare).collect();
        if self.instruction.op0_register().is_k() {
            return self.finish_bits(&bits);
        }
        let result: Elements = bits.into_iter().map(|bit| self.ir.sext(1, width, bit)).collect();
        self.finish_with(&result, width)
    }

    fn test_bits(&mut self, tested: u64) -> Option<()> {
        let (a, b) = self.pair(0, 64);
        self.test_flags(&a, &b, tested);
        Some(())
    }

    /// The zero flag for `a & b` and the carry flag for `!a & b`, over the bits `tested` of each lane.
    pub(super) fn test_flags(&mut self, a: &[Value], b: &[Value], tested: u64) {
        let rules: [(_, Rule); 2] = [(ZF, |ir, w, a, b| ir.and(w, a, b)), (CF, and_not)];
        for (flag, rule) in rules {
            self.flag(flag, |ir| {
                let any = a.iter().zip(b).fold(0.into(), |any: Value, (a, b)| {
                    let lane = rule(ir, 64, *a, *b);
                    ir.or(64, any, lane)
                });
                let any = ir.and(64, any, tested);
                ir.equal(64, any, 0)
            });
        }
        self.clear_flags([PF, AF, SF, OF]);
    }
}
