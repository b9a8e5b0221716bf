//! Splits a model into slices that share neither secret bits nor anything in the cache.
//!
//! The observer tells such slices apart, so their counts multiply. Their numbers of misses add up.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::groups::Groups;
use crate::model::{Model, Step};
use crate::problem::Problem;
use crate::setting::{Observer, Work};
use crate::space::{Digit, by_secrecy, combinations};
use crate::terms::{Claims, support};
use crate::upper::{Lines, Touch};

/// How many touches are compared to tell two arms apart.
const LOOK_AHEAD: usize = 256;
/// The most secrets, and the most work to find them, of a step that is counted by itself.
const SINGLE_SECRETS: u64 = 4096;
const SINGLE_WORK: u64 = 50_000;

/// Which owners have which bits of which bytes.
#[derive(Default)]
pub struct Owners(FxHashMap<usize, Vec<(u8, usize)>>);

impl Owners {
    pub fn of(&self, digit: Digit) -> impl Iterator<Item = usize> {
        digit.masks().flat_map(|(offset, mask)| {
            let claims = self.0.get(&offset).into_iter().flatten();
            claims.filter(move |(taken, _)| taken & mask != 0).map(|(_, owner)| *owner)
        })
    }

    pub fn add(&mut self, digit: Digit, owner: usize) {
        for (offset, mask) in digit.masks() {
            let claims = self.0.entry(offset).or_default();
            if mask & !claims.iter().fold(0, |all, (taken, _)| all | taken) != 0 {
                claims.push((mask, owner));
            }
        }
    }
}

/// A step and all within it.
fn within<'s>(model: &Model, step: &'s Step) -> Vec<&'s Step> {
    let mut steps = Vec::new();
    step.visit(model, false, &mut |step, _| steps.push(step));
    steps
}

/// The slices in which a secret matters. Nothing if the model does not come apart.
pub fn split(problem: &Problem, model: &Model, work: &mut Work) -> Option<Vec<Model>> {
    let (observer, lines) = (problem.setting.observer, problem.lines(model, work)?);
    let is_decodable = match observer {
        Observer::LineTrace => is_delimited(model, &lines, &model.steps, &[]),
        Observer::HitMiss => is_rigid(model, &lines),
        Observer::Misses | Observer::Occupancy | Observer::FinalLines => true,
    };
    is_decodable.then_some(())?;

    // The members of the groups are the top steps, and then the lines.
    let count = model.steps.len();
    let mut groups = Groups::new(count + lines.set_of.len());
    let mut restricts_public = false;
    model.visit(|step, _| {
        let source = step.source().map(|source| problem.terms.node(model.source(source).term));
        restricts_public |= step.discards() && source.is_some_and(|node| node.public != 0);
        // Whether a fork's arm is taken decides whether the `assume` in it applies.
        restricts_public |=
            matches!(step, Step::Fork(_)) && within(model, step).iter().any(|step| step.discards());
    });
    let (mut claims, mut owners) =
        (Claims::new(problem.terms, restricts_public), Owners::default());
    let mut is_secret = vec![false; count];
    for (number, top) in model.steps.iter().enumerate() {
        for step in within(model, top) {
            if let Some(root) = problem.root(model, step) {
                is_secret[number] |= !matches!(step, Step::Keep { .. })
                    && step.source().is_some_and(|source| model.source(source).secret);
                for digit in problem.digits_of(claims.claim(number, root, &mut groups, work)?) {
                    groups.join_all(owners.of(digit).chain([number]));
                    owners.add(digit, number);
                }
            }
            if let (Step::Access(access), false) = (step, observer == Observer::LineTrace) {
                let touches = lines.of(model, access).touches.iter();
                groups
                    .join_all(touches.map(|touch| count + touch.lines[0] as usize).chain([number]));
            }
        }
    }
    let mut pools = lines.groups();
    (0..lines.set_of.len()).for_each(|line| groups.join(count + line, count + pools.find(line)));
    for set in lines.sets.iter().filter(|_| observer == Observer::Occupancy) {
        groups.join_all(set.iter().map(|line| count + *line as usize));
    }

    let secret = (0..count).filter(|number| is_secret[*number]);
    let mut slices = BTreeMap::from_iter(secret.map(|number| (groups.find(number), Vec::new())));
    for (number, step) in model.steps.iter().enumerate() {
        if let Some(steps) = slices.get_mut(&groups.find(number)) {
            steps.push(step.clone());
            steps.extend((observer == Observer::LineTrace).then_some(Step::Break));
        }
    }
    Some(slices.into_values().map(|steps| model.with_steps(steps)).collect())
}

/// Under `line-trace`: some top steps that each depend on a few secret bits of their own.
///
/// The product of their counts is a lower bound, whatever the other steps do.
pub fn singles(problem: &Problem, model: &Model, work: &mut Work) -> Option<Vec<Model>> {
    let lines = problem.lines(model, work)?;
    let is_plain = |source: &crate::model::Source| !source.allowed;
    (is_delimited(model, &lines, &model.steps, &[]) && model.sources.iter().all(is_plain))
        .then_some(())?;
    let digits = |top: &Step, work: &mut Work| {
        let roots = within(model, top).into_iter().filter_map(|step| problem.root(model, step));
        Some(by_secrecy(&problem.digits_of(support(problem.terms, roots, |_| false, work)?)).0)
    };
    let (mut owners, mut singles) = (Owners::default(), Vec::new());
    let (assuming, free): (Vec<_>, Vec<_>) =
        model.steps.iter().partition(|top| within(model, top).iter().any(|step| step.discards()));
    for top in assuming {
        digits(top, work)?.into_iter().for_each(|digit| owners.add(digit, 0));
    }
    for top in free
        .into_iter()
        .filter(|top| top.source().is_some_and(|source| model.source(source).secret))
    {
        let Some(digits) = work.lend(SINGLE_WORK, |work| digits(top, work)) else { continue };
        if combinations(&digits).saturated() <= SINGLE_SECRETS
            && digits.iter().all(|digit| owners.of(*digit).next().is_none())
        {
            digits.into_iter().for_each(|digit| owners.add(digit, 0));
            singles.push(model.with_steps(vec![top.clone()]));
        }
    }
    Some(singles)
}

/// Whether every secret makes the same number of touches, step by step.
fn is_rigid(model: &Model, lines: &Lines) -> bool {
    let mut rigid = true;
    model.visit(|step, _| {
        rigid &= match step {
            Step::Fork(fork) => !model.source(fork.source).secret,
            Step::Access(access) if model.is_secret(access) => {
                lines.of(model, access).touches.iter().all(|touch| !touch.optional)
            }
            _ => true,
        };
    });
    rigid
}

/// The candidates of the first touches of some runs of steps in a row, for as long as their places are sure.
///
/// An empty list of candidates stands for the end of the trace.
fn opening<'l>(model: &Model, lines: &'l Lines, runs: &[&[Step]]) -> Vec<&'l [u32]> {
    let mut opening = Vec::new();
    for step in runs.iter().copied().flatten() {
        match step {
            Step::Access(access) => {
                for Touch { lines, optional } in &lines.of(model, access).touches {
                    if *optional || opening.len() == LOOK_AHEAD {
                        return opening;
                    }
                    opening.push(&lines[..]);
                }
            }
            Step::Fork(_) => return opening,
            Step::Keep { .. } | Step::Break => {}
        }
    }
    opening.push(&[]);
    opening
}

/// Whether two touches, or a touch and the end of the trace, can never be taken for each other.
fn differ(a: &[u32], b: &[u32]) -> bool {
    match (a, b) {
        ([], []) => false,
        ([line], others) | (others, [line]) => !others.contains(line),
        _ => FxHashSet::from_iter(a).is_disjoint(&FxHashSet::from_iter(b)),
    }
}

/// Whether a trace of lines shows where each step's touches end, given the steps that follow.
fn is_delimited(model: &Model, lines: &Lines, steps: &[Step], after: &[&[Step]]) -> bool {
    steps.iter().enumerate().all(|(index, step)| {
        let rest = || [&[&steps[index + 1..]], after].concat();
        match step {
            Step::Access(access) if model.is_secret(access) => {
                let mut optional = lines
                    .of(model, access)
                    .touches
                    .iter()
                    .filter(|touch| touch.optional)
                    .peekable();
                optional.peek().is_none() || {
                    let next = opening(model, lines, &rest());
                    optional
                        .all(|touch| next.first().is_some_and(|next| differ(&touch.lines, next)))
                }
            }
            Step::Fork(fork) => {
                let rest = rest();
                let arms = fork.arms.iter().filter(|_| model.source(fork.source).secret);
                let openings = Vec::from_iter(
                    arms.map(|(_, arm)| opening(model, lines, &[&[&arm[..]], &rest[..]].concat())),
                );
                let is_told_apart = |(n, a): (usize, &Vec<&[u32]>)| {
                    openings[..n].iter().all(|b| a.iter().zip(b).any(|(a, b)| differ(a, b)))
                };
                openings.iter().enumerate().all(is_told_apart)
                    && fork.arms.iter().all(|(_, arm)| is_delimited(model, lines, arm, &rest))
            }
            _ => true,
        }
    })
}
