//! `gating`: one of several like conditions lacks a term that all the others have.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Context, Remark, base, expressions, spell};
use crate::netlist::{Node, Position, Role};
use crate::spec::canonical;
use crate::{Field, Invariant, Register};

/// This many must agree for another to stand out.
const QUORUM: usize = 3;

/// A conjunction, seen as one selector and the terms beside it.
struct Member<'a> {
    /// The index, or the constant that is compared with.
    value: u128,
    terms: Vec<&'a Node>,
    at: Position,
    holder: &'a Node,
}

fn is_and(context: &Context, node: &Node) -> bool {
    node.kind == "LOGAND"
        || (node.kind == "AND" && node.children.iter().all(|operand| is_boolean(context, operand)))
}

fn is_boolean(context: &Context, node: &Node) -> bool {
    let node = node.unextended();
    context.width(node) == Some(1)
        || (matches!(node.kind.as_str(), "AND" | "NOT")
            && node.children.iter().all(|operand| is_boolean(context, operand)))
}

fn flatten<'a>(context: &Context, node: &'a Node, terms: &mut Vec<&'a Node>) {
    match node.unextended() {
        node if is_and(context, node) => {
            node.children.iter().for_each(|operand| flatten(context, operand, terms))
        }
        node => terms.push(node),
    }
}

/// Each longest conjunction in an expression.
fn conjunctions<'a>(context: &Context, node: &'a Node, found: &mut Vec<(Position, Vec<&'a Node>)>) {
    if !is_and(context, node) {
        return node.children.iter().for_each(|child| conjunctions(context, child, found));
    }
    let mut terms = Vec::new();
    flatten(context, node, &mut terms);
    terms.iter().for_each(|term| conjunctions(context, term, found));
    let mut start = node.at;
    node.walk(&mut |part| {
        start = if part.at.file == start.file && part.at.line > 0 && part.kind != "CONST" {
            start.min(part.at)
        } else {
            start
        }
    });
    found.push((start, terms));
}

/// What a term selects from, whether by comparing, and which value.
fn selector(term: &Node) -> Option<((String, bool), u128)> {
    match (term.kind.as_str(), &term.children[..]) {
        ("SEL" | "ARRAYSEL", [vector, index]) => Some(((spell(vector), false), index.constant()?)),
        ("EQ" | "EQCASE", [a, b]) if a.constant().is_none() => {
            Some(((spell(a), true), b.constant()?))
        }
        ("EQ" | "EQCASE", [a, b]) if b.constant().is_none() => {
            Some(((spell(b), true), a.constant()?))
        }
        _ => None,
    }
}

pub(super) fn audit<'a>(context: &Context<'a>, module: &'a Node) -> Vec<Remark> {
    let mut families = BTreeMap::<_, BTreeMap<BTreeSet<String>, Vec<Member>>>::new();
    expressions(module, &mut |expression, holder| {
        let mut found = Vec::new();
        conjunctions(context, expression, &mut found);
        for (at, terms) in found {
            for (index, term) in terms.iter().enumerate() {
                // The members of a packed struct are selects too, but of different things.
                let of_struct = term.kind == "SEL"
                    && matches!(
                        context.graph.types.get(term.children[0].dtype),
                        crate::netlist::Type::Struct { .. }
                    );
                let Some((family, value)) = selector(term).filter(|_| !of_struct) else { continue };
                let terms = [&terms[..index], &terms[index + 1..]].concat();
                let shared = terms.iter().map(|term| spell(term)).collect();
                families.entry(family).or_default().entry(shared).or_default().push(Member {
                    value,
                    terms,
                    at,
                    holder,
                });
            }
        }
    });
    let mut remarks = Vec::new();
    for ((_, compared), groups) in &families {
        for (shared, siblings) in groups.iter().filter(|(shared, _)| shared.len() >= 2) {
            let values = BTreeSet::from_iter(siblings.iter().map(|sibling| sibling.value));
            let lacking = shared.iter().filter_map(|term| {
                Some((
                    term,
                    groups.get(&shared.iter().filter(|other| *other != term).cloned().collect())?,
                ))
            });
            let mut odd = Vec::from_iter(
                lacking
                    .flat_map(|(term, members)| members.iter().map(move |member| (term, member)))
                    .filter(|(_, member)| !values.contains(&member.value)),
            );
            odd.retain(|(term, member)| !explained(context, *compared, siblings, member, term));
            odd.dedup_by_key(|(term, member)| (*term, member.value));
            for (term, member) in odd.iter().filter(|_| values.len() >= QUORUM) {
                let mut subject = None;
                member.holder.walk(&mut |node| {
                    subject = subject.take().or(node.is_written().then(|| node.name.clone()))
                });
                let subject = subject.unwrap_or_else(|| {
                    if member.holder.kind == "PIN" {
                        member.holder.name.clone()
                    } else {
                        base(member.terms[0]).name.clone()
                    }
                });
                let places = BTreeSet::from_iter(siblings.iter().map(|sibling| sibling.at));
                remarks.push(Remark {
                    invariant: Invariant::Gating,
                    violates: odd.len() == 1,
                    oddness: values.len() as f64 / odd.len() as f64,
                    module: module.attribute("origName").to_owned(),
                    message: format!(
                        "the condition of `{subject}` lacks `{term}`, which its {} siblings have",
                        values.len()
                    ),
                    detail: format!("no `{term}` here"),
                    subject,
                    location: context.locate(member.at),
                    labels: places
                        .into_iter()
                        .take(QUORUM)
                        .map(|at| context.label(at, "a sibling"))
                        .collect(),
                });
            }
        }
    }
    remarks
}

/// Whether the register spec sets the odd one's register apart from all of its siblings', in a way that the term can stand for.
fn explained(
    context: &Context,
    compared: bool,
    siblings: &[Member],
    odd: &Member,
    term: &str,
) -> bool {
    let registers = &context.surface.registers;
    let Some(node) = siblings[0].terms.iter().find(|node| spell(node) == term) else {
        return false;
    };
    let by_offset = |scale: u128| -> HashMap<u128, &Register> {
        registers.iter().map(|register| (u128::from(register.offset) / scale, register)).collect()
    };
    // A selector counts bytes, words, or registers.
    let readings = [by_offset(1), by_offset(4), by_offset(8), (0..).zip(registers).collect()];
    readings[usize::from(!compared)..].iter().any(|reading| {
        let (Some(own), Some(others)) = (
            reading.get(&odd.value),
            siblings.iter().map(|sibling| reading.get(&sibling.value)).collect::<Option<Vec<_>>>(),
        ) else {
            return false;
        };
        let has =
            |register: &Register, test: &dyn Fn(&Field) -> bool| register.fields.iter().any(test);
        let sets_apart = |test: &dyn Fn(&Field) -> bool| {
            others.iter().all(|other| has(other, test) != has(own, test))
        };
        let locks = others[0].fields.iter().filter_map(|field| field.lock.as_ref());
        let mut locks = locks.filter(|lock| {
            sets_apart(&|field| field.lock.as_ref() == Some(lock))
                && !has(own, &|field| field.lock.as_ref() == Some(lock))
        });
        let is_lock = locks.any(|lock| {
            is_stored(context, node) || canonical(term).contains(&canonical(&lock.register))
        });
        let gated = sets_apart(&|field| field.gated) && !has(own, &|field| field.gated);
        is_lock
            || gated
            || (!shares_a_lock(own, &others)
                && (sets_apart(&|field| field.readable) || sets_apart(&Field::writable)))
    })
}

/// Whether the odd register has a lock that all of its siblings have too, so that no access policy excuses it.
fn shares_a_lock(own: &Register, others: &[&&Register]) -> bool {
    let locked_by = |register: &Register, lock| {
        register.fields.iter().any(|field| field.lock.as_ref() == Some(lock))
    };
    own.fields
        .iter()
        .filter_map(|field| field.lock.as_ref())
        .any(|lock| others.iter().all(|other| locked_by(other, lock)))
}

/// Whether a term depends on flops alone, as a lock does, and not on what the bus is doing.
fn is_stored(context: &Context, term: &Node) -> bool {
    let signals = &context.graph.signals;
    let mut pending = Vec::new();
    term.walk(&mut |node| {
        pending.extend(
            signals.iter().position(|signal| node.is_reference() && signal.variable == node.link),
        )
    });
    let mut seen = BTreeSet::new();
    while let Some(signal) = pending.pop() {
        if signals[signal].role != Role::Flop && seen.insert(signal) {
            let before = pending.len();
            pending.extend(
                (0..signals.len())
                    .filter(|&source| signals[source].readers.binary_search(&signal).is_ok()),
            );
            // What nothing drives is an input of the block.
            if pending.len() == before || seen.len() > 64 {
                return false;
            }
        }
    }
    true
}
