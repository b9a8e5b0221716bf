//! Asks the solver about the candidate lines that no sampled input touches.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use leak_machine::ir::Range;
use leak_machine::symbolic::{Answer, Goal, Solver};

use crate::lower::{Oracle, Simulation};
use crate::model::{Model, Reach};
use crate::problem::Problem;

/// The most inputs that are sampled, and the most work for that.
const SAMPLES: u64 = 4096;
const SAMPLING: u64 = 10_000_000;
const QUESTIONS: usize = 64;
/// The most work of the solver.
const SOLVING: u64 = 2_000_000;

/// Takes out of each reach the lines that no input can touch, and gives inputs that touch rare ones.
pub fn sharpen(problem: &Problem, model: &mut Model, solver: &mut Solver) -> Vec<Vec<u8>> {
    let (cache, space) = (problem.setting.cache, problem.space);
    let Some(mut unseen) = unseen_lines(problem, model) else { return Vec::new() };
    let (mut seeds, mut questions) = (Vec::new(), 0);
    let limit = solver.spent() + SOLVING * u64::from(problem.setting.budget.get());
    for (source, lines) in model.sources.iter_mut().zip(&mut unseen) {
        while !lines.is_empty() && questions < QUESTIONS && solver.spent() < limit {
            questions += 1;
            let ranges = lines
                .iter()
                .map(|line| Range::new(line * cache.line, line * cache.line + (cache.line - 1)));
            match solver.solve(
                problem.terms,
                source.path,
                source.term,
                &Goal::Within(ranges.collect()),
            ) {
                Answer::Unknown => return seeds,
                Answer::Impossible => {
                    if let Some(Reach::Listed(addresses)) = source.reach.as_deref() {
                        let kept = Vec::from_iter(
                            addresses
                                .iter()
                                .copied()
                                .filter(|at| !lines.contains(&cache.line_of(*at))),
                        );
                        if !kept.is_empty() {
                            source.reach = Some(Arc::new(Reach::Listed(kept)));
                        }
                    }
                    break;
                }
                Answer::Found(found) => {
                    let mut input = space.input(&problem.seeds[0]);
                    input.assign(&found.first);
                    let (point, alone) = (
                        space.point(&input),
                        Model { steps: Vec::new(), sources: vec![source.clone()] },
                    );
                    let line = Simulation::new(problem, &alone)
                        .map(|mut alone| cache.line_of(alone.values(&point)[0]));
                    if !input.fits(&space.leaves) || !line.is_some_and(|line| lines.remove(&line)) {
                        break;
                    }
                    seeds.push(point);
                }
            }
        }
    }
    seeds
}

/// For each source, the candidate lines that were never touched, if chance should have touched them.
fn unseen_lines(problem: &Problem, model: &Model) -> Option<Vec<BTreeSet<u64>>> {
    let (cache, mut simulation) = (problem.setting.cache, Simulation::new(problem, model)?);
    let samples = (SAMPLING
        / (simulation.cost() + 16 * model.sources.len() as u64 + problem.space.size() as u64))
        .min(SAMPLES);
    (samples >= 64).then_some(())?;
    let lines = |source: &crate::model::Source| match source.reach.as_deref() {
        Some(Reach::Listed(addresses)) if source.secret => {
            let lines = BTreeSet::from_iter(addresses.iter().map(|at| cache.line_of(*at)));
            if 8 * lines.len() as u64 <= samples { lines } else { BTreeSet::new() }
        }
        _ => BTreeSet::new(),
    };
    let mut unseen = Vec::from_iter(model.sources.iter().map(lines));
    let (mut rng, digits, mut point) =
        (Rng::with_seed(problem.seed), problem.space.all_digits(), problem.seeds[0].clone());
    for sample in 0..samples as usize {
        match problem.seeds.get(sample / 2).filter(|_| sample % 2 == 0) {
            Some(seed) => point.clone_from(seed),
            None => digits.iter().for_each(|digit| digit.randomise(&mut point, &mut rng)),
        }
        for (lines, value) in unseen.iter_mut().zip(simulation.values(&point)) {
            lines.remove(&cache.line_of(*value));
        }
    }
    Some(unseen)
}
