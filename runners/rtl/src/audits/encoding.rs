//! `encoding`: a loose test of a multi-bit boolean among strict ones.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{Context, Remark, base, expressions, spell};
use crate::Invariant;
use crate::netlist::{Id, Node, Position, Type};

/// The loose violate where there are this many times as many strict.
const MAJORITY: usize = 3;

/// Functions are followed to this depth.
const MAX_DEPTH: u32 = 8;

/// An enum of two complementary codes, 3 bits or wider.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Codes<'a> {
    name: &'a str,
    items: [(&'a str, u128); 2],
}

/// One comparison of a signal with a code.
#[derive(Clone)]
struct Comparison<'a> {
    codes: Codes<'a>,
    /// An index of the codes' items.
    code: usize,
    equal: bool,
    signal: &'a Node,
    at: Position,
}

fn codes<'a>(context: &Context<'a>, dtype: Id) -> Option<Codes<'a>> {
    let Type::Enum { name, width: width @ 3..=128, items } = context.graph.types.get(dtype) else {
        return None;
    };
    let [(first, a), (second, b)] = &items[..] else { return None };
    (a ^ b == u128::MAX >> (128 - width))
        .then_some(Codes { name, items: [(first, *a), (second, *b)] })
}

/// The comparisons in an expression, through the functions that it calls.
fn comparisons<'a>(
    context: &Context<'a>,
    node: &'a Node,
    depth: u32,
    found: &mut Vec<Comparison<'a>>,
) {
    let first = found.len();
    match (node.kind.as_str(), &node.children[..]) {
        (kind @ ("EQ" | "EQCASE" | "EQWILD" | "NEQ" | "NEQCASE" | "NEQWILD"), [a, b])
            if a.constant().is_some() != b.constant().is_some() =>
        {
            let (signal, constant) = if b.constant().is_some() {
                (a.unextended(), b.unextended())
            } else {
                (b.unextended(), a.unextended())
            };
            if let Some(codes) =
                codes(context, constant.dtype).or_else(|| codes(context, signal.dtype))
                && let Some(code) =
                    codes.items.iter().position(|(_, code)| Some(*code) == constant.constant())
            {
                found.push(Comparison {
                    codes,
                    code,
                    equal: kind.starts_with("EQ"),
                    signal,
                    at: signal.at,
                });
            }
        }
        ("FUNCREF", _)
            if depth < MAX_DEPTH
                && let Some(function) = context.nodes.get(&node.link) =>
        {
            let ports = function
                .list("stmtsp")
                .filter(|item| item.kind == "VAR" && !item.attribute("direction").is_empty());
            let arguments: HashMap<_, _> = ports
                .map(|port| port.id)
                .zip(node.list("argsp").filter_map(|argument| argument.child("exprp")))
                .collect();
            let mut inner = Vec::new();
            expressions(function, &mut |expression, _| {
                comparisons(context, expression, depth + 1, &mut inner)
            });
            let outer = |test: Comparison<'a>| {
                Some(Comparison {
                    signal: arguments.get(&base(test.signal).link)?.unextended(),
                    at: node.at,
                    ..test
                })
            };
            found.extend(
                inner.into_iter().filter_map(outer).filter(|test| test.signal.constant().is_none()),
            );
        }
        _ => {}
    }
    node.children.iter().for_each(|child| comparisons(context, child, depth, found));
    // `!(x == B)` is `x != B`.
    if let ("NOT" | "LOGNOT", [only]) = (node.kind.as_str(), &mut found[first..])
        && !matches!(node.children[0].kind.as_str(), "AND" | "LOGAND" | "OR" | "LOGOR" | "COND")
    {
        only.equal = !only.equal;
    }
}

pub(super) fn audit<'a>(context: &Context<'a>, module: &'a Node) -> Vec<Remark> {
    // A signal and the wires that merely rename it are one.
    let mut copies = HashMap::new();
    module.walk(&mut |node| {
        if let ("ASSIGNW", [from, to]) = (node.kind.as_str(), &node.children[..])
            && to.is_reference()
            && base(from).is_reference()
        {
            copies.insert(to.link, from.unextended());
        }
    });
    let identity = |signal: &'a Node| {
        let original = std::iter::successors(Some(signal), |node| {
            copies.get(&node.link).copied().filter(|_| node.is_reference())
        })
        .take(16)
        .last()
        .unwrap_or(signal);
        // A synchroniser fans a signal out as an array of equal copies.
        let fanned = matches!(original.kind.as_str(), "SEL" | "ARRAYSEL")
            && matches!(context.graph.types.get(original.children[0].dtype), Type::Array { element, .. } if codes(context, *element).is_some());
        let original = if fanned { &original.children[0] } else { original };
        (base(original).link, spell(original))
    };
    let (mut tests, mut fail_safes) = (Vec::new(), HashSet::new());
    for item in module.children.iter().filter(|item| item.kind != "FUNC") {
        expressions(item, &mut |expression, holder| {
            let mut found = Vec::new();
            comparisons(context, expression, 0, &mut found);
            let key = |test: &Comparison<'a>| (base(test.signal).link, spell(test.signal));
            let (both, single): (Vec<_>, Vec<_>) = found.iter().partition(|test| {
                found.iter().any(|other| other.code != test.code && key(other) == key(test))
            });
            let mut alerts = holder.kind == "PIN" && context.alerting.contains(&holder.link);
            if !both.is_empty() {
                // A case's label decides all of its process.
                (if holder.kind == "CASEITEM" { item } else { holder }).walk(&mut |node| {
                    alerts |= node.is_written() && context.alerting.contains(&node.link)
                });
            }
            fail_safes
                .extend(both.into_iter().filter(|_| alerts).map(|test| identity(test.signal)));
            tests.extend(single.into_iter().cloned());
        });
    }
    tests.retain(|test| !fail_safes.contains(&identity(test.signal)));
    // For each code: the places that test for it, and those that test against the other.
    let mut families = BTreeMap::<_, (BTreeSet<Position>, BTreeMap<Position, &Comparison>)>::new();
    for test in &tests {
        let (strict, loose) = families
            .entry((test.codes, if test.equal { test.code } else { 1 - test.code }))
            .or_default();
        if test.equal {
            strict.insert(test.at);
        } else {
            loose.insert(test.at, test);
        }
    }
    let mut remarks = Vec::new();
    for ((codes, code), (strict, loose)) in families {
        let (wanted, other) = (codes.items[code].0, codes.items[1 - code].0);
        for (at, test) in &loose {
            let subject = base(test.signal).name.clone();
            remarks.push(Remark {
                invariant: Invariant::Encoding,
                violates: strict.len() >= MAJORITY * loose.len(),
                oddness: strict.len() as f64 / loose.len() as f64,
                module: module.attribute("origName").to_owned(),
                message: format!("`{subject}` is tested with `!= {other}`, where {} other tests in `{}` use `== {wanted}`", strict.len(), module.attribute("origName")),
                detail: format!("every invalid code passes this as {wanted}"),
                subject,
                location: context.locate(*at),
                labels: strict.iter().take(MAJORITY).map(|at| context.label(*at, "strict")).collect(),
            });
        }
    }
    remarks
}
