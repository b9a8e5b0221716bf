//! Runs faults against one golden run.
//!
//! A fault starts from a checkpoint, and ends as soon as its outcome is settled: at an alert, when
//! its state rejoins the golden run's, or when it reaches a state that an earlier fault went through.

use std::collections::HashMap;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128;

use crate::Result;
use crate::sim::{Bench, Checkpoint, Moment, Op, Wire};

/// The memory that one golden run's checkpoints may take.
const CHECKPOINT_BYTES: usize = 96 << 20;

/// The states of earlier faults that are remembered.
const MAX_REMEMBERED: usize = 1 << 18;

/// The state is looked at in each of a fault's first cycles, and then at multiples of the stride.
const EAGER_CYCLES: u64 = 3;
const STRIDE: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    NoOp,
    Masked,
    Detected,
    Latent,
    Silent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Effect {
    pub class: Class,
    /// The cycle in which an output first differs, and its index in [`Bench::outputs`].
    /// An index past those means that the logic stopped settling.
    pub first: Option<(u64, usize)>,
    /// Whether the design called `$fatal`, `$stop` or `$finish`.
    pub stopped: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub probe: usize,
    pub bit: u64,
    /// It comes just after this many edges.
    pub cycle: u64,
    /// The value that the bit is held at. Otherwise it is inverted once.
    pub hold: Option<bool>,
}

impl Fault {
    pub fn op(&self, bench: &Bench) -> Op {
        let (signal, bit) = (bench.probes[self.probe].name.clone(), self.bit);
        Op::At(
            self.cycle,
            Box::new(match self.hold {
                Some(value) => Op::Hold { signal, bit, width: 1, value: value.into() },
                None => Op::Flip { signal, bit },
            }),
        )
    }
}

/// The bytes of the state that hold some wires.
fn ranges(wires: impl Iterator<Item = Wire>) -> Vec<Range<usize>> {
    let mut spans = Vec::from_iter(wires.map(|wire| {
        (wire.bit() / 8) as usize..(wire.bit() + u64::from(wire.width)).div_ceil(8) as usize
    }));
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, merged| {
        let touching = next.start <= merged.end;
        merged.end = if touching { merged.end.max(next.end) } else { merged.end };
        touching
    });
    spans
}

/// The control's outputs in each cycle, and its flops at the end.
struct Reference {
    outputs: Vec<Wire>,
    alerts: Vec<(String, Wire, u64)>,
    spans: Vec<Range<usize>>,
    row: usize,
    rows: Vec<u8>,
    window: u64,
    /// The workload's cycles, and those after which nothing is compared.
    length: u64,
    horizon: u64,
    end: Vec<u8>,
}

impl Reference {
    /// Runs the control from reset. `visit` sees the bench before each cycle, and after the last.
    fn record(
        bench: &mut Bench,
        ops: &[Op],
        window: u64,
        mut visit: impl FnMut(&mut Bench),
    ) -> Result<Self> {
        let outputs = Vec::from_iter(bench.outputs.iter().map(|(_, wire)| *wire));
        let (spans, mut rows, mut length) = (ranges(outputs.iter().copied()), Vec::new(), None);
        bench.restart();
        loop {
            visit(bench);
            length = length
                .or((!bench.is_busy() && bench.now.next == ops.len()).then_some(bench.now.cycle));
            if length.is_some_and(|length| bench.now.cycle == length + window) {
                break;
            } else if bench.now.cycle > 8 * crate::workload::MAX_CYCLES {
                crate::error::bail!("the control never ends");
            }
            bench.advance(ops, &mut |moment, _, state| {
                if moment == Moment::BeforeEdge {
                    spans.iter().for_each(|span| rows.extend_from_slice(&state[span.clone()]));
                }
            })?;
        }
        let (row, horizon) = (spans.iter().map(Range::len).sum(), bench.now.cycle);
        Ok(Self {
            outputs,
            alerts: bench.alerts.clone(),
            spans,
            row,
            rows,
            window,
            length: horizon - window,
            horizon,
            end: bench.state().to_vec(),
        })
    }

    /// The first output that is not the control's.
    #[inline]
    fn difference(&self, cycle: u64, state: &[u8]) -> Option<usize> {
        let row = &self.rows[cycle as usize * self.row..][..self.row];
        let mut rest = row;
        if self.spans.iter().all(|span| rest.split_off(..span.len()) == Some(&state[span.clone()]))
        {
            return None;
        }
        let bytes = self
            .spans
            .iter()
            .flat_map(Range::clone)
            .zip(row)
            .filter(|(at, byte)| state[*at] != **byte);
        let bits = Vec::from_iter(bytes.flat_map(|(at, byte)| {
            (0..8)
                .filter(move |bit| (state[at] ^ byte) >> bit & 1 == 1)
                .map(move |bit| at as u64 * 8 + bit)
        }));
        self.outputs.iter().position(|wire| {
            bits.iter().any(|bit| (wire.bit()..wire.bit() + u64::from(wire.width)).contains(bit))
        })
    }

    /// Follows a faulty run to its outcome. `shortcut` may settle it while no output has differed.
    fn follow(
        &self,
        bench: &mut Bench,
        ops: &[Op],
        mut shortcut: impl FnMut(&Bench) -> Option<Effect>,
    ) -> Effect {
        let (mut first, mut alert) = (None, false);
        let class = loop {
            let cycle = bench.now.cycle;
            match first {
                _ if alert => break Class::Detected,
                Some((since, _)) if cycle > since + self.window => break Class::Silent,
                Some(_) => {}
                None if cycle == self.horizon => {
                    let differs = bench
                        .flops()
                        .iter()
                        .any(|flop| flop.differences(bench.state(), &self.end).next().is_some());
                    break if !bench.now.disturbed {
                        Class::NoOp
                    } else if differs {
                        Class::Latent
                    } else {
                        Class::Masked
                    };
                }
                None => {
                    if let Some(effect) = shortcut(bench) {
                        return Effect { stopped: effect.stopped || bench.now.stopped, ..effect };
                    }
                }
            }
            let advanced = bench.advance(ops, &mut |moment, _, state| {
                if moment == Moment::BeforeEdge {
                    first = first.or_else(|| Some((cycle, self.difference(cycle, state)?)));
                    alert = first.is_some() && Bench::raised(&self.alerts, state) != 0;
                }
            });
            if advanced.is_err() && !alert {
                return unsettled(first.unwrap_or((cycle, usize::MAX)));
            }
        };
        Effect { class, first, stopped: bench.now.stopped }
    }
}

fn unsettled(first: (u64, usize)) -> Effect {
    Effect { class: Class::Silent, first: Some(first), stopped: false }
}

/// The plain way: the control and the faulty run, each from reset, with no checkpoint.
pub(crate) fn from_reset(
    bench: &mut Bench,
    control: &[Op],
    faulty: &[Op],
    window: u64,
) -> Result<Effect> {
    let reference = Reference::record(bench, control, window, |_| {})?;
    if let Some(Op::At(_, op)) = faulty.first()
        && let Op::Flip { signal, bit } | Op::Hold { signal, bit, .. } = &**op
    {
        bench.index(signal, *bit, 1)?;
    }
    bench.restart();
    Ok(reference.follow(bench, faulty, |_| None))
}

pub(crate) struct Engine {
    ops: Vec<Op>,
    reference: Reference,
    /// The hash of the golden state before each cycle.
    hashes: Vec<u128>,
    checkpoints: Vec<Checkpoint>,
    spacing: u64,
    /// What became of the faults that were in a state, in a cycle, with no output differing yet.
    remembered: HashMap<(u64, u128), Effect>,
}

impl Engine {
    /// `cycles` is the workload's length.
    pub fn new(bench: &mut Bench, ops: &[Op], cycles: u64, window: u64) -> Result<Self> {
        let spacing =
            (cycles * bench.state().len() as u64).div_ceil(CHECKPOINT_BYTES as u64).max(1);
        let (mut hashes, mut checkpoints) = (Vec::new(), Vec::new());
        let reference = Reference::record(bench, ops, window, |bench| {
            hashes.push(xxh3_128(bench.state()));
            checkpoints.extend(
                (bench.now.cycle % spacing == 0 && bench.now.cycle <= cycles).then(|| bench.save()),
            );
        })?;
        let engine = Self {
            ops: ops.to_vec(),
            reference,
            hashes,
            checkpoints,
            spacing,
            remembered: HashMap::new(),
        };
        // Copying a model's bytes is not something that Verilator promises, so it is put to the test.
        bench.restore(&engine.checkpoints[engine.checkpoints.len() / 2]);
        if engine.reference.follow(bench, ops, |_| None).class != Class::NoOp
            || bench.state() != engine.reference.end
        {
            crate::error::bail!(
                "the control does not repeat from a checkpoint; does the design call $random, or keep state outside itself?"
            );
        }
        Ok(engine)
    }

    /// The cycles in which a fault can come.
    pub fn cycles(&self) -> u64 {
        self.reference.length.max(1)
    }

    /// Runs one fault. A bit's faults share the most work from the last cycle to the first.
    pub fn run(&mut self, bench: &mut Bench, fault: Fault) -> Effect {
        bench.restore(&self.checkpoints[(fault.cycle / self.spacing) as usize]);
        let injected = (bench.now.cycle..fault.cycle)
            .try_for_each(|_| bench.advance(&self.ops, &mut |_, _, _| {}));
        if injected
            .and_then(|()| bench.disturb(fault.probe, fault.bit, 1, fault.hold.map(u64::from)))
            .is_err()
        {
            return unsettled((fault.cycle, usize::MAX));
        } else if fault.hold.is_some() {
            return self.reference.follow(bench, &self.ops, |_| None);
        }
        let mut path = Vec::new();
        let effect = self.reference.follow(bench, &self.ops, |bench| {
            let cycle = bench.now.cycle;
            if !bench.now.disturbed {
                return Some(Effect { class: Class::NoOp, first: None, stopped: false });
            } else if cycle > fault.cycle + EAGER_CYCLES && cycle % STRIDE != 0 {
                return None;
            }
            let hash = xxh3_128(bench.state());
            if hash == self.hashes[cycle as usize] {
                return Some(Effect { class: Class::Masked, first: None, stopped: false });
            }
            path.push((cycle, hash));
            self.remembered.get(&(cycle, hash)).copied()
        });
        if self.remembered.len() > MAX_REMEMBERED {
            self.remembered.clear();
        }
        if !effect.stopped {
            self.remembered.extend(path.into_iter().map(|state| (state, effect)));
        }
        effect
    }
}

/// Up to `limit` of the pairs (bit, cycle), by bit, and from the last cycle to the first.
pub(crate) fn sample(bits: u64, cycles: u64, limit: u64, seed: u64) -> Vec<(u64, u64)> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut chosen = Vec::from_iter(0..bits);
    rng.shuffle(&mut chosen);
    chosen.truncate(limit as usize);
    // Each bit gets its share of the runs, so none is left out by chance.
    let mut shares =
        Vec::from_iter(chosen.iter().zip(0..).map(|(bit, index)| {
            (*bit, (limit / bits + u64::from(index < limit % bits)).min(cycles))
        }));
    shares.sort_unstable();
    let mut pairs = Vec::new();
    for (bit, share) in shares {
        // One cycle from each of `share` equal stretches.
        pairs.extend((0..share).rev().map(|stretch| {
            (bit, rng.u64(stretch * cycles / share..(stretch + 1) * cycles / share))
        }));
    }
    pairs
}
