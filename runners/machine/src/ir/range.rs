//! The IR read as unsigned intervals.

use super::{Function, Known, Shape, evaluate, fill_down, mask};

/// The values from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    pub low: u64,
    pub high: u64,
}

impl Range {
    pub const fn new(low: u64, high: u64) -> Self {
        Self { low, high }
    }

    pub const fn exactly(value: u64) -> Self {
        Self::new(value, value)
    }

    pub const fn full(width: u8) -> Self {
        Self::new(0, mask(width))
    }

    pub fn contains(self, value: u64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    /// The values in both. The two must share one.
    pub fn meet(self, other: Self) -> Self {
        Self::new(self.low.max(other.low), self.high.min(other.high))
    }

    pub fn join(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// The bits that are not the same in all of the values.
    pub fn varying_bits(self) -> u64 {
        fill_down(self.low ^ self.high)
    }

    /// The range of the low `width` bits.
    pub fn cut(self, width: u8) -> Self {
        Self::wrapped(self.low.into(), self.high.into(), width)
    }

    /// The range of `self + amount`, wrapping.
    pub fn offset(self, amount: u64) -> Self {
        Self::of(Shape::new(Function::Add, 64), [self, Self::exactly(amount), Self::exactly(0)])
    }

    fn wrapped(low: i128, high: i128, width: u8) -> Self {
        if low >> width == high >> width {
            Self::new(low as u64 & mask(width), high as u64 & mask(width))
        } else {
            Self::full(width)
        }
    }

    /// A range that holds the result of a function for all operands in these ranges.
    pub fn of(shape: Shape, operands: [Self; 3]) -> Self {
        let Shape { function, width, position } = shape;
        let [wa, wb, wc] = shape.operand_widths();
        let [a, b, c] = [operands[0].cut(wa), operands[1].cut(wb), operands[2].cut(wc)];
        let at = |x, y, z| evaluate(shape, [x, y, z]);
        let rising = || Self::new(at(a.low, b.low, c.low), at(a.high, b.high, c.high));
        let wide = i128::from;
        let positive = |range: Self, width: u8| range.high >> (width - 1) == 0;
        let one_sign = |range: Self, width: u8| (range.low ^ range.high) >> (width - 1) == 0;
        let product = |factor: Self| match u128::from(a.high) * u128::from(factor.high) {
            high if high <= mask(width).into() => Self::new(a.low * factor.low, high as u64),
            _ => Self::full(width),
        };
        if function != Function::Opaque && [a, b, c].iter().all(|range| range.low == range.high) {
            return rising();
        }
        match function {
            Function::Move => a,
            Function::Extract | Function::Carry | Function::MulHigh => rising(),
            Function::SignExtend if one_sign(a, position) => rising(),
            Function::Deposit if a.low == a.high || a.high >> position == 0 => rising(),
            Function::Add => Self::wrapped(
                wide(a.low) + wide(b.low) + wide(c.low),
                wide(a.high) + wide(b.high) + wide(c.high),
                width,
            ),
            Function::Sub => Self::wrapped(
                wide(a.low) - wide(b.high) - wide(c.high),
                wide(a.high) - wide(b.low) - wide(c.low),
                width,
            ),
            Function::Below => Self::new(at(a.high, b.low, c.low), at(a.low, b.high, c.high)),
            Function::Less if one_sign(a, width) && one_sign(b, width) => {
                Self::new(at(a.high, b.low, 0), at(a.low, b.high, 0))
            }
            Function::Equal if a.high < b.low || b.high < a.low => Self::exactly(0),
            Function::And if b.low == b.high && fill_down(a.high) & !b.low == 0 => a,
            Function::And => Self::new(0, a.high.min(b.high)),
            Function::Or | Function::Xor => Self::new(
                if function == Function::Or { a.low.max(b.low) } else { 0 },
                fill_down(a.high | b.high).min(a.high.saturating_add(b.high)),
            ),
            Function::ShiftLeft if b.high < 64 => product(Self::new(1 << b.low, 1 << b.high)),
            Function::ShiftRight => Self::new(at(a.low, b.high, 0), at(a.high, b.low, 0)),
            Function::ShiftRightSigned if positive(a, width) => {
                Self::new(at(a.low, b.high, 0), at(a.high, b.low, 0))
            }
            Function::Mul => product(b),
            Function::Quotient if c.high == 0 && b.low > 0 => {
                Self::new(a.low / b.high, a.high / b.low)
            }
            Function::Remainder if b.low > 0 => Self::new(0, b.high - 1),
            Function::Select if c.low == 1 => a,
            Function::Select if c.high == 0 => b,
            Function::Select => a.join(b),
            Function::CountOnes | Function::TrailingZeros => Self::new(0, width.into()).cut(width),
            Function::LeadingZeros => Self::new(at(a.high, 0, 0), at(a.low, 0, 0)),
            _ => Self::full(shape.result_width()),
        }
    }
}

impl From<Known> for Range {
    fn from(known: Known) -> Self {
        Self::new(known.min(), known.max())
    }
}
