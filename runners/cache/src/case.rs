//! One choice of lengths: explores it, bounds it in each layout, and replays the witnesses.

use leak_machine::Tracking;
use leak_machine::program::{Ending, Input, Program};
use leak_machine::symbolic::Terms;
use rustc_hash::FxHashSet;

use crate::analysis::{Failure, Gap, Share, Shared, Shown};
use crate::cache::Watcher;
use crate::count::Count;
use crate::exhaust::Traces;
use crate::explore::{Halt, Site, explore};
use crate::layout::{Objects, Use};
use crate::lower::{Oracle, Simulation, Witnesses};
use crate::model::{Model, Step};
use crate::problem::Problem;
use crate::runs::Runs;
use crate::setting::{Layout, Observer};
use crate::sharpen::sharpen;
use crate::space::Space;
use crate::tighten::{Aim, Bounds, tighten};

/// How many inputs are tried for one that `assume` keeps, and for the objects that unfollowed runs index.
const TRIES: usize = 64;
const SAMPLES: usize = 16;
/// The most work for such runs, and for replaying witnesses.
const RUNNING: u64 = 10_000_000;
/// More bits than one instruction can show of any secret.
const BITS_PER_INSTRUCTION: u64 = 4096;

pub struct Case {
    /// Without one, not every run was followed, or every input is discarded.
    pub model: Option<Model>,
    pub gap: Option<Gap>,
    pub terms: Terms,
    pub sites: Vec<Site>,
    pub space: Space,
    pub seeds: Vec<Vec<u8>>,
    /// Whether the model numbers drawn bytes as every run does.
    pub draws_agree: bool,
}

/// Runs an input to its end.
pub fn finish(program: &mut Program, input: &Input) -> Ending {
    let mut result = program.begin(input, Tracking::Concrete);
    loop {
        match result {
            Ok(()) => result = program.advance(),
            Err(ending) => return ending,
        }
    }
}

impl Case {
    pub fn explore(
        program: &mut Program,
        input: &Input,
        shared: &mut Shared,
    ) -> Result<Self, Failure> {
        let Shared { request, analysis, effort, .. } = shared;
        let found = explore(program, input, request.setting, &request.subject.allow, effort);
        let mut drawn = found.drawn;
        let (model, gap) = match found.model {
            Ok(model) => (model, None),
            Err(Halt::Limit(cause, place)) => {
                (None, Some(Gap { cause, place: Some(place), is_grave: false }))
            }
            Err(Halt::Ending(failure)) => {
                let (Ending::Panicked { place, .. }
                | Ending::Failed { place, .. }
                | Ending::TooLong { place }) = &failure.0
                else {
                    unreachable!("a run that returns or is discarded is no failure");
                };
                match finish(program, &failure.1) {
                    Ending::Returned | Ending::Discarded => {}
                    ending => return Err(Failure::Run(Box::new((ending, failure.1)))),
                }
                let cause = "a panic or a crash here could be neither reached nor ruled out".into();
                (None, Some(Gap { cause, place: Some(place.clone()), is_grave: true }))
            }
        };
        if gap.is_some() {
            match finish(program, input) {
                Ending::Returned | Ending::Discarded => drawn = drawn.max(program.draws().1),
                ending => return Err(Failure::Run(Box::new((ending, input.clone())))),
            }
        }
        analysis.has_secret |= drawn > 0;
        analysis.read_secret |= found.read_secret || gap.is_some();
        analysis.allowed.extend(
            found.sites.iter().filter(|site| site.counts && !site.allowances.is_empty()).cloned(),
        );
        let space = Space::new(program.leaves(), input, drawn as usize);
        let hints = request
            .hints
            .iter()
            .filter(|hint| hint.lengths == input.lengths && hint.fits(&space.leaves));
        let seeds = hints.chain(&found.seeds).map(|seed| space.point(seed)).collect();
        Ok(Self {
            model,
            gap,
            terms: found.terms,
            sites: found.sites,
            space,
            seeds,
            draws_agree: found.draws_agree,
        })
    }

    /// The instructions that an allowance accepts.
    pub fn allowed(&self) -> FxHashSet<u64> {
        self.sites
            .iter()
            .filter(|site| !site.allowances.is_empty())
            .map(|site| site.place.pc)
            .collect()
    }

    /// The instructions whose addresses depend on a secret.
    pub fn uses(&self, model: &Model) -> Vec<Use> {
        let (mut uses, mut known) = (Vec::new(), FxHashSet::default());
        model.visit(|step, _| {
            let Step::Access(access) = step else { return };
            let source =
                access.source.map(|source| model.source(source)).filter(|source| source.secret);
            let Some((source, reach)) =
                source.and_then(|source| Some((source, source.reach.clone()?)))
            else {
                return;
            };
            let (pc, size) = (self.sites[source.site as usize].place.pc, access.made.size);
            uses.extend(known.insert((pc, size, std::sync::Arc::as_ptr(&reach))).then_some(Use {
                pc,
                size,
                reach,
            }));
        });
        uses
    }

    fn shares(&self, bounds: &Bounds) -> Vec<Share> {
        let share = |site: &Site, bits| (site.place.clone(), site.kind, bits);
        if bounds.shares.is_empty() {
            return self
                .sites
                .iter()
                .filter(|site| site.counts && site.allowances.is_empty())
                .map(|site| share(site, 0.0))
                .collect();
        }
        bounds.shares.iter().map(|(site, bits)| share(&self.sites[*site as usize], *bits)).collect()
    }
}

/// Puts first a point that runs to its end. False if none is found.
pub fn find_start(runs: &mut Runs, seeds: &mut Vec<Vec<u8>>, rng: &mut fastrand::Rng) -> bool {
    let mut digits = None;
    for number in 0..seeds.len().min(TRIES) + TRIES {
        let mut point = seeds[number.min(seeds.len() - 1)].clone();
        if number >= seeds.len().min(TRIES) {
            digits
                .get_or_insert_with(|| runs.space.all_digits())
                .iter()
                .for_each(|digit| digit.randomise(&mut point, rng));
        }
        if runs.lead(&point) {
            seeds.retain(|seed| *seed != point);
            seeds.insert(0, point);
            return true;
        } else if runs.has_given_up() {
            break;
        }
    }
    false
}

/// Some traces of secrets with the first seed's public input.
fn sample(runs: &mut Runs, seeds: &[Vec<u8>], rng: &mut fastrand::Rng) -> Traces {
    let (digits, mut point, mut traces) = (runs.space.all_digits(), seeds[0].clone(), Vec::new());
    for _ in 0..(RUNNING / runs.cost()).clamp(2, SAMPLES as u64) {
        traces.extend(runs.lead(&point).then(|| (point.clone(), std::mem::take(&mut runs.trace))));
        digits
            .iter()
            .filter(|digit| digit.secret)
            .for_each(|digit| digit.randomise(&mut point, rng));
    }
    Traces(vec![traces])
}

/// Adds a case's bounds to the analysis.
pub fn bound(program: &mut Program, mut case: Case, shared: &mut Shared) -> Result<(), Failure> {
    let (request, mut model, mut gap) = (shared.request, case.model.take(), case.gap.take());
    let setting = request.setting;
    let is_secret = |model: &Model| model.sources.iter().any(|source| source.secret);
    if model.is_none() && gap.is_none() {
        return Ok(());
    }
    let mut seeds = std::mem::take(&mut case.seeds);
    let mut runs = Runs::new(program, &case.space, setting);
    runs.allowed = case.allowed();
    let has_start = find_start(&mut runs, &mut seeds, &mut shared.rng);
    check(&mut runs)?;
    shared.analysis.has_kept = true;
    let mut ceiling = case.space.secrets();
    if !has_start {
        let cause =
            "no input was found that gets past `assume`, and is short enough to record".into();
        shared.analysis.gap = Some(gap.filter(|_| runs.has_given_up()).unwrap_or(Gap {
            cause,
            place: None,
            is_grave: true,
        }));
        shared.analysis.upper = shared.analysis.upper.max(ceiling);
        return Ok(());
    } else if model.as_ref().is_some_and(|model| !is_secret(model)) {
        return Ok(());
    }

    let linked = Objects::linked(setting.cache);
    let (methods, seed) = (request.methods, request.subject.seed);
    let plain = Problem {
        setting,
        methods,
        terms: &case.terms,
        space: &case.space,
        objects: &linked,
        seeds: &[],
        seed,
    };
    // Where a table is written through secret indices, its terms take far longer than the machine does.
    let simulation = model.as_ref().and_then(|model| Simulation::new(&plain, model));
    let is_exact = case.draws_agree
        && simulation.is_some_and(|simulation| simulation.cost() <= 4 * runs.cost());
    let mut all = None;
    let exhaust = |runs: &mut Runs, shared: &mut Shared, start: &[u8]| {
        let work = &mut shared.budget.enumeration;
        (!is_exact && methods.enumeration)
            .then(|| work.lend(work.0 * 3 / 4, |work| Traces::of_all_inputs(runs, start, work)))
            .flatten()
    };
    let uses = match &model {
        Some(model) => case.uses(model),
        None => {
            all = Some(exhaust(&mut runs, shared, &seeds[0]));
            match all.iter().flatten().next() {
                Some(all) => all.uses(),
                None => sample(&mut runs, &seeds, &mut shared.rng).uses(),
            }
        }
    };
    check(&mut runs)?;
    if model.is_none() && runs.draws.len() > 1 {
        // How much it draws depends on the path, so only the limit on instructions bounds the secret.
        let bits = request.subject.max_instructions.saturating_mul(BITS_PER_INSTRUCTION);
        ceiling = if setting.observer == Observer::Misses {
            bits.into()
        } else {
            Count::power_of_two(bits)
        };
    }
    let mut layouts = vec![linked.clone()];
    if setting.layout == Layout::AnyOffset {
        let inputs = Vec::from_iter(seeds.iter().take(TRIES).map(|seed| case.space.input(seed)));
        let moved = shared.finder.objects(runs.program, &uses, &inputs, setting.cache);
        layouts.splice(0..0, (!moved.list.is_empty()).then_some(moved));
    }

    let (mut is_sharpened, mut is_exhausted) = (false, true);
    for objects in &layouts {
        let mut aim = Aim {
            ceiling,
            floor: shared.analysis.lower(),
            max_bits: request.max_bits,
            thorough: false,
        };
        let mut bounds = tighten(
            &Problem { objects, seeds: &seeds, ..plain },
            model.as_ref(),
            is_exact,
            &mut runs,
            &mut shared.budget,
            aim,
        );
        let lower = bounds.lower.as_ref().map_or(Count::ONE, |lower| lower.count);
        let holds = gap.is_none()
            && request.max_bits.is_some_and(|bits| bounds.upper.bits_at_most() <= bits);
        // It cannot change the upper bound if an earlier case has as great a one, but may still settle the verdict.
        let is_settled =
            |lower: Count| request.max_bits.is_none_or(|bits| lower.bits_at_least() > bits);
        let matters = bounds.upper > shared.analysis.upper || !is_settled(lower.max(aim.floor));
        if (lower.max(aim.floor) < bounds.upper && !holds && matters) || gap.is_some() {
            let traces = all.get_or_insert_with(|| exhaust(&mut runs, shared, &seeds[0])).as_ref();
            if let Some(worst) =
                traces.and_then(|all| all.worst(objects, setting, &mut shared.budget.enumeration))
            {
                (bounds.upper, bounds.lower) = (worst.count, Some(worst));
            } else {
                if let Some(model) = model.as_mut().filter(|_| {
                    is_exact && methods.solver && !std::mem::replace(&mut is_sharpened, true)
                }) {
                    let rare =
                        sharpen(&Problem { seeds: &seeds, ..plain }, model, shared.effort.solver());
                    seeds.splice(1..1, rare);
                }
                (aim.ceiling, aim.thorough, is_exhausted) = (bounds.upper, true, false);
                let earlier = bounds.lower.take();
                bounds = tighten(
                    &Problem { objects, seeds: &seeds, ..plain },
                    model.as_ref(),
                    is_exact,
                    &mut runs,
                    &mut shared.budget,
                    aim,
                );
                bounds.lower =
                    earlier.into_iter().chain(bounds.lower).max_by_key(|lower| lower.count);
            }
        }
        check(&mut runs)?;
        let (analysis, shares) = (&mut shared.analysis, case.shares(&bounds));
        analysis.evicts |= bounds.evicts;
        if bounds.upper > analysis.upper {
            (analysis.upper, analysis.shares) = (bounds.upper, shares.clone());
        }
        if let Some(witnesses) = bounds.lower.filter(|lower| lower.count > analysis.lower()) {
            let problem = Problem { objects, ..plain };
            replay(&problem, model.as_ref().filter(|_| is_exact), &mut runs, &witnesses)?;
            if witnesses.count > analysis.upper {
                return Err(Failure::Other(format!(
                    "{BUG}: it has more witnesses than its upper bound permits"
                )));
            }
            let (space, allowed) = (case.space.clone(), runs.allowed.iter().copied().collect());
            analysis.shown =
                Some(Shown { witnesses, space, objects: objects.clone(), shares, allowed });
        }
    }
    shared.analysis.gap = gap.take().filter(|_| !is_exhausted);
    Ok(())
}

const BUG: &str = "cargo-leak's model of this function is wrong, which is a bug in cargo-leak";

fn check(runs: &mut Runs) -> Result<(), Failure> {
    runs.failure.take().map_or(Ok(()), |failure| Err(Failure::Run(Box::new(failure))))
}

/// Makes sure that the machine tells the witnesses apart, and sees of each what the model does.
fn replay(
    problem: &Problem,
    model: Option<&Model>,
    runs: &mut Runs,
    witnesses: &Witnesses,
) -> Result<(), Failure> {
    let mut watcher = Watcher::new(problem.setting, problem.objects.shifts(&witnesses.offsets));
    let mut observe = |oracle: &mut dyn Oracle, point: &[u8]| {
        watcher.begin();
        oracle.run(point, &mut watcher).then(|| watcher.finish().digest)
    };
    let mut simulation = model.and_then(|model| Simulation::new(problem, model));
    let mut digests = FxHashSet::default();
    runs.lead(&witnesses.points[0]);
    for point in witnesses.points.iter().take((RUNNING / runs.cost()).max(2) as usize) {
        let digest = observe(runs, point);
        let agrees =
            simulation.as_mut().is_none_or(|simulation| observe(simulation, point) == digest);
        if !agrees || !digest.is_some_and(|digest| digests.insert(digest)) {
            check(runs)?;
            let input = problem.space.show(point, true);
            return Err(Failure::Other(format!("{BUG}: the witness {input} did not replay")));
        }
    }
    Ok(())
}
