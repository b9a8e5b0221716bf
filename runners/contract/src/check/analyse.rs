//! The close look at a case: a run with terms, and the solver on what it leaves open.

use std::hash::BuildHasher;
use std::ops::ControlFlow;

use leak_machine::ir::Range;
use leak_machine::program::{Ending, Input};
use leak_machine::symbolic::{Answer, Goal, Term, Variable};
use leak_machine::{Event, Sight, Tracking};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::run::{Case, Manner, Ran};
use super::sites::{SiteId, SuspectId};
use super::survey::Rounds;
use super::{Checker, related};

/// How many events of one run are kept.
const EVENTS: usize = 1 << 20;
/// How many of the solver's pairs are tried for a suspect in one run.
const CANDIDATES: usize = 3;

/// A suspect gets no more close looks once those that left it in doubt have taken this many instructions.
/// Each counts as a quarter of that at least.
const PERSISTENCE: u64 = 200_000;

/// An event of a run with terms.
pub(super) struct Occurrence {
    pub event: Event,
    pub site: SiteId,
    /// How often the site had steered before.
    pub round: u32,
    /// Equal in all runs that come to it by the same path.
    pub key: u64,
    /// For an address that is not followed everywhere, the secrets that its range takes in.
    pub targets: Vec<Range>,
}

pub(super) struct Analysis {
    pub ran: Ran,
    pub occurrences: Vec<Occurrence>,
    /// The flagged sites of the events that were not kept, and whether there were any such events.
    unkept: Option<FxHashSet<SiteId>>,
}

/// A place where a secret was neither shown to make a difference, nor cleared.
pub(super) struct Doubt {
    pub suspect: SuspectId,
    pub case: Case,
    /// For a branch, its key and the way that it did not go.
    pub other_side: Option<(u64, u64)>,
}

pub(super) fn input_of(base: &Input, values: &[(Variable, u64)]) -> Input {
    let mut input = base.clone();
    input.assign(values);
    input
}

impl Checker<'_> {
    fn run_with_terms(&mut self, case: &Case, length: u64) -> Analysis {
        let Self { runner, sites, .. } = self;
        let (mut occurrences, mut unkept, mut rounds) = (Vec::new(), None, Rounds::default());
        let lengths = FxBuildHasher.hash_one(&case.input.lengths);
        let ran = runner.run(
            case,
            Manner::new(Tracking::Symbolic).like(length),
            |program, event, guesses| {
                if !event.sight.steers() && event.word.secret == 0 {
                    return ControlFlow::Continue(());
                }
                let site = sites.of(program, event, !guesses.is_empty());
                let flagged = sites.flags(site, event, guesses);
                let is_settled = sites
                    .known_suspect(site)
                    .is_some_and(|suspect| sites.suspects[suspect].shown.is_some());
                if !event.sight.steers() && (is_settled || !flagged) {
                    return ControlFlow::Continue(());
                }
                if occurrences.len() == EVENTS {
                    unkept.get_or_insert_with(FxHashSet::default).extend(flagged.then_some(site));
                    return ControlFlow::Continue(());
                }
                let machine = program.machine();
                let key = FxBuildHasher.hash_one((
                    lengths,
                    machine.terms().fingerprint(event.path),
                    machine.executed(),
                    site,
                    guesses,
                ));
                let targets = if event.sight == Sight::Unbounded && event.word.secret == 0 {
                    machine.secrets_in_reach(event)
                } else {
                    Vec::new()
                };
                let round = if event.sight.steers() { rounds.next(site) } else { 0 };
                occurrences.push(Occurrence { event: *event, site, round, key, targets });
                ControlFlow::Continue(())
            },
        );
        Analysis { ran, occurrences, unkept }
    }

    /// Clears or shows each event of a case that a secret reaches, and looks for the paths beside its own.
    pub(super) fn analyse(&mut self, case: &Case, length: u64) {
        let before = self.runner.work;
        let analysis = self.run_with_terms(case, length);
        self.paths.work += self.runner.work - before;
        let (candidates, mut doubts) = if analysis.ran.is_discarded() {
            Default::default()
        } else {
            self.question(case, &analysis)
        };
        self.branch_out(case, &analysis);
        if let Some(unkept) = &analysis.unkept {
            self.paths.is_partial = true;
            let suspects =
                unkept.iter().filter_map(|site| self.sites.suspect(self.runner.program, *site));
            doubts.extend(suspects.map(|suspect| Doubt {
                suspect,
                case: case.clone(),
                other_side: None,
            }));
        }
        // The terms are gone from here on.
        for (site, [first, second]) in candidates {
            if self.open_sites(&[site]).is_empty() {
                continue;
            }
            let cases = [first, second].map(|input| case.with(input));
            let shown = self
                .reference(&cases[0], &[site], length)
                .is_some_and(|first| self.compare(&first, (*cases[1].input).clone()));
            if !shown && self.sites.sites[site].sight.steers() {
                // One of them may lead to an `assume` that fails, and so settle the branch.
                self.queue.extend(
                    cases.into_iter().filter(|other| self.runner.run_blind(other).is_discarded()),
                );
            }
        }
        doubts.retain(|doubt| {
            self.sites.suspects[doubt.suspect].shown.is_none() && !self.is_assumed(doubt)
        });
        for suspect in FxHashSet::from_iter(doubts.iter().map(|doubt| doubt.suspect)) {
            self.sites.suspects[suspect].doubted += length.max(PERSISTENCE / 4);
        }
        self.doubts.append(&mut doubts);
    }

    /// Whether the solver is still asked about a suspect.
    pub(super) fn is_pursued(&self, suspect: SuspectId) -> bool {
        self.sites.suspects[suspect].doubted < PERSISTENCE
            || self.standing_doubts().all(|doubt| doubt.suspect != suspect)
    }

    /// Asks the solver whether two secrets can differ at each flagged event.
    fn question(
        &mut self,
        case: &Case,
        analysis: &Analysis,
    ) -> (Vec<(SiteId, [Input; 2])>, Vec<Doubt>) {
        let (mut candidates, mut doubts) = (Vec::new(), Vec::new());
        let mut last: Option<(Term, Answer)> = None;
        let mut asked = FxHashMap::<SuspectId, usize>::default();
        let is_secret_assumption =
            |at: &Occurrence| at.event.sight == Sight::Assumption && at.event.word.secret != 0;
        let last_assumption = analysis.occurrences.iter().rposition(is_secret_assumption);
        for (index, at @ Occurrence { event, site, key, .. }) in
            analysis.occurrences.iter().enumerate()
        {
            if !self.sites.matters(*site, event) || self.cleared.contains(&(*key, event.word.value))
            {
                continue;
            }
            let Some(suspect) = self.sites.suspect(self.runner.program, *site) else { continue };
            if self.sites.suspects[suspect].shown.is_some() {
                continue;
            }
            // Both runs must also pass the assumptions that follow, if no secret can steer them off the way there.
            let later = last_assumption
                .and_then(|last| analysis.occurrences.get(index..=last))
                .unwrap_or_default();
            let is_straight = later.iter().all(|at| {
                is_secret_assumption(at) || !(at.event.sight.steers() && at.event.word.secret != 0)
            });
            let ahead = later.last().filter(|_| is_straight && !self.sites.sites[*site].transient);
            let terms = self.runner.program.machine().terms();
            let path =
                ahead.map_or(at.event.path, |assumption| terms.path_after(&assumption.event));
            let asked = asked
                .entry(suspect)
                .or_insert_with(|| if self.is_pursued(suspect) { 0 } else { CANDIDATES });
            let goal = self.sites.sites[*site].seen.map_or(Goal::Differs, |seen| Goal::DiffersIn {
                mask: seen.mask,
                reach: seen.reach.into(),
            });
            let answer = match &last {
                _ if *asked >= CANDIDATES => Answer::Unknown,
                // An address that is not followed everywhere is two events.
                Some((term, answer @ (Answer::Found(_) | Answer::Unknown)))
                    if *term == event.word.term =>
                {
                    answer.clone()
                }
                _ if *asked == 0 => self.solver.solve(terms, path, event.word.term, &goal),
                _ => self.solver.search(terms, path, event.word.term, &goal),
            };
            last = Some((event.word.term, answer.clone()));
            match answer {
                Answer::Impossible => {
                    // Several operands of one instruction have one key, so only what steers is remembered.
                    self.cleared.extend(
                        (ahead.is_none() && event.sight == Sight::Branch)
                            .then_some((*key, event.word.value)),
                    );
                    continue;
                }
                Answer::Found(model) => {
                    let first = input_of(&case.input, &model.first);
                    let second = input_of(&first, &model.second);
                    candidates.push((*site, [first, second]));
                }
                Answer::Unknown => {}
            }
            if *asked == 0
                && let Some(model) = terms.matching(event.word.term)
            {
                let first = input_of(&case.input, &model.first);
                let second =
                    related::vary(self.runner.program.leaves(), &first, true, 0, &mut self.rng);
                candidates.push((*site, [first, second]));
            }
            *asked += 1;
            if *asked <= CANDIDATES + 1 {
                let is_last = *asked > CANDIDATES;
                let other_side = (event.sight == Sight::Branch && !is_last)
                    .then_some((*key, event.word.value ^ 1));
                doubts.push(Doubt { suspect, case: case.clone(), other_side });
            }
        }
        (candidates, doubts)
    }
}

impl Analysis {
    /// The last choice of a run that went from there straight to an `assume` of `false`.
    pub fn dead_end(&self) -> Option<(u64, u64)> {
        let last = self
            .occurrences
            .iter()
            .rfind(|at| at.event.sight.steers() && at.event.word.colours().any())?;
        (self.ran.ending == Some(Ending::Discarded) && self.unkept.is_none())
            .then_some((last.key, last.event.word.value))
    }
}
