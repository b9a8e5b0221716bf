//! The exact count if every access chose freely among its lines, where nothing is evicted and nothing forks.
//!
//! Lines that are candidates of the same touches are alike, so a state only says how many of each class have
//! been touched.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::lines::{Lines, Touch};
use crate::count::Count;
use crate::model::{Model, Step};
use crate::setting::{Observer, Work};

/// How many lines of each class have been touched.
type State = Vec<u32>;

/// The touches of a group of lines that no other line affects, each as its classes.
struct Pool {
    sizes: Vec<u32>,
    touches: Vec<Vec<usize>>,
}

impl Pool {
    fn new(touches: &[&Touch<u32>]) -> Self {
        let mut kinds = FxHashMap::<&[u32], usize>::default();
        let mut kinds_of = BTreeMap::<u32, Vec<usize>>::new();
        for touch in touches {
            let fresh = kinds.len();
            if *kinds.entry(&touch.lines).or_insert(fresh) == fresh {
                touch.lines.iter().for_each(|line| kinds_of.entry(*line).or_default().push(fresh));
            }
        }
        let mut classes = BTreeMap::<Vec<usize>, u32>::new();
        kinds_of.into_values().for_each(|kinds| *classes.entry(kinds).or_default() += 1);
        let mut classes_of = vec![Vec::new(); kinds.len()];
        for (class, kinds) in classes.keys().enumerate() {
            kinds.iter().for_each(|kind| classes_of[*kind].push(class));
        }
        let touches = touches.iter().map(|touch| classes_of[kinds[&touch.lines[..]]].clone());
        Self { sizes: classes.into_values().collect(), touches: touches.collect() }
    }

    /// The states that a touch can leave if it hits, and if it misses.
    fn step(
        &self,
        states: &BTreeSet<State>,
        classes: &[usize],
        work: &mut Work,
    ) -> Option<[BTreeSet<State>; 2]> {
        work.spend((states.len() * (1 + classes.len()) * (24 + self.sizes.len())) as u64)
            .then_some(())?;
        let hits = states.iter().filter(|state| classes.iter().any(|class| state[*class] > 0));
        let misses = states.iter().flat_map(|state| {
            classes.iter().filter(|class| state[**class] < self.sizes[**class]).map(|class| {
                let mut next = state.clone();
                next[*class] += 1;
                next
            })
        });
        Some([hits.cloned().collect(), misses.collect()])
    }

    fn start(&self) -> BTreeSet<State> {
        BTreeSet::from([vec![0; self.sizes.len()]])
    }

    fn ends(&self, work: &mut Work) -> Option<BTreeSet<State>> {
        self.touches.iter().try_fold(self.start(), |states, classes| {
            Some(self.step(&states, classes, work)?.into_iter().flatten().collect())
        })
    }

    /// Lists of hits and misses that can end in the same states go on alike, and are counted together.
    fn patterns(&self, work: &mut Work) -> Option<Count> {
        let mut counts = FxHashMap::from_iter([(self.start(), Count::ONE)]);
        for classes in &self.touches {
            for (states, count) in std::mem::take(&mut counts) {
                for next in
                    self.step(&states, classes, work)?.into_iter().filter(|next| !next.is_empty())
                {
                    let total = counts.entry(next).or_insert(Count::ZERO);
                    *total = total.plus(count);
                }
            }
        }
        Some(counts.into_values().fold(Count::ZERO, Count::plus))
    }

    fn contents(&self, work: &mut Work) -> Option<Count> {
        let ways = |state: &State| {
            let each = state.iter().zip(&self.sizes).map(|(touched, size)| {
                Count::subsets((*size).into(), (*touched).into()..=(*touched).into())
            });
            each.fold(Count::ONE, Count::times)
        };
        Some(self.ends(work)?.iter().map(ways).fold(Count::ZERO, Count::plus))
    }
}

/// Nothing if the model or the observer is of another kind, or if the work runs out. A count past 2^100 may
/// have been rounded up.
pub fn count(model: &Model, lines: &Lines, observer: Observer, work: &mut Work) -> Option<Count> {
    let (mut groups, mut pools) = (lines.groups(), BTreeMap::<usize, (bool, Vec<_>)>::new());
    for step in &model.steps {
        let access = match step {
            Step::Access(access) if access.made.observed => access,
            Step::Keep { .. } | Step::Break => continue,
            Step::Access(_) | Step::Fork(_) => return None,
        };
        for touch in lines.of(model, access).touches.iter().filter(|_| !access.repeats) {
            let (is_secret, touches) =
                pools.entry(groups.find(touch.lines[0] as usize)).or_default();
            *is_secret |= model.is_secret(access);
            touches.push(touch);
        }
    }
    let (mut product, mut sums) = (Count::ONE, BTreeSet::from([0]));
    for (_, touches) in pools.into_values().filter(|(is_secret, _)| *is_secret) {
        let is_calm = |line: &u32| !lines.is_contended(lines.set_of[*line as usize]);
        work.spend(touches.iter().map(|touch| 3 * touch.lines.len() as u64).sum()).then_some(())?;
        touches
            .iter()
            .all(|touch| !touch.optional && touch.lines.iter().all(is_calm))
            .then_some(())?;
        let pool = Pool::new(&touches);
        product = match observer {
            Observer::HitMiss => product.times(pool.patterns(work)?),
            Observer::FinalLines | Observer::Occupancy => product.times(pool.contents(work)?),
            Observer::Misses => {
                let misses = BTreeSet::<u32>::from_iter(
                    pool.ends(work)?.iter().map(|state| state.iter().sum()),
                );
                work.spend(8 * (sums.len() * misses.len()) as u64).then_some(())?;
                sums =
                    sums.iter().flat_map(|sum| misses.iter().map(move |more| sum + more)).collect();
                (sums.len() as u64).into()
            }
            Observer::LineTrace => return None,
        };
    }
    Some(product)
}
