//! `lock`: a closed lock stays closed, and what it locks stays as it is.

use std::collections::BTreeSet;

use leak_check::{Finding, Outcome};

use super::aliasing::{passes, sweep};
use super::fail_on;
use crate::lab::{Blame, Breach, Case, Claim, Judgement};
use crate::map::{Address, Piece, Word};
use crate::sim::Op;
use crate::spec::ones;
use crate::{Lab, Result};

/// A lock, and how it is closed.
struct Closed {
    gate: usize,
    closing: Vec<Op>,
    /// For a lock that hardware may reopen, the read that shows it has not.
    proof: Vec<Op>,
}

impl Closed {
    fn blame(&self, lab: &Lab, blame: Blame) -> Blame {
        let lock = &lab.map.gates[self.gate].piece.field.location;
        if blame.location.as_ref() == Some(lock) {
            blame
        } else {
            blame.label(lock, "this lock is closed")
        }
    }
}

pub(super) fn check(lab: &mut Lab, name: &str) -> Result<Outcome> {
    let (register, map) = (lab.register(name)?, lab.map.clone());
    let (mut gaps, mut tested) = (Vec::new(), false);
    for index in map.words_of(register)? {
        let word = &map.words[index];
        let locking = word
            .pieces
            .iter()
            .filter(|piece| piece.register == register)
            .filter_map(|piece| piece.gate);
        let own = (0..map.gates.len()).filter(|&gate| {
            map.gates[gate].word == index
                && map.gates[gate].piece.register == register
                && map.gates[gate].piece.field.claims_to_lock()
        });
        for gate in BTreeSet::from_iter(locking.chain(own.clone())) {
            let spec = &map.gates[gate];
            let Some(closing) = lab.set_gate(gate, false) else {
                let lock = lab.gate_name(gate);
                return Ok(match spec.piece.field.volatile {
                    true => lab.out_of_reach(format!(
                        "hardware moves the lock {lock}, and nothing that was tried closes it"
                    )),
                    false => Outcome::inconclusive(format!(
                        "the lock {lock} does not read as closed after the write that should close it"
                    )),
                });
            };
            if let Some(Op::Flip { signal, .. }) = closing.first() {
                lab.note(format!(
                    "hardware owns the lock, so it was closed by a flip in `{signal}`"
                ));
            }
            let closed = Closed {
                gate,
                closing,
                proof: Vec::from_iter(
                    lab.require(gate, false).filter(|_| spec.piece.field.volatile),
                ),
            };
            if own.clone().any(|own| own == gate) {
                fail_on!(stays_closed(lab, word, &closed)?);
                tested |= spec.piece.field.readable;
            }
            let locked = |piece: &Piece| piece.register == register && piece.gate == Some(gate);
            let mask = word.mask(|piece| locked(piece) && piece.field.steady());
            if mask != 0 {
                fail_on!(unchanged(lab, word, mask, &closed, "changes while it is locked")?);
                tested = true;
            }
            for piece in word.pieces.iter().filter(|piece| locked(piece) && !piece.field.steady()) {
                match unreadable(lab, word, piece, &closed)? {
                    Some(finding) => {
                        fail_on!(finding);
                        tested = true;
                    }
                    None => gaps.push(piece.field.name.clone()),
                }
            }
        }
    }
    let gap = format!(
        "a write to {name}.{} was not seen to reach a flop or output even with the lock open",
        gaps.join(", .")
    );
    if !tested {
        return Ok(lab.out_of_reach(gap));
    } else if !gaps.is_empty() {
        lab.note(format!("not tested: {gap}"));
    }
    Lab::conclude([])
}

/// The span, without the words through which the spec lets the lock be reopened.
fn others(lab: &Lab, gate: usize) -> Vec<Address> {
    let (spec, mut span) = (&lab.map.gates[gate], lab.map.span());
    let word = &lab.map.words[spec.word];
    span.retain(|at| {
        (*at != word.at || spec.one_way())
            && word.aliases.iter().all(|&alias| lab.map.words[alias].at != *at)
    });
    span
}

fn stays_closed(lab: &mut Lab, word: &Word, closed: &Closed) -> Result<Option<Finding>> {
    let (map, what) = (lab.map.clone(), "reopens");
    let field = &map.gates[closed.gate].piece.field;
    if field.steady() {
        return unchanged(lab, word, field.mask(), closed, what);
    }
    // Hardware may reopen it, but would in both twins.
    let idle = field.neutral(map.gates[closed.gate].code(false)) << field.lsb;
    for (data, strobes) in lab.writes(word, 64) {
        let write = |data| [Op::write(&map, word.at, data).with_strobes(strobes)];
        let case =
            Case::of(closed.closing.clone()).twins(write(data), write(data & !field.mask() | idle));
        let found = lab.find(
            &Claim::ReadAlike,
            &case.then([Op::Read { at: word.at, mask: field.mask() }]),
            |lab, breach| lab.blame_field(breach, what),
        )?;
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// With the lock closed, no write anywhere changes the bits in `mask`.
fn unchanged(
    lab: &mut Lab,
    word: &Word,
    mask: u64,
    closed: &Closed,
    what: &str,
) -> Result<Option<Finding>> {
    let map = lab.map.clone();
    let spec = &map.gates[closed.gate];
    let (lock, same_word) = (&spec.piece.field, map.words[spec.word].at == word.at);
    // A write to the word must not reopen a lock in it that may be reopened.
    let kept = if same_word && !spec.one_way() { lock.mask() } else { 0 };
    let own = |data: u64| {
        Op::write(&map, word.at, data & !kept | (lock.neutral(spec.code(false)) << lock.lsb) & kept)
    };
    let read = Op::Read { at: word.at, mask };
    let attempt = |case: Case, write: Op| {
        case.then(closed.proof.clone())
            .loosely([write])
            .then(closed.proof.clone())
            .loosely([read.clone()])
    };
    let opening = lab
        .set_gate(closed.gate, true)
        .filter(|_| !same_word && matches!(closed.closing[0], Op::Write(_)));
    let start = |fill: Option<u64>| {
        let filled = opening
            .iter()
            .zip(fill)
            .flat_map(|(opening, data)| opening.iter().cloned().chain([own(data)]));
        Case::default().loosely(filled).then(closed.closing.clone()).then([read.clone()])
    };
    let mut cases = Vec::new();
    let writes = lab.writes(word, 16);
    for fill in [None, Some(u64::MAX)] {
        for chunk in writes.chunks(if closed.proof.is_empty() { usize::MAX } else { 4 }) {
            cases.push(chunk.iter().fold(start(fill), |case, &(data, strobes)| {
                attempt(case, own(data).with_strobes(strobes))
            }));
        }
    }
    let span = others(lab, closed.gate);
    let mut passes = passes(lab);
    // After each other write, the lock is tried again: that write may have opened a way round it.
    let thorough = lab.afford(2, 16 * span.len());
    passes.truncate(thorough.max(lab.afford(1, 3 * span.len())).max(2));
    for (number, pass) in passes.into_iter().enumerate() {
        let mut case = start((number % 2 == 1).then_some(!pass.0));
        for writes in sweep(lab, &span, pass).chunks(if number < thorough { 1 } else { 64 }) {
            case = case.loosely(writes.to_vec()).then(closed.proof.clone()).loosely([read.clone()]);
            case = attempt(attempt(case, own(u64::MAX)), own(0));
        }
        cases.push(case);
    }
    for case in cases {
        let found = lab.find(&Claim::Unchanged, &case, |lab, breach| {
            closed.blame(lab, lab.blame_field(breach, what))
        })?;
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// For a field that reads cannot follow: what took its data with the lock open no longer does.
///
/// None if nothing was seen to take the data.
fn unreadable(
    lab: &mut Lab,
    word: &Word,
    piece: &Piece,
    closed: &Closed,
) -> Result<Option<Option<Finding>>> {
    let (map, field) = (lab.map.clone(), &piece.field);
    let Some(opening) = lab.set_gate(closed.gate, true) else { return Ok(None) };
    let lock = &map.gates[closed.gate].piece.field;
    let kept = if map.words[map.gates[closed.gate].word].at == word.at {
        lock.mask() & !field.mask()
    } else {
        0
    };
    let write = |open: bool, data: u64| {
        let around = word.with(kept, lock.neutral(map.gates[closed.gate].code(open)) << lock.lsb);
        Op::write(&map, word.at, around & !field.mask() | data << field.lsb & field.mask())
    };
    let mut values = Vec::from_iter(
        lab.values(word)
            .into_iter()
            .map(|value| field.of(value))
            .chain(field.codes.iter().copied()),
    );
    values.sort_unstable_by_key(|value| {
        (*value != ones(field.width), !field.codes.contains(value), *value)
    });
    values.dedup();
    let flush = lab.flush(word.at);
    let idle = field.neutral(field.reset.unwrap_or(0));
    let twins = |open: bool, data: u64, strobes: u8| {
        let start = Case::of(if open { opening.clone() } else { closed.closing.clone() });
        let start = start.twins(
            [write(open, data).with_strobes(strobes)],
            [write(open, idle).with_strobes(strobes)],
        );
        start.then(if open { Vec::new() } else { closed.proof.clone() }).then(flush.clone())
    };
    let whole = map.all_strobes(word.at);
    let (mut kept_bits, mut outputs) = (BTreeSet::new(), BTreeSet::new());
    let on_bus = Vec::from_iter(
        lab.setup.wiring.buses.iter().flat_map(|bus| bus.outputs.values()).map(|pin| pin.port),
    );
    let side = Vec::from_iter(
        lab.setup
            .wiring
            .outputs
            .iter()
            .filter(|pin| !on_bus.contains(&pin.port))
            .map(|pin| pin.name.clone()),
    );
    let telling = Vec::from_iter(
        values
            .iter()
            .copied()
            .chain([!idle & ones(field.width)])
            .filter(|value| *value != idle)
            .rev()
            .take(2)
            .chain(values.iter().copied().take(6)),
    );
    for &data in &telling {
        let case = twins(true, data, whole);
        lab.bench.restart();
        lab.bench.run(case.ops(true))?;
        let twin = lab.bench.state().to_vec();
        lab.bench.restart();
        lab.bench.run(case.ops(false))?;
        for flop in lab.bench.flops() {
            kept_bits.extend(
                flop.differences(lab.bench.state(), &twin).map(|bit| (flop.name.clone(), bit)),
            );
        }
    }
    for &data in telling.iter().filter(|_| kept_bits.is_empty()) {
        if matches!(
            lab.judge(&Claim::OutputsAlike(side.clone()), &twins(true, data, whole))?,
            Judgement::Broken(_)
        ) {
            outputs.extend(side.iter().cloned());
        }
    }
    let claim = match (kept_bits.is_empty(), outputs.is_empty()) {
        (false, _) => Claim::FlopsAlike(kept_bits.into_iter().take(1024).collect()),
        (_, false) => Claim::OutputsAlike(side),
        _ => return Ok(None),
    };
    let name = &lab.setup.surface.registers[piece.register].name;
    let blame = closed.blame(
        lab,
        Blame::new(
            name,
            Some(&field.location),
            format!("`{name}.{}` takes data while it is locked", field.name),
        ),
    );
    let narrow = lab
        .narrow_strobes(word.at)
        .into_iter()
        .flat_map(|strobes| [ones(field.width), 0].map(|data| (data, strobes)));
    let mut judged = false;
    for (data, strobes) in
        values.iter().map(|data| (*data, whole)).chain(narrow).filter(|(data, _)| *data != idle)
    {
        if let Some(finding) =
            lab.find(&claim, &twins(false, data, strobes), |_, _: &Breach| blame.clone())?
        {
            return Ok(Some(Some(finding)));
        }
        judged |= !lab.last.void;
    }
    if !judged {
        return Ok(None);
    } else if field.volatile {
        return Ok(Some(None));
    }
    // Only software changes this field, so its flops must not take data by way of any other address.
    let random = lab.rng.u64(..) & ones(field.width);
    let copies = lab.copies(
        &opening,
        word,
        piece,
        &[random, !random & ones(field.width), ones(field.width), 0],
    )?;
    let stored = Claim::FlopsAlike(
        copies
            .iter()
            .flat_map(|copy| {
                (0..u64::from(field.width)).map(|bit| (copy.flop.clone(), copy.bit + bit))
            })
            .collect(),
    );
    let span = others(lab, closed.gate);
    let mut passes = passes(lab);
    passes.truncate(lab.afford(2, 16 * span.len()).max(2));
    for (number, pass) in passes.into_iter().enumerate() {
        let writes = Vec::from_iter(
            sweep(lab, &span, pass).into_iter().filter(|write| write.address() != Some(word.at)),
        );
        // A way round the lock, opened by another write.
        let mut case = Case::of(closed.closing.clone());
        for writes in writes.chunks(if span.len() <= 256 { 1 } else { 64 }) {
            let first = case.0.len();
            case = case
                .then(writes.to_vec())
                .twins([write(false, !idle)], [write(false, idle)])
                .loosen(first)
                .then(closed.proof.clone());
        }
        let mut cases = vec![case.then(flush.clone())];
        // A second address. The field starts as reset left it, so a wipe is no change.
        if number < 4 && field.reset == Some(0) && field.width >= 8 {
            let opposite = Vec::from_iter(
                sweep(lab, &span, (!pass.0, pass.1))
                    .into_iter()
                    .filter(|write| write.address() != Some(word.at)),
            );
            let start = Case::of(closed.closing.clone());
            let first = start.0.len();
            cases.push(start.twins(writes, opposite).loosen(first).then(closed.proof.clone()));
        }
        for case in cases {
            if let Some(finding) = lab.find(&stored, &case, |_, _| blame.clone())? {
                return Ok(Some(Some(finding)));
            }
        }
    }
    Ok(Some(None))
}
