//! Asks Z3 for inputs that make a term behave otherwise.

use std::sync::mpsc::{Receiver, Sender, channel};

use rustc_hash::FxHashMap;
use z3::ast::Bool;
use z3::{Params, SatResult, StatisticsValue, Tactic};

use super::probe::probe;
use super::slice::Slice;
use super::translate::{Translation, fit, number};
use super::{Path, Term, Terms, Variable};
use crate::ir::Range;

/// The sizes of the slices that are tried in turn, each with its limit in Z3's units of work.
const EFFORTS: [(usize, u32); 3] = [(64, 300_000), (600, 400_000), (30_000, 4_000_000)];
/// The size of the slice that is tried first, without the path.
const GLANCE: usize = 16;
const GLANCE_LIMIT: u32 = 50_000;
/// Likewise for [`Solver::search`].
const SEARCHES: [(usize, u32); 2] = [(64, 100_000), (2000, 600_000)];
/// What it costs to put any question to Z3, to probe a slice, and to build a gate.
const LEAST_WORK: u64 = 1_000;
const PROBE_WORK: u64 = 100;
const GATE_WORK: u64 = 8;
/// Far longer than any limit on work takes. It is for work that Z3 does not count.
const STUCK_MILLISECONDS: u32 = 60_000;
/// Up to this size, Z3's general solver is quicker to set up than a circuit.
const SMALL_NODES: usize = 200;
const SMALL_GATES: u64 = 8_000;
const STACK_BYTES: usize = 256 << 20;

/// What is wanted of a term, on the path to it.
#[derive(Clone, Debug, Hash)]
pub enum Goal {
    /// Two runs with equal public inputs, in which it differs.
    Differs,
    /// Likewise, for the bits in `mask` of the term, or of the term plus `reach`.
    DiffersIn { mask: u64, reach: u64 },
    /// A run in which it has none of these values.
    Avoids(Vec<u64>),
    /// A run in which it lies in one of these ranges.
    Within(Vec<Range>),
}

impl Goal {
    pub(super) fn has_two_runs(&self) -> bool {
        matches!(self, Self::Differs | Self::DiffersIn { .. })
    }
}

/// Values for variables. Those that are not listed keep theirs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    pub first: Vec<(Variable, u64)>,
    /// For [`Goal::Differs`], the second run's.
    pub second: Vec<(Variable, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Inputs to try. They may fail where a value has no exact term, so only a run shows anything.
    Found(Model),
    /// There are none: a proof.
    Impossible,
    Unknown,
}

/// An answer, and the work that it took.
type Reply = (Answer, u64);

struct Question {
    slice: Slice,
    term: Term,
    goal: Goal,
    limit: u32,
}

/// Z3, with a budget of work. Its answers depend on nothing but the questions that it was asked.
pub struct Solver {
    /// A thread has its own Z3 context. It starts at the first question.
    thread: Option<(Sender<Question>, Receiver<Reply>)>,
    budget: u64,
    spent: u64,
    /// Whether the last few steps to a term ruled a goal out. A loop asks the same again and again.
    glances: FxHashMap<u128, bool>,
}

impl Solver {
    /// Z3 does between 300,000 and a million units of work in a second.
    pub fn new(budget: u64) -> Self {
        Self { thread: None, budget, spent: 0, glances: FxHashMap::default() }
    }

    pub fn is_spent(&self) -> bool {
        self.spent >= self.budget
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// Leaves it no more than this much work.
    pub fn lower_budget(&mut self, left: u64) {
        self.budget = self.budget.min(self.spent + left);
    }

    pub fn solve(&mut self, terms: &Terms, path: Path, term: Term, goal: &Goal) -> Answer {
        self.solve_with(&EFFORTS, terms, path, term, goal).0
    }

    /// Like [`Self::solve`] with less effort. It gives only a model that is sure to meet the goal.
    pub fn search(&mut self, terms: &Terms, path: Path, term: Term, goal: &Goal) -> Answer {
        match self.solve_with(&SEARCHES, terms, path, term, goal) {
            (answer, true) => answer,
            (_, false) => Answer::Unknown,
        }
    }

    /// The answer, and whether a model that it has is exact.
    fn solve_with(
        &mut self,
        efforts: &[(usize, u32)],
        terms: &Terms,
        path: Path,
        term: Term,
        goal: &Goal,
    ) -> (Answer, bool) {
        if term == Term::UNKNOWN {
            return (Answer::Unknown, false);
        }
        let slice = Slice::new(terms, Path::default(), term, GLANCE);
        let digest = slice.digest(term, goal);
        if !self.glances.contains_key(&digest) {
            let answer =
                self.ask(Question { slice, term, goal: goal.clone(), limit: GLANCE_LIMIT });
            self.glances.insert(digest, answer == Answer::Impossible);
        }
        if self.glances[&digest] {
            return (Answer::Impossible, true);
        }
        let mut best = Answer::Unknown;
        for (size, limit) in efforts.iter().copied() {
            if self.is_spent() {
                break;
            }
            let slice = Slice::new(terms, path, term, size);
            let (whole, exact) = (slice.whole, slice.is_exact());
            if !exact && Some(&(size, limit)) == efforts.last() {
                // That is deep in a cipher, where more effort rules nothing out.
                break;
            }
            match self.ask(Question { slice, term, goal: goal.clone(), limit }) {
                Answer::Impossible => return (Answer::Impossible, true),
                Answer::Found(model) if whole => return (Answer::Found(model), exact),
                Answer::Found(model) => best = Answer::Found(model),
                Answer::Unknown => {}
            }
        }
        (best, false)
    }

    fn ask(&mut self, mut question: Question) -> Answer {
        if self.is_spent() {
            return Answer::Unknown;
        }
        question.limit = u64::from(question.limit).min(self.budget - self.spent) as u32;
        let Question { slice, term, goal, limit } = &question;
        let probed = probe(slice, *term, goal);
        self.spent += PROBE_WORK + slice.nodes.len() as u64;
        // Z3 does not count the making of gates, which is most of the work on wide arithmetic.
        let building = slice.gates() * if goal.has_two_runs() { 2 * GATE_WORK } else { GATE_WORK };
        if probed != Answer::Unknown || building > u64::from(*limit) {
            return probed;
        }
        self.spent += building;
        let (questions, answers) = self.thread.get_or_insert_with(|| {
            let ((ask, questions), (reply, answers)) = (channel(), channel());
            let serve = move || {
                questions.into_iter().try_for_each(|question| reply.send(answer(&question)))
            };
            // If it cannot start, both channels are closed.
            let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(serve);
            (ask, answers)
        });
        let answered = questions.send(question).ok().and_then(|()| answers.recv().ok());
        let (answer, work) = answered.unwrap_or((Answer::Unknown, self.budget));
        self.spent += work + LEAST_WORK;
        answer
    }
}

fn work_done(solver: &z3::Solver) -> u64 {
    match solver.get_statistics().value("rlimit count") {
        Some(StatisticsValue::UInt(count)) => count.into(),
        Some(StatisticsValue::Double(count)) => count as u64,
        None => 0,
    }
}

fn tactic(slice: &Slice) -> Tactic {
    if slice.nodes.len() <= SMALL_NODES && slice.gates() <= SMALL_GATES {
        return Tactic::new("smt");
    }
    // Its rewriting can take minutes over a few rounds of a cipher, and counts that as no work.
    let mut lightly = Params::new();
    ["flat", "flat_and_or"].into_iter().for_each(|name| lightly.set_bool(name, false));
    let simplify = || Tactic::new("simplify").with(&lightly);
    let steps =
        [Tactic::new("ackermannize_bv"), simplify(), Tactic::new("bit-blast"), Tactic::new("sat")];
    steps.iter().fold(simplify(), |all, step| all.and_then(step))
}

fn answer(Question { slice, term, goal, limit }: &Question) -> Reply {
    let runs = if goal.has_two_runs() { 2 } else { 1 };
    let translation = Translation::new(slice, runs);
    let solver = tactic(slice).solver();
    let mut parameters = Params::new();
    parameters.set_u32("rlimit", *limit);
    parameters.set_u32("timeout", STUCK_MILLISECONDS);
    solver.set_params(&parameters);
    translation.facts.iter().for_each(|fact| solver.assert(fact));
    let value = fit(translation.get(*term, 0), 64);
    let within = |range: &Range| {
        Bool::and(&[value.bvuge(number(range.low, 64)), value.bvule(number(range.high, 64))])
    };
    match goal {
        Goal::Differs => solver.assert(value.ne(fit(translation.get(*term, 1), 64))),
        Goal::DiffersIn { mask, reach } => {
            let seen = |run, by| {
                fit(translation.get(*term, run), 64).bvadd(number(by, 64)).bvand(number(*mask, 64))
            };
            solver.assert(Bool::or(&[0, *reach].map(|by| seen(0, by).ne(seen(1, by)))));
        }
        Goal::Avoids(values) => {
            values.iter().for_each(|avoided| solver.assert(value.ne(number(*avoided, 64))))
        }
        Goal::Within(ranges) => solver.assert(Bool::or(&Vec::from_iter(ranges.iter().map(within)))),
    }
    let before = work_done(&solver);
    let answer = match (solver.check(), solver.get_model()) {
        (SatResult::Unsat, _) => Answer::Impossible,
        (SatResult::Sat, Some(model)) => {
            let [first, second] = [0, 1].map(|run| {
                let value = |term| model.eval(translation.get(term, run), false)?.as_u64();
                slice
                    .variables
                    .iter()
                    .filter_map(|(term, variable)| Some((*variable, value(*term)?)))
                    .collect()
            });
            Answer::Found(Model { first, second })
        }
        _ => Answer::Unknown,
    };
    (answer, work_done(&solver).saturating_sub(before))
}
