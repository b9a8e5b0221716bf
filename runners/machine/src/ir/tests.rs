//! Dependence and intervals are sound against values, for every function.

use super::*;

pub(crate) const FUNCTIONS: [Function; 27] = {
    use Function::*;
    [
        Move,
        SignExtend,
        Extract,
        Deposit,
        Add,
        Sub,
        Carry,
        Below,
        Less,
        Equal,
        And,
        Or,
        Xor,
        ShiftLeft,
        ShiftRight,
        ShiftRightSigned,
        RotateLeft,
        Mul,
        MulHigh,
        MulHighSigned,
        Quotient,
        Remainder,
        Select,
        CountOnes,
        LeadingZeros,
        TrailingZeros,
        SwapBytes,
    ]
};

/// A word with runs of equal bits, as carries and comparisons need.
pub(crate) fn word(rng: &mut fastrand::Rng) -> u64 {
    match rng.u8(..8) {
        0 => 0,
        1 => u64::MAX,
        2 => rng.u64(..70),
        3 => 1 << rng.u8(..64),
        4 => mask(rng.u8(1..=64)) << rng.u8(..64),
        5 => rng.u64(..) >> rng.u8(..64),
        6 => !(rng.u64(..) >> rng.u8(..64)),
        _ => rng.u64(..),
    }
}

pub(crate) fn shape(function: Function, rng: &mut fastrand::Rng) -> Shape {
    let width = 8 << rng.u8(..4);
    let position = match function {
        Function::SignExtend => rng.u8(1..=width),
        Function::Extract | Function::Deposit => rng.u8(..=64 - width),
        _ => 0,
    };
    Shape { function, width, position }
}

#[test]
fn a_colour_changes_only_the_bits_that_it_reaches() {
    let mut rng = fastrand::Rng::with_seed(1);
    for function in FUNCTIONS {
        for _ in 0..20_000 {
            let shape = shape(function, &mut rng);
            let mut words = || [(); 3].map(|()| word(&mut rng));
            let (values, colour, other, first, second) =
                (words(), words(), words(), words(), words());
            let known =
                [0, 1, 2].map(|i| Known { value: values[i], unknown: colour[i] | other[i] });
            let [reached] = spread(shape, known, [colour]);
            let one = [0, 1, 2].map(|i| values[i] ^ first[i] & known[i].unknown);
            let two = [0, 1, 2].map(|i| one[i] ^ second[i] & colour[i]);
            let changed = evaluate(shape, one) ^ evaluate(shape, two);
            assert_eq!(changed & !reached, 0, "{shape:?} {known:x?} {colour:x?} {one:x?} {two:x?}");
        }
    }
}

#[test]
fn a_result_lies_in_its_range() {
    let mut rng = fastrand::Rng::with_seed(2);
    for function in FUNCTIONS {
        for _ in 0..20_000 {
            let shape = shape(function, &mut rng);
            let ranges = [(); 3].map(|()| {
                let low = word(&mut rng);
                Range::new(low, low.saturating_add(word(&mut rng) >> rng.u8(..64)))
            });
            let values = ranges.map(|r| [r.low, r.high, rng.u64(r.low..=r.high)][rng.usize(..3)]);
            let range = Range::of(shape, ranges);
            assert!(range.contains(evaluate(shape, values)), "{shape:?} {ranges:x?} {values:x?}");
        }
    }
}

#[test]
fn carries_stop_where_they_are_known() {
    let known = [
        Known { value: 0x500, unknown: 0xff_0000_00ff },
        Known { value: 1, unknown: 0 },
        Known::default(),
    ];
    let reached = spread(Shape::new(Function::Add, 64), known, [[0xff, 0, 0], [0xff << 32, 0, 0]]);
    assert_eq!(reached, [0x3ff, 0xff << 32]);
}
