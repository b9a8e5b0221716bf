//! `bus-integrity`: a write with a wrong integrity bit is refused, and reported.

use leak_check::Outcome;

use super::fail_on;
use super::registers::open_gates;
use crate::lab::{Blame, Case, Claim, Judgement};
use crate::map::Piece;
use crate::sim::Op;
use crate::{Lab, Result};

pub(super) fn check(lab: &mut Lab) -> Result<Outcome> {
    let (map, setup) = (lab.map.clone(), lab.setup.clone());
    map.ensure_any()?;
    let claimed = setup.surface.bus_integrity().map(|measure| &measure.location);
    let alerts = !lab.bench.alerts.is_empty();
    if !alerts && !setup.surface.alertless {
        return Ok(Outcome::error(
            "no output looks like an alert, and `BUS.INTEGRITY` needs one; name it in `alerts`",
        ));
    } else if !alerts {
        lab.note("the spec gives the block no alert, so only the refusal was tested");
    }
    let mut tested = false;
    for bus in 0..lab.bench.buses.len() {
        let bits = lab.bench.buses[bus].integrity_bits();
        let changeable = |piece: &Piece| {
            piece.field.steady() && piece.field.writable() && !piece.field.untested.write
        };
        let on_bus = map.words.iter().filter(|word| word.at.bus == bus && bits > 0);
        let mut words = Vec::from_iter(on_bus.clone().filter(|word| word.mask(changeable) != 0));
        words.extend(
            on_bus.filter(|word| word.tamed(0).is_some()).take(usize::from(words.is_empty())),
        );
        let thorough = lab.afford(4, 160 * bits as usize).max(1);
        for (index, word) in words.into_iter().enumerate() {
            let (mask, opening) =
                (word.mask(changeable), open_gates(lab, word, word.pieces[0].register).0);
            let (data, read) = (word.with(mask, !word.resting()), Op::Read { at: word.at, mask });
            let write = Op::write(&map, word.at, data);
            let changes = |write: &Op| {
                Case::of(opening.clone()).then([
                    read.clone(),
                    write.clone(),
                    Op::Wait(2),
                    read.clone(),
                ])
            };
            let takes =
                matches!(lab.judge(&Claim::Unchanged, &changes(&write))?, Judgement::Broken(_));
            if lab.last.ends.get(opening.len() + 1).is_none_or(|(reply, _)| reply.error) {
                continue;
            }
            tested |= takes || alerts;
            // Every bit is tried on as many words as the budget allows, and one on each other word.
            for bit in (0..bits).filter(|bit| index < thorough || *bit == index as u32 % bits) {
                let corrupt = write.clone().changed(|write| write.corrupt = Some(bit));
                let blame = |lab: &Lab, breach: &_| {
                    let blame =
                        lab.blame_field(breach, "takes a write whose integrity bits are wrong");
                    claimed.iter().fold(blame, |blame, location| blame.label(location, "the claim"))
                };
                fail_on!(lab.find(&Claim::Unchanged, &changes(&corrupt), blame)?);
                if alerts {
                    let case = Case::of(opening.clone())
                        .twins([corrupt], [Op::write(&map, word.at, word.resting())])
                        .then([Op::Wait(lab.window())]);
                    let blame = Blame::new(
                        &setup.wiring.buses[bus].name,
                        claimed,
                        format!("a write with integrity bit {bit} inverted raises no alert"),
                    );
                    fail_on!(lab.find(&Claim::Alerts, &case, |_, _| blame)?);
                }
            }
        }
    }
    match (tested, lab.bench.buses.iter().any(|bus| bus.integrity_bits() > 0)) {
        (true, _) => Lab::conclude([]),
        (_, true) => {
            Ok(Outcome::inconclusive("no write with correct integrity bits was seen to be taken"))
        }
        _ => Ok(Outcome::error(
            "the spec claims `BUS.INTEGRITY`, but no bus port has `a_user.cmd_intg` or `a_user.data_intg`",
        )),
    }
}
