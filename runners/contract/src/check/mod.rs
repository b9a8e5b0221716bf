//! Checks an annotated function against a contract. `docs/constant-time.md` describes the method.

mod analyse;
mod finding;
mod pair;
mod paths;
mod related;
mod run;
mod sample;
mod sites;
mod survey;
mod verdict;
mod witness;

use std::collections::VecDeque;
use std::hash::BuildHasher;

use fastrand::Rng;
use leak_check::{Checked, Outcome, Subject};
use leak_machine::Tracking;
use leak_machine::program::{Ending, Input, Program};
use leak_machine::symbolic::Solver;
use rustc_hash::{FxBuildHasher, FxHashSet};

use self::analyse::Doubt;
use self::pair::{FEWEST_TRIES, MOST_TRIES};
use self::paths::Paths;
use self::run::{Case, Manner, Runner};
use self::sites::{SiteId, Sites};
use self::survey::{Coverage, Survey};
use self::verdict::Failure;
use self::witness::Witness;
use crate::Contract;

/// The solver's budget for questions about secrets: while they decide the verdict, and once it is `violated`.
const SOLVER_BUDGET: u64 = 15_000_000;
const SOLVER_BUDGET_AFTER: u64 = 150_000;
/// How many instructions may run to find further sites once the check has failed.
const WORK_AFTER: u64 = 3_000_000;
/// About how many instructions it takes to give a look-up its term.
const TABLE_WEIGHT: u64 = 200;
/// After this many events of the first run, it is seen whether the function ends at all.
const PATIENCE: u64 = 2_000_000;
/// How many public inputs are tried before the solver is asked for more.
const PUBLIC_SAMPLES: u32 = 8;
/// How many inputs are tried for getting past `assume`.
const DISCARDS: u32 = 200;

/// Checks a function. Call it in a worker process, always from the same thread.
pub fn check(subject: &Subject, contract: &Contract) -> Checked {
    let unchecked = |outcome| Checked {
        outcome,
        asked_cpu: false,
        allowances_used: vec![false; subject.allow.len()],
    };
    let checked = Program::with(subject, |program| {
        if let Some(leaf) =
            program.leaves().iter().find(|leaf| leaf.count - leaf.least >= related::LENGTHS)
        {
            let (name, count) = (&leaf.name, leaf.count - leaf.least + 1);
            return unchecked(Outcome::error(format!(
                "`{name}` has {count} lengths, and at most {} can be tried; narrow its `len`",
                related::LENGTHS
            )));
        }
        loop {
            let mut checker = Checker::new(program, contract, subject);
            checker.explore();
            // What is observed is only known once `observe` has been seen, which may be on a late path.
            if checker.observes == Some(checker.runner.program.observes()) {
                let (outcome, allowances_used) =
                    (checker.verdict(), checker.allowances_used(subject.allow.len()));
                return Checked { outcome, asked_cpu: program.asked_cpu(), allowances_used };
            }
        }
    });
    checked.unwrap_or_else(|outcome| unchecked(*outcome))
}

/// Reruns a finding's witness. `Violated`, with where the runs part, if it still leaks.
pub fn replay(subject: &Subject, contract: &Contract, witness: &serde_json::Value) -> Outcome {
    match Witness::from_json(witness) {
        Ok(witness) => Program::with(subject, |program| {
            Checker::new(program, contract, subject).replay(witness)
        })
        .unwrap_or_else(|outcome| *outcome),
        Err(reason) => Outcome::error(reason),
    }
}

/// A case that has been surveyed.
struct Look {
    case: Case,
    survey: Survey,
}

struct Checker<'a> {
    runner: Runner<'a>,
    sites: Sites<'a>,
    rng: Rng,
    solver: Solver,
    paths: Paths,
    coverage: Coverage,
    queue: VecDeque<Case>,
    looks: VecDeque<Look>,
    /// A digest of each case that has been examined.
    tried: FxHashSet<u64>,
    /// The occurrences at which no two secrets differ, with their values.
    cleared: FxHashSet<(u64, u64)>,
    doubts: Vec<Doubt>,
    failures: Vec<Failure>,
    /// Whether the function called `observe` in its first run.
    observes: Option<bool>,
    /// The most instructions that a whole run has taken.
    longest: u64,
    /// Likewise, with its wrong paths.
    heaviest: u64,
    /// After how many events a run that is not the first of its length is given up.
    patience: u64,
    /// The value of [`Runner::work`] when the check was first seen to fail.
    decided_at: Option<u64>,
    /// Whether compiled code has been seen to blur colours where it matters.
    is_exact: bool,
    has_sampled_publics: bool,
    has_secret: bool,
    read_secret: bool,
    /// Whether any run has got past every `assume`, and whether any has returned.
    has_kept: bool,
    has_returned: bool,
}

impl<'a> Checker<'a> {
    fn new(program: &'a mut Program, contract: &'a Contract, subject: &'a Subject) -> Self {
        Self {
            has_secret: program.leaves().iter().any(|leaf| leaf.secret && leaf.count > 0),
            runner: Runner::new(program, contract),
            sites: Sites::new(contract, &subject.allow),
            rng: Rng::with_seed(subject.seed),
            solver: Solver::new(SOLVER_BUDGET),
            paths: Paths::new(),
            coverage: Coverage::default(),
            queue: VecDeque::new(),
            looks: VecDeque::new(),
            tried: FxHashSet::default(),
            cleared: FxHashSet::default(),
            doubts: Vec::new(),
            failures: Vec::new(),
            observes: None,
            longest: 0,
            heaviest: 0,
            patience: 100_000,
            decided_at: None,
            is_exact: false,
            has_sampled_publics: false,
            read_secret: false,
            has_kept: false,
            has_returned: false,
        }
    }

    fn explore(&mut self) {
        let mut case = Case::new(related::first(self.runner.program.leaves(), &mut self.rng));
        if self.runner.contract.speculates() {
            // Nothing is guessed in the set-up, so it must be known whether there is one.
            self.runner.run_blind(&case);
        }
        let (lengths, is_all) = related::lengths(self.runner.program.leaves());
        self.paths.is_partial |= !is_all;
        for lengths in lengths {
            std::sync::Arc::make_mut(&mut case.input).lengths = lengths;
            let had_kept = std::mem::take(&mut self.has_kept);
            self.examine(&case, true);
            self.drain();
            for number in 0..if had_kept || self.paths.is_exhausted() { 0 } else { DISCARDS } {
                if self.has_kept || self.is_over() {
                    break;
                }
                let leaves = self.runner.program.leaves();
                let public = related::vary(leaves, &case.input, false, number, &mut self.rng);
                let other = Case::new(related::vary(leaves, &public, true, number, &mut self.rng));
                if !self.runner.run_blind(&other).is_discarded() {
                    self.queue.push_back(other);
                    self.drain();
                }
            }
            self.has_kept |= had_kept;
            if self.is_over() {
                return;
            }
        }
        self.sample();
    }

    /// Whether more runs could change nothing that matters.
    fn is_over(&mut self) -> bool {
        if self.decided_at.is_none() && self.is_decided() {
            self.decided_at = Some(self.runner.work);
            self.solver.lower_budget(SOLVER_BUDGET_AFTER);
            self.paths.lower_budget(SOLVER_BUDGET_AFTER);
        }
        let is_endless =
            self.failures.iter().any(|failure| matches!(failure.ending, Ending::TooLong { .. }));
        let is_spent =
            self.decided_at.is_some_and(|at| self.runner.work - at + self.heaviest > WORK_AFTER);
        is_endless
            || is_spent
            || self.observes.is_some_and(|observes| observes != self.runner.program.observes())
    }

    /// Works off the queues. Surveys come first: they are cheap, and save asking the solver for what they reach.
    fn drain(&mut self) {
        while !self.is_over() {
            if let Some(case) = self.queue.pop_front() {
                self.examine(&case, false);
            } else if let Some(look) = self.looks.pop_front() {
                self.look_closer(look);
            } else {
                return;
            }
        }
        for Look { case, survey } in std::mem::take(&mut self.looks) {
            // A site that only the solver can reach is worth one close look, even when the check has failed.
            if self.paths.work == 0 && self.sites.is_violated() {
                self.look_closer(Look { case, survey });
            } else {
                self.pass_over(&case, survey);
            }
        }
    }

    /// Surveys a case, and queues a closer look at whatever that leaves open. A `whole` one is never given up.
    /// Gives the survey's signature, unless the case is not new.
    fn examine(&mut self, case: &Case, whole: bool) -> Option<u64> {
        let source =
            case.source.as_ref().map(|source| &source.input).filter(|input| **input != case.input);
        if !self.tried.insert(FxBuildHasher.hash_one((&case.input, source))) {
            return None;
        }
        // Classified bytes that are all alike can keep a loop that samples from ever ending.
        let is_artificial = source.is_some() || case.input.has_constant_draws();
        let manner = if is_artificial {
            Manner::new(Tracking::Coloured).like(self.longest)
        } else {
            Manner::new(Tracking::Coloured)
        };
        let manner = Manner { is_exact: self.is_exact, ..manner };
        let mut survey =
            self.survey(case, manner, if whole { PATIENCE } else { self.patience }, None);
        if survey.ran.ending.is_none() && whole {
            survey.ran = self.runner.run_blind(case);
            self.observes.get_or_insert(self.runner.program.observes());
            self.try_related(case, &survey, 0..MOST_TRIES);
            if survey.ran.ending == Some(Ending::Returned) && !self.is_decided() {
                survey = self.survey(case, manner, u64::MAX, None);
            }
        }
        self.observes.get_or_insert(self.runner.program.observes());
        let is_cut_short = self.note_ending(case, &survey, source.is_none(), is_artificial);
        if !survey.ran.is_discarded() {
            self.try_related(case, &survey, 0..FEWEST_TRIES);
            let open = self.open_sites(&survey.flagged);
            if !(manner.is_exact || is_cut_short || self.runner.contract.speculates())
                && self.is_any_pursued(&open)
                && self.can_afford(&survey, 1)
            {
                // Compiled code knows no values, so it may have coloured more than it had to.
                let exact = self.survey(case, Manner { is_exact: true, ..manner }, u64::MAX, None);
                self.is_exact = self.open_sites(&exact.flagged).is_empty();
                survey = Survey { is_novel: survey.is_novel, ..exact };
            }
            self.try_related(case, &survey, FEWEST_TRIES..MOST_TRIES);
        }
        let signature = survey.signature;
        if !survey.steering.is_empty() && !std::mem::replace(&mut self.has_sampled_publics, true) {
            self.sample_publics(case, survey.ran.source.is_some());
        }
        if is_cut_short {
            self.paths.is_partial = true;
            self.pass_over(case, survey);
        } else if survey.is_novel {
            self.looks.push_front(Look { case: case.clone(), survey });
        } else {
            self.looks.push_back(Look { case: case.clone(), survey });
        }
        Some(signature)
    }

    fn is_any_pursued(&self, sites: &[SiteId]) -> bool {
        sites
            .iter()
            .filter_map(|site| self.sites.known_suspect(*site))
            .any(|suspect| self.is_pursued(suspect))
    }

    /// Whether a slow run of a surveyed case, which takes this many times longer over each event, is worth it.
    fn can_afford(&self, survey: &Survey, weight: u64) -> bool {
        !self.sites.is_violated()
            || survey.ran.work + survey.events * weight
                <= if self.paths.work == 0 { 10 * WORK_AFTER } else { WORK_AFTER / 2 }
    }

    fn look_closer(&mut self, Look { case, survey }: Look) {
        let open =
            if survey.ran.is_discarded() { Vec::new() } else { self.open_sites(&survey.flagged) };
        let is_wanted = survey.is_fork() && (self.paths.wants(survey.is_novel) || !self.has_kept);
        if (is_wanted || self.is_any_pursued(&open)) && self.can_afford(&survey, TABLE_WEIGHT) {
            self.analyse(&case, survey.ran.length);
        } else {
            self.pass_over(&case, survey);
        }
    }

    /// Notes what stays unknown of a case that gets no closer look.
    fn pass_over(&mut self, case: &Case, survey: Survey) {
        self.paths.is_partial |= survey.is_fork();
        let open =
            if survey.ran.is_discarded() { Vec::new() } else { self.open_sites(&survey.flagged) };
        if survey.ran.source.is_some() {
            self.paths.unexamined.extend(survey.steering);
        }
        let suspects = open.into_iter().filter_map(|site| self.sites.known_suspect(site));
        self.doubts.extend(suspects.map(|suspect| Doubt {
            suspect,
            case: case.clone(),
            other_side: None,
        }));
    }

    /// Says whether the run was given up, or never ends.
    fn note_ending(
        &mut self,
        case: &Case,
        survey: &Survey,
        is_real: bool,
        is_artificial: bool,
    ) -> bool {
        self.has_secret |= survey.ran.drawn > 0;
        self.has_kept |= !survey.ran.is_discarded();
        match &survey.ran.ending {
            None => return true,
            Some(Ending::TooLong { .. }) if is_artificial => return true,
            Some(Ending::Discarded) => {}
            Some(Ending::Returned) => {
                self.has_returned = true;
                self.longest = self.longest.max(survey.ran.length);
                self.heaviest = self.heaviest.max(survey.ran.work);
                self.patience = self.patience.max(survey.events.saturating_mul(2).min(PATIENCE));
            }
            Some(ending)
                if is_real
                    && self.failures.iter().all(|failure| {
                        failure.ending != *ending || failure.flagged != survey.flagged
                    }) =>
            {
                self.failures.push(Failure {
                    case: case.clone(),
                    ending: ending.clone(),
                    flagged: survey.flagged.clone(),
                });
            }
            Some(_) => {}
        }
        matches!(survey.ran.ending, Some(Ending::TooLong { .. }))
    }

    /// Queues other public inputs, and other secrets if values that they lead to are declassified.
    fn sample_publics(&mut self, case: &Case, releases: bool) {
        let leaves = self.runner.program.leaves();
        let varied = [false, true].into_iter().filter(|secret| {
            if *secret { releases } else { leaves.iter().any(|leaf| !leaf.secret) }
        });
        for secret in varied {
            let vary = |number| -> Input {
                related::vary(leaves, &case.input, secret, number, &mut self.rng)
            };
            self.queue.extend((0..PUBLIC_SAMPLES).map(vary).map(Case::new));
        }
    }
}
