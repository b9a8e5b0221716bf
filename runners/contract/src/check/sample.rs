//! What follows a branch on a secret that is no finding. Colours do not show it, so secrets are sampled.

use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::rc::Rc;

use leak_machine::program::{Ending, Input};
use leak_machine::{Sight, Tracking};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::analyse::Doubt;
use super::pair::{Difference, Pair};
use super::run::{Case, Manner, Ran};
use super::sites::{Role, SuspectId};
use super::{Checker, related};

pub(super) const SECRETS: u32 = 64;
/// Around how many cases secrets are sampled.
const BASES: usize = 3;
/// How many observations of a run are compared.
const OBSERVATIONS: usize = 32 << 20;

/// All that an observer sees of a run: a digest of the instruction, and the value, for each event.
pub(super) struct Trace {
    case: Case,
    ran: Ran,
    seen: Vec<(u32, u32)>,
}

fn digest(pc: u64, sight: Sight, seen: [u64; 2], sees_pc: bool) -> (u32, u32) {
    let fold = |hash: u64| (hash >> 32) as u32 ^ hash as u32;
    (
        fold(FxBuildHasher.hash_one((sees_pc.then_some(pc), sight))),
        fold(FxBuildHasher.hash_one(seen)),
    )
}

impl Checker<'_> {
    pub(super) fn trace(&mut self, case: &Case, length: u64) -> Trace {
        let (contract, mut seen) = (self.runner.contract, Vec::new());
        let manner = Manner { everything: true, ..Manner::new(Tracking::Concrete).like(length) };
        let ran = self.runner.run(case, manner, |program, event, guesses| {
            let part = contract
                .sees(event, !guesses.is_empty())
                .filter(|_| program.is_observed(program.region()));
            seen.extend(part.filter(|_| seen.len() < OBSERVATIONS).map(|part| {
                digest(event.pc, event.sight, part.of(event.word.value), contract.sees_control())
            }));
            ControlFlow::Continue(())
        });
        Trace { case: case.clone(), ran, seen }
    }

    /// Shows the first observation of a run that differs from a trace, unless it is allowed to.
    pub(super) fn compare_trace(&mut self, first: &Trace, input: Input) {
        let case = Case { input: input.into(), source: first.ran.source.clone() };
        let (contract, mut position, mut parted, mut found) =
            (self.runner.contract, 0, false, None);
        let manner =
            Manner { everything: true, ..Manner::new(Tracking::Concrete).like(first.ran.length) };
        let ran = self.runner.run(&case, manner, |program, event, guesses| {
            let part = contract
                .sees(event, !guesses.is_empty())
                .filter(|_| program.is_observed(program.region()));
            let Some(part) = part.filter(|_| !parted && position < OBSERVATIONS) else {
                return ControlFlow::Continue(());
            };
            let (theirs, ours) = (
                first.seen.get(position),
                digest(event.pc, event.sight, part.of(event.word.value), contract.sees_control()),
            );
            position += 1;
            if theirs != Some(&ours) {
                let site = self.sites.of(program, event, !guesses.is_empty());
                let suspect = self.sites.suspect(program, site);
                let is_allowed =
                    suspect.is_none_or(|suspect| !self.sites.suspects[suspect].is_forbidden());
                parted = !is_allowed
                    || event.sight.steers()
                    || theirs.is_none_or(|theirs| theirs.0 != ours.0);
                let other = (event.sight == Sight::Branch
                    && theirs.is_some_and(|theirs| theirs.0 == ours.0))
                .then_some(event.word.value ^ 1);
                found.get_or_insert_with(Vec::new).extend(
                    suspect.filter(|suspect| self.sites.suspects[*suspect].shown.is_none()).map(
                        |suspect| {
                            (suspect, site, [other, Some(event.word.value)], guesses.to_vec())
                        },
                    ),
                );
                program.machine_mut().report_all(!parted);
            }
            ControlFlow::Continue(())
        });
        // A run that fails before it is observed tells an observer nothing.
        if [&first.ran, &ran].iter().any(|ran| {
            ran.is_discarded()
                || (ran.ending != Some(Ending::Returned) && position.min(first.seen.len()) == 0)
        }) {
            return;
        }
        if !parted && position < first.seen.len() && ran.ending == Some(Ending::Returned) {
            // It is the first run that goes on, so that is the one to point into.
            let second = self.trace(&case, first.ran.length);
            return self.compare_trace(&second, (*first.case.input).clone());
        }
        let cases = [Case { source: case.source.clone(), ..first.case.clone() }, case];
        let pair = Rc::new(Pair { cases, draws: [first.ran.draws.clone(), ran.draws] });
        for (suspect, site, values, guesses) in found.into_iter().flatten() {
            let difference = || {
                Rc::new(Difference {
                    pair: pair.clone(),
                    site,
                    round: 0,
                    values,
                    guesses,
                    is_first: true,
                })
            };
            self.sites.suspects[suspect].shown.get_or_insert_with(difference);
        }
    }

    /// The suspects that steer runs and are no findings, each with a case that comes to it.
    pub(super) fn steerers(&self) -> Vec<(SuspectId, Case)> {
        let steers = |id: &SuspectId| {
            let suspect = &self.sites.suspects[*id];
            !suspect.is_forbidden() && self.sites.sites[suspect.site].sight.steers()
        };
        let case = |id: SuspectId| match &self.sites.suspects[id].shown {
            Some(difference) => Some((id, difference.pair.cases[0].clone())),
            None => self
                .standing_doubts()
                .find(|doubt| doubt.suspect == id)
                .map(|doubt| (id, doubt.case.clone())),
        };
        (0..self.sites.suspects.len()).filter(steers).filter_map(case).collect()
    }

    pub(super) fn sample(&mut self) {
        let (mut done, mut bases) = (Vec::new(), Vec::<Case>::new());
        while let Some((id, case)) = self.steerers().into_iter().find(|(id, _)| !done.contains(id))
        {
            if self.is_decided() {
                return;
            }
            done.push(id);
            let suspect = &self.sites.suspects[id];
            let (is_hidden, shown) =
                (matches!(suspect.role, Role::Hidden(_)), suspect.shown.clone());
            match shown {
                Some(difference) if is_hidden => {
                    let [first, second] = &difference.pair.cases;
                    let first = self.trace(first, self.longest);
                    self.compare_trace(&first, (*second.input).clone());
                }
                None if !is_hidden => self.force(id, &case),
                _ => {}
            }
            let leaves = self.runner.program.leaves();
            let is_like = |base: &Case| {
                let same = |leaf: &&leak_machine::program::Leaf| {
                    base.input.bytes[leaf.bytes()] == case.input.bytes[leaf.bytes()]
                };
                base.input.lengths == case.input.lengths
                    && leaves.iter().filter(|leaf| !leaf.secret).all(|leaf| same(&leaf))
            };
            if bases.len() < BASES && !bases.iter().any(is_like) {
                self.sample_around(&case);
                bases.push(case);
            }
        }
    }

    fn sample_around(&mut self, base: &Case) {
        let first = self.survey(
            base,
            Manner::new(Tracking::Coloured).like(self.longest),
            self.patience,
            None,
        );
        let (mut trace, mut signatures) = (None, FxHashSet::from_iter([first.signature]));
        for number in 0..SECRETS {
            let input = related::vary(
                self.runner.program.leaves(),
                &base.input,
                true,
                number,
                &mut self.rng,
            );
            let signature = self.examine(
                &Case { input: input.clone().into(), source: first.ran.source.clone() },
                false,
            );
            // Where secrets made the same choices, colours show all that differs. After an allowed one, runs may differ.
            let is_hidden = |(id, _): &(SuspectId, Case)| {
                matches!(self.sites.suspects[*id].role, Role::Hidden(_))
            };
            if self.steerers().iter().any(is_hidden)
                && signature.is_none_or(|signature| signatures.insert(signature))
            {
                let trace = trace.get_or_insert_with(|| self.trace(base, self.longest));
                self.compare_trace(trace, input.clone());
            }
            self.queue
                .extend((first.ran.source.is_some() && number % 4 == 0).then(|| Case::new(input)));
            self.drain();
            if self.is_decided() {
                return;
            }
        }
    }

    /// Looks at the side of an allowed branch that no input was found for.
    fn force(&mut self, id: SuspectId, case: &Case) {
        let (site, manner) =
            (self.sites.suspects[id].site, Manner::new(Tracking::Coloured).like(self.longest));
        if self.sites.sites[site].sight != Sight::Branch || self.coverage.variety(site) > 1 {
            return;
        }
        let known = self.survey(case, manner, self.patience, None).flagged;
        let forced = self.survey(case, manner, self.patience, Some(site));
        if forced.ran.ending == Some(Ending::Returned) {
            for site in forced.flagged.into_iter().filter(|site| !known.contains(site)) {
                let suspect = self.sites.suspect(self.runner.program, site);
                self.doubts.extend(suspect.map(|suspect| Doubt {
                    suspect,
                    case: case.clone(),
                    other_side: None,
                }));
            }
        }
    }
}
