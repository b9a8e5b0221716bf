//! Finds the operations that open or close a lock.

use super::Lab;
use crate::sim::Op;

/// How many flips of single flop bits are tried on a lock that hardware owns.
const MAX_FLIPS: usize = 4096;

/// A lock that hardware moves must stay so for this many cycles to be of use.
const LASTING: u64 = 48;

impl Lab {
    /// A read that voids the run unless the lock is open, or closed. None if it cannot be read.
    pub(crate) fn require(&self, gate: usize, open: bool) -> Option<Op> {
        let gate = &self.map.gates[gate];
        let field = &gate.piece.field;
        // Of a multi-bit boolean's codes, only one opens.
        let (value, equal) = (gate.code(true) << field.lsb, open);
        field.readable.then(|| Op::Require {
            at: self.map.words[gate.word].at,
            mask: field.mask(),
            value,
            equal,
        })
    }

    /// The lock's name, for people.
    pub(crate) fn gate_name(&self, gate: usize) -> String {
        let piece = &self.map.gates[gate].piece;
        format!("{}.{}", self.setup.surface.registers[piece.register].name, piece.field.name)
    }

    /// Operations from reset after which the lock is seen to be open, or closed.
    pub(crate) fn set_gate(&mut self, gate: usize, open: bool) -> Option<Vec<Op>> {
        if !self.moves.contains_key(&(gate, open)) {
            // Locks may lock each other in a ring.
            self.moves.insert((gate, open), None);
            let found = self.by_software(gate, open).or_else(|| self.by_hardware(gate, open));
            self.moves.insert((gate, open), found);
        }
        self.moves[&(gate, open)].clone()
    }

    /// The write that the spec says moves the lock there from the opposite state.
    pub(crate) fn gate_write(&self, gate: usize, open: bool) -> Option<Op> {
        let gate = &self.map.gates[gate];
        let (word, field) = (&self.map.words[gate.word], &gate.piece.field);
        let data = field.data_for(gate.code(!open), gate.code(open))?;
        Some(Op::write(&self.map, word.at, word.with(field.mask(), data << field.lsb)))
    }

    fn reaches(&mut self, ops: &[Op]) -> bool {
        self.bench.restart();
        let deadline = [Op::Deadline(
            crate::workload::MAX_CYCLES.min(256 + 64 * ops.len() as u64 + self.control_cycles()),
        )];
        self.bench.run(deadline.iter().chain(ops)).is_ok_and(|run| !run.void && !run.cut_off)
    }

    fn control_cycles(&mut self) -> u64 {
        if self.setup.entry.workload.is_empty() {
            0
        } else {
            self.control().map_or(0, |control| control.cycles)
        }
    }

    fn by_software(&mut self, gate: usize, open: bool) -> Option<Vec<Op>> {
        let (spec, require) = (self.map.gates[gate].clone(), self.require(gate, open));
        let outer = spec
            .piece
            .gate
            .filter(|outer| *outer != gate)
            .and_then(|outer| self.set_gate(outer, true));
        let written = self
            .gate_write(gate, open)
            .map(|write| [outer.unwrap_or_default(), vec![write]].concat());
        let Some(require) = require else {
            // All that can be known of it is its spec.
            return if spec.piece.field.reset.unwrap_or(0) == spec.code(open) {
                Some(Vec::new())
            } else {
                written
            };
        };
        [Some(Vec::new()), written]
            .into_iter()
            .flatten()
            .map(|ops| [ops, vec![require.clone()]].concat())
            .find(|ops| self.reaches(ops))
    }

    /// Tries the workload, then a write to each register, then a flip of each narrow flop.
    fn by_hardware(&mut self, gate: usize, open: bool) -> Option<Vec<Op>> {
        let (map, require) = (self.map.clone(), self.require(gate, open)?);
        if !map.gates[gate].piece.field.volatile {
            return None;
        }
        let workload = if self.setup.entry.workload.is_empty() {
            Vec::new()
        } else {
            self.control().ok()?.ops.clone()
        };
        let prefixes = (1..=workload.len()).map(|length| workload[..length].to_vec());
        let mut writes = Vec::new();
        for word in &map.words {
            for field in
                word.pieces.iter().map(|piece| &piece.field).filter(|field| field.writable())
            {
                let values = field.codes.iter().copied().take(8).chain([1, 0]);
                writes.extend(values.map(|value| {
                    vec![
                        Op::write(&map, word.at, word.with(field.mask(), value << field.lsb)),
                        Op::Wait(4),
                    ]
                }));
            }
        }
        let narrow = self.bench.flops().iter().filter(|flop| flop.bits() <= 16);
        let flips = narrow.flat_map(|flop| {
            (0..flop.bits())
                .map(|bit| vec![Op::Flip { signal: flop.name.clone(), bit }, Op::Wait(4)])
        });
        // A fault may close a lock. One that it opens says nothing of what software can do.
        let flips = Vec::from_iter(flips.take(if open { 0 } else { MAX_FLIPS }));
        let mut fleeting = None;
        for ops in prefixes.chain(writes.into_iter().take(MAX_FLIPS)).chain(flips) {
            let ops = [ops, vec![require.clone()]].concat();
            if self.reaches(&ops) {
                if self
                    .bench
                    .run(&[Op::Wait(LASTING), require.clone()])
                    .is_ok_and(|run| !run.void && !run.cut_off)
                {
                    return Some(ops);
                }
                fleeting = fleeting.or(Some(ops).filter(|ops| !matches!(ops[0], Op::Flip { .. })));
            }
        }
        fleeting
    }
}
