//! The IR read as dependence: which bits of a result a colour reaches.

use super::{Function, Shape, evaluate, fill_down, mask, signed};

/// What is known of an operand in every run: the bits of `value` outside `unknown`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Known {
    pub value: u64,
    pub unknown: u64,
}

impl Known {
    pub fn min(self) -> u64 {
        self.value & !self.unknown
    }

    pub fn max(self) -> u64 {
        self.value | self.unknown
    }

    fn cut(self, bits: u64) -> Self {
        Self { value: self.value & bits, unknown: self.unknown & bits }
    }

    fn flip(self, bits: u64) -> Self {
        Self { value: self.value ^ bits, ..self }
    }
}

/// Every bit from the lowest set bit of `bits` up.
#[inline(always)]
fn fill_up(bits: u64) -> u64 {
    bits | bits.wrapping_neg()
}

/// `reach` if any of `bits` is set.
#[inline(always)]
fn if_any(bits: u64, reach: u64) -> u64 {
    if bits == 0 { 0 } else { reach }
}

/// For each colour, the bits of the result that can change when only that colour's bits do.
///
/// `colours` holds each colour's bits in the three operands. They must be among the unknown bits, which
/// may have any value.
#[inline(always)]
pub fn spread<const N: usize>(shape: Shape, known: [Known; 3], colours: [[u64; 3]; N]) -> [u64; N] {
    let Shape { function, width, .. } = shape;
    let all = mask(width);
    let [a, b, c] = [known[0].cut(all), known[1].cut(all), known[2].cut(1)];
    // A macro, so that every arm is inlined into the interpreter.
    macro_rules! each {
        (|$a:pat_param, $b:pat_param, $c:pat_param| $body:expr) => {{
            let mut reached = [0; N];
            for (reached, [x, y, z]) in reached.iter_mut().zip(colours) {
                let ($a, $b, $c) = (x & all, y & all, z & 1);
                *reached = $body & all;
            }
            reached
        }};
    }
    let at = |x, y, z| evaluate(shape, [x, y, z]);
    match function {
        Function::Move | Function::SignExtend | Function::Extract | Function::SwapBytes => {
            colours.map(|[x, ..]| at(x, 0, 0))
        }
        Function::Deposit => colours.map(|[x, y, _]| at(x, y, 0)),
        Function::Xor => each!(|x, y, _| x | y),
        Function::And => each!(|x, y, _| x & b.max() | y & a.max()),
        Function::Or => each!(|x, y, _| x & !b.min() | y & !a.min()),
        Function::Add | Function::Sub => {
            let (b, c) = if function == Function::Sub { (b.flip(all), c.flip(1)) } else { (b, c) };
            let carries = |x: u64, y: u64, z: u64| x.wrapping_add(y).wrapping_add(z) ^ x ^ y;
            let open = carries(a.min(), b.min(), c.min()) ^ carries(a.max(), b.max(), c.max());
            // A colour climbs from bit to bit for as long as the carries are unknown.
            each!(|x, y, z| {
                let first = ((x | y) << 1 | z) & open;
                x | y | first | (open.wrapping_add(first) ^ open) & open
            })
        }
        Function::Carry => {
            let open = at(a.min(), b.min(), c.min()) ^ at(a.max(), b.max(), c.max());
            each!(|x, y, z| if_any(x | y | z, open))
        }
        Function::Below | Function::Less => {
            let sign = if function == Function::Less { 1 << (width - 1) } else { 0 };
            let (a, b) = (a.flip(sign), b.flip(sign));
            let below = |x, y, z| evaluate(Shape::new(Function::Below, width), [x, y, z]);
            let c = c.cut(u64::from(sign == 0));
            let open = below(a.min(), b.max(), c.max()) ^ below(a.max(), b.min(), c.min());
            each!(|x, y, z| if_any(x | y | z, open))
        }
        Function::Equal => {
            let open = u64::from((a.value ^ b.value) & !(a.unknown | b.unknown) == 0);
            each!(|x, y, _| if_any(x | y, open))
        }
        Function::ShiftLeft
        | Function::ShiftRight
        | Function::ShiftRightSigned
        | Function::RotateLeft => {
            if b.unknown == 0 {
                return each!(|x, _, _| at(x, b.value, 0));
            }
            let reach = |bits: u64| match function {
                Function::ShiftLeft => fill_up(at(bits, b.min(), 0)),
                Function::RotateLeft => if_any(bits, all),
                _ => fill_down(at(bits, b.min(), 0)),
            };
            each!(|x, y, _| reach(x) | if_any(y, reach(a.max())))
        }
        Function::Mul => {
            let top = a.max().checked_mul(b.max()).map_or(all, fill_down);
            let from = |x: u64, other: Known| x.unbounded_shl(other.max().trailing_zeros());
            each!(|x, y, _| fill_up(from(x, b) | from(y, a)) & top)
        }
        Function::MulHigh => {
            let open = fill_down(at(a.min(), b.min(), 0) ^ at(a.max(), b.max(), 0));
            each!(|x, y, _| if_any(x | y, open))
        }
        Function::MulHighSigned => {
            let open = if signed(a.max() | b.max(), width) < 0 {
                all
            } else {
                fill_down(at(a.min(), b.min(), 0) ^ at(a.max(), b.max(), 0))
            };
            each!(|x, y, _| if_any(x | y, open))
        }
        Function::Quotient | Function::Remainder => {
            let open = match function {
                _ if b.min() == 0 => all,
                Function::Remainder => fill_down(b.max() - 1),
                _ if known[2].max() & all == 0 => fill_down(a.max() / b.min()),
                _ => all,
            };
            colours.map(|[x, y, z]| if_any((x | y | z) & all, open))
        }
        Function::Select if c.unknown == 0 => each!(|x, y, _| if c.value == 1 { x } else { y }),
        Function::Select => {
            let differing = a.unknown | b.unknown | a.value ^ b.value;
            each!(|x, y, z| x | y | if_any(z, differing))
        }
        Function::CountOnes | Function::LeadingZeros | Function::TrailingZeros => {
            // Each is monotonic in every bit, so the extremes bound it.
            let open = fill_down(at(a.min(), 0, 0) ^ at(a.max(), 0, 0));
            each!(|x, _, _| if_any(x, open))
        }
        Function::Digest => colours.map(|[x, y, _]| if_any((x | y) & all, u64::MAX)),
        Function::Opaque => colours.map(|[_, y, _]| if_any(y, all)),
    }
}
