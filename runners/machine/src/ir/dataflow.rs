//! The IR read as which inputs each result is computed from.

use super::{Action, Cell, Op, STATE};
use crate::event::Sight;

const LOADED: u128 = 1 << 127;

/// A set of a [`Dataflow`]'s inputs, and perhaps the data that the instruction loads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sources(u128);

impl Sources {
    /// Their places in [`Dataflow::inputs`].
    pub fn inputs(self) -> impl Iterator<Item = usize> {
        let bits = self.without_loaded().0;
        (0..(u128::BITS - bits.leading_zeros()) as usize).filter(move |at| bits >> at & 1 == 1)
    }

    pub fn has_loaded(self) -> bool {
        self.0 & LOADED != 0
    }

    pub fn without_loaded(self) -> Self {
        Self(self.0 & !LOADED)
    }
}

/// What an instruction's results and events depend on, cell by cell.
#[derive(Clone, Debug, Default)]
pub struct Dataflow {
    /// The cells of the state that it reads.
    pub inputs: Vec<Cell>,
    /// The cells of the state that it writes.
    pub outputs: Vec<(Cell, Sources)>,
    /// The events that it can have, in order.
    pub sights: Vec<(Sight, Sources)>,
    /// The data that it stores.
    pub stored: Sources,
}

impl Dataflow {
    /// Follows `ops`, between an event of a cell before them and one after.
    pub(crate) fn new(
        before: Option<(Sight, Cell)>,
        ops: &[Op],
        after: Option<(Sight, Cell)>,
    ) -> Self {
        let mut flow = Self::default();
        if let Some((sight, cell)) = before {
            flow.note(sight, cell);
        }
        for op in ops {
            let [first, second, _] = op.operands;
            let result = match op.action {
                Action::Compute(_) => {
                    op.operands.iter().fold(0, |all, cell| all | flow.read(*cell))
                }
                Action::Load(access) => {
                    if access.span > 0 {
                        flow.note(Sight::Load, first);
                        flow.sights.push((Sight::Value, Sources(LOADED)));
                    }
                    flow.read(first) | LOADED
                }
                Action::Store(access) => {
                    if access.span > 0 {
                        flow.note(Sight::Store, first);
                    }
                    flow.stored.0 |= flow.read(second);
                    continue;
                }
                Action::Prefetch => flow.note(Sight::Load, first),
                Action::Feed(unit) => flow.note(Sight::Operand(unit), first),
                Action::Pin => flow.note(Sight::Shape, first),
                Action::Trap => flow.note(Sight::Trap, first),
                Action::SkipUnless | Action::Native => continue,
            };
            flow.outputs.retain(|(cell, _)| *cell != op.result);
            flow.outputs.push((op.result, Sources(result)));
        }
        if let Some((sight, cell)) = after {
            flow.note(sight, cell);
        }
        flow.outputs.retain(|(cell, _)| usize::from(*cell) < STATE);
        flow
    }

    /// Every input, and the loaded data.
    pub fn all(&self) -> Sources {
        Sources(((1 << self.inputs.len()) - 1) | LOADED)
    }

    fn note(&mut self, sight: Sight, cell: Cell) -> u128 {
        let sources = self.read(cell);
        self.sights.push((sight, Sources(sources)));
        sources
    }

    fn read(&mut self, cell: Cell) -> u128 {
        if let Some((_, sources)) = self.outputs.iter().find(|(written, _)| *written == cell) {
            return sources.0;
        }
        if usize::from(cell) >= STATE {
            return 0;
        }
        let known = self.inputs.iter().position(|input| *input == cell);
        1 << known.unwrap_or_else(|| {
            self.inputs.push(cell);
            self.inputs.len() - 1
        })
    }
}
