//! What a simulation needs to know of a design: its ports, its flops and its magic numbers.

use std::collections::{BTreeMap, HashMap};

use leak_check::Location;
use serde::{Deserialize, Serialize};

use super::graph::{Graph, INSTANCE, Role, Signal, Trigger};
use super::tree::{Node, Position, Tree};
use super::types::{Part, Type};
use crate::{Error, Result, Site, config};

/// How many of the constants that a design compares with are tried as data.
const MAX_CONSTANTS: usize = 48;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Design {
    pub ports: Vec<Port>,
    pub flops: Vec<Variable>,
    /// Wide values that the design compares something with, rarest first.
    pub constants: Vec<u64>,
    /// A measure of what a cycle costs.
    pub weight: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Port {
    /// `PORT.MEMBER` for a member of an interface.
    pub name: String,
    pub in_interface: bool,
    pub input: bool,
    /// Its declaration, before and after the name.
    pub declaration: (String, String),
    /// The name of its type, if that is a struct.
    pub struct_name: Option<String>,
    pub trigger: Option<Trigger>,
    /// Whether some output depends on it.
    pub used: bool,
    pub leaves: Vec<Leaf>,
    pub location: Location,
}

/// The smallest named part of a port.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Leaf {
    pub part: Part,
    /// The code that means "no", if its type is an enum in which 0 means nothing.
    pub idle: Option<u64>,
    /// The index of its first bit: 2 for an address of words, declared `[11:2]`.
    pub low: u32,
}

/// Bits of a variable inside the design.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Variable {
    pub part: Part,
    /// The whole variable's path, and the module that declares it.
    pub signal: String,
    pub module: String,
    pub role: Role,
    pub countermeasure: Option<String>,
    pub location: Location,
}

impl Design {
    pub fn of(site: &Site, tree: &Tree, graph: &Graph) -> Self {
        let stored = graph.signals.iter().filter(|signal| signal.role == Role::Flop);
        let flops = stored.flat_map(|signal| graph.variables(site, signal, false)).collect();
        Self {
            ports: ports(site, tree, graph),
            flops,
            constants: constants(tree, graph),
            weight: graph.weight,
        }
    }
}

impl Graph {
    pub fn locate(&self, site: &Site, at: Position) -> Location {
        site.locate(
            self.files.get(&at.file).map_or(std::path::Path::new(""), |path| path),
            at.line,
            at.column,
        )
    }

    pub fn variables(&self, site: &Site, signal: &Signal, fine: bool) -> Vec<Variable> {
        let variable = |part| Variable {
            part,
            signal: signal.name.clone(),
            module: signal.module.clone(),
            role: signal.role,
            countermeasure: signal.countermeasure.clone(),
            location: self.locate(site, signal.at),
        };
        self.types.parts(&signal.name, signal.dtype, fine).into_iter().map(variable).collect()
    }

    /// What a name or pattern in `key` stands for: signals, or members of them.
    ///
    /// Each comes with the name that matched. A net that only renames another signal stands for that one.
    pub fn find(
        &self,
        site: &Site,
        key: &str,
        pattern: &str,
    ) -> Result<Vec<(String, Vec<Variable>)>> {
        let stem = pattern.split('*').next().unwrap_or_default();
        let mut found = Vec::new();
        for (index, signal) in self.signals.iter().enumerate() {
            let origin = &self.signals[self.origin(index)];
            let same_shape = self
                .types
                .width(origin.dtype)
                .is_some_and(|width| Some(width) == self.types.width(signal.dtype));
            let home = if same_shape { origin } else { signal };
            let placed = |fine| {
                self.variables(site, signal, fine).into_iter().map(|own| Variable {
                    signal: home.name.clone(),
                    module: home.module.clone(),
                    role: home.role,
                    ..own
                })
            };
            if config::matches(pattern, &signal.name) {
                found.push((signal.name.clone(), placed(false).collect()));
            } else if stem.starts_with(&signal.name)
                || (home.role == Role::Flop
                    && self.types.width(signal.dtype).is_none()
                    && stem != pattern)
            {
                let within = |name: &str| {
                    name.strip_prefix(pattern).is_some_and(|rest| rest.starts_with(['.', '[']))
                };
                let (inner, members): (Vec<_>, Vec<_>) =
                    placed(true).partition(|member| within(&member.part.name));
                let members = members
                    .into_iter()
                    .filter(|member| config::matches(pattern, &member.part.name));
                found.extend(members.map(|member| (member.part.name.clone(), vec![member])));
                found.extend((!inner.is_empty()).then(|| (pattern.to_owned(), inner)));
            }
        }
        found.retain(|(_, variables): &(String, Vec<Variable>)| !variables.is_empty());
        if found.is_empty() {
            let known = self.signals.iter().map(|signal| signal.name.as_str());
            return Err(Error::unknown(key, "signal of the elaborated design", pattern, known));
        }
        Ok(found)
    }
}

fn ports(site: &Site, tree: &Tree, graph: &Graph) -> Vec<Port> {
    let modules: HashMap<_, _> = tree.modules().map(|module| (module.id, module)).collect();
    let cells =
        tree.modules().take(1).flat_map(|probe| &probe.children).filter(|item| item.kind == "CELL");
    let cells: HashMap<_, _> =
        cells.filter_map(|cell| Some((cell.name.as_str(), *modules.get(&cell.link)?))).collect();
    let mut modports = HashMap::new();
    tree.root.walk(&mut |node| {
        if node.kind == "IFACEREFDTYPE" {
            modports.insert(node.id, node.attribute("modportName"));
        }
    });
    let index: HashMap<_, _> =
        graph.signals.iter().map(|signal| signal.name.as_str()).zip(0..).collect();
    let driven: std::collections::HashSet<_> =
        graph.signals.iter().flat_map(|signal| &signal.readers).collect();
    // (name, whether it is in an interface, whether it is an input)
    let mut found = Vec::new();
    for variable in cells
        .get(INSTANCE)
        .into_iter()
        .flat_map(|top| &top.children)
        .filter(|item| item.kind == "VAR")
    {
        if let direction @ ("INPUT" | "OUTPUT") = variable.attribute("direction") {
            found.push((variable.name.clone(), false, direction == "INPUT"));
        } else if let Some(interface) = cells
            .get(variable.name.as_str())
            .filter(|_| variable.attribute("varType") == "IFACEREF")
        {
            let modport = interface.children.iter().find(|item| {
                item.kind == "MODPORT" && modports.get(&variable.dtype) == Some(&item.name.as_str())
            });
            for member in modport
                .unwrap_or(interface)
                .children
                .iter()
                .filter(|item| item.kind.starts_with("MODPORTVAR") || item.kind == "VAR")
            {
                let name = format!("{}.{}", variable.name, member.name);
                let input = if modport.is_some() {
                    member.attribute("direction") == "INPUT"
                } else {
                    index.get(name.as_str()).is_some_and(|signal| !driven.contains(signal))
                };
                found.push((name, true, input));
            }
        }
    }
    let outputs = found
        .iter()
        .filter(|(_, _, input)| !input)
        .filter_map(|(name, ..)| index.get(name.as_str()).copied());
    let distances = graph.distances(outputs);
    let triggers: HashMap<_, _> = graph
        .signals
        .iter()
        .zip(0..)
        .filter_map(|(signal, index)| signal.trigger.map(|trigger| (graph.origin(index), trigger)))
        .collect();
    let port = |(name, in_interface, input): (String, bool, bool)| {
        let signal = *index.get(name.as_str())?;
        let dtype = graph.signals[signal].dtype;
        let leaf = |part: Part| {
            let kind = graph.types.get(part.dtype);
            Leaf {
                idle: idle(kind),
                low: if let Type::Bits { low, .. } = kind { *low } else { 0 },
                part,
            }
        };
        Some(Port {
            declaration: graph.types.declaration(dtype)?,
            struct_name: if let Type::Struct { name, .. } = graph.types.get(dtype) {
                Some(name.clone())
            } else {
                None
            },
            trigger: triggers.get(&signal).copied(),
            used: distances[signal].is_some(),
            leaves: graph.types.parts(&name, dtype, true).into_iter().map(leaf).collect(),
            location: graph.locate(site, graph.signals[signal].at),
            name,
            in_interface,
            input,
        })
    };
    found.into_iter().filter_map(port).collect()
}

fn idle(kind: &Type) -> Option<u64> {
    let Type::Enum { items, .. } = kind else { return None };
    if items.iter().any(|(_, code)| *code == 0) {
        return None;
    }
    let negative = |name: &str| {
        ["false", "off", "disable", "disabled", "no"]
            .iter()
            .any(|word| name.to_lowercase().ends_with(word))
    };
    items
        .iter()
        .find(|(name, _)| negative(name))
        .or(items.first())
        .and_then(|(_, code)| u64::try_from(*code).ok())
}

/// A bug that one value shows needs a comparison with that value.
fn constants(tree: &Tree, graph: &Graph) -> Vec<u64> {
    let mut uses = BTreeMap::<u64, u32>::new();
    let mut note = |constant: &Node, other: &Node| {
        let other = other.unextended();
        let (Some(value), Some(width @ 6..)) =
            (constant.constant(), graph.types.width(other.dtype))
        else {
            return;
        };
        let lsb = other.child("lsbp").and_then(Node::constant).unwrap_or(0) as u32 % 32;
        let words =
            (0..width.min(128).div_ceil(32)).map(|word| (value >> (32 * word)) as u32 as u64);
        words
            .flat_map(|word| [word, word << lsb])
            .filter(|&word| word != 0)
            .for_each(|word| *uses.entry(word).or_default() += 1);
    };
    tree.root.walk(&mut |node| match (node.kind.as_str(), &node.children[..]) {
        ("EQ" | "NEQ" | "EQCASE" | "NEQCASE" | "EQWILD", [a, b]) => {
            note(a, b);
            note(b, a);
        }
        ("CASE", [selector, items @ ..]) => items
            .iter()
            .flat_map(|item| item.list("condsp"))
            .for_each(|label| note(label, selector)),
        _ => {}
    });
    let mut constants: Vec<_> = uses.into_iter().collect();
    // Small multiples of four are mostly addresses.
    constants.sort_by_key(|&(value, uses)| {
        (value < 0x1000 && value % 4 == 0, uses, std::cmp::Reverse(value))
    });
    constants.into_iter().map(|(value, _)| value).take(MAX_CONSTANTS).collect()
}
