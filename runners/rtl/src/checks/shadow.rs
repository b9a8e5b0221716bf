//! `shadow`: a register that takes two equal writes, and keeps two copies.

use leak_check::{Finding, Outcome};

use super::fail_on;
use super::registers::open_gates;
use crate::lab::{Blame, Case, Claim, Judgement};
use crate::map::{Piece, Word};
use crate::sim::Op;
use crate::spec::ones;
use crate::{Lab, Result};

/// One field of a shadowed register.
struct Shadowed<'a> {
    word: &'a Word,
    piece: &'a Piece,
    opening: Vec<Op>,
    /// The data that leaves the word as reset left it.
    resting: u64,
    name: String,
}

impl Shadowed<'_> {
    fn write(&self, lab: &Lab, data: u64) -> Op {
        let field = &self.piece.field;
        Op::write(&lab.map, self.word.at, self.resting & !field.mask() | data << field.lsb)
    }

    fn read(&self) -> Op {
        Op::Read { at: self.word.at, mask: self.piece.field.mask() }
    }

    fn blame(&self, lab: &Lab, what: &str) -> Blame {
        let register = &lab.setup.surface.registers[self.piece.register].name;
        Blame::new(register, Some(&self.piece.field.location), format!("`{}` {what}", self.name))
    }
}

pub(super) fn check(lab: &mut Lab, name: &str) -> Result<Outcome> {
    let (register, map) = (lab.register(name)?, lab.map.clone());
    let alerts = !lab.bench.alerts.is_empty();
    if !alerts && !lab.setup.surface.alertless {
        return Ok(Outcome::error(
            "no output looks like an alert, and a shadowed register must raise one; name it in `alerts`",
        ));
    } else if !alerts {
        lab.note("the spec gives the block no alert, so only the commits were tested");
    }
    let mut tested = false;
    for word in &map.words[map.words_of(register)?] {
        let (opening, closed) = open_gates(lab, word, register);
        if let Some(&gate) = closed.first() {
            return Ok(lab.out_of_reach(format!(
                "{name} cannot be written: nothing that was tried opens its lock, {}",
                lab.gate_name(gate)
            )));
        }
        lab.bench.restart();
        lab.bench.run(opening.iter().chain([&Op::Read { at: word.at, mask: 0 }]))?;
        let initial = lab.bench.now.reply.data;
        let value = |piece: &Piece| {
            if piece.field.readable {
                piece.field.of(initial)
            } else {
                piece.field.reset.unwrap_or(0)
            }
        };
        let writable =
            word.pieces.iter().filter(|piece| piece.register == register && piece.field.writable());
        let resting = writable
            .clone()
            .fold(0, |data, piece| data | piece.field.neutral(value(piece)) << piece.field.lsb);
        for piece in writable {
            let shadowed = Shadowed {
                word,
                piece,
                opening: opening.clone(),
                resting,
                name: format!("{name}.{}", piece.field.name),
            };
            let legal = legal(lab, &shadowed, value(piece))?;
            if legal.is_empty() && piece.field.predictable() {
                let (field, idle) = (&piece.field, piece.field.of(resting));
                let data = field
                    .codes
                    .iter()
                    .copied()
                    .find(|code| *code != idle)
                    .unwrap_or(!idle & ones(field.width));
                let case =
                    Case::of(opening.clone()).then([shadowed.write(lab, data), shadowed.read()]);
                let claim =
                    Claim::Reads(field.after_write(value(piece), data, u64::MAX) << field.lsb);
                fail_on!(lab.find(&claim, &case, |lab, _| {
                    shadowed.blame(lab, "does not commit two equal writes")
                })?);
            }
            if legal.is_empty() {
                lab.note(format!("not tested: {}, in which no new value commits", shadowed.name));
                continue;
            }
            tested = true;
            fail_on!(commits(lab, &shadowed, &legal, alerts)?);
            if alerts {
                fail_on!(flips(lab, &shadowed, &legal)?);
            }
        }
    }
    if tested {
        Lab::conclude([])
    } else {
        Ok(lab.out_of_reach(format!("no new value commits in {name}")))
    }
}

/// The data that two equal writes commit exactly, and that changes the field.
fn legal(lab: &mut Lab, shadowed: &Shadowed, initial: u64) -> Result<Vec<u64>> {
    let field = &shadowed.piece.field;
    let near = (0..field.width).map(|bit| initial ^ 1 << bit);
    let mut data = Vec::from_iter(
        [!initial & ones(field.width)].into_iter().chain(field.codes.iter().copied()).chain(near),
    );
    data.extend(
        lab.values(shadowed.word)
            .into_iter()
            .map(|value| field.of(value))
            .take(lab.afford(1, 1000)),
    );
    let mut legal = Vec::new();
    for data in data {
        let expected = field.after_write(initial, data, u64::MAX);
        if expected != initial && !legal.contains(&data) {
            let case = Case::of(shadowed.opening.clone())
                .then([shadowed.write(lab, data), shadowed.read()]);
            let commits = !field.readable
                || matches!(
                    lab.judge(&Claim::Reads(expected << field.lsb), &case)?,
                    Judgement::Kept
                );
            legal.extend(commits.then_some(data));
        }
    }
    Ok(legal)
}

fn commits(
    lab: &mut Lab,
    shadowed: &Shadowed,
    legal: &[u64],
    alerts: bool,
) -> Result<Option<Finding>> {
    let field = &shadowed.piece.field;
    let (idle, start) = (field.of(shadowed.resting), || Case::of(shadowed.opening.clone()));
    let once = |data| shadowed.write(lab, data).once();
    let mut cases = Vec::new();
    for (index, &data) in legal.iter().enumerate() {
        let unwritten = |writes: &[Op]| {
            let twin = writes
                .iter()
                .map(|op| if matches!(op, Op::Write(_)) { once(idle) } else { op.clone() });
            start().twins(writes.to_vec(), twin).then([shadowed.read()])
        };
        if field.readable {
            cases.push((Claim::ReadAlike, unwritten(&[once(data)]), "commits after one write"));
            cases.push((
                Claim::ReadAlike,
                unwritten(&[once(data), Op::Read { at: shadowed.word.at, mask: 0 }, once(data)]),
                "commits two writes with a read between them",
            ));
        }
        let other = legal[(index + 1) % legal.len()];
        let pairs = [(data, idle), (idle, data), (data, other)]
            .into_iter()
            .filter(|(first, second)| first != second);
        for (first, second) in pairs {
            cases.extend(field.readable.then(|| {
                (
                    Claim::ReadAlike,
                    unwritten(&[once(first), once(second)]),
                    "commits two unequal writes",
                )
            }));
            let case = start()
                .twins([once(first), once(second)], [once(idle), once(idle)])
                .then([Op::Wait(lab.window())]);
            cases.extend(alerts.then_some((
                Claim::Alerts,
                case,
                "raises no alert for two unequal writes",
            )));
        }
    }
    for (claim, case, what) in cases {
        if let Some(finding) = lab.find(&claim, &case, |lab, _| shadowed.blame(lab, what))? {
            return Ok(Some(finding));
        }
    }
    Ok(None)
}

/// Flips each bit of each flop that follows the field, from 0 and from 1.
fn flips(lab: &mut Lab, shadowed: &Shadowed, legal: &[u64]) -> Result<Option<Finding>> {
    let (word, piece) = (shadowed.word, shadowed.piece);
    let idle = piece.field.of(shadowed.resting);
    let data = Vec::from_iter(
        [idle].into_iter().chain(legal.iter().copied().take(6)).chain(legal.last().copied()),
    );
    let copies = lab.copies(&shadowed.opening, word, piece, &data)?;
    if copies.is_empty() {
        lab.note(format!("no flop was seen to keep {}, so no flip was tried in it", shadowed.name));
        return Ok(None);
    }
    // Across clock domains, the bus reads a third copy, which nothing claims to protect.
    let bus_reads_storage =
        piece.field.readable && !lab.setup.surface.registers[piece.register].asynchronous;
    for (bit, data) in
        (0..u64::from(piece.field.width)).flat_map(|bit| [(bit, idle), (bit, legal[0])])
    {
        let start =
            Case::of(shadowed.opening.clone()).then([shadowed.write(lab, data), Op::Wait(16)]);
        let (mut reported, mut silent) = (0, Vec::new());
        for copy in &copies {
            let flipped = start
                .clone()
                .twins([Op::Flip { signal: copy.flop.clone(), bit: copy.bit + bit }], [Op::Mark]);
            let case = flipped.clone().then([Op::Wait(lab.window())]);
            if matches!(lab.judge(&Claim::Alerts, &case)?, Judgement::Broken(_)) {
                let committed = bus_reads_storage
                    && matches!(
                        lab.judge(
                            &Claim::ReadAlike,
                            &flipped.then([Op::Wait(2), shadowed.read()])
                        )?,
                        Judgement::Broken(_)
                    );
                silent.push((committed, copy, case));
            } else {
                reported += 1;
            }
        }
        // A staging register, or a later stage of the logic, follows the field too and is no copy.
        let worst =
            silent.into_iter().max_by_key(|(committed, copy, _)| (*committed, copy.inverted));
        if let Some((_, copy, case)) = worst.filter(|(committed, ..)| *committed || reported < 2) {
            let flop = lab.bench.probe(&copy.flop)?.location.clone();
            let blame = shadowed
                .blame(lab, &format!("raises no alert for a flip in `{}`", copy.flop))
                .label(&flop, "this copy is flipped");
            return lab.find(&Claim::Alerts, &case, |_, _| blame);
        }
    }
    Ok(None)
}
