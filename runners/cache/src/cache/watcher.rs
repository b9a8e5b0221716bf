//! Plays one run's accesses to the caches, and says what an observer saw.

use xxhash_rust::xxh3::xxh3_128;

use super::{Cache, EMPTY};
use crate::layout::Shifts;
use crate::setting::{Observer, Setting};

/// Which of the two caches an access goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Side {
    Data,
    Code,
}

/// An access that a run made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Made {
    pub address: u64,
    pub size: u8,
    pub side: Side,
    /// Otherwise it only warms the cache.
    pub observed: bool,
}

/// One run, as far as counting and searching need it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    /// A digest of the observation.
    pub digest: u128,
    /// A digest of what allowances let the observer know. Only runs of one class are compared.
    pub class: u64,
    /// A digest of the lines touched.
    pub lines: u64,
    pub misses: u64,
    /// The sum over all touches of the misses so far: low if hits come early.
    pub area: u64,
}

/// Stands between two steps of a trace that other code would separate.
const BREAK: u64 = u64::MAX;

fn mix(digest: u64, value: u64) -> u64 {
    (digest.rotate_left(23) ^ value).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub struct Watcher {
    observer: Observer,
    cache: Cache,
    pub shifts: Shifts,
    /// The data cache's sets, then the instruction cache's.
    state: Vec<u64>,
    /// How many words of `state` a set takes.
    words: usize,
    /// The sets that are not empty.
    used: Vec<usize>,
    /// The line that each cache was last asked for. Touching it again changes nothing.
    last: [u64; 2],
    observation: Vec<[u8; 8]>,
    touches: u64,
    seen: Seen,
}

impl Watcher {
    pub fn new(setting: &Setting, shifts: Shifts) -> Self {
        let Setting { observer, cache, .. } = *setting;
        let words = cache.policy.words(cache.ways);
        let sets = if observer == Observer::LineTrace { 0 } else { 2 * cache.sets as usize };
        Self {
            observer,
            cache,
            shifts,
            state: vec![EMPTY; sets * words],
            words,
            used: Vec::new(),
            last: [EMPTY; 2],
            observation: Vec::new(),
            touches: 0,
            seen: Seen::default(),
        }
    }

    /// Empties the caches for another run.
    pub fn begin(&mut self) {
        for set in self.used.drain(..) {
            self.state[set * self.words..][..self.words].fill(EMPTY);
        }
        self.observation.clear();
        (self.last, self.touches, self.seen) = ([EMPTY; 2], 0, Seen::default());
    }

    /// The first and the last line of an access, where the present placement puts it.
    #[inline(always)]
    pub fn lines(&self, made: Made) -> [u64; 2] {
        let start = self.shifts.apply(made.address, made.side);
        [start, start.saturating_add(u64::from(made.size) - 1)].map(|at| self.cache.line_of(at))
    }

    #[inline(always)]
    pub fn access(&mut self, made: Made) {
        let [mut line, last] = self.lines(made);
        loop {
            self.touch(line, made);
            if line == last {
                return;
            }
            line += 1;
        }
    }

    #[inline(always)]
    fn touch(&mut self, line: u64, Made { side, observed, .. }: Made) {
        // From 1, and with its side in the lowest bit.
        let number = (line << 1 | side as u64).wrapping_add(2);
        self.seen.lines = mix(self.seen.lines, number);
        if self.observer == Observer::LineTrace {
            return self.observation.push(number.to_le_bytes());
        }
        let hit = std::mem::replace(&mut self.last[side as usize], number) == number || {
            let index = (side as u64 * self.cache.sets + self.cache.set_of(line)) as usize;
            let set = &mut self.state[index * self.words..][..self.words];
            // Under every policy, the first line of a set goes to its first way.
            if set[0] == EMPTY {
                self.used.push(index);
            }
            self.cache.policy.touch(set, self.cache.ways, number)
        };
        if observed {
            if !hit && self.observer == Observer::HitMiss {
                self.observation.push(self.touches.to_le_bytes());
            }
            self.seen.misses += u64::from(!hit);
            self.seen.area += self.seen.misses;
            self.touches += 1;
        }
    }

    /// Notes something that an allowance lets the observer know.
    pub fn allow(&mut self, value: u64) {
        self.seen.class = mix(self.seen.class, value);
    }

    pub fn separate(&mut self) {
        self.observation.push(BREAK.to_le_bytes());
    }

    pub fn finish(&mut self) -> Seen {
        let mut note = |value: u64| self.observation.push(value.to_le_bytes());
        let held = |set: usize| {
            self.state[set * self.words..][..self.cache.ways].iter().filter(|line| **line != EMPTY)
        };
        match self.observer {
            Observer::LineTrace => {}
            Observer::Misses => return Seen { digest: self.seen.misses.into(), ..self.seen },
            Observer::HitMiss => note(self.touches),
            Observer::Occupancy => {
                self.used
                    .iter()
                    .for_each(|set| note((*set as u64) << 16 | held(*set).count() as u64));
            }
            Observer::FinalLines => {
                self.used.iter().flat_map(|set| held(*set)).copied().for_each(note)
            }
        }
        if matches!(self.observer, Observer::Occupancy | Observer::FinalLines) {
            self.observation.sort_unstable_by_key(|word| u64::from_le_bytes(*word));
        }
        Seen { digest: xxh3_128(self.observation.as_flattened()), ..self.seen }
    }

    /// Under `hit-miss`: the last run's touches, as `H` and `M`.
    pub fn hits_and_misses(&self) -> String {
        let mut letters = vec!['H'; self.touches as usize];
        let misses = self.observation.iter().take(self.seen.misses as usize);
        misses.for_each(|touch| letters[u64::from_le_bytes(*touch) as usize] = 'M');
        String::from_iter(letters)
    }

    /// Under `hit-miss`: the digest of a run in which these touches missed.
    pub fn digest_of_hits_and_misses(missed: &[bool]) -> u128 {
        let words = (0..missed.len()).filter(|touch| missed[*touch]).chain([missed.len()]);
        xxh3_128(Vec::from_iter(words.map(|word| (word as u64).to_le_bytes())).as_flattened())
    }
}
