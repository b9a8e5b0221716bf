//! Finds the flops that keep a field, by writing it and looking.

use super::Lab;
use crate::Result;
use crate::map::{Piece, Word};
use crate::sim::Op;
use crate::spec::ones;

/// Bits of a flop that follow a field.
#[derive(Clone, Debug)]
pub(crate) struct Copy {
    pub flop: String,
    pub bit: u64,
    pub inverted: bool,
}

impl Lab {
    /// The slices of flops that hold the field, or its inverse, after each of `data` is written to it.
    ///
    /// What the field then reads counts as its value, so a write may be refused or legalised.
    pub(crate) fn copies(
        &mut self,
        prelude: &[Op],
        word: &Word,
        piece: &Piece,
        data: &[u64],
    ) -> Result<Vec<Copy>> {
        let field = &piece.field;
        let mut samples = Vec::new();
        for &data in data {
            self.bench.restart();
            let write = Op::write(&self.map, word.at, word.with(field.mask(), data << field.lsb));
            self.bench.run(prelude.iter().chain([&write]).chain(&self.flush(word.at)))?;
            let state = self.bench.state().to_vec();
            self.bench.run(&[Op::Read { at: word.at, mask: 0 }])?;
            let predicted = field.after_write(field.reset.unwrap_or(0), data, u64::MAX);
            samples.push((
                state,
                if field.readable { field.of(self.bench.now.reply.data) } else { predicted },
            ));
        }
        let Some(other) = samples.iter().find(|(_, value)| *value != samples[0].1) else {
            return Ok(Vec::new());
        };
        let first_change = u64::from((samples[0].1 ^ other.1).trailing_zeros());
        let mut copies = Vec::new();
        for flop in self.bench.flops() {
            let starts = flop
                .differences(&samples[0].0, &other.0)
                .filter_map(|bit| bit.checked_sub(first_change));
            for bit in starts.filter(|bit| {
                bit % u64::from(flop.width) + u64::from(field.width) <= flop.width.into()
            }) {
                let wire = flop.slice(bit, field.width);
                let follows = |inverted: &bool| {
                    samples.iter().all(|(state, value)| {
                        wire.get(state) == value ^ if *inverted { ones(field.width) } else { 0 }
                    })
                };
                copies.extend([false, true].into_iter().find(follows).map(|inverted| Copy {
                    flop: flop.name.clone(),
                    bit,
                    inverted,
                }));
            }
        }
        Ok(copies)
    }
}
