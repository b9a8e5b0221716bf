//! One abstract run of a model, which counts observations from each access's candidate lines.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::lines::Lines;
use super::pool::{Home, Pool, Request, Span};
use crate::count::Count;
use crate::model::{Access, Fork, Model, Step};
use crate::setting::{Observer, Setting, Work};

/// An upper bound, with what it is made of.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub count: Count,
    /// How far apart the numbers of misses can be, for one public input.
    pub width: u64,
    /// How many bits each site adds.
    pub shares: BTreeMap<u32, f64>,
    /// Whether a line that a secret affects may be evicted.
    pub evicts: bool,
}

/// What is fixed about a pool.
#[derive(Default)]
struct Plot {
    /// The set of each calm line, and the number of lines of each contended set.
    calm_sets: Vec<u32>,
    contended: Vec<usize>,
    /// How many bits of address each site brings to it.
    sites: BTreeMap<u32, f64>,
}

#[derive(Clone)]
struct State {
    pools: Vec<Rc<Pool>>,
    /// For one public input: the number of paths, and of traces of lines.
    paths: Count,
    traces: Count,
    /// The observed misses in all pools.
    misses: Span,
}

struct Counter<'a> {
    model: &'a Model,
    lines: &'a Lines,
    setting: &'a Setting,
    /// Each line's pool, if a secret can affect that, and its place there.
    pool_of: Vec<Option<u32>>,
    homes: Vec<Home>,
    plots: Vec<Plot>,
    /// The bits that each site adds to the trace by its addresses, and by its forks.
    addresses: BTreeMap<u32, f64>,
    forks: BTreeMap<u32, f64>,
    work: &'a mut Work,
}

/// Nothing if the work runs out.
pub fn count(model: &Model, lines: &Lines, setting: &Setting, work: &mut Work) -> Option<Estimate> {
    let (pool_of, homes, plots) = match setting.observer {
        Observer::LineTrace => Default::default(),
        _ => lay_out(model, lines),
    };
    let pool = |plot: &Plot| {
        let counts_patterns = setting.observer == Observer::HitMiss;
        Rc::new(Pool::new(
            plot.calm_sets.len(),
            plot.contended.len(),
            setting.cache,
            counts_patterns,
        ))
    };
    let pools = plots.iter().map(pool).collect();
    let mut state = State { pools, paths: Count::ONE, traces: Count::ONE, misses: Span::default() };
    let (addresses, forks) = Default::default();
    let mut counter =
        Counter { model, lines, setting, pool_of, homes, plots, addresses, forks, work };
    counter.run(&model.steps, &mut state)?;
    Some(counter.finish(&state))
}

/// Makes a pool of each group of lines that is touched through a secret address, or after a secret branch.
fn lay_out(model: &Model, lines: &Lines) -> (Vec<Option<u32>>, Vec<Home>, Vec<Plot>) {
    let (mut groups, mut plots) = (lines.groups(), Vec::<Plot>::new());
    let mut pool_of = vec![None; lines.set_of.len()];
    model.visit(|step, steered| {
        let Step::Access(access) = step else { return };
        for touch in
            lines.of(model, access).touches.iter().filter(|_| steered || model.is_secret(access))
        {
            pool_of[groups.find(touch.lines[0] as usize)].get_or_insert_with(|| {
                plots.push(Plot::default());
                plots.len() as u32 - 1
            });
        }
    });
    let mut homes = vec![Home::Calm(0); pool_of.len()];
    for (set, members) in (0..).zip(&lines.sets) {
        for (position, line) in members.iter().map(|line| *line as usize).enumerate() {
            pool_of[line] = pool_of[groups.find(line)];
            let Some(plot) = pool_of[line].map(|pool| &mut plots[pool as usize]) else { continue };
            if lines.is_contended(set) {
                plot.contended.extend((position == 0).then_some(members.len()));
                homes[line] = Home::Contended(plot.contended.len() as u32 - 1);
            } else {
                homes[line] = Home::Calm(plot.calm_sets.len() as u32);
                plot.calm_sets.push(set);
            }
        }
    }
    (pool_of, homes, plots)
}

impl Counter<'_> {
    fn run(&mut self, steps: &[Step], state: &mut State) -> Option<()> {
        steps.iter().try_for_each(|step| match step {
            Step::Access(access) => self.access(access, state),
            Step::Fork(fork) => self.fork(fork, state),
            Step::Keep { .. } | Step::Break => Some(()),
        })
    }

    fn access(&mut self, access: &Access, state: &mut State) -> Option<()> {
        let footprint = self.lines.of(self.model, access);
        let site = access
            .source
            .map(|source| self.model.source(source))
            .filter(|source| source.secret)
            .map(|source| source.site);
        let bits = (footprint.choices as f64).log2();
        if let Some(site) = site.filter(|_| !access.repeats && footprint.choices > 1) {
            state.traces = state.traces.times(footprint.choices);
            *self.addresses.entry(site).or_default() += bits;
        }
        for touch in &footprint.touches {
            let Some(&Some(number)) = self.pool_of.get(touch.lines[0] as usize) else { continue };
            let pool = &mut state.pools[number as usize];
            if access.repeats && !pool.can_evict() {
                continue;
            }
            let copying = if Rc::strong_count(pool) > 1 { pool.size() } else { 0 };
            self.work.spend(8 + copying + touch.lines.len() as u64).then_some(())?;
            let request = Request {
                lines: &touch.lines,
                homes: &self.homes,
                optional: touch.optional,
                observed: access.made.observed,
                secret: site.is_some() && footprint.choices > 1,
            };
            // Half of the work is kept for the rest, which a set's states can be forgotten to reach.
            let effect = self.work.lend(self.work.0 / 2, |work| {
                Rc::make_mut(pool).touch(&request, self.setting.cache, work)
            });
            state
                .misses
                .add(request.observed && effect.must_miss, request.observed && effect.may_miss);
            if let Some(site) = site.filter(|_| {
                request.secret && (effect.may_miss || pool.can_evict() || touch.optional)
            }) {
                *self.plots[number as usize].sites.entry(site).or_default() += bits;
            }
        }
        Some(())
    }

    fn fork(&mut self, fork: &Fork, state: &mut State) -> Option<()> {
        let source = self.model.source(fork.source);
        let combine = if source.secret { Count::plus } else { Count::max };
        let mut joined = None::<State>;
        for (_, steps) in &fork.arms {
            self.work.spend(2 * state.pools.len() as u64).then_some(())?;
            let mut arm = state.clone();
            self.run(steps, &mut arm)?;
            let Some(joined) = &mut joined else {
                joined = Some(arm);
                continue;
            };
            for (own, other) in
                joined.pools.iter_mut().zip(&arm.pools).filter(|(a, b)| !Rc::ptr_eq(a, b))
            {
                self.work.spend(other.size()).then_some(())?;
                Rc::make_mut(own).join(other);
            }
            (joined.paths, joined.traces) =
                (combine(joined.paths, arm.paths), combine(joined.traces, arm.traces));
            joined.misses.join(arm.misses);
        }
        if source.secret {
            *self.forks.entry(source.site).or_default() += (fork.arms.len() as f64).log2();
        }
        *state = joined?;
        Some(())
    }

    fn finish(self, state: &State) -> Estimate {
        let (observer, cache) = (self.setting.observer, self.setting.cache);
        let own = |(pool, plot): (&Rc<Pool>, &Plot)| match observer {
            Observer::LineTrace | Observer::HitMiss => pool.patterns(),
            Observer::Misses => (pool.misses().width() + 1).into(),
            Observer::FinalLines => pool.ends(&plot.calm_sets, &plot.contended, cache)[0],
            Observer::Occupancy => pool.ends(&plot.calm_sets, &plot.contended, cache)[1],
        };
        let counts = Vec::from_iter(state.pools.iter().zip(&self.plots).map(own));
        let product = counts.iter().fold(Count::ONE, |all, count| all.times(*count));
        let patterns = state.pools.iter().fold(state.paths, |all, pool| all.times(pool.patterns()));
        let width = state
            .pools
            .iter()
            .map(|pool| pool.misses().width())
            .sum::<u64>()
            .min(state.misses.width());
        let count = match observer {
            Observer::LineTrace => state.traces,
            Observer::HitMiss => patterns,
            Observer::Misses => patterns.min((width + 1).into()),
            Observer::FinalLines | Observer::Occupancy => product,
        };

        let mut shares = BTreeMap::new();
        let mut divide = |bits: f64, sites: &BTreeMap<u32, f64>| {
            let whole: f64 = sites.values().sum();
            sites
                .iter()
                .filter(|_| bits > 0.0)
                .for_each(|(site, part)| *shares.entry(*site).or_default() += bits * part / whole);
        };
        divide(state.paths.min(count).bits_at_most(), &self.forks);
        self.plots
            .iter()
            .zip(counts)
            .for_each(|(plot, count)| divide(count.bits_at_most(), &plot.sites));
        if observer == Observer::LineTrace {
            divide(count.bits_at_most() - state.paths.bits_at_most(), &self.addresses);
        }
        let evicts = state.pools.iter().any(|pool| pool.can_evict());
        Estimate { count: count.min(state.traces), width, shares, evicts }
    }
}
