//! Tries the secrets of one slice, and notes which values of each byte go with which observation.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::cache::Watcher;
use crate::lower::Oracle;
use crate::setting::Work;
use crate::space::{Digit, combinations, set_combination};

/// How many secrets that give the observation are kept, to be changed into more.
const POOL: usize = 256;

/// A set of values of one byte.
#[derive(Clone, Copy, Default)]
pub struct ByteSet([u64; 4]);

impl ByteSet {
    fn insert(&mut self, value: u8) {
        self.0[usize::from(value / 64)] |= 1 << (value % 64);
    }

    pub fn contains(self, value: u8) -> bool {
        self.0[usize::from(value / 64)] >> (value % 64) & 1 == 1
    }
}

/// Some secrets.
#[derive(Clone, Default)]
pub struct Secrets {
    /// How many of them were come upon without bias.
    pub count: u64,
    /// The values of each of the survey's bytes.
    pub values: Vec<ByteSet>,
}

impl Secrets {
    fn add(&mut self, bytes: &[(usize, u8)], point: &[u8], is_fair: bool) {
        self.count += u64::from(is_fair);
        self.values.resize(bytes.len(), ByteSet::default());
        self.values
            .iter_mut()
            .zip(bytes)
            .for_each(|(set, (offset, mask))| set.insert(point[*offset] & mask));
    }

    pub fn extend(&mut self, other: &Self) {
        self.count += other.count;
        self.values.resize(other.values.len().max(self.values.len()), ByteSet::default());
        for (own, other) in self.values.iter_mut().zip(&other.values) {
            own.0 = std::array::from_fn(|word| own.0[word] | other.0[word]);
        }
    }
}

pub struct Survey {
    /// The bytes that its digits lie in, with their bits there.
    pub bytes: Vec<(usize, u8)>,
    /// log2 of the number of its secrets.
    pub bits: f64,
    /// Whether every secret was tried, and not a sample.
    pub is_complete: bool,
    /// Those that `assume` keeps.
    pub kept: Secrets,
    /// Those that give each observation of interest.
    pub by_digest: BTreeMap<u128, Secrets>,
}

impl Survey {
    /// Keeps the observation `wanted`, or without one, all. The other digits stay as in `start`.
    pub fn new(
        oracle: &mut dyn Oracle,
        watcher: &mut Watcher,
        digits: &[Digit],
        start: &[u8],
        wanted: Option<u128>,
        work: [&mut Work; 2],
    ) -> Self {
        let mut masks = BTreeMap::<usize, u8>::new();
        digits
            .iter()
            .flat_map(|digit| digit.masks())
            .for_each(|(offset, mask)| *masks.entry(offset).or_default() |= mask);
        let (secrets, cost, [enumeration, sampling]) =
            (combinations(digits), oracle.cost() + 2 * masks.len() as u64, work);
        let is_complete = enumeration.afford(secrets.saturated().saturating_mul(cost));
        let (kept, by_digest) = Default::default();
        let mut survey = Self {
            bytes: masks.into_iter().collect(),
            bits: secrets.bits_at_most(),
            is_complete,
            kept,
            by_digest,
        };
        // Says whether the point gives an observation of interest.
        let mut attempt = |point: &[u8], is_fair| {
            watcher.begin();
            let digest = oracle.run(point, watcher).then(|| watcher.finish().digest);
            digest.iter().for_each(|_| survey.kept.add(&survey.bytes, point, is_fair));
            let digest = digest.filter(|digest| wanted.is_none_or(|wanted| wanted == *digest));
            digest
                .inspect(|digest| {
                    survey.by_digest.entry(*digest).or_default().add(&survey.bytes, point, is_fair)
                })
                .is_some()
        };
        let mut point = start.to_vec();
        if is_complete {
            for number in 0..secrets.saturated() {
                set_combination(digits, &mut point, number);
                attempt(&point, true);
            }
            return survey;
        }
        let (mut rng, mut pool) =
            (Rng::with_seed(0), Vec::from_iter(attempt(start, false).then(|| start.to_vec())));
        while !digits.is_empty() && sampling.spend(cost + point.len() as u64 / 16) {
            let parent = rng.choice(&pool).filter(|_| rng.bool());
            match parent {
                Some(parent) => {
                    point.clone_from(parent);
                    digits[rng.usize(..digits.len())].randomise(&mut point, &mut rng);
                }
                None => digits.iter().for_each(|digit| digit.randomise(&mut point, &mut rng)),
            }
            if attempt(&point, parent.is_none()) {
                pool.truncate(POOL - 1);
                pool.push(point.clone());
                let (last, other) = (pool.len() - 1, rng.usize(..pool.len()));
                pool.swap(last, other);
            }
        }
        survey
    }

    /// The secrets that give any of some observations.
    pub fn giving(&self, is_wanted: impl Fn(u128) -> bool) -> Secrets {
        let mut all = Secrets::default();
        self.by_digest
            .iter()
            .filter(|(digest, _)| is_wanted(**digest))
            .for_each(|(_, secrets)| all.extend(secrets));
        all
    }
}
