//! `consent`: only the true code of a field grants.

use std::collections::BTreeSet;

use leak_check::Outcome;

use super::fail_on;
use super::registers::open_gates;
use crate::error::bail;
use crate::lab::{Blame, Case, Claim, Judgement};
use crate::map::{Piece, Word};
use crate::sim::Op;
use crate::spec::ones;
use crate::workload::{Action, Bits, Compiler, Draw, Place};
use crate::{Encoding, Lab, Result};

/// Every code of a field of at most this many bits is tried.
const EXHAUSTIVE: u32 = 8;

/// An entry of `encodings`, with the field that it names.
pub(crate) struct Encoded {
    pub encoding: Encoding,
    pub word: Word,
    pub piece: Piece,
    index: usize,
    bits: Bits,
    /// What opens the field's lock.
    pub opening: Vec<Op>,
}

pub(crate) fn encodings_of(lab: &mut Lab, name: &str) -> Result<Vec<Encoded>> {
    let (setup, map, mut all) = (lab.setup.clone(), lab.map.clone(), Vec::new());
    for encoding in setup.entry.encodings.iter().filter(|encoding| encoding.field == name) {
        setup.wiring.output("encodings.grants", &encoding.grants)?;
        let bits = Bits::named(&setup.surface, "encodings", name)?;
        let [(index, mask, _)] = bits.words(&setup.surface, &map)?[..] else {
            bail!("`{name}` is wider than the bus, so it has no single code")
        };
        let word = map.words[index].clone();
        let within = Vec::from_iter(
            word.pieces
                .iter()
                .filter(|piece| piece.register == bits.register && piece.field.mask() & mask != 0),
        );
        let [piece] = within[..] else {
            bail!("`encodings` names `{name}`, which has several fields; name one, as `REG.FIELD`")
        };
        let bits =
            Bits { register: bits.register, lsb: piece.in_register, width: piece.field.width };
        let opening = open_gates(lab, &word, bits.register).0;
        all.push(Encoded {
            encoding: encoding.clone(),
            piece: piece.clone(),
            word,
            index,
            bits,
            opening,
        });
    }
    Ok(all)
}

/// Every code but the true one or, of a wide field, those near either code and a sample.
pub(crate) fn codes(lab: &mut Lab, encoded: &Encoded) -> BTreeSet<u64> {
    let (Encoding { yes, no, .. }, width) = (&encoded.encoding, encoded.piece.field.width);
    let mut codes = BTreeSet::from_iter(0..=ones(width.min(EXHAUSTIVE)));
    if width > EXHAUSTIVE {
        let masks = (0..width).flat_map(|bit| [1 << bit, 0xf << bit, 0xff << bit, ones(bit)]);
        codes.extend(
            masks
                .flat_map(|mask| [yes ^ mask, no ^ mask])
                .chain([*no])
                .chain(lab.general_values(width))
                .map(|code| code & ones(width)),
        );
        codes.extend((0..256).map(|_| lab.rng.u64(..) & ones(width)));
    }
    codes.remove(yes);
    codes
}

/// Writes the code, then runs the workload without its own writes to the field.
pub(crate) fn with_code(lab: &mut Lab, encoded: &Encoded, code: u64) -> Result<(Vec<Op>, Vec<Op>)> {
    let (control, field) = (lab.control()?, &encoded.piece.field);
    let mut compiler = Compiler::new(&lab.setup.surface, &lab.map, lab.seed, &[], Draw::Pattern(0));
    let (mask, data) = (field.mask(), code << field.lsb);
    let write = [encoded.opening.clone(), compiler.write(encoded.index, mask, data)].concat();
    let mut workload = vec![control.deadline()];
    for step in control.steps.iter().filter(|step| !matches!(&step.action, Action::Write(Place::Register(bits), _) if *bits == encoded.bits)) {
        workload.extend(compiler.step(step)?.into_iter().map(|op| op.changed(|write| {
            if write.at == encoded.word.at {
                write.data = write.data & !mask | data;
            }
        })));
    }
    Ok((write, workload))
}

pub(super) fn check(lab: &mut Lab, name: &str) -> Result<Outcome> {
    for encoded in encodings_of(lab, name)? {
        let grants = &encoded.encoding.grants;
        let claim = Claim::StaysLow { outputs: grants.clone(), alert_excuses: false };
        let case = |lab: &mut Lab, code| {
            let (write, workload) = with_code(lab, &encoded, code)?;
            let tail = [Op::Deadline(lab.window() + 1), Op::Wait(lab.window())];
            Ok::<_, crate::Error>(
                Case::of(write)
                    .loosely([Op::Wait(2)])
                    .then(workload[..1].to_vec())
                    .loosely(workload[1..].to_vec())
                    .then(tail),
            )
        };
        for code in codes(lab, &encoded) {
            let blame = Blame::new(
                name,
                Some(&encoded.piece.field.location),
                format!("`{name}` = {code:#x}, which is not its true code, raises `{grants}`"),
            );
            let case = case(lab, code)?;
            fail_on!(lab.find(&claim, &case, |_, _| blame)?);
        }
        let case = case(lab, encoded.encoding.yes)?;
        if !matches!(lab.judge(&claim, &case)?, Judgement::Broken(_)) {
            return Ok(Outcome::inconclusive(format!(
                "`{grants}` does not rise even with the true code in `{name}`; make `workload` do what else it needs"
            )));
        }
    }
    Lab::conclude([])
}
