//! The identities that colours alone cannot see, or that ranges need.

use super::{Kind, Term, Terms};
use crate::colour::Word;
use crate::ir::{Function, Shape, mask};

impl Terms {
    fn applied(&self, term: Term, function: Function) -> Option<(Shape, [Term; 3])> {
        let node = self.node(term);
        match node.kind {
            Kind::Apply(shape) if shape.function == function => Some((shape, node.operands)),
            _ => None,
        }
    }

    /// `x`, if `sum` is `x ^ part` in its low `width` bits.
    fn without(&self, sum: Term, part: Term, width: u8) -> Option<Term> {
        let (_, [x, y, _]) =
            self.applied(sum, Function::Xor).filter(|(shape, _)| shape.width >= width)?;
        [(x, y), (y, x)].into_iter().find_map(|(rest, other)| (other == part).then_some(rest))
    }

    /// A simpler term for a function's result, if there is one.
    pub(super) fn simplify(
        &mut self,
        shape: Shape,
        [a, b, c]: [Term; 3],
        result: Word,
    ) -> Option<Term> {
        use Function::*;
        let Shape { function, width, position } = shape;
        let same = match function {
            Move => a,
            Extract if position == 0 => a,
            And | Or | Select if a == b => a,
            Select if self.node(c).kind == Kind::Constant => {
                [b, a][self.node(c).value as usize & 1]
            }
            Xor | Less | Equal if a == b => return Some(self.constant(result.value)),
            Sub | Below if a == b && c == Term::ZERO => Term::ZERO,
            Add | Sub | Or | Xor | ShiftLeft | ShiftRight if b == Term::ZERO && c == Term::ZERO => {
                a
            }
            Xor => self.without(a, b, width).or_else(|| self.without(b, a, width))?,
            And if self.node(b).kind == Kind::Constant
                && self.node(b).value.wrapping_add(1).is_power_of_two() =>
            {
                return Some(
                    self.cut(a, width.min(self.node(b).value.trailing_ones().max(1) as u8)),
                );
            }
            Or => {
                // "Below or equal" as one comparison.
                let (below, [x, y, borrow]) = self.applied(a, Below)?;
                let (equal, sides) = self.applied(b, Equal)?;
                (below.width == equal.width && sides[..2] == [x, y] && borrow == Term::ZERO)
                    .then_some(())?;
                let one = self.constant(1);
                return Some(self.make(below, [x, y, one], result).term);
            }
            Extract => {
                let (deposit, [whole, part, _]) = self.applied(a, Deposit)?;
                let (wanted, put) =
                    (mask(width) << position, mask(deposit.width) << deposit.position);
                let (from, position) = match wanted & put {
                    0 => (whole, position),
                    shared if shared == wanted => (part, position - deposit.position),
                    _ => return None,
                };
                return Some(self.make(shape.at(position), [from, b, c], result).term);
            }
            _ => return None,
        };
        match self.applied(same, Deposit) {
            Some((deposit, [_, part, _])) if deposit.position == 0 && deposit.width >= width => {
                Some(self.cut(part, width))
            }
            _ => Some(self.cut(same, width)),
        }
    }
}
