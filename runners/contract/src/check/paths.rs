//! The tree of paths that public values choose, and the search for its other branches.

use leak_machine::Sight;
use leak_machine::ir::Range;
use leak_machine::symbolic::{Answer, Goal, Solver};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Checker;
use super::analyse::{Analysis, Occurrence, input_of};
use super::run::Case;
use super::sites::SiteId;

/// The solver's budget for finding paths. Most of it is kept for branches that have never gone the other way.
const SOLVER_BUDGET: u64 = 1_500_000;
/// How many instructions may run with terms for it, likewise.
const WORK: u64 = 4_000_000;
/// How many paths are sought that have nothing new but their order: while all can still be had, and after.
const REPEATS: [usize; 2] = [300, 32];
/// A run with more choices than this has too many paths beside it to try them all.
const CHOICES: usize = 200;
/// After this many failures to turn a site, the solver is not asked again.
const FAILURES: u32 = 3;
/// How often one access is steered onto secrets.
const AIMS: u32 = 4;

/// A point at which an input chooses the path.
#[derive(Default)]
struct Fork {
    site: SiteId,
    taken: Vec<u64>,
    /// How many values had been taken when another was last sought.
    sought: usize,
    /// Whether its other values are wanted. A secret's are the business of [`Checker::analyse`].
    is_choice: bool,
    /// Whether it can take no other.
    is_closed: bool,
    is_released: bool,
}

pub(super) struct Paths {
    forks: FxHashMap<u64, Fork>,
    /// The sides of branches that lead straight to a failed `assume`.
    pub dead_ends: FxHashSet<(u64, u64)>,
    solver: Solver,
    /// The instructions that have run with terms.
    pub work: u64,
    repeats: usize,
    /// Whether some path is known to have been left out.
    pub is_partial: bool,
    /// The branches that steered a run which was not looked at closely.
    pub unexamined: FxHashSet<SiteId>,
    /// How often the solver has failed to turn each site.
    failures: FxHashMap<SiteId, u32>,
    aims: FxHashMap<SiteId, u32>,
    aimed: FxHashSet<u64>,
    /// The accesses that may or may not be able to reach a secret.
    pub unaimed: Vec<SiteId>,
}

impl Paths {
    pub fn new() -> Self {
        let (forks, dead_ends, failures, aims, aimed, unexamined) = Default::default();
        Self {
            forks,
            dead_ends,
            solver: Solver::new(SOLVER_BUDGET),
            work: 0,
            repeats: 0,
            is_partial: false,
            unexamined,
            failures,
            aims,
            aimed,
            unaimed: Vec::new(),
        }
    }

    pub fn lower_budget(&mut self, left: u64) {
        self.solver.lower_budget(left);
    }

    /// Whether the paths beside a run's are still sought.
    pub fn wants(&self, is_novel: bool) -> bool {
        self.work < WORK && !self.solver.is_spent() && (is_novel || self.may_repeat(0))
    }

    pub fn is_exhausted(&self) -> bool {
        !self.is_partial && self.forks.values().all(|fork| fork.is_closed || !fork.is_choice)
    }

    /// The branches on declassified values that may have a side which is not ruled out.
    pub fn open_released(&self) -> impl Iterator<Item = SiteId> {
        let open = self
            .forks
            .values()
            .filter(|fork| fork.is_released && fork.is_choice && !fork.is_closed);
        open.map(|fork| fork.site).chain(self.unexamined.iter().copied())
    }

    fn may_repeat(&self, choices: usize) -> bool {
        let limit = REPEATS[usize::from(self.is_partial)];
        choices <= CHOICES
            && self.repeats < limit
            && self.work < WORK / 4
            && self.solver.spent() < SOLVER_BUDGET / 4
    }
}

impl Checker<'_> {
    /// Whether another value here would be one that no run has had.
    fn is_novel(&self, Occurrence { event, site, round, .. }: &Occurrence, taken: usize) -> bool {
        let variety = self.coverage.variety(*site);
        match event.sight {
            Sight::Branch | Sight::Trap | Sight::Assumption => {
                !self.coverage.has(*site, *round, event.word.value ^ 1)
            }
            Sight::Target(_) => taken < 64 && *round < 4,
            Sight::Shape => variety < 16,
            _ => variety < 2,
        }
    }

    /// Queues inputs that leave a run's path at each of its choices.
    pub(super) fn branch_out(&mut self, case: &Case, analysis: &Analysis) {
        self.paths.dead_ends.extend(analysis.dead_end());
        // Before a failed `assume`, it may be a secret that has to change.
        let is_discarded = analysis.ran.is_discarded();
        let is_choice = |at: &&Occurrence| match at.event.sight {
            Sight::Assumption => at.event.word.value == 0,
            sight => sight.steers() && (at.event.word.public != 0 || is_discarded),
        };
        let is_shown = |at: &&Occurrence| {
            self.sites
                .known_suspect(at.site)
                .is_some_and(|suspect| self.sites.suspects[suspect].shown.is_some())
        };
        let mut choices = Vec::from_iter(
            analysis
                .occurrences
                .iter()
                .filter(is_choice)
                .filter(|at| at.event.word.secret == 0 || !is_shown(at)),
        );
        for at in analysis.occurrences.iter().filter(|at| at.event.sight.steers()) {
            let fork = self
                .paths
                .forks
                .entry(at.key)
                .or_insert_with(|| Fork { site: at.site, ..Fork::default() });
            if !fork.taken.contains(&at.event.word.value) {
                fork.taken.push(at.event.word.value);
            }
            fork.is_choice |= is_choice(&at);
            fork.is_released |=
                self.runner.program.machine().terms().is_released(at.event.word.term);
            fork.is_closed |= match at.event.sight {
                Sight::Branch | Sight::Trap => fork.taken.len() == 2,
                sight => sight == Sight::Assumption && at.event.word.value == 1,
            };
        }
        choices.iter().filter(|at| !at.targets.is_empty()).for_each(|at| self.aim(case, at));
        choices.sort_by_key(|at| (self.coverage.variety(at.site) > 1, at.round));
        for at in &choices {
            let fork = &self.paths.forks[&at.key];
            if fork.is_closed || fork.sought == fork.taken.len() {
                continue;
            }
            let is_novel = self.is_novel(at, fork.taken.len());
            let may_repeat = self.paths.may_repeat(choices.len());
            let failures = self.paths.failures.entry(at.site).or_default();
            if *failures >= FAILURES || !(is_novel || may_repeat) {
                self.paths.is_partial = true;
                continue;
            }
            let (terms, goal) =
                (self.runner.program.machine().terms(), Goal::Avoids(fork.taken.clone()));
            // What it takes to get past an `assume` is needed for any verdict.
            let solver = if is_discarded && !self.has_kept {
                &mut self.solver
            } else {
                &mut self.paths.solver
            };
            let answer = solver.search(terms, at.event.path, at.event.word.term, &goal);
            let fork = self.paths.forks.get_mut(&at.key).expect("it was just looked at");
            (fork.sought, fork.is_closed) = (fork.taken.len(), answer == Answer::Impossible);
            let model = match answer {
                Answer::Impossible => continue,
                Answer::Found(model) => Some(model),
                Answer::Unknown => {
                    *failures += 1;
                    self.paths.is_partial = true;
                    terms.matching(at.event.word.term).filter(|_| *failures < FAILURES)
                }
            };
            self.paths.repeats += usize::from(!is_novel);
            match model.map(|model| case.with(input_of(&case.input, &model.first))) {
                Some(case) if is_novel => self.queue.push_front(case),
                case => self.queue.extend(case),
            }
        }
    }

    /// Queues an input that steers an access onto a secret, if there is one.
    fn aim(&mut self, case: &Case, at: &Occurrence) {
        let aims = self.paths.aims.entry(at.site).or_default();
        let is_there = at.targets.iter().any(|target| target.contains(at.event.word.value));
        if *aims >= AIMS || is_there || !self.paths.aimed.insert(at.key) {
            return;
        }
        let terms = self.runner.program.machine().terms();
        let mut rest = at.targets.clone();
        for attempt in 0..AIMS / 2 {
            match self.solver.solve(
                terms,
                at.event.path,
                at.event.word.term,
                &Goal::Within(rest.clone()),
            ) {
                Answer::Impossible => return,
                Answer::Unknown => {
                    return self.paths.unaimed.extend((attempt == 0).then_some(at.site));
                }
                Answer::Found(model) => {
                    *aims += 1;
                    self.queue.push_front(case.with(input_of(&case.input, &model.first)));
                }
            }
            // Once more, onto the largest, where every bit is most likely to be secret.
            let Some(largest) = rest.iter().max_by_key(|target| target.high - target.low).copied()
            else {
                return;
            };
            let middle = largest.low.midpoint(largest.high);
            rest = vec![Range::new(middle, largest.high)];
        }
    }
}
