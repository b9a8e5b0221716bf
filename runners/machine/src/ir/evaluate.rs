//! The IR read as values.

use super::{Function, Shape, mask, signed};

/// The result of a function on concrete operands.
#[inline(always)]
pub fn evaluate(shape: Shape, [whole, b, c]: [u64; 3]) -> u64 {
    let Shape { function, width, position } = shape;
    let all = mask(width);
    let (a, b) = (whole & all, b & all);
    let (bits, bit) = (u64::from(width), c & 1);
    let wide = |high: u64| u128::from(high & all) << width | u128::from(a);
    let result = match function {
        Function::Move | Function::Opaque => a,
        Function::SignExtend => signed(a, position) as u64,
        Function::Extract => whole >> position,
        Function::Deposit => return whole & !(all << position) | b << position,
        Function::Add => a.wrapping_add(b).wrapping_add(bit),
        Function::Sub => a.wrapping_sub(b).wrapping_sub(bit),
        Function::Carry => ((u128::from(a) + u128::from(b) + u128::from(bit)) >> width) as u64,
        Function::Below => u64::from(u128::from(a) < u128::from(b) + u128::from(bit)),
        Function::Less => u64::from(signed(a, width) < signed(b, width)),
        Function::Equal => u64::from(a == b),
        Function::And => a & b,
        Function::Or => a | b,
        Function::Xor => a ^ b,
        Function::ShiftLeft => a.unbounded_shl(b.min(64) as u32),
        Function::ShiftRight => a.unbounded_shr(b.min(64) as u32),
        Function::ShiftRightSigned => (signed(a, width) >> b.min(63)) as u64,
        Function::RotateLeft => {
            let count = (b & (bits - 1)) as u32;
            a << count | a.unbounded_shr(u32::from(width) - count)
        }
        Function::Mul => a.wrapping_mul(b),
        Function::MulHigh => ((u128::from(a) * u128::from(b)) >> width) as u64,
        Function::MulHighSigned => {
            ((i128::from(signed(a, width)) * i128::from(signed(b, width))) >> width) as u64
        }
        Function::Quotient => wide(c).checked_div(b.into()).map_or(all, |q| q as u64),
        Function::Remainder => wide(c).checked_rem(b.into()).map_or(a, |r| r as u64),
        Function::Select => std::hint::select_unpredictable(bit == 1, a, b),
        Function::CountOnes => a.count_ones().into(),
        Function::LeadingZeros => u64::from(a.leading_zeros()) + bits - 64,
        Function::TrailingZeros => u64::from(a.trailing_zeros()).min(bits),
        Function::SwapBytes => a.swap_bytes() >> (64 - width),
        Function::Digest => return scramble(scramble(a) ^ b),
    };
    result & all
}

/// A bijection that mixes every bit into every other.
fn scramble(x: u64) -> u64 {
    let x = (x ^ x >> 32).wrapping_add(0x9e37_79b9_7f4a_7c15).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let x = (x ^ x >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    x ^ x >> 32
}
