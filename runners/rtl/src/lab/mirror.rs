//! Predicts plain fields from their spec, through any sequence of reads and writes.

use std::collections::HashMap;

use super::{Breach, Case};
use crate::map::Map;
use crate::sim::{Op, Run, enabled_bits};
use crate::spec::{Field, OnWrite};

/// One state that a field may be in. Where the spec leaves a choice, there are several.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct State {
    value: Option<u64>,
    /// A write-once field has been written.
    spent: bool,
}

impl State {
    fn written(self, field: &Field, data: u64, enabled: u64) -> Self {
        if self.spent {
            return self;
        }
        let from = |old| field.after_write(old, data, enabled);
        let whatever_it_was = (from(0) == from(u64::MAX)).then(|| from(0));
        Self { value: self.value.map(from).or(whatever_it_was), spent: field.once }
    }
}

/// The first read that the spec does not allow. Locks are taken to be open.
pub(super) fn first_surprise(map: &Map, case: &Case, run: &Run) -> Option<Breach> {
    let mut mirror = HashMap::<_, Vec<Vec<State>>>::new();
    for (line, (op, &(reply, end))) in case.ops(false).zip(&run.ends).enumerate() {
        let (at, mask) = match *op {
            Op::Write(write) => (write.at, 0),
            Op::Read { at, mask } => (at, mask),
            Op::Require { at, .. } => (at, 0),
            _ => continue,
        };
        let Some(word) = map.word_at(at) else { continue };
        let states =
            mirror.entry(at).or_insert_with(|| vec![vec![State::default()]; word.pieces.len()]);
        for (field, states) in word.pieces.iter().map(|piece| &piece.field).zip(states) {
            if let Op::Write(write) = op {
                let (data, enabled) = (field.of(write.data), field.of(enabled_bits(write.strobes)));
                let mut next: Vec<_> =
                    states.iter().map(|state| state.written(field, data, enabled)).collect();
                // No spec says whether a write counts for a field that its strobes miss.
                let missed = enabled == 0
                    && (field.once || matches!(field.on_write, OnWrite::Clears | OnWrite::Sets));
                if missed {
                    next.extend(
                        states.iter().map(|state| state.written(field, data, (!field.once).into())),
                    );
                }
                if reply.error || field.gated || missed {
                    next.append(states);
                }
                next.sort_unstable();
                next.dedup();
                *states = next;
            } else if reply.error {
                states.iter_mut().for_each(|state| {
                    state.value = state.value.filter(|&value| field.after_read(value) == value)
                });
            } else if field.readable {
                let got = field.of(reply.data);
                let allowed = |state: &State| state.value.is_none_or(|value| value == got);
                if states.iter().any(allowed) {
                    states.retain(allowed);
                } else if mask & field.mask() != 0 {
                    let expected = states[0].value.unwrap_or_default();
                    let detail =
                        format!("reads {got:#x}, and `{}` predicts {expected:#x}", field.access);
                    return Some(Breach {
                        cycle: end - 1,
                        read: Some((line, at, field.mask())),
                        detail,
                    });
                }
                states.iter_mut().for_each(|state| state.value = Some(field.after_read(got)));
            }
        }
    }
    None
}
