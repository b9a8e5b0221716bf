//! `fault-detection`, `guard` and the dynamic `encoding`.

use leak_check::{Exhibit, Outcome};

use super::Counts;
use super::engine::{Class, Engine, Fault, sample};
use crate::checks::{codes, encodings_of, fail_on, with_code};
use crate::error::bail;
use crate::lab::{Blame, Case, Claim, Judgement};
use crate::sim::Op;
use crate::spec::ones;
use crate::{Error, Lab, Result};

/// Past this many runs, a flop's faults are sampled.
const RUNS_PER_FLOP: u64 = 10_000;

/// The cycles that the report draws.
const DRAWN_CYCLES: usize = 512;

const LEGEND: [(Class, char, &str); 5] = [
    (Class::Silent, 'S', "silent"),
    (Class::Latent, 'L', "latent"),
    (Class::Detected, 'D', "detected"),
    (Class::Masked, 'm', "masked"),
    (Class::NoOp, '.', "no-op"),
];

/// The probes of a name from `key`.
fn probes(lab: &Lab, key: &str, name: &str) -> Result<Vec<usize>> {
    let found = lab.setup.signal(name)?.iter().map(|variable| {
        lab.bench.probes.iter().rposition(|probe| probe.name == variable.part.name)
    });
    found.collect::<Option<_>>().ok_or_else(|| {
        let kept = lab.bench.flops().iter().map(|flop| flop.name.as_str());
        Error::unknown(key, "signal that elaboration kept", name, kept)
    })
}

pub(crate) fn detection(lab: &mut Lab, name: &str) -> Result<Outcome> {
    let targets = probes(lab, "protected", name)?;
    let declared = lab.setup.signal(name)?[0].countermeasure.clone();
    if let Some(cell) = declared
        .as_ref()
        .filter(|_| lab.bench.alerts.is_empty() && lab.setup.entry.alerts.is_none())
    {
        return Ok(lab.out_of_reach(format!("no output looks like an alert, so nothing can report this {cell}'s error unless `alerts` names one")));
    }
    let (control, window) = (lab.control()?, lab.window());
    let mut engine = Engine::new(&mut lab.bench, &control.ops, control.cycles, window)?;
    let (mut counts, mut rows, mut worst, mut possible) =
        (Counts::default(), Vec::new(), None::<Fault>, 0);
    for &probe in &targets {
        let (bits, mut row) = (
            lab.bench.probes[probe].bits(),
            vec![None; DRAWN_CYCLES.min(engine.cycles() as usize)],
        );
        if !lab.bench.probes[probe].is_addressable() {
            bail!("`{name}` cannot be forced in the model; name the flop that drives it");
        }
        possible += bits * engine.cycles();
        for (bit, cycle) in sample(bits, engine.cycles(), RUNS_PER_FLOP, lab.rng.u64(..)) {
            let fault = Fault { probe, bit, cycle, hold: None };
            let effect = engine.run(&mut lab.bench, fault);
            counts.add(effect);
            if let Some(cell) = row.get_mut(cycle as usize) {
                *cell = Some(effect.class).max(*cell);
            }
            if effect.class == Class::Silent && worst.is_none_or(|worst| cycle < worst.cycle) {
                worst = Some(fault);
            }
        }
        let letter = |cell: Option<Class>| {
            LEGEND.iter().find(|(class, ..)| Some(*class) == cell).map_or(' ', |entry| entry.1)
        };
        rows.push((lab.bench.probes[probe].name.clone(), row.into_iter().map(letter).collect()));
    }
    lab.note(format!(
        "{} of {possible} flips over {} cycles: {counts}",
        counts.runs(),
        engine.cycles()
    ));
    let mut outcome = match worst {
        None if counts.no_op == counts.runs() => {
            Outcome::inconclusive(format!("no flip of `{name}` took effect"))
        }
        None => Lab::conclude([])?,
        Some(fault) => {
            let probe = &lab.bench.probes[fault.probe];
            let blame = Blame::new(
                name,
                Some(&probe.location),
                format!(
                    "a flip of bit {} of `{}` in cycle {} is silent",
                    fault.bit, probe.name, fault.cycle
                ),
            );
            let case =
                Case::default().twins([fault.op(&lab.bench)], [Op::Mark]).then(control.ops.clone());
            let Some(mut finding) = lab.find(&Claim::NotSilent, &case, |_, _| blame)? else {
                bail!(
                    "a silent fault in `{name}` does not repeat from reset; this is a bug in cargo-leak"
                );
            };
            let watched = Vec::from_iter(
                lab.setup.wiring.alerts.iter().map(|(pin, _)| format!("`{}`", pin.name)),
            );
            finding.notes.push(match watched.is_empty() {
                true => {
                    "no output looks like an alert; name the design's error path in `alerts`".into()
                }
                false => format!("detector: fault-detection, watching {}", watched.join(", ")),
            });
            Outcome::violated(vec![finding])
        }
    };
    let legend = LEGEND.map(|(_, letter, name)| (letter, name.to_owned())).into();
    outcome.exhibits.push(Exhibit::Faults { first_cycle: 0, legend, rows });
    Ok(outcome)
}

pub(crate) fn guard(lab: &mut Lab, action: &str) -> Result<Outcome> {
    let setup = lab.setup.clone();
    let actions = Vec::from_iter(
        probes(lab, "guards", action)?.into_iter().map(|probe| lab.bench.probes[probe].clone()),
    );
    let errors = setup
        .entry
        .guards
        .iter()
        .filter(|guard| guard.action == action)
        .map(|guard| probes(lab, "guards", &guard.error));
    let errors = errors.collect::<Result<Vec<_>>>()?.concat();
    let control = lab.control()?;
    let workload = || {
        Case::default().then([control.deadline()]).then(control.ops.clone()).then([
            Op::Deadline(setup.entry.alert_window() + 1),
            Op::Wait(setup.entry.alert_window()),
        ])
    };
    let frozen =
        |action: &crate::sim::Probe, from| Claim::Frozen { action: action.name.clone(), from };
    let mut moves = false;
    for probe in &actions {
        moves |= matches!(lab.judge(&frozen(probe, 0), &workload())?, Judgement::Broken(_));
    }
    let runs = lab.afford(64, 4 * control.cycles as usize * actions.len()).max(256) as u64;
    if runs < control.cycles {
        lab.note(format!(
            "the error was raised from {runs} of the workload's {} cycles",
            control.cycles
        ));
    }
    let mut took_effect = false;
    for error in errors {
        let error = lab.bench.probes[error].clone();
        for (_, from) in sample(1, control.cycles.max(1), runs, lab.rng.u64(..)).into_iter().rev() {
            let hold = Op::At(
                from,
                Box::new(Op::Hold {
                    signal: error.name.clone(),
                    bit: 0,
                    width: error.width.min(64),
                    value: 1,
                }),
            );
            let case = Case::of([hold]).then(workload().ops(false).cloned());
            for probe in &actions {
                let blame = Blame::new(
                    action,
                    Some(&probe.location),
                    format!("`{}` changes while `{}` is high", probe.name, error.name),
                );
                let blame = blame.label(&error.location, format!("held at 1 from cycle {from}"));
                // The twin is the control, for the waveform.
                let case = Case::default()
                    .twins(case.ops(false).take(1).cloned(), [Op::Mark])
                    .then(case.ops(false).skip(1).cloned());
                fail_on!(lab.find(&frozen(probe, from), &case, |_, _| blame)?);
                took_effect |= lab.bench.now.disturbed;
            }
        }
    }
    Ok(match (moves, took_effect) {
        (false, _) => Outcome::inconclusive(format!(
            "`{action}` never changes in the control, so no guard can be seen to stop it; make `workload` change it"
        )),
        (_, false) => {
            Outcome::inconclusive("holding the error at 1 changed nothing: it is always 1 already")
        }
        _ => Lab::conclude([])?,
    })
}

pub(crate) fn encoding(lab: &mut Lab, name: &str) -> Result<Outcome> {
    for encoded in encodings_of(lab, name)? {
        let (field, encoding) = (&encoded.piece.field, &encoded.encoding);
        let mut invalid = codes(lab, &encoded);
        invalid.remove(&encoding.no);
        // A flop that is decoded from the field follows the two codes too, but not the others.
        let others = invalid.iter().copied().step_by(invalid.len().div_ceil(6).max(1));
        let mut copies = lab.copies(
            &encoded.opening,
            &encoded.word,
            &encoded.piece,
            &Vec::from_iter([encoding.yes, encoding.no].into_iter().chain(others)),
        )?;
        if copies.is_empty() {
            copies = lab.copies(
                &encoded.opening,
                &encoded.word,
                &encoded.piece,
                &[encoding.yes, encoding.no],
            )?;
        }
        if copies.is_empty() {
            return Ok(Outcome::inconclusive(format!(
                "no flop was seen to store the codes of `{name}`, so none can be held"
            )));
        }
        let (write, workload) = with_code(lab, &encoded, encoding.no)?;
        let tail = [Op::Deadline(lab.window() + 1), Op::Wait(lab.window())];
        let case = |code: u64| {
            let holds = copies.iter().map(|copy| Op::Hold {
                signal: copy.flop.clone(),
                bit: copy.bit,
                width: field.width,
                value: if copy.inverted { !code & ones(field.width) } else { code },
            });
            let case = Case::of(write.clone())
                .then([Op::Wait(2)])
                .twins(holds, std::iter::repeat(Op::Mark));
            case.then(workload[..1].to_vec()).loosely(workload[1..].to_vec()).then(tail.clone())
        };
        let low =
            |alert_excuses| Claim::StaysLow { outputs: encoding.grants.clone(), alert_excuses };
        if let Some((_, alerts)) = lab.alerts_in(&case(encoding.no), false)?.1.first() {
            return Err(lab.dirty(*alerts));
        }
        let flop = lab.bench.probe(&copies[0].flop)?.location.clone();
        for code in invalid {
            let blame = Blame::new(
                name,
                Some(&field.location),
                format!("`{name}` held at the invalid code {code:#x} raises `{}`", encoding.grants),
            );
            fail_on!(
                lab.find(&low(true), &case(code), |_, _| blame.label(&flop, "this flop is held"))?
            );
        }
        if !matches!(lab.judge(&low(false), &case(encoding.yes))?, Judgement::Broken(_)) {
            return Ok(Outcome::inconclusive(format!(
                "`{}` does not rise even with `{}` held at the true code; make `workload` do what else it needs",
                encoding.grants, copies[0].flop
            )));
        }
    }
    Lab::conclude([])
}
