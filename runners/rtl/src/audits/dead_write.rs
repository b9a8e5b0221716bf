//! `dead-write`: a conditional assignment that no values of its process's signals let take effect.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use z3::ast::{BV, Bool};
use z3::{Params, SatResult, Solver};

use super::terms::Terms;
use super::{Audit, Context, Remark, base};
use crate::Invariant;
use crate::netlist::{Id, Node, Position};

/// The solver's effort for one question. Unlike a time limit, it gives the same answer on every machine.
const EFFORT: u32 = 20_000_000;

pub(super) fn solver() -> Solver {
    let (solver, mut params) = (Solver::new_for_logic("QF_FD").unwrap_or_default(), Params::new());
    params.set_u32("rlimit", EFFORT);
    solver.set_params(&params);
    solver
}

/// What an assignment writes: a variable, the selects of it that are not constant bits, and then bits.
struct Place {
    variable: Id,
    path: Vec<String>,
    bits: Range<u128>,
}

struct Assignment<'a> {
    node: &'a Node,
    place: Place,
    reached: Bool,
    /// Whether the nearest `default` or last `else` around it is reached.
    fallback: Bool,
    /// Its bits, in runs, each with the condition that nothing has overridden it yet.
    alive: Vec<(Range<u128>, Bool)>,
    /// The conditions under which it has been read.
    used: Vec<Bool>,
    overriders: Vec<Position>,
    arms: Vec<(Id, usize)>,
}

/// Where in a process a statement lies.
#[derive(Clone)]
struct Path {
    reached: Bool,
    fallback: Bool,
    /// Whether the innermost branch is one with a condition of its own.
    conditional: bool,
}

/// Executes one process on symbolic values.
struct Process<'a> {
    context: &'a Context<'a>,
    terms: Terms<'a>,
    assignments: Vec<Assignment<'a>>,
    by_variable: HashMap<Id, Vec<usize>>,
    /// False once a `break`, `continue` or `return` may have been taken.
    running: Bool,
    /// Each `if` and `case` around the statement, with the arm that holds it.
    arms: Vec<(Id, usize)>,
}

impl<'a> Process<'a> {
    fn run(context: &'a Context<'a>, process: &'a Node, careful: bool) -> Vec<Assignment<'a>> {
        let always = Bool::from_bool(true);
        let mut this = Self {
            context,
            terms: Terms::new(context, careful),
            assignments: Vec::new(),
            by_variable: HashMap::new(),
            running: always.clone(),
            arms: Vec::new(),
        };
        this.block(
            process.list("stmtsp"),
            &Path { reached: always.clone(), fallback: always, conditional: false },
        );
        this.assignments
    }

    fn block(&mut self, statements: impl Iterator<Item = &'a Node>, path: &Path) {
        statements.for_each(|statement| self.statement(statement, path));
    }

    fn arm(
        &mut self,
        of: &Node,
        arm: usize,
        statements: impl Iterator<Item = &'a Node>,
        path: &Path,
    ) {
        self.arms.push((of.id, arm));
        self.block(statements, path);
        self.arms.pop();
    }

    /// Notes that what an expression reads has had its effect.
    fn read(&mut self, node: &Node, path: &Path) {
        let (mut variables, mut pending, mut called) = (HashSet::new(), vec![node], HashSet::new());
        while let Some(next) = pending.pop() {
            next.walk(&mut |part| match self.context.nodes.get(&part.link) {
                _ if part.is_reference() => {
                    variables.extend((part.attribute("access") != "WR").then_some(part.link))
                }
                Some(function) if function.kind != "VAR" && called.insert(part.link) => {
                    pending.push(function)
                }
                _ => {}
            });
        }
        for &index in
            variables.iter().filter_map(|variable| self.by_variable.get(variable)).flatten()
        {
            let assignment = &mut self.assignments[index];
            if assignment.node.kind == "ASSIGN" && !assignment.is_apart_from(&self.arms) {
                assignment.used.extend(
                    assignment.alive.iter().map(|(_, alive)| Bool::and(&[alive, &path.reached])),
                );
            }
        }
    }

    fn forget_written(&mut self, node: &Node) {
        node.walk(&mut |part| {
            if part.is_written() {
                self.terms.forget(part.link);
            } else if let Some(task) =
                self.context.nodes.get(&part.link).filter(|task| task.kind == "TASK")
            {
                task.walk(&mut |inner| {
                    if inner.is_written() {
                        self.terms.forget(inner.link);
                    }
                });
            }
        });
    }

    fn statement(&mut self, node: &'a Node, path: &Path) {
        let branch = |reached: &Bool, condition: Bool| Path {
            reached: Bool::and(&[reached, &condition]),
            fallback: path.fallback.clone(),
            conditional: true,
        };
        let last = |reached: Bool| Path { fallback: reached.clone(), reached, conditional: false };
        match (node.kind.as_str(), node.child("condp").or(node.child("exprp"))) {
            ("BEGIN" | "JUMPBLOCK", _) => self.block(node.list("stmtsp"), path),
            ("IF", Some(condition)) => {
                self.read(condition, path);
                let condition = self.terms.truth(condition);
                self.arm(node, 0, node.list("thensp"), &branch(&path.reached, condition.clone()));
                let otherwise = branch(&path.reached, condition.not());
                let chained = node.list("elsesp").map(|statement| &statement.kind).eq(["IF"]);
                self.arm(
                    node,
                    1,
                    node.list("elsesp"),
                    &if chained { otherwise } else { last(otherwise.reached) },
                );
            }
            ("CASE", Some(selector)) => {
                let labels = node.list("itemsp").flat_map(|item| item.list("condsp"));
                labels.chain([selector]).for_each(|expression| self.read(expression, path));
                let hit = |item: &'a Node| {
                    Bool::or(&Vec::from_iter(item.list("condsp").map(|label| {
                        match self.terms.is_constant(selector) {
                            true if self.terms.is_constant(label) => Bool::fresh_const("parameter"),
                            _ if label.kind == "INSIDERANGE" => Bool::fresh_const("range"),
                            _ => self.terms.matches(selector, label),
                        }
                    })))
                };
                let (items, defaults): (Vec<_>, Vec<_>) =
                    node.list("itemsp").partition(|item| item.child("condsp").is_some());
                let hits = Vec::from_iter(items.iter().copied().map(hit));
                let mut remaining = path.reached.clone();
                for ((item, hit), arm) in items.into_iter().zip(hits).zip(1..) {
                    self.arm(node, arm, item.list("stmtsp"), &branch(&remaining, hit.clone()));
                    remaining = Bool::and(&[remaining, hit.not()]);
                }
                self.arm(
                    node,
                    0,
                    defaults.into_iter().flat_map(|item| item.list("stmtsp")),
                    &last(remaining),
                );
            }
            // One pass, from any state, stands for all: the loop may not run, and may have run before.
            ("LOOP", _) => {
                self.read(node, path);
                self.forget_written(node);
                let inside =
                    Path { conditional: false, ..branch(&path.reached, Bool::fresh_const("loop")) };
                self.block(node.list("stmtsp"), &Path { conditional: path.conditional, ..inside });
                self.forget_written(node);
            }
            ("JUMPGO", _) => {
                self.running = Bool::and(&[
                    self.running.clone(),
                    Bool::and(&[path.reached.clone(), Bool::fresh_const("jump")]).not(),
                ])
            }
            ("ASSIGN" | "ASSIGNDLY", _) => self.assign(node, path),
            _ => {
                self.read(node, path);
                self.forget_written(node);
            }
        }
    }

    fn place(&self, target: &Node) -> Option<Place> {
        if target.is_reference() {
            let path = Vec::from_iter(Some(target.attribute("dotted").to_owned()));
            return Some(Place {
                variable: target.link,
                path,
                bits: 0..self.context.width(target).map_or(u128::MAX, u128::from),
            });
        }
        let mut place = self.place(
            target
                .children
                .first()
                .filter(|_| matches!(target.kind.as_str(), "SEL" | "ARRAYSEL" | "STRUCTSEL"))?,
        )?;
        let width = self.context.width(target).map_or(u128::MAX, u128::from);
        match target.children.get(1).and_then(Node::constant).filter(|_| target.kind == "SEL") {
            Some(lsb) => {
                place.bits = place.bits.start.saturating_add(lsb)
                    ..place.bits.start.saturating_add(lsb).saturating_add(width)
            }
            None => {
                let index = target
                    .children
                    .get(1)
                    .map_or(target.name.clone(), |index| self.terms.key(index));
                place.path.push(format!("{}:{index}", place.bits.start));
                place.bits = 0..width;
            }
        }
        Some(place)
    }

    fn assign(&mut self, node: &'a Node, path: &Path) {
        let (Some(value), Some(target)) = (node.child("rhsp"), node.child("lhsp")) else { return };
        self.read(node, path);
        let reached = Bool::and(&[&path.reached, &self.running]);
        let mut targets = vec![target];
        while let Some(index) = targets.iter().position(|target| target.kind == "CONCAT") {
            let parts = &targets.remove(index).children;
            targets.extend(parts);
        }
        for place in Vec::from_iter(targets.into_iter().filter_map(|target| self.place(target))) {
            for &index in self.by_variable.get(&place.variable).into_iter().flatten() {
                let earlier = &mut self.assignments[index];
                if earlier.is_apart_from(&self.arms) {
                    continue;
                }
                let whole = earlier.place.path.len() > place.path.len()
                    && target.is_reference()
                    && earlier.place.path.starts_with(&place.path);
                if earlier.node.kind != node.kind || !(whole || earlier.place.path == place.path) {
                    continue;
                }
                let covered = if whole { 0..u128::MAX } else { place.bits.clone() };
                for (bits, alive) in std::mem::take(&mut earlier.alive) {
                    let (low, high) = (
                        covered.start.clamp(bits.start, bits.end),
                        covered.end.clamp(bits.start, bits.end),
                    );
                    earlier.overriders.extend((low < high).then_some(node.at));
                    let runs = [
                        (bits.start..low, alive.clone()),
                        (high..bits.end, alive.clone()),
                        (low..high, Bool::and(&[alive, reached.not()])),
                    ];
                    earlier.alive.extend(runs.into_iter().filter(|(bits, _)| !bits.is_empty()));
                }
            }
            if path.conditional && value.kind != "CRESET" {
                self.by_variable.entry(place.variable).or_default().push(self.assignments.len());
                let alive = vec![(place.bits.clone(), reached.clone())];
                self.assignments.push(Assignment {
                    node,
                    place,
                    reached: reached.clone(),
                    fallback: path.fallback.clone(),
                    alive,
                    used: Vec::new(),
                    overriders: Vec::new(),
                    arms: self.arms.clone(),
                });
            }
        }
        if node.kind == "ASSIGN" {
            // A value that is set outright, from signals, is followed. A flag that constants set is left free.
            let followed = target.kind == "VARREF"
                && !self.terms.is_constant(value)
                && self.context.width(target) == self.context.width(value);
            let new = followed
                .then(|| self.terms.value(value))
                .map(|new| reached.ite(&new, &BV::fresh_const("other", new.get_size())));
            self.forget_written(target);
            self.terms.values.extend(new.map(|new| (target.link, new)));
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Contradictory,
    Overridden,
    Undecided,
    Effective,
}

/// Gathers the fate of each assignment over every copy that elaboration makes of its line.
#[derive(Default)]
pub(super) struct Search {
    fates: BTreeMap<Position, (Fate, String, String, Vec<Position>)>,
}

fn possible(solver: &Solver, claim: &Bool) -> SatResult {
    solver.check_assumptions(std::slice::from_ref(claim))
}

impl Assignment<'_> {
    /// Whether it lies in another arm of some branch. Leaving those out keeps a long `case` linear.
    fn is_apart_from(&self, arms: &[(Id, usize)]) -> bool {
        self.arms
            .iter()
            .zip(arms)
            .find(|(own, other)| own != other)
            .is_some_and(|(own, other)| own.0 == other.0)
    }

    fn effect(&self) -> Bool {
        Bool::or(&Vec::from_iter(self.used.iter().chain(self.alive.iter().map(|(_, alive)| alive))))
    }

    fn fate(&self, solver: &Solver) -> Fate {
        match possible(solver, &self.effect()) {
            SatResult::Sat => Fate::Effective,
            SatResult::Unknown => Fate::Undecided,
            SatResult::Unsat if possible(solver, &self.fallback) == SatResult::Unsat => {
                Fate::Effective
            }
            SatResult::Unsat if possible(solver, &self.reached) == SatResult::Unsat => {
                Fate::Contradictory
            }
            SatResult::Unsat => Fate::Overridden,
        }
    }
}

impl Search {
    pub fn module<'a>(&mut self, context: &'a Context<'a>, module: &'a Node) {
        let mut processes = Vec::new();
        module.walk(&mut |node| processes.extend((node.kind == "ALWAYS").then_some(node)));
        for process in processes {
            // A line that takes effect in one copy is settled for all.
            let (mut branches, mut open) = (false, false);
            process.walk(&mut |node| {
                branches |= matches!(node.kind.as_str(), "IF" | "CASE");
                open |= node.kind.starts_with("ASSIGN")
                    && self.fates.get(&node.at).is_none_or(|fate| fate.0 != Fate::Effective);
            });
            if branches && open {
                self.process(context, module, process);
            }
        }
    }

    fn process<'a>(&mut self, context: &'a Context<'a>, module: &Node, process: &'a Node) {
        let (solver, assignments) = (solver(), Process::run(context, process, false));
        let mut known = HashMap::new();
        let mut fates = Vec::from_iter(assignments.iter().map(|assignment| {
            *known.entry(assignment.effect()).or_insert_with(|| assignment.fate(&solver))
        }));
        if fates.iter().any(|fate| *fate != Fate::Effective) {
            for (fate, assignment) in fates
                .iter_mut()
                .zip(Process::run(context, process, true))
                .filter(|(fate, _)| **fate != Fate::Effective)
            {
                *fate = assignment.fate(&solver);
            }
        }
        let judged: HashSet<_> = assignments.iter().map(|assignment| assignment.node.at).collect();
        process.walk(&mut |node| {
            if node.kind.starts_with("ASSIGN") && !judged.contains(&node.at) {
                self.fates.entry(node.at).or_insert((
                    Fate::Effective,
                    String::new(),
                    String::new(),
                    Vec::new(),
                ));
            }
        });
        for (assignment, fate) in assignments.into_iter().zip(fates) {
            if self.fates.get(&assignment.node.at).is_none_or(|known| known.0 < fate) {
                let subject = assignment
                    .node
                    .child("lhsp")
                    .map(|target| base(target).name.clone())
                    .unwrap_or_default();
                self.fates.insert(
                    assignment.node.at,
                    (fate, subject, module.attribute("origName").to_owned(), assignment.overriders),
                );
            }
        }
    }

    pub fn finish(self, context: &Context, audit: &mut Audit) {
        for (at, (fate, subject, module, mut overriders)) in self.fates {
            let detail = match fate {
                Fate::Effective => continue,
                Fate::Undecided => {
                    audit.undecided.push(context.locate(at));
                    continue;
                }
                Fate::Contradictory => {
                    overriders.clear();
                    "its conditions contradict each other"
                }
                Fate::Overridden => "a later assignment always overrides it",
            };
            overriders.dedup();
            audit.remarks.push(Remark {
                invariant: Invariant::DeadWrite,
                violates: true,
                oddness: 1.0,
                module,
                message: format!("this assignment to `{subject}` can never take effect"),
                detail: detail.into(),
                subject,
                location: context.locate(at),
                labels: overriders
                    .into_iter()
                    .rev()
                    .take(3)
                    .rev()
                    .map(|at| context.label(at, "assigned again here"))
                    .collect(),
            });
        }
    }
}
