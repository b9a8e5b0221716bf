//! A slice as Z3 bit vectors, for one run or for two that share their public inputs.

use rustc_hash::FxHashMap;
use z3::ast::{BV, Bool};
use z3::{FuncDecl, Sort};

use super::slice::Slice;
use super::{Kind, Node, Table, Term};
use crate::ir::{Function, Shape, mask};

pub(super) struct Translation {
    /// Each term in the first run, and in the second where it may differ.
    runs: [FxHashMap<Term, BV>; 2],
    pub facts: Vec<Bool>,
}

pub(super) fn number(value: u64, width: u8) -> BV {
    BV::from_u64(value & mask(width), width.into())
}

/// The low bits of a vector, or the vector with zeros above.
pub(super) fn fit(vector: &BV, width: u8) -> BV {
    match (vector.get_size(), u32::from(width)) {
        (has, wanted) if has == wanted => vector.clone(),
        (has, wanted) if has > wanted => vector.extract(wanted - 1, 0),
        (has, wanted) => vector.zero_ext(wanted - has),
    }
}

fn bit(condition: &Bool) -> BV {
    condition.ite(&number(1, 1), &number(0, 1))
}

fn is_set(vector: &BV, position: u32) -> Bool {
    vector.extract(position, position).eq(number(1, 1))
}

impl Translation {
    pub fn new(slice: &Slice, runs: usize) -> Self {
        let mut translation = Self { runs: Default::default(), facts: Vec::new() };
        for run in 0..runs {
            for (term, node) in slice.nodes.iter().filter(|(_, node)| run == 0 || node.secret != 0)
            {
                let vector = translation.node(slice, *term, node, run);
                translation.runs[run].insert(*term, vector);
            }
            for (term, value) in &slice.conditions {
                let holds = fit(translation.get(*term, run), 64).eq(number(*value, 64));
                translation.facts.push(holds);
            }
        }
        translation
    }

    pub fn get(&self, term: Term, run: usize) -> &BV {
        self.runs[run].get(&term).unwrap_or_else(|| &self.runs[0][&term])
    }

    fn node(&mut self, slice: &Slice, term: Term, node: &Node, run: usize) -> BV {
        let width = (64 - node.range.high.leading_zeros()).max(1) as u8;
        match node.kind {
            Kind::Constant => number(node.value, width),
            Kind::Released => self.get(node.operands[0], 0).clone(),
            Kind::Apply(shape) => {
                let widths = shape.operand_widths();
                let operands = [0, 1, 2].map(|n| fit(self.get(node.operands[n], run), widths[n]));
                apply(shape, operands)
            }
            Kind::Lookup(id) => self.look_up(slice.table(id), node.operands[0], width, run),
            Kind::Variable(_) | Kind::Unknown => {
                let (free, known) = (BV::fresh_const("v", width.into()), node.known());
                let fixed = number(!known.unknown, width);
                self.facts.push(free.bvand(&fixed).eq(number(known.min(), width)));
                self.facts.push(free.bvuge(number(node.range.low, width)));
                self.facts.push(free.bvule(number(node.range.high, width)));
                if run == 1 {
                    let changed = free.bvxor(self.get(term, 0));
                    self.facts
                        .push(changed.bvand(number(!node.secret, width)).eq(number(0, width)));
                }
                free
            }
        }
    }

    fn look_up(&self, table: &Table, address: Term, width: u8, run: usize) -> BV {
        let offset = fit(self.get(address, run), 64).bvsub(number(table.first, 64));
        let mut choices: Vec<_> =
            table.entries.iter().map(|entry| fit(self.get(*entry, run), width)).collect();
        let mut position = table.stride.ilog2();
        while choices.len() > 1 {
            let odd = is_set(&offset, position);
            let choose = |pair: &[BV]| {
                pair.get(1).map_or_else(|| pair[0].clone(), |upper| odd.ite(upper, &pair[0]))
            };
            choices = choices.chunks(2).map(choose).collect();
            position += 1;
        }
        choices.swap_remove(0)
    }
}

fn uninterpreted(name: &str, a: &BV, b: &BV) -> BV {
    let word = Sort::bitvector(64);
    let result = FuncDecl::new(name, &[&word, &word], &word).apply(&[&fit(a, 64), &fit(b, 64)]);
    result.as_bv().expect("it was declared so")
}

/// A function of operands that have the widths that it reads.
fn apply(shape: Shape, [a, b, c]: [BV; 3]) -> BV {
    let Shape { function, width, position } = shape;
    let (bits, position) = (u32::from(width), u32::from(position));
    let upper = |wide: BV| wide.extract(2 * bits - 1, bits);
    let first_set = |order: &mut dyn Iterator<Item = (u32, u32)>| {
        order.fold(number(bits.into(), width), |rest, (at, count)| {
            is_set(&a, at).ite(&number(count.into(), width), &rest)
        })
    };
    match function {
        Function::Move => a,
        Function::SignExtend => fit(&a.sign_ext(64 - position), width),
        Function::Extract => fit(&a.extract(a.get_size() - 1, position), width),
        Function::Deposit => {
            let kept = a.bvand(number(!(mask(width) << position), 64));
            kept.bvor(fit(&b, 64).bvshl(number(position.into(), 64)))
        }
        Function::Add => a.bvadd(&b).bvadd(fit(&c, width)),
        Function::Sub => a.bvsub(&b).bvsub(fit(&c, width)),
        Function::Carry => {
            a.zero_ext(1).bvadd(b.zero_ext(1)).bvadd(c.zero_ext(bits)).extract(bits, bits)
        }
        Function::Below => bit(&is_set(&c, 0).ite(&a.bvule(&b), &a.bvult(&b))),
        Function::Less => bit(&a.bvslt(&b)),
        Function::Equal => bit(&a.eq(&b)),
        Function::And => a.bvand(&b),
        Function::Or => a.bvor(&b),
        Function::Xor => a.bvxor(&b),
        Function::ShiftLeft => a.bvshl(&b),
        Function::ShiftRight => a.bvlshr(&b),
        Function::ShiftRightSigned => a.bvashr(&b),
        Function::RotateLeft => {
            let count = b.bvand(number(u64::from(bits) - 1, width));
            a.bvshl(&count).bvor(a.bvlshr(number(bits.into(), width).bvsub(&count)))
        }
        Function::Mul => a.bvmul(&b),
        Function::MulHigh => upper(a.zero_ext(bits).bvmul(b.zero_ext(bits))),
        Function::MulHighSigned => upper(a.sign_ext(bits).bvmul(b.sign_ext(bits))),
        Function::Quotient => fit(&c.concat(&a).bvudiv(b.zero_ext(bits)), width),
        Function::Remainder => fit(&c.concat(&a).bvurem(b.zero_ext(bits)), width),
        Function::Select => is_set(&c, 0).ite(&a, &b),
        Function::CountOnes => {
            (0..bits).fold(number(0, 7), |sum, at| sum.bvadd(a.extract(at, at).zero_ext(6)))
        }
        Function::LeadingZeros => first_set(&mut (0..bits).map(|at| (at, bits - 1 - at))),
        Function::TrailingZeros => first_set(&mut (0..bits).rev().map(|at| (at, at))),
        Function::SwapBytes => {
            (1..bits / 8).fold(a.extract(7, 0), |high, n| high.concat(a.extract(8 * n + 7, 8 * n)))
        }
        Function::Digest => uninterpreted("digest", &a, &b),
        Function::Opaque => fit(&uninterpreted("opaque", &b, &c), width),
    }
}
