//! The states that a set can be in, where lines can be evicted from it.

use std::collections::BTreeSet;

use crate::Cache;
use crate::cache::EMPTY;
use crate::count::Count;
use crate::setting::Work;

/// The most states that are followed one by one.
const STATES: usize = 1024;

#[derive(Clone, PartialEq)]
pub enum States {
    /// Each as [`crate::Policy::touch`] keeps it, in ascending order.
    Listed(Vec<Box<[u64]>>),
    /// Any state in which this line, if there is one, is held.
    Any { holding: Option<u32> },
}

/// What a touch can do.
#[derive(Clone, Copy, Default)]
pub struct Outcomes {
    pub hit: bool,
    pub miss: bool,
}

impl States {
    pub fn empty(cache: Cache) -> Self {
        Self::Listed(vec![vec![EMPTY; cache.policy.words(cache.ways)].into()])
    }

    fn listed(mut states: Vec<Box<[u64]>>, holding: Option<u32>) -> Self {
        states.sort_unstable();
        states.dedup();
        if states.len() > STATES { Self::Any { holding } } else { Self::Listed(states) }
    }

    /// Touches one of `lines`, or unless it is `certain`, perhaps none.
    pub fn touch(
        &mut self,
        lines: &[u32],
        certain: bool,
        cache: Cache,
        work: &mut Work,
    ) -> Outcomes {
        let only = if let [line] = lines { Some(*line) } else { None };
        if let Self::Listed(states) = self
            && (states.len() * lines.len() > 16 * STATES
                || !work.spend((states.len() * lines.len() * (16 + cache.ways)) as u64))
        {
            *self = Self::Any { holding: None };
        }
        let mut outcomes = Outcomes::default();
        *self = match self {
            Self::Any { holding } => {
                let held = only.is_some() && only == *holding;
                outcomes = Outcomes { hit: true, miss: !held };
                Self::Any { holding: only.filter(|_| certain || held) }
            }
            Self::Listed(states) => {
                let mut next = if certain { Vec::new() } else { states.clone() };
                for (state, line) in
                    states.iter().flat_map(|state| lines.iter().map(move |line| (state, line)))
                {
                    let mut state = state.clone();
                    let hit = cache.policy.touch(&mut state, cache.ways, u64::from(*line) + 1);
                    outcomes.hit |= hit;
                    outcomes.miss |= !hit;
                    next.push(state);
                }
                Self::listed(next, only.filter(|_| certain))
            }
        };
        outcomes
    }

    pub fn join(&mut self, other: &Self) {
        *self = match (&*self, other) {
            (a, b) if a == b => return,
            (Self::Listed(a), Self::Listed(b)) => Self::listed([&a[..], b].concat(), None),
            _ => Self::Any { holding: None },
        };
    }

    /// How many contents it can have, and how many numbers of lines, if `lines` map to it.
    pub fn ends(&self, lines: usize, cache: Cache) -> [Count; 2] {
        let Self::Listed(states) = self else {
            return [
                Count::subsets(lines as u64, 0..=cache.ways as u64),
                (cache.ways as u64 + 1).into(),
            ];
        };
        let held = |state: &[u64]| {
            BTreeSet::from_iter(state[..cache.ways].iter().copied().filter(|line| *line != EMPTY))
        };
        let contents = BTreeSet::from_iter(states.iter().map(|state| held(state)));
        let numbers = BTreeSet::from_iter(contents.iter().map(BTreeSet::len));
        [contents.len(), numbers.len()].map(|count| (count as u64).into())
    }
}
