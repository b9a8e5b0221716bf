//! Every signal of every instance, and what each depends on.

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::tree::{Id, Node, Position, Tree};
use super::types::Types;

/// Cells whose flops claim that a fault in them is reported.
const COUNTERMEASURES: [&str; 3] = ["prim_sparse_fsm_flop", "prim_count", "prim_double_lfsr"];

/// What the probe and the harness call the block.
pub(crate) const INSTANCE: &str = "dut";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Net,
    /// It keeps its value from one cycle to the next.
    Flop,
    /// A clocked process sets it with `=`, and nothing else reads it.
    Temporary,
}

/// How a clocked process is sensitive to a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Trigger {
    Clock,
    Reset { active_low: bool },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Signal {
    /// From the top, with dots.
    pub name: String,
    /// The module, as written, and the variable in it.
    pub module: String,
    pub variable: Id,
    pub dtype: Id,
    pub at: Position,
    pub role: Role,
    /// The kind of countermeasure that it lies in.
    pub countermeasure: Option<String>,
    pub trigger: Option<Trigger>,
    /// The signal that this is just another name for.
    pub copy_of: Option<usize>,
    /// The signals that read it.
    pub readers: Vec<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Graph {
    pub signals: Vec<Signal>,
    pub types: Types,
    pub files: HashMap<u32, std::path::PathBuf>,
    /// The syntax nodes of all instances: a measure of what a cycle costs.
    pub weight: u64,
}

impl Graph {
    pub fn of(tree: &Tree) -> Self {
        let mut builder = Builder::default();
        for module in tree.modules() {
            builder.modules.insert(module.id, module);
            module.walk(&mut |node| {
                if matches!(node.kind.as_str(), "FUNC" | "TASK") {
                    builder.functions.insert(node.id, node);
                }
            });
        }
        if let Some(probe) = tree.modules().next() {
            builder.instantiate(probe, "", None);
        }
        builder.connect_across();
        let prefix = format!("{INSTANCE}.");
        for signal in &mut builder.signals {
            signal.name = signal.name.strip_prefix(&prefix).unwrap_or(&signal.name).to_owned();
            signal.readers.sort_unstable();
            signal.readers.dedup();
        }
        Self {
            signals: builder.signals,
            types: Types::of(tree),
            files: tree.files.clone(),
            weight: builder.weight,
        }
    }

    /// The signal at the start of a chain of copies.
    pub fn origin(&self, signal: usize) -> usize {
        std::iter::successors(Some(signal), |&signal| self.signals[signal].copy_of)
            .take(self.signals.len())
            .last()
            .unwrap_or(signal)
    }

    /// For each signal, the fewest flops on a path from it to one of `targets`.
    pub fn distances(&self, targets: impl IntoIterator<Item = usize>) -> Vec<Option<u32>> {
        let mut sources = vec![Vec::new(); self.signals.len()];
        for (index, signal) in self.signals.iter().enumerate() {
            signal.readers.iter().for_each(|&reader| sources[reader].push(index));
        }
        let mut distances = vec![None; self.signals.len()];
        let mut queue: VecDeque<_> = targets.into_iter().map(|target| (target, 0)).collect();
        while let Some((signal, distance)) = queue.pop_front() {
            if distances[signal].is_some() {
                continue;
            }
            distances[signal] = Some(distance);
            for &source in &sources[signal] {
                match self.signals[signal].role {
                    Role::Flop => queue.push_back((source, distance + 1)),
                    _ => queue.push_front((source, distance)),
                }
            }
        }
        distances
    }
}

/// A variable, as a module's own text refers to it.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Reference {
    Local(Id),
    /// Through an interface, or by a hierarchical name.
    Dotted(String),
    /// A port of one of the module's cells.
    Pin(usize, Id),
}

/// What all instances of a module share.
#[derive(Default)]
struct Summary<'a> {
    variables: Vec<(String, &'a Node)>,
    cells: Vec<(String, &'a Node)>,
    /// Each statement's sources and targets.
    flows: Vec<(Vec<Reference>, Vec<Reference>)>,
    /// (copy, original)
    copies: Vec<(Reference, Reference)>,
    roles: Vec<(Reference, Role)>,
    triggers: Vec<(Reference, Trigger)>,
    /// What some clocked process reads before it has set it.
    stale: HashSet<Id>,
    weight: u64,
}

struct Instance<'a> {
    path: String,
    summary: Rc<Summary<'a>>,
    locals: HashMap<Id, usize>,
    cells: Vec<Option<usize>>,
}

#[derive(Default)]
struct Builder<'a> {
    modules: HashMap<Id, &'a Node>,
    functions: HashMap<Id, &'a Node>,
    summaries: HashMap<Id, Rc<Summary<'a>>>,
    instances: Vec<Instance<'a>>,
    /// Interface ports, and the path that each is bound to.
    bindings: HashMap<String, (String, String)>,
    signals: Vec<Signal>,
    weight: u64,
}

fn reference(node: &Node) -> Reference {
    match node.attribute("dotted") {
        "" => Reference::Local(node.link),
        dotted => Reference::Dotted(format!(
            "{}.{}",
            dotted.replace("__BRA__", "[").replace("__KET__", "]"),
            node.name
        )),
    }
}

/// Collects the variables that a statement may read while they hold the last cycle's value.
fn stale_reads(node: &Node, assigned: &mut HashSet<Id>, stale: &mut HashSet<Id>) {
    if node.is_reference() {
        if !node.is_written() && !assigned.contains(&node.link) {
            stale.insert(node.link);
        }
    } else if matches!(node.kind.as_str(), "IF" | "CASE") {
        let mut arms = match node.kind.as_str() {
            "IF" => vec![node.list("thensp").collect(), node.list("elsesp").collect()],
            _ => node.list("itemsp").map(|item| vec![item]).collect::<Vec<Vec<_>>>(),
        };
        arms.extend(
            (node.kind == "CASE" && node.list("itemsp").all(|item| item.child("condsp").is_some()))
                .then(Vec::new),
        );
        node.list("condp")
            .chain(node.list("exprp"))
            .for_each(|test| stale_reads(test, assigned, stale));
        let ends = arms.into_iter().map(|arm| {
            let mut assigned = assigned.clone();
            arm.into_iter().for_each(|statement| stale_reads(statement, &mut assigned, stale));
            assigned
        });
        *assigned = ends.reduce(|a, b| &a & &b).unwrap_or_default();
    } else {
        node.children.iter().for_each(|child| stale_reads(child, assigned, stale));
        if let Some(target) = node.child("lhsp").filter(|_| node.kind == "ASSIGN") {
            target.walk(&mut |part| assigned.extend(part.is_written().then_some(part.link)));
        }
    }
}

impl<'a> Builder<'a> {
    fn instantiate(&mut self, module: &'a Node, path: &str, within: Option<&str>) -> usize {
        let written = module.attribute("origName");
        let within = within.or(COUNTERMEASURES.into_iter().find(|cell| written.ends_with(cell)));
        if !self.summaries.contains_key(&module.id) {
            let mut summary = Summary::default();
            module.walk(&mut |_| summary.weight += 1);
            module.children.iter().for_each(|item| self.summarise(item, "", &mut summary));
            self.summaries.insert(module.id, summary.into());
        }
        let summary = self.summaries[&module.id].clone();
        self.weight += summary.weight;
        let mut locals = HashMap::new();
        for (name, variable) in &summary.variables {
            locals.insert(variable.id, self.signals.len());
            self.signals.push(Signal {
                name: format!("{path}{name}"),
                module: written.to_owned(),
                variable: variable.id,
                dtype: variable.dtype,
                at: variable.at,
                role: Role::Net,
                countermeasure: within.map(str::to_owned),
                trigger: None,
                copy_of: None,
                readers: Vec::new(),
            });
        }
        let mut cells = Vec::new();
        for (name, cell) in &summary.cells {
            for pin in cell.list("pinsp") {
                if let Some(bound) = pin.child("exprp").filter(|bound| bound.is_reference()) {
                    self.bindings.insert(
                        format!("{path}{name}.{}", pin.name),
                        (path.to_owned(), bound.name.replace("__Viftop", "")),
                    );
                }
            }
            let inner = self.modules.get(&cell.link).copied();
            cells.push(
                inner.map(|inner| self.instantiate(inner, &format!("{path}{name}."), within)),
            );
        }
        self.instances.push(Instance { path: path.to_owned(), summary, locals, cells });
        self.instances.len() - 1
    }

    fn summarise(&self, item: &'a Node, scope: &str, summary: &mut Summary<'a>) {
        match item.kind.as_str() {
            "VAR"
                if !matches!(
                    item.attribute("varType"),
                    "GPARAM" | "LPARAM" | "GENVAR" | "IFACEREF"
                ) =>
            {
                summary.variables.push((format!("{scope}{}", item.name), item));
            }
            "CELL" => {
                for pin in item.list("pinsp") {
                    let Some(outer) = pin.child("exprp") else { continue };
                    let port = Reference::Pin(summary.cells.len(), pin.link);
                    let (read, written) = self.references(outer);
                    if outer.is_reference() {
                        let pair = (port.clone(), reference(outer));
                        summary.copies.push(if written.is_empty() {
                            pair
                        } else {
                            (pair.1, pair.0)
                        });
                    }
                    summary.flows.push(if written.is_empty() {
                        (read, vec![port])
                    } else {
                        (vec![port], written)
                    });
                }
                summary.cells.push((format!("{scope}{}", item.name), item));
            }
            "GENBLOCK" | "BEGIN" => {
                let scope = if item.name.is_empty() {
                    scope.to_owned()
                } else {
                    format!("{scope}{}.", item.name)
                };
                item.children.iter().for_each(|child| self.summarise(child, &scope, summary));
            }
            "ALWAYS" => {
                self.process(item, summary);
                item.list("stmtsp").for_each(|statement| self.summarise(statement, scope, summary));
            }
            "IF" | "CASE" | "CASEITEM" | "LOOP" | "JUMPBLOCK" => {
                item.children.iter().for_each(|child| self.summarise(child, scope, summary))
            }
            _ => {}
        }
    }

    fn process(&self, process: &Node, summary: &mut Summary<'a>) {
        let first = summary.flows.len();
        process.list("stmtsp").for_each(|statement| self.flow(statement, &mut Vec::new(), summary));
        let senses = process.list("sentreep").flat_map(|list| &list.children);
        let edges: Vec<_> =
            senses.filter(|sense| matches!(sense.attribute("edgeType"), "POS" | "NEG")).collect();
        let read: HashSet<_> =
            summary.flows[first..].iter().flat_map(|(sources, _)| sources).collect();
        for edge in &edges {
            if let Some(signal) =
                edge.child("sensp").filter(|signal| signal.is_reference()).map(reference)
            {
                let reset = edges.len() > 1 && read.contains(&signal);
                let active_low = edge.attribute("edgeType") == "NEG";
                summary.triggers.push((
                    signal,
                    if reset { Trigger::Reset { active_low } } else { Trigger::Clock },
                ));
            }
        }
        if !edges.is_empty() {
            let mut assigned = HashSet::new();
            process
                .list("stmtsp")
                .for_each(|statement| stale_reads(statement, &mut assigned, &mut summary.stale));
        }
        let latch = process.attribute("keyword") == "always_latch";
        process.walk(&mut |node| {
            let role = match node.kind.as_str() {
                "ASSIGNDLY" => Role::Flop,
                "ASSIGN" if latch || !edges.is_empty() => Role::Temporary,
                "ASSIGNW" => {
                    if let [from, to] = &node.children[..]
                        && from.is_reference()
                        && to.is_reference()
                    {
                        summary.copies.push((reference(to), reference(from)));
                    }
                    return;
                }
                _ => return,
            };
            let targets = node.child("lhsp").map(|target| self.references(target).1);
            summary.roles.extend(targets.into_iter().flatten().map(|target| (target, role)));
        });
    }

    /// Records what a statement writes, from what it and the conditions around it read.
    fn flow(&self, statement: &Node, conditions: &mut Vec<Reference>, summary: &mut Summary<'a>) {
        if !matches!(
            statement.kind.as_str(),
            "IF" | "CASE" | "CASEITEM" | "BEGIN" | "LOOP" | "JUMPBLOCK"
        ) {
            let (mut read, written) = self.references(statement);
            read.extend_from_slice(conditions);
            summary.flows.push((read, written));
            return;
        }
        let outer = conditions.len();
        for child in &statement.children {
            if matches!(child.slot.as_str(), "condp" | "exprp" | "condsp")
                || child.kind == "LOOPTEST"
            {
                conditions.extend(self.references(child).0);
            } else {
                self.flow(child, conditions, summary);
            }
        }
        conditions.truncate(outer);
    }

    /// What a node reads and writes, in the functions that it calls too.
    fn references(&self, node: &Node) -> (Vec<Reference>, Vec<Reference>) {
        let (mut read, mut written) = (Vec::new(), Vec::new());
        let (mut pending, mut called) = (vec![node], HashSet::new());
        while let Some(next) = pending.pop() {
            next.walk(&mut |node| {
                if node.is_reference() {
                    if node.is_written() { &mut written } else { &mut read }.push(reference(node));
                } else if let Some(function) = self.functions.get(&node.link)
                    && called.insert(node.link)
                {
                    pending.push(function);
                }
            });
        }
        (read, written)
    }

    /// Applies each module's summary to each of its instances.
    fn connect_across(&mut self) {
        let by_name: HashMap<String, usize> =
            self.signals.iter().map(|signal| signal.name.clone()).zip(0..).collect();
        for instance in &self.instances {
            let find = |reference: &Reference| match reference {
                Reference::Local(id) => instance.locals.get(id).copied(),
                Reference::Pin(cell, id) => {
                    self.instances[instance.cells[*cell]?].locals.get(id).copied()
                }
                Reference::Dotted(name) => look_up(&by_name, &self.bindings, &instance.path, name),
            };
            let summary = &instance.summary;
            for (sources, targets) in &summary.flows {
                let targets: Vec<_> = targets.iter().filter_map(find).collect();
                for source in sources.iter().filter_map(find).collect::<HashSet<_>>() {
                    self.signals[source].readers.extend(&targets);
                }
            }
            for (copy, original) in &summary.copies {
                if let Some(copy) = find(copy) {
                    self.signals[copy].copy_of = find(original);
                }
            }
            for (signal, trigger) in &summary.triggers {
                if let Some(signal) = find(signal) {
                    self.signals[signal].trigger = Some(*trigger);
                }
            }
            let automatic: HashSet<_> = summary
                .variables
                .iter()
                .filter(|(_, variable)| variable.attribute("lifetime").starts_with("VAUTOM"))
                .map(|(_, variable)| variable.id)
                .collect();
            for (signal, role) in &summary.roles {
                if let Some(signal) = find(signal).map(|signal| &mut self.signals[signal])
                    && signal.role != Role::Flop
                    && !automatic.contains(&signal.variable)
                {
                    signal.role =
                        if summary.stale.contains(&signal.variable) { Role::Flop } else { *role };
                }
            }
        }
        // What is set with `=` is real storage if logic outside the clocked processes reads it.
        for index in 0..self.signals.len() {
            let signal = &self.signals[index];
            if signal.role == Role::Temporary
                && signal.readers.iter().any(|&reader| self.signals[reader].role == Role::Net)
            {
                self.signals[index].role = Role::Flop;
            }
        }
    }
}

/// Resolves a dotted name from the instance at `path`: upwards, and through interface ports.
fn look_up(
    by_name: &HashMap<String, usize>,
    bindings: &HashMap<String, (String, String)>,
    path: &str,
    name: &str,
) -> Option<usize> {
    let (head, rest) = name.split_once('.')?;
    if let Some((outer, bound)) = bindings.get(&format!("{path}{head}")) {
        return look_up(by_name, bindings, outer, &format!("{bound}.{rest}"));
    }
    let scopes = path.rmatch_indices('.').map(|(at, _)| &path[..=at]).chain([""]);
    scopes.into_iter().find_map(|scope| by_name.get(&format!("{scope}{name}")).copied())
}
