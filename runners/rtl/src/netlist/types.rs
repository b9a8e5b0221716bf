//! Data types, and where a model keeps each part of a value.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::tree::{Id, Node, Tree};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Type {
    /// `low` is the least index, as in `[11:2]`.
    Bits {
        width: u32,
        low: u32,
    },
    Enum {
        name: String,
        width: u32,
        items: Vec<(String, u128)>,
    },
    Struct {
        name: String,
        packed: bool,
        members: Vec<(String, Id)>,
    },
    Array {
        packed: bool,
        left: i64,
        right: i64,
        element: Id,
    },
    /// Strings, reals, classes: nothing that is synthesised.
    Other,
}

/// A run of bits within a variable, or an array of equal runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub name: String,
    /// From the start of the variable in the model's memory.
    pub bit: u64,
    pub width: u32,
    /// More than one for a memory.
    pub elements: u64,
    pub dtype: Id,
}

/// The bytes that a model gives a packed value.
pub(crate) fn storage(width: u32) -> u64 {
    if width <= 64 {
        width.div_ceil(8).next_power_of_two().into()
    } else {
        u64::from(width.div_ceil(32)) * 4
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Types {
    types: HashMap<Id, Type>,
    /// Typedefs and the like, and what each stands for.
    aliases: HashMap<Id, Id>,
}

fn range(text: &str) -> Option<(i64, i64)> {
    let (left, right) = text.trim_matches(['[', ']']).split_once(':')?;
    Some((left.parse().ok()?, right.parse().ok()?))
}

fn length(left: i64, right: i64) -> u64 {
    left.abs_diff(right) + 1
}

impl Types {
    pub fn of(tree: &Tree) -> Self {
        let mut nodes = HashMap::new();
        tree.root.walk(&mut |node| {
            if node.kind.ends_with("DTYPE") {
                nodes.insert(node.id, node);
            }
        });
        let mut types = Self::default();
        nodes.keys().for_each(|id| types.add(*id, &nodes));
        types
    }

    fn add(&mut self, id: Id, nodes: &HashMap<Id, &Node>) {
        let Some(node) = nodes.get(&id).filter(|_| !self.types.contains_key(&id)) else { return };
        self.types.insert(id, Type::Other);
        let inner = if node.link == 0 { node.dtype } else { node.link };
        self.add(inner, nodes);
        node.list("membersp").for_each(|member| self.add(member.id, nodes));
        let members = node.list("membersp").map(|member| (member.name.clone(), member.id));
        let packed = node.attribute("packed") == "true";
        let kind = match node.kind.as_str() {
            "BASICDTYPE" => match node.attribute("keyword") {
                "string" | "real" | "event" | "chandle" => Type::Other,
                _ => Type::Bits {
                    width: range(node.attribute("range"))
                        .map_or(1, |(left, right)| length(left, right) as u32),
                    low: range(node.attribute("range"))
                        .map_or(0, |(left, right)| left.min(right).max(0) as u32),
                },
            },
            "ENUMDTYPE" => {
                let item =
                    |item: &Node| Some((item.name.clone(), item.child("valuep")?.constant()?));
                Type::Enum {
                    name: node.name.clone(),
                    width: self.width(inner).unwrap_or(0),
                    items: node.list("itemsp").filter_map(item).collect(),
                }
            }
            "STRUCTDTYPE" => {
                Type::Struct { name: node.name.clone(), packed, members: members.collect() }
            }
            "UNIONDTYPE" if packed => Type::Bits {
                width: members.filter_map(|(_, id)| self.width(id)).max().unwrap_or(0),
                low: 0,
            },
            "PACKARRAYDTYPE" | "UNPACKARRAYDTYPE" => {
                range(node.attribute("declRange")).map_or(Type::Other, |(left, right)| {
                    Type::Array {
                        packed: node.kind == "PACKARRAYDTYPE",
                        left,
                        right,
                        element: inner,
                    }
                })
            }
            "REFDTYPE" | "MEMBERDTYPE" | "PARAMTYPEDTYPE" | "CONSTDTYPE" if inner != id => {
                self.aliases.insert(id, self.resolve(inner));
                Type::Other
            }
            _ => Type::Other,
        };
        self.types.insert(id, kind);
    }

    pub fn resolve(&self, id: Id) -> Id {
        self.aliases.get(&id).copied().unwrap_or(id)
    }

    pub fn get(&self, id: Id) -> &Type {
        self.types.get(&self.resolve(id)).unwrap_or(&Type::Other)
    }

    /// The width of a packed type.
    pub fn width(&self, id: Id) -> Option<u32> {
        match self.get(id) {
            Type::Bits { width, .. } | Type::Enum { width, .. } => Some(*width),
            Type::Struct { packed: true, members, .. } => {
                members.iter().map(|(_, id)| self.width(*id)).sum()
            }
            Type::Array { packed: true, left, right, element } => {
                Some(self.width(*element)? * length(*left, *right) as u32)
            }
            _ => None,
        }
    }

    /// Size and alignment in a model, in bytes.
    fn layout(&self, id: Id) -> Option<(u64, u64)> {
        if let Some(width) = self.width(id) {
            return Some((storage(width), if width <= 64 { storage(width) } else { 4 }));
        }
        match self.get(id) {
            Type::Struct { members, .. } => {
                let (end, align) =
                    members.iter().try_fold((0_u64, 1), |(end, widest), (_, id)| {
                        let (size, align) = self.layout(*id)?;
                        Some((end.next_multiple_of(align) + size, align.max(widest)))
                    })?;
                Some((end.next_multiple_of(align), align))
            }
            Type::Array { left, right, element, .. } => {
                self.layout(*element).map(|(size, align)| (size * length(*left, *right), align))
            }
            _ => None,
        }
    }

    /// Splits a variable. `fine` splits packed structs and memories too.
    pub fn parts(&self, name: &str, id: Id, fine: bool) -> Vec<Part> {
        let mut parts = Vec::new();
        if self.layout(id).is_some() {
            self.split(name.to_owned(), id, 0, fine, &mut parts);
        }
        parts
    }

    fn split(&self, name: String, id: Id, bit: u64, fine: bool, parts: &mut Vec<Part>) {
        let size = |id| self.layout(id).unwrap_or((0, 1));
        match *self.get(id) {
            Type::Struct { packed: false, ref members, .. } => {
                let mut offset = 0_u64;
                for (member, id) in members {
                    offset = offset.next_multiple_of(size(*id).1);
                    self.split(format!("{name}.{member}"), *id, bit + offset * 8, fine, parts);
                    offset += size(*id).0;
                }
            }
            Type::Struct { ref members, .. } if fine => {
                let mut bit = bit;
                for (member, id) in members.iter().rev() {
                    self.split(format!("{name}.{member}"), *id, bit, fine, parts);
                    bit += u64::from(self.width(*id).unwrap_or(0));
                }
            }
            Type::Array { packed: false, left, right, element } => match self.width(element) {
                Some(width) if !fine => parts.push(Part {
                    name,
                    bit,
                    width,
                    elements: length(left, right),
                    dtype: element,
                }),
                _ => {
                    for (index, step) in (left.min(right)..=left.max(right)).zip(0..) {
                        self.split(
                            format!("{name}[{index}]"),
                            element,
                            bit + step * size(element).0 * 8,
                            fine,
                            parts,
                        );
                    }
                }
            },
            Type::Array { left, right, element, .. }
                if fine && !matches!(self.get(element), Type::Bits { width: 1, .. }) =>
            {
                let width = u64::from(self.width(element).unwrap_or(0));
                for index in left.min(right)..=left.max(right) {
                    self.split(
                        format!("{name}[{index}]"),
                        element,
                        bit + index.abs_diff(right) * width,
                        fine,
                        parts,
                    );
                }
            }
            _ => parts.extend(self.width(id).map(|width| Part {
                name,
                bit,
                width,
                elements: 1,
                dtype: id,
            })),
        }
    }

    /// A SystemVerilog declaration's text before and after the name.
    pub fn declaration(&self, id: Id) -> Option<(String, String)> {
        if let Some(width) = self.width(id) {
            return Some((format!("logic [{}:0]", width.checked_sub(1)?), String::new()));
        }
        match self.get(id) {
            Type::Struct { name, .. } => Some((name.clone(), String::new())),
            Type::Array { left, right, element, .. } => self
                .declaration(*element)
                .map(|(before, after)| (before, format!("[{left}:{right}]{after}"))),
            _ => None,
        }
    }
}
