//! Verilator's JSON dump, kept as a compact syntax tree.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, config};

/// The attributes that some analysis reads.
const ATTRIBUTES: [&str; 15] = [
    "origName",
    "direction",
    "keyword",
    "edgeType",
    "access",
    "range",
    "declRange",
    "dotted",
    "varType",
    "lifetime",
    "packed",
    "signed",
    "widthConst",
    "modportName",
    "kwd",
];

/// The links of which a node has at most one that matters.
const LINKS: [&str; 7] = ["itemp", "varp", "modp", "modVarp", "taskp", "refDTypep", "ifacep"];

/// A node's address in the dump. 0 is none.
pub(crate) type Id = u32;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub(crate) struct Position {
    /// A key of [`Tree::files`].
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Node {
    /// Verilator's name for it: `IF`, `VARREF`, ...
    pub kind: String,
    /// The list of its parent that holds it: `condp`, `thensp`, ...
    pub slot: String,
    pub name: String,
    pub id: Id,
    pub at: Position,
    pub dtype: Id,
    /// What it refers to: a variable, module, function or type.
    pub link: Id,
    attributes: Vec<(u8, String)>,
    pub children: Vec<Node>,
}

impl Node {
    /// An attribute's value, or "".
    pub fn attribute(&self, name: &str) -> &str {
        self.attributes
            .iter()
            .find(|(key, _)| ATTRIBUTES[usize::from(*key)] == name)
            .map_or("", |(_, value)| value)
    }

    pub fn list<'a>(&'a self, slot: &'a str) -> impl DoubleEndedIterator<Item = &'a Node> + Clone {
        self.children.iter().filter(move |child| child.slot == slot)
    }

    pub fn child(&self, slot: &str) -> Option<&Node> {
        self.children.iter().find(|child| child.slot == slot)
    }

    /// Visits this node and all below it, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        self.children.iter().for_each(|child| child.walk(visit));
    }

    /// Turns each use of an enum's item or a parameter into a constant that still links to it.
    fn resolve(&mut self, values: &HashMap<Id, String>) {
        if matches!(self.kind.as_str(), "ENUMITEMREF" | "VARREF" | "VARXREF")
            && let Some(value) = values.get(&self.link)
        {
            (self.kind, self.name) = ("CONST".into(), value.clone());
        } else if self.kind == "CONST"
            && let Some(rest) = self.name.strip_prefix('?')
        {
            // An unsized number is dumped as `?32?sh5`.
            self.name = rest.replacen('?', "'", 1);
        }
        self.children.iter_mut().for_each(|child| child.resolve(values));
    }

    pub fn is_reference(&self) -> bool {
        matches!(self.kind.as_str(), "VARREF" | "VARXREF")
    }

    pub fn is_written(&self) -> bool {
        self.is_reference() && self.attribute("access") != "RD"
    }

    /// A constant's value, if it has no unknown bits and fits.
    pub fn constant(&self) -> Option<u128> {
        let operand = |index: usize| self.children.get(index)?.constant();
        match self.kind.as_str() {
            "CONST" if self.name.contains('\'') => config::number(&self.name),
            "EXTEND" => operand(0),
            "ADD" => operand(0)?.checked_add(operand(1)?),
            "SUB" => operand(0)?.checked_sub(operand(1)?),
            "MUL" | "MULS" => operand(0)?.checked_mul(operand(1)?),
            "OR" => Some(operand(0)? | operand(1)?),
            "AND" => Some(operand(0)? & operand(1)?),
            "XOR" => Some(operand(0)? ^ operand(1)?),
            "SEL" => {
                let width: u32 = self.attribute("widthConst").parse().ok()?;
                let bits = operand(0)?.unbounded_shr(operand(1)?.try_into().ok()?);
                Some(bits & u128::MAX.unbounded_shr(128_u32.saturating_sub(width)))
            }
            _ => None,
        }
    }

    /// The expression without the widening that Verilator makes explicit.
    pub fn unextended(&self) -> &Node {
        match (self.kind.as_str(), &self.children[..]) {
            ("EXTEND" | "EXTENDS", [inner]) => inner.unextended(),
            _ => self,
        }
    }
}

/// An elaborated design.
#[derive(Serialize, Deserialize)]
pub(crate) struct Tree {
    pub root: Node,
    pub files: HashMap<u32, PathBuf>,
}

impl Tree {
    pub fn read(dump: &Path, meta: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Meta {
            files: HashMap<String, File>,
        }
        #[derive(Deserialize)]
        struct File {
            filename: PathBuf,
        }
        let unreadable = |error: serde_json::Error| {
            Error::new(format!("Verilator's JSON dump is not understood: {error}"))
        };
        // Verilator writes each `realpath` with C's octal escapes, which JSON lacks. It is not used.
        let meta = ["\\0", "\\1", "\\2", "\\3"]
            .iter()
            .fold(crate::cache::read_text(meta)?, |text, escape| text.replace(escape, ""));
        let meta: Meta = serde_json::from_str(&meta).map_err(unreadable)?;
        let text = crate::cache::read_text(dump)?;
        let mut reader = serde_json::Deserializer::from_str(&text);
        reader.disable_recursion_limit();
        let mut root = Reader("").deserialize(&mut reader).map_err(unreadable)?;
        let mut values = HashMap::new();
        // An item or parameter may be defined as another.
        for _ in 0..2 {
            root.walk(&mut |node| {
                let named = node.kind == "ENUMITEM"
                    || matches!(node.attribute("varType"), "GPARAM" | "LPARAM");
                if let Some(value) =
                    node.child("valuep").filter(|value| named && value.kind == "CONST")
                {
                    values.insert(node.id, value.name.clone());
                }
            });
            root.resolve(&values);
        }
        Ok(Self {
            root,
            files: meta
                .files
                .into_iter()
                .map(|(key, file)| (letters(&key), file.filename))
                .collect(),
        })
    }

    pub fn modules(&self) -> impl Iterator<Item = &Node> {
        self.root.list("modulesp")
    }
}

/// Verilator counts in letters: `(A)`, `(B)`, ... for nodes, and `a`, `b`, ... for files.
fn letters(text: &str) -> u32 {
    text.bytes()
        .filter(u8::is_ascii_alphabetic)
        .fold(0, |sum, letter| sum * 27 + u32::from(letter & 31))
}

fn position(text: &str) -> Position {
    let mut parts = text.split([',', ':']);
    let file = letters(parts.next().unwrap_or_default());
    let mut number = || parts.next().and_then(|part| part.parse().ok()).unwrap_or(0);
    Position { file, line: number(), column: number() }
}

/// Reads the node in a slot.
struct Reader<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(
        self,
        source: D,
    ) -> std::result::Result<Node, D::Error> {
        source.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a node")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<Node, A::Error> {
        let mut node = Node { slot: self.0.to_owned(), ..Node::default() };
        while let Some(key) = map.next_key::<&str>()? {
            map.next_value_seed(Member { key, node: &mut node })?;
        }
        node.children.shrink_to_fit();
        Ok(node)
    }
}

/// Reads one key's value into a node.
struct Member<'a> {
    key: &'a str,
    node: &'a mut Node,
}

impl<'de> DeserializeSeed<'de> for Member<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, source: D) -> std::result::Result<(), D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Member<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an attribute or a list of nodes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<(), E> {
        let node = self.node;
        match self.key {
            "type" => node.kind = text.to_owned(),
            "name" => node.name = text.to_owned(),
            _ if text == "UNLINKED" || text == "NONE" => {}
            "addr" => node.id = letters(text),
            "dtypep" => node.dtype = letters(text),
            "loc" => node.at = position(text),
            key if LINKS.contains(&key) => node.link = letters(text),
            "origName" if node.kind != "MODULE" && node.kind != "IFACE" => {}
            key => node.attributes.extend(
                ATTRIBUTES
                    .iter()
                    .position(|known| *known == key)
                    .map(|key| (key as u8, text.to_owned())),
            ),
        }
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> std::result::Result<(), E> {
        if flag { self.visit_str("true") } else { Ok(()) }
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> std::result::Result<(), E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> std::result::Result<(), E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> std::result::Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> std::result::Result<(), A::Error> {
        IgnoredAny.visit_map(map).map(drop)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> std::result::Result<(), A::Error> {
        while let Some(child) = list.next_element_seed(Reader(self.key))? {
            self.node.children.push(child);
        }
        Ok(())
    }
}
