//! `reset-values` and `access-policy`: one register against its spec.

use std::collections::BTreeSet;

use leak_check::Outcome;

use super::fail_on;
use crate::lab::{Case, Claim, Judgement};
use crate::map::{Piece, Word};
use crate::sim::Op;
use crate::spec::{Field, OnRead, OnWrite, canonical};
use crate::{Lab, Result};

pub(super) fn reset_values(lab: &mut Lab, name: &str) -> Result<Outcome> {
    let (register, map, setup) = (lab.register(name)?, lab.map.clone(), lab.setup.clone());
    // A second reset shows a flop that has none: simulation starts it at 0, and silicon does not.
    let is_asserted = |field: &Field| match &field.reset_signal {
        Some(signal) => setup
            .wiring
            .resets
            .iter()
            .any(|(pin, _)| canonical(&pin.name).contains(&canonical(signal))),
        None => !setup.wiring.resets.is_empty() && !setup.wiring.reset_is_tied,
    };
    for word in &map.words[map.words_of(register)?] {
        let claimed = |piece: &Piece| piece.register == register && piece.field.has_reset_value();
        let value = word
            .pieces
            .iter()
            .filter(|piece| claimed(piece))
            .fold(0, |value, piece| value | piece.field.reset.unwrap_or(0) << piece.field.lsb);
        let mask = word.mask(claimed);
        if mask == 0 {
            continue;
        }
        let read = |mask| Op::Read { at: word.at, mask };
        let blame =
            |lab: &Lab, breach: &_| lab.blame_field(breach, "does not have its reset value");
        fail_on!(lab.find(&Claim::Reads(value), &Case::of([read(mask)]), blame)?);
        if lab.last.ends[0].0.error {
            return Ok(lab.out_of_reach(format!("a read of {name} is answered with an error")));
        }
        let mask = word.mask(|piece| claimed(piece) && is_asserted(&piece.field));
        let opening = open_gates(lab, word, register).0;
        for data in [!value, u64::MAX, 0]
            .into_iter()
            .filter_map(|data| word.tamed(data))
            .filter(|_| mask != 0)
        {
            let case = Case::of(opening.clone()).then([
                Op::write(&map, word.at, data),
                Op::Reset,
                read(mask),
            ]);
            fail_on!(lab.find(&Claim::Reads(value & mask), &case, |lab, breach| {
                lab.blame_field(breach, "is not restored by a reset")
            })?);
        }
    }
    Lab::conclude([])
}

/// The operations that open the locks of a register's word, and the locks that stay closed.
pub(super) fn open_gates(lab: &mut Lab, word: &Word, register: usize) -> (Vec<Op>, Vec<usize>) {
    let gates = BTreeSet::from_iter(
        word.pieces
            .iter()
            .filter(|piece| piece.register == register)
            .filter_map(|piece| piece.gate),
    );
    let (mut ops, mut closed) = (Vec::new(), Vec::new());
    for gate in gates {
        match lab.set_gate(gate, true) {
            // One that reset leaves open needs no proof of that.
            Some(opening) if matches!(opening[..], [Op::Require { .. }]) => {}
            Some(opening) => ops.extend(opening),
            None => closed.push(gate),
        }
    }
    (ops, closed)
}

pub(super) fn access_policy(lab: &mut Lab, name: &str) -> Result<Outcome> {
    let (register, map) = (lab.register(name)?, lab.map.clone());
    let mut gap = None;
    for word in &map.words[map.words_of(register)?] {
        let (opening, closed) = open_gates(lab, word, register);
        let own = |piece: &Piece| piece.register == register && !piece.field.untested.write;
        let shut = |piece: &Piece| piece.gate.is_some_and(|gate| closed.contains(&gate));
        if let Some(&gate) = closed.first().filter(|_| {
            word.mask(|piece| own(piece) && shut(piece) && piece.field.predictable()) != 0
        }) {
            gap = Some(lab.out_of_reach(format!(
                "{name} cannot be written: nothing that was tried opens its lock, {}",
                lab.gate_name(gate)
            )));
        }
        let mask = word.mask(|piece| own(piece) && !shut(piece) && piece.field.predictable());
        if mask != 0 {
            match plain(lab, word, &opening, mask)? {
                outcome if outcome.evidence.is_some() => {}
                outcome => return Ok(outcome),
            }
        }
        let (readable, writable) =
            (word.mask(|piece| piece.field.readable), word.mask(|piece| piece.field.writable()));
        let read_only = word
            .mask(|piece| own(piece) && piece.field.readable && !piece.field.predictable())
            & !writable;
        let write_only = word.mask(|piece| own(piece) && piece.field.writable()) & !readable;
        for (mask, what) in [
            (read_only, "is read-only, but follows what is written to it"),
            (write_only, "is write-only, but reads back"),
        ] {
            let writes = if mask == 0 { Vec::new() } else { lab.writes(word, 40) };
            for (data, strobes) in writes.into_iter().filter(|(data, _)| data & mask != 0) {
                let Some(data) = word.tamed(data) else { continue };
                let write = |data| [Op::write(&map, word.at, data).with_strobes(strobes)];
                let case = Case::of(opening.clone())
                    .twins(write(data), write(data & !mask))
                    .then([Op::Read { at: word.at, mask }]);
                fail_on!(
                    lab.find(&Claim::ReadAlike, &case, |lab, breach| lab
                        .blame_field(breach, what))?
                );
            }
        }
    }
    gap.map_or(Lab::conclude([]), Ok)
}

/// Holds the plain fields in `mask` against the spec.
fn plain(lab: &mut Lab, word: &Word, opening: &[Op], mask: u64) -> Result<Outcome> {
    let map = lab.map.clone();
    let any = |test: &dyn Fn(&Field) -> bool| word.mask(|piece| test(&piece.field)) != 0;
    let gates = BTreeSet::from_iter(word.pieces.iter().filter_map(|piece| piece.gate));
    // A write may close the word's own lock, and many policies soon run out of bits to change.
    let length = match () {
        () if gates.iter().any(|&gate| map.words[map.gates[gate].word].at == word.at) => 1,
        () if any(&|field| {
            field.once || !matches!(field.on_write, OnWrite::Stores | OnWrite::Ignores)
        }) =>
        {
            2
        }
        () => 64,
    };
    let moving = gates.iter().filter(|&&gate| {
        map.gates[gate].piece.field.volatile
            && word.mask(|piece| piece.gate == Some(gate)) & mask != 0
    });
    let still_open = Vec::from_iter(moving.filter_map(|&gate| lab.require(gate, true)));
    let reads = vec![
        Op::Read { at: word.at, mask };
        if any(&|field| field.on_read != OnRead::Keeps) { 2 } else { 1 }
    ];
    let writes = lab.writes(word, 8);
    let (mut answered, mut taken) = (false, false);
    // With short runs, each write comes first in one of them.
    for start in (0..writes.len()).step_by(if length == 2 { 1 } else { length }) {
        let mut case = Case::of(opening.to_vec()).loosely(reads.clone());
        for &(data, strobes) in writes[start..].iter().take(length) {
            let write =
                word.tamed(data).map(|data| Op::write(&map, word.at, data).with_strobes(strobes));
            case = case.then(still_open.clone()).loosely(write).loosely(reads.clone());
        }
        if matches!(lab.judge(&Claim::Predicted, &case)?, Judgement::Broken(_)) {
            fail_on!(lab.find(&Claim::Predicted, &case, |lab, breach| {
                lab.blame_field(breach, "does not follow its access policy")
            })?);
        }
        for (op, (reply, _)) in case.ops(false).zip(&lab.last.ends).skip(opening.len()) {
            answered |= matches!(op, Op::Read { .. }) && !reply.error;
            taken |= matches!(op, Op::Write(write) if write.strobes != 0) && !reply.error;
        }
    }
    if any(&|field| field.gated) {
        lab.note(
            "a hardware signal decides whether a write is taken, so either result was accepted",
        );
    }
    let name = map.name(&lab.setup.surface, word.at);
    match (answered, taken || word.mask(|piece| piece.field.writable()) & mask == 0) {
        (false, _) => {
            Ok(lab.out_of_reach(format!("every read of {name} is answered with an error")))
        }
        (_, false) => {
            Ok(lab.out_of_reach(format!("every write to {name} is answered with an error")))
        }
        _ => Lab::conclude([]),
    }
}
