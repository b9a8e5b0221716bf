//! Inputs that are likely to behave otherwise than a given one.

use fastrand::Rng;
use leak_machine::program::{Fill, Input, Leaf};

/// How many lengths, or combinations of lengths, are tried in full.
pub(super) const LENGTHS: usize = 1 << 17;

/// The first input. Public numbers start small, since they are often counts.
pub(super) fn first(leaves: &[Leaf], rng: &mut Rng) -> Input {
    let mut input = Input::random(leaves, rng);
    for leaf in leaves.iter().filter(|leaf| !leaf.secret && leaf.count == 1 && leaf.size > 1) {
        let least = if leaf.low.wrapping_neg() & leaf.all() <= leaf.span { 0 } else { leaf.low };
        leaf.set(&mut input, 0, least.wrapping_add(rng.u128(2..8)));
    }
    input
}

fn flip_a_bit(leaves: &[&Leaf], input: &mut Input, lengths: &[usize], rng: &mut Rng) {
    let Some((leaf, length)) =
        rng.choice(Vec::from_iter(leaves.iter().zip(lengths).filter(|(_, length)| **length > 0)))
    else {
        return;
    };
    let index = [0, length - 1, rng.usize(..*length)][rng.usize(..3)];
    leaf.set(input, index, leaf.get(input, index) ^ 1 << rng.usize(..8 * leaf.size));
}

/// Variant number `number` of the secret leaves, or of the public ones. The others stay as they are.
pub(super) fn vary(
    leaves: &[Leaf],
    base: &Input,
    secret: bool,
    number: u32,
    rng: &mut Rng,
) -> Input {
    let mut input = base.clone();
    let (own, lengths): (Vec<_>, Vec<_>) =
        leaves.iter().zip(&base.lengths).filter(|(leaf, _)| leaf.secret == secret).unzip();
    let highest = |leaf: &Leaf| leaf.low.wrapping_add(leaf.span);
    let seed = match base.fill {
        Fill::Kept(seed) | Fill::Flipped(seed, _) | Fill::Random(seed) => seed,
        Fill::Byte(_) => 0,
    };
    let mut fill = Fill::Random(rng.u64(..));
    match number {
        1 => {
            own.iter().for_each(|leaf| {
                leaf.fill(&mut input, if leaf.is_unrestricted() { 0 } else { leaf.low })
            });
            fill = Fill::Byte(0);
        }
        // Equal to another argument, as a guess is to a tag.
        2 | 8 | 14 => {
            for leaf in &own {
                let others = leaves
                    .iter()
                    .filter(|other| other != leaf && other.size == leaf.size && other.count > 0);
                let likeness =
                    |other: &&Leaf| (other.secret != secret, other.count == leaf.count, rng.u8(..));
                if let Some(other) = others.max_by_key(likeness) {
                    (0..leaf.count).for_each(|index| {
                        let value = other.get(&input, index % other.count);
                        leaf.set(&mut input, index, value);
                    });
                }
            }
            if number > 2 {
                flip_a_bit(&own, &mut input, &lengths, rng);
            }
        }
        3 => {
            own.iter().for_each(|leaf| {
                leaf.fill(
                    &mut input,
                    if leaf.is_unrestricted() { leaf.all() } else { highest(leaf) },
                )
            });
            fill = Fill::Byte(0xff);
        }
        _ if number % 6 == 4 => {
            flip_a_bit(&own, &mut input, &lengths, rng);
            fill = Fill::Flipped(seed, rng.u64(..) >> rng.u8(..64));
        }
        // Short numbers, and arguments that differ in kind.
        _ if number % 6 == 5 => {
            for leaf in &own {
                leaf.randomise(&mut input, rng);
                let kept = rng.usize(..=leaf.count);
                (kept.max(1)..leaf.count).for_each(|index| leaf.set(&mut input, index, 0));
                if leaf.count == 1 {
                    let value = leaf.get(&input, 0) >> rng.usize(..8 * leaf.size);
                    leaf.set(&mut input, 0, value);
                }
            }
        }
        _ => own.iter().for_each(|leaf| leaf.randomise(&mut input, rng)),
    }
    if secret {
        input.fill = fill;
        input.drawn.clear();
    }
    input
}

/// The combinations of lengths to try, the greatest first, and whether that is all of them.
pub(super) fn lengths(leaves: &[Leaf]) -> (Box<dyn Iterator<Item = Vec<usize>>>, bool) {
    let ranges =
        Vec::from_iter(leaves.iter().map(|leaf| (leaf.count, leaf.count - leaf.least + 1)));
    let product =
        ranges.iter().try_fold(1usize, |product, (_, choices)| product.checked_mul(*choices));
    if let Some(product @ ..=LENGTHS) = product {
        let nth = move |mut rest: usize| {
            let digit = |(greatest, choices): &(usize, usize)| {
                let length = greatest - rest % choices;
                rest /= choices;
                length
            };
            ranges.iter().map(digit).collect()
        };
        return (Box::new((0..product).map(nth)), true);
    }
    // Every length of each slice, with the others at their greatest, at their least, and as near as they can be.
    let leaves = leaves.to_vec();
    let slices = Vec::from_iter(
        leaves
            .iter()
            .enumerate()
            .filter(|(_, leaf)| leaf.least < leaf.count)
            .map(|(index, leaf)| (index, leaf.least..=leaf.count)),
    );
    let each = slices
        .into_iter()
        .flat_map(|(index, lengths)| lengths.rev().map(move |length| (index, length)));
    let combine = move |(varied, length): (usize, usize)| {
        [usize::MAX, 0, length].map(|others| {
            let wanted = |index| if index == varied { length } else { others };
            leaves
                .iter()
                .enumerate()
                .map(|(index, leaf)| wanted(index).clamp(leaf.least, leaf.count))
                .collect()
        })
    };
    (Box::new(each.flat_map(combine)), false)
}
