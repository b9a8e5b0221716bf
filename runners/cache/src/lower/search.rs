//! Looks for the public input and placement with the most observations, and for a secret that gives each.

use fastrand::Rng;
use rustc_hash::FxHashSet;

use super::mutate::Mutator;
use super::{Context, Oracle};
use crate::cache::{Seen, Watcher};
use crate::count::Count;
use crate::problem::Problem;
use crate::setting::{Observer, Work};
use crate::space::{Digit, combinations, set_combination};

/// How many secrets a context is judged by, and how many contexts are judged.
const TRIAL: u64 = 256;
const CONTEXTS: usize = 2048;
/// The most bytes of witnesses that are kept. Further ones are only counted.
const KEPT_BYTES: usize = 32 << 20;
/// The most that are counted.
const COUNTED: u64 = 1 << 22;

/// What a search may change.
pub struct Freedom {
    pub secret: Vec<Digit>,
    pub public: Vec<Digit>,
    pub objects: Vec<usize>,
}

/// The observations that were found in one context.
pub struct Found {
    pub context: Context,
    class: u64,
    digests: FxHashSet<u128>,
    /// A point for each observation, while there is room. The first is the context's.
    pub witnesses: Vec<(Vec<u8>, Seen)>,
    /// Whether every secret has been tried.
    pub exhausted: bool,
    /// How many there are, if that was worked out.
    pub proven: Option<Count>,
}

impl Found {
    pub fn count(&self) -> u64 {
        self.digests.len() as u64
    }

    pub fn lower(&self) -> Count {
        self.proven.unwrap_or(Count::ZERO).max(self.count().into())
    }
}

pub struct Search<'a> {
    problem: &'a Problem<'a>,
    oracle: &'a mut dyn Oracle,
    freedom: &'a Freedom,
    watcher: Watcher,
    constants: Vec<u64>,
    rng: Rng,
    /// The count at which it stops.
    target: u64,
}

impl<'a> Search<'a> {
    pub fn new(
        problem: &'a Problem<'a>,
        oracle: &'a mut dyn Oracle,
        freedom: &'a Freedom,
        target: u64,
    ) -> Self {
        let (watcher, constants) =
            (Watcher::new(problem.setting, Default::default()), oracle.constants().to_vec());
        let (rng, target) = (Rng::with_seed(problem.seed), target.min(COUNTED));
        Self { problem, oracle, freedom, watcher, constants, rng, target }
    }

    fn cost(&self) -> u64 {
        self.oracle.cost() + (self.problem.space.size() / 16 + self.freedom.secret.len()) as u64
    }

    fn secrets(&self) -> u64 {
        combinations(&self.freedom.secret).saturated()
    }

    fn is_over(&self, found: &Found, work: &Work) -> bool {
        found.count() >= self.target || found.exhausted || work.0 == 0
    }

    fn observe(&mut self, point: &[u8], work: &mut Work) -> Option<Seen> {
        self.watcher.begin();
        let returned = self.oracle.run(point, &mut self.watcher);
        work.spend(self.cost());
        returned.then(|| self.watcher.finish())
    }

    /// Tries a secret. Nothing if it is discarded, or if an allowance tells it from the others anyway.
    fn attempt(&mut self, found: &mut Found, point: &[u8], work: &mut Work) -> Option<Seen> {
        let seen = self.observe(point, work).filter(|seen| seen.class == found.class)?;
        if found.digests.insert(seen.digest)
            && found.witnesses.len() * (point.len() + 128) < KEPT_BYTES
        {
            found.witnesses.push((point.to_vec(), seen));
        }
        Some(seen)
    }

    fn enter(&mut self, context: &Context) -> bool {
        self.watcher.shifts = self.problem.objects.shifts(&context.offsets);
        self.oracle.lead(&context.point)
    }

    fn open(&mut self, context: Context, work: &mut Work) -> Option<Found> {
        work.spend(self.cost());
        self.enter(&context).then_some(())?;
        let seen = self.observe(&context.point, work)?;
        let witnesses = vec![(context.point.clone(), seen)];
        let exhausted = self.freedom.secret.is_empty();
        Some(Found {
            context,
            class: seen.class,
            digests: FxHashSet::from_iter([seen.digest]),
            witnesses,
            exhausted,
            proven: None,
        })
    }

    /// Tries every secret, if that takes no more than `work`.
    fn exhaust(&mut self, found: &mut Found, work: &mut Work) {
        let (secrets, mut point) = (self.secrets(), found.context.point.clone());
        if !self.problem.methods.enumeration || secrets.saturating_mul(self.cost()) > work.0 {
            return;
        }
        // A step that shares no factor with their number visits all, and unlike ones first.
        let is_coprime = |step: &u64| {
            std::iter::successors(Some((*step, secrets)), |&(a, b)| (b != 0).then(|| (b, a % b)))
                .last()
                == Some((1, 0))
        };
        let step = ((secrets as f64 * 0.618) as u64..).find(is_coprime).unwrap_or(1);
        let mut number = 0;
        for _ in 0..secrets {
            if found.count() >= self.target {
                return;
            }
            set_combination(&self.freedom.secret, &mut point, number);
            self.attempt(found, &point, work);
            number = (number + step) % secrets;
        }
        found.exhausted = true;
    }

    /// Tries the secrets of the seeds, and up to `more` others that owe nothing to what was found.
    fn sample(&mut self, found: &mut Found, seeds: usize, more: u64, work: &mut Work) {
        let (digits, mut point) = (&self.freedom.secret[..], found.context.point.clone());
        let mut mutator = Mutator::new(digits, &[]);
        let seeds = &self.problem.seeds[..seeds.min(self.problem.seeds.len())];
        for number in 0..seeds.len() as u64 + more {
            if self.is_over(found, work) {
                return;
            }
            match number.checked_sub(seeds.len() as u64) {
                None => {
                    digits.iter().for_each(|digit| digit.copy(&mut point, &seeds[number as usize]))
                }
                Some(number @ (0 | 1)) => mutator.fill(&mut point, [0, 0xff][number as usize]),
                Some(number) if number % 4 == 3 => mutator.pattern(&mut point, &mut self.rng),
                Some(_) => mutator.randomise(&mut point, &mut self.rng),
            }
            self.attempt(found, &point, work);
        }
    }

    /// The context, among `hints` and changes to them, in which a few secrets give the most observations.
    ///
    /// Nothing if `assume` discards all that were tried.
    pub fn choose(&mut self, hints: &[Context], work: &mut Work) -> Option<Found> {
        let Freedom { secret, public, objects } = self.freedom;
        // What the leader declassifies, or shows at an allowed site, is as good as public.
        let leading = secret.iter().filter(|_| self.oracle.follows_leader());
        let public = &Vec::from_iter(public.iter().chain(leading).copied());
        let constants = self.constants.clone();
        let mut mutator = Mutator::new(public, &constants);
        let others =
            combinations(public).times(self.problem.objects.placements(objects)).saturated();
        let seeds = if public.is_empty() { &[][..] } else { &self.problem.seeds[1..] };
        let contexts = hints.len()
            + seeds.len()
            + (others.saturating_sub(1).saturating_mul(4) as usize).min(CONTEXTS);
        let mut best = None::<Found>;
        for number in 0..contexts {
            // Without a single one, a few more are tried whatever they take.
            let is_spent = work.0 == 0 && (best.is_some() || number >= hints.len() + 16);
            if is_spent || best.as_ref().is_some_and(|best| best.count() >= self.target) {
                break;
            }
            let mut context = hints
                .get(number)
                .or(best.as_ref().map(|best| &best.context))
                .unwrap_or(&hints[0])
                .clone();
            // The seeds take every other turn, until they are used up.
            let turn = number.saturating_sub(hints.len());
            match seeds.get(turn / 2).filter(|_| turn % 2 == 1) {
                _ if number < hints.len() => {}
                Some(seed) => public
                    .iter()
                    .chain(secret)
                    .for_each(|digit| digit.copy(&mut context.point, seed)),
                None if !public.is_empty()
                    && (objects.is_empty() || turn < 4 || self.rng.bool()) =>
                {
                    match turn {
                        0 | 2 => mutator.fill(&mut context.point, if turn == 0 { 0 } else { 0xff }),
                        _ if self.rng.bool() => {
                            mutator.randomise(&mut context.point, &mut self.rng)
                        }
                        _ => mutator.mutate(&mut context.point, &hints[0].point, &mut self.rng),
                    }
                }
                None => {
                    let moved = Vec::from_iter(self.rng.choice(objects).copied());
                    let moved = if self.rng.bool() { &moved } else { objects };
                    self.problem.objects.place(moved, self.rng.u64(..), &mut context.offsets);
                }
            }
            let Some(mut found) = self.open(context, work) else { continue };
            work.lend(TRIAL * self.cost(), |work| self.exhaust(&mut found, work));
            self.sample(&mut found, 64, TRIAL.min(self.secrets().saturating_mul(4)), work);
            if best.as_ref().is_none_or(|best| found.count() > best.count()) {
                best = Some(found);
            }
        }
        best
    }

    /// Tries every secret in a context, if that takes no more than `work`.
    pub fn complete(&mut self, found: &mut Found, work: &mut Work) {
        if !self.is_over(found, work) && self.enter(&found.context) {
            self.exhaust(found, work);
        }
    }

    /// Finds more observations in a context.
    pub fn deepen(&mut self, found: &mut Found, work: &mut Work) {
        if self.is_over(found, work) || !self.enter(&found.context) {
            return;
        }
        self.exhaust(found, work);
        work.lend(work.0 / 8, |work| self.sample(found, usize::MAX, 4 * TRIAL, work));
        let is_counting = self.problem.setting.observer == Observer::Misses;
        work.lend(work.0 / if is_counting { 8 } else { 2 }, |work| self.sweep(found, work));
        for fewest in [false, true].into_iter().filter(|_| is_counting) {
            work.lend(work.0 * if fewest { 3 } else { 1 } / 4, |work| {
                self.climb(found, fewest, work)
            });
        }
        self.evolve(found, work);
    }

    /// Gives each digit in turn each of its values in each witness, until that finds nothing new.
    ///
    /// This finds every observation where accesses have digits of their own.
    fn sweep(&mut self, found: &mut Found, work: &mut Work) {
        let mut choices = Vec::new();
        // Each digit's values that touch other lines, and how many witnesses have had them.
        for digit in &self.freedom.secret {
            let (mut point, mut lines, mut values) =
                (found.context.point.clone(), FxHashSet::default(), Vec::new());
            for number in 0..=digit.last().min(255) {
                let number =
                    if digit.last() > 255 { self.rng.u128(..=digit.last()) } else { number };
                digit.set(&mut point, number);
                let seen = self.attempt(found, &point, work);
                values.extend(seen.is_none_or(|seen| lines.insert(seen.lines)).then_some(number));
            }
            choices.push((*digit, values, 0));
            if self.is_over(found, work) {
                return;
            }
        }
        while choices.iter().any(|(.., done)| *done < found.witnesses.len()) {
            for (digit, values, done) in &mut choices {
                for witness in std::mem::replace(done, found.witnesses.len())..*done {
                    let mut point = found.witnesses[witness].0.clone();
                    for value in values.iter() {
                        digit.set(&mut point, *value);
                        self.attempt(found, &point, work);
                    }
                    if self.is_over(found, work) {
                        return;
                    }
                }
            }
        }
    }

    /// Climbs towards the fewest or the most misses.
    ///
    /// Early touches depend on few secret bits, so what they do is inherited: they count for most.
    fn climb(&mut self, found: &mut Found, fewest: bool, work: &mut Work) {
        const PARENTS: usize = 8;
        let constants = self.constants.clone();
        let mut mutator = Mutator::new(&self.freedom.secret, &constants);
        let score = |seen: &Seen| if fewest { seen.area } else { !seen.area };
        let mut parents = Vec::from_iter(
            found.witnesses.iter().map(|(point, seen)| (score(seen), point.clone())),
        );
        while !self.is_over(found, work) {
            parents.sort_by_key(|(score, _)| *score);
            parents.dedup_by_key(|(score, _)| *score);
            parents.truncate(PARENTS);
            let [own, partner] = [(); 2].map(|()| &parents[self.rng.usize(..parents.len())].1);
            let mut point = own.clone();
            match self.rng.u8(..16) {
                0 => mutator.pattern(&mut point, &mut self.rng),
                _ => mutator.mutate(&mut point, partner, &mut self.rng),
            }
            parents.extend(self.attempt(found, &point, work).map(|seen| (score(&seen), point)));
        }
    }

    /// Changes witnesses at random, and now and then starts afresh.
    fn evolve(&mut self, found: &mut Found, work: &mut Work) {
        let constants = self.constants.clone();
        let mut mutator = Mutator::new(&self.freedom.secret, &constants);
        let mut point = found.context.point.clone();
        let mut tries = self.secrets().saturating_mul(16);
        while !self.is_over(found, work) && tries > 0 {
            let [own, partner] =
                [(); 2].map(|()| &found.witnesses[self.rng.usize(..found.witnesses.len())].0);
            match self.rng.u8(..16) {
                0..3 => mutator.randomise(&mut point, &mut self.rng),
                3 => mutator.pattern(&mut point, &mut self.rng),
                4..8 => mutator.mutate(&mut point, partner, &mut self.rng),
                _ => {
                    point.clone_from(own);
                    mutator.mutate(&mut point, partner, &mut self.rng);
                }
            }
            self.attempt(found, &point, work);
            tries -= 1;
        }
    }
}
