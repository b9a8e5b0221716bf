//! Brings the two bounds of one problem together, with the cheap methods first.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use leak_machine::symbolic::Term;
use rustc_hash::FxHashSet;

use crate::count::Count;
use crate::lower::{
    Context, Found, Freedom, Oracle, Search, Simulation, Witnesses, combine, count_free_choices,
};
use crate::model::{Model, Step};
use crate::problem::Problem;
use crate::runs::Runs;
use crate::setting::{Observer, Work};
use crate::slices::{self, Owners};
use crate::space::by_secrecy;
use crate::terms::narrowest;
use crate::upper::{self, Worst};

/// The work of a first look for witnesses, and the most that one step of counting takes.
const GLANCE: u64 = 3_000_000;
const STEP: u64 = 150_000_000;
/// The most work for counting by classes of lines.
const CLASSES: u64 = 60_000_000;

/// The work that is left for a whole check.
pub struct Budget {
    pub counting: Work,
    pub enumeration: Work,
    pub search: Work,
    /// For first looks.
    glances: Work,
    /// How many times the default this was.
    scale: u64,
}

impl Budget {
    pub fn new(scale: u64) -> Self {
        let [counting, enumeration, search, glances] =
            [1500, 3000, 200, 300].map(|millions| Work(millions * 1_000_000 * scale));
        Self { counting, enumeration, search, glances, scale }
    }

    fn count<R>(&mut self, job: impl FnOnce(&mut Work) -> R) -> R {
        self.counting.lend(STEP * self.scale, job)
    }
}

/// What a problem is to be solved for.
#[derive(Clone, Copy)]
pub struct Aim {
    /// A bound that is known to hold.
    pub ceiling: Count,
    /// A count that another problem reaches, so that no smaller one matters.
    pub floor: Count,
    /// The bound that is checked, if any.
    pub max_bits: Option<f64>,
    /// Whether to enumerate, and to search at length.
    pub thorough: bool,
}

#[derive(Clone)]
pub struct Bounds {
    pub upper: Count,
    pub lower: Option<Witnesses>,
    /// How many bits each site adds.
    pub shares: BTreeMap<u32, f64>,
    pub evicts: bool,
}

/// A slice, or the whole model.
struct Part<'m> {
    model: Cow<'m, Model>,
    upper: Count,
    /// How many more misses than the fewest a run can have.
    misses: Option<BTreeSet<u64>>,
    /// The narrowest point.
    cut: FxHashSet<Term>,
    /// Where to look for its worst case, the best first.
    hints: Vec<Context>,
    found: Count,
}

struct Tightener<'a, 'r> {
    problem: &'a Problem<'a>,
    model: &'a Model,
    runs: &'a mut Runs<'r>,
    budget: &'a mut Budget,
    aim: Aim,
    bounds: Bounds,
    /// Whether the model can stand in for the machine.
    is_exact: bool,
}

/// Without a model, only the lower bound moves. `is_exact` says whether the model stands in for the machine.
pub fn tighten(
    problem: &Problem,
    model: Option<&Model>,
    is_exact: bool,
    runs: &mut Runs,
    budget: &mut Budget,
    aim: Aim,
) -> Bounds {
    let bounds = Bounds { upper: aim.ceiling, lower: None, shares: BTreeMap::new(), evicts: false };
    let nothing = Model::default();
    let mut tightener = Tightener {
        problem,
        model: model.unwrap_or(&nothing),
        runs,
        budget,
        aim,
        bounds,
        is_exact: false,
    };
    match model {
        Some(_) => tightener.solve(is_exact),
        None => tightener.search_runs(&[], aim.thorough),
    }
    tightener.bounds
}

impl<'a> Tightener<'a, '_> {
    fn lower(&self) -> Count {
        self.bounds.lower.as_ref().map_or(Count::ONE, |lower| lower.count).max(self.aim.floor)
    }

    fn is_open(&self) -> bool {
        self.lower() < self.bounds.upper
    }

    fn holds(&self) -> bool {
        self.aim.max_bits.is_some_and(|bits| self.bounds.upper.bits_at_most() <= bits)
    }

    /// Whether more witnesses could change the verdict, or the measurement.
    fn wants_witnesses(&self) -> bool {
        self.is_open()
            && !self.holds()
            && self.aim.max_bits.is_none_or(|bits| self.lower().bits_at_least() <= bits)
    }

    fn base(&self) -> Context {
        Context {
            point: self.problem.seeds[0].clone(),
            offsets: vec![0; self.problem.objects.list.len()],
        }
    }

    fn solve(&mut self, is_exact: bool) {
        let (problem, model, methods) = (self.problem, self.model, self.problem.methods);
        if let Some(rough) = self.budget.count(|work| upper::count_roughly(problem, model, work)) {
            (self.bounds.shares, self.bounds.evicts) = (rough.shares, rough.evicts);
            self.bounds.upper = self.bounds.upper.min(if methods.counting {
                rough.count
            } else {
                self.aim.ceiling
            });
        }
        if !self.is_open() {
            return;
        }
        self.is_exact = is_exact;
        let slices = (methods.slices && model.has_terms())
            .then(|| self.budget.count(|work| slices::split(problem, model, work)));
        let slices = slices.flatten().map(|slices| slices.into_iter().map(Cow::Owned).collect());
        let is_split = slices.as_ref().is_some_and(|slices: &Vec<_>| slices.len() > 1);
        let mut parts = self.parts(slices.unwrap_or_else(|| vec![Cow::Borrowed(model)]));
        self.close_in(&mut parts, true);
        if is_split && self.aim.thorough && self.is_open() && !self.holds() {
            // Slices that share a public input or an object may have their worst cases apart.
            let mut whole = self.parts(vec![Cow::Borrowed(model)]);
            self.close_in(&mut whole, false);
        }
    }

    /// Counts, looks for witnesses, enumerates, and looks again: with `searches`, at length.
    fn close_in(&mut self, parts: &mut [Part], searches: bool) {
        self.multiply(parts);
        self.search(parts, false);
        if !self.aim.thorough || !self.is_open() || self.holds() {
            return;
        }
        let mut open = parts.iter().filter(|part| part.found < part.upper).count() as u64;
        let mut has_enumerated = false;
        for part in parts.iter_mut().filter(|part| part.found < part.upper) {
            has_enumerated |= self.enumerate(part, open);
            open -= 1;
        }
        self.multiply(parts);
        if searches
            && self.problem.setting.observer == Observer::LineTrace
            && self.is_exact
            && self.wants_witnesses()
        {
            let singles = self.budget.count(|work| slices::singles(self.problem, self.model, work));
            let mut singles = self.parts(singles.into_iter().flatten().map(Cow::Owned).collect());
            self.search(&mut singles, true);
        }
        // Past this many, one search could not even count them.
        let is_hopeless = parts.len() == 1 && self.lower().saturated() > 1 << 22;
        if has_enumerated || (searches && self.wants_witnesses() && !is_hopeless) {
            self.search(parts, true);
        }
    }

    fn parts<'m>(&mut self, models: Vec<Cow<'m, Model>>) -> Vec<Part<'m>> {
        let (problem, base, ceiling) = (self.problem, self.base(), self.bounds.upper);
        let mut finer = Work(if self.aim.thorough { CLASSES * self.budget.scale } else { 0 });
        let part = |model: Cow<'m, Model>| {
            let mut part = Part {
                model,
                upper: ceiling,
                misses: None,
                cut: FxHashSet::default(),
                hints: Vec::new(),
                found: Count::ONE,
            };
            if let Some((estimate, offsets)) = self
                .budget
                .count(|work| upper::count_by_placement(problem, &part.model, work, &mut finer))
            {
                if problem.methods.counting {
                    part.upper = part.upper.min(estimate.count);
                    part.misses =
                        (estimate.width < 1 << 16).then(|| (0..=estimate.width).collect());
                }
                part.hints.extend((!offsets.is_empty()).then(|| base.clone()));
                offsets
                    .into_iter()
                    .for_each(|(object, offset)| part.hints[0].offsets[object] = offset);
            }
            let mut roots = Vec::new();
            part.model.visit(|step, _| {
                let source = step
                    .source()
                    .filter(|_| !matches!(step, Step::Keep { .. }))
                    .map(|source| part.model.source(source));
                roots.extend(source.filter(|source| source.secret).map(|source| source.term));
            });
            if problem.methods.cuts && part.model.has_terms() && part.upper > Count::from(2u64) {
                let found = self.budget.counting.lend(STEP / 8 * self.budget.scale, |work| {
                    narrowest(problem.terms, &roots, work)
                });
                found
                    .into_iter()
                    .for_each(|(cut, count)| (part.cut, part.upper) = (cut, part.upper.min(count)));
            }
            part
        };
        models.into_iter().map(part).collect()
    }

    /// Takes the upper bound that those of the parts give.
    fn multiply(&mut self, parts: &[Part]) {
        let product = parts.iter().fold(Count::ONE, |all, part| all.times(part.upper));
        let add = |sums: BTreeSet<u64>, part: &Part| {
            let misses = part.misses.as_ref()?;
            let widest = sums.last()? + misses.last()?;
            match sums.len() * misses.len() {
                ..=0x10_0000 => Some(
                    sums.iter().flat_map(|sum| misses.iter().map(move |more| sum + more)).collect(),
                ),
                _ => (widest < 1 << 20).then(|| (0..=widest).collect()),
            }
        };
        let adds_up = self.problem.setting.observer == Observer::Misses && parts.len() < 1 << 10;
        let sums = adds_up.then(|| parts.iter().try_fold(BTreeSet::from([0]), add)).flatten();
        self.bounds.upper = self
            .bounds
            .upper
            .min(product)
            .min(sums.map_or(product, |sums| (sums.len() as u64).into()));
    }

    /// Enumerates a part's inputs, or failing that, its narrowest point. It shares the work with `others`.
    fn enumerate(&mut self, part: &mut Part, others: u64) -> bool {
        let (problem, base, cut) = (self.problem, self.base(), &part.cut);
        let (inputs, cuts) = (problem.methods.enumeration, problem.methods.cuts && !cut.is_empty());
        let is_public =
            |term| problem.terms.node(term).secret == 0 && problem.terms.node(term).public != 0;
        let choices: [(bool, &dyn Fn(Term) -> bool); 3] = [
            (inputs, &|_| false),
            (cuts, &|term| cut.contains(&term)),
            (cuts, &|term| cut.contains(&term) || is_public(term)),
        ];
        let work = &mut self.budget.enumeration;
        let worst = choices
            .into_iter()
            .filter(|(wanted, _)| *wanted && part.model.has_terms())
            .find_map(|(_, free)| {
                work.lend(work.0 * 2 / (others + 2), |work| {
                    upper::enumerate(problem, &part.model, free, &base, part.upper, work)
                })
            });
        let Some(Worst { count, context, misses }) = worst else { return false };
        part.upper = part.upper.min(count.max(1).into());
        part.misses = misses.filter(|misses| !misses.is_empty()).or(part.misses.take());
        part.hints.insert(0, context);
        true
    }

    fn offer(&mut self, witnesses: Witnesses) {
        if self.bounds.lower.as_ref().is_none_or(|lower| witnesses.count > lower.count) {
            self.bounds.lower = Some(witnesses);
        }
    }

    /// The work of one search: for trying every secret, and for anything else. Give back what is left.
    fn allowance(&mut self, thorough: bool) -> [Work; 2] {
        let searches = self.problem.methods.search;
        let (is_long, glance) = (
            thorough && searches && self.wants_witnesses(),
            if searches { GLANCE } else { GLANCE / 64 },
        );
        let Budget { enumeration, search, glances, scale, .. } = &mut *self.budget;
        let take = |from: &mut Work, units: u64| {
            let units = units.min(from.0);
            from.spend(units);
            Work(units)
        };
        let everything = if thorough { take(enumeration, enumeration.0 / 2) } else { Work(0) };
        [
            everything,
            if is_long { take(search, search.0 / 2) } else { take(glances, glance * *scale) },
        ]
    }

    /// Finds witnesses for each part in turn. A part keeps the public digits and offsets that it has used.
    fn search(&mut self, parts: &mut [Part], thorough: bool) {
        if !self.is_open() {
            return;
        } else if !self.is_exact {
            return self.search_runs(parts, thorough);
        }
        let (problem, mut context) = (self.problem, self.base());
        let [mut everything, mut work] = self.allowance(thorough);
        let (mut taken, mut placed, mut slices) = (Owners::default(), BTreeSet::new(), Vec::new());
        let room = (256 << 20) / (context.point.len() * 64 + 4096);
        for (left, part) in (1..=parts.len().min(room) as u64).rev().zip(parts) {
            let digits = self.budget.count(|work| problem.digits(&part.model, work));
            let Some((digits, mut oracle)) = digits.zip(Simulation::new(problem, &part.model))
            else {
                break;
            };
            let (secret, mut public) = by_secrecy(&digits);
            public.retain(|digit| taken.of(*digit).next().is_none());
            let objects =
                problem.objects_of(&part.model).into_iter().filter(|object| placed.insert(*object));
            let freedom = Freedom { secret, public, objects: objects.collect() };
            let adopt = |context: &mut Context, from: &Context| {
                freedom
                    .secret
                    .iter()
                    .chain(&freedom.public)
                    .for_each(|digit| digit.copy(&mut context.point, &from.point));
                freedom
                    .objects
                    .iter()
                    .for_each(|object| context.offsets[*object] = from.offsets[*object]);
            };
            let mut hints = vec![context.clone(); part.hints.len() + 1];
            hints.iter_mut().zip(&part.hints).for_each(|(hint, from)| adopt(hint, from));
            let found = everything.lend(everything.0 / left, |everything| {
                work.lend(work.0 / left.min(left / 4 + 1), |work| {
                    find(problem, &mut oracle, &freedom, &hints, part.upper, everything, work)
                })
            });
            let Some(mut found) = found else { break };
            if self.aim.thorough
                && problem.methods.counting
                && (2..part.upper.saturated()).contains(&found.count())
            {
                let work = CLASSES * self.budget.scale;
                found.proven = self.budget.counting.lend(work, |work| {
                    count_free_choices(problem, &part.model, &found.context, work)
                });
            }
            adopt(&mut context, &found.context);
            freedom.public.iter().for_each(|digit| taken.add(*digit, 0));
            part.found = found.lower();
            part.hints.insert(0, found.context.clone());
            slices.push((freedom.secret, found));
            if work.0 == 0 && everything.0 == 0 {
                break;
            }
        }
        self.give_back(everything, work, thorough);
        self.offer(combine(problem.setting.observer, &context, &slices, problem.seed));
    }

    fn give_back(&mut self, everything: Work, work: Work, thorough: bool) {
        self.budget.enumeration.0 += everything.0;
        if thorough { &mut self.budget.search } else { &mut self.budget.glances }.0 += work.0;
    }

    /// Finds witnesses by real runs.
    fn search_runs(&mut self, parts: &[Part], thorough: bool) {
        let (problem, base) = (self.problem, self.base());
        let (secret, public) = by_secrecy(&problem.space.all_digits());
        let freedom = Freedom { secret, public, objects: (0..base.offsets.len()).collect() };
        let mut hint = base.clone();
        for own in parts.iter().filter_map(|part| part.hints.first()) {
            overlay(&mut hint.offsets, &base.offsets, &own.offsets);
            let mut point = hint.point.clone();
            overlay(&mut point, &base.point, &own.point);
            freedom.public.iter().for_each(|digit| digit.copy(&mut hint.point, &point));
        }
        let [mut everything, mut work] = self.allowance(thorough);
        // A few runs are always made, however long they are.
        work.0 = work.0.max(if thorough { 8 * self.runs.cost() } else { 0 });
        let found = find(
            problem,
            self.runs,
            &freedom,
            &[hint, base],
            self.bounds.upper,
            &mut everything,
            &mut work,
        );
        self.give_back(everything, Work(0), thorough);
        if let Some(found) = found {
            let context = found.context.clone();
            self.offer(combine(
                problem.setting.observer,
                &context,
                &[(freedom.secret, found)],
                problem.seed,
            ));
        }
    }
}

/// Copies the items in which `changed` differs from `base`.
fn overlay<T: Copy + PartialEq>(items: &mut [T], base: &[T], changed: &[T]) {
    let changes =
        items.iter_mut().zip(base.iter().zip(changed)).filter(|(_, (old, new))| old != new);
    changes.for_each(|(item, (_, new))| *item = *new);
}

/// Chooses a context, and finds up to `target` observations in it.
fn find(
    problem: &Problem,
    oracle: &mut dyn Oracle,
    freedom: &Freedom,
    hints: &[Context],
    target: Count,
    everything: &mut Work,
    work: &mut Work,
) -> Option<Found> {
    let mut search = Search::new(problem, oracle, freedom, target.saturated());
    // An enumeration's worst case comes first, and a few secrets may not show that it is the worst.
    let hinted = search.choose(&hints[..1], &mut Work(0)).map(|mut found| {
        search.complete(&mut found, everything);
        found
    });
    if hinted.as_ref().is_some_and(|found| Count::from(found.count()) >= target) {
        return hinted;
    }
    let chosen = work.lend(work.0 / 4, |work| search.choose(hints, work)).map(|mut found| {
        if hinted.as_ref().is_some_and(|hinted| hinted.exhausted && hinted.context == found.context)
        {
            return found;
        }
        search.complete(&mut found, everything);
        search.deepen(&mut found, work);
        found
    });
    chosen.into_iter().chain(hinted).max_by_key(Found::count)
}
