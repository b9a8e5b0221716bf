//! Numbers of observations, however large.

use std::fmt;

/// `mantissa * 2^shift`: exact up to 128 significant bits, and rounded to the safe side past them.
///
/// Unless `shift` is 0, the mantissa's top bit is set, so the derived order is that of the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Count {
    shift: u64,
    mantissa: u128,
}

impl Count {
    pub const ZERO: Self = Self { shift: 0, mantissa: 0 };
    pub const ONE: Self = Self { shift: 0, mantissa: 1 };

    pub fn power_of_two(bits: u64) -> Self {
        Self { shift: bits.saturating_sub(127), mantissa: 1 << bits.min(127) }
    }

    /// The 256-bit number `high:low`, times `2^shift`.
    fn rounded(high: u128, low: u128, shift: u64, up: bool) -> Self {
        let excess = 128 - high.leading_zeros();
        let mantissa = high.unbounded_shl(128 - excess) | low.unbounded_shr(excess);
        let inexact = low.unbounded_shl(128 - excess) != 0;
        let shift = shift.saturating_add(excess.into());
        match mantissa.checked_add((up && inexact).into()) {
            Some(0) => Self::ZERO,
            Some(mantissa) => Self { shift, mantissa },
            None => Self { shift: shift.saturating_add(1), mantissa: 1 << 127 },
        }
    }

    fn product(self, other: Self, up: bool) -> Self {
        let (low, high) = self.mantissa.carrying_mul(other.mantissa, 0);
        Self::rounded(high, low, self.shift.saturating_add(other.shift), up)
    }

    /// The product, rounded up.
    pub fn times(self, other: impl Into<Self>) -> Self {
        self.product(other.into(), true)
    }

    /// The product, rounded down.
    pub fn times_at_least(self, other: impl Into<Self>) -> Self {
        self.product(other.into(), false)
    }

    /// The sum, rounded up.
    pub fn plus(self, other: Self) -> Self {
        let (large, small) = (self.max(other), self.min(other));
        let gap = (large.shift - small.shift).min(128) as u32;
        let part = small.mantissa.unbounded_shr(gap);
        let inexact = part.unbounded_shl(gap) != small.mantissa;
        let (low, high) = large.mantissa.carrying_add(part, inexact);
        Self::rounded(high.into(), low, large.shift, true)
    }

    /// The power, rounded up.
    pub fn power(self, exponent: u64) -> Self {
        (0..u64::BITS - exponent.leading_zeros()).rev().fold(Self::ONE, |result, bit| {
            result.times(result).times(if exponent >> bit & 1 == 1 { self } else { Self::ONE })
        })
    }

    /// The number of ways to choose any number in `sizes` of `items` things, rounded up.
    pub fn subsets(items: u64, sizes: std::ops::RangeInclusive<u64>) -> Self {
        let (mut sum, mut ways) = (Self::ZERO, 1u128);
        for size in 0..=items.min(*sizes.end()) {
            if sizes.contains(&size) {
                sum = sum.plus(Self { shift: 0, mantissa: ways });
            }
            match ways.checked_mul((items - size).into()) {
                Some(more) => ways = more / u128::from(size + 1),
                None => {
                    let by_size = Self::from(items + 1).power(*sizes.end());
                    return Self::power_of_two(items).min(by_size);
                }
            }
        }
        sum
    }

    /// The number, or `u64::MAX` if it is larger.
    pub fn saturated(self) -> u64 {
        self.mantissa.try_into().unwrap_or(u64::MAX)
    }

    fn log2(self, away: fn(f64) -> f64) -> f64 {
        let bits = (self.mantissa.max(1) as f64).log2() + self.shift as f64;
        // A count near a power of two must not pass for it.
        if bits.fract() == 0.0 && self.mantissa.count_ones() > 1 { away(bits) } else { bits }
    }

    pub fn bits_at_most(self) -> f64 {
        self.log2(f64::next_up)
    }

    pub fn bits_at_least(self) -> f64 {
        self.log2(f64::next_down)
    }
}

impl From<u64> for Count {
    fn from(number: u64) -> Self {
        Self { shift: 0, mantissa: number.into() }
    }
}

impl From<u128> for Count {
    fn from(mantissa: u128) -> Self {
        Self { shift: 0, mantissa }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bits_at_most() {
            ..32.0 => write!(f, "{}", self.mantissa),
            bits if bits.fract() == 0.0 => write!(f, "2^{bits}"),
            bits => write!(f, "about 2^{bits:.2}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_counts_are_exact() {
        assert_eq!(Count::from(17u64).power(16), Count::from(17u128.pow(16)));
        assert_eq!(Count::subsets(15, 0..=3), Count::from(576u64));
        assert_eq!(Count::subsets(4, 2..=9).plus(Count::ONE).to_string(), "12");
        assert_eq!(Count::from(2u64).power(300), Count::power_of_two(300));
        assert_eq!(Count::power_of_two(300).times(Count::ZERO), Count::ZERO);
    }

    #[test]
    fn large_counts_round_to_the_safe_side() {
        let (huge, odd) = (Count::power_of_two(300), Count::from(u128::MAX));
        assert!(huge.plus(Count::ONE) > huge && huge.plus(Count::ONE).bits_at_most() > 300.0);
        assert!(odd.times_at_least(odd) < odd.times(odd));
        assert!(odd.times(odd) <= Count::power_of_two(256) && odd.bits_at_least() < 128.0);
        assert_eq!(odd.plus(Count::ONE), Count::power_of_two(128));
        assert_eq!(Count::subsets(1000, 1..=900), Count::power_of_two(1000));
    }
}
