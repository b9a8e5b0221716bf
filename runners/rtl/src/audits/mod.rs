//! The audits: they read the elaborated design, and simulate nothing.

mod dead_write;
mod encoding;
mod gating;
mod terms;

use std::collections::{HashMap, HashSet};

use leak_check::{Evidence, Finding, Label, Location, Outcome};
use serde::{Deserialize, Serialize};

use crate::netlist::{Graph, Id, Node, Position, Tree};
use crate::{Invariant, Site, Surface};

/// A line that disagrees with its siblings, or that can have no effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remark {
    pub invariant: Invariant,
    /// Otherwise it is only ranked, and fails no test.
    pub violates: bool,
    /// How many sites agree with each other for each one like this.
    pub oddness: f64,
    pub module: String,
    /// The signal that is tested or assigned.
    pub subject: String,
    pub message: String,
    pub detail: String,
    pub location: Location,
    pub labels: Vec<Label>,
}

/// What the three audits found in one block.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Audit {
    pub remarks: Vec<Remark>,
    /// The assignments that the solver could not decide.
    pub undecided: Vec<Location>,
}

/// What every audit may look at.
struct Context<'a> {
    site: &'a Site,
    graph: &'a Graph,
    surface: &'a Surface,
    /// Variables and functions, by their address.
    nodes: HashMap<Id, &'a Node>,
    /// The variables from which some instance's logic leads to an alert.
    alerting: HashSet<Id>,
}

impl Context<'_> {
    fn locate(&self, at: Position) -> Location {
        self.graph.locate(self.site, at)
    }

    fn label(&self, at: Position, text: &str) -> Label {
        Label { location: self.locate(at), text: text.to_owned() }
    }

    fn width(&self, node: &Node) -> Option<u32> {
        self.graph.types.width(node.dtype)
    }
}

/// The part of a spec that an audit's result depends on.
pub(crate) fn spec_digest(surface: &Surface) -> String {
    let fields = surface.registers.iter().flat_map(|register| {
        register.fields.iter().map(move |field| {
            (
                &register.name,
                register.offset,
                &field.access,
                field.lock.as_ref().map(|lock| (&lock.register, &lock.field)),
            )
        })
    });
    crate::cache::digest(Vec::from_iter(fields))
}

impl Audit {
    /// `alerts` are names of ports.
    pub(crate) fn of(
        site: &Site,
        tree: &Tree,
        graph: &Graph,
        surface: &Surface,
        alerts: &[String],
    ) -> Self {
        let mut nodes = HashMap::new();
        tree.root.walk(&mut |node| {
            nodes.extend(
                matches!(node.kind.as_str(), "VAR" | "FUNC" | "TASK").then_some((node.id, node)),
            )
        });
        let distances = graph.distances(
            (0..graph.signals.len()).filter(|&signal| alerts.contains(&graph.signals[signal].name)),
        );
        let alerting = graph
            .signals
            .iter()
            .zip(distances)
            .filter_map(|(signal, distance)| distance.map(|_| signal.variable))
            .collect();
        let context = Context { site, graph, surface, nodes, alerting };
        let (mut audit, mut dead) = (Self::default(), dead_write::Search::default());
        for module in tree
            .modules()
            .skip(1)
            .filter(|module| matches!(module.kind.as_str(), "MODULE" | "IFACE"))
        {
            audit.remarks.extend(encoding::audit(&context, module));
            audit.remarks.extend(gating::audit(&context, module));
            dead.module(&context, module);
        }
        dead.finish(&context, &mut audit);
        Self::order(&mut audit.remarks);
        audit
    }

    /// Puts the odd one out first, and names each site once.
    pub fn order(remarks: &mut Vec<Remark>) {
        remarks.sort_by(|a, b| {
            b.violates
                .cmp(&a.violates)
                .then(b.oddness.total_cmp(&a.oddness))
                .then_with(|| a.location.cmp(&b.location))
        });
        let mut seen = HashSet::new();
        remarks.retain(|remark| seen.insert((remark.invariant, remark.location.clone())));
    }

    /// One audit's verdict.
    pub fn outcome(&self, invariant: Invariant) -> Outcome {
        let findings = Vec::from_iter(
            self.remarks
                .iter()
                .filter(|remark| remark.violates && remark.invariant == invariant)
                .map(Remark::finding),
        );
        match self.undecided.first().filter(|_| invariant == Invariant::DeadWrite) {
            _ if !findings.is_empty() => Outcome::violated(findings),
            Some(location) => Outcome::inconclusive(format!(
                "the solver could not decide whether the assignment at {location} can take effect; simplify its conditions, or `allow` this test by the block's name"
            )),
            None => Outcome::holds(Evidence::AllInputs),
        }
    }
}

impl Remark {
    pub fn finding(&self) -> Finding {
        Finding {
            kind: self.invariant.to_string(),
            subject: self.subject.clone(),
            location: Some(self.location.clone()),
            message: self.message.clone(),
            detail: self.detail.clone(),
            labels: self.labels.clone(),
            ..Finding::default()
        }
    }
}

/// An expression as text, near enough to the source to show, and equal for equal expressions.
fn spell(node: &Node) -> String {
    let part = |index: usize| node.children.get(index).map(spell).unwrap_or_default();
    match node.kind.as_str() {
        _ if let Some(value) = node.constant() => value.to_string(),
        "VARREF" | "CONST" => node.name.clone(),
        "VARXREF" => format!("{}.{}", node.attribute("dotted"), node.name),
        "EXTEND" | "EXTENDS" | "ARG" => part(0),
        "STRUCTSEL" | "MEMBERSEL" => format!("{}.{}", part(0), node.name),
        "ARRAYSEL" => format!("{}[{}]", part(0), part(1)),
        "SEL" if node.attribute("widthConst") == "1" => format!("{}[{}]", part(0), part(1)),
        "SEL" => format!("{}[{} +: {}]", part(0), part(1), node.attribute("widthConst")),
        "NOT" | "LOGNOT" => format!("!{}", part(0)),
        kind @ ("EQ" | "NEQ" | "AND" | "LOGAND" | "OR" | "LOGOR") => {
            let operator = match kind {
                "EQ" => "==",
                "NEQ" => "!=",
                "AND" | "LOGAND" => "&",
                _ => "|",
            };
            format!("({} {operator} {})", part(0), part(1))
        }
        kind => {
            let name = if node.name.is_empty() { kind.to_lowercase() } else { node.name.clone() };
            format!("{name}({})", Vec::from_iter(node.children.iter().map(spell)).join(", "))
        }
    }
}

/// The variable that a select, or a chain of them, is taken from.
fn base(node: &Node) -> &Node {
    match node.children.first() {
        Some(inner)
            if matches!(
                node.kind.as_str(),
                "SEL" | "ARRAYSEL" | "STRUCTSEL" | "MEMBERSEL" | "EXTEND" | "EXTENDS"
            ) =>
        {
            base(inner)
        }
        _ => node,
    }
}

/// Calls `visit` with each whole expression of a module, and the statement or pin that holds it.
fn expressions<'a>(node: &'a Node, visit: &mut impl FnMut(&'a Node, &'a Node)) {
    for child in &node.children {
        match (node.kind.as_str(), child.slot.as_str()) {
            (_, _) if matches!(child.kind.as_str(), "VAR" | "INITIAL" | "FINAL") => {}
            ("ASSIGN" | "ASSIGNW" | "ASSIGNDLY", "rhsp")
            | ("IF" | "LOOPTEST", "condp")
            | ("CASE" | "PIN", "exprp")
            | ("CASEITEM", "condsp") => visit(child, node),
            _ => expressions(child, visit),
        }
    }
}
