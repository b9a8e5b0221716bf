//! The exact count in one context, where each access has secret bits of its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Context, Oracle, Simulation};
use crate::count::Count;
use crate::model::{Model, Reach, Step};
use crate::problem::Problem;
use crate::setting::{Observer, Work};
use crate::slices::Owners;
use crate::space::{by_secrecy, combinations, set_combination};
use crate::upper::{Lines, count_by_classes};

/// The most secrets of one access.
const SECRETS: u64 = 1 << 16;

/// Each access then really does choose freely among the addresses that its own secrets give it.
pub fn count_free_choices(
    problem: &Problem,
    model: &Model,
    context: &Context,
    work: &mut Work,
) -> Option<Count> {
    let observer = problem.setting.observer;
    matches!(observer, Observer::HitMiss | Observer::FinalLines).then_some(())?;
    let (mut attained, mut owners) = (model.clone(), Owners::default());
    for step in &model.steps {
        let Step::Access(access) = step else { return None };
        let Some(source) = access.source.filter(|_| !access.repeats) else { continue };
        (!model.source(source).allowed).then_some(())?;
        let alone = model.with_steps(vec![step.clone()]);
        let (digits, _) = by_secrecy(&problem.digits(&alone, work)?);
        digits.iter().all(|digit| owners.of(*digit).next().is_none()).then_some(())?;
        digits.iter().for_each(|digit| owners.add(*digit, 0));
        let (mut simulation, secrets) =
            (Simulation::new(problem, &alone)?, combinations(&digits).saturated());
        (secrets <= SECRETS
            && work.spend(secrets * simulation.cost() + context.point.len() as u64))
        .then_some(())?;
        let mut point = context.point.clone();
        let address = |number| {
            set_combination(&digits, &mut point, number);
            simulation.values(&point)[0]
        };
        let addresses = BTreeSet::from_iter((0..secrets).map(address));
        attained.sources[source as usize].reach =
            Some(Arc::new(Reach::Listed(addresses.into_iter().collect())));
    }
    let offsets = Vec::from_iter(context.offsets.iter().copied().map(Some));
    let lines = Lines::new(&attained, problem.objects, &offsets, problem.setting.cache, work)?;
    // The lines of one access are neighbours, and so no free choices.
    let is_one_choice = |step: &Step| match step {
        Step::Access(access) => {
            let footprint = lines.of(&attained, access);
            footprint.choices == 1 || footprint.touches.len() == 1
        }
        _ => false,
    };
    attained.steps.iter().all(is_one_choice).then_some(())?;
    count_by_classes(&attained, &lines, observer, work).filter(|count| count.bits_at_most() < 100.0)
}
