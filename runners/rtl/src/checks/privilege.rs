//! `privilege`: once the locks are closed, an output never rises.

use std::collections::HashMap;

use leak_check::Outcome;

use super::aliasing::{passes, sweep, tame_write};
use super::fail_on;
use crate::lab::{Blame, Case, Claim};
use crate::sim::Op;
use crate::{Lab, Result};

pub(super) fn check(lab: &mut Lab, output: &str) -> Result<Outcome> {
    let map = lab.map.clone();
    lab.setup.wiring.output("privileges", output)?;
    map.ensure_any()?;
    if map.gates.is_empty() {
        return Ok(Outcome::inconclusive(
            "the spec declares no lock (`regwen`, `swwe` or `swwel`), so none can be closed",
        ));
    }
    // A lock that another locks is closed first.
    let depth = |gate: usize| {
        std::iter::successors(Some(gate), |&gate| {
            map.gates[gate].piece.gate.filter(|outer| *outer != gate)
        })
        .take(map.gates.len())
        .count()
    };
    let mut gates = Vec::from_iter(0..map.gates.len());
    gates.sort_by_key(|&gate| std::cmp::Reverse(depth(gate)));
    // For each word with locks: their bits, the data that keeps them closed, and those that may be reopened.
    let mut shut = HashMap::<_, (u64, u64, u64)>::new();
    let (mut closing, mut proofs) = (Vec::new(), Vec::new());
    for gate in gates {
        let spec = &map.gates[gate];
        let (field, word) = (&spec.piece.field, &map.words[spec.word]);
        let write = lab.gate_write(gate, false);
        if write.is_none() && lab.set_gate(gate, false).is_none_or(|ops| ops.len() > 1) {
            lab.note(format!(
                "hardware owns the lock {}, which was left as it is",
                lab.gate_name(gate)
            ));
            continue;
        }
        let (bits, data, reopenable) = shut.entry(word.at).or_default();
        let (earlier, kept) = (*bits, *data);
        // A toggle or a set closes it only from open, so one that reset closes is not written.
        let needed = field.reset != Some(spec.code(false)) || !spec.one_way();
        closing.extend(
            write
                .filter(|_| needed)
                .map(|write| write.changed(|write| write.data = write.data & !earlier | kept)),
        );
        *bits |= field.mask();
        *data |= field.neutral(spec.code(false)) << field.lsb;
        *reopenable |= if spec.one_way() { 0 } else { field.mask() };
        proofs.extend(lab.require(gate, false));
    }
    let keep_closed = |op: Op| {
        op.changed(|write| {
            let (_, data, reopenable) = shut.get(&write.at).copied().unwrap_or_default();
            write.data = write.data & !reopenable | data & reopenable;
        })
    };
    let control = lab.control()?;
    let workload = Vec::from_iter(
        [control.deadline()].into_iter().chain(control.ops.iter().cloned().map(keep_closed)),
    );
    let mut span = map.span();
    span.retain(|at| {
        map.word_at(*at).is_none_or(|word| shut.contains_key(at) || !map.holds_gate(word))
    });
    let mut passes = passes(lab);
    passes.truncate(lab.afford(4, 12 * span.len()).max(4));
    let (claim, settle) = (Claim::NeverRises(output.to_owned()), Op::Wait(lab.window()));
    let blame = Blame::new(
        output,
        lab.setup.port_location(output),
        format!("`{output}` rises after the locks are closed"),
    );
    let mut judged = false;
    for round in 0..lab.afford(8, 12 * span.len() * passes.len()).clamp(4, 16) {
        let unlocked = map.words.iter().filter(|word| round > 0 && !map.holds_gate(word));
        let before = Vec::from_iter(unlocked.filter_map(|word| {
            tame_write(&map, word.at, if round == 1 { u64::MAX } else { lab.rng.u64(..) })
        }));
        let start = Case::default()
            .loosely(before)
            .then(closing.clone())
            .then(proofs.clone())
            .then([settle.clone(), Op::Mark]);
        let mut writes = Vec::new();
        for &pass in &passes {
            // Zeros come between, so that a bit which fell can be seen to rise again.
            writes.extend(
                sweep(lab, &span, pass)
                    .into_iter()
                    .chain(sweep(lab, &span, (0, None)))
                    .map(keep_closed),
            );
            lab.rng.shuffle(&mut span);
        }
        for writes in [writes, Vec::new()] {
            let case = start
                .clone()
                .loosely(writes)
                .loosely([settle.clone()])
                .then(workload.iter().take(1).cloned());
            let case = case.loosely(workload[1..].to_vec()).loosely([settle.clone()]);
            fail_on!(lab.find(&claim, &case, |_, _| blame.clone())?);
            judged |= !lab.last.void;
        }
    }
    match judged && !shut.is_empty() {
        true => Lab::conclude([]),
        false => Ok(Outcome::inconclusive(
            "the locks were not seen to close; the `lock` tests say which",
        )),
    }
}
