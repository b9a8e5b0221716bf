//! The witnesses of a model, from those of its slices.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::{Context, Found, Witnesses};
use crate::count::Count;
use crate::setting::Observer;
use crate::space::Digit;

/// How many combinations are kept to be replayed.
const SAMPLE: usize = 256;

/// Each slice comes with its secret digits. `context` has the public digits and offsets of them all.
pub fn combine(
    observer: Observer,
    context: &Context,
    slices: &[(Vec<Digit>, Found)],
    seed: u64,
) -> Witnesses {
    let point = |choices: &[usize]| {
        let mut point = context.point.clone();
        for ((digits, found), choice) in slices.iter().zip(choices) {
            digits.iter().for_each(|digit| digit.copy(&mut point, &found.witnesses[*choice].0));
        }
        point
    };
    let (count, sample) =
        if observer == Observer::Misses { sums(slices) } else { products(slices, seed) };
    let room = ((64 << 20) / (context.point.len() + 1)).max(2);
    Witnesses {
        count,
        offsets: context.offsets.clone(),
        points: sample.iter().take(room).map(|choices| point(choices)).collect(),
    }
}

fn products(slices: &[(Vec<Digit>, Found)], seed: u64) -> (Count, Vec<Vec<usize>>) {
    let count = slices.iter().fold(Count::ONE, |all, (_, found)| all.times_at_least(found.lower()));
    let sizes = Vec::from_iter(slices.iter().map(|(_, found)| found.witnesses.len()));
    let (mut rng, kept) =
        (Rng::with_seed(seed), sizes.iter().copied().fold(1, usize::saturating_mul));
    let choices = |mut number: usize| {
        Vec::from_iter(sizes.iter().map(|size| match number {
            _ if kept <= SAMPLE || number < 2 => {
                let choice = number % size;
                number /= size;
                choice
            }
            _ => rng.usize(..size),
        }))
    };
    let mut known = BTreeSet::new();
    let sample = (0..kept.min(SAMPLE)).map(choices);
    (count, sample.filter(|choices| known.insert(choices.clone())).collect())
}

fn sums(slices: &[(Vec<Digit>, Found)]) -> (Count, Vec<Vec<usize>>) {
    // After each slice: each total, with the total before it and the witness that adds the rest.
    let mut stages = vec![BTreeMap::from([(0, (0, 0))])];
    for (_, found) in slices {
        let mut totals = BTreeMap::new();
        for total in stages[stages.len() - 1].keys() {
            for (choice, (_, seen)) in found.witnesses.iter().enumerate() {
                totals.entry(total + seen.misses).or_insert((*total, choice));
            }
        }
        stages.push(totals);
    }
    let choices = |mut total: u64| {
        let back = stages[1..].iter().rev().map(|stage| {
            let choice;
            (total, choice) = stage[&total];
            choice
        });
        let mut choices = Vec::from_iter(back);
        choices.reverse();
        choices
    };
    let totals = &stages[slices.len()];
    let first: u64 = slices.iter().map(|(_, found)| found.witnesses[0].1.misses).sum();
    let others =
        totals.keys().filter(|total| **total != first).step_by(totals.len().div_ceil(SAMPLE));
    let sample = [vec![0; slices.len()]].into_iter().chain(others.map(|total| choices(*total)));
    ((totals.len() as u64).into(), sample.collect())
}
