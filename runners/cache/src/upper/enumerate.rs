//! Counts observations by trying every value of the bits that matter.

use std::collections::BTreeSet;

use leak_machine::symbolic::{Kind, Term};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_128;

use crate::cache::{Seen, Watcher};
use crate::count::Count;
use crate::lower::{Context, Evaluator};
use crate::model::Model;
use crate::problem::Problem;
use crate::setting::{Observer, Work};
use crate::space::{Digit, Values, by_secrecy, combinations, set_combination};

/// How many secrets one job evaluates, and how many public inputs are tried before a look at the result.
const JOB: u64 = 1024;
const WAVE: u64 = 256;
/// The most words of evaluated sources, and the most observations, that are held at once.
const ROWS: u64 = 1 << 21;
const HELD: usize = 1 << 23;

/// The worst case of an enumeration.
#[derive(Clone)]
pub struct Worst {
    pub count: u64,
    /// Where it was. If a term was enumerated in place of inputs, no run may reach the count there.
    pub context: Context,
    /// In any case, how many more misses than the fewest a run can have. Unknown if it ended early.
    pub misses: Option<BTreeSet<u64>>,
}

/// The observations in one case.
#[derive(Default)]
pub struct Tally {
    /// Each class and observation, with the number of the first run that gave it.
    first: FxHashMap<(u64, u128), u64>,
}

impl Tally {
    pub fn add(&mut self, seen: Seen, run: u64) {
        self.first.entry((seen.class, seen.digest)).or_insert(run);
    }

    pub fn len(&self) -> usize {
        self.first.len()
    }

    /// For each class, its observations with their runs.
    pub fn classes(&self) -> Vec<Vec<(u128, u64)>> {
        let mut all = Vec::from_iter(self.first.iter().map(|(key, run)| (*key, *run)));
        all.sort_unstable();
        let classes = all.chunk_by(|((a, _), _), ((b, _), _)| a == b);
        classes
            .map(|class| class.iter().map(|((_, digest), run)| (*digest, *run)).collect())
            .collect()
    }
}

struct Enumeration<'a> {
    problem: &'a Problem<'a>,
    evaluator: Evaluator<'a>,
    /// For each source, the bits that the caches see.
    masks: Vec<u64>,
    secret: Vec<Digit>,
    public: Vec<Digit>,
    objects: Vec<usize>,
    start: Context,
}

/// Enumerates the inputs, with the `free` terms in place of what they are made of.
///
/// It ends early once `ceiling` is reached. Nothing if it would take more than `work`.
pub fn enumerate(
    problem: &Problem,
    model: &Model,
    free: impl Fn(Term) -> bool,
    start: &Context,
    ceiling: Count,
    work: &mut Work,
) -> Option<Worst> {
    let mut evaluator = Evaluator::new(problem, model, free);
    work.spend(evaluator.plan.size).then_some(())?;
    let mut start = start.clone();
    let digits = match evaluator.is_exact() {
        true => problem.digits(model, work)?,
        false => free_digits(problem, &mut evaluator, &mut start.point),
    };
    let (secret, public) = by_secrecy(&digits);
    let [secrets, publics] = [&secret, &public].map(|digits| combinations(digits).saturated());
    let cost = evaluator.plan.cost() + 2 * (model.sources.len() + digits.len()) as u64 + 8;
    let objects = problem.objects_of(model);
    let share = work.0 / publics;
    let least = secrets
        .saturating_mul(cost)
        .saturating_add(problem.objects.placements(&objects).saturating_mul(200));
    (least <= share).then_some(())?;

    let masks = problem.roots(model).into_iter().map(|(_, bits)| bits).collect();
    let job = Enumeration { problem, evaluator, masks, secret, public, objects, start };
    let mut worst = Worst { count: 0, context: job.start.clone(), misses: Some(BTreeSet::new()) };
    for wave in (0..publics).step_by(WAVE as usize) {
        // The first goes alone, as it often reaches the ceiling or shows that the rest is too much.
        for numbers in [wave..wave + 1, wave + 1..publics.min(wave + WAVE)] {
            let cases = numbers.into_par_iter().map(|number| {
                let mut left = Work(share - least);
                (job.case(number, secrets, &mut left), share - left.0)
            });
            for (case, spent) in cases.collect::<Vec<_>>() {
                work.spend(spent);
                let case = case?;
                worst
                    .misses
                    .iter_mut()
                    .for_each(|misses| misses.extend(case.misses.iter().flatten()));
                if case.count > worst.count {
                    (worst.count, worst.context) = (case.count, case.context);
                }
            }
            if Count::from(worst.count) >= ceiling && publics > 1 {
                return Some(Worst { misses: None, ..worst });
            }
        }
    }
    Some(worst)
}

/// Digits for every value of every input of a plan. Those that are no variables get cells after `point`.
fn free_digits(problem: &Problem, evaluator: &mut Evaluator, point: &mut Vec<u8>) -> Vec<Digit> {
    let (terms, inputs) = (problem.terms, evaluator.plan.inputs.clone());
    let mut digits = problem.digits_of(inputs.iter().map(|(term, _)| (*term, u64::MAX)));
    for (term, slot) in inputs {
        let (node, offset) = (terms.node(term), point.len());
        if matches!(node.kind, Kind::Variable(_)) {
            continue;
        }
        point.extend(node.value.to_le_bytes());
        evaluator.read_from(slot, offset);
        let (low, span) = (node.range.low.into(), u128::from(node.range.high - node.range.low));
        if (node.secret == 0 || node.public == 0) && span >> node.known().unknown.count_ones() == 0
        {
            digits.push(Digit {
                offset,
                secret: node.secret != 0,
                values: Values::Range { size: 8, low, span },
            });
            continue;
        }
        for (secret, bits) in [(true, node.secret), (false, node.public & !node.secret)] {
            let bytes = (offset..).zip(bits.to_le_bytes()).filter(|(_, mask)| *mask != 0);
            digits.extend(bytes.map(|(offset, mask)| Digit {
                offset,
                secret,
                values: Values::Bits(mask),
            }));
        }
    }
    digits
}

impl Enumeration<'_> {
    /// The worst placement for the public input of this number.
    fn case(&self, public: u64, secrets: u64, work: &mut Work) -> Option<Worst> {
        let (problem, model) = (self.problem, self.evaluator.model);
        let mut context = self.start.clone();
        set_combination(&self.public, &mut context.point, public);
        let placements = problem.objects.placements(&self.objects);
        let offsets = |placement: usize| {
            let mut offsets = self.start.offsets.clone();
            problem.objects.place(&self.objects, placement as u64, &mut offsets);
            offsets
        };
        let mut tallies = Vec::from_iter((0..placements).map(|_| Tally::default()));
        let (mut known, batch) =
            (FxHashSet::default(), (ROWS / self.masks.len().max(1) as u64).max(1));
        let cost = 2 * self.evaluator.steps + 40;
        for first in (0..secrets).step_by(batch as usize) {
            let end = secrets.min(first + batch);
            let jobs = (0..(end - first).div_ceil(JOB) as usize).into_par_iter().map(|job| {
                let from = first + job as u64 * JOB;
                self.rows(&context.point, from..end.min(from + JOB))
            });
            let rows = jobs.collect::<Vec<_>>().into_iter().flatten();
            let rows = Vec::from_iter(rows.filter(|row| known.insert(row.digest)));
            work.afford((rows.len() as u64 * cost).saturating_mul(placements)).then_some(())?;
            tallies.par_iter_mut().enumerate().for_each(|(placement, tally)| {
                let seen = rows.par_chunks(JOB as usize).flat_map_iter(|rows| {
                    let mut watcher =
                        Watcher::new(problem.setting, problem.objects.shifts(&offsets(placement)));
                    rows.iter().filter_map(move |row| {
                        watcher.begin();
                        model
                            .play(&row.values, &mut watcher)
                            .then(|| (watcher.finish(), row.secret))
                    })
                });
                seen.collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|(seen, secret)| tally.add(seen, secret));
            });
            (known.len() + tallies.iter().map(Tally::len).sum::<usize>() <= HELD).then_some(())?;
        }

        let mut worst = Worst { count: 0, context, misses: Some(BTreeSet::new()) };
        for (placement, tally) in tallies.iter().enumerate() {
            for class in tally.classes() {
                if problem.setting.observer == Observer::Misses {
                    let above = class.iter().map(|(misses, _)| (misses - class[0].0) as u64);
                    worst.misses.get_or_insert_default().extend(above);
                }
                if class.len() as u64 > worst.count {
                    (worst.count, worst.context.offsets) = (class.len() as u64, offsets(placement));
                    set_combination(&self.secret, &mut worst.context.point, class[0].1);
                }
            }
        }
        worst.context.point.truncate(problem.space.size());
        Some(worst)
    }

    /// The different values that the sources take for some secrets.
    fn rows(&self, point: &[u8], secrets: std::ops::Range<u64>) -> Vec<Row> {
        let (mut point, mut scratch) = (point.to_vec(), self.evaluator.scratch());
        let (mut rows, mut known, mut bytes) = (Vec::new(), FxHashSet::default(), Vec::new());
        for secret in secrets {
            set_combination(&self.secret, &mut point, secret);
            let values = self.evaluator.evaluate(&point, &mut scratch);
            values.iter_mut().zip(&self.masks).for_each(|(value, mask)| *value &= mask);
            bytes.clear();
            bytes.extend(values.iter().map(|value| value.to_le_bytes()));
            let digest = xxh3_128(bytes.as_flattened());
            if known.insert(digest) {
                rows.push(Row { digest, secret, values: values.to_vec() });
            }
        }
        rows
    }
}

struct Row {
    digest: u128,
    /// The first secret that gives it.
    secret: u64,
    values: Vec<u64>,
}
