//! Reads expressions as Z3 terms. What it does not understand is a free value, the same for the same text.

use std::collections::HashMap;

use z3::ast::{BV, Bool};
use z3::{SatResult, Solver};

use super::{Context, spell};
use crate::netlist::{Id, Node};

/// Wider values stay free.
const MAX_WIDTH: u32 = 256;

/// Functions are inlined to this depth.
const MAX_DEPTH: u32 = 4;

pub(super) struct Terms<'a> {
    context: &'a Context<'a>,
    /// What the variables that this process has set now hold.
    pub values: HashMap<Id, BV>,
    /// How often each variable has been set, so that its free parts are new ones.
    versions: HashMap<Id, u32>,
    free: HashMap<String, BV>,
    /// Tells the comparisons that their operands' widths decide. It is slow, so it only confirms findings.
    careful: Option<Solver>,
    depth: u32,
}

fn resize(value: BV, width: u32) -> BV {
    match value.get_size() {
        size if size < width => value.zero_ext(width - size),
        size if size > width => value.extract(width - 1, 0),
        _ => value,
    }
}

fn bit(condition: &Bool) -> BV {
    condition.ite(&BV::from_u64(1, 1), &BV::from_u64(0, 1))
}

fn number(value: u128, width: u32) -> BV {
    resize(BV::from_u64((value >> 64) as u64, 64).concat(BV::from_u64(value as u64, 64)), width)
}

/// A constant with `?`, `x` or `z` digits, as its value and the bits that count.
fn pattern(node: &Node) -> Option<(u128, u128)> {
    let digits = node
        .name
        .split_once("'b")
        .or(node.name.split_once("'sb"))
        .filter(|_| node.kind == "CONST")?
        .1;
    let read = |digit: fn(char) -> char| {
        u128::from_str_radix(&String::from_iter(digits.chars().map(digit)), 2).ok()
    };
    let wild = read(|digit| if matches!(digit, '0' | '1') { '0' } else { '1' })?;
    Some((read(|digit| if digit == '1' { '1' } else { '0' })?, !wild))
}

impl<'a> Terms<'a> {
    pub fn new(context: &'a Context<'a>, careful: bool) -> Self {
        Self {
            context,
            values: HashMap::new(),
            versions: HashMap::new(),
            free: HashMap::new(),
            careful: careful.then(super::dead_write::solver),
            depth: 0,
        }
    }

    /// Forgets what a variable holds.
    pub fn forget(&mut self, variable: Id) {
        self.values.remove(&variable);
        *self.versions.entry(variable).or_default() += 1;
    }

    /// A name for an expression's present value.
    pub fn key(&self, node: &Node) -> String {
        let mut key = spell(node);
        node.walk(&mut |part| {
            if part.is_reference() {
                key += &format!("#{}.{}", part.link, self.versions.get(&part.link).unwrap_or(&0));
            }
        });
        key
    }

    fn unknown(&mut self, node: &Node, width: u32) -> BV {
        let mut impure = self.depth > 0;
        node.walk(&mut |part| impure |= part.kind.contains("RAND") || part.kind == "EXPRSTMT");
        let fresh = || BV::fresh_const("free", width);
        if impure {
            fresh()
        } else {
            resize(self.free.entry(self.key(node)).or_insert_with(fresh).clone(), width)
        }
    }

    /// Whether elaboration has settled an expression's value.
    pub fn is_constant(&self, node: &Node) -> bool {
        let mut constant = true;
        node.walk(&mut |part| constant &= !part.is_reference() || self.is_parameter(part));
        constant
    }

    fn is_parameter(&self, node: &Node) -> bool {
        self.context.nodes.get(&node.link).is_some_and(|variable| {
            matches!(variable.attribute("varType"), "GPARAM" | "LPARAM" | "GENVAR")
        })
    }

    /// A condition. One that elaboration makes constant is free: it is no fault that a parameter rules a branch out.
    pub fn truth(&mut self, node: &Node) -> Bool {
        if self.is_constant(node) {
            return Bool::fresh_const("parameter");
        }
        let value = self.value(node);
        value.eq(BV::from_u64(0, value.get_size())).not()
    }

    /// Frees a comparison that is always true, or never, whatever its operands hold.
    fn open(&self, comparison: Bool) -> Bool {
        let never = |claim: Bool| {
            self.careful
                .as_ref()
                .is_some_and(|solver| solver.check_assumptions(&[claim]) == SatResult::Unsat)
        };
        if never(comparison.clone()) || never(comparison.not()) {
            Bool::fresh_const("settled")
        } else {
            comparison
        }
    }

    /// `a == b`, where `b` may have digits that match anything.
    pub fn matches(&mut self, a: &Node, b: &Node) -> Bool {
        let left = self.value(a);
        let width = left.get_size();
        let comparison = match pattern(b) {
            Some((value, care)) => left.bvand(number(care, width)).eq(number(value, width)),
            None => {
                let right = self.value(b);
                let width = width.max(right.get_size());
                resize(left, width).eq(resize(right, width))
            }
        };
        self.open(comparison)
    }

    pub fn value(&mut self, node: &Node) -> BV {
        match self.context.width(node) {
            Some(width @ 1..=MAX_WIDTH) => match self.known(node, width) {
                Some(value) => resize(value, width),
                None => self.unknown(node, width),
            },
            _ => BV::fresh_const("wide", 64),
        }
    }

    fn known(&mut self, node: &Node, width: u32) -> Option<BV> {
        let kind = node.kind.as_str();
        if node.children.iter().any(|child| {
            child.kind != "ARG" && self.context.width(child).is_none_or(|width| width > MAX_WIDTH)
        }) {
            return None;
        }
        let logical = |terms: &mut Self, operand: &Node| {
            if width == 1 && terms.is_constant(operand) {
                bit(&terms.truth(operand))
            } else {
                resize(terms.value(operand), width)
            }
        };
        Some(match (kind, &node.children[..]) {
            // Another instance may give a module's parameter another value.
            ("CONST", _)
                if self
                    .context
                    .nodes
                    .get(&node.link)
                    .is_some_and(|variable| variable.attribute("varType") == "GPARAM") =>
            {
                self.free
                    .entry(format!("#{}", node.link))
                    .or_insert_with(|| BV::fresh_const("parameter", width))
                    .clone()
            }
            ("CONST", _) => number(node.constant()?, width),
            ("VARREF", _) => match self.values.get(&node.link) {
                Some(value) => value.clone(),
                None => self
                    .free
                    .entry(self.key(node))
                    .or_insert_with(|| BV::fresh_const("signal", width))
                    .clone(),
            },
            ("EXTEND" | "SIGNED" | "UNSIGNED", [a]) => self.value(a),
            ("EXTENDS", [a]) => {
                let value = self.value(a);
                value.sign_ext(width.saturating_sub(value.get_size()))
            }
            ("NOT", [a]) => logical(self, a).bvnot(),
            ("NEGATE", [a]) => resize(self.value(a), width).bvneg(),
            ("LOGNOT", [a]) => bit(&self.truth(a).not()),
            ("REDOR", [a]) => bit(&self.truth(a)),
            ("REDAND", [a]) => self.value(a).bvredand(),
            ("LOGAND", [a, b]) => bit(&Bool::and(&[self.truth(a), self.truth(b)])),
            ("LOGOR", [a, b]) => bit(&Bool::or(&[self.truth(a), self.truth(b)])),
            ("AND", [a, b]) => logical(self, a).bvand(logical(self, b)),
            ("OR", [a, b]) => logical(self, a).bvor(logical(self, b)),
            ("XOR", [a, b]) => logical(self, a).bvxor(logical(self, b)),
            ("ADD", [a, b]) => resize(self.value(a), width).bvadd(resize(self.value(b), width)),
            ("SUB", [a, b]) => resize(self.value(a), width).bvsub(resize(self.value(b), width)),
            ("SHIFTL" | "SHIFTR", [a, b]) => {
                let (value, by) =
                    (resize(self.value(a), width), number(b.constant()?.min(width.into()), width));
                if kind == "SHIFTL" { value.bvshl(by) } else { value.bvlshr(by) }
            }
            ("EQ" | "EQCASE" | "EQWILD", [a, b]) => bit(&self.matches(a, b)),
            ("NEQ" | "NEQCASE" | "NEQWILD", [a, b]) => bit(&self.matches(a, b).not()),
            ("LT" | "LTE" | "GT" | "GTE" | "LTS" | "LTES" | "GTS" | "GTES", [a, b]) => {
                let (a, b) = (self.value(a), self.value(b));
                let size = a.get_size().max(b.get_size());
                let (a, b) = (resize(a, size), resize(b, size));
                let (low, high) = if kind.starts_with('L') { (a, b) } else { (b, a) };
                bit(&self.open(match &kind[2..] {
                    "" => low.bvult(high),
                    "E" => low.bvule(high),
                    "S" => low.bvslt(high),
                    _ => low.bvsle(high),
                }))
            }
            ("CONCAT", [a, b]) => self.value(a).concat(self.value(b)),
            ("COND", [condition, a, b]) => {
                self.truth(condition).ite(&logical(self, a), &logical(self, b))
            }
            ("SEL", [from, lsb]) => {
                let (value, lsb) = (self.value(from), u32::try_from(lsb.constant()?).ok()?);
                (lsb.checked_add(width)? <= value.get_size())
                    .then(|| value.extract(lsb + width - 1, lsb))?
            }
            ("REPLICATE", [a, count]) if count.constant() == Some(1) => self.value(a),
            ("FUNCREF", _) => self.call(node)?,
            _ => return None,
        })
    }

    /// Inlines a function that only returns an expression.
    fn call(&mut self, call: &Node) -> Option<BV> {
        let function = *self.context.nodes.get(&call.link).filter(|_| self.depth < MAX_DEPTH)?;
        let (mut results, mut simple) = (Vec::new(), true);
        function.walk(&mut |node| match (node.kind.as_str(), node.child("rhsp")) {
            ("ASSIGN", Some(value)) if value.kind != "CRESET" => {
                results.push(value);
                simple &= node
                    .child("lhsp")
                    .is_some_and(|target| target.is_reference() && target.name == function.name);
            }
            (kind, _) => simple &= !matches!(kind, "IF" | "CASE" | "LOOP"),
        });
        let ports = Vec::from_iter(
            function
                .list("stmtsp")
                .filter(|item| item.kind == "VAR" && !item.attribute("direction").is_empty()),
        );
        let arguments =
            Vec::from_iter(call.list("argsp").filter_map(|argument| argument.child("exprp")));
        let [result] = results[..] else { return None };
        if !simple
            || ports.len() != arguments.len()
            || arguments.iter().any(|argument| self.is_constant(argument))
        {
            return None;
        }
        let bound = Vec::from_iter(
            ports
                .iter()
                .map(|port| port.id)
                .zip(arguments.iter().map(|argument| self.value(argument))),
        );
        self.values.extend(bound);
        self.depth += 1;
        let value = self.value(result);
        self.depth -= 1;
        Some(value)
    }
}
